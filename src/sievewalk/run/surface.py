"""A log density and its gradient at many points at once, outside any sweep."""

import functools
from abc import ABC, abstractmethod

import numpy as np

from sievewalk.graph import Array
from sievewalk.native.program import Program
from sievewalk.run.monitor import Monitor
from sievewalk.run.workers import Workers
from sievewalk.steps.posterior import Posterior

_DIFFERENCE_STEP = 1e-5  # in units of each coordinate's scale
_WORK_AT_ONCE, _ENTRIES_AT_ONCE = 4e8, 2**20


class Surface(ABC):
    has_gradient = False

    def __init__(self, posterior: Posterior, workers: Workers, monitor: Monitor) -> None:
        self.posterior, self.workers, self.monitor = posterior, workers, monitor

    @abstractmethod
    def _evaluate(self, points: Array) -> list[Array]:
        """The values and, if it has them, the gradients."""

    def _run(self, program: Program, points: Array) -> list[Array]:
        """On all threads, in batches short enough for an interrupt to be answered."""
        work, workers = self.posterior.work + 1, self.workers
        most = min(_WORK_AT_ONCE / work, _ENTRIES_AT_ONCE / self.posterior.size)
        step = workers.lanes * workers.threads * (1 + int(most) // (workers.lanes * workers.threads))
        results = []
        for start in range(0, len(points), step):
            some = points[start : start + step]
            tasks = [functools.partial(program, some[share]) for share in workers.shares(len(some))]
            results += workers.run(tasks, work * len(some))
            self.monitor.tick()
        return [np.concatenate(each) for each in zip(*results, strict=True)]

    def raw_values(self, points: Array) -> Array:
        return self._evaluate(points)[0]

    def values(self, points: Array) -> Array:
        """With NaN as -inf."""
        return np.fmax(self.raw_values(points), -np.inf)

    def with_gradients(self, points: Array, scales: Array) -> tuple[Array, Array]:
        """The values, and the gradients with zeros where they are not finite."""
        if self.has_gradient:
            values, slopes = self._evaluate(points)
        else:
            values, slopes, size = self.values(points), np.zeros(points.shape), points.shape[1]
            if (valid := np.isfinite(values)).any():
                here = points[valid]
                moved = here + np.maximum(
                    _DIFFERENCE_STEP * np.broadcast_to(scales, points.shape)[valid], 4 * np.spacing(abs(here))
                )
                trials = np.where(np.eye(size, dtype=bool), moved[:, None], here[:, None])
                beside = self.values(trials.reshape(-1, size)).reshape(here.shape)
                slopes[valid] = (beside - values[valid, None]) / (moved - here)
        return np.fmax(values, -np.inf), np.where(np.isfinite(slopes), slopes, 0.0)
