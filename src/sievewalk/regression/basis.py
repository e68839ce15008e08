"""What a design matrix's QR factor tells: collinearity, a first fit, natural units and orthogonal coordinates."""

from collections.abc import Sequence

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Array

# Columns of unit length with a smaller singular value differ from collinear ones only by rounding.
_COLLINEAR = 1e-12
# Few enough that BLAS keeps to one thread. Its threads wait on each other, which is slow on a busy machine.
_ENTRIES_AT_ONCE = 8000


class Basis:
    """`factor` is triangular, with factor' factor = X'X / n. `estimate` fits `target` by least squares."""

    def __init__(self, matrix: Array, labels: Sequence[str], target: Array | None = None) -> None:
        rows, width = matrix.shape
        if rows <= width:
            raise ModelError(
                f"The formula has {width} coefficient{'s' * (width > 1)}, but the data have only {rows} "
                f"row{'s' * (rows > 1)}. Use fewer terms, or more data."
            )
        whole = np.zeros((0, width + 1))
        target = np.zeros(rows) if target is None else target
        step = max(4 * width, _ENTRIES_AT_ONCE // (width + 1))
        for start in range(0, rows, step):
            block = np.column_stack([matrix[start : start + step], target[start : start + step]])
            whole = _triangle(np.vstack([whole, block]))
        self.factor = whole[:width, :width] / np.sqrt(rows)
        self.sizes = np.hypot.reduce(self.factor, axis=0) if width else np.zeros(0)
        _refuse_collinear(self.factor, self.sizes, labels)
        inverse = np.linalg.inv(self.factor)
        self.estimate = inverse @ whole[:width, width] / np.sqrt(rows)
        # One over the spread that each column keeps once the others have explained what they can.
        self.reach = np.hypot.reduce(inverse, axis=1) if width else np.zeros(0)

    def coordinates(self, order: Sequence[int], separate: int = 0) -> Array:
        """T such that X T has orthogonal columns of mean square 1, built from the columns in this `order`.

        The last `separate` coefficients each depend on one coordinate alone, so that they can have bounds.
        """
        factor, first = _triangle(self.factor[:, order]), len(order) - separate
        factor[first:, first:] = np.diag(np.diag(factor)[first:])
        return np.triu(np.linalg.inv(factor)).take(np.argsort(order), axis=0)


def _triangle(matrix: Array) -> Array:
    """The R of a QR factorisation, made unique by a positive diagonal."""
    factor = np.linalg.qr(matrix, mode="r")
    return np.asarray(factor * np.where(np.diag(factor) < 0, -1.0, 1.0)[:, None])


def _refuse_collinear(factor: Array, sizes: Array, labels: Sequence[str]) -> None:
    for label, size in zip(labels, sizes, strict=True):
        if size == 0:
            raise ModelError(
                f"{label} is 0 in every row, so the data say nothing of it. Leave it out, or merge levels."
            )
        if not 1e-100 < size < 1e100:
            raise ModelError(
                f"{label} is about {size:.0e}, which is too extreme to square. Change its units."
            )
    if not len(labels) or np.linalg.svd(factor / sizes, compute_uv=False)[-1] > _COLLINEAR:
        return
    _, values, directions = np.linalg.svd(factor / sizes)
    weights = np.linalg.norm(directions[values <= max(_COLLINEAR, values[-1])], axis=0)
    names = [label for label, weight in zip(labels, weights, strict=True) if weight > 1e-7]
    listed = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
    raise ModelError(
        f"These columns are collinear, so the data cannot tell their effects apart: {listed}. "
        "Leave one of them out of the formula."
    )
