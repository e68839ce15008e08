"""`quad` and `dblquad`, by `numerics.quadrature`."""

import itertools
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, ops
from sievewalk.graph.formulas import outlined
from sievewalk.numerics.quadrature import integral
from sievewalk.trace.functions import formula_of, solver_rule
from sievewalk.trace.session import refuse
from sievewalk.trace.traced import known, node_of, wrap

_TOLERANCE = 1.49e-8
_FEWEST_PANELS, _MOST_PANELS = 1000, 20_000  # that may be tried in each half of a range
_PANELS_A_SUBINTERVAL = 4


def _number(value: Any) -> Node:
    return arrays.reshape(ops.cast(node_of(value), float), ())


@solver_rule("scipy.integrate.quad")
def _quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
    limit: Any = 50,
    points: Any = None,
    **others: Any,
) -> Any:
    if known(full_output) or others.get("weight") is not None or others.get("complex_func"):
        refuse(
            "quad compiles without full_output, weight or complex_func; write the whole real integrand in the function"
        )
    integrand, edges = formula_of(func, args, (), _number), [_number(a), _number(b)]
    if points is not None and len(points):
        way = ops.where(edges[1] < edges[0], -1.0, 1.0)
        inner = ops.clip(arrays.ravel(node_of(list(points))), ops.minimum(*edges), ops.maximum(*edges))
        edges[1:1] = way * node_of(np.sort(wrap(way * inner)))
    panels = int(np.clip(_PANELS_A_SUBINTERVAL * known(limit), _FEWEST_PANELS, _MOST_PANELS))
    options = float(known(epsabs)), float(known(epsrel)), panels
    parts = [outlined(integral, integrand, *ends, *options) for ends in itertools.pairwise(edges)]
    return wrap(tuple(sum(each[1:], each[0]) for each in zip(*parts, strict=True)))


@solver_rule("scipy.integrate.dblquad")
def _dblquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
) -> Any:
    def across(x: Any) -> Any:
        low, high = (each(x) if callable(each) else each for each in (gfun, hfun))
        return _quad(func, low, high, (x, *args), epsabs=epsabs, epsrel=epsrel)[0]

    return _quad(across, a, b, epsabs=epsabs, epsrel=epsrel)
