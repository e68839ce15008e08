"""Two ways in which a latent field is improper, neither of which shows along an axis of the joint density."""

import numpy as np

from sievewalk.graph import Array
from sievewalk.inference.marginal import Marginal
from sievewalk.inference.tails import UNDERFLOW, levels_off, unidentified
from sievewalk.supports import Interval
from sievewalk.target.survey import Mode

_PIVOTS = 8
_DISTANCES = 10.0 ** np.array([2, 5, 8, 11])  # in widths. Beyond these, rounding bends a line.
_RUNGS = np.arange(0, 26, 2)  # in the log of a scale
_LEVEL = 0.02  # a change in the log marginal, from rung to rung, that is taken for none


@np.errstate(all="ignore")
def require_identified_field(marginal: Marginal, mode: Mode) -> None:
    """If the Hessian is singular, a pivot of its factor vanishes, and that standard value moves along a level line."""
    evaluator, field = marginal.evaluator, marginal.numbers
    least = np.argsort(marginal.pivots(mode.centre) * mode.widths[field], axis=None)[:_PIVOTS]
    standard = np.arange(field.size) == np.append(-1, least)[:, None]
    _, points = marginal(np.tile(mode.centre, (len(standard), 1)), 1.0 * standard.reshape(-1, *field.shape))
    (height,) = evaluator.values(mode.centre[None])
    for offset in points[1:] - points[0]:
        direction = offset / abs(offset / mode.widths).max()
        line = mode.centre + np.outer([1, -1], _DISTANCES).reshape(-1, 1) * direction
        if (evaluator.values(line).reshape(2, -1) > height - 1).all(axis=1).any():
            raise unidentified(evaluator.target, direction / mode.widths)


@np.errstate(all="ignore")
def require_proper_scales(marginal: Marginal, mode: Mode, top: Array) -> None:
    """A scale's marginal can be followed only until the factor is lost to rounding. If it is level by then, it stays
    so provided that the kernel, with the field at zero, is a whole power of the scale or its root from there on.
    """
    evaluator, target = marginal.evaluator, marginal.evaluator.target
    for number in top:
        (name,) = target.names_of(number)
        if not (
            isinstance(support := target.supports[name], Interval) and tuple(support.extent) == (0, np.inf)
        ):
            continue
        for side, end in ((-1, "0"), (1, "inf")):
            points = np.tile(mode.centre, (len(_RUNGS), 1))
            points[:, number] += side * _RUNGS
            bare = points.copy()
            bare[:, marginal.numbers] = 0
            bare[:, number] += side * 4 * _RUNGS
            powers = 2 * np.diff(evaluator.unchecked_values(bare)) / np.diff(bare[:, number])
            if not np.allclose(powers[1:], np.round(powers[-1]), 0, 1e-5):
                continue
            heights, _ = marginal(points)
            level = (abs(np.diff(heights)) < _LEVEL) & (heights[1:] > heights[0] - UNDERFLOW)
            if (level[1:] & level[:-1]).any():
                raise levels_off(name, name, end)
