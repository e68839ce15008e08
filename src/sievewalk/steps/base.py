"""What a method must provide: a `Step`, which users name, and the `Move` that it makes for each block."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TypeAlias

from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node
from sievewalk.steps.block import Block
from sievewalk.steps.chain import Chain
from sievewalk.steps.geometry import Survey
from sievewalk.steps.posterior import Posterior

Nodes: TypeAlias = Mapping[str, Node]
Rates: TypeAlias = Mapping[str, Array]
# Drawing a coordinate's variate and accepting it, counted in multiplications.
WORK_OF_A_COORDINATE = 80


class Move(ABC):
    """One update of one block, which leaves the posterior invariant whatever its `settings` are.

    `settings` are arrays with one row a unit, shared by all chains. Warm-up changes them between runs of
    native code, through `adjust` and `learn`. `advance` is recorded once and compiled.
    """

    method: str  # in plain words, for the plan
    tallies: tuple[str, ...] = ("accepted",)
    uses_density = True  # whether it asks the chain for the block's density at the present position
    content = True  # false while it wants another window of warm-up, however well the chains mix
    credit = 1.0  # the share of its apparent efficiency that a plan may count on

    def __init__(self, block: Block) -> None:
        self.block = block
        self.settings: dict[str, Array] = {}
        self.variables: Nodes = {}  # for any settings that the blocks of other moves also refer to
        self.faults: dict[str, str] = {}  # the tallies that must stay at zero, and the error for each

    @abstractmethod
    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        """Update `chain.position`, and return each of `tallies` for each unit."""

    def adjust(self, rates: Rates) -> None:  # noqa: B027
        """Called often in warm-up, with each tally's recent mean for each unit."""

    def learn(self, draws: Array) -> None:  # noqa: B027
        """Called after each window of warm-up, with its draws: (chain, draw, all free coordinates)."""

    def finish_learning(self) -> None:  # noqa: B027
        """Called once, before the last stretch of warm-up, in which only `adjust` is."""

    def check(self, rates: Rates) -> None:
        """Called throughout the run. Raises if the tallies, which are means over "trials", show a fault."""
        for tally, message in self.faults.items():
            if rates[tally].any():
                raise ModelError(message)

    def doubt(self, rates: Rates) -> str | None:
        """A reason, from the tallies of the kept draws, not to trust them however well they mix."""
        return None

    def remarks(self, rates: Rates) -> list[str]:
        """What the plan should say of the tuning and of the tallies."""
        return []

    @property
    def work(self) -> float:
        """The counted work of one application."""
        return 2 * self.block.work + WORK_OF_A_COORDINATE * self.block.numbers.size

    @property
    def label(self) -> str:
        return f"{self.block.describe()}: {self.method}"


def listed_names(name: str | tuple[str, ...]) -> tuple[str, ...]:
    """For a step whose first argument is one name or a tuple of them."""
    names = tuple(name) if isinstance(name, tuple | list) else (name,)
    if not names:
        raise ModelError("This step needs the name of a parameter, or a tuple of names.")
    return names


class Step(ABC):
    """A method applied to some parameters. With no names, it takes the continuous ones that remain."""

    def __init__(self, *names: str) -> None:
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise ModelError(
                f"{type(self).__name__} takes distinct parameter names as strings, not {names!r}."
            )
        self.names = names

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.names))})"

    @abstractmethod
    def moves(self, posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
        """The moves that update the coordinates with these numbers, which are those of the names, in order."""
