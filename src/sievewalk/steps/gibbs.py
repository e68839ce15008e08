"""Gibbs steps: draws from a full conditional. Gelfand and Smith (1990)."""

from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.steps.base import Move, Step
from sievewalk.steps.enumeration import enumerations
from sievewalk.steps.geometry import Survey
from sievewalk.steps.posterior import Posterior


class Gibbs(Step):
    """Enumerate an `Integer`."""

    def __init__(self, name: str | tuple[str, ...]) -> None:
        super().__init__(*(name if isinstance(name, tuple) else [name]))

    def moves(self, posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
        for name in self.names:
            if posterior.supports[name].dtype is not int:
                raise ModelError(f"{name} is continuous, so it cannot be enumerated.")
        return enumerations(posterior, numbers, survey)
