"""The one rule for step sizes: stochastic approximation on the acceptance rate, pooled over the chains.

The rate is about 2 Phi(-c size ** order), with order 1 for a random walk (Roberts, Gelman and Gilks 1997) and 2 for
Hamiltonian Monte Carlo (Beskos, Pillai, Roberts, Sanz-Serna and Stuart 2013). Inverting that gives a Newton step.
Its gain falls each time that it changes sign (Kesten 1958), so it is bold when far off and settles when near.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from sievewalk.adapt.base import Adapter, Window
from sievewalk.graph import Array
from sievewalk.samplers.base import Info, Tuning

_RATES = np.linspace(0.002, 0.998, 250)
_QUANTILES = np.array([-NormalDist().inv_cdf(rate / 2) for rate in _RATES])
_FEWEST_TRIALS = 12  # on which to judge a rate


class StepSize(Adapter):
    """`shares(info)` are those of the trials that were accepted, and that count at all."""

    def __init__(
        self,
        target: float,
        shares: Callable[[Info], tuple[Array, Array | float]] = lambda info: (info["accepted"], 1.0),
        *,
        order: int = 1,
        largest: float = 1e150,
    ) -> None:
        self.target, self.shares, self.order, self.largest = target, shares, order, largest
        self._counts = self._turns = self._last = np.zeros(1)

    def after_round(self, tuning: Tuning, info: Info) -> Tuning:
        counts = self._counts + info["trials"] * np.array(np.broadcast_arrays(*self.shares(info)))
        judged = counts[1] >= _FEWEST_TRIALS
        rate, self._counts = counts[0] / counts[1].clip(1), counts * ~judged
        change = np.log(np.interp(self.target, _RATES, _QUANTILES) / np.interp(rate, _RATES, _QUANTILES))
        # When all or nothing is accepted, the size may be off by any amount.
        change = judged * np.where(
            rate == 0, -np.log(10), (change / self.order).clip(max=np.log(10) / self.order)
        )
        self._turns = self._turns + (change * self._last < 0)
        self._last = np.where(judged, change, self._last)
        return {
            "step size": (tuning["step size"] * np.exp(change / (1 + self._turns))).clip(1e-150, self.largest)
        }

    def after_window(self, tuning: Tuning, window: Window) -> Tuning:
        self._turns = np.minimum(self._turns, 1)  # as the shape that it multiplies may have changed
        return {}
