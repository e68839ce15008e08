"""A formula's own functions. Those in `STATEFUL` keep in `_state` what they learn from the fitted rows.

Saved fits hold those states, so their keys are part of the file format.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic.transforms import poly


@dataclass
class Treatment:
    """Each level against the `reference`, by default the first."""

    reference: Any = None


@dataclass
class Sum:
    """Effects that sum to zero, without a column for the level `omit`, by default the last."""

    omit: Any = None


@dataclass
class Categories:
    data: Any
    contrast: Any = Treatment
    levels: Any = None


@dataclass
class Proportion:
    successes: Any
    trials: Any


def center(x: Any, *, _state: dict[str, Any]) -> Any:
    return x - _state.setdefault("mean", np.mean(x))


def scale(x: Any, *, _state: dict[str, Any]) -> Any:
    return center(x, _state=_state) / _state.setdefault("std", np.std(x))


def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    *,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    center: bool = True,
    _state: dict[str, Any],
) -> Any:
    """B-splines, constrained to a mean of zero (Wood 2017, 5.4.1), so that the intercept keeps its meaning."""
    from scipy.interpolate import BSpline  # slow to import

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
    if "_centering_matrix" not in _state:
        means = basis.mean(axis=0)[:, None]
        _state["_centering_matrix"] = np.linalg.qr(means, "complete").Q[:, 1:] if center else None
    return basis @ _state["_centering_matrix"] if center else basis


def _identity(x: Any) -> Any:
    return x


def _treatment(data: Any, ref: Any = None, levels: Any = None) -> Categories:
    return Categories(data, Treatment(ref), levels)


def _sum(data: Any, omit: Any = None, levels: Any = None) -> Categories:
    return Categories(data, Sum(omit), levels)


STATEFUL = {"center": center, "scale": scale, "standardize": scale, "poly": poly, "bs": bs}
FACTORS = {"C": Categories, "factor": Categories, "T": _treatment, "S": _sum}
CONTRASTS = {"Treatment": Treatment, "Sum": Sum}
PLAIN = {"I": _identity, "offset": _identity, "p": Proportion, "prop": Proportion, "proportion": Proportion}
