"""Sufficient statistics: sums over data of linear or squared-linear functions of a few parameters.

A sum of squares |A f + b|^2 equals |R (f, 1)|^2 for the triangular factor R of [A b]. That is as
accurate as the data, which the normal equations are not (Golub 1965, "Numerical methods for solving
linear least squares problems").
"""

import math

import numpy as np

from sievewalk.graph import arrays, ops
from sievewalk.graph.node import Array, Shape
from sievewalk.graph.passes.cancellation import cancels
from sievewalk.graph.passes.linear_forms import Form, Reader, is_square
from sievewalk.graph.passes.terms import ONE, Term

_FEWEST_ROWS = 8
# Residuals below this share of the data have lost digits that are worth recovering.
CANCELLATION = 1e-3


def one_signed(term: Term) -> Term:
    """The same term, with no negative weight if it had no positive one."""
    return term if (term.weight.value > 0).any() else Term(-term.factor, -term.weight, term.summand)


@np.errstate(all="ignore")
def collapse(term: Term) -> Term | None:
    """An equal term whose cost does not grow with the data, if there is one."""
    term = one_signed(term)
    shape, summand, weight = term.entries.shape, term.summand, term.weight.value
    rows = math.prod(shape)
    squared = is_square(summand) and bool((weight >= 0).all())
    if rows < _FEWEST_ROWS or summand.is_constant or cancels(summand):
        return None
    form = Reader(rows).read(summand.args[0] if squared else summand)
    if form is None or form.width > rows // 2:
        return None
    form = form.times(np.sqrt(weight) if squared else weight)
    features, scale = arrays.flatten([each.features for each in form.columns]), form.scale[0]
    if not squared:
        sums = np.sum([block.sum(axis=0) for block in form.blocks(shape)], axis=0)
        finite = np.isfinite(sums).all()
        return Term(term.factor * scale, ONE, sums[:-1] @ features + sums[-1]) if finite else None
    centre = np.zeros(form.width)
    factor = _triangular_factor(form, shape, centre)
    if not np.isfinite(np.square(factor).sum()):
        return None
    if abs(factor[-1, -1]) < CANCELLATION * np.linalg.norm(
        factor[:, -1]
    ):  # factor the fit's residuals instead
        lengths = np.linalg.norm(factor[:, :-1], axis=0)
        lengths[lengths == 0] = 1
        centre = -np.linalg.lstsq(factor[:, :-1] / lengths, factor[:, -1], rcond=1e-6)[0] / lengths
        factor = _triangular_factor(form, shape, centre)
    return Term(term.factor, ONE, ops.square(scale * (factor[:, :-1] @ (features - centre) + factor[:, -1])))


def _triangular_factor(form: Form, shape: Shape, centre: Array) -> Array:
    factor: Array = np.zeros((0, form.width + 1))
    for block in form.blocks(shape):
        block[:, -1] += block[:, :-1] @ centre
        factor = np.asarray(np.linalg.qr(np.vstack([factor, block]), mode="r"))
    return factor
