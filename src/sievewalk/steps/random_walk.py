"""Random-walk Metropolis: Metropolis, Rosenbluth, Rosenbluth, Teller and Teller (1953)."""

import math
import numbers as number_types

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.distributions import variates
from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, arrays, constant, ops
from sievewalk.graph.node import broadcast
from sievewalk.steps.base import Move, Nodes, Rates, Step
from sievewalk.steps.block import Block
from sievewalk.steps.chain import Chain
from sievewalk.steps.geometry import WIDEST_DENSE, Ellipsoid, Survey, step_correction, stretch
from sievewalk.steps.partition import partition
from sievewalk.steps.posterior import Posterior
from sievewalk.supports import Interval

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

    def moves(self, posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
        if self.factor is not None and len(self.factor) != len(numbers):
            raise ModelError(
                f"{self} moves {len(numbers)} coordinates ({', '.join(posterior.names_of(numbers))}), "
                f"but its covariance has {len(self.factor)} rows."
            )
        if self.covariance == "adapt" and self.scale is None:
            blocks = partition(posterior, numbers, jointly=True)
        else:  # the user's covariance or scale is meant for the joint step
            blocks = [Block(posterior, numbers[None])]
        kind = TruncatedWalk if self.boundary == "truncate" else Walk
        return [kind(block, survey, self) for block in blocks]


def _checked_factor(covariance: str | ArrayLike) -> Array:
    try:
        matrix = np.atleast_2d(np.asarray(covariance, float))
        if matrix.ndim == 2 and np.isfinite(matrix).all():
            factor = np.linalg.cholesky(matrix)
            if (
                abs(matrix - matrix.T) <= 1e-6 * np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
            ).all():
                return factor
    except (TypeError, ValueError):
        pass
    raise ModelError(
        f"covariance must be one of {_COVARIANCES} or a symmetric positive definite matrix, not {covariance!r}."
    )


class Walk(Move):
    def __init__(self, block: Block, survey: Survey, step: RandomWalk | None = None) -> None:
        super().__init__(block)
        self.step = step = step or RandomWalk()
        self.method = "random walk"
        self.has_hessian = survey.modes[0].is_smooth
        self.shape = self._surveyed(
            survey.modes[0].ellipsoid(block.numbers, dense=block.width <= WIDEST_DENSE)
        )
        if step.covariance in ("identity", "given"):
            self.shape.factor = np.ones(block.numbers.shape) if step.factor is None else step.factor[None]
        self._first_shape = self.shape
        scale = step.scale or TEXTBOOK_SCALE / math.sqrt(block.width)
        self.settings = {"scale": np.full(block.units, float(scale)), "factor": self.shape.factor}
        # The best rate falls from 0.44 in one dimension to 0.234: Gelman, Roberts and Gilks (1996).
        self.target = 0.234 + 0.206 / block.width
        self._close_adjustments = np.zeros(block.units)

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        increment = settings["scale"][:, None] * stretch(settings["factor"], chain.stream.normal(block.shape))
        accepted, _ = chain.metropolis(block, block.read(chain.position) + increment)
        return {"accepted": accepted}

    def adjust(self, rates: Rates) -> None:
        if self.step.scale is None:
            factor = step_correction(rates["accepted"], self.target)
            # While the corrections are small they are averaged, so that the scale settles.
            self._close_adjustments = np.where(abs(np.log(factor)) < 0.5, self._close_adjustments + 1, 0)
            factor = factor ** (1 / self._close_adjustments.clip(1, 8))
            self.settings["scale"] = (self.settings["scale"] * factor).clip(1e-150, 1e150)

    def learn(self, draws: Array) -> None:
        # Even a fixed covariance is set aside while the scale is free: it may suit only the mode, not the way there.
        if self.step.covariance == "adapt" or self.step.scale is None:
            own = self.block.among(draws)
            self._reshape(self.shape.refit(self._walked(own)))

    def finish_learning(self) -> None:
        if self.step.covariance != "adapt":
            self._reshape(self._first_shape)

    def _reshape(self, shape: Ellipsoid) -> None:
        if self.step.scale is None:  # the tuned size of the steps carries over
            self.settings["scale"] = self.settings["scale"] * np.exp(self.shape.log_size - shape.log_size)
            self._close_adjustments[:] = 0
        self.shape, self.settings["factor"] = shape, shape.factor

    def remarks(self, rates: Rates) -> list[str]:
        covariance = {"adapt": "adapted", "laplace": "Laplace"}.get(
            self.step.covariance, self.step.covariance
        )
        scale = f"{'fixed' if self.step.scale else 'tuned'} scale {np.median(self.settings['scale']):.3g}"
        if self.step.covariance == "laplace" and not self.has_hessian:
            return ["diagonal covariance (the Hessian was unusable)", scale]
        return [f"{covariance} covariance", scale]

    @property
    def work(self) -> float:
        return super().work + self.shape.factor.size

    def _surveyed(self, free: Ellipsoid) -> Ellipsoid:
        return free

    def _walked(self, free: Array) -> Array:
        """Free coordinates, on the scale of the walk."""
        return free


class TruncatedWalk(Walk):
    """Each coordinate's proposal, given those before it, is a normal truncated to the support.

    That is not symmetric: the Hastings term is the ratio of the masses that truncation leaves.
    """

    def __init__(self, block: Block, survey: Survey, step: RandomWalk) -> None:
        bounds = np.zeros((2, block.posterior.size))
        for name in block.names:
            support = block.posterior.supports[name]
            if not isinstance(support, Interval):
                raise ModelError(
                    f'boundary="truncate" needs intervals, which {name} is not. Use "transform".'
                )
            bounds[:, block.posterior.numbers[name]] = support.low, support.high
        self.box = Interval(*bounds[:, block.numbers])
        super().__init__(block, survey, step)
        self.method = "random walk with truncated proposals"
        self.settings |= {"low": self.box.low, "high": self.box.high}

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        posterior, factor, scale = block.posterior, settings["factor"], settings["scale"]
        values = posterior.values(chain.position)
        old = block.read(values)

        def draw(column: Node, state: tuple[Node, Node]) -> tuple[tuple[Node, Node], Node]:
            shift, log_hastings = state
            low, high, here = settings["low"][:, column], settings["high"][:, column], old[:, column]
            sd = scale * (factor[:, column, column] if factor.ndim == 3 else factor[:, column])
            mean = here + shift[:, column]
            new = variates.truncated_normal(chain.stream, mean, sd, low, high)
            means = arrays.stack([mean, new - shift[:, column]])  # the way back has every increment negated
            forward, backward = variates.truncated_normal_log_mass(means, sd, low, high)
            if factor.ndim == 3:
                shift = shift + (scale * (new - mean) / sd)[:, None] * factor[:, :, column]
            return (shift, log_hastings + forward - backward), new

        (_, log_hastings), new = chain.stream.scan(
            draw, (broadcast(0.0, old.shape), constant(0.0)), block.width
        )
        values = block.write(values, arrays.transpose(new))
        free = {name: posterior.supports[name].unconstrain(values[name]) for name in block.names}
        jacobians = block.log_jacobian(chain.position) - block.log_jacobian(free)
        accepted, _ = chain.metropolis(block, block.read(free), log_hastings + jacobians)
        return {"accepted": accepted}

    def _surveyed(self, free: Ellipsoid) -> Ellipsoid:
        """By the delta method."""
        value, log_slopes, _ = self.box.constrain(constant(free.centre))
        falling = np.isinf(self.box.low) & np.isfinite(self.box.high)
        signs = np.where(falling, -1, 1)
        slopes = np.broadcast_to(ops.exp(log_slopes).value, signs.shape)
        factor = (
            (signs * slopes)[..., None] * free.factor * signs[:, None]
            if free.is_dense
            else slopes * free.factor
        )
        return Ellipsoid(value.value, factor)

    def _walked(self, free: Array) -> Array:
        return self.box.constrain(constant(free)).value.value
