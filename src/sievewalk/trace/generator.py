"""The stand-in for `numpy.random.Generator`: the same laws, arguments and shapes, from one chain's stream.

Where NumPy would raise for a parameter's value, a draw is NaN, or `FAILED` if it is an integer.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sievewalk.distributions import catalogue, counts, variates
from sievewalk.distributions.terms import always, every, floats, guard, nonnegative
from sievewalk.distributions.univariate import Univariate
from sievewalk.graph import Node, Shape, arrays, constant, ops
from sievewalk.graph.random import Stream
from sievewalk.trace import traced
from sievewalk.trace.session import count_operation, guarded, refuse

FAILED = -(2**62)


def as_integers(drawn: Node) -> Node:
    return ops.where(ops.isnan(drawn), FAILED, ops.cast(drawn, int))


def shape_of(size: Any, *needed: Shape) -> Shape:
    """What a `size` argument asks for, given the parameters' shapes."""
    if size is None:
        return np.broadcast_shapes(*needed)
    shape = tuple(map(operator.index, np.atleast_1d(traced.known(size))))
    if np.broadcast_shapes(shape, *needed) != shape:
        raise ValueError(f"The parameters do not broadcast to size {shape}.")
    return shape


def _parameters(size: Any, *values: Any) -> tuple[list[Node], Shape]:
    nodes = floats(*map(traced.node_of, values))
    return nodes, shape_of(size, *(node.shape for node in nodes))


def _scaled(scale: Node, drawn: Node) -> Node:
    return guard(nonnegative(scale), scale, np.nan) * drawn


def _variate(method: Callable[..., Node]) -> Callable[..., Any]:
    @guarded
    def drawn(*args: Any, **kwargs: Any) -> Any:
        count_operation()
        return traced.wrap(method(*args, **kwargs))

    return drawn


class TracedGenerator:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        refuse(f"Generator.{name} cannot be compiled")

    def _from_family(self, name: str, size: Any, loc: Any, scale: Any, *shapes: Any) -> Node:
        """From the family of that name in scipy.stats, except that NumPy allows a scale of zero."""
        (centre, width, *nodes), shape = _parameters(size, loc, scale, *shapes)
        return centre + _scaled(
            width, Univariate(catalogue.UNIVARIATE[name], *nodes).draw(self.stream, shape)
        )

    @_variate
    def random(self, size: Any = None) -> Node:
        return self.stream.uniform(shape_of(size))

    @_variate
    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Node:
        return self._from_family("uniform", size, low, traced.node_of(high) - traced.node_of(low))

    @_variate
    def standard_normal(self, size: Any = None) -> Node:
        return self.stream.normal(shape_of(size))

    @_variate
    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Node:
        return self._from_family("norm", size, loc, scale)

    @_variate
    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Node:
        return ops.exp(self._from_family("norm", size, mean, sigma))

    @_variate
    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Node:
        return self._from_family("laplace", size, loc, scale)

    @_variate
    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Node:
        return self._from_family("logistic", size, loc, scale)

    @_variate
    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Node:
        return self._from_family("gumbel_r", size, loc, scale)

    @_variate
    def vonmises(self, mu: Any, kappa: Any, size: Any = None) -> Node:
        (centre, concentration), shape = _parameters(size, mu, kappa)
        return Univariate(catalogue.UNIVARIATE["vonmises"], concentration, loc=centre).draw(
            self.stream, shape
        )

    @_variate
    def standard_cauchy(self, size: Any = None) -> Node:
        return self._from_family("cauchy", size, 0, 1)

    @_variate
    def standard_t(self, df: Any, size: Any = None) -> Node:
        return self._from_family("t", size, 0, 1, df)

    @_variate
    def exponential(self, scale: Any = 1.0, size: Any = None) -> Node:
        return self._from_family("expon", size, 0, scale)

    def standard_exponential(self, size: Any = None) -> Any:
        return self.exponential(1.0, size)

    @_variate
    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Node:
        return ops.where(
            ops.equal(traced.node_of(shape), 0), 0.0, self._from_family("gamma", size, 0, scale, shape)
        )

    def standard_gamma(self, shape: Any, size: Any = None) -> Any:
        return self.gamma(shape, 1.0, size)

    @_variate
    def chisquare(self, df: Any, size: Any = None) -> Node:
        return self._from_family("chi2", size, 0, 1, df)

    @_variate
    def beta(self, a: Any, b: Any, size: Any = None) -> Node:
        return self._from_family("beta", size, 0, 1, a, b)

    @_variate
    def wald(self, mean: Any, scale: Any, size: Any = None) -> Node:
        return self._from_family("invgauss", size, 0, scale, traced.node_of(mean) / traced.node_of(scale))

    @_variate
    def binomial(self, n: Any, p: Any, size: Any = None) -> Node:
        return as_integers(self._from_family("binom", size, 0, 1, n, p))

    @_variate
    def poisson(self, lam: Any = 1.0, size: Any = None) -> Node:
        return as_integers(self._from_family("poisson", size, 0, 1, lam))

    @_variate
    def geometric(self, p: Any, size: Any = None) -> Node:
        return as_integers(self._from_family("geom", size, 0, 1, p))

    @_variate
    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Node:
        return as_integers(self._from_family("nbinom", size, 0, 1, n, p))

    @_variate
    def integers(self, low: Any, high: Any = None, size: Any = None, *, endpoint: bool = False) -> Node:
        (low, high), shape = _parameters(size, *((0, low) if high is None else (low, high)))
        if any(always(abs(each) > 2**51) for each in (low, high)):
            refuse("integers beyond 2**51 cannot be drawn in compiled code")
        return as_integers(self._from_family("randint", shape, 0, 1, low, high + endpoint))

    @_variate
    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Node:
        if not replace and size is not None:
            refuse("Generator.choice without replacement cannot be compiled")
        options, shape = traced.node_of(a), shape_of(size)
        count = options.shape[0] if options.ndim else options
        if p is None:
            position = as_integers(counts.integers(self.stream, 0, count, shape))
        else:
            (chances,) = floats(traced.node_of(p))
            if chances.ndim != 1 or not always(ops.equal(count, chances.size)):
                raise ValueError("a and p must have the same size.")
            valid = every(arrays.all_true(chances >= 0), abs(arrays.total(chances) - 1) <= 2.0**-26)
            position = ops.where(valid, variates.weighted_index(self.stream, chances, shape), FAILED)
        if not options.ndim:
            return position
        if options.dtype is bool and p is not None:
            refuse("a weighted choice among booleans cannot be compiled; choose among integers")
        failed = arrays.reshape(position < 0, shape + (1,) * (options.ndim - 1))
        marker = {float: np.nan, int: FAILED, bool: False}[options.dtype]
        return ops.where(failed, marker, options[ops.maximum(position, 0)])

    @_variate
    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Node:
        trials, chances = traced.node_of(n), traced.node_of(pvals)
        shape = shape_of(size, trials.shape, chances.shape[:-1])
        return as_integers(counts.multinomial(self.stream, trials, chances, shape))

    @_variate
    def dirichlet(self, alpha: Any, size: Any = None) -> Node:
        if traced.node_of(alpha).ndim != 1:
            raise ValueError("alpha must be a vector.")
        return variates.dirichlet(self.stream, traced.node_of(alpha), shape_of(size))

    @_variate
    def multivariate_normal(
        self, mean: Any, cov: Any, size: Any = None, check_valid: str = "warn", *, method: str = "svd"
    ) -> Node:
        """Every `method` has the same law. Only a fixed covariance may be singular."""
        centre, spread = traced.node_of(mean), traced.node_of(cov)
        if centre.ndim != 1 or spread.shape != centre.shape * 2:
            raise ValueError("mean must be a vector, and cov a square matrix of the same length.")
        factor = arrays.cholesky(spread)
        if always(arrays.any_true(ops.isnan(factor))):
            variances, axes = np.linalg.eigh(spread.value)
            factor = constant(axes) * ops.sqrt(
                np.where(abs(variances) < 1e-8 * variances.max(), 0, variances)
            )
        return variates.multivariate_normal(self.stream, centre, factor, shape_of(size))
