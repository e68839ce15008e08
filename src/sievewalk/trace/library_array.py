"""An array of a library such as xarray, polars or JAX, whose values depend on the parameters.

Libraries differ from NumPy in how they line up operands, name axes and skip missing values. No library is known
here by name: each operation is tried on the library's own arrays, filled with numbers that show what it does.
"""

import functools
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sievewalk.graph import Node, arrays, ops
from sievewalk.trace import dispatch
from sievewalk.trace.labelled import reduced_skipping_nan
from sievewalk.trace.protocols import is_library_array
from sievewalk.trace.registry import operand_rule
from sievewalk.trace.session import current_session, guarded, refuse
from sievewalk.trace.traced import StandIn, Traced, is_known, known, node_of, wrap

_REDUCTIONS = {"sum", "prod", "mean", "max", "min", "var", "std"}
_MOVES = {
    "transpose",
    "reshape",
    "ravel",
    "flatten",
    "squeeze",
    "copy",
    "isel",
    "sel",
    "rename",
    "head",
    "tail",
}
_OTHER_METHODS = {
    "clip",
    "round",
    "cumsum",
    "cumprod",
    "astype",
    "any",
    "all",
}  # that NumPy's functions hand over to
_TO_NUMPY = "convert the data with np.asarray"


class LibraryArray(StandIn):
    """`blank` is the library's array, of zeros. A value that is missing from it is NaN in `node`."""

    def __init__(self, node: Node, blank: Any) -> None:
        self.node, self.blank = node, blank

    def content(self) -> Node:
        return self.node

    def example(self) -> Any:
        return self.blank

    def _filled(self, values: Any) -> Any:
        return self.blank + np.reshape(values, self.node.shape)[()]

    def _numbered(self) -> Any:
        return self._filled(np.arange(self.node.size))

    def _picked(self, numbers: Any) -> Node:
        """The entries whose numbers these are."""
        places = np.asarray(numbers)
        picked = arrays.gather(arrays.ravel(self.node), [np.nan_to_num(places).astype(int)])
        return ops.where(np.isnan(places), np.nan, picked) if np.isnan(places).any() else picked

    @guarded
    def _moved(self, move: Callable[[Any], Any]) -> Any:
        numbers = move(self._numbered())
        return _like(self._picked(numbers), numbers)

    @guarded
    def _reduce(self, name: str, run: Callable[[Any], Any]) -> Any:
        """Seek the axes, and the treatment of NaN and of degrees of freedom, that give the library's result."""
        shape, values = self.node.shape, _trial_values(self.node)
        result, seen = run(self._filled(values)), np.asarray(self._filled(values))
        subsets = (itertools.combinations(range(len(shape)), count) for count in range(len(shape), -1, -1))
        for axes, ddof in itertools.product(itertools.chain(*subsets), (0, 1)):
            options = {"ddof": ddof} if name in ("var", "std") else {}
            with warnings.catch_warnings(action="ignore"):  # of rows that have too few values
                expected = getattr(np, f"nan{name}")(seen, axes, **options)
            if _agree(result, expected):
                values.flat[0] = np.nan
                if np.isnan(seen).any() or not np.isnan(np.asarray(run(self._filled(values)))).any():
                    return _like(reduced_skipping_nan(name, self.node, axes, **options), result)
                return _like(node_of(getattr(np, name)(wrap(self.node), axes, **options)), result)
        return refuse(f"this {name} of a {type(self.blank).__name__} cannot be compiled; {_TO_NUMPY}")

    def _method(self, name: str, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`run` calls the library's method, directly or through NumPy's function."""
        if name in _REDUCTIONS:
            return self._reduce(name, lambda array: run(array, *known(args), **known(kwargs)))
        if name in ("any", "all") and not args and not kwargs:
            return getattr(np, name)(wrap(self.node))
        if name in _MOVES:
            return self._moved(lambda array: run(array, *known(args), **known(kwargs)))
        function = functools.partial(dispatch.call, getattr(np, name), **kwargs)
        return _if_as_numpy(lambda *real: run(*real, **known(kwargs)), function, (self, *args))

    def own_rule(self, name: str) -> Callable[..., Any] | None:
        short = name.removeprefix("numpy.")
        if short in _REDUCTIONS | _MOVES | _OTHER_METHODS:
            return functools.partial(self._method, short, getattr(np, short))
        return None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.blank, name):
            raise AttributeError(name)
        if name in ("shape", "ndim", "size", "dtype", "item"):
            return getattr(Traced(self.node), name)
        if name in ("values", "data", "to_numpy"):
            return wrap(self.node) if name != "to_numpy" else lambda: wrap(self.node)
        if name in ("T", "real"):
            return self._moved(operator.attrgetter(name))
        if name in _REDUCTIONS | _MOVES | _OTHER_METHODS or name == "dot" or _is_ufunc(name):
            return functools.partial(self._method, name, lambda real, *a, **k: getattr(real, name)(*a, **k))
        return refuse(f"the .{name} of a {type(self.blank).__name__} cannot be compiled; {_TO_NUMPY}")

    def __getitem__(self, key: Any) -> Any:
        if self.node.ndim == 1 and not is_known(key):
            return wrap(self.node)[key]
        return self._moved(lambda numbers: numbers[known(key)])

    def __len__(self) -> int:
        return len(self.blank)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(wrap(self.node))


def _is_ufunc(name: str) -> bool:
    return isinstance(getattr(np, name, None), np.ufunc)


def _trial_values(node: Node, seed: int = 0) -> Any:
    """Unequal, and near enough to 1 for a long product to stay in range."""
    return np.array(np.exp(np.random.default_rng(seed).normal(0, 0.5, node.shape)))


def _agree(found: Any, expected: Any) -> bool:
    found = np.asarray(found)
    rtol = 1e-5 if found.dtype == np.float32 else 1e-11
    return found.shape == np.shape(expected) and np.allclose(found, expected, rtol, 0, equal_nan=True)


def _blank(real: Any) -> Any:
    """Zeros with the same labels. None if the array does no arithmetic, and so means what NumPy reads in it."""
    try:
        blank = operator.eq(real, real) * 0.0
        blank = blank + np.zeros(np.shape(real))[()]
    except Exception:  # each library has errors of its own
        return None
    if type(blank) is not type(real):
        if getattr(type(real), "__array_ufunc__", None):
            refuse(f"a {type(real).__name__} has arithmetic of its own; {_TO_NUMPY}")
        return None
    if np.asarray(blank).dtype == np.float32:
        current_session().has_single_precision = True
    return blank


def _like(node: Node, real: Any) -> Any:
    blank = _blank(real) if is_library_array(real) else None
    return wrap(node) if blank is None else LibraryArray(node, blank)


def _is_data(operand: Any) -> bool:
    return isinstance(operand, StandIn) and operand.is_known and is_library_array(operand.example())


def _operand(operand: Any) -> Any:
    return of_data(known(operand)) if _is_data(operand) else operand


@guarded
def made(kind: type, data: Any, *args: Any, **kwargs: Any) -> Any:
    """Such as `xarray.DataArray(theta, dims="group")`."""
    node = node_of(data)
    return LibraryArray(node, np.zeros(node.shape))._moved(
        lambda numbers: kind(numbers, *known(args), **known(kwargs))
    )


def of_data(real: Any) -> Any:
    return _like(node_of(wrap(np.asarray(real))), real)


@guarded
def _if_as_numpy(library: Callable[..., Any], function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """NumPy's function of the operands, if the library's gives the same on trial values."""
    operands = [_operand(each) for each in operands]
    trials = [
        known(each) if is_known(each) else _trial_values(node_of(each), seed)[()]
        for seed, each in enumerate(operands)
    ]
    real = [
        each._filled(x) if isinstance(each, LibraryArray) else x
        for each, x in zip(operands, trials, strict=True)
    ]
    result = library(*real)
    if not _agree(
        result, known(function(*(np.asarray(each) if is_library_array(each) else each for each in real)))
    ):
        refuse(f"here the library's arrays differ from NumPy's; {_TO_NUMPY}")
    plain = [wrap(each.node) if isinstance(each, LibraryArray) else each for each in operands]
    return _like(node_of(function(*plain)), result)


@operand_rule
def _on_library_array(ufunc: np.ufunc, operand: Any, operands: Sequence[Any]) -> Any:
    if not (isinstance(operand, LibraryArray) or _is_data(operand)):
        return NotImplemented
    operands = [_operand(each) for each in operands]
    if not any(isinstance(each, LibraryArray) for each in operands):
        return dispatch.elementwise(ufunc, tuple(operands))
    if ufunc is np.matmul:
        return _if_as_numpy(operator.matmul, functools.partial(dispatch.call, ufunc), operands)
    sides = [
        each
        if isinstance(each, LibraryArray)
        else LibraryArray(node := node_of(each), np.zeros(node.shape, int)[()])
        for each in operands
    ]
    blanks = [each.blank for each in sides]
    distinct = {id(each): each for each in blanks if not isinstance(each, np.generic)}
    if len(distinct) == 1:
        (blank,), nodes = distinct.values(), [each.node for each in sides]
    else:  # adding numbered entries to the others' zeros shows where the library puts each
        blank, nodes = functools.reduce(operator.add, blanks), []
        for at, side in enumerate(sides):
            numbers = functools.reduce(operator.add, [*blanks[:at], side._numbered(), *blanks[at + 1 :]])
            nodes.append(side._picked(numbers) if side.node.shape else side.node)
    result = node_of(dispatch.elementwise(ufunc, tuple(map(wrap, nodes))))
    return LibraryArray(result, blank) if is_library_array(blank) else wrap(result)
