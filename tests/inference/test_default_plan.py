"""`sample(model)` on kinds of geometry, against answers that are known exactly or found by quadrature.

Each comparison allows 6 standard errors at the effective size that the run promises, so that sound code fails one of
the hundred or so for under 1 seed in a million.
"""

import re

import numpy as np
import pytest
from running import run
from scipy import linalg, special, stats

import sievewalk as sw
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.target import Target

ESS, LEVELS = 4000, np.array([0.05, 0.5, 0.95])
RNG = np.random.default_rng(0)


def assert_quantiles(draws, quantiles, levels=LEVELS):
    shares = np.mean(draws.reshape(-1, 1) <= quantiles, axis=0)
    assert np.all(abs(shares - levels) < 6 * np.sqrt(levels * (1 - levels) / ESS))


def normal(x, mean=0.0, sd=1.0):
    return np.sum(stats.norm.logpdf(x, mean, sd))


def scale_quantiles(y, loadings):
    """Of tau with a half-normal prior, if y = loadings @ (tau z) + e for standard normal z and e."""
    grid = np.linspace(0, 6, 6001)
    sizes, axes = linalg.eigh(loadings @ loadings.T)
    logs = stats.norm.logpdf(y @ axes, 0, np.sqrt(1 + grid[:, None] ** 2 * sizes.clip(0))).sum(axis=1)
    density = np.exp(logs - logs.max() - grid**2 / 2)
    cumulative = np.cumsum(density) - density / 2 - density[0] / 2
    return np.interp(LEVELS, cumulative / cumulative[-1], grid)


GROUP, OTHER = RNG.integers(0, 30, 120), RNG.integers(0, 10, 120)
DESIGN, SHUFFLED = RNG.normal(size=(120, 40)), RNG.permutation(120)
STEPS = np.tril(np.ones((120, 120)))


def looped(u, tau):
    return sum(normal(u[number], 0, tau) for number in range(30))


# For each: the prior of u given tau, its size, the map from u to the data's mean, the loadings, and the levels.
HIERARCHIES = {
    "groups": (lambda u, tau: normal(u, 0, tau), 30, lambda u: u[GROUP], np.eye(30)[GROUP], [30]),
    "groups in a loop": (looped, 30, lambda u: u[GROUP], np.eye(30)[GROUP], [30]),
    "non-centred by hand": (lambda u, tau: normal(u), 30, None, np.eye(30)[GROUP], [30]),
    "random walk": (lambda u, tau: normal(np.diff(u, prepend=0), 0, tau), 120, lambda u: u, STEPS, ["field"]),
    "shuffled walk": (
        lambda u, tau: normal(np.diff(u[SHUFFLED], prepend=0), 0, tau),
        120,
        lambda u: u[SHUFFLED],
        STEPS,
        ["field"],
    ),
    "ridge regression": (lambda u, tau: normal(u, 0, tau), 40, lambda u: DESIGN @ u, DESIGN, ["field"]),
}


@pytest.mark.parametrize("true_tau", [0.02, 1.0])
@pytest.mark.parametrize("name", HIERARCHIES)
def test_a_hierarchical_scale_in_and_out_of_the_funnel(name, true_tau):
    prior, size, mean, loadings, levels = HIERARCHIES[name]
    rng = np.random.default_rng(1)
    y = loadings @ rng.normal(0, true_tau, loadings.shape[1]) + rng.normal(size=120)

    def kernel(u, tau):
        return normal(y, mean(u) if mean else tau * u[GROUP]) + prior(u, tau) + normal(tau)

    model = sw.Model(kernel, u=sw.Real(size), tau=sw.Positive())
    found = Hierarchy(Target(model.snapshot()), np.arange(size + 1))
    assert (["field"] if found.field else [len(each.numbers) for each in found.levels]) == levels
    assert_quantiles(sw.sample(model, rng=1)["tau"], scale_quantiles(y, loadings))


def test_crossed_groups_are_one_field():
    loadings = np.hstack([np.eye(30)[GROUP], np.eye(10)[OTHER]])
    rng = np.random.default_rng(2)
    y = loadings @ rng.normal(0, 0.4, 40) + rng.normal(size=120)

    def kernel(a, b, tau):
        return normal(y, a[GROUP] + b[OTHER]) + normal(a, 0, tau) + normal(b, 0, tau) + normal(tau)

    fit = sw.sample(sw.Model(kernel, a=sw.Real(30), b=sw.Real(10), tau=sw.Positive()), rng=1)
    assert "with a, b non-centred" in str(fit.plan)
    assert_quantiles(fit["tau"], scale_quantiles(y, loadings))


def test_groups_whose_conditionals_are_not_normal():
    """Gamma rates with Poisson counts, which integrate out to a negative binomial."""
    counts, grid = np.array([0, 0, 1, 0, 9, 2, 0, 30, 4, 1, 0, 3]), np.linspace(0.001, 8, 8000)

    def kernel(rate, shape):
        return np.sum(stats.poisson.logpmf(counts, rate) + stats.gamma.logpdf(rate, shape, scale=4)) - shape

    cumulative = np.cumsum(np.exp(stats.nbinom.logpmf(counts, grid[:, None], 0.2).sum(axis=1) - grid))
    fit = sw.sample(sw.Model(kernel, rate=sw.Positive(12), shape=sw.Positive()), rng=1)
    assert_quantiles(fit["shape"], np.interp(LEVELS, cumulative / cumulative[-1], grid))


@pytest.mark.parametrize("groups", [2, 3])
def test_the_neck_of_a_funnel_of_few_groups(groups):
    y = np.array([1.0, 0.2, -0.4])[:groups]
    model = sw.Model(
        lambda u, tau: normal(y, u) + normal(u, 0, tau) + normal(tau), u=sw.Real(groups), tau=sw.Positive()
    )
    assert_quantiles(sw.sample(model, rng=1)["tau"], scale_quantiles(y, np.eye(groups)))


@pytest.mark.parametrize(
    ("prior", "support"),
    [
        (lambda u, tau: stats.laplace.logpdf(u, 1, tau), sw.Real(20)),
        (lambda u, tau: stats.t.logpdf(u, 4, 1, tau), sw.Real(20)),
        (lambda u, tau: stats.beta.logpdf(u, 1 + tau**-2, 1 + 3 * tau**-2), sw.Interval(0, 1, 20)),
    ],
    ids=["Laplace", "t", "beta"],
)
def test_the_neck_of_a_funnel_that_is_not_normal(prior, support):
    law = stats.lognorm(1.5, scale=0.1)
    model = sw.Model(lambda u, tau: prior(u, tau).sum() + law.logpdf(tau), u=support, tau=sw.Positive())
    assert_quantiles(sw.sample(model, keep=["tau"], rng=1)["tau"], law.ppf(LEVELS))


@pytest.mark.parametrize("seed", range(3))
def test_log_gamma_terms_that_cancel_set_no_trap(seed):
    counts, grid = np.random.default_rng(6).negative_binomial(5, 5 / 9, 100), np.linspace(-2, 14, 4000)

    def kernel(size):
        gammas = special.gammaln(counts + size) - special.gammaln(size)
        return np.sum(gammas + size * np.log(size) - (size + counts) * np.log(size + 4)) - np.log1p(
            size**2 / 25
        )

    cumulative = np.cumsum(special.softmax([kernel(np.exp(each)) + each for each in grid]))
    fit = sw.sample(sw.Model(kernel, size=sw.Positive()), rng=seed)
    assert_quantiles(np.log(fit["size"]), np.interp(LEVELS, cumulative, grid))


def test_a_plateau_out_to_where_log_gamma_terms_cancel_is_refused():
    def kernel(size):
        return special.gammaln(3 + size) - special.gammaln(size) - 4 * np.log1p(size)

    with pytest.raises(sw.ImproperError, match="size"):
        sw.sample(sw.Model(kernel, size=sw.Positive()), rng=1)


def test_a_hierarchy_with_two_modes():
    y = np.random.default_rng(3).normal(4, 1.1, 30)

    def kernel(u, mu, tau):
        return normal(y, u) + normal(u, mu**2, tau) + normal(tau) + np.log(np.where(mu > 0, 0.7, 0.3))

    fit = sw.sample(sw.Model(kernel, u=sw.Real(30), mu=sw.Real(), tau=sw.Positive()), rng=1)
    assert_quantiles(fit["mu"], 0.0, np.array([0.3]))


def test_every_labelling_of_a_mixture_is_found():
    y = np.random.default_rng(4).normal(np.repeat([-9, -3, 3, 9], 25), 1)

    def kernel(m):
        return special.logsumexp(stats.norm.logpdf(y[:, None], m), axis=1).sum() + normal(m, 0, 10)

    for column in np.moveaxis(sw.sample(sw.Model(kernel, m=sw.Real(4)), rng=1)["m"], -1, 0):
        assert_quantiles(column, np.array([-6, 0, 6]), np.array([0.25, 0.5, 0.75]))


def test_too_many_modes_to_jump_among_are_not_called_converged():
    model = sw.Model(lambda x: -1e3 * np.sum((x**2 - 1) ** 2) - 1e-3 * x.sum() ** 2, x=sw.Real(12))
    with pytest.warns(sw.ConvergenceWarning):
        sw.sample(model, [sw.Independence()], draws=2000, rng=1)


def test_a_narrow_basin_among_many():
    times = np.sort(np.random.default_rng(5).uniform(0, 100, 60))
    y = np.sin(2 * np.pi * times / 3.31)
    model = sw.Model(
        lambda period: normal(y, np.sin(2 * np.pi * times / period), 0.5), period=sw.Interval(1, 20)
    )
    assert abs(sw.sample(model, rng=1)["period"] - 3.31).max() < 0.05


def test_an_integer_may_be_certain():
    y = np.r_[np.zeros(20), np.full(20, 30.0)]
    model = sw.Model(
        lambda k, jump: normal(y, jump * (np.arange(40) >= k)), k=sw.Integer(1, 39), jump=sw.Real()
    )
    fit = sw.sample(model, rng=1)
    assert np.all(fit["k"] == 20)
    assert_quantiles(fit["jump"], stats.norm(30, 20**-0.5).ppf(LEVELS))


def test_a_start_is_found_behind_a_guard_on_signs():
    signs = np.arange(60) % 3 == 0
    model = sw.Model(lambda z: -np.inf if np.any((z > 0) != signs) else normal(z), z=sw.Real(60))
    assert_quantiles(sw.sample(model, rng=1)["z"][..., 0], stats.halfnorm.ppf(LEVELS))


def test_a_lognormal_prior_leaves_entries_independent():
    model = sw.Model(lambda x: np.sum(-(np.log(x) ** 2) / 2) - np.sum(np.log(x)), x=sw.Positive(20))
    (level,) = Hierarchy(Target(model.snapshot()), np.arange(20)).levels
    assert [block.shape for block in level.blocks] == [(20, 1)]


def foreign(x):
    return float(np.sum(stats.logistic.logpdf(np.frombuffer(x.tobytes()))))


SHAPES = {
    "funnel": (lambda x: normal(x[0], 0, 3) + normal(x[1:], 0, np.exp(x[0] / 2)), 10, stats.norm(0, 3)),
    "banana": (lambda x: normal(x[0], 0, 10) + normal(x[1], 0.03 * x[0] ** 2), 2, stats.norm(0, 10)),
    "heavy tails": (lambda x: -np.sum(np.log1p(x * x)), 12, stats.cauchy()),
    "kink": (lambda x: -np.sum(abs(x - 5e4)), 3, stats.laplace(5e4)),
    "wall": (lambda x: -x.sum() if np.all(x > 7) else -np.inf, 3, stats.expon(7)),
    "unlike scales": (lambda x: normal(x, [1e9, 0, 1e-9], [1, 1e6, 1e-12]), 3, stats.norm(1e9)),
    "nearly singular": (lambda x: normal(x[0]) + normal(x[1], x[0], 1e-5), 2, stats.norm()),
    "untraceable": (foreign, 3, stats.logistic()),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_kind_of_shape(name):
    kernel, size, first = SHAPES[name]
    assert_quantiles(sw.sample(sw.Model(kernel, x=sw.Real(size)), rng=1)["x"][..., 0], first.ppf(LEVELS))


def test_modes_of_unlike_widths_get_their_weights():
    centres, widths, weights = np.array([-9.0, 0, 12]), np.array([1, 0.2, 3]), np.array([0.2, 0.3, 0.5])

    def kernel(x):
        return special.logsumexp(stats.norm.logpdf(x[:, None], centres, widths).sum(axis=0), b=weights)

    sums = sw.sample(sw.Model(kernel, x=sw.Real(3)), rng=1)["x"].sum(axis=-1)
    assert_quantiles(sums, np.array([-10, 3]), np.array([0.2, 0.5]))


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        (lambda a, b, tau: normal(a) + normal(tau), "b"),
        (lambda a, b, tau: normal(a, 1) + normal(b) + normal(a, b, tau) - np.log(tau), "tau"),
    ],
    ids=["a parameter that is not used", "a scale with a flat prior on its log"],
)
def test_an_improper_model_is_refused_by_name(kernel, name):
    with pytest.raises((sw.ImproperError, sw.ConvergenceError), match=name):
        sw.sample(sw.Model(kernel, a=sw.Real(8), b=sw.Real(), tau=sw.Positive()), rng=1)


def test_the_plan_and_the_draws_do_not_depend_on_threads():
    model = sw.Model(SHAPES["funnel"][0], x=sw.Real(10))
    one, three = (sw.sample(model, rng=5, threads=threads) for threads in (1, 3))
    assert list(one.plan) == list(three.plan) and np.array_equal(one["x"], three["x"])


def test_a_chain_caught_where_the_kernel_overflows_names_the_parameter():
    """No axis shows the infinite mass. The squares underflow, and a chain never leaves the resulting +inf."""
    model = sw.Model(lambda a, b: -np.log(a * a + b * b) - a - b, a=sw.Positive(), b=sw.Positive())
    with pytest.raises(sw.ImproperError, match=r"[ab] has drifted to .*, where the kernel overflows"):
        starts = [{"a": 1, "b": 1}, *[{"a": 1e-158, "b": 1e-158}] * 15]
        sw.sample(model, [sw.RandomWalk(covariance=np.eye(2), scale=5)], init=starts, rng=1)


@pytest.mark.parametrize("frozen_at", [0, 1])
def test_an_integer_that_is_only_trapped_is_not_called_certain(frozen_at):
    """Both values are equally probable. Each fixes `x` where the other is all but impossible."""
    model = sw.Model(lambda m, x: normal(x, 0, np.where(m == 1, 1, 1e-6)), m=sw.Integer(0, 1), x=sw.Real(3))
    init = {"m": frozen_at, "x": 1e-6 + frozen_at}
    with pytest.raises(sw.ConvergenceError, match=f"no chain reached m = {1 - frozen_at}"):
        sw.sample(model, [sw.Gibbs("m"), sw.Slice("x")], init=init, rng=1)


def test_labels_that_are_certain_pass():
    y = np.random.default_rng(8).normal(np.repeat([-6, 6], 100))
    model = sw.Model(
        lambda z, m: normal(y, m[z]) + normal(m, 0, 10), z=sw.Integer(0, 1, 200), m=sw.Ordered(2)
    )
    assert np.all(sw.sample(model, rng=1)["z"] == (y > 0))


def test_every_hamiltonian_path_into_nan_is_counted():
    model = sw.Model(lambda x: np.sum(np.log(np.sqrt(x)) / 4 - x), x=sw.Real(2))
    fit = run(model, sw.HMC())
    counted = sum(map(float, re.findall(r"([\d.]+)% (?:divergent|rejected at a boundary)", fit.plan[0])))
    assert fit.details["nan_count"] > 100
    assert counted + 0.01 >= 100 * fit.details["nan_count"] / 16_000
