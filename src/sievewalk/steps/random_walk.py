"""Random-walk Metropolis, with its covariance and its scale."""

import math
import numbers as number_types

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.adapt.base import Adapter, Move
from sievewalk.adapt.moments import Covariance
from sievewalk.adapt.step_size import StepSize
from sievewalk.errors import ModelError
from sievewalk.graph import Array, constant, ops
from sievewalk.numerics.ellipsoid import Ellipsoid
from sievewalk.samplers.metropolis import MetropolisHastings
from sievewalk.samplers.random_walk import TruncatedWalk, Walk
from sievewalk.steps.base import Step
from sievewalk.supports import Interval
from sievewalk.target.block import Block
from sievewalk.target.partition import partition
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target

# The default of Rossi, Allenby and McCulloch (2005), "Bayesian Statistics and Marketing", over sqrt(d).
TEXTBOOK_SCALE = 2.93
_COVARIANCES = ("adapt", "laplace", "identity")


class RandomWalk(Step):
    """Propose the present value plus `scale * chol(covariance) @ z`, for standard normal z.

    `covariance` is "adapt" (learnt in warm-up), "laplace" (the inverse Hessian at the mode), "identity" or
    a matrix. Without `scale`, it starts at 2.93 / sqrt(d) and is tuned in warm-up. With
    `boundary="transform"` the walk is in free coordinates, such as the log of a positive parameter; with
    "truncate" it is on the natural scale, and proposals are truncated to the support.
    """

    def __init__(
        self,
        *names: str,
        covariance: str | ArrayLike = "adapt",
        scale: float | None = None,
        boundary: str = "transform",
    ) -> None:
        super().__init__(*names)
        if boundary not in ("transform", "truncate"):
            raise ModelError(f'boundary must be "transform" or "truncate", not {boundary!r}.')
        if scale is not None and not (isinstance(scale, number_types.Real) and 0 < scale < math.inf):
            raise ModelError(f"scale must be a positive number, or None to have it tuned, not {scale!r}.")
        self.scale, self.boundary = scale, boundary
        self.covariance = (
            covariance if isinstance(covariance, str) and covariance in _COVARIANCES else "given"
        )
        self.factor = _checked_factor(covariance) if self.covariance == "given" else None
        self.self_tuning = self.covariance == "adapt" and scale is None and boundary == "transform"

    def moves(self, target: Target, numbers: Array, survey: Survey) -> list[Move]:
        if self.factor is not None and len(self.factor) != len(numbers):
            raise ModelError(
                f"{self} moves {len(numbers)} coordinates ({', '.join(target.names_of(numbers))}), "
                f"but its covariance has {len(self.factor)} rows."
            )
        if self.covariance == "adapt" and self.scale is None:
            return [self.move(block, survey) for block in partition(target, numbers, jointly=True)]
        return [self.move(Block(target, numbers[None]), survey)]  # the user's choices are for the joint step

    def move(self, block: Block, survey: Survey) -> Move:
        shape, box = (
            survey.modes[0].ellipsoid(block.numbers),
            _box(block) if self.boundary == "truncate" else None,
        )
        shape = _on_natural_scale(shape, box) if box else shape
        if self.covariance in ("identity", "given"):
            shape.factor = np.ones(block.numbers.shape) if self.factor is None else self.factor[None]
        tuning = {"step size": np.full(block.units, self.scale or first_scale(block)), "factor": shape.factor}
        adapters: list[Adapter] = [] if self.scale else [StepSize(best_acceptance(block))]
        if self.covariance == "adapt" or not self.scale:
            scale = (lambda free: box.constrain(constant(free)).value.value) if box else None
            adapters.append(
                Covariance(
                    block,
                    shape,
                    keeps_volume=not self.scale,
                    temporary=self.covariance != "adapt",
                    scale=scale,
                )
            )
        words = {"adapt": "adapted", "laplace": "Laplace"}.get(
            self.covariance, self.covariance
        ) + " covariance"
        if self.covariance == "laplace" and survey.modes[0].precision is None:
            words = "diagonal covariance (the Hessian was unusable)"
        walk = (TruncatedWalk if box else Walk)(f"{words}, {'fixed' if self.scale else 'tuned'} scale")
        bounds = {"low": box.low, "high": box.high} if box else {}
        return Move(MetropolisHastings(block, walk), tuning | bounds, *adapters)


def first_scale(block: Block) -> float:
    return TEXTBOOK_SCALE / math.sqrt(block.width)


def best_acceptance(block: Block) -> float:
    """It falls from 0.44 in one dimension to 0.234: Gelman, Roberts and Gilks (1996)."""
    return float(0.234 + 0.206 / block.width)


def _checked_factor(covariance: str | ArrayLike) -> Array:
    try:
        matrix = np.atleast_2d(np.asarray(covariance, float))
        if matrix.ndim == 2 and np.isfinite(matrix).all():
            factor = np.linalg.cholesky(matrix)
            if (
                abs(matrix - matrix.T) <= 1e-6 * np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
            ).all():
                return factor
    except TypeError, ValueError:
        pass
    raise ModelError(
        f"covariance must be one of {_COVARIANCES} or a symmetric positive definite matrix, not {covariance!r}."
    )


def _box(block: Block) -> Interval:
    bounds = np.zeros((2, block.target.size))
    for name in block.names:
        support = block.target.supports[name]
        if not isinstance(support, Interval):
            raise ModelError(f'boundary="truncate" needs intervals, which {name} is not. Use "transform".')
        bounds[:, block.target.numbers[name]] = support.low, support.high
    return Interval(*bounds[:, block.numbers])


def _on_natural_scale(free: Ellipsoid, box: Interval) -> Ellipsoid:
    """By the delta method."""
    value, log_slopes, _ = box.constrain(constant(free.centre))
    signs = np.where(np.isinf(box.low) & np.isfinite(box.high), -1, 1)
    slopes = np.broadcast_to(ops.exp(log_slopes).value, signs.shape)
    factor = (
        (signs * slopes)[..., None] * free.factor * signs[:, None] if free.is_dense else slopes * free.factor
    )
    return Ellipsoid(value.value, factor)
