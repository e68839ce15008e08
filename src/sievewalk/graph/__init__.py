"""The expression graph: one immutable node type, a few primitive ops, and graph-to-graph passes."""

from sievewalk.graph.node import Array, Node, Operand, Shape, as_node, constant, variable

__all__ = ["Array", "Node", "Operand", "Shape", "as_node", "constant", "variable"]
