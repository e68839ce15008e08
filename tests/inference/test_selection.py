"""Whole runs with indicators, and with integers that are tied by sums, against sums over all the cases.

`running.py` states the false-alarm rate of `assert_mean`.
"""

import itertools

import numpy as np
import pytest
from running import assert_mean
from scipy import special, stats

import sievewalk as sw
from sievewalk.numerics.lattice import basis, short_vectors
from sievewalk.steps.selection import Selection
from sievewalk.target.indicators import indicators, switches
from sievewalk.target.surrogate import is_paired
from sievewalk.target.target import Target
from sievewalk.target.ties import tied, ties

RNG = np.random.default_rng(1)
X = RNG.normal(size=(40, 4)) + RNG.normal(size=(40, 1))
Y = X @ [0.7, 0.3, 0, 0] + RNG.normal(size=40)
SUBSETS = np.array(list(itertools.product([0, 1], repeat=4)))
normal = stats.norm.logpdf


def target_of(kernel, **supports):
    return Target(sw.Model(kernel, **supports).snapshot())


def fit_of(mean):
    return normal(Y, mean).sum()


def log_evidence(scales, design=X, response=Y):
    return stats.multivariate_normal.logpdf(response, cov=np.eye(len(design)) + design * scales**2 @ design.T)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda used, b: fit_of(X @ b) + normal(b, 0, np.where(used == 1, 1, 0.1)).sum(),
        lambda used, b: fit_of(X @ b) + stats.laplace.logpdf(b, 0, 1e-3 + used * (2 - 1e-3)).sum(),
        lambda used, b: fit_of(X @ (used * b)) - b @ b,
        lambda used, b: fit_of((X * used) @ b) - b @ b,
        lambda used, b: fit_of(X @ (b * np.array([0.01, 1])[used])) - b @ b,
        lambda used, b: normal(Y[:4], used * b).sum() - b @ b,
    ],
)
def test_each_indicator_is_matched_with_its_coefficient(kernel):
    found = switches(target_of(kernel, used=sw.Integer(0, 1, 4), b=sw.Real(4)))
    assert found.indicators.tolist() == [0, 1, 2, 3] and found.coefficients.tolist() == [4, 5, 6, 7]
    assert found.off.tolist() == [[True, False]] * 4


@pytest.mark.parametrize(
    ("kernel", "integer"),
    [
        (lambda z, b: normal(Y, b[z], np.exp(b[2 + z])).sum(), sw.Integer(0, 1, 40)),
        (lambda z, b: fit_of(X @ b) + normal(b, 3 * z).sum(), sw.Integer(0, 1, 4)),
        (lambda z, b: stats.binom.logpmf(0, 5, z * special.expit(b)).sum() - b @ b / 2, sw.Integer(0, 1, 4)),
        (lambda z, b: normal(Y[:7], np.where(np.arange(7) < z, b[0], b[1])).sum(), sw.Integer(0, 7)),
    ],
    ids=["labels of rows", "labels of units", "occupancy", "change point"],
)
def test_other_integers_are_no_indicators(kernel, integer):
    assert not len(indicators(target_of(kernel, z=integer, b=sw.Real(4))))


def test_a_narrow_spike_with_unknown_noise():
    def kernel(used, b, sd):
        return normal(Y, X @ b, sd).sum() + normal(b, 0, np.where(used == 1, sd, 1e-8)).sum() - np.log(sd)

    covariances = np.eye(40) + (X * SUBSETS[:, None]) @ X.T
    squares = np.linalg.solve(covariances, Y) @ Y
    weights = special.softmax(-np.linalg.slogdet(covariances)[1] / 2 - 20 * np.log(squares))
    fit = sw.sample(sw.Model(kernel, used=sw.Integer(0, 1, 4), b=sw.Real(4), sd=sw.Positive()), rng=1)
    assert_mean(fit["used"][..., 1:], (weights @ SUBSETS)[1:], within=0.1)
    assert "one mode" in fit.details["search"]


def test_an_index_of_nested_models_with_vague_priors():
    model = sw.Model(
        lambda k, b: fit_of(X @ np.where(np.arange(4) < k, b, 0)) + normal(b, 0, 100).sum() + 6 * k,
        k=sw.Integer(0, 4),
        b=sw.Real(4),
    )
    weights = special.softmax([log_evidence(100.0 * (np.arange(4) < k)) + 6 * k for k in range(5)])
    assert_mean(sw.sample(model, rng=1)["k"], weights @ np.arange(5), within=0.2)


def test_a_positive_coefficient_in_a_poisson_model():
    counts, x = np.array([2, 1, 4, 3, 5, 2]), np.linspace(0, 1, 6)

    def kernel(used, b):
        return stats.poisson.logpmf(counts, 2 + b * x).sum() + stats.expon.logpdf(b, 0, 5 if used else 1e-7)

    grid = np.linspace(0, 30, 30_001)
    likelihood = stats.poisson.pmf(counts, 2 + grid[:, None] * x).prod(axis=1)
    slab = np.trapezoid(likelihood * stats.expon.pdf(grid, 0, 5), grid)
    fit = sw.sample(sw.Model(kernel, used=sw.Integer(0, 1), b=sw.Positive()), rng=1)
    assert_mean(fit["used"], slab / (slab + likelihood[0]), within=0.1)


def test_an_indicator_may_be_certain():
    model = sw.Model(
        lambda m, b: normal(5 * Y, m * (X @ b)).sum() - b @ b / 50, m=sw.Integer(0, 1), b=sw.Real(4)
    )
    assert sw.sample(model, rng=1)["m"].all()


@pytest.mark.parametrize(
    "breaks",
    [
        lambda x: x[0] + x[1] + 2 * x[2] != 7,
        lambda x: not np.isclose(x @ [0.1, 0.1, 0.2], 0.7),
        lambda x: abs(np.sum(x * [1, 1, 2]) - 7) > 0.5,
        lambda x: np.concatenate([x, x[2:]]).sum() - 3 != 4,
    ],
)
def test_ties_are_read_from_guards(breaks):
    found = ties(target_of(lambda x: -np.inf if breaks(x) else -x @ x, x=sw.Integer(0, 9, 3)))
    assert (
        np.array_equal(found.matrix.toarray() * 7, found.low[:, None] * [1, 1, 2]) and found.low == found.high
    )


def test_an_inequality_is_no_tie():
    assert not len(tied(target_of(lambda x: -np.inf if x.sum() > 7 else 0.0, x=sw.Integer(0, 9, 3))))


@pytest.mark.parametrize("seed", range(20))
def test_a_basis_spans_every_whole_solution(seed):
    matrix = np.random.default_rng(seed).integers(-3, 4, (2, 5))
    vectors = basis(matrix)
    box = np.array(list(itertools.product(range(-3, 4), repeat=5)))
    solutions = box[~(box @ matrix.T).any(axis=1)]
    multiples = np.linalg.lstsq(vectors.T, solutions.T)[0].round()
    assert np.array_equal(multiples.T @ vectors, solutions)
    assert not (short_vectors(vectors, 50) @ matrix.T).any()


def test_solutions_that_no_vector_of_the_basis_joins():
    """With an empty diagonal and margins of one, there are two tables, and no swap in a rectangle leaves either."""

    def kernel(cells):
        if np.any(cells.sum(axis=0) != 1) or np.any(cells.sum(axis=1) != 1):
            return -np.inf
        return -50 * np.trace(cells) + cells[0, 1]

    fit = sw.sample(sw.Model(kernel, cells=sw.Integer(0, 1, (3, 3))), rng=1)
    assert_mean(fit["cells"][..., 0, 1], special.expit(1), within=0.1)


def test_large_counts_with_a_fixed_total_and_unknown_shares():
    def kernel(x, shares):
        return stats.multinomial.logpmf(x, 500, shares) + stats.dirichlet.logpdf(shares, [50, 100, 250])

    fit = sw.sample(sw.Model(kernel, x=sw.Integer(0, np.inf, 3), shares=sw.Simplex(3)), rng=1)
    assert_mean(fit["x"], [62.5, 125, 312.5], within=3)


def test_sums_that_cannot_be_met_are_refused():
    model = sw.Model(lambda x: 0.0 if x @ [2, 4, 6] == 7 else -np.inf, x=sw.Integer(0, 9, 3))
    with pytest.raises(sw.ModelError, match="No values of x were found that have the sums"):
        sw.sample(model, rng=1)


def test_a_tie_that_is_not_linear_is_not_called_certain():
    def kernel(n, x):
        return stats.poisson.logpmf(n, [7000, 3000]).sum() - x**2 if abs(n).sum() == 10_000 else -np.inf

    model = sw.Model(kernel, n=sw.Integer(0, np.inf, 2), x=sw.Real())
    with pytest.raises(sw.ConvergenceError, match=r"no chain reached n\[0\] = \d+ with n\[1\] = \d+"):
        sw.sample(model, [sw.Gibbs("n"), sw.Slice("x")], init={"n": [7000, 3000]}, rng=1)


@pytest.mark.parametrize(
    "prior",
    [
        lambda used, b, s: normal(b, 0, np.where(used == 1, s[1], 1)).sum() - np.log(s).sum(),
        lambda used, b, s: normal(b, 0, s[used]).sum() + stats.expon.logpdf(s, 0, [1e-4, 1]).sum(),
        lambda used, b, s: stats.laplace.logpdf(b, 0, np.where(used, s[1], 1)).sum() - np.log(s).sum(),
        lambda used, b, s: np.where(used, stats.t.logpdf(b, 5, 0, s[1]), normal(b)).sum() - np.log(s).sum(),
    ],
    ids=["a slab of unknown width", "two scales with different priors", "a Laplace slab", "two families"],
)
def test_a_spike_is_found_whatever_the_scales_are_at_the_origin(prior):
    supports = {"used": sw.Integer(0, 1, 4), "b": sw.Real(4), "s": sw.Positive(2)}
    found = switches(target_of(lambda used, b, s: fit_of(X @ b) + prior(used, b, s), **supports))
    assert found.coefficients.tolist() == [4, 5, 6, 7] and found.off.tolist() == [[True, False]] * 4


def test_labels_of_components_of_unknown_width_are_no_indicators():
    def kernel(z, b, s):
        return normal(Y, b).sum() + normal(b, 3 * z, s[z]).sum() - s.sum()

    assert not len(indicators(target_of(kernel, z=sw.Integer(0, 1, 40), b=sw.Real(40), s=sw.Positive(2))))


def test_jumps_in_a_series():
    def kernel(used, x):
        return normal(Y[:5], x).sum() + normal(x[0]) + normal(np.diff(x), 0, np.where(used, 1, 1e-4)).sum()

    weights = special.softmax([log_evidence(np.append(1, each), np.tri(5), Y[:5]) for each in SUBSETS])
    fit = sw.sample(sw.Model(kernel, used=sw.Integer(0, 1, 4), x=sw.Real(5)), rng=1)
    assert "used, with x integrated out" in str(fit.plan)
    assert_mean(fit["used"], weights @ SUBSETS, within=0.1)


@pytest.mark.parametrize("scales", [[0.1, 0.45], [0.01, 0.03, 0.1, 0.2, 0.4, 0.8]])
def test_an_index_of_the_scale_of_many_effects(scales):
    y, scales = np.random.default_rng(0).normal(0, 1.15, 60), np.array(scales)
    model = sw.Model(
        lambda m, u: normal(y, u).sum() + normal(u, 0, scales[m]).sum(),
        m=sw.Integer(0, len(scales) - 1),
        u=sw.Real(60),
    )
    weights = special.softmax(normal(y[:, None], 0, np.hypot(1, scales)).sum(axis=0))
    assert_mean(sw.sample(model, rng=1)["m"], weights @ np.arange(len(scales)), within=0.3)


def test_many_indicators_have_a_surrogate_when_the_noise_is_known():
    design = np.random.default_rng(0).normal(size=(120, 50))

    def kernel(used, b):
        return normal(1, design @ b).sum() + normal(b, 0, np.where(used, 1, 1e-3)).sum()

    target = target_of(kernel, used=sw.Integer(0, 1, 50), b=sw.Real(50))
    (group,) = Selection(target, indicators(target)).groups
    assert is_paired(group.numbers[0], group.coefficients)


def test_a_spike_is_found_beside_labels_in_a_python_loop():
    def kernel(used, z, b):
        rows = sum(normal(Y[row], b + 3 * z[row]) for row in range(20))
        return rows + normal(b, 0, np.where(used, 1, 1e-4))

    target = target_of(kernel, used=sw.Integer(0, 1), z=sw.Integer(0, 1, 20), b=sw.Real())
    assert indicators(target).tolist() == [0]
