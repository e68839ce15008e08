"""The tuning of the moves of indicators and their coefficients."""

import numpy as np

from sievewalk.adapt.base import Adapter, Window
from sievewalk.graph import Array
from sievewalk.samplers.base import Tuning
from sievewalk.target.block import Block
from sievewalk.target.coefficients import PARTNERS, Coefficients
from sievewalk.target.indicators import ranges, switches


class Shares(Adapter):
    """How often each indicator took each value. A floor has every value proposed, at a cost of half a flip a try."""

    def __init__(self, block: Block) -> None:
        self.block, (self.low, high) = block, ranges(block.target)[:, block.numbers]
        self.values = self.low[..., None] + np.arange((high - self.low).max() + 1)
        self.floor = (
            (self.values <= high[..., None]) * min(0.1, 0.5 / block.width) / (high - self.low)[..., None]
        )

    def tuning(self, points: Array) -> Tuning:
        own = np.floor(points[:, self.block.numbers] + 0.5)
        shares = np.stack([(own == each).mean(axis=0) for each in np.moveaxis(self.values, 2, 0)], axis=2)
        shares = np.maximum(shares, self.floor)
        return {"shares": shares / shares.sum(axis=2, keepdims=True), "low": self.low}

    def after_window(self, tuning: Tuning, window: Window) -> Tuning:
        return self.tuning(window.draws.reshape(-1, window.draws.shape[2]))


class References(Adapter):
    """Each coefficient's mean while it was "on" and while it was "off", and the "curvature" at the mean fit."""

    def __init__(self, coefficients: Coefficients) -> None:
        self.coefficients = coefficients

    def tuning(self, old: Tuning, points: Array) -> Tuning:
        coefficients, numbers = self.coefficients, self.coefficients.block.numbers
        own, off, new = points[:, numbers], coefficients.were_off(points), {}
        for name, chosen in ("on", ~off), ("off", off):
            counts = chosen.sum(axis=0)
            new[name] = np.where(counts, (own * chosen).sum(axis=0) / counts.clip(1), old[name])
        if "curvature" in coefficients.variables:
            found, point = switches(coefficients.target), np.median(points, axis=0)
            point[found.indicators], point[numbers] = (
                found.all_on[found.indicators],
                (own * ~off).mean(axis=0),
            )
            matrix = (
                old["curvature"]
                if coefficients.is_exact and "curvature" in old
                else coefficients.curvature(point)
            )
            partners = _partners(matrix[0], 1 - off[:, 0].mean(axis=0))
            new |= {"curvature": matrix, "fit": point[numbers], "partners": 1.0 * partners}
        return new

    def after_window(self, tuning: Tuning, window: Window) -> Tuning:
        return self.tuning(tuning, window.draws.reshape(-1, window.draws.shape[2]))


def _partners(curvature: Array, shares_on: Array) -> Array:
    """First the coefficient that is most alike, which may swap, and then those that are often on, to give way."""
    scales = np.sqrt(abs(curvature.diagonal())).clip(1e-150)
    likeness = np.nan_to_num(curvature / scales / scales[:, None]) ** 2
    present = likeness * (shares_on + 0.01)
    for each in likeness, present:
        np.fill_diagonal(each, -1)
    return np.column_stack(
        [likeness.argmax(axis=1), np.argsort(-present, axis=1, kind="stable")[:, : PARTNERS - 1]]
    )
