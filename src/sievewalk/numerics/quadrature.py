"""Adaptive quadrature, from the parts of QUADPACK's `qags` (Piessens, de Doncker, Überhuber and Kahaner 1983).

If one Gauss-Kronrod rule is not enough, each half of the range is crossed from the middle to its end, in panels that
are halved until they pass. That needs no list of panels, so the gradient can go back through the same loop. Each
try at the rest of the way gives an estimate, and Wynn's (1956) epsilon algorithm extrapolates those to a singular end.
"""

from typing import NamedTuple

import numpy as np

from sievewalk.graph import Node, arrays, constant, loops, ops, trees
from sievewalk.graph.formulas import Formula

# Kronrod's 21 points on (-1, 1), from the outside in. Every other one is among Gauss's 10.
_OUTER = [
    (0.995657163025808080735527280689003, 0.011694638867371874278064396062192),
    (0.973906528517171720077964012084452, 0.032558162307964727478818972459390),
    (0.930157491355708226001207180059508, 0.054755896574351996031381300244580),
    (0.865063366688984510732096688423493, 0.075039674810919952767043140916190),
    (0.780817726586416897063717578345042, 0.093125454583697605535065465083366),
    (0.679409568299024406234327365114874, 0.109387158802297641899210590325805),
    (0.562757134668604683339000099272694, 0.123491976262065851077958109585166),
    (0.433395394129247190799265943165784, 0.134709217311473325928054001771707),
    (0.294392862701460198131126603103866, 0.142775938577060080797094273138717),
    (0.148874338981631210884826001129720, 0.147739104901338491374841515972068),
]
_POINTS, _WEIGHTS = np.transpose(
    [*((-x, w) for x, w in _OUTER), (0, 0.149445554002916905664936468389821), *_OUTER[::-1]]
)
_GAUSS_WEIGHTS = np.insert(np.polynomial.legendre.leggauss(10)[1], range(11), 0)

_LOOSEST, _TIGHTEST = 1e-9, 1e-14  # of a panel's error, as shares of the integral of the integrand's size
_CANCELLATION = 1e-3  # the integral is taken to be at least this share of that
_NARROWEST = 2.0**-41  # of a panel, as a share of its distance from zero, so that no point rounds to an end
_NEAREST = 1e-100  # to an end
_UNDERFLOW = 1e-305  # an error this small may be only that of subnormal numbers
_FAR_OUT = 200  # in an infinite range. Beyond, a tail such as exp(x) / exp(2 * x) may be NaN for zero.
_TABLE = 9  # columns of the epsilon algorithm
_LAST_PANELS = 64  # after the limit, enough to reach the end without halving


class _Panel(NamedTuple):
    area: Node
    error: Node
    size: Node  # the integral of the absolute value


def _panel(integrand: Formula, start: Node, width: Node) -> _Panel:
    places = constant((_POINTS + 1) / 2)
    values = loops.scan(lambda at, _: (None, integrand(start + width * places[at])), None, places.size)[1]
    mean, seen = values @ (_WEIGHTS / 2), ops.held(values)
    gap, spread = abs(seen @ ((_WEIGHTS - _GAUSS_WEIGHTS) / 2)), abs(seen - ops.held(mean)) @ (_WEIGHTS / 2)
    share = ops.minimum(200 * gap / spread, 1.0)
    error = ops.where(spread > 0, spread * share * ops.sqrt(share), gap)
    length = abs(ops.held(width))
    return _Panel(mean * width, error * length, abs(seen) @ (_WEIGHTS / 2) * length)


def _allowed(size: Node, epsabs: float, epsrel: float) -> Node:
    """An absolute tolerance never loosens the relative one, since the log of a tiny integral may be taken."""
    asked = ops.maximum(epsabs, _CANCELLATION * epsrel * size) / 10
    return ops.clip(asked, _TIGHTEST * size, _LOOSEST * size) + _UNDERFLOW


class _Limit(NamedTuple):
    """The last diagonal of the epsilon table, the last changes in its even columns, and the best estimate so far."""

    diagonal: list[Node]
    changes: list[Node]
    value: Node
    error: Node

    def extended(self, estimate: Node) -> _Limit:
        diagonal, value, error = [estimate], self.value, self.error
        for old, older in zip(self.diagonal[:-1], [constant(0.0), *self.diagonal], strict=False):
            diagonal.append(older + 1 / (diagonal[-1] - old))
        changes = [
            ops.held(abs(new - old)) for new, old in zip(diagonal[2::2], self.diagonal[2::2], strict=True)
        ]
        for candidate, change, earlier in zip(diagonal[2::2], changes, self.changes, strict=True):
            is_better = change + earlier < error
            value, error = (
                ops.where(is_better, candidate, value),
                ops.where(is_better, change + earlier, error),
            )
        return _Limit(diagonal, changes, value, error)


class _Walk(NamedTuple):
    going: Node
    is_wary: Node  # on a second crossing, where errors are judged only by the area already taken
    left: Node  # of the way to the end, from 1
    width: Node  # of the next panel
    total: _Panel
    limit: _Limit


def _to_the_end(
    integrand: Formula, grain: Node, needed: Node, epsabs: float, epsrel: float, most_panels: int
) -> tuple[Node, Node]:
    """The integral over (0, 1), where 0 is the end, and its error. Points nearer than `grain` round alike."""

    def step(count: Node, old: _Walk) -> _Walk:
        panel, is_last = _panel(integrand, old.left - old.width, old.width), ops.equal(old.left, old.width)
        size = ops.maximum(ops.where(old.is_wary, abs(ops.held(old.total.area)), old.total.size), panel.size)
        area, allowed = old.total.area + panel.area, _allowed(size, epsabs, epsrel)
        narrowest, is_spent = ops.maximum(_NARROWEST * (old.left + grain), _NEAREST), count >= most_panels
        passes, is_finest = ~(panel.error > allowed), (old.width < narrowest) | is_spent
        limit = loops.when(
            is_last & ~passes, lambda both: (both[0].extended(both[1]), both[1]), (old.limit, area)
        )[0]
        has_limit = is_last & ~passes & ((limit.error < allowed) | (is_finest & (limit.error < panel.error)))
        is_taken = passes | is_finest | has_limit
        area = ops.where(has_limit, limit.value, ops.where(is_taken, area, old.total.area))
        error = old.total.error + ops.where(has_limit, limit.error, ops.where(is_taken, panel.error, 0.0))
        left, others = old.left - old.width * is_taken, ops.cast(old.left / old.width, int) - 1
        # After a panel is taken, the next is the widest that halving would have left.
        width = old.width * ops.where(is_taken, others & -others, 0.5)
        going = (left > 0) & ~has_limit & ~ops.isnan(area)
        new = _Walk(going, old.is_wary, ops.held(left), ops.held(width), _Panel(area, error, size), limit)
        # A narrow peak may have been seen once and then lost, beside which its own tails seemed negligible.
        is_lost = ~going & ~old.is_wary & ~is_spent & (abs(area) < _CANCELLATION * size)
        pairs = zip(trees.leaves(start._replace(is_wary=constant(True))), trees.leaves(new), strict=True)
        return trees.refill(new, [ops.where(is_lost, *pair) for pair in pairs])

    zero, one, unknown = constant(0.0), constant(1.0), constant(np.nan)
    limit = _Limit([unknown] * _TABLE, [unknown] * (_TABLE // 2), zero, constant(np.inf))
    start = _Walk(needed, constant(False), one, one, _Panel(zero, zero, zero), limit)
    end = loops.repeat_while(lambda old: old.going, step, start, most_panels + _LAST_PANELS, turns=4)
    return end.total.area, end.total.error


def integral(
    function: Formula, a: Node, b: Node, epsabs: float, epsrel: float, most_panels: int
) -> tuple[Node, Node]:
    """The integral from a to b, either of which may be infinite, and an estimate of its error."""
    whole, is_empty = _panel(function, a, b - a), ops.equal(a, b)
    is_enough = (whole.error <= _allowed(whole.size, epsabs, epsrel)) & ops.isfinite(whole.area)
    ends = arrays.stack([a, b])
    is_open, outwards = abs(ends) >= np.inf, ops.where(ends < 0, -1.0, 1.0)
    middle = arrays.total(ops.where(is_open, outwards, ends)) * ops.where(arrays.any_true(is_open), 1.0, 0.5)

    def half(side: Node, _: None) -> tuple[None, tuple[Node, Node]]:
        """From the end to the middle."""
        end, u = ends[side], function.argument
        far = 1 / u - 1
        value = function(ops.where(is_open[side], middle + outwards[side] * far, end + (middle - end) * u))
        is_lost = is_open[side] & (far > _FAR_OUT) & ~ops.isfinite(value)
        value = ops.where(is_lost, 0.0, value) * ops.where(
            is_open[side], -outwards[side] / u / u, middle - end
        )
        grain = ops.held(ops.where(is_open[side], 0.0, abs(end / (middle - end))))
        return None, _to_the_end(
            Formula(u, value), grain, ~is_enough & ~is_empty, epsabs, epsrel, most_panels
        )

    areas, errors = loops.scan(half, None, 2)[1]
    return ops.where(is_enough, whole.area, areas[0] - areas[1]), ops.held(
        ops.where(is_enough, whole.error, arrays.total(errors))
    )
