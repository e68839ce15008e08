"""Hamiltonian Monte Carlo: Neal (2011), "MCMC using Hamiltonian dynamics".

All chains take the same number of steps in a sweep, so that no lane waits for another. That number is
jittered from sweep to sweep, as in Hoffman, Radul and Sountsov (2021).
"""

import math

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, arrays, loops, ops, variable
from sievewalk.graph.passes.derivatives import NotDifferentiableError
from sievewalk.graph.passes.work import work
from sievewalk.steps.base import Move, Nodes, Rates, Step
from sievewalk.steps.block import Block
from sievewalk.steps.chain import Chain
from sievewalk.steps.geometry import WIDEST_DENSE, Survey, step_correction, stretch
from sievewalk.steps.partition import partition
from sievewalk.steps.posterior import Posterior

# A normal forgets its start after pi / 2 standard deviations. Paths take 30% to 100% of this many.
_LONGEST_PATH, _SHORTEST_SHARE = 2.8, 0.3
_MOST_STEPS = 1000
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_DIVERGENT_ENERGY = 1000  # as in Stan
# Divergences raise the target acceptance rate, until it passes the highest. If many remain, the run fails.
_TOLERATED_DIVERGENCES, _ALARMING_DIVERGENCES, _HIGHEST_TARGET = 0.002, 0.01, 0.96


class HMC(Step):
    """Hamiltonian Monte Carlo with compiled gradients. Its step size, path and metric are tuned in warm-up."""

    def moves(self, posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
        whole = len(numbers) == posterior.size
        blocks = [Block(posterior, numbers[None])] if whole else partition(posterior, numbers, jointly=True)
        try:
            return [Hamiltonian(block, survey) for block in blocks]
        except NotDifferentiableError as error:
            cause = posterior.kernel.obstacle or f"The derivative of {error} is unknown."
            raise ModelError(
                f"{self} needs the kernel's gradient. {cause} Use RandomWalk or Slice."
            ) from None


class Hamiltonian(Move):
    """Divergences matter only if it is `alone`. Otherwise another move reaches where its paths cannot."""

    method = "Hamiltonian Monte Carlo"
    tallies = ("accepted", "divergent", "walled")

    def __init__(self, block: Block, survey: Survey, *, alone: bool = True) -> None:
        super().__init__(block)
        self.alone = alone
        slope = block.gradient(block.posterior.free, variable(block.shape))
        self.step_work = work([slope]) * (block.units if block.sequential else 1) + 6 * block.numbers.size
        self.shape = survey.modes[0].ellipsoid(block.numbers, dense=self._prefers_dense(survey))
        self.step_work += 2 * self.shape.factor.size
        # Given other blocks, the density is narrower than the draws show, and a long path would be wasted.
        self.most_steps = (
            _MOST_STEPS if block.width == block.posterior.size else min(2 + block.width // 2, 128)
        )
        self.target, self.spread, self.reach = 0.8, 1.0, 1.0
        self._divergences: list[float] = []  # in this window's rounds, once the steps are about right
        self.settings = {"size": np.full(block.units, block.width**-0.25), "factor": self.shape.factor}
        self._set_steps()

    def _prefers_dense(self, survey: Survey) -> bool:
        """Whether the steps that a dense metric saves are worth its cost."""
        width, mode = self.block.width, survey.modes[0]
        dearer = 1 + 2 * width * self.block.numbers.size / self.step_work
        if width <= 32 or width > WIDEST_DENSE or not mode.is_smooth:
            return bool(width <= 32 or (width <= 200 and dearer < 2))
        factor = mode.ellipsoid(self.block.numbers[:1], dense=True).factor[0]
        return bool(np.linalg.cond(factor / np.linalg.norm(factor, axis=1, keepdims=True)) > dearer)

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        factor, start = settings["factor"], block.read(chain.position)
        # One path in ten takes smaller steps, to get in and out of tight corners.
        size = (settings["size"] * ops.minimum(1.0, 10 * chain.stream.uniform(block.shape[:1])))[:, None]
        phase = chain.sweep * _GOLDEN_RATIO
        share = 1 - (1 - _SHORTEST_SHARE) * (phase - ops.floor(phase))
        steps = ops.cast(ops.maximum(1.0, settings["steps"][0] * share + 0.5), int)

        def leapfrog(counter: Node, state: tuple[Node, Node]) -> tuple[Node, Node]:
            shift, momentum = state
            slope = block.gradient(chain.position, start + stretch(factor, shift))
            slope = ops.where(
                ops.isnan(slope), 0.0, slope
            )  # so that a path can cross where the density is zero
            momentum = momentum + size * stretch(factor, slope, transposed=True)
            return shift + size * momentum, momentum

        # Half steps at both ends are in position, not momentum, so each step needs one gradient.
        initial = chain.stream.normal(block.shape)
        shift, final = loops.repeat(leapfrog, (0.5 * size * initial, initial), steps)
        end = start + stretch(factor, shift - 0.5 * size * final)
        gain = 0.5 * arrays.total((final - initial) * (final + initial), -1)
        accepted, log_ratio = chain.metropolis(block, end, -gain)
        # NaN at the end of a sound path is zero density. A path that is itself NaN has diverged.
        walled = ~(log_ratio > -np.inf) & (gain < _DIVERGENT_ENERGY)
        return {
            "accepted": accepted,
            "divergent": ~(log_ratio > -_DIVERGENT_ENERGY) & ~walled,
            "walled": walled,
        }

    def adjust(self, rates: Rates) -> None:
        # Smaller steps cure an error in energy, which grows as their square. Only a shorter path avoids a wall.
        accurate = (rates["accepted"] + 1e-9 * rates["walled"]) / (1 - (1 - 1e-9) * rates["walled"])
        factor = step_correction(accurate, self.target) ** 0.5
        factor = np.where(abs(np.log(factor)) < 0.4, factor**0.5, factor)
        self.reach = min(1.0, self.reach * float(step_correction(1 - rates["walled"].mean(), 0.6)))
        self.settings["size"] = (self.settings["size"] * factor).clip(1e-150, 1e150)
        if self.alone and accurate.mean() > self.target - 0.15:
            self._divergences.append(rates["divergent"].mean())
        if self.reach < 1:
            self.settings["size"] = self.settings["size"].clip(max=_LONGEST_PATH * self.reach * self.spread)
        self._set_steps()

    def learn(self, draws: Array) -> None:
        own = self.block.among(draws)
        old, self.shape = self.shape, self.shape.refit(own)
        self.settings["factor"] = self.shape.factor
        self.settings["size"] = self.settings["size"] * np.exp(old.log_size - self.shape.log_size).clip(
            0.1, 10
        )
        self.spread = _longest_axis(self.shape.whiten(own)[0]) if self.block.units == 1 else 1.0
        self.content = bool(
            self.target > _HIGHEST_TARGET or np.mean(self._divergences or 0) <= _TOLERATED_DIVERGENCES
        )
        self.target, self._divergences = self.target if self.content else (1 + self.target) / 2, []
        self._set_steps()

    def _set_steps(self) -> None:
        steps = _LONGEST_PATH * self.reach * self.spread / np.median(self.settings["size"])
        self.settings["steps"] = np.full(self.block.units, np.clip(steps, 1, self.most_steps))

    def doubt(self, rates: Rates) -> str | None:
        if (share := rates["divergent"].mean()) <= _ALARMING_DIVERGENCES or not self.alone:
            return None
        return (
            f"{share:.1%} of the Hamiltonian paths for {', '.join(self.block.names)} diverged, so part of the "
            "density may be out of their reach. Try Slice steps, or a smoother parameterisation."
        )

    def remarks(self, rates: Rates) -> list[str]:
        metric = f"{'dense' if self.shape.is_dense else 'diagonal'} metric"
        steps = f"up to {self.settings['steps'][0]:.0f} steps of {np.median(self.settings['size']):.2g}"
        walled = [f"{share:.2%} rejected at a boundary"] if (share := rates["walled"].mean()) else []
        return [metric, steps, f"{rates['divergent'].mean():.2%} divergent", *walled]

    @property
    def work(self) -> float:
        steps = max(1.0, float(self.settings["steps"][0]) * (1 + _SHORTEST_SHARE) / 2)
        return super().work + steps * self.step_work


def _longest_axis(white: Array) -> float:
    """The largest standard deviation in any direction, found in half of the draws and measured in the rest."""
    first, second = np.array_split(white - white.mean(axis=0), 2)
    direction = np.ones(white.shape[1])
    with np.errstate(all="ignore"):
        for _ in range(12):
            direction = first.T @ (first @ direction)
            direction /= np.linalg.norm(direction)
        length = np.sqrt(np.mean((second @ direction) ** 2)) if len(second) else np.nan
    return float(np.fmax(1.0, length))
