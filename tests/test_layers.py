"""Imports point only down the layers and form no cycle, and only one layer knows of LLVM."""

import ast
import graphlib
from pathlib import Path

import pytest

import sievewalk

PACKAGE = Path(sievewalk.__file__).parent
LAYERS = [
    {"errors", "forks", "pickling"},
    {"graph"},
    {"distributions", "numerics"},
    {"trace"},
    {"native"},
    {"model", "kernel", "guards", "supports", "callback", "checks", "float_errors", "lost_mass"},
    {"results"},
    {"exact"},
    {"target"},
    {"samplers"},
    {"adapt"},
    {"steps"},
    {"runtime"},
    {"inference"},
    {"cli", "regression", "__init__", "__main__"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}
PARTS = sorted({path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")})


def imported_by(path):
    """Each dotted name that a file imports anywhere, in a function or for type checking too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path.name} has a relative import"
            prefix = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
            yield from (prefix + alias.name.split(".") for alias in node.names)


def imports(part):
    """Each file of a part, with each dotted name that it imports."""
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        yield from ((path.name, name) for name in imported_by(path))


@pytest.mark.parametrize("part", PARTS)
def test_imports_point_down(part):
    top = HEIGHTS["__init__"]
    upward = [
        (file, name)
        for file, name in imports(part)
        if name[0] == "sievewalk" and HEIGHTS.get("".join(name[1:2]), top) > HEIGHTS[part]
    ]
    assert not upward


def test_only_native_imports_llvmlite():
    assert [part for part in PARTS if any(name[0] == "llvmlite" for _, name in imports(part))] == ["native"]


def test_no_import_cycles():
    files = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    needs = {
        module: {".".join(name if ".".join(name) in files else name[:-1]) for name in imported_by(path)}
        for module, path in files.items()
    }
    # The one exception: a node's operators are the ops, which make nodes.
    for module in "sievewalk.graph.arrays", "sievewalk.graph.ops":
        needs["sievewalk.graph.node"].remove(module)
    graphlib.TopologicalSorter(needs).prepare()  # raises CycleError, which lists the cycle
