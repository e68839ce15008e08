"""LLVM text to machine code."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from sievewalk import forks
from sievewalk.native import stacks

ENTRY_POINT = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
# Optimised code is about five times as fast, and takes three times as long to compile. A long function that
# runs straight through does without.
_MOST_LINES_TO_OPTIMISE, _MOST_LOOPING_LINES_TO_OPTIMISE = 12_000, 150_000
_MOST_UNWATCHED_LINES = 2_000
forks.wait_for(llvm.ffi.lib._lock)


class Source(NamedTuple):
    """The LLVM text that defines one function, and the routines that it calls."""

    name: str
    text: str
    routines: tuple[Source, ...]
    mostly_loops: bool


@dataclass(frozen=True)
class Processor:
    """A processor, in LLVM's terms."""

    triple: str
    name: str
    features: str = ""

    @property
    def has_avx512(self) -> bool:
        return "+avx512f" in self.features

    @property
    def vector_lanes(self) -> int:
        """The doubles that one register holds."""
        return 8 if self.has_avx512 else 4 if "+avx" in self.features else 2

    @property
    def register_doubles(self) -> int:
        """The doubles that all the vector registers hold."""
        return self.vector_lanes * (32 if self.vector_lanes == 8 or not self.triple.startswith("x86") else 16)


@functools.cache
def host() -> Processor:
    return Processor(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )


def _prepare(source: Source, target: Processor) -> tuple[Any, Any]:
    most_lines = _MOST_LOOPING_LINES_TO_OPTIMISE if source.mostly_loops else _MOST_LINES_TO_OPTIMISE
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.name,
        features=target.features,
        opt=1 if source.text.count("\n") < most_lines else 0,
        jit=True,
    )
    # A context of its own frees the module's constants with it.
    module = llvm.parse_assembly(source.text, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module, machine


def assembly(source: Source, target: Processor) -> str:
    """The assembly language for any target, whether or not it can run here."""
    module, machine = _prepare(source, target)
    module.verify()
    return "\n".join([machine.emit_assembly(module), *(assembly(each, target) for each in source.routines)])


class Executable:
    """Machine code, which is freed with this object."""

    def __init__(self, source: Source, target: Processor) -> None:
        module, machine = _prepare(source, target)
        self._context = module._context
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._routines = [_compile_routine(each, target) for each in source.routines]
        for each, routine in zip(source.routines, self._routines, strict=True):
            self._engine.add_global_mapping(module.get_function(each.name), routine.address)
        if source.text.count("\n") < _MOST_UNWATCHED_LINES:
            self._engine.finalize_object()
        else:  # LLVM cannot be interrupted, but a wait for it can
            stacks.run_once(lambda: self._engine.finalize_object())
        self.address: int = self._engine.get_function_address(source.name)
        self.frame_bytes: int | None = None  # of a program, once that has been measured

    def __del__(self) -> None:
        if hasattr(self, "_engine"):
            self._engine.close()  # before its context goes


# Data go by pointer, so a model that is sampled again, or on other data, often has the same text.
compile_program = functools.lru_cache(maxsize=32)(Executable)
# Routines are shared by all programs, and are optimised even when their caller is too long for that.
_compile_routine: Callable[[Source, Processor], Executable] = functools.cache(Executable)
