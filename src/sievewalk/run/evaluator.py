"""The posterior's log density and gradient at many points at once, outside any sweep."""

import functools

import numpy as np

from sievewalk.graph import Array, arrays, variable
from sievewalk.graph.derivatives import NotDifferentiableError, gradient
from sievewalk.graph.node import ancestry
from sievewalk.graph.values import evaluate
from sievewalk.native.program import Program
from sievewalk.run.limits import require_scratch
from sievewalk.run.monitor import Monitor
from sievewalk.run.workers import Workers
from sievewalk.steps.posterior import Posterior, smooth_part

# A long unrolled kernel of few parameters is differenced, since its gradient would take seconds to compile.
_LONG_GRAPH, _FEW_PARAMETERS = 1500, 24
_DIFFERENCE_STEP = 1e-5  # in units of each coordinate's scale
_WORK_AT_ONCE, _ENTRIES_AT_ONCE = 4e8, 2**20


class Evaluator:
    def __init__(self, posterior: Posterior, workers: Workers, monitor: Monitor) -> None:
        self.posterior, self.workers, self.monitor = posterior, workers, monitor
        outputs = [posterior.density]
        if len(ancestry(outputs)) < _LONG_GRAPH or posterior.size > _FEW_PARAMETERS:
            try:
                slopes = gradient(smooth_part(posterior.pieces), list(posterior.free.values()))
                outputs.append(arrays.flatten(slopes))
            except NotDifferentiableError:
                pass
        self.has_gradient = len(outputs) > 1
        flat = variable((posterior.size,), float, "flat")
        self._program = Program([flat], posterior.at(outputs, posterior.unpack(flat)), lanes=workers.lanes)
        require_scratch(self._program, workers.lanes * workers.threads, workers.threads)

    def _run(self, points: Array) -> list[Array]:
        work, workers = self.posterior.work + 1, self.workers
        most = min(_WORK_AT_ONCE / work, _ENTRIES_AT_ONCE / self.posterior.size)
        step = workers.lanes * workers.threads * (1 + int(most) // (workers.lanes * workers.threads))
        results = []
        for start in range(0, len(points), step):
            some = points[start : start + step]
            tasks = [functools.partial(self._program, some[share]) for share in workers.shares(len(some))]
            results += workers.run(tasks, work * len(some))
            self.monitor.tick()
        joined = [np.concatenate(each) for each in zip(*results, strict=True)]
        if (joined[0] == np.inf).any():
            at = [np.argmax(joined[0] == np.inf)]
            self.verify(points[at], joined[0][at])
        return joined

    def raw_values(self, points: Array) -> Array:
        return self._run(points)[0]

    def values(self, points: Array) -> Array:
        """With NaN as -inf."""
        return np.fmax(self.raw_values(points), -np.inf)

    def with_gradients(self, points: Array, scales: Array) -> tuple[Array, Array]:
        """The values, and the gradients with zeros where they are not finite."""
        if self.has_gradient:
            values, slopes = self._run(points)
        else:
            values, slopes = self.values(points), np.zeros(points.shape)
            for row in np.flatnonzero(np.isfinite(values)):
                moved = points[row] + np.maximum(_DIFFERENCE_STEP * scales, 4 * np.spacing(abs(points[row])))
                beside = self.values(np.where(np.eye(len(moved), dtype=bool), moved, points[row]))
                slopes[row] = (beside - values[row]) / (moved - points[row])
        return np.fmax(values, -np.inf), np.where(np.isfinite(slopes), slopes, 0.0)

    def natural(self, points: Array) -> tuple[dict[str, Array], Array]:
        """The parameters' values at a few points, and the log Jacobians."""
        posterior = self.posterior
        roots = [posterior.log_jacobian, *(each.value for each in posterior.constrained.values())]
        rows = [
            evaluate(roots, {posterior.free[name]: point[at] for name, at in posterior.numbers.items()})
            for point in points
        ]
        log_jacobians, *values = (np.array(column) for column in zip(*rows, strict=True))
        return dict(zip(posterior.free, values, strict=True)), log_jacobians

    def verify(self, points: Array, values: Array) -> None:
        """Raise unless the user's own function gives these values."""
        natural, log_jacobians = self.natural(points)
        self.posterior.kernel.verify(natural, values - log_jacobians)
