"""A user's function inside a sweep: compiled with it if it can be traced, and otherwise called in Python."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sievewalk import forks
from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, Shape, arrays, constant, loops, ops, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.random import Stream
from sievewalk.graph.rewrite import substitute
from sievewalk.trace import UntraceableError, record
from sievewalk.trace.generator import FAILED

Function = Callable[..., Any]
_SEED_WORDS = 2
_one_at_a_time = forks.new_lock()  # chains run in several threads, which the user's code need not expect


@dataclass(frozen=True)
class Role:
    """What a function is, such as "The draw for x", and the shape of each thing that it must return."""

    title: str
    results: Mapping[str, Shape]

    def split(self, result: Any) -> list[Any]:
        """The several results, in order."""
        count = len(self.results)
        if count == 1:
            return [result]
        several = isinstance(result, tuple | list) or getattr(result, "ndim", 0) > 0
        parts = list(result) if several else []
        if len(parts) != count:
            raise ModelError(f"{self.title} must return a tuple: ({', '.join(self.results)}).")
        return parts

    def conform(self, result: Any) -> list[Any]:
        """Each result as floats of its shape, give or take axes of length one: nodes for nodes."""
        found = []
        for (name, shape), part in zip(self.results.items(), self.split(result), strict=True):
            part = self.as_floats(name, part)
            if [each for each in part.shape if each != 1] != [each for each in shape if each != 1]:
                raise ModelError(
                    f"{self.title} must give {name} the shape {shape}, but gives {part.shape}. "
                    "Check the size argument of its draws."
                )
            found.append(arrays.reshape(part, shape) if isinstance(part, Node) else part.reshape(shape))
        return found

    def as_floats(self, name: str, part: Any) -> Any:
        if isinstance(part, tuple) and part and all(isinstance(each, Node) for each in part):
            part = arrays.stack(part) if len({each.shape for each in part}) == 1 else None
        if isinstance(part, Node):
            value = ops.cast(part, float)
            failed = _rests_on_failure(part) | (part.dtype is int and abs(value) > -FAILED / 2)
            return ops.where(failed, np.nan, value)
        try:
            return np.asarray(part).astype(float, casting="same_kind")
        except TypeError, ValueError:
            raise ModelError(f"{self.title} must give {name} as real numbers, not {part!r:.60}.") from None


def _rests_on_failure(result: Node) -> Node:
    """Whether NumPy would have raised on the way here. Unlike NaN, an integer's mark is lost in `argmax` or `==`."""
    failed: dict[Node, Node] = {}
    sound = constant(False)
    for node in ancestry([result]):
        marks = [failed[arg] for arg in node.args]
        if node.is_constant:
            failed[node] = constant(node.dtype is int and bool((node.value == FAILED).any()))
        elif node.op == "where" and any(
            mark is not sound for mark in marks[1:]
        ):  # only the side taken counts
            failed[node] = marks[0] | arrays.any_true(ops.where(node.args[0], *marks[1:]))
        else:
            failed[node] = functools.reduce(
                operator.or_, (mark for mark in marks if mark is not sound), sound
            )
    return failed[result]


class UserFunction:
    """`function(*fixed, rng, **values)`, recorded with its data as they are now. Only a `random` one gets rng."""

    def __init__(
        self,
        function: Function,
        role: Role,
        variables: Mapping[str, Node],
        *,
        random: bool = False,
        fixed: Sequence[object] = (),
    ) -> None:
        self.function, self.role, self.variables = function, role, variables
        self.random, self.fixed = random, fixed
        self._words = [variable((), int) for _ in range(4 * random)]
        self.remarks: list[str] = []  # for the plan
        stream = Stream(self._words)
        try:
            result = record(function, *fixed, *[stream] * random, **variables)
        except UntraceableError as error:
            self.remarks.append(f"calling Python ({error})")
            seed = [stream.bits((_SEED_WORDS,))] if random else []
            shapes = [(shape, float) for shape in role.results.values()]
            self.results = loops.callback(self._call_each, [*seed, *variables.values()], shapes)
        else:
            self.results = role.conform(result)
        self._last_words = stream.words

    def __call__(self, values: Mapping[str, Node], stream: Stream | None = None) -> list[Node]:
        """The results, as floats. A variate that failed is NaN."""
        given = {node: values[name] for name, node in self.variables.items()}
        if stream is None:
            return substitute(self.results, given)
        given |= dict(zip(self._words, stream.words, strict=True))
        found, count = substitute([*self.results, *self._last_words], given), len(self.results)
        stream.words = tuple(found[count:])
        return found[:count]

    def _call_each(self, *batches: Array) -> list[Array]:
        """Each chain's generator is seeded from its own stream, so the run's seed still decides the draws."""
        rows = []
        with _one_at_a_time, np.errstate(all="ignore"):
            for row in zip(*batches, strict=True) if batches else [()]:
                rng = [np.random.default_rng(row[0].view(np.uint64))] if self.random else []
                values = dict(zip(self.variables, row[self.random :], strict=True))
                try:
                    result = self.function(*self.fixed, *rng, **values)
                except Exception as error:
                    raise ModelError(f"{self.role.title} raised {error!r}.") from error
                rows.append(self.role.conform(result))
        return [np.array(column) for column in zip(*rows, strict=True)]
