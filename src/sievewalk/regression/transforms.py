"""A formula's own functions. Those in `STATEFUL` keep in `_state` what they learn from the fitted rows.

Saved fits hold those states, so their keys are part of the file format.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic.transforms import poly

from sievewalk.regression.splines import bs, cr, tp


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


def binary(x: Any, success: Any = None, *, _state: dict[str, Any]) -> Any:
    """1 at the level `success`, by default the lowest, and 0 elsewhere."""
    if success is None:
        if not _state and len(set(x)) < 2:
            raise ValueError("binary() needs rows of two levels, or the level that counts as 1")
        success = _state.setdefault("success", min(set(x)))
    return np.where(x == success, 1, 0)


def _identity(x: Any) -> Any:
    return x


def _treatment(data: Any, ref: Any = None, levels: Any = None) -> Categories:
    return Categories(data, Treatment(ref), levels)


def _sum(data: Any, omit: Any = None, levels: Any = None) -> Categories:
    return Categories(data, Sum(omit), levels)


STATEFUL = {"center": center, "scale": scale, "standardize": scale, "poly": poly}
STATEFUL |= {"bs": bs, "cr": cr, "tp": tp, "B": binary, "binary": binary}
FACTORS = {"C": Categories, "factor": Categories, "T": _treatment, "S": _sum}
CONTRASTS = {"Treatment": Treatment, "Sum": Sum}
PLAIN = {"I": _identity, "offset": _identity, "p": Proportion, "prop": Proportion, "proportion": Proportion}
