"""Affine arithmetic (de Figueiredo and Stolfi 2004, "Affine arithmetic: concepts and applications").

Each value is followed as a plane over the box, plus a remainder that also takes up all rounding errors.
Terms that cancel then do so in the bounds too, and the remainder shrinks as the square of the box's width.
A form that is not finite says nothing, so no rule needs a case for infinities.
"""

from collections.abc import Callable, Sequence

import numpy as np

from sievewalk.exact.bounds.functions import MONOTONE, Monotone
from sievewalk.graph import Array
from sievewalk.graph.intervals import EPSILON, NEVER, Bounds, Form, absolute

# Covers the rounding of the op itself, and of the dozen operations that make and use its form.
ROUNDING = 8 * EPSILON
_UNDERFLOW = 2.0**-1022
_ZERO = np.zeros((1, 1))

# A factor, an argument, and the point that is taken from the argument first (None for its centre).
Term = tuple[Array | float, Bounds, Array | None]


def form_of(x: Bounds) -> Form:
    """The form, or else the level one that the interval gives."""
    if x.form is not None:
        return x.form
    middle = x.middle
    radius = _ZERO if x.is_known else x.distance_from(middle) * (1 + EPSILON)
    return Form(middle, _ZERO, radius, radius)


def make_form(centre: Array, slopes: Array, radius: Array) -> Form:
    tilt = abs(slopes)
    return Form(
        centre, slopes, radius, radius + (tilt.sum(-2, keepdims=True) if tilt.shape[-2] > 1 else tilt)
    )


def tightened(x: Bounds, form: Form) -> Bounds:
    """The interval cut down to the form's range, with the form wherever that says more than the interval."""
    low, high = np.fmax(x.low, form.centre - form.reach), np.fmin(x.high, form.centre + form.reach)
    half = high / 2 - low / 2
    useful = (form.radius < half) & (half < np.inf)
    cut = Bounds(low, high, x.nan, x.whole)
    if not useful.all():
        form = Form(*(np.where(useful, *pair) for pair in zip(form, form_of(cut), strict=True)))
    return Bounds(low, high, x.nan, x.whole, form)


def _plane(value: Array, error: Array | float, terms: Sequence[Term]) -> Form:
    """The form of a quantity that is within `error` of value + sum of factor * (argument - point)."""
    centre, slopes = value, _ZERO
    radius = abs(value) * ROUNDING + (error * (1 + ROUNDING) + _UNDERFLOW)
    for factor, x, point in terms:
        if x.is_known:
            continue
        form, size = form_of(x), np.abs(factor)
        reach = form.reach
        if point is not None:
            shift = form.centre - point
            centre, reach = centre + factor * shift, reach + abs(shift)
        slopes = factor * form.slopes if slopes is _ZERO else slopes + factor * form.slopes
        radius = radius + size * form.radius + (size * ROUNDING + _UNDERFLOW) * reach
    return make_form(centre, slopes, radius)


def _add(a: Bounds, b: Bounds, sign: float = 1.0) -> Form:
    return _plane(form_of(a).centre + sign * form_of(b).centre, 0.0, [(1.0, a, None), (sign, b, None)])


def _multiply(a: Bounds, b: Bounds) -> Form:
    if a.is_known or b.is_known:
        factor, x = (a.low, b) if a.is_known else (b.low, a)
        return _plane(factor * form_of(x).centre, 0.0, [(factor, x, None)])
    left = a.middle
    if a is b:
        bulge = a.distance_from(left) ** 2 / 2
        return _plane(left * left + bulge, bulge, [(2 * left, a, left)])
    right = b.middle
    error = a.distance_from(left) * b.distance_from(right)
    return _plane(left * right, error, [(right, a, left), (left, b, right)])


def _divide(a: Bounds, b: Bounds) -> Form:
    if b.is_known:
        return _plane(form_of(a).centre / b.low, 0.0, [(1 / b.low, a, None)])
    top, bottom = a.middle, b.middle
    quotient = top / bottom
    plane = _plane(quotient, 0.0, [(1 / bottom, a, top), (-quotient / bottom, b, bottom)])
    # The true change is the plane's change times bottom / b.
    change = plane.reach + abs(plane.centre - quotient)
    error = change * (b.distance_from(bottom) / absolute(b).low) * (1 + ROUNDING)
    return Form(plane.centre, plane.slopes, plane.radius + error, plane.reach + error)


def _where(condition: Bounds, chosen: Bounds, otherwise: Bounds) -> Form:
    pairs = zip(form_of(chosen), form_of(otherwise), strict=True)
    centre, slopes, radius, reach = (np.where(condition.low > 0, *pair) for pair in pairs)
    undecided = np.where(condition.low < condition.high, np.inf, 0.0)
    return Form(centre, slopes, radius + undecided, reach + undecided)


def _larger(a: Bounds, b: Bounds, first: Bounds, second: Bounds) -> Form:
    """`first` where a is the larger, and `second` where b is."""
    return _where(Bounds(1.0 * (a.low >= b.high), 1.0 * (a.high > b.low)), first, second)


def _chord(
    at: Callable[[Array], tuple[Array, Array]], error: float, x: Bounds, valid: Array = ~NEVER
) -> Form:
    """For a convex or concave function: it strays from its chord by at most twice as much as midway."""
    middle, width = x.middle, x.high - x.low
    (first, first_slack), (central, slack), (last, last_slack) = at(x.low), at(middle), at(x.high)
    doubt = (abs(first) + abs(central) + abs(last)) * (error + ROUNDING) + first_slack + slack + last_slack
    slope = (last - first) / width
    doubt = doubt + _UNDERFLOW * width
    on_chord = first + slope * (middle - x.low)
    stray = (central - on_chord) * (width / np.minimum(middle - x.low, x.high - middle)) / 2
    return _plane(on_chord + stray, np.where(valid, abs(stray) + 4 * doubt, np.inf), [(slope, x, middle)])


def _curved(routine: Monotone, least: float = -np.inf) -> Callable[[Bounds], Form]:
    return lambda x: _chord(routine.at, routine.error, x, x.low >= least)


def _power(base: Bounds, exponent: Bounds) -> Form | None:
    if not exponent.is_known:
        return None
    routine = MONOTONE["power"]
    return _chord(
        lambda x: routine.at(x, exponent.low), routine.error, base, (base.low > 0) | (base.high < 0)
    )


def _logaddexp(a: Bounds, b: Bounds) -> Form | None:
    if not (a.is_known or b.is_known):
        return None
    routine, (fixed, x) = MONOTONE["logaddexp"], (a, b) if a.is_known else (b, a)
    return _chord(lambda end: routine.at(end, fixed.low), routine.error, x)


def _log_rising(x: Bounds, step: Bounds) -> Form:
    routine = MONOTONE["log_rising"]
    least, most = routine.domains[0]
    return _chord(lambda end: routine.at(end, step.low), routine.error, x, (x.low > least) & (x.high < most))


def mean_value(routine: Monotone, result: Bounds, args: Sequence[Bounds], partials: Sequence[Bounds]) -> Form:
    """The mean value theorem, for a function that is continuous wherever its partials are bounded."""
    middles = [x.middle for x in args]
    value, slack = routine.at(*middles)
    slack = slack + sum(routine.at(*corner)[1] for corner in zip(*(x[:2] for x in args), strict=True))
    error = np.where(result.nan, np.inf, 2 * (slack + routine.error * absolute(result).high))
    for x, (least, _) in zip(args, routine.domains, strict=True):
        error = np.where(x.low > least, error, np.inf) if least > -np.inf else error  # 0 ** x jumps at 0
    terms: list[Term] = []
    for x, middle, partial in zip(args, middles, partials, strict=True):
        if not x.is_known:
            slope = partial.middle
            doubtful = partial.nan | (absolute(x).high < 1e-300)  # subnormal numbers round coarsely
            spread = np.where(doubtful, np.inf, partial.distance_from(slope) + _UNDERFLOW)
            error = error + spread * x.distance_from(middle)
            terms.append((slope, x, middle))
    return _plane(value, error, terms)


AFFINE: dict[str, Callable[..., Form | None]] = {
    "add": _add,
    "subtract": lambda a, b: _add(a, b, -1.0),
    "multiply": _multiply,
    "divide": _divide,
    "negative": lambda x: form_of(x)._replace(centre=-form_of(x).centre, slopes=-form_of(x).slopes),
    "to_float": form_of,
    "meet": lambda a, b: form_of(a),
    "blur": lambda x, error: _plane(form_of(x).centre, error.high * absolute(x).high, [(1.0, x, None)]),
    "where": _where,
    "maximum": lambda a, b: _larger(a, b, a, b),
    "minimum": lambda a, b: _larger(a, b, b, a),
    "absolute": lambda x: _chord(lambda end: (abs(end), _ZERO), 0.0, x),
    "power": _power,
    "logaddexp": _logaddexp,
    "log_rising": _log_rising,
    "gammaln": _curved(MONOTONE["gammaln"], least=0.0),
    **{op: _curved(MONOTONE[op]) for op in ("exp", "expm1", "log", "log1p", "sqrt", "log_ndtr", "cosh")},
}
