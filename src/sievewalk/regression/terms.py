"""A formula's terms (Wilkinson and Rogers 1973), and which categories in each need contrasts, by formulaic.

It sees each column or call under an alias, so it evaluates nothing that the user wrote.
"""

from collections.abc import Iterator

import formulaic
import pandas as pd

from sievewalk.regression.syntax import Node

# The names of the columns or calls that are multiplied. The intercept has none.
Term = tuple[str, ...]


def expand(node: Node, *, intercept: bool = True) -> tuple[list[Term], list[Node]]:
    """The terms, with main effects first, and the group terms `effects | factor`, which are left as they are."""
    aliases, groups = {"1": "v0"}, []

    def spell(node: Node, sign: int, *, alone: bool) -> str:
        nonlocal intercept
        kind, children = node.kind, node.children
        if kind == "|" or (kind == "call" and node.value == "offset"):
            if sign < 0 or not alone:
                raise ValueError(f"{'a group term' if kind == '|' else 'an offset'} can only be added")
            groups.extend([node] * (kind == "|"))
        if kind in ("name", "call"):
            return aliases.setdefault(f"`{node.name}", f"v{len(aliases)}")
        if kind == "|":
            return "v0"
        if kind == "literal" and node.name in ("0", "1"):
            # As in R, the last 0 or 1 decides, even from within parentheses.
            intercept = (node.name == "1") == (sign > 0)
            return "v0"
        if kind == "(":
            return f"({spell(children[0], sign, alone=alone)})"
        if kind == "**" and type(power := children[1].value) is int and power > 0:
            base = spell(children[0], sign, alone=False)
            if (count := len(formulaic.Formula(f"0 + {base}"))) < 2:
                raise ValueError("a power of one term needs I()")
            return f"({'*'.join([base] * min(power, count))})"
        if kind == "[":
            raise ValueError(
                f"only the response takes a [level]; for a reference level, use T({node.name}, 'level')"
            )
        if kind not in ("+", "-", "*", "/", ":"):
            raise ValueError(f"{node.name} is not a term; arithmetic needs I()")
        if kind == "-" and len(children) == 1 and children[0].kind != "literal":
            raise ValueError(f"{node.name} has nothing to be taken away from; a negative needs I()")
        alone &= kind in "+-"
        left = spell(children[0], sign, alone=alone) if len(children) == 2 else ""
        if kind == "/" and not formulaic.Formula(f"0 + {left}"):
            raise ValueError(f"{children[1].name} is nested in nothing")
        return (left and left + kind) + spell(children[-1], -sign if kind == "-" else sign, alone=alone)

    text = spell(node, 1, alone=True)
    names = {alias: name[1:] for name, alias in aliases.items()}
    found = [[factor.expr for factor in term.factors] for term in formulaic.Formula(f"0 + ({text})")]
    kept = [term for term in found if "v0" not in term]
    if any(set(term) - {"v0"} not in [set(), *map(set, kept)] for term in found if "v0" in term):
        raise ValueError("0 and 1 can only be added or taken away")
    return [()] * intercept + [tuple(names[alias] for alias in term) for term in kept], groups


def with_contrasts(terms: list[Term], categorical: dict[str, bool]) -> Iterator[dict[str, bool]]:
    """Blocks of columns that span the terms without redundancy. Each says which of its parts lose a level."""
    aliases = {name: f"v{number}" for number, name in enumerate(categorical)}
    probe = {aliases[name]: pd.Categorical([0, 1]) if each else [0, 1] for name, each in categorical.items()}
    spelt = [":".join(aliases[name] for name in term) or "1" for term in terms]
    spec = formulaic.model_matrix(spelt, pd.DataFrame(probe, range(2)), context={}).model_spec
    for term, structure in zip(terms, spec.structure, strict=True):
        for block in structure.scoped_terms:
            reduced = {part.factor.expr: part.reduced for part in block.factors}
            # A margin that was not written, as b:x in x + x:a:b, is named with its categories first.
            order = (
                term if len(reduced) == len(term) else sorted(term, key=lambda name: not categorical[name])
            )
            yield {name: reduced[aliases[name]] for name in order if aliases[name] in reduced}
