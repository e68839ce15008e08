"""A formula's response, common terms and group terms, in the notation of Wilkinson and Rogers (1973) and lme4.

`formulae` does the parsing. The subclasses here mend the places where it would quietly fit another model.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
from formulae import expr, terms
from formulae.categorical import ENCODINGS, CategoricalBox
from formulae.environment import Environment
from formulae.parser import Parser
from formulae.resolver import Resolver
from formulae.scanner import Scanner
from formulae.terms.call_resolver import CallResolver, LazyCall, LazyOperator, LazyVariable
from formulae.transforms import TRANSFORMS

from sievewalk.errors import ModelError

_FACTOR_FUNCTIONS = ("C", "S", "T")
_ADVICE = (
    "Write it as in 'y ~ x + I(x**2) + C(year) + (1 | firm)', "
    "with backticks around a name that has spaces or symbols: `real income`."
)


class _Parser(Parser):  # type: ignore[misc]
    def multiple_interaction(self) -> Any:
        """Python's precedence, in which -x**2 is negative."""
        if self.match(["PLUS", "MINUS"]):
            return expr.Unary(self.previous(), self.multiple_interaction())
        base = self.call()
        if self.match(["STAR_STAR"]):
            return expr.Binary(base, self.previous(), self.multiple_interaction())
        return base


class _CallResolver(CallResolver):  # type: ignore[misc]
    def visitGroupingExpr(self, node: Any) -> Any:
        """Parentheses stay in the term's name, as a call of the nameless identity."""
        return LazyCall("", [node.expression.accept(self)], {})


class _Call(terms.Call):  # type: ignore[misc]
    """Compared by name, as the library's own comparison fails on nested calls."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)


class _Resolver(Resolver):  # type: ignore[misc]
    """Resolves the common terms, and sets each added `(effects | factor)` aside in `groups`."""

    def __init__(self, node: Any, groups: list[Any] | None = None) -> None:
        super().__init__(node)
        self.groups = groups

    def visitCallExpr(self, node: Any) -> Any:
        return terms.Term(_Call(_CallResolver(node).resolve()))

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
            return (terms.Model() + node.left.accept(self)) - _Resolver(node.right).resolve()
        if kind == "STAR_STAR" and isinstance(_Resolver(node.left).resolve(), terms.Term):
            raise ValueError("a power of one term needs I()")
        return Resolver.visitBinaryExpr(_Resolver(node), node)


@dataclass
class Uses:
    """The names that a formula reads, by what it does with them."""

    plain: set[str] = field(default_factory=set)
    computed: set[str] = field(default_factory=set)
    factors: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)

    @property
    def variables(self) -> set[str]:
        return self.plain | self.computed | self.factors | self.groups

    def add(self, term: Any, *, grouping: bool = False) -> None:
        for component in getattr(term, "components", []):
            if isinstance(component, _Call):
                self._add_argument(component.call, self.computed, self.groups if grouping else self.factors)
            else:
                (self.groups if grouping else self.plain).add(str(component.name))

    def _add_argument(self, node: Any, names: set[str], factors: set[str]) -> None:
        if isinstance(node, LazyVariable):
            names.add(node.name)
        elif isinstance(node, LazyCall):
            self.functions.add(node.callee)
            for argument in [*node.args, *node.kwargs.values()]:
                self._add_argument(
                    argument, factors if node.callee in _FACTOR_FUNCTIONS else self.computed, factors
                )
        elif isinstance(node, LazyOperator):
            for argument in node.args:
                self._add_argument(argument, self.computed, factors)


class Formula:
    """`common` is a list of terms. `groups` pairs such a list with the term whose levels are the groups."""

    def __init__(self, text: str, caller: Mapping[str, Any] | None = None) -> None:
        if not isinstance(text, str) or "~" not in text:
            raise ModelError(f"A formula is text with a response, as in 'y ~ x', not {text!r}.")
        try:
            self._parse(text)
        except Exception as error:
            cause = "" if isinstance(error, TypeError | AttributeError | LookupError) else f": {error}"
            raise ModelError(f"Cannot read the formula {text!r}{cause.rstrip('.')}. {_ADVICE}") from None
        self.text, self.uses = text, Uses()
        for term in [*self.common, *(term for effects, _ in self.groups for term in effects)]:
            self.uses.add(term)
        for _, factor in self.groups:
            self.uses.add(factor, grouping=True)
        self.predictors = self.uses.variables
        self.uses.add(self.response)
        self.namespace = _namespace(self.uses, caller or {})
        self.environment = Environment([self.namespace])

    def _parse(self, text: str) -> None:
        parser = _Parser(Scanner(text).scan())
        tree = parser.parse()
        if not parser.at_end():
            raise ValueError(f"{parser.peek().lexeme!r} is out of place")
        self.response = _Resolver(tree.left).resolve()
        if len(getattr(self.response, "components", [])) != 1:
            raise ValueError("the response must be one column, or one call such as I(a + b)")
        pipes: list[Any] = []
        self.common = _terms(tree.right, pipes)
        self.groups = [
            (_terms(_with_intercept(pipe.left)), factor) for pipe in pipes for factor in _terms(pipe.right)
        ]
        if not all(effects and isinstance(factor, terms.Term) for effects, factor in self.groups):
            raise ValueError("a group term needs effects before its | and a column after it")
        if not self.common and not self.groups:
            raise ValueError("it has no terms")
        if self.response in self.common:
            raise ValueError(f"{self.response.name} is on both sides")

    def evaluate(self, component: Any, data: Any) -> Any:
        """The values of one variable or call, before any coding."""
        if not isinstance(component, _Call):
            return data[component.name]
        values = component.call.eval(data, self.environment)
        return values.data if isinstance(values, CategoricalBox) else values


def _with_intercept(node: Any) -> Any:
    """`1 + node`, with the 1 leftmost so that a later `0` or `- 1` can remove it."""
    if isinstance(node, expr.Binary) and node.operator.kind in ("PLUS", "MINUS"):
        return expr.Binary(_with_intercept(node.left), node.operator, node.right)
    return expr.Binary(expr.Literal(1), Scanner("+").scan(add_intercept=False)[0], node)


def _terms(node: Any, pipes: list[Any] | None = None) -> list[Any]:
    """Main effects first, as in R. Each term gets its own components, which remember how it coded them."""
    found = (terms.Model() + _Resolver(node, pipes).resolve()).common_terms
    for term in found:
        if any(getattr(component, "reference", None) for component in getattr(term, "components", [])):
            raise ValueError(
                f"only the response takes a [level]; for a reference level, use T({term.name}, 'level')"
            )
    return sorted(map(copy.deepcopy, found), key=lambda term: len(getattr(term, "components", [])))


def _namespace(uses: Uses, caller: Mapping[str, Any]) -> dict[str, Any]:
    """Just the functions and constants that the formula names, so that a fit holds no module or frame."""
    builtin = {"": TRANSFORMS["I"], **TRANSFORMS, **ENCODINGS}
    known = {**vars(np), "np": np, **caller, **builtin}
    namespace = builtin | {
        name: caller[name] for name in uses.computed | uses.factors if _is_constant(caller.get(name))
    }
    for name in sorted(uses.functions):
        *path, last = name.split(".")
        source, target = known, namespace
        for part in path:
            owner = source.get(part)
            source = {key: getattr(owner, key) for key in name.split(".") if hasattr(owner, key)}
            target = vars(target.setdefault(part, SimpleNamespace()))
        target[last] = source.get(last) if path or callable(source.get(last)) else vars(np).get(last)
        if not callable(target[last]):
            raise ModelError(
                f"The formula calls {name}(), which is not defined. Use NumPy's names, such as log()."
            )
    return namespace


def _is_constant(value: object) -> bool:
    """A cut-off, or a list of knots or levels. Arrays are left out: data must come from the table."""
    return np.isscalar(value) or isinstance(value, list | tuple)
