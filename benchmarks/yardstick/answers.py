"""Known answers, by routes that share nothing with a Markov chain. Each is a law of weighted points."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import interpolate, special, stats

# Were the points independent, their error would be a sixteenth of the MCSE at an ESS of 4,000.
SOBOL_POINTS = 2**20
# The mass that a cell at the edge of a grid may hold, unless the support ends there.
EDGE_MASS = 1e-6


class Law(NamedTuple):
    """Increasing values and their probabilities. Only the first `moments` obey a central limit theorem."""

    values: np.ndarray
    weights: np.ndarray
    moments: int = 2


class Target(NamedTuple):
    """`answer()` gives the law of some rows of the summary, and of each `derived` function of the fit.

    An improper target has no answer.
    """

    kernel: Callable
    supports: Mapping
    answer: Callable[[], Mapping[str, Law]] | None
    derived: Mapping[str, Callable] = {}


def points(values, weights=None, moments=2):
    values, place = np.unique(np.ravel(values).astype(float), return_inverse=True)
    weights = np.bincount(place, None if weights is None else np.ravel(weights))
    return Law(values, weights / weights.sum(), moments)


def midpoints(low, high, count):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def exact(distribution, moments=2):
    """A frozen SciPy distribution, at evenly spaced quantiles."""
    return points(distribution.ppf(midpoints(0, 1, 2**16)), moments=moments)


def chance(probability):
    return points([0, 1], [1 - probability, probability])


def uniforms(count):
    """Rows of independent variates, from a scrambled Sobol sequence (Owen 1998)."""
    return stats.qmc.Sobol(count, bits=52, rng=0).random(SOBOL_POINTS).T


def normals(count):
    return special.ndtri(uniforms(count))


def either(first, second):
    """An equal mixture of two laws, as when a symmetry swaps them."""
    return points(np.r_[first.values, second.values], np.r_[first.weights, second.weights])


def mixture(weights, components):
    """A mixture of one frozen distribution with arrays for parameters, from its distribution function."""
    weights = np.ravel(weights)
    matter = weights > 1e-9 * weights.max()
    edges = np.linspace(components.ppf(1e-7)[matter].min(), components.isf(1e-7)[matter].max(), 1501)
    return points((edges[1:] + edges[:-1]) / 2, np.diff(components.cdf(edges[:, None]) @ weights))


def normalised(log_weights):
    return special.softmax(log_weights)


def marginal(weights, axis):
    return weights.sum(axis=tuple(other for other in range(weights.ndim) if other != axis))


def quadrature(log_density, axes, bounded=()):
    """The midpoint rule, on `(low, high, cells)` for each name: the open mesh, and its weights.

    The box closes in on the mass. It may cut the density off only along the `bounded` axes.
    """
    while True:
        mesh = np.ix_(*(midpoints(*axis) for axis in axes.values()))
        weights, closer = normalised(log_density(*mesh)), {}
        for index, (name, (low, high, cells)) in enumerate(axes.items()):
            mass = marginal(weights, index)
            if name not in bounded and max(mass[0], mass[-1]) > EDGE_MASS:
                raise ValueError(f"The grid cuts off {name}: its ends hold {mass[0]:.0e} and {mass[-1]:.0e}.")
            held, edges = np.flatnonzero(mass > EDGE_MASS / 1e4), np.linspace(low, high, cells + 1)
            first, last = max(held[0] - 2, 0), min(held[-1] + 3, cells)
            if last - first < 0.6 * cells:
                closer[name] = (edges[first], edges[last], cells)
        if not closer:
            return mesh, weights
        axes = axes | closer


def grid(log_density, bounded=(), **axes):
    """The marginal law of each argument of a log density that broadcasts."""
    mesh, weights = quadrature(log_density, axes, bounded)
    return {name: points(mesh[index], marginal(weights, index)) for index, name in enumerate(axes)}


def refined(law):
    """A smooth law on a coarse grid, interpolated so that its tails can be cut anywhere."""
    half = (law.values[1] - law.values[0]) / 2
    values = midpoints(law.values[0] - half, law.values[-1] + half, 20 * len(law.values))
    return points(values, np.exp(interpolate.CubicSpline(law.values, np.log(law.weights + 1e-300))(values)))


def linear_normal(y, given, entries, bounded=(), **axes):
    """Quadrature over hyperparameters, with normal coefficients of mean zero integrated out.

    `given(*hyperparameters)` returns the design, the coefficients' prior covariance, the noise's variance and
    the log hyperprior. `entries` maps names to the coefficients whose laws are wanted.
    """
    wanted, found = list(entries.values()), {}

    def condition(*hyperparameters):
        design, prior, noise, log_prior = given(*hyperparameters)
        cross = design @ prior
        covariance = cross @ design.T + noise * np.eye(len(y))
        solved = np.linalg.solve(covariance, np.column_stack([y, cross[:, wanted]]))
        explained = np.sum(cross[:, wanted] * solved[:, 1:], axis=0)
        log_density = log_prior - (np.linalg.slogdet(covariance)[1] + y @ solved[:, 0]) / 2
        return log_density, y @ solved[:, 1:], np.sqrt(np.diag(prior)[wanted] - explained)

    def log_density(*mesh):
        each = np.vectorize(condition, signature=",".join(["()"] * len(mesh)) + "->(),(k),(k)")
        values, found["means"], found["sds"] = each(*mesh)
        return values

    mesh, weights = quadrature(log_density, axes, bounded)
    laws = {name: refined(points(mesh[index], marginal(weights, index))) for index, name in enumerate(axes)}
    for index, name in enumerate(entries):
        means, sds = found["means"][..., index].ravel(), found["sds"][..., index].ravel()
        laws[name] = mixture(weights, stats.norm(means, sds))
    return laws


def rotation(size, seed):
    return stats.ortho_group.rvs(size, random_state=seed)


def log_of(*names):
    """Derived quantities, for scales whose own moments are too skewed to score."""
    return {f"log_{name}": lambda fit, name=name: np.log(fit[name]) for name in names}
