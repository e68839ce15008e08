"""The part of the support that boxes cover, and where to cut a box in two."""

from collections.abc import Sequence

import numpy as np

from sievewalk.exact.flat_kernel import FlatKernel
from sievewalk.graph import Array, Node, ops, variable
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.values import evaluate

LARGEST, LEAST = float(np.finfo(float).max), 5e-324
LARGEST_WHOLE = 2.0**50
# In several dimensions: how far out boxes go, and how near to a bound, in units of the kernel's own size.
REACH, APPROACH = 2.0**100, 2.0**-330
# A box whose ends are this many times as far from a landmark as each other is cut in the exponent.
_WIDE = 4.0


def innermost(
    bound: Array, other: Array, whole: Array, approach: Array | float, reach: Array | float
) -> Array:
    """The value nearest to `bound`, on the side of `other`, that is covered."""
    with np.errstate(invalid="ignore"):
        inward = np.where(bound < other, 1.0, -1.0)
        inside = np.where(
            bound + inward * approach == bound, np.nextafter(bound, other), bound + inward * approach
        )
    real = np.where(np.isfinite(bound), inside, -inward * reach)
    return np.where(whole, np.clip(bound, -LARGEST_WHOLE, LARGEST_WHOLE), real)


class Region:
    """Boxes live in coordinates z, and the kernel's own are x = z + shear @ (z - centre).

    The shear is triangular, so it keeps volumes. An integer k owns the stretch from k to k + 1.
    `centre` and `scale` only guide the cuts: no proof depends on them.
    """

    def __init__(
        self,
        target: FlatKernel,
        centre: Array | None = None,
        scale: Array | None = None,
        shear: Array | None = None,
        *,
        reach: float = REACH,
        approach: float = APPROACH,
    ) -> None:
        self.target, self.whole = target, target.whole
        self.everything = centre is None or scale is None
        if centre is None or scale is None:
            self.centre, self.scale = np.zeros(target.dimension), np.full(target.dimension, LEAST)
            near: Array | float = LEAST
            far: Array | float = LARGEST
        else:
            self.centre, self.scale = centre, scale
            bounds = np.nan_to_num(np.abs([target.low, target.high]), posinf=0.0).max(0)
            size = np.maximum(np.maximum(abs(centre) + scale, bounds), 1.0)
            near, far = approach * np.minimum(scale, 1.0), np.minimum(size, LARGEST / 8 / reach) * reach
        self.scale = np.where(self.whole, np.maximum(self.scale, 1.0), self.scale)
        self.first = innermost(target.low, target.high, self.whole, near, far)
        self.last = innermost(target.high, target.low, self.whole, near, far)
        self.shear = np.zeros((target.dimension,) * 2) if shear is None else shear
        self.sheared: Array = np.asarray(self.shear.any(1))
        self.bounds = np.where(self.sheared, [[-np.inf], [np.inf]], [target.low, target.high + self.whole])
        self.low = np.where(self.sheared, -2 * np.asarray(far / 2), self.first)
        self.high = np.where(self.sheared, far, self.last + self.whole)
        self.inputs = [variable((), each.dtype) for each in target.inputs]
        self._coordinates = [
            sum((row[at] * (self.inputs[at] - self.centre[at]) for at in row.nonzero()[0]), own)
            for own, row in zip(self.inputs, self.shear, strict=True)
        ]

    def expressed(self, nodes: Sequence[Node]) -> list[Node]:
        """Log densities in the target's inputs, as ones in this region's."""
        inside, values = ops.cast(True, bool), list(self._coordinates)
        for at in self.sheared.nonzero()[0]:
            if np.isfinite(self.target.low[at]):
                inside, values[at] = (
                    inside & (values[at] >= self.first[at]),
                    ops.maximum(values[at], self.first[at]),
                )
            if np.isfinite(self.target.high[at]):
                inside, values[at] = (
                    inside & (values[at] <= self.last[at]),
                    ops.minimum(values[at], self.last[at]),
                )
        moved = substitute(nodes, dict(zip(self.target.inputs, values, strict=True)))
        return [ops.where(inside, node, -np.inf) for node in moved]

    def points(self, places: Array) -> Array:
        """From rows of z to rows of x."""
        places = np.where(self.whole, np.floor(places), places) if self.whole.any() else places
        if not self.sheared.any():
            return places
        return np.column_stack(evaluate(self._coordinates, dict(zip(self.inputs, places.T, strict=True))))

    def cuts(self, low: Array, high: Array) -> tuple[Array, Array]:
        """For each box and axis: where to cut it, and how long it is by that measure (0 if it cannot be cut).

        Mass can sit at any distance from the centre or a bound, so long boxes are cut in the exponent.
        """
        with np.errstate(all="ignore"):
            middle, widest = low / 2 + high / 2, np.full(low.shape, np.log(_WIDE))
            length = np.arcsinh(
                np.clip((np.stack([high, low]) - self.centre) / self.scale, -LARGEST, LARGEST)
            )
            length = np.maximum(length[0] - length[1], 1e-300)
            for number, landmark in enumerate([self.centre, *self.bounds]):
                if not np.isfinite(landmark).any():
                    continue
                ends = abs(low - landmark), abs(high - landmark)
                least = np.where(self.whole, 1.0, LEAST) if number else self.scale
                near, far = np.maximum(np.minimum(*ends), least), np.maximum(*ends)
                spread = np.log(far) - np.log(near)
                if number and not self.everything:
                    # Most bounds have no pole, so only a box that is already close is cut in the exponent.
                    room, spread = abs(self.centre - landmark), np.nan_to_num(spread, posinf=0.0)
                    length = length + np.where(far < room, np.minimum(spread, 0.5), 0.0)
                    spread = np.where(far < np.maximum(room, self.scale) / 8, spread, 0.0)
                    length = length + spread / 100
                cut = landmark + np.where(high > landmark, 1.0, -1.0) * np.sqrt(near) * np.sqrt(far)
                better = (spread > widest) & (low < cut) & (cut < high)
                middle, widest = np.where(better, cut, middle), np.where(better, spread, widest)
        middle = np.where((low < self.centre) & (self.centre < high), self.centre, middle)
        middle = np.where(self.whole, np.clip(np.rint(middle), low + 1, high - 1), middle)
        return middle, np.where((low < middle) & (middle < high), length, 0.0)

    def at_rim(self, low: Array, high: Array) -> Array:
        """For each box and axis, whether it reaches the last ten binades before an infinite end."""
        below = np.isinf(self.bounds[0]) & (low < self.low / 1024)
        found: Array = below | (np.isinf(self.bounds[1]) & (high > self.high / 1024))
        return found


def halves(low: Array, high: Array, axis: Array, middle: Array) -> tuple[Array, Array]:
    """The boxes' lower halves and then their upper halves, each cut along its own axis."""
    along = np.arange(low.shape[1]) == axis[:, None]
    return (
        np.concatenate([low, np.where(along, middle, low)]),
        np.concatenate([np.where(along, middle, high), high]),
    )
