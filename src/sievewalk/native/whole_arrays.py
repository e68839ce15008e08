"""Emitters for the ops that take and give whole arrays: loops and callbacks."""

import dataclasses
from collections.abc import Callable, Sequence

from sievewalk.graph import Node, loops
from sievewalk.graph.node import intern
from sievewalk.native.assembly import CodeBlock, Position, Value
from sievewalk.native.schedule import SMALL
from sievewalk.native.scope import Scope
from sievewalk.native.storage import Buffer, Registers, Storage


class _Carried:
    """One part of a loop's state. A large one alternates between two buffers, so that it is never copied."""

    def __init__(self, scope: Scope, node: Node, initial: Storage) -> None:
        self.cells = scope.cells(node.shape, node.dtype) if node.size <= SMALL else None
        if self.cells:
            scope.copy(initial, self.cells)
            return
        self.buffers = [scope.module.scratch(node.shape, node.dtype, scope.block) for _ in range(2)]
        self.pointers = [scope.code.cell(bytes, uniform=True) for _ in self.buffers]
        scope.copy(initial, self.buffers[0])
        for cell, buffer in zip(self.pointers, self.buffers, strict=True):
            cell.set(scope.block, buffer.pointer)

    def enter(self, block: CodeBlock) -> tuple[Storage, Buffer | None]:
        """The present value, and where the next one belongs."""
        if self.cells:
            return self.cells.settled(block), None
        present, following = (
            dataclasses.replace(self.buffers[0], pointer=cell.get(block), block=block)
            for cell in self.pointers
        )
        self.buffers = [present, following]
        return present, following

    def leave(self, scope: Scope, old: Storage, new: Storage, mask: Value | None) -> None:
        target = self.cells or self.buffers[1]
        if mask is None:
            scope.copy(new, target)
        else:
            scope.fill(target, lambda index: scope.code.select(mask, new.read(index), old.read(index)))
        if not self.cells:
            for cell, buffer in zip(self.pointers, self.buffers[::-1], strict=True):
                cell.set(scope.block, buffer.pointer)


def _loop(scope: Scope, node: Node, limit: Storage, *given: Storage) -> list[Storage]:
    body: loops.Body = node.detail
    code, count = scope.code, len(body.carried)
    bound = dict(zip(body.carried + body.captured, given, strict=True))
    # A masked loop may not run at all, so work on its state stays inside even if that state never changes.
    pairs = zip(body.carried, body.updates, strict=True)
    moving = [(old, new) for old, new in pairs if old is not new or (body.masked and old.size <= SMALL)]
    state = {old: _Carried(scope, old, bound[old]) for old, _ in moving}
    stacks = [
        scope.buffer(intern("item", (node,), (body.length, *output.shape), output.dtype, count + number))
        for number, output in enumerate(body.outputs)
    ]
    times = limit.read(())
    assert times.uniform, "a loop's limit must be the same for all chains"
    steps: Position = int(times.text) if times.is_literal else times
    with scope.module.temporary_scratch(), code.loop(scope.block, steps) as (block, counter):
        branch = body.masked and steps == 1
        if body.masked:  # its limit says nothing of how often it runs
            block.repeats = 1 if branch else scope.block.repeats
        inside = bound | {body.counter: Registers(code, (), [code.value(counter)])}
        destinations: dict[Node, Buffer] = {}
        for old, new in moving:
            inside[old], following = state[old].enter(block)
            if following and not body.masked:
                destinations[new] = following
        rows = []
        for output, stack in zip(body.outputs, stacks, strict=True):
            offset = code.weighted_sum(0, [output.size * code.lanes], [counter])
            rows.append(
                Buffer(code, output.shape, output.dtype, code.advance(stack.pointer, "i64", offset), block)
            )
        mask = scope.mask
        if body.masked:
            mask = code.binary("and", mask, inside[body.carried[0]].read(()))
            code.leave_unless(block, code.any_lane(mask), block, rare=branch)
        inner = type(scope)(
            scope.module, block, mask, inside, dict(zip(body.outputs, rows, strict=True)) | destinations
        )
        results = inner.run([*(new for _, new in moving), *body.outputs])
        for result, row in zip(results[len(moving) :], rows, strict=True):
            inner.copy(result, row)
        for (old, _), result in zip(moving, results, strict=False):
            state[old].leave(inner, inside[old], result, mask if body.masked else None)
    return [state[old].enter(scope.block)[0] if old in state else bound[old] for old in body.carried] + [
        stack.settled(scope.block) for stack in stacks
    ]


def _callback(scope: Scope, node: Node, enabled: Storage, *inputs: Storage) -> Sequence[Storage]:
    code = scope.code
    number, (status, flags, *buffers) = scope.module.add_callback(node, scope.block)
    wanted = code.binary("and", scope.mask, enabled.read(()))
    flags.set(scope.block, (), wanted)
    for source, buffer in zip(inputs, buffers, strict=False):
        scope.copy(source, buffer)
    # Python raises the status last, so that even an exception which ctypes swallows ends the program.
    status.set(scope.block, (), code.literal(False))
    scope.block.lines.append(f"call void %callback(i64 {number})")
    code.leave_unless(scope.block, code.any_lane(status.get(scope.block, ())), code.root)
    return buffers[len(inputs) :]


EMITTERS: dict[str, Callable[..., Sequence[Storage]]] = {"loop": _loop, "callback": _callback}
