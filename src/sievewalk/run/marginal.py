"""The mode of the hyperparameters, with the levels integrated out by Laplace's method: Tierney and Kadane (1986).

The joint density of a hierarchical model is highest down the neck of a funnel, where there is no mass. A chain
that starts there needs many windows of warm-up to get out.
"""

import dataclasses

import numpy as np

from sievewalk.graph import Array, arrays, constant, variable
from sievewalk.graph.passes.derivatives import NotDifferentiableError
from sievewalk.graph.rewrite import substitute
from sievewalk.native.program import Program
from sievewalk.run.evaluator import Evaluator
from sievewalk.run.hierarchy import Hierarchy
from sievewalk.run.modes import Search
from sievewalk.run.surface import Surface
from sievewalk.steps.frames import ConditionalFrame
from sievewalk.steps.geometry import Mode

_MOST_ROUNDS, _NEGLIGIBLE_GAIN = 6, 0.5
_ENTRIES_AT_ONCE, _WORK_OF_MORE_STARTS = 2**22, 1e7


class Marginal(Surface):
    """Over the top coordinates. Each level takes one Newton step from `base`, and counts by its volume there."""

    def __init__(self, evaluator: Evaluator, hierarchy: Hierarchy, mode: Mode) -> None:
        super().__init__(posterior := evaluator.posterior, evaluator.workers, evaluator.monitor)
        self.top, self.base = hierarchy.top, mode.centre
        flat = variable((posterior.size,))
        position, log_volume = posterior.unpack(flat), constant(0.0)
        for level in hierarchy.levels:
            for block in level.blocks:
                frame = ConditionalFrame(block, level.algebra)
                centre = frame.restore(position, level.algebra.split(constant(np.zeros(block.shape))))
                own = {"reference": block.read(position), "scales": constant(mode.scales[block.numbers])}
                centre, volume = substitute(
                    [centre, *posterior.at([frame.log_volume], position)],
                    {frame.variables[name]: node for name, node in own.items()},
                )
                position, log_volume = block.write(position, centre), log_volume + volume
        height = posterior.at([posterior.density], position)[0] + log_volume
        outputs = [height, arrays.flatten(list(position.values()))]
        self._program = Program([flat], outputs, lanes=self.workers.lanes)

    def _whole(self, points: Array) -> list[Array]:
        whole = np.tile(self.base, (len(points), 1))
        whole[:, self.top] = points
        return self._run(self._program, whole)

    def _evaluate(self, points: Array) -> list[Array]:
        batches = np.array_split(
            points, min(len(points), 1 + len(points) * self.base.size // _ENTRIES_AT_ONCE)
        )
        heights = np.concatenate([self._whole(batch)[0] for batch in batches])
        return [np.where(heights < np.inf, heights, np.nan)]

    def completed(self, point: Array) -> Array:
        """All the coordinates, after the levels' steps."""
        return np.asarray(self._whole(point[None])[1][0])


def hierarchical_modes(
    evaluator: Evaluator, hierarchy: Hierarchy, starts: Array, rng: np.random.Generator
) -> tuple[list[Mode], bool]:
    """As `Search.census`. The joint modes stand if they are smooth and more, or if the marginal cannot be climbed."""
    hasty, top = Search(evaluator, rounds=2, most_probed=100), hierarchy.top
    joint, complete = hasty.census(starts, rng)
    try:
        surface = Marginal(evaluator, hierarchy, joint[0])
    except NotDifferentiableError:
        return joint, complete
    if (peak := _alternate(surface, joint[0].centre[top], joint[0].scales[top])) is None:
        return joint, complete
    affordable = int(_WORK_OF_MORE_STARTS / (evaluator.posterior.work * (1 + len(top))))
    trials = np.vstack([peak, starts[: max(2, affordable), top]])
    found, all_found = Search(surface, rounds=3).census(trials[np.isfinite(surface.values(trials))], rng)
    modes = []
    for mode in [each for each in found if each.is_smooth] or found[:1]:
        centre = surface.completed(mode.centre)
        if np.isfinite([*mode.scales, *centre, *evaluator.values(centre[None])]).all():
            scales = hasty.scales(centre, joint[0].scales)
            scales[top] = mode.scales
            modes.append(dataclasses.replace(mode, centre=centre, scales=scales, covered=top))
    smooth = [mode for mode in joint if mode.is_smooth]
    return (smooth or joint, complete) if not modes or len(smooth) > len(modes) else (modes, all_found)


def _alternate(surface: Marginal, point: Array, scales: Array) -> Array | None:
    """Climb, and move the levels' base to suit, until neither gains. Returns the peak."""
    peak, height, base = None, -np.inf, surface.base
    for _ in range(_MOST_ROUNDS):
        paths, (reached,), scales = Search(surface).climb(point[None], scales)
        if not reached > height:  # Newton's steps have begun to overshoot
            break
        point = peak = paths[-1][0]
        base, gain, height = surface.base, reached - height, reached
        if gain < _NEGLIGIBLE_GAIN:
            break
        surface.base = surface.completed(peak)
    surface.base = base
    return peak
