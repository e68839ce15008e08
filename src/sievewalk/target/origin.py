"""Where a factor of the target came from."""

from dataclasses import dataclass
from typing import Literal

from sievewalk.graph import Node
from sievewalk.graph.node import ancestry
from sievewalk.kernel import Kernel


@dataclass(frozen=True)
class Origin:
    """A density of scipy.stats is "observed" if its variate is data, and a "prior" if that is made of parameters
    alone. It is "mixed" if of both, as residuals are. All else that the user wrote is a "formula"."""

    kind: Literal["observed", "prior", "mixed", "formula", "jacobian", "constraint", "summed"]
    distribution: str | None = None  # such as "scipy.stats.norm"
    line: str | None = None  # the user's
    parameters: frozenset[str] = frozenset()  # in the variate


FORMULA, JACOBIAN, CONSTRAINT = Origin("formula"), Origin("jacobian"), Origin("constraint")
SUMMED = Origin("summed")  # of all the factors of some integers, summed over their values


def origins(kernel: Kernel) -> dict[Node, Origin]:
    """Of the log densities in the plain graph, and of their sums, which a rewrite may replace whole."""
    parameters = {node: frozenset([name]) for name, node in kernel.variables.items()}
    has_data: dict[Node, bool] = {}  # any constant but an index
    for node in ancestry([each.variate for each in kernel.densities.values()]):
        parameters.setdefault(node, frozenset[str]().union(*(parameters[arg] for arg in node.args)))
        operands = node.args[:1] if node.op == "gather" else node.args
        has_data[node] = node.is_constant or any(has_data[arg] for arg in operands)
    found: dict[Node, Origin] = {}
    for node in ancestry([kernel.plain]):
        if density := kernel.densities.get(node):
            distribution, line, variate = density
            if variate.is_constant:
                found[node] = Origin("observed", distribution, line)
            else:
                found[node] = Origin(
                    "mixed" if has_data[variate] else "prior", distribution, line, parameters[variate]
                )
        elif node.op == "reduce" and node.detail[0] == "add" and node.args[0] in found:
            found[node] = found[node.args[0]]
    return found
