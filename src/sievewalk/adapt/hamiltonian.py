"""The metric and the path length of Hamiltonian Monte Carlo, from all the chains together."""

import numpy as np

from sievewalk.adapt.base import Adapter, Window
from sievewalk.graph import Array
from sievewalk.numerics.metric import Metric, fisher_metric, principal_axis
from sievewalk.samplers.base import Info, Tuning
from sievewalk.samplers.hamiltonian import Hamiltonian

# For a normal, the best path is about this many standard deviations of its longest axis.
_NORMAL_PATH = 2.7
# A longer one pays while the squared jump grows faster than this power of it. Its fixed costs put that below one.
_BEST_EXPONENT = 0.6
# The most steps of a path, in the first window and at last. Long paths are wasted until there is a metric.
_FIRST_STEPS, _MOST_STEPS = 64, 1024
_MOST_DRAWS = 1024  # more would hardly improve a metric


def accurate_paths(info: Info) -> tuple[Array, Array]:
    """For `StepSize`. Smaller steps cannot keep a path inside a boundary, but they do save refinements."""
    return info["accepted at once"] / (1 + 4 * info["extra steps"]), 1 - info["outside"]


class MetricAndPath(Adapter):
    """The metric minimises the Fisher divergence. The path serves the axis that the metric leaves longest.

    The criterion for the path is that of Sountsov and Hoffman (2021), "Focusing on difficult directions": the
    squared jump in the distance from the mean along that axis, for its cost. Its slope is found from the jitter of
    the paths, so that it also sees those rejected at a boundary.
    """

    def __init__(self, sampler: Hamiltonian, metric: Metric) -> None:
        self.sampler, self.metric = sampler, metric
        self._spread, self._multiple, self._most_steps = 1.0, _NORMAL_PATH, _FIRST_STEPS
        self._sums = np.zeros(6)

    def start(self, centre: Array) -> dict[str, Array]:
        axis = 1 / (self.metric.scales * np.sqrt(centre.shape[1]))
        tuning = {"step size": np.full(len(centre), centre.shape[1] ** -0.25), "centre": centre, "axis": axis}
        return tuning | self.sampler.metric_tuning(self.metric) | self._path(tuning)

    def _path(self, tuning: Tuning) -> dict[str, Array]:
        sizes, length = tuning["step size"], self._multiple * self._spread
        steps = length / np.median(sizes)
        # One step may not be longer than the whole path.
        return {
            "step size": sizes * min(steps, 1),
            "steps": np.full(len(sizes), np.clip(steps, 1, self._most_steps)),
        }

    def after_round(self, tuning: Tuning, info: Info) -> Tuning:
        names = ("jump", "jitter", "jump by jitter", "jitter squared", "outside")
        self._sums += info["trials"] * np.array([1, *(info[name].mean() for name in names)])
        return self._path(tuning)

    @np.errstate(all="ignore")
    def after_window(self, tuning: Tuning, window: Window) -> Tuning:
        jump, jitter, product, square, outside = self._sums[1:] / self._sums[0]
        exponent, self._sums = (product / jump - jitter) / (square - jitter**2), np.zeros(6)
        change = 0.6 * (np.clip(np.nan_to_num(exponent, nan=_BEST_EXPONENT), -1, 2) - _BEST_EXPONENT)
        multiple = self._multiple * min(np.exp(change), self._most_steps / tuning["steps"][0])
        self._multiple = max(
            multiple, _NORMAL_PATH * (1 - 3 * outside)
        )  # only a boundary favours a shorter one
        self._most_steps = min(2 * self._most_steps, _MOST_STEPS)

        block, (chains, length, size) = self.sampler.block, window.draws.shape
        some = slice(None, None, 1 + chains * length // min(_MOST_DRAWS, 32 + 2**22 // size))
        draws, residuals = window.draws[:, some], block.among(window.residuals[:, some])
        scores = block.among(window.score(draws.reshape(-1, size)).reshape(draws.shape))
        old = self.metric
        self.metric = fisher_metric(old, residuals, scores, self.sampler.gradient_work, window.work)
        axis, spread, width = principal_axis(self.metric, residuals, scores)
        # Given the other blocks, the density is narrower than the draws show, but as narrow as the scores do.
        self._spread = max(1.0, float(np.median(spread if block.width == size else width)))
        sizes = tuning["step size"] * (old.stiffness(scores) / self.metric.stiffness(scores))
        new = {"step size": np.where(sizes > 0, sizes, tuning["step size"]), "axis": axis}
        new |= {"centre": block.among(draws).mean(axis=0)} | self.sampler.metric_tuning(self.metric)
        return new | self._path(new)
