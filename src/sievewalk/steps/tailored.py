"""Metropolis with a t proposal tailored to each unit's full conditional: Chib and Greenberg (1995), section 5.

One Newton step from a fixed reference gives the centre, and the curvature there gives the spread. Both follow
the other parameters from sweep to sweep, so the proposal narrows in a funnel, and neither depends on the
unit's present value. The data's share of them does not change, and is computed outside the loop.
"""

import math

import numpy as np

from sievewalk.graph import Array, Node, ops, variable
from sievewalk.graph.node import ancestry, dependents
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.trees import leaves, refill
from sievewalk.graph.work import work
from sievewalk.steps import curvature
from sievewalk.steps.base import WORK_OF_A_COORDINATE, Move, Nodes
from sievewalk.steps.block import Block
from sievewalk.steps.chain import Chain
from sievewalk.steps.geometry import Survey
from sievewalk.steps.posterior import smooth_part

# As in bayesm's rmnlIndepMetrop. Even, so that the chi-square is the log of a product of uniforms.
_DEGREES = 6
# In one sweep of this many, the variate is a random-walk step, for when the reference is far off.
_WALK_EVERY, _WALK_SCALE = 8, 2.0


class Tailored(Move):
    """For narrow units that move at once. Raises NotDifferentiableError without second derivatives."""

    method = "Metropolis with t proposals tailored to each conditional"

    def __init__(self, block: Block, survey: Survey) -> None:
        super().__init__(block)
        posterior, self._reference = block.posterior, variable(block.shape)
        (density,) = posterior.at([smooth_part(block.pieces)], block.write(posterior.free, self._reference))
        self._derivatives = curvature.slope_and_curvature(-density, self._reference)
        self._shape = survey.modes[0].ellipsoid(block.numbers, dense=False)
        self.settings = {"reference": self._shape.centre, "scales": self._shape.factor}
        roots = leaves(self._derivatives)
        changing = dependents(ancestry(roots), posterior.free.values())
        fixed = [node for node in ancestry(roots, lambda node: node not in changing) if node not in changing]
        self._tailoring_work = work(roots) - work(fixed)

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        stream, units, width = chain.stream, block.shape[:1], block.width
        given = {block.posterior.free[name]: node for name, node in chain.position.items()}
        given[self._reference] = settings["reference"]
        slope, bend = refill(self._derivatives, substitute(leaves(self._derivatives), given))
        factor = curvature.cholesky(bend)
        newton = curvature.solve(factor, slope)
        # Where the conditional is not concave at the reference, the spread of the warm-up draws stands in.
        usable = ops.isfinite(newton[-1] + factor[-1][-1])
        scales = curvature.columns(settings["scales"])
        factor = [
            [
                ops.where(usable, entry, 1 / scales[at] if column == at else 0.0)
                for column, entry in enumerate(row)
            ]
            for at, row in enumerate(factor)
        ]
        newton = [ops.where(usable, each, 0.0) for each in newton]
        offsets = curvature.columns(block.read(chain.position) - settings["reference"])
        old = [a + b for a, b in zip(curvature.times_transposed(factor, offsets), newton, strict=True)]

        chi_square = -2 * ops.log(math.prod(stream.uniform(units) for _ in range(_DEGREES // 2)))
        variate = curvature.columns(stream.normal(block.shape) * ops.sqrt(_DEGREES / chi_square)[:, None])
        walking = ops.equal(chain.sweep & (_WALK_EVERY - 1), 0)
        new = [
            ops.where(walking, a + _WALK_SCALE / math.sqrt(width) * b, b)
            for a, b in zip(old, variate, strict=True)
        ]
        offsets = curvature.solve_transposed(factor, [a - b for a, b in zip(new, newton, strict=True)])
        log_hastings = (_DEGREES + width) / 2 * ops.log(_spread(new) / _spread(old))
        values = settings["reference"] + curvature.from_columns(offsets)
        accepted, _ = chain.metropolis(block, values, ops.where(walking, 0.0, log_hastings))
        return {"accepted": accepted}

    def learn(self, draws: Array) -> None:
        self._shape = self._shape.refit(
            np.take(draws.reshape(-1, draws.shape[2]), self.block.numbers, axis=1)
        )
        self.settings = {"reference": self._shape.centre, "scales": self._shape.factor}

    @property
    def work(self) -> float:
        own = WORK_OF_A_COORDINATE * (self.block.numbers.size + self.block.units)
        return self.block.work + self._tailoring_work + own


def _spread(vector: list[Node]) -> Node:
    return sum((each * each for each in vector), ops.cast(_DEGREES, float))
