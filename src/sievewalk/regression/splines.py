"""Spline bases for formulas. Each keeps in `_state` what it learns from the fitted rows.

Saved fits hold those states, so their keys are part of the file format. Sections are those of Wood (2017),
"Generalized Additive Models".
"""

from typing import Any

import numpy as np


def _centred(basis: Any, state: dict[str, Any]) -> Any:
    """Constrained to a mean of zero in the fitted rows (5.4.1), so that the intercept keeps its meaning."""
    if "_centering_matrix" not in state:
        state["_centering_matrix"] = _complement(basis.mean(axis=0)[:, None])
    return basis @ state["_centering_matrix"]


def _complement(columns: Any) -> Any:
    """An orthonormal basis of what is orthogonal to the columns."""
    return np.linalg.qr(columns, "complete").Q[:, columns.shape[1] :]


def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    center: bool = True,
    *,
    _state: dict[str, Any],
) -> Any:
    """B-splines (de Boor 1978). `intercept` is the opposite of `center`, as R spells it."""
    from scipy.interpolate import BSpline  # slow to import

    center = center if intercept is None else not intercept
    if not _state:
        if knots is None and df is not None and df > degree - center:
            knots = np.quantile(x, np.linspace(0, 1, df - degree + center + 1)[1:-1])
        if knots is None or df not in (None, len(knots) + degree + 1 - center):
            raise ValueError(f"bs() needs either knots, or a df of at least {degree + 1 - center}")
        low = np.min(x) if lower_bound is None else lower_bound
        high = np.max(x) if upper_bound is None else upper_bound
        if np.any(np.diff([low, *sorted(knots), high]) < 0):
            raise ValueError(f"the knots of bs() must lie between {low:g} and {high:g}")
        _state["_knots"] = np.sort([*knots, *[low, high] * (degree + 1)])
    basis = BSpline(_state["_knots"], np.eye(len(_state["_knots"]) - degree - 1), degree)(x)
    return _centred(basis, _state) if center else basis


def cr(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    center: bool = True,
    *,
    _state: dict[str, Any],
) -> Any:
    """Natural cubic splines, by their values at the knots (5.3.1). They are straight beyond the bounds."""
    from scipy.interpolate import CubicSpline  # slow to import

    x = np.asarray(x, float)
    if not _state:
        low = x.min() if lower_bound is None else lower_bound
        high = x.max() if upper_bound is None else upper_bound
        if knots is None and df is not None and df > 1 - center:
            knots = np.quantile(np.unique(x[(low <= x) & (x <= high)]), np.linspace(0, 1, df + center)[1:-1])
        if knots is None or df not in (None, len(knots) + 2 - center):
            raise ValueError(f"cr() needs either knots, or a df of at least {2 - center}")
        if np.any(np.diff([low, *sorted(knots), high]) <= 0):
            raise ValueError(f"the knots of cr() must differ, and lie strictly between {low:g} and {high:g}")
        _state["_knots"] = np.sort([low, *knots, high])
    knots = _state["_knots"]
    spline, within = CubicSpline(knots, np.eye(len(knots)), bc_type="natural"), x.clip(knots[0], knots[-1])
    basis = spline(within) + (x - within)[:, None] * spline(within, 1)
    return _centred(basis, _state) if center else basis


def tp(
    x: Any, df: int = 10, center: bool = True, max_knots: int = 2000, seed: int = 1, *, _state: dict[str, Any]
) -> Any:
    """Thin plate regression splines (5.5.1), built on a random `max_knots` of the values if there are more."""
    x = np.asarray(x, float)
    standard = (x - _state.setdefault("_shift", x.mean())) / _state.setdefault("_scale", x.std())
    if "_sites" not in _state:
        sites = np.sort(np.random.default_rng(seed).permutation(np.unique(standard))[:max_knots])
        if not 3 <= df + center <= len(sites):
            raise ValueError(f"tp() needs a df of at least {3 - center}, and more distinct values than that")
        values, vectors = np.linalg.eigh(_radial(sites, sites))
        leading = vectors[:, np.argsort(-abs(values))[: df + center]]
        curved = leading @ _complement(leading.T @ np.vander(sites, 2, increasing=True))
        sizes = np.sqrt(np.mean((_radial(standard, sites) @ curved) ** 2, axis=0))
        _state.update(_sites=sites, _radial_map=curved / sizes)
    curves = _radial(standard, _state["_sites"]) @ _state["_radial_map"]
    basis = np.column_stack([curves, np.ones(len(x)), standard])
    return _centred(basis, _state) if center else basis


def _radial(x: Any, sites: Any) -> Any:
    return abs(x[:, None] - sites) ** 3 / 12
