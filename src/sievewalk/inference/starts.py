"""Where climbs begin: at the user's `init`, and at many scales."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.errors import ModelError
from sievewalk.graph import Array, constant
from sievewalk.supports import Box, Circular, Integer, Interval, Ordered, Support
from sievewalk.target.survey import Mode
from sievewalk.target.target import Target

type Init = Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]] | None


def given_points(target: Target, supports: Mapping[str, Support], init: Init, chains: int) -> Array:
    """The free coordinates that `init` fixes for each chain, and NaN for the others. `supports` are the user's."""
    maps = [init or {}] if init is None or isinstance(init, Mapping) else init
    if not isinstance(maps, Sequence) or not all(isinstance(each, Mapping) for each in maps):
        raise ModelError("init must map parameter names to values, or be a list of such maps, one a chain.")
    given = np.full((len(maps), target.size), np.nan)
    for row, values in zip(given, maps, strict=True):
        for name, value in values.items():
            if name not in supports:
                raise ModelError(f"init names {name!r}, but the parameters are {', '.join(supports)}.")
            support, narrowed = supports[name], target.supports[name]
            try:
                array = np.broadcast_to(np.asarray(value, float), support.shape)
            except TypeError, ValueError:
                raise ModelError(
                    f"init for {name} must be numbers of shape {support.shape}, not {value!r}."
                ) from None
            if not support.contains(constant(array)).value.all():
                raise ModelError(
                    f"init for {name} is {value!r}, which is not inside its support ({support})."
                )
            if isinstance(
                narrowed, Interval
            ):  # a guard may allow its bound, which free coordinates cannot reach
                gap = 1e-9 * np.fmin(narrowed.high - narrowed.low, np.maximum(abs(array), 1))
                array = array + gap * (1.0 * (array == narrowed.low) - (array == narrowed.high))
            if not narrowed.contains(constant(array)).value.all():
                raise ModelError(
                    f"The kernel is -inf at the start, as {name} is {value!r}. Give another init."
                )
            row[target.numbers[name]] = narrowed.unconstrain(constant(array)).value
    return np.array(np.broadcast_to(given, (chains, target.size)))


class Scatter:
    """Random points in free coordinates. A kernel that runs as Python is spared wild ones, where solvers hang."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        self.target, self.rng = target, rng
        self.decades, self.log_radius = (3.0, 6.0) if target.kernel.compiled else (1.5, 2.5)
        self.whole = target.mask(target.integers)
        self.low, self.high = np.full((2, target.size), [[-np.inf], [np.inf]])
        self.linear, self.angles = np.zeros((2, target.size), bool)
        for name, support in target.supports.items():
            own = target.numbers[name]
            if isinstance(support, Circular):
                centre = 0.0 if support.centre is None else support.centre
                self.low[own], self.high[own], self.angles[own] = centre - np.pi, centre + np.pi, True
            elif isinstance(support, Box):
                self.low[own], self.high[own] = support.low, support.high
                self.linear[own] = isinstance(support, Integer) | (
                    support.is_wide & (np.isinf(support.low) == np.isinf(support.high))
                )
            elif isinstance(support, Ordered):
                self.linear[own[..., 0]] = np.isinf(support.low)

    def around(self, centres: Array, radii: Array) -> Array:
        """Each row is uniform in its box, less a shift that all of its coordinates share."""
        shape = np.broadcast_shapes(centres.shape, radii.shape, (self.target.size,))
        common, own = self.rng.uniform(-1, 1, (2, shape[0], 1)), self.rng.uniform(-1, 1, shape)
        offsets = (common[0] * (common[1] > 0) + own) * np.where(
            self.linear, radii, radii.clip(max=self.log_radius)
        )
        return self.rounded(centres + offsets)

    def rounded(self, points: Array) -> Array:
        """With each integer reflected into its range, and each angle wrapped into its window."""
        start = self.low[self.angles]
        points[:, self.angles] = start + (points[:, self.angles] - start) % (2 * np.pi)
        low, high, whole = self.low[self.whole], self.high[self.whole], np.round(points[:, self.whole])
        whole = np.where(whole < low, 2 * low - whole, np.where(whole > high, 2 * high - whole, whole))
        points[:, self.whole] = whole.clip(low, high)
        return points

    def from_origin(self, radii: Array) -> Array:
        """Uniform between finite bounds, unless the radius is huge: those may be far wider than the mass."""
        points = self.around(np.where(self.whole, np.clip(0, self.low, self.high), 0), radii)
        bounded = np.flatnonzero(np.isfinite(self.low) & np.isfinite(self.high) & (self.whole | ~self.linear))
        shares = self.rng.uniform(size=(len(points), len(bounded)))
        whole = np.floor(self.low[bounded] + shares * (self.high - self.low + 1)[bounded])
        uniform = np.where(self.whole[bounded], whole, np.log(shares / (1 - shares)))
        points[:, bounded] = np.where(radii[:, :1] < 100, uniform, points[:, bounded])
        points[:, self.angles] = self.low[self.angles] + 2 * np.pi * shares[:, self.angles[bounded]]
        return points

    def widely(self, modes: list[Mode], count: int, group: int) -> Array:
        """Groups of points (count, group, size). Those of a group share a centre and a radius.

        Half lie around the origin. The others keep some coordinates of a mode and draw the rest afresh, since one
        part of a model can be right while another is wrong, or lie many widths around one.
        """
        rng, size = self.rng, self.target.size
        radii = 10 ** (self.decades * rng.uniform(size=count) ** 2).repeat(group)[:, None]
        points = self.from_origin(radii).reshape(count, group, size)
        chosen = [modes[at] for at in rng.integers(len(modes), size=count)]
        centres, widths = np.array([(mode.centre, mode.widths) for mode in chosen]).swapaxes(0, 1)
        kept = rng.uniform(size=(count, size)) < rng.uniform(0.3, 1, (count, 1))
        kept[np.arange(count), rng.integers(size, size=count)] = False
        points[1::4] = np.where(kept[1::4, None], centres[1::4, None], points[1::4])
        reach = (10 ** (1 + 0.7 * self.decades * rng.uniform(size=(count, 1))) * widths)[3::4].repeat(
            group, axis=0
        )
        points[3::4] = self.around(centres[3::4].repeat(group, axis=0), reach).reshape(-1, group, size)
        return points
