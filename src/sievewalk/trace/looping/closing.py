"""Joins the paths through one turn, and those that follow the loop, by a loop of the graph."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sievewalk.graph import Node, arrays, constant, loops, ops, variable
from sievewalk.graph.node import ancestry, dependents
from sievewalk.graph.passes.filling import MOST_WRITES, without_filled_arrays
from sievewalk.graph.passes.fission import Recurrence, needed, split_loop
from sievewalk.graph.passes.tabulate import TooManyValuesError
from sievewalk.graph.passes.work import work
from sievewalk.graph.rewrite import substitute
from sievewalk.trace.looping.plans import Mode, Revised
from sievewalk.trace.looping.turn import TOO_LARGE, Turn
from sievewalk.trace.outcomes import Branch, Outcome, Tree, merged, nodes_of, pruned, substituted, test_of
from sievewalk.trace.session import MOST_TURNS, refuse

# A gradient sets aside room for the state at each turn, and a second derivative goes over all that room in each
# turn. So a loop of varying length runs in rounds, whose turns are recomputed (Griewank 1992, on checkpoints).
_ROUND, _LEAST_ROUNDS, _MOST_ROUNDS = 40, 25, 250
_HISTORY = 2**20  # numbers in the states of all rounds
_EXPECTED_TURNS, _MANY_UNITS = 10, 16
_MOST_UNROLLED, _MOST_LOOPS = 200, 64  # turns of an inner loop, and copies of one, that may keep units apart
_MOST_COPIED = 2**20  # entries, over all turns, of arrays that are carried whole although few entries change


class _State(NamedTuple):
    runs: Node
    has_left: Node
    turn: Node
    values: list[Node]
    saved: list[Node]


def close(turn: Turn, body: Tree, after: Tree | None) -> Tree:
    """`body` has the paths that start a turn, and `after` those on which a `for` loop has run out."""

    def comes_back(outcome: Outcome) -> bool:
        return outcome.back_to is turn.marker

    goes_on = test_of(body, comes_back)
    again, exits = pruned(body, comes_back), pruned(body, lambda outcome: not comes_back(outcome))
    updates = list(turn.initial) if again is None else merged(again, turn.line).values or []
    loop = Recurrence(
        turn.counter, turn.length or 0, turn.initial, dict(zip(turn.initial, updates, strict=True))
    )
    own = {turn.counter, *turn.initial}
    ordered = ancestry([goes_on, *updates])
    _check(turn, loop.updates, ordered, own)
    counted = dependents(ordered, [turn.counter])
    reads_rows = any(
        node.op in ("gather", "scatter_add") and not counted.isdisjoint(node.args[1:]) for node in ordered
    )
    used = set(ancestry(nodes_of(exits) + nodes_of(after)))
    if any(
        node.op in ("fmod", "floor", "to_int")
        for node in dependents(ancestry([*ordered, *used]), turn.large_integers)
    ):
        refuse(TOO_LARGE, where=turn.line)
    if turn.length is None or (exits is not None and not reads_rows):
        stopped, last, limit = _until_exit(turn, loop, goes_on, used)
        if turn.length is None and _is_known_to_go_on(turn, loop, goes_on):
            refuse("a `while` loop counts through too many turns; write it with `for`", where=turn.line)
        if turn.length is None or limit < turn.length:
            message = f"{turn.line}: the loop has not ended after {limit:,} turns"
            after = Outcome(None, endless={message: constant(True)})
    else:
        stopped, last = _over_rows(
            turn, loop, goes_on, used, freezes=not own.isdisjoint(ancestry(nodes_of(exits)))
        )
    assert after is not None
    _relabel(turn, lambda nodes: substitute(nodes, last), set(last))
    return substituted(after if exits is None else Branch(stopped, exits, after), last)


def _decline(turn: Turn) -> None:
    if turn.plan.mode is not Mode.FORCED:
        turn.plan.mode = Mode.DECLINED
        raise Revised


def _check(turn: Turn, updates: Mapping[Node, Node], ordered: list[Node], own: set[Node]) -> None:
    inputs = ancestry([*ordered, *turn.initial.values()])
    if not any(node.op == "variable" and node not in own for node in inputs):
        _decline(turn)  # its results are data, which NumPy itself can work on
    integers = [node for node in ordered if node.dtype is int]
    if any(node.op == "left_shift" for node in integers):
        refuse("a loop shifts bits, which may overflow", where=turn.line)
    whole = {old: new for old, new in updates.items() if old.dtype is int and not old.shape}
    for old, new in whole.items():
        cycle = [each for each in needed(whole, [new]) if old in needed(whole, [whole[each]])]
        growing = dependents(integers, cycle)
        for node in growing.intersection(ancestry([new])):
            if node.op == "multiply" or (node.op in ("add", "subtract") and growing.issuperset(node.args)):
                if turn.length is not None:
                    _decline(turn)
                turn.carry_as_float(old)  # such as a factorial, as Python's integers do not overflow


def _until_exit(
    turn: Turn, loop: Recurrence, goes_on: Node, used: set[Node]
) -> tuple[Node, dict[Node, Node], int]:
    """A loop that ends as soon as all chains have left it. Returns whether a chain did, its state, and the limit."""
    carried = needed(loop.updates, [goes_on, *used])
    size = sum(each.size for each in carried)
    limit = _ROUND * max(min(_HISTORY // max(size, 1), _MOST_ROUNDS), _LEAST_ROUNDS)
    limit = min(turn.length or limit, limit)
    updates = [loop.updates[each] for each in carried]
    tests_first = turn.length is None and 2 * work([goes_on]) < work([goes_on, *updates])

    def inside(nodes: Sequence[Node], counter: Node, state: Sequence[Node]) -> list[Node]:
        return substitute(nodes, dict(zip([turn.counter, *carried], [counter, *state], strict=True)))

    # A tolerance that rounding cannot reach, or a NaN, soon makes the state repeat itself. Brent's method (1980,
    # "An improved Monte Carlo factorization algorithm") sees that, by saving it at turns that are powers of two.
    deciding = [carried.index(each) for each in needed(loop.updates, [goes_on])]
    if turn.length == limit or turn.counter in ancestry([goes_on, *(updates[at] for at in deciding)]):
        deciding = []

    def bits(state: Sequence[Node]) -> list[Node]:
        return [ops.float_bits(state[at]) if state[at].dtype is float else state[at] for at in deciding]

    def step(_: Node, old: _State) -> tuple[_State, None]:
        counter = old.turn + 1
        going, *new = inside([goes_on, *updates], counter, old.values)
        same = [arrays.all_true(ops.equal(*pair)) for pair in zip(bits(new), old.saved, strict=True)]
        repeats = functools.reduce(operator.and_, same) if same else constant(False)
        saves = ops.equal(counter & (counter + 1), 0)
        saved = [ops.where(saves, *pair) for pair in zip(bits(new), old.saved, strict=True)]
        if tests_first:  # so the turn that would only find that the loop is over need not run
            going = inside([goes_on], counter, new)[0]
        else:
            new = [ops.where(going, *pair) for pair in zip(new, old.values, strict=True)]
        return _State(going & ~repeats & (counter + 1 < limit), ~going, counter, new, saved), None

    first = [loop.initial[each] for each in carried]
    starts = turn.reached & (inside([goes_on], constant(0), first)[0] if tests_first else True)
    state = _State(starts, ~starts, constant(-1), first, bits(first))

    def one_round(_: Node | None, old: _State) -> tuple[_State, None]:
        return loops.scan_while(step, old, limit if is_short else _ROUND, min(_EXPECTED_TURNS, limit))

    is_short = limit <= 3 * _ROUND
    state = (
        one_round(None, state) if is_short else loops.scan_while(one_round, state, -(-limit // _ROUND), 1)
    )[0]
    return (
        state.has_left,
        dict(zip([turn.counter, *carried], [state.turn, *state.values], strict=True)),
        limit,
    )


def _is_known_to_go_on(turn: Turn, loop: Recurrence, goes_on: Node) -> bool:
    """Whether the loop passes its limit by a test that no parameter enters."""
    deciding = needed(loop.updates, [goes_on])
    inputs = ancestry([goes_on, *(part[each] for part in (loop.initial, loop.updates) for each in deciding)])
    if any(node.op == "variable" and node not in deciding for node in inputs):
        return False
    has_left = _until_exit(turn, loop, goes_on, set())[0]
    return substitute([has_left], {turn.reached: constant(True)})[0].is_filled_with(False)


def _over_rows(
    turn: Turn, loop: Recurrence, goes_on: Node, used: set[Node], *, freezes: bool
) -> tuple[Node, dict[Node, Node]]:
    """A loop that takes all its turns. If it `freezes`, a chain that has left it keeps the state that it had then."""
    if loop.length > MOST_TURNS:
        refuse(f"a loop takes over {MOST_TURNS:,} turns; use whole arrays", where=turn.line)
    stopped, taken = variable((), bool), variable((), int)
    updates, initial = dict(loop.updates), {**loop.initial} | {stopped: constant(False), taken: constant(0)}
    if freezes:
        updates = {
            old: ops.where(~stopped & goes_on, new, old)
            for old, new in (updates | {taken: taken + 1}).items()
        }
    updates[stopped] = stopped | ~goes_on
    wanted = [each for each in updates if each in used or each is stopped or each is taken]
    updates = {each: updates[each] for each in needed(updates, wanted)}
    whole = loop._replace(initial=initial, updates=updates)
    rest, outputs, assemble = without_filled_arrays(whole)
    for old, new in rest.updates.items():
        is_filled = any(each.op == "scatter_add" and each.shape == old.shape for each in ancestry([new]))
        repeats = loop.length * math.prod(each.length or 1 for each in turn.around)
        if is_filled and old.size > 64 and old.size * repeats > _MOST_COPIED:
            # With only one of two nested loops rolled, the positions depend on a single counter.
            _decline(turn.around[-1] if turn.around and loop.length > MOST_WRITES else turn)
    split = split_loop(rest, outputs, [each for each in wanted if each in rest.updates])
    sizes = {
        node.size for node in ancestry(updates.values()) if node.op == "variable" and node not in initial
    }
    if split.is_only_repeated and max(sizes, default=0) >= loop.length:
        _keep_units_apart(turn, loop.length)
    if loop.length <= _MOST_UNROLLED and any(
        each.size >= _MANY_UNITS and each.size in sizes and each in needed(updates, [new])
        for each, new in updates.items()
        if each in rest.updates
    ):
        _decline(turn)  # each entry of the state may be a unit with a parameter of its own
    _relabel(turn, split.tabulated, split.tabled)
    last = split.last | assemble(split.stacks)
    return last[stopped], last | ({turn.counter: last[taken]} if freezes else {})


def _keep_units_apart(turn: Turn, length: int) -> None:
    """Each turn may have parameters of its own, which a loop of the graph would hide.

    If loops inside it are unrolled, it becomes whole-array operations. Or else it is unrolled itself.
    """
    for plan, turns in turn.plan.inner.items():
        if plan.mode is Mode.ROLLED and turns is not None and turns <= min(2 * length, _MOST_UNROLLED):
            plan.mode = Mode.DECLINED
            raise Revised
    if length <= _MOST_LOOPS or not turn.plan.inner:
        _decline(turn)


def _relabel(turn: Turn, change: Callable[[list[Node]], list[Node]], replaced: set[Node]) -> None:
    """Carry the names of densities over to the nodes that replace them."""
    densities = turn.path.session.densities
    ordered = ancestry(densities)
    changing = dependents(ordered, replaced) - dependents(ordered, {turn.counter, *turn.initial} - replaced)
    for node in [each for each in densities if each in changing]:
        with contextlib.suppress(TooManyValuesError):
            new, variate = change([node, densities[node].variate])
            densities[new] = densities[node]._replace(variate=variate)
