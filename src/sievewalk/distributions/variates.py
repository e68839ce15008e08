"""Exact random variates. Parameters broadcast against each other and against `shape`.

Every loop is bounded. A draw is NaN if its parameters are invalid or its loop reaches the bound.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sievewalk.distributions.terms import always, finite_df, floats
from sievewalk.graph import Node, Operand, Shape, arrays, as_node, loops, ops
from sievewalk.graph.node import broadcast, compact
from sievewalk.graph.passes.partials import LOG_ROOT_TAU
from sievewalk.graph.random import Stream, Words

# Every rejection method here accepts over half its candidates, so this fails less than once in 2^200.
MOST_TRIES = 200
# So many entries make their first try all at once, which is quicker to run but slower to compile.
_MANY = 32
# In standard deviations: where a truncated normal's distribution function is too blunt to invert.
_FAR, _NARROW = 6.0, 0.03


def joint_shape(shape: Shape, *operands: Operand) -> Shape:
    return np.broadcast_shapes(shape, *(as_node(operand).shape for operand in operands))


def is_positive(x: Node) -> Node:
    return (x > 0) & (x < np.inf)


def entrywise(stream: Stream, draw: Callable[..., Node], shape: Shape, *parameters: Node) -> Node:
    """`draw(*parameters)` for one entry after another, so that a rejection repeats only its own entry."""
    shape = joint_shape(shape, *parameters)
    if 0 in shape:
        return broadcast(0.0, shape)
    cores = [compact(each) for each in parameters]
    flat = [
        arrays.reshape(each, ()) if each.size == 1 else arrays.ravel(broadcast(each, shape)) for each in cores
    ]
    if math.prod(shape) == 1:
        only = draw(*flat)
        return arrays.reshape(only, shape + only.shape)

    def step(counter: Node, words: Words) -> tuple[Words, Node]:
        stream.words = words
        drawn = draw(*(each[counter] if each.ndim else each for each in flat))
        return stream.words, drawn

    stream.words, stack = loops.scan(step, stream.words, math.prod(shape))
    return arrays.reshape(stack, shape + stack.shape[1:])


def first_accepted(stream: Stream, attempt: Callable[[], tuple[Node, Node]], needed: Node) -> Node:
    """Repeat `attempt`, which gives a candidate and whether it is accepted. NaN where not `needed`."""

    def step(counter: Node, old: tuple[Node, Node]) -> tuple[Node, Node]:
        candidate, accepted = attempt()
        return ops.where(accepted, candidate, np.nan), ~accepted

    return stream.repeat_while(lambda state: state[1], step, (as_node(np.nan), needed), MOST_TRIES)[0]


def _gamma_factors(stream: Stream, shape_parameter: Operand, shape: Shape) -> tuple[Node, Node]:
    """g and b such that g exp(b) is gamma. Marsaglia and Tsang (2000), "A simple method for generating
    gamma variables"."""
    (alpha,) = floats(shape_parameter)
    small = alpha < 1

    def attempt(d: Node, size: Shape = ()) -> tuple[Node, Node]:
        z = stream.normal(size)
        y = z * (1 / ops.sqrt(9 * d))
        log_ratio = 0.5 * z * z + d * (3 * ops.log1p(y) - y * (3 + y * (3 + y)))  # NaN below y = -1
        return d * (1 + y) ** 3, -stream.exponential(size) < log_ratio

    def draw(d: Node, needed: Node) -> Node:
        return first_accepted(stream, lambda: attempt(d), needed)

    d, valid, shape = alpha + ops.where(small, 2 / 3, -1 / 3), is_positive(alpha), joint_shape(shape, alpha)
    first, accepted = attempt(d, shape) if math.prod(shape) >= _MANY else (np.nan, as_node(False))
    drawn = ops.where(valid & accepted, first, entrywise(stream, draw, shape, d, valid & ~accepted))
    if always(~small):
        return drawn, as_node(0.0)
    return drawn, stream.exponential(drawn.shape) * ops.where(small, -1 / alpha, 0.0)


def gamma(stream: Stream, shape_parameter: Operand, shape: Shape = ()) -> Node:
    """With scale 1. As in NumPy, a tiny shape parameter can give exactly 0."""
    drawn, boost = _gamma_factors(stream, shape_parameter, shape)
    return drawn * ops.exp(boost)


def log_gamma(stream: Stream, shape_parameter: Operand, shape: Shape = ()) -> Node:
    """The log of a gamma variate, which does not underflow."""
    drawn, boost = _gamma_factors(stream, shape_parameter, shape)
    return ops.log(drawn) + boost


def chi_square(stream: Stream, df: Operand, shape: Shape = ()) -> Node:
    return 2 * gamma(stream, as_node(df) / 2, shape)


def student_t(stream: Stream, df: Operand, shape: Shape = ()) -> Node:
    half = finite_df(*floats(df)) / 2
    drawn, boost = _gamma_factors(stream, half, shape)
    return stream.normal(drawn.shape) * ops.sqrt(half / drawn) * ops.exp(-0.5 * boost)


def beta(stream: Stream, a: Operand, b: Operand, shape: Shape = ()) -> Node:
    shape = joint_shape(shape, a, b)
    return ops.expit(log_gamma(stream, a, shape) - log_gamma(stream, b, shape))


def von_mises(stream: Stream, kappa: Operand, shape: Shape = ()) -> Node:
    """By rejection from a wrapped Cauchy: Best and Fisher (1979), in half angles, which suit any concentration."""

    def draw(kappa: Node) -> Node:
        least = 0.5 + 0.5 / (ops.apply("hypot", 1.0, 2 * kappa) + 2 * kappa)

        def attempt() -> tuple[Node, Node]:
            tangent = ops.sqrt(least / (least + 2 * kappa)) * stream.normal() / stream.normal()
            c = least + 2 * kappa / (1 + 1 / ops.square(tangent))
            return 2 * ops.apply("arctan", tangent), -stream.exponential() < ops.log(c) + 1 - c

        return first_accepted(stream, attempt, (kappa >= 0) & (kappa < np.inf))

    return entrywise(stream, draw, shape, *floats(kappa))


def dirichlet(stream: Stream, alpha: Operand, shape: Shape = ()) -> Node:
    """Along the last axis, which comes after `shape`."""
    logs = ops.where(ops.equal(alpha, 0.0), -np.inf, log_gamma(stream, alpha, (*shape, 1)))
    weights = ops.exp(logs - arrays.reduce("maximum", logs, -1, keepdims=True))
    return weights / arrays.total(weights, -1, keepdims=True)


def weighted_index(stream: Stream, weights: Node, shape: Shape = ()) -> Node:
    """An integer position along the last axis, or -1 unless the weights have a finite, positive sum."""
    running = loops.cumulative_sum(arrays.rearrange(weights, lambda array: np.moveaxis(array, -1, 0)))
    total = running[-1]
    threshold = stream.uniform(joint_shape(shape, total)) * total
    passed = arrays.rearrange(running, lambda array: np.moveaxis(array, 0, -1)) < threshold[..., None]
    return ops.where(is_positive(total), arrays.total(passed, -1), -1)


def categorical(stream: Stream, log_weights: Operand, shape: Shape = ()) -> Node:
    """`weighted_index` from logs, of which NaN counts as zero weight."""
    (logs,) = floats(log_weights)
    logs = ops.where(ops.isnan(logs), -np.inf, logs)
    return weighted_index(stream, ops.exp(logs - arrays.reduce("maximum", logs, -1, keepdims=True)), shape)


class _Window(NamedTuple):
    """An interval in standard deviations, mirrored if need be so that most of it lies above the mean."""

    mirrored: Node
    near: Node
    far: Node
    width: Node
    valid: Node

    @classmethod
    def of(cls, mean: Node, sd: Node, low: Node, high: Node) -> _Window:
        one_sided = ops.equal(low, -np.inf) | ops.equal(high, np.inf)
        valid = is_positive(sd) & (low < high) & ops.isfinite(mean)
        if always(one_sided):
            mirrored = high < np.inf
            near = (ops.where(mirrored, high, low) - mean) * (ops.where(mirrored, -1.0, 1.0) / sd)
            return cls(mirrored, near, as_node(np.inf), as_node(np.inf), valid)
        a, b = (low - mean) / sd, (high - mean) / sd
        mirrored = b < -a
        return cls(mirrored, ops.where(mirrored, -b, a), ops.where(mirrored, -a, b), (high - low) / sd, valid)


def truncated_normal(
    stream: Stream, mean: Operand, sd: Operand, low: Operand, high: Operand, shape: Shape = ()
) -> Node:
    """By inversion; in a far tail or a narrow interval, by rejection from a truncated exponential, after
    Robert (1995), "Simulation of truncated normal variables"."""
    mean, sd, low, high = floats(mean, sd, low, high)
    shape = joint_shape(shape, mean, sd, low, high)
    mirrored, near, far, width, valid = _Window.of(mean, sd, low, high)
    step = ops.where(mirrored, -sd, sd)
    beyond = ops.ndtr(-far)
    inverted = mean - step * ops.ndtri(beyond + stream.uniform(shape) * (ops.ndtr(-near) - beyond))
    hard = (near > _FAR) | (width < _NARROW)

    def offset(near: Node, width: Node, needed: Node) -> Node:
        def attempt() -> tuple[Node, Node]:
            u, drop = stream.uniform(), near * width
            t = ops.where(abs(drop) < 2.0**-53, u * width, -ops.log1p(u * ops.expm1(-drop)) / near)
            return t, 0.5 * t * t < stream.exponential()

        return first_accepted(stream, attempt, needed)

    offsets = entrywise(stream, offset, shape, near, width, hard & valid)
    drawn = ops.where(hard, ops.where(mirrored, high, low) + step * offsets, inverted)
    return ops.where(valid, ops.where(drawn < low, low, ops.where(drawn > high, high, drawn)), np.nan)


def truncated_normal_log_mass(mean: Operand, sd: Operand, low: Operand, high: Operand) -> Node:
    """The log of the probability that the normal variate lies between the bounds."""
    _, near, far, width, valid = _Window.of(*floats(mean, sd, low, high))
    # Choosing by `where` keeps an infinite bound out of the gradient.
    log_mass = ops.log_ndtr(ops.where(near > -40, -near, 40.0))
    if not far.is_filled_with(np.inf):
        fall = ops.where(far < np.inf, ops.log_ndtr(-far) - log_mass, -np.inf)
        # A narrow interval's mass is a series about its middle, in Hermite polynomials.
        middle, squared = ops.square(near + width / 2), width * width
        series = squared * ((middle - 1) / 24 + squared * (middle * (middle - 6) + 3) / 1920)
        narrow = ops.log(width * (1 + series)) - middle / 2 - LOG_ROOT_TAU
        log_mass = ops.where(
            squared * (1 + middle) < _NARROW**2, narrow, log_mass + ops.log(-ops.expm1(fall))
        )
    return ops.where(valid, log_mass, np.nan)


def multivariate_normal(stream: Stream, mean: Operand, factor: Node, shape: Shape = ()) -> Node:
    """With covariance `factor @ factor.T`, along a last axis that comes after `shape`."""
    return stream.normal((*shape, factor.shape[1])) @ arrays.transpose(factor) + mean


def bartlett(stream: Stream, df: Operand, size: int) -> Node:
    """The lower factor of a standard Wishart matrix.

    Smith and Hocking (1972), "Wishart variate generator".
    """
    roots = ops.sqrt(chi_square(stream, as_node(df) - np.arange(size)))
    below = np.tril_indices(size, -1)
    return arrays.replace(roots * np.eye(size), below, stream.normal((len(below[0]),)))


def wishart(stream: Stream, df: Operand, scale: Node) -> Node:
    factor = arrays.cholesky(scale) @ bartlett(stream, df, scale.shape[0])
    return factor @ arrays.transpose(factor)


def inverse_wishart(stream: Stream, df: Operand, scale: Node) -> Node:
    root = arrays.solve_lower(bartlett(stream, df, scale.shape[0]), arrays.transpose(arrays.cholesky(scale)))
    return arrays.transpose(root) @ root
