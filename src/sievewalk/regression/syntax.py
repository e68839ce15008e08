"""`formulae` does the parsing. The subclasses here mend the places where it would quietly fit another model."""

import ast
import re
from typing import Any

import numpy as np
from formulae import expr, parser, resolver, scanner, terms
from formulae.terms import call_resolver

# Where a formula's namespace keeps what its calls learnt from the fitted rows.
MEMORY = "<memory>"
_LITERAL = re.compile(r"""(?P<STRING>'[^']*'|"[^"]*")|(?P<NUMBER>(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?)""")


class Scanner(scanner.Scanner):  # type: ignore[misc]
    current: int

    def scan_token(self) -> None:
        """Python's literals and names, such as 1e3, "Côte d'Ivoire" and _id."""
        if literal := _LITERAL.match(self.code, self.current):
            self.current, text = literal.end(), literal.group()
            self.add_token(literal.lastgroup, text[1:-1] if literal["STRING"] else ast.literal_eval(text))
        elif self.peek() == "^":  # R's power
            self.advance()
            self.add_token("STAR_STAR")
        elif self.peek() == "_":
            self.identifier()
        else:
            super().scan_token()


class Parser(parser.Parser):  # type: ignore[misc]
    def multiple_interaction(self) -> Any:
        """Python's precedence, in which -x**2 is negative."""
        if self.match(["PLUS", "MINUS"]):
            return expr.Unary(self.previous(), self.multiple_interaction())
        base = self.call()
        if self.match(["STAR_STAR"]):
            return expr.Binary(base, self.previous(), self.multiple_interaction())
        return base


class _Arithmetic(call_resolver.LazyOperator):  # type: ignore[misc]
    def eval(self, data: Any, environment: Any) -> Any:
        """True is 1, as in R. NumPy would take the sum of two conditions for their `or`."""
        values = [argument.eval(data, environment) for argument in self.args]
        return self.op(*(1.0 * each if getattr(each, "dtype", None) == np.bool_ else each for each in values))


class _Remembering(call_resolver.LazyCall):  # type: ignore[misc]
    def eval(self, data: Any, environment: Any) -> Any:
        """New rows get the fitted rows' mean(x), and the same knots and centres."""
        memory, name = environment.namespace[MEMORY], str(self)
        if np.isscalar(known := memory.get(name)):
            return known
        self.stateful_transform = known
        value = super().eval(data, environment)
        if self.stateful_transform or np.isscalar(value):
            memory[name] = self.stateful_transform or value
        return value


class _CallResolver(call_resolver.CallResolver):  # type: ignore[misc]
    def visitGroupingExpr(self, node: Any) -> Any:
        """Parentheses stay in the term's name, as a call of the nameless identity."""
        return call_resolver.LazyCall("", [node.expression.accept(self)], {})

    def visitBinaryExpr(self, node: Any) -> Any:
        operation = super().visitBinaryExpr(node)
        return _Arithmetic(operation.op, *operation.args)

    def visitCallExpr(self, node: Any) -> Any:
        call = super().visitCallExpr(node)
        return _Remembering(call.callee, call.args, call.kwargs)


class Call(terms.Call):  # type: ignore[misc]
    """Compared by name, as the library's own comparison fails on nested calls."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)


class Resolver(resolver.Resolver):  # type: ignore[misc]
    """Resolves the common terms, and sets each added `(effects | factor)` aside in `groups`."""

    def __init__(self, node: Any, groups: list[Any] | None = None) -> None:
        super().__init__(node)
        self.groups = groups

    def visitCallExpr(self, node: Any) -> Any:
        return terms.Term(Call(_CallResolver(node).resolve()))

    def visitBinaryExpr(self, node: Any) -> Any:
        kind = node.operator.kind
        if kind == "PIPE":
            if self.groups is None:
                raise ValueError("a group term can only be added")
            self.groups.append(node)
            return terms.Model()
        if kind == "PLUS":
            return (terms.Model() + node.left.accept(self)) + node.right.accept(self)
        if kind == "MINUS":
            return (terms.Model() + node.left.accept(self)) - Resolver(node.right).resolve()
        if kind == "STAR_STAR" and isinstance(Resolver(node.left).resolve(), terms.Term):
            raise ValueError("a power of one term needs I()")
        return resolver.Resolver.visitBinaryExpr(Resolver(node), node)
