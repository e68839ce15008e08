"""Statistics of angles: Fisher (1993), "Statistical Analysis of Circular Data", section 2.3.

Every `series` has the shape (entry, chain, draw), and a circle is the (low, high) between which its values wrap.
"""

import math
from collections.abc import Mapping

import numpy as np

from sievewalk.results.entries import Array

type Circle = tuple[float, float]
type Circles = Mapping[str, Circle]
_ARCS = 32


def radian(circle: Circle) -> float:
    return (circle[1] - circle[0]) / math.tau


def wrapped(values: Array | float, circle: Circle) -> Array:
    return np.asarray(circle[0] + np.mod(np.subtract(values, circle[0]), circle[1] - circle[0]))


def nearest(values: Array | float, centre: Array | float, circle: Circle) -> Array:
    """The same angles, each within half a turn of the centre."""
    period = circle[1] - circle[0]
    return np.asarray(values - period * np.round(np.subtract(values, centre) / period))


def mean_direction(series: Array, circle: Circle) -> Array:
    angles, unit = series / radian(circle), radian(circle)
    return wrapped(
        unit * np.arctan2(np.sin(angles).sum(axis=(1, 2)), np.cos(angles).sum(axis=(1, 2))), circle
    )


def unrolled(series: Array, circle: Circle) -> Array:
    """On a line, about each entry's mean. The cut is opposite that, or in the nearest arc that has no draws."""
    if not series.size or not np.isfinite(series).all():
        return series
    mean, arc = mean_direction(series, circle)[:, None, None], (circle[1] - circle[0]) / _ARCS
    # Arcs are counted from the cut, so that 0 is the one that holds it.
    arcs = np.round((series - mean) / arc + _ARCS // 2).astype(int) % _ARCS
    occupied = np.zeros((len(series), _ARCS), bool)
    occupied[np.arange(len(series))[:, None, None], arcs] = True
    shifts = np.array(sorted(range(1 - _ARCS // 2, _ARCS // 2), key=abs))
    return nearest(series, mean + arc * shifts[occupied[:, shifts].argmin(axis=1)][:, None, None], circle)


def spread(series: Array, circle: Circle) -> tuple[Array, Array]:
    """The circular sd, and a series whose mean has the same error as the mean direction."""
    unit = radian(circle)
    offsets = (series - mean_direction(series, circle)[:, None, None]) / unit
    shortfall = np.minimum(2 * np.mean(np.sin(offsets / 2) ** 2, axis=(1, 2)), 1)  # of the resultant from 1
    with np.errstate(divide="ignore", invalid="ignore"):
        return unit * np.sqrt(-2 * np.log1p(-shortfall)), unit * np.sin(offsets) / (1 - shortfall)[
            :, None, None
        ]
