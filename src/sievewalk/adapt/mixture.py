"""Fits a mixture proposal to the chains' own draws, and gives it its share of the sweeps: Giordani and Kohn (2010)."""

import numpy as np

from sievewalk.adapt.base import Adapter, Window
from sievewalk.numerics.mixture import Mixture
from sievewalk.samplers.base import Info, Tuning
from sievewalk.samplers.independence import mixture_tuning
from sievewalk.target.block import Block

_GOOD_ACCEPTANCE = 0.7  # above which more components would cost more than they gain


class MixtureFit(Adapter):
    """The mixture may grow to `room` components. It must be the first of the sampler's proposals.

    An accepted draw from it is worth `advantage` times as much as a try of the others.
    """

    def __init__(self, block: Block, mixture: Mixture, room: int, advantage: float) -> None:
        self.advantage = advantage
        self.block, self.mixture, self.room, self.acceptance = block, mixture, room, 0.5

    @property
    def learns_tails(self) -> bool:
        """A mode that is cut into pieces is curved, and its far ends are covered only if they were seen."""
        return len(self.mixture.components) > self.mixture.modes

    def after_round(self, tuning: Tuning, info: Info) -> Tuning:
        if (tried := float(info["tried independent"][0])) > 0:
            self.acceptance += (float(info["accepted independent"][0]) / tried - self.acceptance) / 2
        # The local moves reach what the fit has missed, and take over where it is poor.
        # They keep a fair share however well it does, as the chains' own draws cannot show a tail that it misses.
        # They get more for each piece of a curved mode.
        odds = self.advantage * self.acceptance / (1 + len(self.mixture.components) - self.mixture.modes)
        return {"first share": np.clip([odds / (1 + odds)], 0.1, 0.85)}

    def after_window(self, tuning: Tuning, window: Window) -> Tuning:
        most = self.room if self.acceptance < _GOOD_ACCEPTANCE else 0
        self.mixture = self.mixture.refit(self.block.among(window.draws), most)
        return mixture_tuning(self.mixture, self.room)
