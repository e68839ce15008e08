"""The tables through which a stand-in finds the meaning of an operation, without importing what defines it."""

from collections.abc import Callable
from typing import Any

# Rules by the function's public name. Those of `ALWAYS` apply to fixed arguments too, since they write to
# them, return views of them, or call a function that may use the parameters. Operations that have no
# such name go by a description, as "library call" does.
RULES: dict[str, Callable[..., Any]] = {}
ALWAYS: set[str] = set()
# Rules for a ufunc that has an operand of a special kind, as `rule(ufunc, operand, operands)`. Each returns
# NotImplemented for other kinds.
OPERAND_RULES: list[Callable[..., Any]] = []
# Rules that come first if an argument is complex, as `rule(function, *args, **kwargs)`.
COMPLEX_RULES: dict[str, Callable[..., Any]] = {}
NO_RULE = "cannot be compiled; apply it only to data, or write it with the functions in docs/kernels.md"


def rule[Function: Callable[..., Any]](*names: str, always: bool = False) -> Callable[[Function], Function]:
    """Register a function on traced values as the meaning of these library functions."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, function))
        ALWAYS.update(names if always else ())
        return function

    return register


def operand_rule[Function: Callable[..., Any]](function: Function) -> Function:
    OPERAND_RULES.append(function)
    return function
