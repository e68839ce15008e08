from sievewalk.graph import Node, arrays
from sievewalk.trace.dispatch import node_rule
@node_rule("numpy.linalg.eigh")
def _e(a: Node):
    b=arrays.eigh(a)
    return b[-1], arrays.transpose(b[:-1])
