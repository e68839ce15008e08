"""One turn of a rolled loop: placeholders for the state at its head, and the state when it comes back there."""

from typing import Any, NoReturn

from sievewalk.graph import Node, constant, ops, trees, variable
from sievewalk.graph.node import broadcast
from sievewalk.trace.looping.iterables import Rows, check_copies, form_of
from sievewalk.trace.looping.lists import Growing
from sievewalk.trace.looping.places import ABSENT, Snapshot
from sievewalk.trace.looping.plans import Abandoned, Key, Plan, Revised
from sievewalk.trace.session import Path, refuse, users_line
from sievewalk.trace.traced import Traced, node_of

_MOST_PEELED, _MOST_REVISIONS = 2, 24
TOO_LARGE = "a loop needs integers that may not fit in 64 bits"
BUILT: Key = ("other", 0)  # the list of a comprehension


def start_again(path: Path) -> NoReturn:
    path.is_revised = True
    raise Abandoned


def appended(before: Snapshot) -> dict[Key, tuple[int, Any]]:
    """For each list that has grown since the snapshot, by how many entries, and zeros like the last."""
    return {
        key: (len(holder) - len(members), _blank(holder[-1], 0.0))
        for key, (holder, members) in before.holders.items()
        if type(holder) is list and len(holder) > len(members)
    }


def _blank(value: Any, number: float) -> Any:
    if form_of(value) is None:
        refuse(f"a loop keeps a {type(value).__name__} from one turn to the next; keep numbers or arrays")
    nodes = map(node_of, trees.leaves(value))
    return trees.refill(
        value, [Traced(broadcast(number if n.dtype is float else n.dtype(), n.shape)) for n in nodes]
    )


def _mutable_parts(value: Any) -> list[Any]:
    """The memory of the arrays in a value, and its lists and dicts."""
    if isinstance(value, Traced):
        return [value.store.root] if value.shape else []
    if not isinstance(value, tuple | list | dict):
        return []
    inner = [
        part
        for each in (value.values() if isinstance(value, dict) else value)
        for part in _mutable_parts(each)
    ]
    return inner if isinstance(value, tuple) else [value, *inner]


class Turn:
    """Making one replaces the state. `initial` maps each placeholder to the value that it replaced."""

    def __init__(self, path: Path, plan: Plan, rows: Rows | None, built: list[Any] | None) -> None:
        self.path, self.plan, self.line, self.built = path, plan, users_line(), built
        self.length = None if rows is None else rows.length - plan.peeled
        self._name = (path.exploration, len(path.decided), self.length)
        self.marker = variable((), bool, (self._name, "goes on"))
        self.counter = variable((), int, (self._name, "counter"))
        self.reached = constant(True)  # whether a chain comes this way at all
        for condition, way in path.decided.items():
            self.reached &= constant(True) if condition in path.turns else condition if way else ~condition
        self.is_over = False
        self.initial: dict[Node, Node] = {}
        path.session.ranges[self.counter] = (0, float("inf") if self.length is None else self.length - 1)
        self.around = [each for each in path.turns.values() if each.length is not None and not each.is_over]
        for each in self.around:
            each.plan.inner[plan] = self.length
        path.turns[self.marker] = self
        self._before = before = Snapshot(built, *(rows.sources if rows else ()))
        self._lists = {key: self._growing(key, *each) for key, each in (plan.appended or {}).items()}
        changed = sorted(
            (key for key in plan.changed if key[-1] is not None and key[:-1] in before.holders), key=repr
        )
        self._outermost = [key for key in changed if all(key[:at] not in changed for at in range(len(key)))]
        self._firsts = {key: self._replace(key) for key in self._outermost}
        self._stores = [store for store, key in before.stores.items() if (*key, None) in plan.changed]
        for store in self._stores:
            store.write(None, self._placeholder(store.whole()))
        path.frozen.update(store for store, key in before.stores.items() if (*key, None) in plan.shared)
        self._writes = {store: store.writes for store in before.stores}
        if plan.has_faults:
            path.fault = self._placeholder(path.fault)
        self._fault = path.fault
        self.row = rows.row(self.counter + plan.peeled) if rows else None
        path.entering = None

    def _placeholder(self, first: Node) -> Node:
        placeholder = variable(first.shape, first.dtype, (self._name, len(self.initial)))
        self.initial[placeholder] = first
        return placeholder

    def _growing(self, key: Key, each_turn: int, entry: Any) -> Growing:
        if key not in self._before.holders or self.length is None:
            refuse("a `while` loop appends to a list")
        real = self._before.holders[key][0]
        growing = Growing(real, each_turn, entry, self.counter, self.length)
        growing.buffers = [self._placeholder(each) for each in growing.buffers]
        for place in self._before.references[id(real)] if key != BUILT else ():
            self._before.assign(place, growing)
        return growing

    def _replace(self, key: Key) -> tuple[Any, list[Node], list[Any]]:
        """Put placeholders in a place. Returns the form of its value, the placeholders, and their memory."""
        value = self._before.value(key)
        value = self.plan.unbound.get(key) if value is ABSENT else value
        if form_of(value) is None:
            self._peel(key)
        placeholders = []
        for number, leaf in enumerate(trees.leaves(value)):
            if type(leaf) is int and abs(leaf) > 2**53:
                refuse(TOO_LARGE)
            first = node_of(leaf)
            placeholders.append(
                self._placeholder(ops.cast(first, float) if (key, number) in self.plan.floats else first)
            )
        new = trees.refill(value, map(Traced, placeholders))
        self._before.assign(key, new)
        old_parts = _mutable_parts(value)
        if key in self.plan.shared or any(len(self._before.references[id(each)]) > 1 for each in old_parts):
            self._freeze([*old_parts, *_mutable_parts(new)])
        return form_of(new), placeholders, _mutable_parts(new)

    def _freeze(self, parts: list[Any]) -> None:
        if any(isinstance(each, list | dict) for each in parts):
            refuse("a loop passes a list or a dict from one name to another; use a tuple or an array")
        self.path.frozen.update(parts)

    def _revise(self) -> NoReturn:
        self.plan.revisions += 1
        if self.plan.revisions > _MOST_REVISIONS:
            refuse("a loop changes other things in each turn", where=self.line)
        start_again(self.path)

    def _peel(self, key: Key) -> NoReturn:
        if self.plan.peeled == _MOST_PEELED:
            refuse(
                f"{key[-1]!r} must stay a number, or an array of one shape, from one turn of the loop to the next;"
                " use real numbers for None, text or a complex value",
                where=self.line,
            )
        self.plan.peeled += 1
        self.plan.changed, self.plan.shared, self.plan.appended = set(), set(), None
        self._revise()

    def come_back(self) -> NoReturn:
        """End the path with the next state, unless the turn has changed more than was planned."""
        before, plan, path = self._before, self.plan, self.path
        if self.built is not None and BUILT in self._lists:
            count = len(before.holders[BUILT][1])
            self._lists[BUILT].extend(self.built[count:])
            del self.built[count:]
        check_copies(path)
        written = [store for store, count in self._writes.items() if store.writes != count]
        if not path.frozen.isdisjoint(written):
            refuse(
                "a loop writes to an array that it also keeps under another name; copy it", where=self.line
            )
        changes = {(*before.stores[store], None) for store in written} - plan.changed
        has_read = False
        for key in before.changes():
            if before.is_first_read(key):
                has_read |= not before.is_inert(key)
            elif key not in self._firsts:
                changes.add(key)
                if before.value(key) is ABSENT:
                    if len(key) > 2:
                        self._peel(key)
                    plan.unbound[key] = _blank(before.present_value(key), float("nan"))
        has_faults = path.fault is not self._fault
        if changes or has_read or has_faults > plan.has_faults:
            plan.changed |= changes
            plan.has_faults |= has_faults
            self._revise()
        updates = [buffer for each in self._lists.values() for buffer in each.end_turn()]
        updates += [node for key in self._firsts for node in self._next_values(key)]
        updates += [store.whole() for store in self._stores]
        self._check_sharing()
        if path.doubt:
            refuse(path.doubt, where=self.line)
        path.ended = self.marker, [*updates, *[path.fault] * plan.has_faults]
        raise Abandoned

    def _next_values(self, key: Key) -> list[Node]:
        value, (form, placeholders, _) = self._before.present_value(key), self._firsts[key]
        if form_of(value) != form:
            self._peel(key)
        nodes = [node_of(each) for each in trees.leaves(value)]
        for number, (old, new) in enumerate(zip(placeholders, nodes, strict=True)):
            if old.dtype is not new.dtype and (old.shape or bool in (old.dtype, new.dtype)):
                self._peel(key)
            if old.dtype is int and new.dtype is float:
                self.plan.floats.add((key, number))
                self._revise()
        return [ops.cast(new, old.dtype) for old, new in zip(placeholders, nodes, strict=True)]

    def _check_sharing(self) -> None:
        """A placeholder is a copy, so an array that is carried under two names must never be written to."""
        if not any(parts for _, _, parts in self._firsts.values()):
            return
        now, shared = Snapshot(), set[Key]()
        for key in self._firsts:
            for part in _mutable_parts(self._before.present_value(key)):
                givers = [
                    other
                    for other, (_, _, parts) in self._firsts.items()
                    if any(part is each for each in parts)
                ]
                older = self._before.references.get(id(part))
                is_frozen = not isinstance(part, list | dict) and part in self.path.frozen
                if older or is_frozen or len(now.references[id(part)]) > 1 or givers not in ([], [key]):
                    shared |= {key, *givers, *[(*each, None) for each in (older or [])[:1]]}
        if not shared <= self.plan.shared:
            self.plan.shared |= shared
            self._revise()

    @property
    def large_integers(self) -> list[Node]:
        return [node for node, leaf in self._leaves().items() if leaf in self.plan.large]

    def carry_as_float(self, placeholder: Node) -> NoReturn:
        for each in self.plan.floats, self.plan.large:
            each.add(self._leaves()[placeholder])
        raise Revised

    def _leaves(self) -> dict[Node, Key]:
        return {
            node: (key, at) for key, (_, nodes, _) in self._firsts.items() for at, node in enumerate(nodes)
        }

    def finish(self) -> None:
        """After the last turn of a `for` loop, give the user's lists back, with their new entries."""
        self.is_over = True
        for key, growing in self._lists.items():
            real = self._before.holders[key][0]
            real.extend(growing.all_added())
            for place in self._before.references[id(real)] if key != BUILT else ():
                self._before.assign(place, real)
