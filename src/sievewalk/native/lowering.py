"""Turns a graph into instructions, in the order that `schedule` gives.

A program's entry point is `run(addresses, count, callback)`. `addresses` lists the scratch memory, the inputs,
the outputs and the constants. It runs `count` chains, one group of lanes after another, and returns the bytes
in its own stack frame.
"""

import itertools
from collections.abc import Collection, Sequence

from sievewalk.graph import Node
from sievewalk.graph.calls import is_call
from sievewalk.native import eigen, sparse, subroutines, tiles, triangular, whole_arrays
from sievewalk.native.assembly import CodeBlock, Value
from sievewalk.native.batching import batches
from sievewalk.native.machine import Source
from sievewalk.native.module import Module
from sievewalk.native.schedule import (
    SMALL,
    WHOLE_ARRAY_OPS,
    Job,
    accumulates,
    is_matrix_product,
    looped_axes,
    schedule,
)
from sievewalk.native.scope import Scope, identity_of
from sievewalk.native.storage import Buffer, Cells, Registers, Shared, Storage, row_major_strides

_ALGEBRA = triangular.EMITTERS | sparse.EMITTERS | {"eigh": eigen.eigh}


class Lowering(Scope):
    """Hands each stored node, and each pass over rows, to its emitter."""

    def run(self, roots: Sequence[Node]) -> list[Storage]:
        for stage in schedule(roots):
            self._rows |= {node: {} for node in stage.by_rows}
            for first, *others in batches(stage.nodes, self.stored):
                if others:
                    self._run_passes([[Job(node, (node,)) for node in (first, *others)]])
                else:
                    self._store(first)
            self._run_passes(list(stage.passes.values()))
        return [self.storage(root) for root in roots]

    def _store(self, node: Node) -> None:
        if node.op in _ALGEBRA:
            self.stored[node] = _ALGEBRA[node.op](self, node)
        elif is_call(node):
            self._results[node] = subroutines.emit_call(self, node)
        elif is_matrix_product(node):
            self.stored[node] = tiles.matrix_product(self, node)
        elif node.op in WHOLE_ARRAY_OPS:
            self._results[node] = whole_arrays.EMITTERS[node.op](self, node, *map(self.storage, node.args))
        elif node.op == "item":
            self.stored[node] = self._results[node.args[0]][node.detail]
        elif node.size <= SMALL:
            indices = itertools.product(*map(range, node.shape))
            self.stored[node] = Registers(
                self.code, node.shape, [self.compute(node, index) for index in indices]
            )
        else:
            self._run_passes([[Job(node, (node,))]])

    def _run_passes(self, passes: list[list[Job]]) -> None:
        nodes = dict.fromkeys(job.node for jobs in passes for job in jobs)
        targets = {node: self._prepare(node, self.block) for node in nodes}
        for jobs in passes:
            rows = jobs[0].rows
            if rows == 1:
                self.do_row(jobs, targets, self.block, 0)
            elif (done := tiles.run_tiles(self, jobs, targets)) == rows - 1:
                self.do_row(jobs, targets, self.block, done)
            elif done < rows:
                with self.code.loop(self.block, rows - done) as (block, counter):
                    self.do_row(jobs, targets, block, self.code.weighted_sum(done, [1], [counter]))
        for node, target in targets.items():
            self.stored[node] = self._finish(node, target, self.block)

    def _prepare(self, node: Node, block: CodeBlock) -> Buffer | Cells:
        if not accumulates(node) or node.op == "concatenate":
            return self.buffer(node)
        if node.op == "scatter_add":
            target: Buffer | Cells = self.buffer(node)
            start = node.dtype(0)
        elif node.detail[0] == "add_logs" and not node.shape:
            return self._running_product(block)
        else:
            unrolled = set(looped_axes(node.args[0].shape)) <= set(node.detail[1])
            target = (
                self.cells(node.shape, node.dtype) if unrolled and node.size <= SMALL else self.buffer(node)
            )
            start = identity_of(node.detail[0], node.dtype)
        self.fill(target, lambda index: self.code.literal(start))
        return target

    def _finish(self, node: Node, target: Buffer | Cells, block: CodeBlock) -> Storage:
        if target.shape == node.shape:
            return target.settled(block)
        return Registers(self.code, (), [self._sum_of_logs(target, block)])


def write_program(
    module: Module, inputs: Sequence[Node], outputs: Sequence[Node], shared: Collection[Node]
) -> Source:
    code, module.first_data = module.code, 1 + len(inputs) + len(outputs)
    code.root.end = "finish"
    count = Value("%count", int, True, code.root)
    groups = code.binary(
        "udiv", code.binary("add", count, code.literal(module.lanes - 1)), code.literal(module.lanes)
    )
    always = code.binary("icmp ne", count, code.literal(-1))
    with code.loop(code.root, groups) as (block, group):

        def argument(number: int, node: Node) -> Buffer:
            offset = code.weighted_sum(0, [node.size * module.lanes], [group])
            return Buffer(
                code, node.shape, node.dtype, code.advance(module.address(number), "i64", offset), block
            )

        given: dict[Node, Storage] = {
            node: Shared(code, row_major_strides(node.shape), node.dtype, module.address(number))
            if node in shared
            else argument(number, node)
            for number, node in enumerate(inputs, 1)
        }
        targets = [argument(number, node) for number, node in enumerate(outputs, 1 + len(inputs))]
        chains = code.value(code.weighted_sum(0, [module.lanes, 1], [group, code.lane_numbers()]))
        mask = code.binary("icmp slt", chains, count)
        scope = Lowering(module, block, mask, given, dict(zip(outputs, targets, strict=True)))
        for result, target in zip(scope.run(outputs), targets, strict=True):
            scope.copy(result, target)
    code.cut_long_blocks(always)
    code.root.lines += ["br label %finish", "finish:"]
    top, bottom = (
        code.convert("ptrtoint", code.call(f"llvm.{name}.p0", bytes, True), int)
        for name in ("addressofreturnaddress", "stacksave")
    )
    code.root.lines.append(f"ret {code.typed(code.binary('sub', top, bottom))}")
    return module.source("run", "i64", "ptr %addresses, i64 %count, ptr %callback")
