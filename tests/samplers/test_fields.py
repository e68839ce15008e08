"""The moves of latent fields leave their laws unchanged, and whole runs match closed forms."""

import numpy as np
import pytest
from invariance import Law, assert_invariant
from running import assert_mean, run
from scipy import linalg, sparse, stats

import sievewalk as sw
from sievewalk.inference.candidates import level_move
from sievewalk.steps.independence import fitted_move
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.non_centred import NonCentred
from sievewalk.target.target import Target


def _bounded_kernel(x, tau):
    return stats.norm.logpdf(np.diff(x, prepend=0), 0, tau).sum() + 5 * np.log(tau) - 20 * tau


def _bounded(rng, count):
    tau = rng.gamma(6, 1 / 20, 5 * count)
    x = np.cumsum(rng.normal(0, tau[:, None], (5 * count, 20)), axis=1)
    inside = np.flatnonzero(((x > -1) & (x < 3)).all(axis=1))[:count]
    return {"x": x[inside], "tau": tau[inside]}


def _centred_kernel(x, y, tau):
    """A soft constraint on the sum, with data that are not normal."""
    prior = -np.sum(np.diff(x) ** 2) / (2 * tau**2) - 34 * np.log(tau) - 6 * tau - x.sum() ** 2 / 2
    return prior + np.sum(y - x - np.exp(y - x))


def _centred(rng, count):
    tau = rng.gamma(6, 1 / 6, count)
    x = np.cumsum(rng.normal(0, tau[:, None], (count, 40)), axis=1)
    x += rng.normal(size=(count, 1)) / 40 - x.mean(axis=1, keepdims=True)
    return {"x": x, "y": x + np.log(rng.exponential(size=x.shape)), "tau": tau}


def _wide_kernel(x, tau):
    steps = np.diff(x, prepend=0) / tau
    return np.sum(stats.logistic.logpdf(steps) - np.log(tau)) + 5 * np.log(tau) - 6 * tau


def _wide(rng, count):
    tau = rng.gamma(6, 1 / 6, count)
    return {"x": np.cumsum(rng.logistic(0, tau[:, None, None], (count, 5, 10)), axis=2), "tau": tau}


LAWS = {
    "bounded": Law(sw.Model(_bounded_kernel, x=sw.Interval(-1, 3, 20), tau=sw.Positive()), _bounded),
    "centred": Law(sw.Model(_centred_kernel, x=sw.Real(40), y=sw.Real(40), tau=sw.Positive()), _centred),
    "wide": Law(sw.Model(_wide_kernel, x=sw.Real((5, 10)), tau=sw.Positive()), _wide),
}


@pytest.mark.parametrize(("name", "units"), [("bounded", 1), ("centred", 1), ("wide", 5)])
def test_a_field_and_its_hyperparameters_are_invariant(name, units):
    law = LAWS[name]
    hierarchy = Hierarchy(law.target, law.numbers("x", "tau"))
    hierarchy = hierarchy.field or hierarchy
    (level,) = hierarchy.levels
    assert level.blocks[0].units == units
    assert_invariant(law, [level_move(level.normals[0], law.survey)])
    moves = [
        level_move(level.normals[0], law.survey),
        fitted_move(NonCentred(hierarchy.top, level.normals), law.survey),
    ]
    assert_invariant(law, moves)


SIDE = 12
LINE = sparse.diags_array([-np.ones(SIDE - 1), np.ones(SIDE - 1)], offsets=[0, 1], shape=(SIDE - 1, SIDE))
EDGES = sparse.vstack([sparse.kron(LINE, np.eye(SIDE)), sparse.kron(np.eye(SIDE), LINE)]).toarray()
FIRST, SECOND = EDGES.argmin(axis=1), EDGES.argmax(axis=1)
YEARS = linalg.convolution_matrix(np.ones(12), SIDE**2, "valid")
# For each, the roughness of the field as it is written, and the matrix of that quadratic form.
FIELDS = {
    "adjacency list": (lambda x: np.sum((x[FIRST] - x[SECOND]) ** 2), EDGES.T @ EDGES),
    "precision matrix": (lambda x: x @ (EDGES.T @ EDGES) @ x, EDGES.T @ EDGES),
    "seasonal": (lambda x: np.sum(np.convolve(x, np.ones(12), "valid") ** 2), YEARS.T @ YEARS),
}


@pytest.mark.parametrize("name", FIELDS)
def test_a_field_that_sums_to_zero_beside_its_mean(name):
    roughness, matrix = FIELDS[name]
    size, rank = len(matrix), np.linalg.matrix_rank(matrix)
    y = 2 + np.sin(np.arange(size) * np.pi / 6) + np.random.default_rng(1).normal(size=size)

    def kernel(x, mean, tau):
        prior = -roughness(x) / (2 * tau**2) - rank * np.log(tau) - tau - 50 * x.sum() ** 2
        return prior - np.sum((y - mean - x) ** 2) / 2

    taus, design = np.linspace(0.002, 4, 1000), np.column_stack([np.eye(size), np.ones(size)])
    fixed = design.T @ design + np.pad(np.full((size, size), 100), (0, 1))
    roots, axes = linalg.eigh(np.pad(matrix, (0, 1)), fixed + np.pad(matrix, (0, 1)))
    precisions, score = 1 + roots * (1 / taus[:, None] ** 2 - 1), y @ design @ axes
    logs = np.sum(score**2 / precisions - np.log(precisions), axis=1) / 2 - rank * np.log(taus) - taus
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()

    fit = sw.sample(sw.Model(kernel, x=sw.Real(size), mean=sw.Real(), tau=sw.Positive()), rng=1)
    assert "x, mean: " in str(fit.plan) and "sparse factor" in str(fit.plan)
    assert_mean(fit["tau"], weights @ taus, within=0.1)
    assert_mean(fit["x"][..., 0], weights @ (score / precisions) @ axes[0], within=0.1)


def test_a_sum_to_zero_for_each_of_many_parts_leaves_a_field():
    def kernel(x, tau):
        sums = sum(part.sum() ** 2 for part in x)
        return (
            -np.sum(np.diff(x) ** 2) / tau**2
            - 100 * sums
            - np.sum((x - 1) ** 2)
            - tau
            - np.sum(np.diff(x[:, 0]) ** 2)
        )

    target = Target(sw.Model(kernel, x=sw.Real((10, 40)), tau=sw.Positive()).snapshot())
    assert Hierarchy(target, np.arange(target.size)).field.levels[0].normals[0].is_exact


SERIES = np.random.default_rng(1).normal(np.arange(300) / 100)


def _walk(x, tau, mean=0.0):
    return stats.norm.logpdf(SERIES, mean + x).sum() + stats.norm.logpdf(np.diff(x), 0, tau).sum()


def test_a_field_whose_level_is_not_identified_is_refused():
    supports = {"x": sw.Real(300), "mean": sw.Real(), "tau": sw.Positive()}
    with pytest.raises(sw.ImproperError, match="level along a line in x and mean"):
        sw.sample(sw.Model(lambda x, mean, tau: _walk(x, tau, mean) - tau, **supports), rng=1)


def test_a_field_whose_scale_has_infinite_mass_at_zero_is_refused():
    model = sw.Model(lambda x, tau: _walk(x, tau) - np.log(tau), x=sw.Real(300), tau=sw.Positive())
    with pytest.raises(sw.ImproperError, match="levels off as tau goes to 0"):
        sw.sample(model, rng=1)


def test_vague_priors_on_a_field_are_not_taken_for_improper():
    def kernel(x, mean, tau):
        return _walk(x, tau, mean) - (mean / 1e4) ** 2 - np.log(tau) - 1e-12 / tau**2

    model = sw.Model(kernel, x=sw.Real(300), mean=sw.Real(), tau=sw.Positive())
    assert sw.sample(model, keep=["tau"], ess=400, rng=1).converged


def test_a_kept_factor_leaves_the_draws_independent_of_how_the_run_is_cut(monkeypatch):
    counts = np.random.default_rng(2).poisson(3, SIDE**2)

    def kernel(x, s):
        prior = -np.sum((x[FIRST] - x[SECOND]) ** 2) / 2 - x.sum() ** 2 - s
        return prior + np.sum(counts * (1 + s * x) - np.exp(1 + s * x))

    model = sw.Model(kernel, x=sw.Real(SIDE**2), s=sw.Positive())
    whole = run(model, draws=40)
    monkeypatch.setattr("sievewalk.runtime.chains._SLICE_SECONDS", 1e-9)
    assert "sparse factor" in str(whole.plan)
    assert np.array_equal(run(model, draws=40, threads=1)["x"], whole["x"])
