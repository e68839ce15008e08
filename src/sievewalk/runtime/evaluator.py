"""The target's log density and gradient at many points at once, outside any sweep."""

import contextlib
import functools

import numpy as np

from sievewalk.graph import Array, Node, arrays, ops, variable
from sievewalk.graph.passes.derivatives import NotDifferentiableError, gradient
from sievewalk.graph.passes.tally import tally
from sievewalk.graph.random import Stream
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.values import evaluate
from sievewalk.native.program import Program
from sievewalk.numerics.odes.solving import ALLOWED_EFFORT, COUNTED_EFFORT, EFFORT
from sievewalk.runtime.limits import require_scratch
from sievewalk.runtime.monitor import Monitor
from sievewalk.runtime.workers import Workers
from sievewalk.target.summed import Summed
from sievewalk.target.target import Target, smooth_part

FARTHEST = 1e100  # a value beyond this, or within its reciprocal of zero, is as good as infinite
_WILD_EFFORT = 8


class Evaluator:
    def __init__(self, target: Target, workers: Workers, monitor: Monitor) -> None:
        self.target, self.workers, self.monitor = target, workers, monitor
        outputs = [target.density]
        # A long unrolled kernel of few parameters is differenced, as its gradient would take too long to compile.
        if not target.is_long or target.size > 24:
            with contextlib.suppress(NotDifferentiableError):
                outputs.append(
                    arrays.flatten(gradient(smooth_part(target.factors), list(target.free.values())))
                )
        self.has_gradient = len(outputs) > 1
        self._best = (-np.inf, np.inf)  # the highest value so far, and the effort of its solves
        if target.kernel.solves_odes:  # whose gradients are too dear to come with every value
            outputs[:1], effort = tally(outputs[:1], EFFORT, "maximum")
            self._program = self.compile([*outputs, effort], ALLOWED_EFFORT)
            self._values_alone = self.compile([outputs[0], effort], ALLOWED_EFFORT)
        else:
            self._program = self._values_alone = self.compile(outputs)
        require_scratch(self._program, workers.lanes * workers.threads, workers.threads)

    @property
    def work(self) -> float:
        """Of one value. A graph's count takes a solve to be short, so that is scaled by what solves have taken."""
        effort = self._best[1] if self._best[1] < np.inf else 0
        return self.target.work * max(1, effort / COUNTED_EFFORT)

    def compile(self, outputs: list[Node], *others: Node) -> Program:
        """For rows of all the free coordinates, followed by a number for each of the `others`."""
        target, flat = self.target, variable((self.target.size + len(others),), float, "flat")
        outputs = substitute(outputs, {node: flat[target.size + at] for at, node in enumerate(others)})
        return Program([flat], target.at(outputs, target.unpack(flat)), lanes=self.workers.lanes)

    def run(self, program: Program, points: Array) -> list[Array]:
        """On all threads, in batches that are small enough for the cache and for an interrupt to be answered."""
        work, workers = self.work + 1, self.workers
        most = min(4e8 / work, 2**18 / self.target.size)
        step = workers.lanes * workers.threads * (1 + int(most) // (workers.lanes * workers.threads))
        results = [[np.zeros((0, *each.shape)) for each in program.outputs]]
        for start in range(0, len(points), step):
            some = points[start : start + step]
            shares = (
                workers.shares(len(some)) if workers.is_worth_sharing(work * len(some) / 8) else [slice(None)]
            )
            results += workers.run(
                [functools.partial(program, some[each]) for each in shares], work * len(some)
            )
            self.monitor.tick()
        return [np.concatenate(each) for each in zip(*results, strict=True)]

    def unchecked_values(self, points: Array) -> Array:
        """With +inf and NaN as they come."""
        return self._run(self._values_alone, points)[0]

    def _run(self, program: Program, points: Array) -> list[Array]:
        """A wild guess counts as no good if its ODEs take far more steps than those of the best point so far."""
        kernel = self.target.kernel
        if not kernel.solves_odes:
            return self.run(program, points)
        allowed = max(1, _WILD_EFFORT * self._best[1]) if kernel.caller.is_forgiving else np.inf
        *found, efforts = self.run(program, np.column_stack([points, np.full(len(points), allowed)]))
        found[0][efforts > allowed] = -np.inf
        usable = np.isfinite(found[0])
        self._best = max([self._best, *zip(found[0][usable].tolist(), efforts[usable].tolist(), strict=True)])
        return found

    def _evaluate(self, program: Program, points: Array) -> list[Array]:
        """With zero density where there is no number. +inf is the user's slip, unless the point is extreme."""
        found = self._run(program, points)
        for at in np.flatnonzero(found[0] == np.inf)[:4]:
            sizes = abs(np.concatenate([each.ravel() for each in self.natural(points[[at]])[0].values()]))
            if ((sizes == 0) | ((sizes > 1 / FARTHEST) & (sizes < FARTHEST))).all():
                self.verify(points[[at]], found[0][[at]])
        found[0][~np.isfinite(found[0])] = -np.inf
        return found

    def values(self, points: Array) -> Array:
        return self._evaluate(self._values_alone, points)[0]

    def with_gradients(self, points: Array, widths: Array) -> tuple[Array, Array]:
        """The values, and the gradients with zeros where they are not finite. Differences step by the `widths`."""
        if self.has_gradient:
            values, slopes = self._evaluate(self._program, points)
        else:
            values, slopes, size = self.values(points), np.zeros(points.shape), points.shape[1]
            here = points[valid := np.isfinite(values)]
            moved = here + np.maximum(
                1e-5 * np.broadcast_to(widths, points.shape)[valid], 4 * np.spacing(abs(here))
            )
            trials = np.where(np.eye(size, dtype=bool), moved[:, None], here[:, None])
            beside = self.values(trials.reshape(-1, size)).reshape(here.shape)
            slopes[valid] = (beside - values[valid, None]) / (moved - here)
        return values, np.where(np.isfinite(slopes), slopes, 0.0)

    @functools.cached_property
    def _rounding_error(self) -> Program:
        errors = [ops.where(each < np.inf, each, 0.0) for each in self.target.rounding_errors]
        return self.compile(
            [arrays.reduce("maximum", arrays.flatten([arrays.reduce("maximum", each) for each in errors]))]
        )

    def rounding_error(self, points: Array) -> Array:
        """How far cancelling log-gamma terms may put each value out."""
        return (
            self.run(self._rounding_error, points)[0]
            if self.target.rounding_errors
            else np.zeros(len(points))
        )

    @functools.cached_property
    def whole(self) -> Evaluator:
        """Of the target with no integers summed out."""
        target = self.target
        return Evaluator(target.whole, self.workers, self.monitor) if isinstance(target, Summed) else self

    @functools.cached_property
    def _completion(self) -> Program:
        target, number = self.target, variable(())
        assert isinstance(target, Summed)
        stream = Stream([ops.cast(number, int)] * 4)
        stream.bits((20,))  # which mixes the words
        drawn, log_chance = target.draw(stream)
        every = drawn | target.free
        return self.compile([arrays.flatten([every[name] for name in target.whole.free]), log_chance], number)

    def completed(self, points: Array) -> tuple[Array, Array]:
        """Points of the whole target, with any summed integers drawn, and the log of each draw's chance."""
        if not isinstance(self.target, Summed):
            return points, np.zeros(len(points))
        full, log_chances = self.run(self._completion, np.column_stack([points, np.arange(len(points))]))
        return full, log_chances

    def natural(self, points: Array) -> tuple[dict[str, Array], Array]:
        """All the parameters' values at a few points, and the log density there less the kernel's value."""
        target, (points, log_chances) = self.target, self.completed(points)
        target = target.whole if isinstance(target, Summed) else target
        roots = [target.log_jacobian, *(each.value for each in target.constrained.values())]
        rows = [evaluate(roots, target.given(point)) for point in points]
        log_jacobians, *values = (np.array(column) for column in zip(*rows, strict=True))
        return dict(zip(target.free, values, strict=True)), log_jacobians - log_chances

    def verify(self, points: Array, values: Array) -> None:
        """Raise unless the user's own function gives these values."""
        natural, offsets = self.natural(points)
        self.target.kernel.verify(natural, values - offsets)
