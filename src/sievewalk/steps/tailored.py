"""Metropolis with proposals tailored to a group's full conditional: Chib and Greenberg (1995), section 5.

They are made in the standard units of a frame, where that conditional is close to a standard normal.
"""

import math
from abc import abstractmethod

import numpy as np

from sievewalk.graph import Array, Node, ops
from sievewalk.steps.base import WORK_OF_A_COORDINATE, Move, Nodes, Rates
from sievewalk.steps.block import Block
from sievewalk.steps.chain import Chain
from sievewalk.steps.curvature import Vector
from sievewalk.steps.frames import ConditionalFrame
from sievewalk.steps.geometry import Survey, step_correction

# Even, so that the chi-square is the log of a product of uniforms.
_DEGREES = 8
# In one sweep of so many, the variate is a random-walk step, for when the reference is far off. Its length has
# a very heavy tail, so that a unit with a second mode shows it. It is rarer if the frame fits every unit.
_WALK_EVERY, _RARE_WALK_EVERY, _WALK_SCALE, _GOOD_ACCEPTANCE = 8, 16, 0.5, 0.7
_BAND_ACCEPTANCE, _ENOUGH_DRAWS = 0.55, 600
_QUARTILES = np.array([0.25, 0.5, 0.75])


class FramedMove(Move):
    """Its frame's reference is the median of the warm-up draws."""

    def __init__(self, frame: ConditionalFrame, survey: Survey) -> None:
        super().__init__(frame.block)
        self.frame, self.variables = frame, frame.variables
        shape = survey.modes[0].ellipsoid(self.block.numbers, dense=False)
        self.settings = {"reference": shape.centre, "scales": shape.factor}

    @abstractmethod
    def propose(self, chain: Chain, old: Vector, settings: Nodes) -> tuple[Vector, Node]:
        """New standard values, and each unit's Hastings term."""

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        new, log_hastings = self.propose(chain, self.frame.standardise(chain.position), settings)
        accepted, _ = chain.metropolis(block, self.frame.restore(chain.position, new), log_hastings)
        return {"accepted": accepted}

    def learn(self, draws: Array) -> None:
        own = self.block.among(draws[:, :: 1 + draws[..., 0].size // _ENOUGH_DRAWS])
        low, middle, high = np.sort(own, axis=0)[(len(own) * _QUARTILES).astype(int)]
        scales = np.where(high > low, high - low, self.settings["scales"])
        self.settings |= {"reference": middle, "scales": scales}

    @property
    def work(self) -> float:
        own = WORK_OF_A_COORDINATE * (self.block.numbers.size + self.block.units)
        return float(self.block.work + self.frame.work + own)


class Tailored(FramedMove):
    """For narrow units that move at once. The variate is a t, on the other side of the centre from the old value.

    That condition is symmetric, so it leaves the Hastings term as it was.
    """

    method = "Metropolis with t proposals tailored to each conditional"

    def __init__(self, frame: ConditionalFrame, survey: Survey) -> None:
        super().__init__(frame, survey)
        self.settings["walk every"], self._acceptance = np.full(1, _WALK_EVERY), np.zeros(self.block.units)

    def adjust(self, rates: Rates) -> None:
        self._acceptance += (rates["accepted"] - self._acceptance) / 3
        fits = self._acceptance.min() > _GOOD_ACCEPTANCE and not self.frame.curved
        self.settings["walk every"] = np.full(1, _RARE_WALK_EVERY if fits else _WALK_EVERY)

    def propose(self, chain: Chain, old: Vector, settings: Nodes) -> tuple[Vector, Node]:
        stream, rows, (units, width) = chain.stream, self.frame.algebra, self.block.shape
        normal = rows.split(stream.normal((units, width)))
        uniforms = [stream.uniform((units,)) for _ in range(_DEGREES // 2)]
        walking = ops.equal(chain.sweep & (ops.cast(settings["walk every"][0], int) - 1), 0)
        side = ops.where(rows.dot(normal, old) > 0, -1.0, 1.0)
        radius = side * ops.sqrt(-2 / _DEGREES * ops.log(math.prod(uniforms)))
        length = 1 / ops.where(walking, math.sqrt(width) / _WALK_SCALE * uniforms[0] * uniforms[1], radius)
        new = [ops.where(walking, a, 0.0) + length * b for a, b in zip(old, normal, strict=True)]
        spread = (_DEGREES + rows.dot(new, new)) / (_DEGREES + rows.dot(old, old))
        return new, ops.where(walking, 0.0, (_DEGREES + width) / 2) * ops.log(spread)


class CrankNicolson(FramedMove):
    """For a long series, which renews only a share of its standard values: Cotter, Roberts, Stuart and White (2013)."""

    method = "Crank-Nicolson Metropolis, tailored to the conditional"

    def __init__(self, frame: ConditionalFrame, survey: Survey) -> None:
        super().__init__(frame, survey)
        self.settings["stride"] = np.full(1, 0.5)

    def propose(self, chain: Chain, old: Vector, settings: Nodes) -> tuple[Vector, Node]:
        stride, band = settings["stride"], self.frame.algebra
        new = [ops.sqrt(1 - stride * stride) * old[0] + stride * chain.stream.normal(old[0].shape)]
        return new, 0.5 * (band.dot(new, new) - band.dot(old, old))

    def adjust(self, rates: Rates) -> None:
        factor = step_correction(rates["accepted"], _BAND_ACCEPTANCE) ** 0.7
        self.settings["stride"] = (self.settings["stride"] * factor).clip(1e-6, 1)

    def remarks(self, rates: Rates) -> list[str]:
        return [f"tuned stride {self.settings['stride'][0]:.2g}"]
