"""The posterior as a surface, which is held to the user's own function."""

import functools

import numpy as np

from sievewalk.graph import Array, arrays, ops, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.derivatives import NotDifferentiableError, gradient
from sievewalk.graph.values import evaluate
from sievewalk.native.program import Program
from sievewalk.run.limits import require_scratch
from sievewalk.run.monitor import Monitor
from sievewalk.run.surface import Surface
from sievewalk.run.workers import Workers
from sievewalk.steps.posterior import Posterior, smooth_part

# A long unrolled kernel of few parameters is differenced, as its gradient would take too long to compile.
_LONG_GRAPH, _FEW_PARAMETERS = 500, 24
_EXTREME = 1e100  # beyond which +inf is an overflow, and no slip of the user's


class Evaluator(Surface):
    def __init__(self, posterior: Posterior, workers: Workers, monitor: Monitor) -> None:
        super().__init__(posterior, workers, monitor)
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

    def _evaluate(self, points: Array) -> list[Array]:
        found = self._run(self._program, points)
        for at in np.flatnonzero(found[0] == np.inf):
            sizes = abs(np.concatenate([each.ravel() for each in self.natural(points[[at]])[0].values()]))
            if ((sizes == 0) | ((sizes > 1 / _EXTREME) & (sizes < _EXTREME))).all():
                self.verify(points[[at]], found[0][[at]])
            found[0][at] = np.nan
        return found

    def unchecked_values(self, points: Array) -> Array:
        """With +inf and NaN as they come."""
        return self._run(self._program, points)[0]

    @functools.cached_property
    def _rounding_errors(self) -> Program:
        posterior, flat = self.posterior, variable((self.posterior.size,))
        largest = [
            arrays.reduce("maximum", ops.where(each < np.inf, each, 0.0))
            for each in posterior.rounding_errors
        ]
        return Program(
            [flat], posterior.at([arrays.flatten(largest)], posterior.unpack(flat)), lanes=self.workers.lanes
        )

    def rounding_errors(self, points: Array) -> Array:
        """For each point, the largest entry of each of the posterior's rounding errors."""
        return (
            self._run(self._rounding_errors, points)[0] if self.posterior.rounding_errors else points[:, :0]
        )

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
