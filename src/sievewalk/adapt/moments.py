"""Tuning that is a moment or a quantile of what the chains did."""

from collections.abc import Callable

import numpy as np

from sievewalk.adapt.base import Adapter, Window
from sievewalk.graph import Array
from sievewalk.numerics.ellipsoid import Ellipsoid
from sievewalk.samplers.base import Info, Tuning
from sievewalk.target.block import Block


class Covariance(Adapter):
    """A walk's "factor" follows the covariance of the draws: Haario, Saksman and Tamminen (2001).

    `scale` takes free coordinates to those of the walk. If the step size is tuned, the steps keep their volume.
    A `temporary` one goes back to the first shape, which may suit the mode but not the way there.
    """

    def __init__(
        self,
        block: Block,
        shape: Ellipsoid,
        *,
        keeps_volume: bool,
        temporary: bool = False,
        scale: Callable[[Array], Array] | None = None,
    ) -> None:
        self.final = shape if temporary else None
        self.block, self.shape, self.keeps_volume, self.scale = block, shape, keeps_volume, scale

    def after_window(self, tuning: Tuning, window: Window) -> Tuning:
        own = self.scale(self.block.among(window.draws)) if self.scale else self.block.among(window.residuals)
        return self._reshape(tuning, self.shape.refit(own - own.mean(axis=0) + self.shape.centre))

    def finish(self, tuning: Tuning) -> Tuning:
        return {} if self.final is None else self._reshape(tuning, self.final)

    def _reshape(self, tuning: Tuning, shape: Ellipsoid) -> Tuning:
        old, self.shape = self.shape, shape
        growth = np.exp(self.shape.log_size - old.log_size) if self.keeps_volume else 1
        return {"factor": self.shape.factor, "step size": tuning["step size"] / growth}


class Quartiles(Adapter):
    """A "reference" point at the median of the draws, and "scales" that are their interquartile range."""

    def __init__(self, block: Block) -> None:
        self.block = block

    def after_window(self, tuning: Tuning, window: Window) -> Tuning:
        own = self.block.among(window.draws[:, :: 1 + window.draws[..., 0].size // 512])
        low, middle, high = np.sort(own, axis=0)[len(own) * np.arange(1, 4) // 4]
        return {"reference": middle, "scales": np.where(high > low, high - low, tuning["scales"])}


class SliceWidth(Adapter):
    """Five times the mean distance moved, which for a normal is about an sd. Shrinking is the cheaper search."""

    def __init__(self, least: Array) -> None:
        self.least = least

    def width(self, distance: Array) -> Tuning:
        return {"width": (5 * distance).clip(self.least, 1e150)}

    def after_round(self, tuning: Tuning, info: Info) -> Tuning:
        return self.width(np.where(info["distance"] > 0, info["distance"], tuning["width"] / 5000))


class UsualPeak(Adapter):
    """The search for a conditional's mode starts from the mean of the draws, with the mean width that it found."""

    def after_round(self, tuning: Tuning, info: Info) -> Tuning:
        return {"centre": info["value"], "width": np.exp(info["log width"])}
