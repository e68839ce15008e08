"""A graph as a table of plain values, which can be compared or sent to another process however deep it is."""

import hashlib
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sievewalk.graph.loops import Body, Callback
from sievewalk.graph.node import Array, Node, Shape, constant, intern, variable, without_repeats

Attachment = Node | Callback  # what is too large for the table, or has no plain form
_MOST_INLINE_BYTES = 1024
_data_digests: weakref.WeakKeyDictionary[Node, str] = weakref.WeakKeyDictionary()


class Row(NamedTuple):
    """A node, with the numbers of rows in place of other nodes."""

    op: str
    args: tuple[int, ...]
    shape: Shape
    dtype: type
    detail: Any


@dataclass(frozen=True)
class Flat:
    """Variables lose their names, and are told apart by their rows."""

    rows: list[Row]
    roots: list[int]

    @property
    def digest(self) -> str:
        """Alike in any process for the same graph and data. It cannot see what a callback does."""
        return hashlib.sha256(repr((list(map(tuple, self.rows)), self.roots)).encode()).hexdigest()

    def rebuild(self, attachments: Mapping[str, Any]) -> list[Node]:
        nodes: list[Node] = []
        for op, args, shape, dtype, detail in self.rows:
            if op == "variable":
                nodes.append(variable(shape, dtype))
            elif op == "constant" and isinstance(detail, str):
                nodes.append(attachments[detail])
            elif op == "constant":
                core: Array = np.frombuffer(detail[1], dtype).reshape(detail[0])
                nodes.append(constant(np.broadcast_to(core, shape)))
            else:
                if op == "loop":
                    (counter,), carried, captured, updates, outputs = (
                        tuple(nodes[at] for at in group) for group in detail[0]
                    )
                    detail = Body(counter, carried, captured, updates, outputs, *detail[1:])
                elif op == "callback":
                    detail = attachments[detail]
                nodes.append(intern(op, tuple(nodes[at] for at in args), shape, dtype, detail))
        return [nodes[at] for at in self.roots]


def flatten(roots: Sequence[Node]) -> tuple[Flat, dict[str, Attachment]]:
    """The table, and what it refers to by name: large data by their digest, and callbacks in order."""
    numbers: dict[Node, int] = {}
    rows: list[Row] = []
    attachments: dict[str, Attachment] = {}
    callbacks: dict[Callback, str] = {}
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        if node in numbers:
            continue
        inner = [each for group in _groups(node.detail) for each in group] if node.op == "loop" else []
        if unseen := [each for each in (*node.args, *inner) if each not in numbers]:
            pending += [node, *reversed(unseen)]
            continue
        detail = None if node.op == "variable" else node.detail
        if node.is_constant and (core := without_repeats(node.value)).nbytes <= _MOST_INLINE_BYTES:
            detail = (core.shape, core.tobytes())
        elif node.is_constant:
            attachments[detail := _data_digest(node)] = node
        elif node.op == "callback":
            detail = callbacks.setdefault(node.detail, f"callback {len(callbacks)}")
            attachments[detail] = node.detail
        elif node.op == "loop":
            groups = [[numbers[each] for each in group] for group in _groups(node.detail)]
            detail = (groups, node.detail.length, node.detail.masked, node.detail.turns)
        numbers[node] = len(rows)
        args, shape = tuple(numbers[arg] for arg in node.args), tuple(map(int, node.shape))
        rows.append(Row(node.op, args, shape, node.dtype, detail))
    return Flat(rows, [numbers[root] for root in roots]), attachments


def _groups(body: Body) -> list[tuple[Node, ...]]:
    return [(body.counter,), body.carried, body.captured, body.updates, body.outputs]


def _data_digest(node: Node) -> str:
    if node not in _data_digests:
        core = without_repeats(node.value)
        digest = hashlib.sha256(repr((node.shape, core.shape, core.dtype.str)).encode())
        # In C order whatever the layout, and without a copy of the whole.
        for part in np.nditer(core, ["external_loop", "buffered"], order="C", buffersize=2**16):
            digest.update(np.ascontiguousarray(part).data)
        _data_digests[node] = digest.hexdigest()
    return _data_digests[node]
