"""What every step has."""

from abc import ABC, abstractmethod

from sievewalk.adapt.base import Move
from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target


class Step(ABC):
    """A method applied to some parameters. With no names, it takes the continuous ones that remain."""

    # Whether it tunes itself to any free coordinates, so that the kernel's guards may narrow the supports.
    self_tuning = False

    def __init__(self, *names: str) -> None:
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise ModelError(
                f"{type(self).__name__} takes distinct parameter names as strings, not {names!r}."
            )
        self.names = names

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.names))})"

    @abstractmethod
    def moves(self, target: Target, numbers: Array, survey: Survey) -> list[Move]:
        """The moves that update the coordinates with these numbers, which are those of the names, in order."""


def listed_names(name: str | tuple[str, ...]) -> tuple[str, ...]:
    """For a step whose first argument is one name or a tuple of them."""
    names = tuple(name) if isinstance(name, tuple | list) else (name,)
    if not names:
        raise ModelError("This step needs the name of a parameter, or a tuple of names.")
    return names
