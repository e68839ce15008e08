"""The mode of the hyperparameters, with the levels integrated out by Laplace's method: Tierney and Kadane (1986).

The joint density of a hierarchical model is highest down the neck of a funnel, where there is no mass. A chain
that starts there needs many windows of warm-up to get out.
"""

import dataclasses

import numpy as np

from sievewalk.graph import Array, arrays, constant, variable
from sievewalk.graph.derivatives import NotDifferentiableError
from sievewalk.graph.rewrite import substitute
from sievewalk.native.program import Program
from sievewalk.run.evaluator import Evaluator
from sievewalk.run.hierarchy import Hierarchy
from sievewalk.run.modes import Search
from sievewalk.run.surface import Surface
from sievewalk.steps.frames import ConditionalFrame
from sievewalk.steps.geometry import Mode

_MOST_ROUNDS, _NEGLIGIBLE_GAIN = 6, 0.5
_ENTRIES_AT_ONCE = 2**22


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


def hierarchical_modes(evaluator: Evaluator, hierarchy: Hierarchy, starts: Array) -> list[Mode]:
    """The joint modes stand if there are several smooth ones, or if the marginal cannot be climbed."""
    hasty = Search(evaluator, rounds=2, most_probed=100)
    joint = hasty.modes(starts)
    if sum(mode.is_smooth for mode in joint) > 1:
        return joint
    try:
        surface = Marginal(evaluator, hierarchy, joint[0])
    except NotDifferentiableError:
        return joint
    search, top = Search(surface), hierarchy.top
    path, scales, height, base = [joint[0].centre[top]], joint[0].scales[top], -np.inf, surface.base
    for _ in range(_MOST_ROUNDS):
        paths, (reached,), scales = search.climb(path[-1][None], scales)
        if not reached > height:  # Newton's steps have begun to overshoot
            break
        path, base, gain, height = [each[0] for each in paths], surface.base, reached - height, reached
        if gain < _NEGLIGIBLE_GAIN:
            break
        surface.base = surface.completed(path[-1])
    if height == -np.inf:
        return joint
    surface.base = base
    mode = search.describe(path, scales)
    centre = surface.completed(mode.centre)
    if not np.isfinite([*mode.scales, *centre, *evaluator.values(centre[None])]).all():
        return joint
    scales = hasty.scales(centre, joint[0].scales)
    scales[top] = mode.scales
    return [dataclasses.replace(mode, centre=centre, scales=scales, covered=top)]
