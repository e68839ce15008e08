"""The emitter for a call. Its body becomes a routine, whose machine code all programs share."""

import functools
import hashlib
import weakref
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array, Node
from sievewalk.graph.loops import Body
from sievewalk.native.assembly import Value
from sievewalk.native.machine import Processor, Source
from sievewalk.native.module import Module
from sievewalk.native.scope import Scope
from sievewalk.native.storage import Buffer, Registers, Storage

compiled_lanes: weakref.WeakKeyDictionary[Body, int] = (
    weakref.WeakKeyDictionary()
)  # so that code can be reused


class _Routine(NamedTuple):
    """Takes the addresses of `table`, its scratch memory, the mask of lanes, each argument and each result."""

    source: Source
    table: Array  # the addresses of `data`
    data: list[Array]
    scratch_entries: int


class _RoutineModule(Module):
    """Its table of addresses is fixed, so scratch memory, which is each thread's own, comes apart."""

    def address(self, number: int) -> Value:
        return super().address(number - 1) if number else Value("%scratch", bytes, True, self.code.root)


@functools.lru_cache(maxsize=64)
def _routine(emitter: type[Scope], body: Body, lanes: int, target: Processor) -> _Routine:
    module, compiled_lanes[body] = _RoutineModule(lanes, target), lanes
    code, module.first_data = module.code, 1
    code.root.end = "finish"
    always = code.binary("icmp ne", module.address(0), Value("null", bytes, True, code.root))
    forms = [((), bool), *((each.shape, each.dtype) for each in (*body.captured, *body.outputs))]
    mask, *buffers = (
        Buffer(code, shape, dtype, Value(f"%x{at}", bytes, True, code.root), code.root)
        for at, (shape, dtype) in enumerate(forms)
    )
    given: dict[Node, Storage] = dict(zip(body.captured, buffers, strict=False))
    given[body.counter], targets = Registers(code, (), [code.literal(0)]), buffers[len(body.captured) :]
    scope = emitter(module, code.root, mask.read(()), given, dict(zip(body.outputs, targets, strict=True)))
    for result, buffer in zip(scope.run(body.outputs), targets, strict=True):
        scope.copy(result, buffer)
    code.cut_long_blocks(always)
    code.root.lines += ["br label %finish", "finish:", "ret void"]
    name = "subroutine." + hashlib.sha256(code.text("").encode()).hexdigest()[:16]
    parameters = ", ".join(["ptr %addresses, ptr %scratch", *(f"ptr %x{at}" for at in range(len(forms)))])
    data = [np.array(module.numbers), *module.data]
    table = np.array([each.ctypes.data for each in data], np.uintp)
    source = module.source(name, "void", parameters)._replace(mostly_loops=True)
    return _Routine(source, table, data, module.scratch_entries)


def emit_call(scope: Scope, node: Node) -> list[Storage]:
    module, code, block = scope.module, scope.code, scope.block
    routine = _routine(type(scope), node.detail, module.lanes, module.target)
    name = routine.source.name
    module.routines[name] = routine.source
    if not any(each is routine.table for each in module.data):
        module.data += [routine.table, *routine.data]  # which keeps the data alive too
    place = next(at for at, each in enumerate(module.data) if each is routine.table)

    def in_memory(source: Storage, like: Node) -> Buffer:
        if isinstance(source, Buffer):
            return source
        scope.copy(source, buffer := module.scratch(like.shape, like.dtype, block))
        return buffer

    results = [module.scratch((1, *each.shape), each.dtype, block) for each in node.detail.outputs]
    with module.temporary_scratch():
        (mask := module.scratch((), bool, block)).set(block, (), scope.mask)
        arguments = [in_memory(scope.storage(each), each) for each in node.args[1:]]
        buffers = [module.scratch((routine.scratch_entries,), int, block), mask, *arguments, *results]
        pointers = [module.address(module.first_data + 1 + place), *(each.pointer for each in buffers)]
        code.declarations[name] = f"declare void @{name}({', '.join(['ptr'] * len(pointers))})"
        block.lines.append(f"call void @{name}({', '.join(map(code.typed, pointers))})")
    return [*results]
