"""Decides which arrays are stored, which are computed entry by entry as needed, and which loops merge.

A reduction, scatter, loop or callback must finish before its result is read, and so ends a stage. Within
a stage, all the work on arrays with the same number of rows shares one loop. A log-likelihood and its
gradient therefore take one pass over the data, and store nothing of the data's size.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Node, Shape
from sievewalk.graph.arrays import whole_axis
from sievewalk.graph.node import ancestry, common_shape
from sievewalk.graph.values import DENSE_ALGEBRA

SMALL = 4  # arrays and axes up to this size are unrolled into registers
_LONGEST_UNROLLED_INNER_AXIS, _LARGEST_UNROLLED_ROW = 16, 64
# Unrolling takes time to compile, which only many rows repay.
_LARGEST_UNROLLED_ARRAY, _FEWEST_ROWS_TO_UNROLL = 9, 32
_HUGE = 2**16  # entries beyond which computing an array again is better than storing it
_MOST_RECOMPUTATIONS = 6
_LONGEST_KEPT_ROW = 1024
# A product with a short side, or a long one such as the rows of the data, is better fused with its neighbours.
_SHORTEST_PRODUCT_SIDE, _MOST_OBLONG_PRODUCT = 8, 4
_DEEPEST_FUSION = 60  # keeps the emitter's recursion shallow
_ALGEBRA = frozenset({*DENSE_ALGEBRA, "sparse_ldl", "sparse_solve"})
WHOLE_ARRAY_OPS = _ALGEBRA | {"loop", "callback"}
_GIVEN_OPS = frozenset({"constant", "variable"})


@functools.lru_cache(maxsize=1024)
def looped_axes(shape: Shape) -> list[int]:
    """The axes that become loops, the rows' axis first. The others are unrolled."""
    long = [axis for axis, length in enumerate(shape) if length > SMALL]
    if not long and math.prod(shape) > _LARGEST_UNROLLED_ARRAY:
        return [next(axis for axis, length in enumerate(shape) if length > 1)]
    if (
        long
        and shape[long[0]] >= _FEWEST_ROWS_TO_UNROLL
        and math.prod(shape) <= shape[long[0]] * _LARGEST_UNROLLED_ROW
    ):
        return long[:1] + [axis for axis in long[1:] if shape[axis] > _LONGEST_UNROLLED_INNER_AXIS]
    return long


def row_axis(shape: Shape) -> int:
    return looped_axes(shape)[0]


def accumulates(node: Node) -> bool:
    """Whether the node is filled by a pass over its arguments, rather than entry by entry."""
    if node.op == "reduce":
        return any(axis in node.detail[1] for axis in looped_axes(node.args[0].shape)[:1])
    return node.op == "scatter_add" or (node.op == "concatenate" and node.size > SMALL)


def is_matrix_product(node: Node) -> bool:
    """Whether the node is a product of two roughly square matrices, which is taken whole."""
    if node.op != "reduce" or node.ndim != 2 or node.dtype is not float or node.detail[0] != "add":
        return False
    terms = node.args[0]
    if terms.op != "multiply" or terms.ndim != 3:
        return False
    (summed,), shortest = node.detail[1], min(terms.shape)
    absent = [[axis for axis in range(3) if (1, 1, 1, *arg.shape)[axis - 3] == 1] for arg in terms.args]
    return (
        sorted(absent) == [[axis] for axis in range(3) if axis != summed]
        and shortest >= _SHORTEST_PRODUCT_SIDE
        and max(terms.shape) <= _MOST_OBLONG_PRODUCT * shortest
    )


def _is_taken_whole(node: Node) -> bool:
    return node.op in WHOLE_ARRAY_OPS or is_matrix_product(node)


class Job(NamedTuple):
    """A pass over the entries of `sources`, for the sake of `node`. A plain store has `node` as its source."""

    node: Node
    sources: tuple[Node, ...]
    offset: int = 0  # of a concatenation's piece

    @property
    def domain(self) -> Shape:
        return common_shape(*(source.shape for source in self.sources))

    @property
    def rows(self) -> int:
        domain = self.domain
        return next((domain[axis] for axis in looped_axes(domain)), 1)


@dataclass
class Stage:
    """`nodes` are computed one by one, and then each list of `passes` in one loop.

    Of the arrays in `by_rows`, only the row that a loop has reached is stored, so that it stays in the cache.
    """

    nodes: list[Node] = field(default_factory=list)
    by_rows: list[Node] = field(default_factory=list)
    passes: dict[int, list[Job]] = field(default_factory=lambda: defaultdict(list))


# How a use indexes one axis: what the position depends on, and how often it is computed afresh.
type _Term = tuple[Hashable, int]
type _Use = tuple[_Term, ...]
_UNROLLED: _Term = (None, 1)


def schedule(roots: Sequence[Node]) -> list[Stage]:
    """The order of work that leaves every root stored."""
    ordered = ancestry(roots)
    ready: dict[Node, int] = {}
    for node in ordered:
        latest = max([ready[arg] for arg in node.args], default=0)
        ready[node] = latest + (_is_taken_whole(node) or accumulates(node))
    stages = [Stage() for _ in range(max(ready.values(), default=0) + 1)]
    wanted = set(roots).union(*(_stored_arguments(node) for node in ordered if _is_taken_whole(node)))
    uses: dict[Node, set[_Use]] = defaultdict(set)
    depths: dict[Node, int] = defaultdict(int)

    def add_pass(job: Job, stage: int) -> None:
        stages[stage].passes[job.rows].append(job)
        for source in job.sources:
            uses[source].add(_aligned(_whole(job.domain, job, (stage, job.rows)), source))

    for node in reversed(ordered):
        stage = ready[node]
        if node.op in _GIVEN_OPS:
            continue
        if _is_taken_whole(node) or node.op == "item":
            stages[stage].nodes.append(node)
            for arg in node.args[len(_stored_arguments(node)) :]:
                uses[arg].add(_whole(arg.shape, node, node))
        elif accumulates(node):
            for job in _passes_of(node):
                add_pass(job, stage - 1)
        elif node.size <= SMALL and all(arg.size <= SMALL for arg in node.args):
            stages[stage].nodes.append(node)
        else:
            own = {_whole(node.shape, node, node)}
            store = Job(node, (node,))
            if node.size > SMALL and node in wanted:
                uses[node].add(_whole(node.shape, store, (stage, store.rows)))
            fusible = node.size > SMALL and depths[node] <= _DEEPEST_FUSION
            stored = not fusible or _worth_storing(node, uses[node])
            if stored and fusible and node not in wanted and (rows := _common_rows(node, uses[node])):
                stages[stage].by_rows.append(node)
                uses[node] = {_whole(node.shape, node, rows[0])}
                depths[node] += 1  # for the calls that fill a row
            elif stored:
                stages[stage].nodes.append(node)
                uses[node], depths[node] = own, 0
            elif node in wanted:
                add_pass(store, stage)
            for arg in node.args:
                if arg.size > SMALL and arg.op not in _GIVEN_OPS:
                    uses[arg].update(_argument_use(node, arg, use) for use in uses[node])
                    depths[arg] = max(depths[arg], depths[node] + 1)
    for each in stages:
        each.nodes.reverse()
    return stages


def _stored_arguments(node: Node) -> tuple[Node, ...]:
    """Triangular algebra reads each entry of its last argument once, so that one can be computed as needed."""
    if node.op == "reduce":  # a matrix product reads through transposes
        return tuple(arg.args[0] if _only_moves(arg) else arg for arg in node.args[0].args)
    fused = node.op in _ALGEBRA and node.shape[0] > SMALL
    return node.args[:-1] if fused else node.args


def _only_moves(node: Node) -> bool:
    return node.op == "gather" and all(
        index.is_constant and index.size == max(index.shape, default=1) for index in node.args[1:]
    )


def _passes_of(node: Node) -> list[Job]:
    if node.op != "concatenate":
        return [Job(node, node.args)]
    starts = np.cumsum([0, *(piece.size for piece in node.args)]).tolist()
    return [Job(node, (piece,), start) for piece, start in zip(node.args, starts, strict=False)]


def _whole(domain: Shape, owner: Hashable, rows: Hashable) -> _Use:
    """The use that visits each entry of the domain once."""
    terms, count = [_UNROLLED] * len(domain), 1
    for rank, axis in enumerate(looped_axes(domain)):
        count *= domain[axis]
        terms[axis] = ((owner, axis) if rank else rows, count)
    return tuple(terms)


def _count(use: _Use) -> int:
    return max([count for _, count in use], default=1)


def _worth_storing(node: Node, uses: set[_Use]) -> bool:
    if node.op in ("gather", "broadcast"):
        return len(uses) > _MOST_RECOMPUTATIONS
    if any(_count(use) > node.size for use in uses):
        return True
    return len(uses) > (_MOST_RECOMPUTATIONS if node.size > _HUGE else 1)


def _common_rows(node: Node, uses: set[_Use]) -> _Term | None:
    """The one loop over its rows in which all of an array's uses lie, if there is such a loop."""
    axes = looped_axes(node.shape)
    if not axes or node.size > _LONGEST_KEPT_ROW * node.shape[axes[0]]:
        return None
    first, *others = {use[axes[0]] for use in uses}
    return first if not others and first[1] == node.shape[axes[0]] else None


def _aligned(use: _Use, arg: Node) -> _Use:
    """The use of an argument that is broadcast."""
    terms = use[len(use) - arg.ndim :]
    return tuple(term if length > 1 else _UNROLLED for term, length in zip(terms, arg.shape, strict=True))


def _argument_use(node: Node, arg: Node, use: _Use) -> _Use:
    if node.op == "reduce":
        kept, count, looped = iter(use), _count(use), looped_axes(arg.shape)
        terms: list[_Term] = []
        for axis, length in enumerate(arg.shape):
            if axis in node.detail[1] and axis in looped:
                count *= length
                terms.append(((node, axis, use), count))
            else:
                terms.append(_UNROLLED if axis in node.detail[1] else next(kept))
        return tuple(terms)
    if node.op == "gather" and arg is node.args[0]:
        terms = []
        for index, length in zip(node.args[1:], arg.shape, strict=True):
            copied, through = whole_axis(index, length, node.ndim), _aligned(use, index)
            unrolled = length <= SMALL and index.is_constant and _count(through) == 1
            term = use[copied] if copied is not None else ((index, through), _count(through))
            terms.append(_UNROLLED if unrolled else term)
        return tuple(terms)
    return _aligned(use, arg)
