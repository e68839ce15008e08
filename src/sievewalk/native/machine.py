"""LLVM text to machine code."""

import ctypes
import functools
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

ENTRY_POINT = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
# LLVM's better register allocator takes more than linear time, so a very long function does without it.
_MOST_LINES_TO_OPTIMISE = 12_000


@dataclass(frozen=True)
class Target:
    """A processor, in LLVM's terms."""

    triple: str
    processor: str
    features: str = ""

    @property
    def vector_lanes(self) -> int:
        """The doubles that one register holds."""
        return 8 if "+avx512f" in self.features else 4 if "+avx" in self.features else 2


@functools.cache
def host() -> Target:
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def _prepare(text: str, target: Target) -> tuple[Any, Any]:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.processor,
        features=target.features,
        opt=1 if text.count("\n") < _MOST_LINES_TO_OPTIMISE else 0,
        jit=True,
    )
    # A context of its own frees the module's constants with it.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module, machine


def assembly(text: str, target: Target) -> str:
    """The assembly language for any target, whether or not it can run here."""
    module, machine = _prepare(text, target)
    module.verify()
    return str(machine.emit_assembly(module))


class Executable:
    """Machine code, which is freed with this object. `run` releases the GIL."""

    def __init__(self, text: str, target: Target) -> None:
        module, machine = _prepare(text, target)
        self._context = module._context
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self.run = ENTRY_POINT(self._engine.get_function_address("run"))

    def __del__(self) -> None:
        if hasattr(self, "_engine"):
            self._engine.close()  # before its context goes


# Data go by pointer, so a model that is sampled again, or on other data, often has the same text.
compile_text = functools.lru_cache(maxsize=32)(Executable)
