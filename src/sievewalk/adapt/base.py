"""An adapter is one rule for tuning. A move is a sampler with its tuning and its adapters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sievewalk.graph import Array
from sievewalk.samplers.base import Info, Sampler, Tuning


@dataclass(frozen=True)
class Window:
    """Warm-up draws, (chain, draw, all free coordinates), and the work that they took.

    `residuals` are the draws less the mean of the mode that each is in. `score` is the log density's gradient.
    """

    draws: Array
    residuals: Array
    work: float
    score: Callable[[Array], Array]


class Adapter:
    """Each method returns the entries of the tuning that it changes."""

    @property
    def learns_tails(self) -> bool:
        """Whether it needs a window long enough to hold some rare draws."""
        return False

    def after_round(self, tuning: Tuning, info: Info) -> Tuning:
        """Called every few sweeps."""
        return {}

    def after_window(self, tuning: Tuning, window: Window) -> Tuning:
        return {}

    def finish(self, tuning: Tuning) -> Tuning:
        """Called once. If it changes anything, one more window follows, in which only step sizes adapt."""
        return {}


class Move:
    def __init__(self, sampler: Sampler, tuning: dict[str, Any], *adapters: Adapter) -> None:
        self.sampler, self.adapters = sampler, adapters
        self.tuning: dict[str, Array] = {name: np.asarray(each, float) for name, each in tuning.items()}
        self._info: Info = {}

    def after_round(self, info: Info) -> None:
        self._info = info
        for adapter in self.adapters:
            self.tuning |= adapter.after_round(self.tuning, info)

    def after_window(self, window: Window) -> None:
        for adapter in self.adapters:
            self.tuning |= adapter.after_window(self.tuning, window)

    def finish(self) -> bool:
        changes = [adapter.finish(self.tuning) for adapter in self.adapters]
        for each in changes:
            self.tuning |= each
        return any(changes)

    @property
    def work(self) -> float:
        return self.sampler.work(self.tuning, self._info)

    @property
    def label(self) -> str:
        return f"{self.sampler.block.describe()}: {self.sampler.method}"
