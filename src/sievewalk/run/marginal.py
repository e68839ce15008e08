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
from sievewalk.run.modes import all_scales, find_modes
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

    def rebase(self, point: Array) -> None:
        self.base = self._whole(point[None])[1][0]


def marginal_mode(evaluator: Evaluator, hierarchy: Hierarchy, joint: Mode) -> Mode:
    """The joint mode stands if no better is found."""
    try:
        surface = Marginal(evaluator, hierarchy, joint)
    except NotDifferentiableError:
        return joint
    point, best, height = joint.centre[hierarchy.top], None, -np.inf
    for _ in range(_MOST_ROUNDS):
        if not np.isfinite(surface.values(point[None])[0]):
            break
        mode = find_modes(surface, point[None])[0]
        point, reached = mode.centre, surface.values(mode.centre[None])[0]
        if reached < height:  # Newton's steps have begun to overshoot
            break
        surface.rebase(point)
        best, gain, height = (mode, surface.base), reached - height, reached
        if gain < _NEGLIGIBLE_GAIN:
            break
    if best is None:
        return joint
    mode, centre = best
    with np.errstate(all="ignore"):
        scales = all_scales(evaluator, centre, joint.scales)
    scales[hierarchy.top] = mode.scales
    return dataclasses.replace(mode, centre=centre, scales=scales, covered=hierarchy.top)
