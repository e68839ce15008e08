"""Numerical methods that are applied to functions, each recorded once however many calls differ only in numbers."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from sievewalk.graph.calls import subroutine
from sievewalk.graph.node import Node, ancestry, dependents, variable
from sievewalk.graph.rewrite import substitute

_LARGEST_PASSED_DATA = 64  # more would be dear to copy into each lane at each call


@dataclass(frozen=True)
class Formula:
    """A function of one argument. Its result may use other variables too."""

    argument: Node
    result: Node

    def __call__(self, value: Node) -> Node:
        return substitute([self.result], {self.argument: value})[0]


def outlined[Result](method: Callable[..., Result], *arguments: Formula | Node | Hashable) -> Result:
    """`method(*arguments)` as a call of a subroutine. Arguments that are neither formulas nor nodes are options."""
    operands: list[Node] = []

    def passed(node: Node) -> Node:
        operands.append(node)
        return variable(node.shape, node.dtype, ("operand", len(operands)))

    def abstracted(formula: Formula) -> Formula:
        changing = dependents(ancestry([formula.result]), [formula.argument])

        def is_operand(node: Node) -> bool:
            if node.is_constant:
                return node.dtype is float and node.size <= _LARGEST_PASSED_DATA
            return node not in changing and node.op != "broadcast"

        names = {node: passed(node) for node in ancestry([formula.result], is_operand) if is_operand(node)}
        names[formula.argument] = variable(formula.argument.shape, float, "argument")
        return Formula(names[formula.argument], substitute([formula.result], names)[0])

    general = tuple(
        abstracted(each) if isinstance(each, Formula) else passed(each) if isinstance(each, Node) else each
        for each in arguments
    )
    names = tuple(variable(each.shape, each.dtype, ("operand", at)) for at, each in enumerate(operands, 1))
    result: Result = _subroutine(method, general, names)(*operands)
    return result


@functools.lru_cache(maxsize=64)
def _subroutine(
    method: Callable[..., Any], arguments: tuple[Any, ...], names: tuple[Node, ...]
) -> Callable[..., Any]:
    def renamed(*operands: Node) -> Any:
        new = dict(zip(names, operands, strict=True))
        return method(
            *(
                Formula(each.argument, substitute([each.result], new)[0])
                if isinstance(each, Formula)
                else new.get(each, each)
                for each in arguments
            )
        )

    return subroutine(renamed, *names)
