"""The expression graph: one immutable node type and a few primitive ops. `passes` analyses and rewrites it."""

from sievewalk.graph.node import Array, Node, Operand, Shape, as_node, constant, variable

__all__ = ["Array", "Node", "Operand", "Shape", "as_node", "constant", "variable"]
