"""A compiled graph, and the buffers through which it is called."""

import ctypes
import functools
import math
from collections.abc import Callable, Collection, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.graph import Array, Node, Shape
from sievewalk.graph.calls import is_call
from sievewalk.graph.loops import Body
from sievewalk.graph.node import constant, intern
from sievewalk.graph.rewrite import item
from sievewalk.graph.values import STRUCTURAL
from sievewalk.native import machine, stacks, subroutines
from sievewalk.native.lowering import write_program
from sievewalk.native.module import Module
from sievewalk.native.storage import CACHE_LINE_ENTRIES

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64)


class Program:
    """Native code for the outputs as functions of the inputs, which are variables.

    Each lane has its own value of an input, unless that is `shared`. Results do not depend on `lanes`.
    """

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        *,
        lanes: int = 8,
        shared: Collection[Node] = (),
        target: machine.Processor | None = None,
    ) -> None:
        self.inputs, self.outputs, self.lanes, self.shared = list(inputs), list(outputs), lanes, set(shared)
        target = target or machine.host()
        module = Module(lanes, target)
        source = write_program(module, inputs, outputs, self.shared)
        self.data = [np.array(module.numbers), *module.data]
        self.callbacks, self.scratch_entries = module.callbacks, module.scratch_entries
        self._spare_scratch: list[Array] = []  # clearing it anew can take longer than a call
        self.executable = machine.compile_program(source, target)
        self.entry_point = machine.ENTRY_POINT(self.executable.address)  # which releases the GIL
        # No line needs more of the stack than one copy of each of its three operands and its result.
        self.most_frame_bytes = source.text.count("\n") * 4 * 8 * max(lanes, 2)

    def frame(self, count: int) -> Frame:
        return Frame(self, count)

    def __call__(self, *batches: ArrayLike) -> list[Array]:
        """The outputs for a batch. Inputs that are not shared, and all outputs, have a leading axis over it."""
        pairs = zip(self.inputs, batches, strict=True)
        count = max([np.shape(batch)[0] for node, batch in pairs if node not in self.shared], default=1)
        try:
            frame = Frame(self, count, self._spare_scratch.pop())
        except IndexError:
            frame = Frame(self, count)
        for number, batch in enumerate(batches):
            frame.write(number, batch)
        frame.run()
        self._spare_scratch.append(frame.scratch)
        return [frame.read(number) for number in range(len(self.outputs))]


@functools.lru_cache(maxsize=16)
def _program_of_call(body: Body, lanes: int) -> Program:
    call = intern("loop", (constant(1), *body.captured), (), bool, body)
    rows = [item(call, at, (1, *each.shape), each.dtype) for at, each in enumerate(body.outputs)]
    return Program(body.captured, rows, lanes=lanes)


def _loop_or_call(node: Node, limit: Array, *given: Array) -> list[Array]:
    """A solver's thousands of steps would take minutes in NumPy, so a subroutine's value is that of its code."""
    if not is_call(node):
        return _loop_in_numpy(node, limit, *given)
    program = _program_of_call(node.detail, subroutines.compiled_lanes.get(node.detail, 8))
    return [each[0] for each in program(*(each[None] for each in given))]


_loop_in_numpy: Callable[..., list[Array]] = STRUCTURAL["loop"]
STRUCTURAL["loop"] = _loop_or_call


def _aligned_zeros(shape: Shape, dtype: type) -> Array:
    size = math.prod(shape)
    padded = np.zeros(size + CACHE_LINE_ENTRIES, float if dtype is float else int)
    start = -(padded.ctypes.data // 8) % CACHE_LINE_ENTRIES
    return padded[start : start + size].reshape(shape)


def _lanes_moved(lanes_last: Array, axis: int) -> Array:
    """As `np.moveaxis(lanes_last, -1, axis)`, which takes longer than a small program."""
    return lanes_last.transpose(*range(axis), -1, *range(axis, lanes_last.ndim - 1))


class Frame:
    """Memory for calling a program on `count` chains, from one thread at a time.

    `inputs` and `outputs` have shape (group, *shape, lane), or plain `shape` if shared. True is -1 there.
    """

    def __init__(self, program: Program, count: int, scratch: Array | None = None) -> None:
        self.program, self.count = program, count
        groups, lanes = -(-count // program.lanes), program.lanes

        def allocate(node: Node, *, shared: bool) -> Array:
            return _aligned_zeros(node.shape if shared else (groups, *node.shape, lanes), node.dtype)

        self.inputs = [allocate(node, shared=node in program.shared) for node in program.inputs]
        self.outputs = [allocate(node, shared=False) for node in program.outputs]
        self.scratch = _aligned_zeros((program.scratch_entries, lanes), int) if scratch is None else scratch
        everything = [self.scratch, *self.inputs, *self.outputs, *program.data]
        self._addresses = (ctypes.c_void_p * len(everything))(*(each.ctypes.data for each in everything))

    def write(self, number: int, batch: ArrayLike) -> None:
        """Set an input. Spare lanes repeat the last chain, so that they meet no slow or endless case."""
        node, target = self.program.inputs[number], self.inputs[number]
        values = -np.asarray(batch, bool).astype(int) if node.dtype is bool else np.asarray(batch)
        if node not in self.program.shared:
            lanes = self.program.lanes
            values = (
                values.take(np.arange(len(target) * lanes), axis=0, mode="clip")
                if len(values) != len(target) * lanes
                else values
            )
            values, target = values.reshape(len(target), lanes, *node.shape), _lanes_moved(target, 1)
        target[...] = values

    def read(self, number: int) -> Array:
        """A copy of an output, with a leading axis over the chains."""
        node = self.program.outputs[number]
        values: Array = np.array(_lanes_moved(self.outputs[number], 1), dtype=node.dtype, order="C")
        return values.reshape(len(values) * self.program.lanes, *node.shape)[: self.count]

    def redirect(self, number: int, target: Array) -> None:
        """Have an output written straight into other contiguous memory."""
        self.outputs[number] = target
        self._addresses[1 + len(self.inputs) + number] = target.ctypes.data

    def _frame_bytes(self) -> int:
        """If it may be large, a run of no chains measures it."""
        executable, most = self.program.executable, self.program.most_frame_bytes
        if most <= stacks.LARGEST_DIRECT_FRAME:
            return most
        if executable.frame_bytes is None:
            executable.frame_bytes = stacks.run_once(lambda: self._enter(None, 0), most)
        return executable.frame_bytes

    def _enter(self, answer: Callable[[int], None] | None, count: int) -> int:
        callback = _CALLBACK(answer) if answer and self.program.callbacks else None
        return int(self.program.entry_point(self._addresses, count, callback))

    def run(self) -> None:
        if (frame_bytes := self._frame_bytes()) > stacks.LARGEST_DIRECT_FRAME:
            stacks.run(lambda ask: self._enter(ask, self.count), self._call_back, frame_bytes)
            return
        if not self.program.callbacks:
            self.program.entry_point(self._addresses, self.count, None)
            return
        unfinished: list[BaseException] = []

        def answer(number: int) -> None:
            unfinished.append(KeyboardInterrupt())  # which ctypes would swallow outside the `try`
            try:
                self._call_back(number)
                unfinished.clear()
            except BaseException as error:
                unfinished[:] = [error]

        self._enter(answer, self.count)
        if unfinished:
            raise unfinished.pop()

    def _call_back(self, number: int) -> None:
        site = self.program.callbacks[number]
        status, flags, *slots = (
            _lanes_moved(self.scratch[start : start + math.prod(shape)].reshape(*shape, -1), 0).view(
                float if dtype is float else int
            )
            for start, shape, dtype in site.slots
        )
        active, count = flags.nonzero()[0], len(slots) - len(site.callback.results)
        for slot in slots[count:]:
            slot[...] = 0
        if len(active):
            dtypes = [dtype for _, _, dtype in site.slots[2:]]
            inputs: list[Array] = [
                slot[active].astype(dtype) for slot, dtype in zip(slots[:count], dtypes, strict=False)
            ]
            for slot, dtype, result in zip(
                slots[count:], dtypes[count:], site.callback.function(*inputs), strict=True
            ):
                slot[active] = -np.asarray(result, int) if dtype is bool else result
        status[...] = -1
