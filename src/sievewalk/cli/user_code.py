"""The user's own Python: a model file, a log density or a prior. It runs with the user's rights, as a script does."""

import ast
import builtins
import importlib
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sievewalk as sw

EXPRESSION = "<expression>"
_MODULES = {"np": "numpy", "math": "math", "special": "scipy.special", "stats": "scipy.stats"}


@contextmanager
def blaming(file: str) -> Iterator[None]:
    """An exception that passed through the user's `file` is the user's mistake, and needs no traceback."""
    try:
        yield
    except sw.SamplingError:
        raise
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        if isinstance(error, SyntaxError) and not lines:
            raise sw.ModelError(
                f"{file}, line {error.lineno or 1}: {error.msg}. It must be Python."
            ) from None
        if not lines:
            raise
        place = "The expression raised" if file == EXPRESSION else f"{file}, line {lines[-1]}:"
        raise sw.ModelError(f"{place} {type(error).__name__}: {error}") from None


def read_model(file: str) -> tuple[sw.Model, Any]:
    """The file's `model` and `steps`. Code under `if __name__ == "__main__"` does not run."""
    if not Path(file).is_file():
        raise sw.ModelError(f"There is no file {file}. Check the path.")
    sys.path.insert(0, str(Path(file).resolve().parent))
    try:
        names = runpy.run_path(file, run_name="sievewalk_model")
    except SystemExit:
        raise sw.ModelError(
            f'{file} exits when it is run. Put that under `if __name__ == "__main__":`.'
        ) from None
    if not isinstance(names.get("model"), sw.Model):
        raise sw.ModelError(f"{file} must define `model`, as in model = sw.Model(log_kernel, x=sw.Real()).")
    return names["model"], names.get("steps")


def read_log_density(text: str) -> Callable[[Any], Any]:
    function: Callable[[Any], Any] = _function(
        text, ["x"], ["numpy", "scipy.special", "math", "scipy.stats"], "1.5*log(x) - x"
    )
    return function


def read_prior(text: str) -> Any:
    with blaming(EXPRESSION):
        return _function(text, [], ["scipy.stats", "numpy"], "norm(0, 2.5)")()


def _function(text: str, arguments: list[str], modules: Sequence[str], example: str) -> Any:
    """`lambda arguments: text`, with each other name taken from the first module that has it."""
    try:
        nodes = list(ast.walk(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, ValueError) as error:
        cause = getattr(error, "msg", error)
        raise sw.ModelError(
            f'Cannot read {text.strip()!r}: {cause}. Write Python, as in "{example}".'
        ) from None
    if any(isinstance(node, ast.BitXor) for node in nodes):
        raise sw.ModelError(f"{text.strip()!r} has a ^, which is not a power in Python. Write ** instead.")
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)} | {*arguments, *vars(builtins)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    namespace = {name: _find(name, modules, example) for name in sorted({node.id for node in names} - bound)}
    return eval(compile(f"lambda {', '.join(arguments)}: ({text.strip()}\n)", EXPRESSION, "eval"), namespace)


def _find(name: str, modules: Sequence[str], example: str) -> Any:
    name = "log" if name == "ln" else name
    if name in _MODULES:
        return importlib.import_module(_MODULES[name])
    for module in map(importlib.import_module, modules):
        if hasattr(module, name):
            return getattr(module, name)
    raise sw.ModelError(f'{name} is not defined. Use the names of {", ".join(modules)}, as in "{example}".')
