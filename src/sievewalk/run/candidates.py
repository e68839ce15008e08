"""The plans worth trying for parameters that no step names, the most promising first."""

from collections.abc import Iterator

from sievewalk.graph.derivatives import NotDifferentiableError
from sievewalk.steps.base import Move
from sievewalk.steps.block import Block
from sievewalk.steps.geometry import Survey
from sievewalk.steps.hamiltonian import Hamiltonian
from sievewalk.steps.independence import FittedIndependence
from sievewalk.steps.posterior import Posterior
from sievewalk.steps.random_walk import Walk


def candidates(posterior: Posterior, names: list[str], survey: Survey) -> Iterator[list[Move]]:
    block = Block(posterior, posterior.numbers_of(names)[None])
    yield [FittedIndependence(block, survey)]
    jumps = [FittedIndependence(block, survey)] if len(survey.modes) > 1 else []
    try:
        yield [*jumps, Hamiltonian(block, survey)]
    except NotDifferentiableError:
        yield [*jumps, Walk(block, survey)]
