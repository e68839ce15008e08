"""Distributions of vectors and matrices. Constructors take what their namesakes in scipy.stats take.

The log density is NaN wherever SciPy's would raise, as for a covariance that is not positive definite.
Formulas: Gelman and others (2013), "Bayesian Data Analysis", appendix A.
"""

import math
from typing import Any

import numpy as np

from sievewalk.distributions import counts, terms, variates
from sievewalk.distributions.terms import every, floats, guard
from sievewalk.graph import Node, Operand, Shape, arrays, as_node, ops
from sievewalk.graph.linear_algebra import over_stack
from sievewalk.graph.passes.partials import LOG_ROOT_TAU
from sievewalk.graph.random import Stream


class Multivariate:
    """Points lie along the last axes, which have `event_shape`. `draw` puts its `shape` before those."""

    event_shape: Shape
    batch_shape: Shape = ()
    discrete = False
    can_draw = True
    support = (as_node(-np.inf), as_node(np.inf))  # bounds on each entry

    def log_density(self, x: Operand) -> Node:
        raise NotImplementedError

    def draw(self, stream: Stream, shape: Shape = ()) -> Node:
        raise NotImplementedError


def as_matrix(value: Node, size: int) -> Node:
    """A number or a vector stands for a diagonal matrix."""
    matrix = value if value.ndim > 1 else ops.where(np.eye(size, dtype=bool), value, 0.0)
    if matrix.shape != (size, size) or (value.ndim == 1 and value.size != size):
        raise ValueError(f"Expected a {size} x {size} matrix, not shape {value.shape}.")
    return matrix


def _log_root_determinant(factor: Node) -> Node:
    return arrays.total(ops.log(arrays.diagonal(factor)), -1)


class _Elliptical(Multivariate):
    def __init__(self, centre: Operand | None, spread: Operand | None, allow_singular: bool) -> None:
        if allow_singular:
            raise NotImplementedError("with allow_singular=True")
        (self._spread,) = floats(1.0 if spread is None else spread)
        if centre is None:
            centre = np.zeros(self._spread.shape[0] if self._spread.ndim > 1 else 1)
        (self.centre,) = floats(centre)
        self.size = self.centre.size
        if self.centre.ndim > 1 and self.size > 1:
            raise ValueError(f"The mean must be a vector, not of shape {self.centre.shape}.")
        self.centre, self.event_shape = arrays.ravel(self.centre), (self.size,)
        if self._spread.ndim > 1:
            self.factor = arrays.cholesky(as_matrix(self._spread, self.size))
        else:
            self.factor = as_matrix(ops.sqrt(self._spread), self.size)

    def _distance(self, x: Operand) -> tuple[Node, Node]:
        """The squared Mahalanobis distance, and the log of the root of the determinant."""
        gap = x - self.centre
        if gap.shape[-1] != self.size:
            raise ValueError(f"Expected points of length {self.size}, not shape {gap.shape}.")
        if self._spread.ndim < 2:
            sd = ops.sqrt(self._spread)
            z, log_root = gap / sd, arrays.total(ops.log(sd)) * (self.size // sd.size)
        elif gap.ndim == 1:
            z, log_root = arrays.solve_lower(self.factor, gap), _log_root_determinant(self.factor)
        else:
            inverse = arrays.solve_lower(self.factor, np.eye(self.size))
            z, log_root = gap @ arrays.transpose(inverse), _log_root_determinant(self.factor)
        return arrays.total(z * z, -1), log_root


class MultivariateNormal(_Elliptical):
    def __init__(self, mean: Operand | None = None, cov: Operand = 1, allow_singular: bool = False) -> None:
        super().__init__(mean, cov, allow_singular)

    def log_density(self, x: Operand) -> Node:
        distance, log_root = self._distance(x)
        return -0.5 * distance - (log_root + self.size * LOG_ROOT_TAU)

    def draw(self, stream: Stream, shape: Shape = ()) -> Node:
        return variates.multivariate_normal(stream, self.centre, self.factor, shape)


class MultivariateT(_Elliptical):
    def __init__(
        self, loc: Operand | None = None, shape: Operand = 1, df: Operand = 1, allow_singular: bool = False
    ) -> None:
        super().__init__(loc, shape, allow_singular)
        self.df = terms.finite_df(*floats(df))

    def log_density(self, x: Operand) -> Node:
        (distance, log_root), df, half = self._distance(x), self.df, self.size / 2
        constant = math.lgamma(half) - terms.betaln(df / 2, half) - half * ops.log(math.pi * df) - log_root
        return guard(df > 0, constant - (df / 2 + half) * ops.log1p(distance * (1 / df)), np.nan)

    def draw(self, stream: Stream, shape: Shape = ()) -> Node:
        stretch = ops.sqrt(self.df / variates.chi_square(stream, self.df, (*shape, 1)))
        return self.centre + stretch * variates.multivariate_normal(stream, 0.0, self.factor, shape)


class MatrixNormal(Multivariate):
    def __init__(self, mean: Operand | None = None, rowcov: Operand = 1, colcov: Operand = 1) -> None:
        spreads = floats(rowcov, colcov)
        (self.mean,) = floats(np.zeros([(*each.shape, 1)[0] for each in spreads]) if mean is None else mean)
        if self.mean.ndim != 2:
            raise ValueError(f"The mean must be a matrix, not of shape {self.mean.shape}.")
        self.event_shape = self.mean.shape
        self.rows, self.columns = (
            arrays.cholesky(as_matrix(each, size)) if each.ndim > 1 else as_matrix(ops.sqrt(each), size)
            for each, size in zip(spreads, self.event_shape, strict=True)
        )

    def _distance(self, gap: Node) -> Node:
        half = arrays.transpose(arrays.solve_lower(self.rows, gap))
        return arrays.total(ops.square(arrays.solve_lower(self.columns, half)))

    def log_density(self, x: Operand) -> Node:
        (point,), (height, width) = floats(x), self.event_shape
        if point.shape[-2:] != self.event_shape:
            raise ValueError(f"Expected {height} x {width} matrices, not shape {point.shape}.")
        log_root = width * _log_root_determinant(self.rows) + height * _log_root_determinant(self.columns)
        return -0.5 * over_stack(self._distance, point - self.mean) - (
            log_root + self.mean.size * LOG_ROOT_TAU
        )

    def draw(self, stream: Stream, shape: Shape = ()) -> Node:
        return self.mean + self.rows @ stream.normal(shape + self.event_shape) @ arrays.transpose(
            self.columns
        )


class Dirichlet(Multivariate):
    support = (as_node(0.0), as_node(1.0))

    def __init__(self, alpha: Operand) -> None:
        (self.alpha,) = floats(alpha)
        if self.alpha.ndim != 1:
            raise ValueError(f"alpha must be a vector, not of shape {self.alpha.shape}.")
        self.event_shape = self.alpha.shape

    def log_density(self, x: Operand) -> Node:
        """The last entry may be left out."""
        (point,), alpha = floats(x), self.alpha
        if point.shape[-1] == alpha.size - 1:
            point = arrays.concatenate([point, 1 - arrays.total(point, -1, keepdims=True)], -1)
        if point.shape[-1] != alpha.size:
            raise ValueError(f"Expected {alpha.size} shares, not shape {point.shape}.")
        constant = ops.gammaln(arrays.total(alpha)) - arrays.total(ops.gammaln(alpha))
        inside = arrays.all_true((point > 0) | (ops.equal(point, 0.0) & (alpha >= 1)), -1)
        valid = every(arrays.all_true(alpha > 0), inside, abs(arrays.total(point, -1) - 1) <= 1e-9)
        return guard(valid, arrays.total(terms.xlogy(alpha - 1, point), -1) + constant, np.nan)

    def draw(self, stream: Stream, shape: Shape = ()) -> Node:
        return variates.dirichlet(stream, self.alpha, shape)


class Multinomial(Multivariate):
    discrete = True

    def __init__(self, n: Operand, p: Operand) -> None:
        trials, chances = floats(n, p)
        self.p = chances
        self.n = trials if terms.always(terms.whole(trials)) else ops.floor(trials)
        self.event_shape, self.support = chances.shape[-1:], (as_node(0.0), self.n[..., None])
        self.batch_shape = np.broadcast_shapes(trials.shape, chances.shape[:-1])

    def log_density(self, x: Operand) -> Node:
        (k,) = floats(x)
        if k.shape[-1:] != self.event_shape:
            raise ValueError(f"Expected {self.event_shape[0]} counts, not shape {k.shape}.")
        ways = ops.gammaln(self.n + 1) - arrays.total(ops.gammaln(k + 1), -1)
        inside = every(arrays.all_true((k >= 0) & terms.whole(k), -1), ops.equal(arrays.total(k, -1), self.n))
        value = guard(inside, ways + arrays.total(terms.xlogy(k, self.p), -1), -np.inf)
        sums_to_one = abs(arrays.total(self.p, -1) - 1) <= 1e-9
        return guard(every(self.n >= 0, arrays.all_true(self.p >= 0, -1), sums_to_one), value, np.nan)

    def draw(self, stream: Stream, shape: Shape = ()) -> Node:
        return counts.multinomial(stream, self.n, self.p, shape)


class Wishart(Multivariate):
    def __init__(self, df: Operand, scale: Operand) -> None:
        self.df, spread = floats(df, scale)
        if self.df.ndim:
            raise ValueError("The degrees of freedom must be one number.")
        self.size = spread.shape[0] if spread.ndim else 1
        self.scale, self.event_shape = as_matrix(spread, self.size), (self.size, self.size)

    def _kernel(self, x: Node) -> Node:
        factor = arrays.cholesky(self.scale)
        # SciPy takes the determinant from the lower triangle, but the trace from the whole matrix.
        inverse = arrays.solve_lower(factor, np.eye(self.size))
        trace = arrays.total((arrays.transpose(inverse) @ inverse) * x)
        log_root = _log_root_determinant(arrays.cholesky(x))
        return (self.df - self.size - 1) * log_root - trace / 2 - self.df * _log_root_determinant(factor)

    def log_density(self, x: Operand) -> Node:
        (point,), size = floats(x), self.size
        if point.shape[-2:] != self.event_shape:
            raise ValueError(f"Expected {size} x {size} matrices, not shape {point.shape}.")
        log_gammas = arrays.total(ops.gammaln((self.df - np.arange(size)) / 2))
        constant = log_gammas + size * (size - 1) / 4 * math.log(math.pi) + self.df * (size / 2 * math.log(2))
        return guard(self.df > size - 1, over_stack(self._kernel, point) - constant, np.nan)

    def _draw_one(self, stream: Stream) -> Node:
        return variates.wishart(stream, self.df, self.scale)

    def draw(self, stream: Stream, shape: Shape = ()) -> Node:
        return variates.entrywise(stream, lambda: self._draw_one(stream), shape)


class InverseWishart(Wishart):
    def _kernel(self, x: Node) -> Node:
        factor, root = arrays.cholesky(self.scale), arrays.cholesky(x)
        trace = arrays.total(ops.square(arrays.solve_lower(root, factor)))
        log_root = _log_root_determinant(root)
        return self.df * _log_root_determinant(factor) - (self.df + self.size + 1) * log_root - trace / 2

    def _draw_one(self, stream: Stream) -> Node:
        return variates.inverse_wishart(stream, self.df, self.scale)


# Each class, and the attributes under which SciPy's frozen distribution keeps its arguments.
FAMILIES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "multivariate_normal": (MultivariateNormal, ("mean", "cov")),
    "multivariate_t": (MultivariateT, ("loc", "shape", "df")),
    "matrix_normal": (MatrixNormal, ("mean", "rowcov", "colcov")),
    "dirichlet": (Dirichlet, ("alpha",)),
    "multinomial": (Multinomial, ("n", "p")),
    "wishart": (Wishart, ("df", "scale")),
    "invwishart": (InverseWishart, ("df", "scale")),
}
