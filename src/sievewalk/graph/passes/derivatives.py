"""Gradients by reverse accumulation (Griewank and Walther 2008, "Evaluating Derivatives", chapter 3)."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from sievewalk.graph import arrays, calls, loops, ops
from sievewalk.graph.node import (
    Array,
    Node,
    Shape,
    ancestry,
    as_node,
    broadcast,
    compact,
    dependents,
    variable,
)
from sievewalk.graph.passes.partials import PARTIALS
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.values import SEVERAL_RESULTS, is_elementwise

# Gathers of up to this many entries are scattered back together: a Python loop makes thousands of them.
_SMALL_GATHER = 16
# A smaller relative gap would magnify the rounding in a difference of cotangents beyond a ten-thousandth.
_EQUAL_EIGENVALUES = 1e-12


class NotDifferentiableError(Exception):
    """The graph has an op whose derivative is unknown."""


def gradient(output: Node, inputs: Sequence[Node]) -> list[Node]:
    """The derivatives of the sum of the output's entries. An input may be any node, not just a variable."""
    return pull_back([(output, broadcast(1.0, output.shape))], inputs)


def pull_back(seeds: Sequence[tuple[Node, Node]], inputs: Sequence[Node]) -> list[Node]:
    """The inputs' cotangents, given pairs of an output and its cotangent."""
    sources = set(inputs)
    ordered = ancestry([output for output, _ in seeds], sources.__contains__)
    varying = dependents(filter(_has_derivative, ordered), sources)
    ledger = _Ledger()
    for output, cotangent in seeds:
        ledger.add(output, cotangent, has_zeros=not cotangent.is_filled_with(1))
    for node in reversed(ordered):
        if node in varying and node not in sources and node in ledger.reached:
            ledger.propagate(node, varying)
    return [ledger.total(node) for node in inputs]


def _has_derivative(node: Node) -> bool:
    is_held = node.op == "held" or (node.op == "where" and node.detail)
    return (node.dtype is float or node.op in SEVERAL_RESULTS) and not is_held


class _Ledger:
    """The contributions to each node's cotangent so far."""

    def __init__(self) -> None:
        self.reached: set[Node] = set()
        self.parts: dict[Node, list[Node]] = defaultdict(list)
        self.gathers: dict[Node, list[tuple[Node, Node]]] = defaultdict(list)
        self.items: dict[Node, dict[int, Node]] = defaultdict(dict)
        # Behind an unchosen branch the cotangent is zero, and must stay so even if a partial is NaN.
        self.with_zeros: set[Node] = set()

    def add(self, node: Node, cotangent: Node | None, *, has_zeros: bool) -> None:
        self.reached.add(node)
        if cotangent is not None:
            self.parts[node].append(cotangent)
        if has_zeros:
            self.with_zeros.add(node)

    def total(self, node: Node) -> Node:
        parts = list(self.parts[node])
        if uses := self.gathers[node]:
            indices = [
                arrays.flatten([broadcast(use.args[axis + 1], use.shape) for use, _ in uses])
                for axis in range(node.ndim)
            ]
            parts.append(arrays.scatter_add(arrays.flatten([each for _, each in uses]), indices, node.shape))
        return sum(parts, broadcast(0.0, node.shape))

    def propagate(self, node: Node, varying: set[Node]) -> None:
        has_zeros = node in self.with_zeros
        shares: Sequence[Node | None]
        if calls.is_call(node):
            shares = _through_call(node, self.items[node], varying)
        elif node.op == "loop":
            shares = _through_loop(node, self.items[node], varying)
        elif node.op == "item":
            self.items[node.args[0]][node.detail] = self.total(node)
            shares = [None]
        elif (
            node.op == "gather"
            and node.size <= _SMALL_GATHER
            and all(each.is_constant for each in node.args[1:])
        ):
            self.gathers[node.args[0]].append((node, self.total(node)))
            shares = [None]
        elif is_elementwise(node):
            shares = _through_elementwise(node, self.total(node), varying, has_zeros=has_zeros)
        elif node.op in _STRUCTURAL:
            shares = _STRUCTURAL[node.op](node, self.total(node), *node.args)
        else:
            raise NotDifferentiableError(node.op)
        has_zeros |= node.op in ("where", "maximum", "minimum", "logaddexp", "loop")
        has_zeros |= node.op == "gather" and node.size < node.args[0].size
        for arg, share in zip(node.args, shares, strict=False):
            if arg in varying:
                self.add(arg, share, has_zeros=has_zeros)


def _unbroadcast(cotangent: Node, shape: Shape) -> Node:
    padded = (1,) * (cotangent.ndim - len(shape)) + shape
    repeated = [axis for axis, length in enumerate(padded) if length < cotangent.shape[axis]]
    return cotangent if cotangent.shape == shape else arrays.reshape(arrays.total(cotangent, repeated), shape)


def partial_derivative(node: Node, position: int) -> Node:
    """The derivative of an elementwise node with respect to one of its arguments."""
    rules = PARTIALS.get(node.op, ())
    rule = rules[position] if rules else None
    if rule is None:
        raise NotDifferentiableError(node.op)
    return as_node(rule(node, *node.args))


def _through_elementwise(
    node: Node, cotangent: Node, varying: set[Node], *, has_zeros: bool
) -> list[Node | None]:
    def share(position: int) -> Node:
        if node.op == "where":
            return ops.where(node.args[0], *((cotangent, 0.0) if position == 1 else (0.0, cotangent)))
        slope = partial_derivative(node, position)
        if node.op in ("maximum", "minimum"):  # the cotangent may be infinite, as in sqrt(maximum(x, 0))
            return ops.where(slope > 0, cotangent, 0.0)
        if slope.is_filled_with(-1):
            return -cotangent
        if has_zeros and not (slope.is_constant and np.isfinite(slope.value).all()):
            if (
                node.op == "multiply"
                and node.ndim == 3
                and max(compact(cotangent).size, slope.size) < node.size
            ):
                return cotangent * ops.where(ops.isfinite(slope), slope, 0.0)  # still a matrix product
            return ops.where(ops.equal(cotangent, 0.0), 0.0, cotangent * slope)
        return cotangent * slope

    return [
        _unbroadcast(share(at), arg.shape) if arg in varying else None for at, arg in enumerate(node.args)
    ]


def _through_reduce(node: Node, cotangent: Node, source: Node) -> list[Node]:
    kind, axes = node.detail
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(source.shape))
    spread, result = broadcast(arrays.reshape(cotangent, kept), source.shape), arrays.reshape(node, kept)
    if kind == "add":
        return [spread]
    if kind == "add_logs":
        return [spread / source]
    if kind == "multiply":
        zero = ops.equal(source, 0.0)
        nonzero = ops.where(zero, 1.0, source)
        others = arrays.reduce(kind, nonzero, axes, keepdims=True) / nonzero
        # The product may have overflowed in a branch that was not chosen.
        vanishes = (arrays.total(zero, axes, keepdims=True) > zero) | ops.equal(spread, 0.0)
        return [ops.where(vanishes, 0.0, spread * others)]
    attained = ops.equal(source, result)
    return [ops.where(attained, spread / arrays.total(ops.cast(attained, float), axes, keepdims=True), 0.0)]


def _through_concatenate(node: Node, cotangent: Node, *pieces: Node) -> list[Node]:
    ends = np.cumsum([piece.size for piece in pieces])
    return [
        arrays.gather(cotangent, [np.arange(end - piece.size, end).reshape(piece.shape)])
        for end, piece in zip(ends, pieces, strict=True)
    ]


def _halved(size: int) -> Array:
    """Keeps a lower triangle, with half of the diagonal."""
    return np.tri(size) - np.eye(size) / 2


def _through_cholesky(factor: Node, cotangent: Node, matrix: Node) -> list[Node]:
    """Smith (1995), "Differentiation of the Cholesky algorithm"."""
    return [arrays.solve_symmetric(factor, cotangent) * _halved(factor.shape[0])]


def _through_solve_symmetric(solution: Node, cotangent: Node, lower: Node, right: Node) -> list[Node]:
    """By the factor's tangent: Murray (2016), "Differentiation of the Cholesky decomposition"."""
    size, once = lower.shape[0], arrays.solve_lower(lower, cotangent + arrays.transpose(cotangent))
    share = (lower * np.tri(size)) @ (arrays.solve_lower(lower, arrays.transpose(once)) * _halved(size))
    return [(solution @ share) * -np.tri(size), share]


def _through_eigh(both: Node, cotangent: Node, matrix: Node) -> list[Node]:
    """Giles (2008), "Collected matrix derivative results for forward and reverse mode algorithmic differentiation".

    Vectors whose eigenvalues are equal to within rounding are taken not to turn towards each other.
    """
    size, rows, values = matrix.shape[0], both[:-1], both[-1]
    gaps, turns = values[:, None] - values, cotangent[:-1] @ arrays.transpose(rows)
    rounding = np.finfo(float).eps * ops.maximum(abs(values[0]), abs(values[-1]))
    apart = abs(gaps) > _EQUAL_EIGENVALUES * (abs(values[:, None]) + abs(values)) + rounding
    inner = ops.where(apart, (turns - arrays.transpose(turns)) / gaps, np.eye(size) * (2 * cotangent[-1]))
    return [(arrays.transpose(rows) @ (inner @ rows)) * _halved(size)]


def _through_solve_lower(solution: Node, cotangent: Node, lower: Node, right: Node) -> list[Node]:
    share = arrays.solve_upper(arrays.transpose(lower), cotangent)
    return [(share @ arrays.transpose(solution)) * -np.tri(lower.shape[0]), share]


_STRUCTURAL: dict[str, Callable[..., list[Node]]] = {
    "broadcast": lambda node, cotangent, source: [_unbroadcast(cotangent, source.shape)],
    "gather": lambda node, cotangent, source, *indices: [
        arrays.scatter_add(cotangent, indices, source.shape)
    ],
    "scatter_add": lambda node, cotangent, values, *indices: [
        arrays.gather(cotangent, indices, values.shape)
    ],
    "concatenate": _through_concatenate,
    "reduce": _through_reduce,
    "cholesky": _through_cholesky,
    "solve_lower": _through_solve_lower,
    "solve_symmetric": _through_solve_symmetric,
    "eigh": _through_eigh,
}


def _through_call(node: Node, cotangents: dict[int, Node], varying: set[Node]) -> list[Node | None]:
    wanted = tuple(at for at, each in enumerate(node.args[1:]) if each in varying)
    seeds = {at: cotangents[at][0] for at in sorted(cotangents)}
    found = _pull_back_of(node.detail, wanted, tuple(seeds))(node.args[1:], list(seeds.values()))
    return [found.get(at - 1) for at in range(len(node.args))]


def _records_steps(body: loops.Body) -> bool:
    """Whether a derivative would go through the record of a loop of varying length."""
    inner = [node for node in ancestry(body.results, lambda each: each.op == "held") if node.op == "loop"]
    return bool(body.masked and body.outputs) or any(map(_records_steps, {node.detail for node in inner}))


@functools.lru_cache(maxsize=64)
def _pull_back_of(
    body: loops.Body, wanted: tuple[int, ...], seeded: tuple[int, ...]
) -> Callable[..., dict[int, Node]]:
    """The subroutine from the arguments, and some results' cotangents, to those of the wanted arguments."""
    if _records_steps(body):
        # Each step back would clear a cotangent as long as the most steps that there can be.
        raise NotDifferentiableError("the derivative of a solver")

    def shares(arguments: list[Node], seeds: list[Node]) -> dict[int, Node]:
        outputs = substitute(body.outputs, dict(zip(body.captured, arguments, strict=True)))
        pairs = [(outputs[at], seed) for at, seed in zip(seeded, seeds, strict=True)]
        return dict(zip(wanted, pull_back(pairs, [arguments[at] for at in wanted]), strict=True))

    return calls.subroutine(shares, list(body.captured), [body.outputs[at] for at in seeded])


def _through_loop(node: Node, cotangents: dict[int, Node], varying: set[Node]) -> list[Node | None]:
    """Run the loop again to record its states, then run backwards through them."""
    body: loops.Body = node.detail.renamed()
    if not node.args[0].is_constant or not (body.masked or node.args[0].is_filled_with(body.length)):
        raise NotDifferentiableError("a loop of unknown length")
    count = len(body.carried)
    initial, captured = list(node.args[1 : count + 1]), node.args[count + 1 :]
    wanted = [at for at, each in enumerate(captured) if each in varying]
    floats = [at for at, each in enumerate(initial) if each.dtype is float]

    def inside(nodes: Sequence[Node], counter: Node, state: Sequence[Node]) -> list[Node]:
        return substitute(nodes, dict(zip(body.placeholders, [counter, *state, *captured], strict=True)))

    def forwards(at: Node, old: tuple[list[Node], Node]) -> tuple[tuple[list[Node], Node], list[Node]]:
        return (inside(body.updates, at, old[0]), at + 1), old[0]

    if body.masked:
        (_, taken), history = loops.scan_while(forwards, (initial, as_node(0)), node.args[0], body.turns)
    else:
        history = loops.scan(
            lambda at, state: (inside(body.updates, at, state), state), initial, body.length
        )[1]
        taken = as_node(body.length)
    later = [variable(initial[at].shape) for at in floats]
    seeds = [(body.updates[at], each) for at, each in zip(floats, later, strict=True)]
    seeds += [(body.results[at], each[body.counter]) for at, each in cotangents.items() if at >= count]
    shares = pull_back(seeds, [*(body.carried[at] for at in floats), *(body.captured[at] for at in wanted)])
    # A step that reads a few entries of a long array must not add a whole array to its cotangent.
    deferred: dict[int, list[Node]] = {}
    for at in () if body.masked else range(len(floats), len(shares)):
        shares[at], deferred[at] = _without_small_scatters(shares[at])
    needed = list(dict.fromkeys(arg for each in deferred.values() for part in each for arg in part.args))
    recorded = [each for each in needed if not each.is_constant and each is not body.counter]

    def backwards(counter: Node, sums: list[Node]) -> tuple[list[Node], list[Node]]:
        step = taken - 1 - counter
        found = inside([*shares, *recorded], step, [stack[step] for stack in history])
        found = substitute(found, dict(zip(later, sums, strict=False)))
        new = [found[at] if at < len(floats) else old + found[at] for at, old in enumerate(sums)]
        return new, found[len(sums) :]

    start = [cotangents.get(at, broadcast(0.0, initial[at].shape)) for at in floats]
    start += [broadcast(0.0, captured[at].shape) for at in wanted]
    if body.masked:  # each chain goes back from its own last step

        def flagged(
            counter: Node, old: tuple[Node, list[Node]]
        ) -> tuple[tuple[Node, list[Node]], list[Node]]:
            return (counter + 1 < taken, backwards(counter, old[1])[0]), []

        (_, totals), stacks = loops.scan_while(flagged, (taken > 0, start), node.args[0], body.turns)
    else:
        totals, stacks = loops.scan(backwards, start, body.length)
    by_step = {each: stack[::-1] for each, stack in zip(recorded, stacks, strict=True)}
    by_step[body.counter] = as_node(np.arange(body.length))
    for at, scatters in deferred.items():
        totals[at] = sum((_scatter_of_all_steps(each, by_step) for each in scatters), totals[at])
    positions = [at + 1 for at in floats] + [at + count + 1 for at in wanted]
    by_position = dict(zip(positions, totals, strict=True))
    return [by_position.get(position) for position in range(len(node.args))]


def _without_small_scatters(total: Node) -> tuple[Node, list[Node]]:
    """The rest of a sum, and those of its parts that scatter a few entries over a much larger array."""
    rest, scatters, pending, opened = broadcast(0.0, total.shape), [], [total], set()
    while pending:
        part = pending.pop()
        if part.op == "add" and part.shape == total.shape and part not in opened:
            opened.add(part)
            pending += part.args
        elif part.op == "scatter_add" and part.shape == total.shape and 4 * part.args[0].size < part.size:
            scatters.append(part)
        else:
            rest = rest + part
    return rest if scatters else total, scatters


def _scatter_of_all_steps(scatter: Node, by_step: dict[Node, Node]) -> Node:
    def stacked(arg: Node) -> Node:
        padded = (1,) * (scatter.args[0].ndim - arg.ndim) + arg.shape
        return arrays.reshape(by_step[arg], (by_step[arg].shape[0], *padded)) if arg in by_step else arg

    values, *indices = map(stacked, scatter.args)
    steps = next(iter(by_step.values())).shape[0]
    return arrays.scatter_add(broadcast(values, (steps, *scatter.args[0].shape)), indices, scatter.shape)
