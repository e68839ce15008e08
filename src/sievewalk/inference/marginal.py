"""Starts the chains of a latent field at the mode of its hyperparameters' marginal density.

The joint mode can lie hundreds of standard deviations from there, which chains would take long to cross. The field is
integrated out by Laplace's method, as in Rue, Martino and Chopin (2009).
"""

import dataclasses
import functools
import itertools

import numpy as np

from sievewalk.graph import Array, arrays, constant, variable
from sievewalk.graph.rewrite import substitute
from sievewalk.native.program import Program
from sievewalk.runtime.evaluator import Evaluator
from sievewalk.target.normals import ConditionalNormal
from sievewalk.target.survey import Mode, Survey

_MOST_ITERATIONS = 30
_LENGTHS = 2.0 ** np.arange(-4, 3)  # of a Newton step, which are tried together
_LONGEST_STEP = 10  # in present widths


class Marginal:
    """Newton's method for the field sets out from the field in each point. So the marginal is a little too low
    wherever that is far from its mode, which keeps a climb from straying."""

    def __init__(self, evaluator: Evaluator, normal: ConditionalNormal, mode: Mode) -> None:
        target, block, self.evaluator = evaluator.target, normal.block, evaluator
        self.numbers, scales = block.numbers, np.maximum(mode.widths[block.numbers], 1 / 4)
        flat, standard = variable((target.size,)), variable(block.shape)
        position = target.unpack(flat)
        moved = block.write(position, normal.restore(position, [standard]))
        (density,), (volume,) = target.at([target.density], moved), target.at([normal.log_volume], position)
        tuning = {normal.reference: block.read(position), normal.scales: constant(scales)}
        (pivots,) = target.at([normal.pivots], position)
        outputs = substitute([density + volume, arrays.flatten(list(moved.values())), pivots], tuning)
        self._program = Program([flat, standard], outputs, lanes=evaluator.workers.lanes)

    def __call__(self, points: Array, standard: Array | float = 0.0) -> tuple[Array, Array]:
        """The log marginal densities, and the points with their fields at these standard values."""
        workers, standard = (
            self.evaluator.workers,
            np.broadcast_to(standard, (len(points), *self.numbers.shape)),
        )
        tasks = [
            functools.partial(self._program, points[at], standard[at]) for at in workers.shares(len(points))
        ]
        heights, moved, _ = map(np.concatenate, zip(*workers.run(tasks, np.inf), strict=True))
        self.evaluator.monitor.tick()
        return np.where(np.isfinite(heights), heights, -np.inf), moved

    def pivots(self, point: Array) -> Array:
        return np.asarray(self._program(point[None], np.zeros((1, *self.numbers.shape)))[2][0])


@np.errstate(all="ignore")
def at_marginal_mode(marginal: Marginal, survey: Survey, top: Array, rng: np.random.Generator) -> Survey:
    """The survey with its one mode, and the starts, moved there. It is unchanged if the climb fails."""
    mode, field = survey.modes[0], marginal.numbers
    point, factor = mode.centre, np.diag(mode.widths[top])
    axes = np.eye(len(top))
    pairs = np.array(list(itertools.combinations(range(len(top)), 2)), int).reshape(-1, 2).T
    stencil = np.vstack([np.zeros(len(top)), axes, -axes, axes[pairs[0]] + axes[pairs[1]]]) / 2

    def around(offsets: Array) -> Array:
        points = np.tile(point, (len(offsets), 1))
        points[:, top] += offsets @ factor.T
        return points

    height = -np.inf
    for _ in range(_MOST_ITERATIONS):
        heights, points = marginal(around(stencil))
        if not np.isfinite(heights).all():
            if heights[0] == -np.inf:
                return survey
            factor = factor / 4
            continue
        (centre,), up, down, both = np.split(heights, [1, 1 + len(top), 1 + 2 * len(top)])
        bend = np.diag(2 * centre - up - down)
        bend[*pairs] = bend[*pairs[::-1]] = up[pairs[0]] + up[pairs[1]] - centre - both
        values, vectors = np.linalg.eigh(4 * bend)
        widths = 1 / np.sqrt(np.fmax(abs(values), _LONGEST_STEP**-2))
        point, factor, step = points[0], factor @ vectors * widths, (up - down) @ vectors * widths
        heights, points = marginal(around(np.outer([0, *_LENGTHS], step)))
        point, gain, height = points[heights.argmax()], heights.max() - height, heights.max()
        if gain < 0.1 and (abs(np.log(widths)) < 0.5).all():
            break
    count = len(survey.starts)
    heights, starts = marginal(
        around(rng.normal(size=(count, len(top)))), rng.normal(size=(count, *field.shape))
    )
    # A typical draw is half a nat a coordinate below its peak.
    if not (sound := heights > height - 10 - 2 * len(point)).any():
        return survey
    widths = mode.widths.copy()
    widths[field] = np.sqrt(np.mean((starts[sound] - point)[:, field] ** 2, axis=0))
    widths[top] = np.linalg.norm(factor, axis=1)
    modes = [Mode(point, widths, None, mode.log_mass)]
    return dataclasses.replace(survey, modes=modes, starts=np.resize(starts[sound], starts.shape))
