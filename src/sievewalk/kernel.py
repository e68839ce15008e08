"""A model's log-kernel as a graph, recorded with the data as they are now."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, loops, ops, variable
from sievewalk.graph.optimise import optimise
from sievewalk.native.program import Program
from sievewalk.supports import Support
from sievewalk.trace import UntraceableError, record

Points = Mapping[str, Array]  # for each parameter, a batch of values along the first axis


class Kernel:
    """`plain` is the graph as written, and `node` is its optimised form. Either may be a callback."""

    def __init__(self, function: Callable[..., Any], supports: Mapping[str, Support]) -> None:
        self.function, self.supports = function, dict(supports)
        self.variables = {
            name: variable(each.shape, each.dtype, ("value", name)) for name, each in supports.items()
        }
        self.obstacle: str | None = None
        try:
            self.plain = self._scalar(record(function, **self.variables))
        except UntraceableError as error:
            self.obstacle = str(error)
            self.plain = loops.callback(self._call_back, list(self.variables.values()), [((), float)])[0]

    def _scalar(self, result: Any) -> Node:
        if not isinstance(result, Node) or result.size != 1:
            raise ModelError("The kernel must return one number. Sum the log densities of the rows.")
        return ops.cast(result[(0,) * result.ndim], float)

    @property
    def compiled(self) -> bool:
        return self.obstacle is None

    @cached_property
    def node(self) -> Node:
        return optimise(self.plain)

    @cached_property
    def _program(self) -> Program:
        return Program(list(self.variables.values()), [self.node])

    def evaluate(self, points: Points) -> Array:
        """The kernel at each point, through native code."""
        return self._program(*(points[name] for name in self.variables))[0]

    def _call_back(self, *batches: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            points = (dict(zip(self.variables, point, strict=True)) for point in zip(*batches, strict=True))
            return [np.array([np.asarray(self.function(**point), float).item() for point in points])]

    def verify(self, points: Points, values: Array | None = None) -> None:
        """Raise unless the user's function has these values (by default, the compiled ones), and none is +inf."""
        values = self.evaluate(points) if values is None else values
        expected = self._call_back(*(points[name] for name in self.variables))[0]
        if (expected == np.inf).any():
            raise ModelError("The kernel is +inf.")
        if not np.allclose(values, expected, rtol=1e-7, atol=1e-3, equal_nan=True):
            raise ModelError("The compiled kernel differs from the function.")
