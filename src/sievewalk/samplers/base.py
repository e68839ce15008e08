"""What a Markov method provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node
from sievewalk.samplers.chain import Chain
from sievewalk.target.block import Block

type Nodes = Mapping[str, Node]
type Tuning = Mapping[str, Array]  # arrays with one row a unit, shared by all chains
type Info = Mapping[str, Array]  # for each unit, the mean of each statistic over so many "trials"
# Drawing a coordinate's variate and accepting it, counted in multiplications.
WORK_OF_A_COORDINATE = 80


class Sampler(ABC):
    """One update of one block, which leaves the target invariant whatever its tuning is.

    `step` is called once, on nodes, and compiled. The tuning is an input of that code, so it can change for free.
    """

    method: str  # in plain words, for the plan
    statistics: tuple[str, ...] = ("accepted",)
    uses_density = True  # whether it asks the chain for the block's density at the present position

    def __init__(self, block: Block) -> None:
        self.block = block
        self.variables: Nodes = {}  # for any tuning that the blocks of other samplers also refer to
        self.faults: dict[str, str] = {}  # the statistics that must stay at zero, and the error for each

    @abstractmethod
    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        """Advance the chain, and return each of `statistics` for each unit."""

    def work(self, tuning: Tuning, info: Info) -> float:
        """The counted work of one step. `info` is empty before the first."""
        return 2 * self.block.work + WORK_OF_A_COORDINATE * self.block.numbers.size

    def check(self, info: Info, *, adapting: bool) -> None:
        """Called throughout the run. Raises if the statistics show a fault."""
        for statistic, message in self.faults.items():
            if info[statistic].any():
                raise ModelError(message)

    def doubt(self, info: Info) -> str | None:
        """A reason not to trust the draws, however well they mix."""
        return None

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        """What the plan should say of it."""
        return []
