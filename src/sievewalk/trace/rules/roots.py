"""The root finders of `scipy.optimize`, by `numerics.roots`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from sievewalk.graph import Node, Shape, arrays, ops, variable
from sievewalk.graph.formulas import Formula, outlined
from sievewalk.graph.node import broadcast
from sievewalk.numerics.roots import bracketing, iteration, powell
from sievewalk.numerics.roots.implicit import (
    CONVERGED,
    EPSILON,
    FAILED,
    INVALID,
    SEARCHING,
    Root,
    differentiable,
    is_separable,
)
from sievewalk.trace.functions import formula_of, solver_rule
from sievewalk.trace.session import raise_where, refuse
from sievewalk.trace.stand_in import StandIn
from sievewalk.trace.traced import known, node_of, wrap

_MOST_COUPLED = 64  # unknowns. Each step of a system takes time as their cube.
_SYSTEM_XTOL = 1.49012e-8


class _Result:
    """Such as SciPy's `RootResults`, without the counts. Its fields are both attributes and items."""

    def __init__(self, **fields: Node) -> None:
        vars(self).update({name: wrap(each) for name, each in fields.items()})

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        refuse(f"a root finder's {name} cannot be compiled; read only its {', '.join(vars(self))}")


class _ArrayResult(NamedTuple):
    root: Any
    converged: Any
    zero_der: Any


class _Message(StandIn):
    """It may be passed around, but not read."""

    def _on_this_path(self, purpose: str = "") -> NoReturn:
        refuse("the message of fsolve cannot be compiled; test whether its flag is 1")

    __eq__ = __ne__ = __contains__ = _on_this_path  # type: ignore[assignment]


def _floats(value: Any) -> Node:
    return ops.cast(node_of(value), float)


def _formula(function: Any, args: Any, shape: Shape, result: Shape | None = None) -> Formula:
    wanted = shape if result is None else result

    def shaped(node: Node) -> Node:
        return arrays.reshape(node, wanted) if node.size == np.prod(wanted) else broadcast(node, wanted)

    return formula_of(function, args, shape, shaped)


def _found(search: Callable[..., Root], function: Formula, *arguments: Any) -> Root:
    x = function.argument
    if (x.ndim > 1 or x.size > _MOST_COUPLED) and (search is powell.hybrid or not is_separable(function)):
        refuse(
            f"a system of equations compiles for a vector of up to {_MOST_COUPLED} unknowns;"
            " solve independent equations with newton on an array"
        )
    return outlined(differentiable, search, function, *arguments)


def _unless(failed: Node, error: Exception, x: Node) -> Node:
    raise_where(failed, error)
    return ops.where(failed, np.nan, x)


def _reported(root: Root, full_output: Any, disp: Any) -> Any:
    x, converged = root.x, ops.equal(root.status, CONVERGED)
    if known(disp):
        x = _unless(~converged, RuntimeError("Failed to converge."), x)
    return (wrap(x), _Result(root=x, converged=converged)) if known(full_output) else wrap(x)


def _within_bracket(
    method: str,
    f: Any,
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = 4 * EPSILON,
    maxiter: Any = 100,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    ends = (arrays.reshape(_floats(each), ()) for each in (a, b))
    function, options = _formula(f, args, ()), (float(known(xtol)), float(known(rtol)), int(known(maxiter)))
    if method == "bisect":
        root = _found(bracketing.bisect, function, *ends, *options)
    else:
        root = _found(bracketing.brent, function, *ends, *options, method == "brenth")
    x = _unless(
        ops.equal(root.status, INVALID), ValueError("f(a) and f(b) must have different signs"), root.x
    )
    return _reported(root._replace(x=x), full_output, disp)


_BRACKETING = ("brentq", "brenth", "bisect")
for _name in _BRACKETING:
    solver_rule(f"scipy.optimize.{_name}")(functools.partial(_within_bracket, _name))


@solver_rule("scipy.optimize.newton")
def _newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: Any = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    start, tol, limit = _floats(x0), float(known(tol)), int(known(maxiter))
    function = _formula(func, tuple(args), start.shape)
    slope, bend = (
        None if each is None else _formula(each, tuple(args), start.shape) for each in (fprime, fprime2)
    )
    if start.size == 1:
        function = _of_a_number(function)
        slope, bend = (each and _of_a_number(each) for each in (slope, bend))
        first, options = arrays.reshape(start, ()), (tol, float(known(rtol)), limit)
        if slope is None:
            root = _found(iteration.secant, function, first, None if x1 is None else _floats(x1), *options)
        else:
            root = _found(iteration.newton, function, slope, bend, first, *options)
        return _reported(root._replace(x=arrays.reshape(root.x, start.shape)), full_output, disp)
    if slope is None:
        x, status = _found(iteration.secant_of_array, function, start, tol, limit)
    else:
        x, status = _found(iteration.newton_of_array, function, slope, bend, start, tol, limit)
    x = _unless(arrays.all_true(ops.equal(status, SEARCHING)), RuntimeError("all failed to converge"), x)
    if known(full_output):
        return _ArrayResult(wrap(x), wrap(ops.equal(status, CONVERGED)), wrap(ops.equal(status, FAILED)))
    return wrap(x)


def _of_a_number(function: Formula) -> Formula:
    x = variable()
    return Formula(x, arrays.reshape(function(broadcast(x, function.argument.shape)), ()))


@solver_rule("scipy.optimize.root_scalar")
def _root_scalar(
    f: Any,
    args: Any = (),
    method: str | None = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: Any = None,
    rtol: Any = None,
    maxiter: Any = None,
    options: Any = None,
) -> Any:
    args, given = (
        args if isinstance(args, tuple) else (args,),
        {"xtol": xtol, "rtol": rtol, "maxiter": maxiter},
    )
    given = {name: each for name, each in given.items() if each is not None} | (options or {})
    given |= {"args": args, "full_output": True, "disp": False}
    guessed = "halley" if fprime and fprime2 else "newton" if fprime or x1 is None else "secant"
    method = (method or (guessed if bracket is None else "brentq")).lower()
    if method in _BRACKETING:
        return _within_bracket(method, f, bracket[0], bracket[1], **given)[1]
    if method not in ("newton", "secant", "halley") or fprime is True or fprime2 is True:
        refuse(
            f"root_scalar compiles with {', '.join(_BRACKETING)}, secant, newton or halley, and separate derivatives"
        )

    def difference(x: Any, *args: Any) -> Any:
        step = x + EPSILON**0.5 * np.where(x >= 0, 1.0, -1.0) * np.maximum(1.0, abs(x)) - x
        return (f(x + step, *args) - f(x, *args)) / step

    given = {"tol" if name == "xtol" else name: each for name, each in given.items()}
    slope = None if method == "secant" else fprime or difference
    return _newton(f, x0, slope, fprime2=fprime2 if method == "halley" else None, x1=x1, **given)[1]


@solver_rule("scipy.optimize.fixed_point")
def _fixed_point(
    func: Any, x0: Any, args: Any = (), xtol: Any = 1e-8, maxiter: Any = 500, method: str = "del2"
) -> Any:
    mapping = _formula(func, tuple(args), _floats(x0).shape)
    residual = Formula(mapping.argument, mapping.result - mapping.argument)
    options = float(known(xtol)), int(known(maxiter)), {"del2": True, "iteration": False}[method]
    return _reported(_found(iteration.fixed_point, residual, mapping, _floats(x0), *options), False, True)


def _system(
    func: Any,
    x0: Any,
    args: Any,
    jac: Any,
    col_deriv: Any = False,
    xtol: Any = _SYSTEM_XTOL,
    maxfev: Any = 0,
    factor: Any = 100,
    **others: Any,
) -> tuple[Node, Node, Node]:
    """The last point, even if it is no root, the function there, and MINPACK's status."""
    if unknown := [name for name, each in others.items() if each is not None]:
        refuse(f"a system of equations cannot be compiled with the option {unknown[0]}; leave it out")
    start = arrays.ravel(_floats(x0))
    function = _formula(func, args, start.shape)
    jacobian = None if jac is None else _formula(jac, args, start.shape, start.shape * 2)
    if jacobian and known(col_deriv):
        jacobian = Formula(jacobian.argument, arrays.transpose(jacobian.result))
    calls = int(known(maxfev)) or (100 if jacobian else 200) * (start.size + 1)
    x, status = _found(
        powell.hybrid, function, jacobian, start, float(known(xtol)), calls, float(known(factor))
    )
    return x, function(x), status


@solver_rule("scipy.optimize.fsolve")
def _fsolve(
    func: Any, x0: Any, args: Any = (), fprime: Any = None, full_output: Any = False, **options: Any
) -> Any:
    x, value, status = _system(func, x0, args, fprime, **options)
    return (wrap(x), _Result(fvec=value), wrap(status), _Message()) if known(full_output) else wrap(x)


@solver_rule("scipy.optimize.root")
def _root(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    if method.lower() != "hybr" or jac is True:
        refuse("root compiles only with its default method, and any Jacobian as a separate function")
    x, value, status = _system(
        fun, x0, args, jac or None, **({} if tol is None else {"xtol": tol}) | (options or {})
    )
    return _Result(x=x, fun=value, status=status, success=ops.equal(status, CONVERGED))
