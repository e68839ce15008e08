"""The exponential families that a full conditional may belong to: Gelman and others (2013), appendix A.

A log density is linear in its family's sufficient statistics, so its gradients at a few fixed probes give the natural
parameters, as functions of the other parameters: compare Hoffman, Johnson and Tran (2018). That a conditional is of
the family is only a guess here. `conjugacy.py` checks it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sievewalk.distributions import variates
from sievewalk.graph import Array, Node, arrays, constant, loops, ops, variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.passes.work import work
from sievewalk.graph.random import Stream
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.values import evaluate
from sievewalk.supports import Covariance, Interval, Ordered, Simplex, Support
from sievewalk.supports.vectors import joined
from sievewalk.target.block import Block
from sievewalk.target.fields import conditional_normal
from sievewalk.target.survey import Mode
from sievewalk.target.target import Position


class Conditional(ABC):
    """A law for a block's free coordinates, which depends on the other coordinates alone."""

    family: str  # in plain words, for the plan
    natural: Sequence[Node]  # its parameters, in the free variables
    overflows = False  # whether its draws may fall outside the support

    def __init__(self, block: Block) -> None:
        self.block = block

    @abstractmethod
    def draw(self, position: Position, stream: Stream) -> Node:
        """Values for the block. Those of a draw outside the support are not finite."""

    @abstractmethod
    def log_density(self, position: Position) -> Node:
        """Of each unit, up to terms that do not involve the block. NaN if the law is improper."""

    @property
    def work(self) -> float:
        return work(self.natural)

    def _natural(self, position: Position) -> list[Node]:
        return self.block.target.at(self.natural, position)


def slope_at(block: Block, probe: Array) -> Node:
    """The gradient of the target where the block has these free coordinates."""
    values = constant(probe.reshape(block.shape))
    return arrays.reshape(block.gradient(block.target.free, values), probe.shape)


def _on_natural_scale(block: Block, support: Support, probe: Array) -> tuple[Array, Node]:
    """The values at a probe and the kernel's gradient in them, by the chain rule."""
    value, x, slope = support.constrain(constant(probe)).value, variable(probe.shape), variable(probe.shape)
    free = support.unconstrain(x)
    found = gradient(arrays.total(free * slope) - arrays.total(support.constrain(free).log_jacobian), [x])
    return value.value, substitute(found, {x: value, slope: slope_at(block, probe)})[0]


class _Form(NamedTuple):
    """A law of one number x, whose log density is a * first(x) - b * second(x).

    It has no `extent` of its own if its draw keeps to the bounds that it is given.
    """

    family: str
    extent: tuple[float, float] | None
    statistics: Callable[[Node], tuple[Node, Node]]
    is_proper: Callable[[Node, Node], Node]
    draw: Callable[[Stream, Node, Node, Array, Array], Node]


def _normal(centre: Array) -> _Form:
    def draw(stream: Stream, a: Node, b: Node, low: Array, high: Array) -> Node:
        mean, sd = a / b + centre, 1 / ops.sqrt(b)
        if np.isinf(np.array([low, high])).all():
            return mean + sd * stream.normal(mean.shape)
        return variates.truncated_normal(stream, mean, sd, low, high)

    return _Form("normal", None, lambda x: (x - centre, ops.square(x - centre) / 2), lambda a, b: b > 0, draw)


def _gamma(family: str, power: int) -> _Form:
    """It is x to this power that is gamma."""
    return _Form(
        family,
        (0, np.inf),
        lambda x: (ops.log(x), x**power),
        lambda a, b: ((a + 1) / power > 0) & (b > 0),
        lambda stream, a, b, *_: ops.exp((variates.log_gamma(stream, (a + 1) / power) - ops.log(b)) / power),
    )


_GAMMAS = [
    _gamma("gamma", 1),
    _gamma("inverse gamma", -1),
    _gamma("root inverse gamma", -2),
    _gamma("root gamma", 2),
]
_BETA = _Form(
    "beta",
    (0, 1),
    lambda x: (ops.log(x), -ops.log1p(-x)),
    lambda a, b: (a > -1) & (b > -1),
    lambda stream, a, b, *_: variates.beta(stream, a + 1, b + 1),
)


class Entrywise(Conditional):
    """The entries of one parameter, which are independent given the rest."""

    def __init__(self, block: Block, form: _Form, probes: list[tuple[Array, Node]]) -> None:
        """Each probe has values and the kernel's gradient there, which is one equation in each entry's a and b."""
        super().__init__(block)
        self.form, self.family, (self.name,) = form, form.family, block.names
        self.support = block.target.supports[self.name]
        self.bounds, self.overflows = np.array(self.support.extent), True
        if isinstance(self.support, Interval):
            self.bounds = np.array([self.support.low, self.support.high])
            self.overflows = form.extent is not None and not np.equal(self.bounds.T, form.extent).all()
        x = variable(self.support.shape)
        derivatives = [gradient(each, [x])[0] for each in form.statistics(x)]
        (p, q), (r, s) = (map(constant, evaluate(derivatives, {x: value})) for value, _ in probes)
        one, other = (slope for _, slope in probes)
        self.natural = [(s * one - q * other) / (p * s - q * r), (r * one - p * other) / (p * s - q * r)]

    def draw(self, position: Position, stream: Stream) -> Node:
        a, b = self._natural(position)
        value = self.form.draw(stream, a, b, self.bounds[0], self.bounds[1])
        return self.block.read({self.name: self.support.unconstrain(value)})

    def log_density(self, position: Position) -> Node:
        a, b = self._natural(position)
        first, second = self.form.statistics(self.support.constrain(position[self.name]).value)
        each = ops.where(self.form.is_proper(a, b), a * first - b * second, np.nan)
        return arrays.total(self.block.read({self.name: each}), -1) + self.block.log_jacobian(position)


class Normal(Conditional):
    """Of any covariance. Where the conditional is quadratic, its normal approximation is exact."""

    family = "normal"

    def __init__(self, block: Block, mode: Mode) -> None:
        super().__init__(block)
        self.normal = conditional_normal(block)
        given = {"reference": mode.centre, "scales": mode.widths}
        self._fixed = {
            node: constant(given[name][block.numbers]) for name, node in self.normal.variables.items()
        }

    @property
    def work(self) -> float:
        return self.normal.work

    def draw(self, position: Position, stream: Stream) -> Node:
        standard = [stream.normal(each.shape) for each in self.normal.standardise(position)]
        return substitute([self.normal.restore(position, standard)], self._fixed)[0]

    def log_density(self, position: Position) -> Node:
        standard = substitute(self.normal.standardise(position), self._fixed)
        return -self.normal.algebra.dot(standard, standard) / 2


class _Memberwise(Conditional):
    """The simplexes or matrices of one parameter, which are independent given the rest. Arrays have a row for each."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        (self.name,) = block.names
        width = block.target.supports[self.name].width
        self.shape = (block.numbers.size // width, width)

    def _by_unit(self, logs: Node) -> Node:
        return arrays.total(arrays.reshape(logs, (self.block.units, -1)), -1)


class Dirichlet(_Memberwise):
    """In log ratios, the gradient is alpha less its sum times the shares."""

    family = "Dirichlet"

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        count, level = self.shape[1] + 1, np.zeros(self.shape)
        slope, tilted = (
            slope_at(block, level + each * np.eye(1, count - 1)) for each in (0, np.log(count + 1))
        )
        total = (slope - tilted)[:, :1] / ((count + 1) / (2 * count) - 1 / count)
        self.natural = [joined(slope, -arrays.total(slope, -1, keepdims=True)) + total / count]

    def draw(self, position: Position, stream: Stream) -> Node:
        logs = variates.log_gamma(stream, self._natural(position)[0])
        return arrays.reshape(logs[:, :-1] - logs[:, -1:], self.block.shape)

    def log_density(self, position: Position) -> Node:
        (alpha,), ratios = (
            self._natural(position),
            joined(arrays.reshape(position[self.name], self.shape), 0.0),
        )
        logs = ratios - arrays.logsumexp(ratios, -1, keepdims=True)
        return self._by_unit(ops.where(alpha > 0, alpha * logs, np.nan))


class Wishart(_Memberwise):
    """It is the matrix to this power, 1 or -1, that is Wishart. The probes are diagonal, with the scales of `centre`.

    There the gradient in the free coordinates is power * (df * I - S), where S is the inverse scale in their units.
    """

    def __init__(self, block: Block, power: int, centre: Array) -> None:
        super().__init__(block)
        self.power, self.family = power, "Wishart" if power > 0 else "inverse Wishart"
        size, width = block.target.supports[self.name].shape[-1], self.shape[1]
        self.single, centre, is_scale = Covariance(size), centre.reshape(self.shape), np.arange(width) < size
        slope, doubled = (power * slope_at(block, (centre + shift) * is_scale) for shift in (0, np.log(2)))
        df = slope[:, 0] + (slope[:, 0] - doubled[:, 0]) / (4.0**power - 1)
        places = np.diag(np.arange(size))
        places[np.tril_indices(size, -1)] = np.arange(size, width)
        units = np.exp(-power * (centre[:, :size, None] + centre[:, None, :size]))
        self.natural = [
            df,
            (df[:, None, None] * np.eye(size) - slope[:, np.maximum(places, places.T)]) * units,
        ]

    def draw(self, position: Position, stream: Stream) -> Node:
        """As a triangular factor, so that the matrix is never formed."""
        (dfs, spreads), size = self._natural(position), self.single.shape[0]

        def one(at: Node) -> Node:
            bartlett, spread = variates.bartlett(stream, dfs[at], size), spreads[at]
            if self.power > 0:
                upper = arrays.cholesky(spread[::-1, ::-1])[::-1, ::-1]
                return self.single.from_factor(arrays.solve_lower(arrays.transpose(upper), bartlett))
            inverse = arrays.solve_lower(arrays.transpose(bartlett)[::-1, ::-1], np.eye(size))
            return self.single.from_factor(arrays.cholesky(spread) @ inverse)

        drawn = variates.entrywise(stream, one, (), constant(np.arange(self.shape[0])))
        return arrays.reshape(drawn, self.block.shape)

    def log_density(self, position: Position) -> Node:
        (dfs, spreads), size = self._natural(position), self.single.shape[0]
        rows = arrays.reshape(position[self.name], self.shape)

        def one(at: Node) -> Node:
            factor = self.single.factor(rows[at])
            root = arrays.transpose(factor) if self.power > 0 else arrays.solve_lower(factor, np.eye(size))
            return arrays.total(ops.square(root @ arrays.cholesky(spreads[at])))

        count = self.shape[0]
        traces = loops.scan(lambda at, _: (None, one(at)), None, count)[1] if count > 1 else one(constant(0))
        heights = self.power * dfs * arrays.total(rows[:, :size], -1) - traces / 2
        return self._by_unit(ops.where(dfs > size - 1, heights, np.nan))


def families(block: Block, mode: Mode) -> Iterator[Conditional]:
    """Those that suit the support of the one parameter that the block holds."""
    (name,) = block.names
    support, numbers = block.target.supports[name], block.target.numbers[name]
    centre, width = mode.centre[numbers], mode.widths[numbers]
    if isinstance(support, Simplex):
        yield Dirichlet(block)
    elif isinstance(support, Covariance):
        yield from (Wishart(block, power, centre) for power in (-1, 1))
    elif isinstance(support, Interval | Ordered):
        low, high = (support.low, np.inf) if isinstance(support, Ordered) else support.extent
        # A step in a bounded entry's free coordinate is one in its log.
        step = width if np.isinf(np.array([low, high])).all() and isinstance(support, Interval) else 0.5
        forms = [_BETA] * (low >= 0 and high <= 1) + _GAMMAS * (low >= 0)
        probes = [_on_natural_scale(block, support, each) for each in (centre, centre + step)]
        yield from (Entrywise(block, form, probes) for form in [*forms, _normal(probes[0][0])])
