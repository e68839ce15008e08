"""A formula in the notation of R and lme4: the names that it reads, and the values of its columns and calls."""

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.regression import functions
from sievewalk.regression.syntax import Node, parse
from sievewalk.regression.transforms import FACTORS, STATEFUL, Categories

_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "**": "pow"}
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_OPERATORS = {(symbol, 2): getattr(operator, name) for symbol, name in (_ARITHMETIC | _COMPARISONS).items()}
_OPERATORS |= {("+", 1): operator.pos, ("-", 1): operator.neg}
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
    parts: dict[str, Node] = field(default_factory=dict)

    @property
    def variables(self) -> set[str]:
        return self.plain | self.computed | self.factors | self.groups

    @property
    def labels(self) -> set[str]:
        """Columns that only tell rows apart, even if they hold numbers."""
        return (self.factors | self.groups) - self.plain - self.computed

    def add(self, node: Node, *, grouping: bool = False) -> None:
        if node.kind == "name":
            self.parts[node.name] = node
            (self.groups if grouping else self.plain).add(node.name)
        elif node.kind == "call":
            self.parts[node.name] = node
            self._add_argument(node, self.computed, self.groups if grouping else self.factors)
        else:
            for place, child in enumerate(node.children):
                self.add(child, grouping=grouping or (node.kind == "|" and place == 1))

    def _add_argument(self, node: Node, names: set[str], factors: set[str]) -> None:
        if node.kind == "name":
            names.add(node.name)
        elif node.kind == "call":
            self.functions.add(node.value)
            names = factors if node.value in FACTORS else self.computed
        elif (node.kind, len(node.children)) in _OPERATORS:
            names = self.computed
        elif node.kind not in ("literal", "(", "="):
            raise ValueError(f"a call cannot hold {node.kind!r}")
        for child in node.children[node.kind == "=" :]:
            self._add_argument(child, names, factors)


class Formula:
    """`response` and `right` are the two sides. `memory` holds what the calls learnt from the fitted rows."""

    def __init__(self, text: str, caller: Mapping[str, Any] | None = None) -> None:
        if not isinstance(text, str) or "~" not in text:
            raise ModelError(f"A formula is text with a response, as in 'y ~ x', not {text!r}.")
        self.text, self.uses = text, Uses()
        with self.reading():
            tree = parse(text)
            self.response, right = tree.children if tree.kind == "~" else (tree, tree)
            while self.response.kind == "(":
                (self.response,) = self.response.children
            if tree.kind != "~" or self.response.kind not in ("name", "call", "["):
                raise ValueError("the response must be one column, or one call such as I(a + b)")
            if right.kind == "|":
                raise ValueError("a group term needs parentheses")
            self.uses.add(right)
            self.predictors, self.predictor_parts = self.uses.variables, list(self.uses.parts)
            self.uses.add(self.response)
        caller = caller or {}
        self.functions = {name: functions.find(name, caller) for name in sorted(self.uses.functions)}
        named = (self.uses.computed | self.uses.factors) - self.uses.plain
        self.constants = {name: caller[name] for name in named if functions.is_constant(caller.get(name))}
        self.optional = named & {*self.constants, *functions.CONSTANTS}
        self.memory: dict[str, Any] = {}

    @property
    def right(self) -> Node:
        """Not stored, as the tree of a long sum is too deep to pickle."""
        return parse(self.text).children[1]

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, SyntaxError, RecursionError) as error:
            raise ModelError(f"Cannot read the formula {self.text!r}: {error}. {_ADVICE}") from None

    def record(self, columns: set[str]) -> dict[str, Any]:
        """What `restore` needs, for JSON. A variable that merely shares a column's name stays out."""
        constants = {name: value for name, value in self.constants.items() if name not in columns}
        packed = {"constants": functions.pack(constants), "memory": functions.pack(self.memory)}
        lost = {*constants, *self.memory}.difference(*packed.values())
        return {"text": self.text, "lost": functions.not_portable(self.functions) + sorted(lost), **packed}

    @classmethod
    def restore(cls, record: Mapping[str, Any]) -> Formula:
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

    def evaluate(self, name: str, data: Any) -> Any:
        """The values of one column or call, before any coding."""
        values = self.compute(self.uses.parts[name], data)
        while isinstance(values, Categories):
            values = values.data
        return values

    def compute(self, node: Node, data: Any) -> Any:
        if node.kind == "name":
            return data[node.name] if node.name in data else (functions.CONSTANTS | self.constants)[node.name]
        if node.kind == "literal":
            return node.value
        if np.isscalar(known := self.memory.get(node.name)):
            return known  # new rows get the fitted rows' mean(x)
        values = [self.compute(child, data) for child in node.children if child.kind != "="]
        if node.kind == "(":
            return values[0]
        if node.kind != "call":
            # True is 1, as in R. NumPy would take the sum of two conditions for their `or`.
            values = [1.0 * each if getattr(each, "dtype", None) == np.bool_ else each for each in values]
            return _OPERATORS[node.kind, len(values)](*values)
        pairs = [child.children for child in node.children if child.kind == "="]
        keywords = {key.name: self.compute(value, data) for key, value in pairs}
        if node.value in STATEFUL:
            keywords["_state"] = self.memory.setdefault(node.name, {})
        if np.isscalar(result := self.functions[node.value](*values, **keywords)):
            self.memory[node.name] = result
        return result
