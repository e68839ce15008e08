"""A formula's response, common terms and group terms, in the notation of Wilkinson and Rogers (1973) and lme4."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from formulae import expr, terms
from formulae.environment import Environment
from formulae.terms.call_resolver import LazyCall, LazyOperator, LazyVariable
from formulae.transforms import Offset

from sievewalk.errors import ModelError
from sievewalk.regression import functions
from sievewalk.regression.syntax import MEMORY, Call, Parser, Resolver, Scanner

_FACTOR_FUNCTIONS = ("C", "S", "T", "factor")
_ADVICE = (
    "Write it as in 'y ~ x + I(x**2) + C(year) + (1 | firm)', "
    "with backticks around a name that has spaces or symbols: `real income`."
)


@dataclass
class Uses:
    """The names that a formula reads, by what it does with them."""

    plain: set[str] = field(default_factory=set)
    computed: set[str] = field(default_factory=set)
    factors: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)
    components: dict[str, Any] = field(default_factory=dict)

    @property
    def variables(self) -> set[str]:
        return self.plain | self.computed | self.factors | self.groups

    @property
    def labels(self) -> set[str]:
        """Columns that only tell rows apart, even if they hold numbers."""
        return (self.factors | self.groups) - self.plain - self.computed

    def add(self, term: Any, *, grouping: bool = False) -> None:
        for component in getattr(term, "components", []):
            self.components[str(component.name)] = component
            if isinstance(component, Call):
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
        self.predictors, self.predictor_parts = self.uses.variables, list(self.uses.components)
        self.uses.add(self.response)
        caller = caller or {}
        self.functions = {name: functions.find(name, caller) for name in sorted(self.uses.functions)}
        named = (self.uses.computed | self.uses.factors) - self.uses.plain
        self.constants = {name: caller[name] for name in named if functions.is_constant(caller.get(name))}
        self.optional = named & {*self.constants, *functions.CONSTANTS}
        self.memory: dict[str, Any] = {}

    @property
    def environment(self) -> Environment:
        callables = functions.nested(self.functions)
        return Environment([{MEMORY: self.memory}, callables, self.constants, functions.CONSTANTS])

    def record(self, columns: set[str]) -> dict[str, Any]:
        """What `restore` needs, for JSON. A variable that merely shares a column's name stays out."""
        constants = {name: value for name, value in self.constants.items() if name not in columns}
        packed = {"constants": functions.pack(constants), "memory": functions.pack(self.memory)}
        lost = {*constants, *self.memory}.difference(*packed.values())
        return {"text": self.text, "lost": functions.not_portable(self.functions) + sorted(lost), **packed}

    @classmethod
    def restore(cls, record: Mapping[str, Any]) -> "Formula":
        if not (lost := record["lost"]):
            formula = cls(record["text"], functions.unpack(record["constants"].items()))
            formula.memory = functions.unpack(record["memory"].items())
            # Checked anew, since the file may come from anyone.
            lost = functions.not_portable(formula.functions)
        if lost:
            raise ModelError(
                f"This fit was loaded from a file, which cannot hold the code of {lost[0]}. "
                "Predict before saving, or compute that term as a column of the data."
            )
        return formula

    def _parse(self, text: str) -> None:
        parser = Parser(Scanner(text).scan())
        tree = parser.parse()
        if not parser.at_end():
            raise ValueError(f"{parser.peek().lexeme!r} is out of place")
        self.response = Resolver(tree.left).resolve()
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

    def evaluate(self, name: str, data: Any) -> Any:
        """The values of one variable or call, before any coding."""
        component = self.uses.components[name]
        if not isinstance(component, Call):
            return data[name]
        node = component.call
        # C() and its like would refuse new rows that lack some of the levels.
        while isinstance(node, LazyCall) and node.callee in _FACTOR_FUNCTIONS and node.args:
            node = node.args[0]
        values = node.eval(data, self.environment)
        return values.x if isinstance(values, Offset) else values


def _with_intercept(node: Any) -> Any:
    """`1 + node`, with the 1 leftmost so that a later `0` or `- 1` can remove it."""
    if isinstance(node, expr.Binary) and node.operator.kind in ("PLUS", "MINUS"):
        return expr.Binary(_with_intercept(node.left), node.operator, node.right)
    return expr.Binary(expr.Literal(1), Scanner("+").scan(add_intercept=False)[0], node)


def _terms(node: Any, pipes: list[Any] | None = None) -> list[Any]:
    """Main effects first, as in R. Each term gets its own components, which remember how it coded them."""
    found = (terms.Model() + Resolver(node, pipes).resolve()).common_terms
    for term in found:
        if any(getattr(component, "reference", None) for component in getattr(term, "components", [])):
            raise ValueError(
                f"only the response takes a [level]; for a reference level, use T({term.name}, 'level')"
            )
    return sorted(map(copy.deepcopy, found), key=lambda term: len(getattr(term, "components", [])))
