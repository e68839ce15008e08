"""Whole runs with integers summed out. Each comparison of means has a false-alarm rate under 1e-6 an entry."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from running import assert_mean, run
from scipy import special, stats

import sievewalk as sw
from sievewalk.inference import sample
from sievewalk.inference.summing import summed_targets
from sievewalk.runtime import chains
from sievewalk.target.target import Target

Y = np.random.default_rng(0).normal(np.repeat([0.0, 2.0], 10))
MIXTURE = sw.Model(
    lambda mu, z: stats.norm.logpdf(Y, np.where(z == 1, mu, 0)).sum() - mu**2 / 8,
    mu=sw.Real(),
    z=sw.Integer(0, 1, 20),
)


def is_summed(fit):
    return "summed out" in fit.plan[-1]


def counts(log_prior):
    """The counts tell nothing of their rate, so its law is the prior."""
    return sw.Model(
        lambda rate, n: stats.poisson.logpmf(n, rate).sum() + log_prior(rate),
        rate=sw.Positive(),
        n=sw.Integer(0, np.inf, 16),
    )


@pytest.mark.parametrize("options", [{}, {"keep": ["z"]}, {"steps": [sw.Slice()], "init": {"z": 1}}])
def test_labels_follow_their_posterior(options):
    mu = np.linspace(-4, 6, 1001)[:, None]
    each = np.array([stats.norm.logpdf(Y, 0 * mu), stats.norm.logpdf(Y, mu)])
    weights = special.softmax(special.logsumexp(each, 0).sum(1) - mu[:, 0] ** 2 / 8)
    fit = sw.sample(MIXTURE, rng=1, **options)
    assert is_summed(fit)
    assert fit["z"].dtype.kind == "i"
    assert_mean(fit["z"], weights @ special.softmax(each, 0)[1], within=0.1)


@pytest.mark.parametrize("step", [sw.Gibbs("z"), sw.Gibbs("mu", lambda rng, z: rng.normal(z.mean()))])
def test_steps_that_need_the_integers_keep_them(step):
    assert not is_summed(run(MIXTURE, step, draws=20, warmup=20))


def test_a_window_grows_while_draws_reach_its_end(tmp_path, monkeypatch):
    """Only rare rates need the second window, so the search does not show it. Checkpoints hold both attempts."""
    model, path = counts(lambda rate: stats.gamma.logpdf(rate, 4, scale=1.5)), tmp_path / "run"
    monkeypatch.setattr(sample, "suitable_survey", lambda search, evaluator: search())
    first = run(model, draws=300, checkpoint=path)
    assert "over 96 values" in first.plan[-1]
    assert np.array_equal(sw.load(path)["n"], first["n"])
    longer = run(model, checkpoint=path)
    assert np.array_equal(longer["n"][:, :300], first["n"])
    assert_mean(longer["n"][..., 0], 6, within=0.5)


def test_a_mode_far_beyond_the_window_is_not_cut_off():
    def log_prior(rate):
        return np.logaddexp(stats.norm.logpdf(rate, 4, 0.5), stats.norm.logpdf(rate, 300, 5))

    assert_mean(sw.sample(counts(log_prior), rng=1)["n"][..., 0] > 100, 0.5, within=0.1)


def test_counts_with_a_heavy_tail_are_not_summed():
    model = sw.Model(
        lambda a, n: np.sum(-a * np.log(n)) - 16 * np.log(a), a=sw.Interval(3, 4), n=sw.Integer(1, np.inf, 16)
    )
    assert not is_summed(run(model, draws=20, warmup=20))


def test_each_value_may_have_a_narrow_mode_of_its_own(monkeypatch):
    monkeypatch.setattr("sievewalk.inference.summing.indicators", lambda target: np.zeros(0, int))
    centres = np.random.default_rng(1).normal(0, 30, (6, 4))
    model = sw.Model(
        lambda k, x: stats.norm.logpdf(x, np.take(centres, k, axis=0), 1e-3).sum() + np.log(1 + k),
        k=sw.Integer(0, 5),
        x=sw.Real(4),
    )
    fit = sw.sample(model, rng=1)
    assert is_summed(fit)
    assert_mean(fit["k"][..., None] == np.arange(6), np.arange(1, 7) / 21, within=0.1)


def test_draws_do_not_depend_on_threads_slices_or_executors(monkeypatch):
    options = {"draws": 30, "warmup": 30, "thin": 3}
    plain = run(MIXTURE, threads=1, **options)
    monkeypatch.setattr(chains, "_SLICE_SECONDS", 0)
    sliced = run(MIXTURE, threads=2, **options)
    with ThreadPoolExecutor(2) as executor:
        remote = run(MIXTURE, executor=executor, **options)
    for name in ("mu", "z"):
        assert np.array_equal(plain[name], sliced[name])
        assert np.array_equal(plain[name], remote[name])


def test_random_effects_beside_indicators_are_summed_over_a_grid():
    y = np.repeat([0, 1, 2, 3], [14, 4, 3, 3])

    def kernel(share, sd, effect, z):
        seen = stats.binom.logpmf(y, 3, z * special.expit(effect)) + stats.bernoulli.logpmf(z, share)
        return np.sum(seen + stats.norm.logpdf(effect, 0, sd)) - sd

    share, sd = np.meshgrid((np.arange(100) + 0.5) / 100, (np.arange(100) + 0.5) / 25)
    nodes, masses = special.roots_hermitenorm(80)
    effects = sd[..., None] * nodes
    given = (
        stats.binom.pmf(np.arange(4)[:, None, None, None], 3, special.expit(effects)) * masses / masses.sum()
    )
    chances = share * given.sum(-1) + (1 - share) * (np.arange(4) == 0)[:, None, None]
    weights = special.softmax(np.tensordot(np.bincount(y), np.log(chances), 1) - sd)
    supports = {"effect": sw.Real(24), "z": sw.Integer(0, 1, 24)}
    fit = sw.sample(sw.Model(kernel, share=sw.Interval(0, 1), sd=sw.Interval(0, 4), **supports), rng=1)
    assert "effect summed over a grid" in fit.plan[0]
    assert_mean(fit["share"], np.sum(weights * share), within=0.03)
    assert_mean(fit["sd"], np.sum(weights * sd), within=0.12)
    assert_mean(fit["z"][..., :14].mean(-1), 1 - np.sum(weights * (1 - share) / chances[0]), within=0.04)
    squares = np.sum(given[3] * effects**2, -1) / given[3].sum(-1)
    assert_mean(np.mean(fit["effect"][..., -3:] ** 2, -1), np.sum(weights * squares), within=1.5)


def test_a_count_and_its_indicator_are_summed_together():
    def kernel(rate, n, z):
        return stats.poisson.logpmf(n, z * rate).sum() + stats.gamma.logpdf(rate, 100, scale=0.4)

    model = sw.Model(kernel, rate=sw.Positive(), n=sw.Integer(0, np.inf, 16), z=sw.Integer(0, 1, 16))
    fit = run(model, draws=300)
    assert fit.plan[-1].startswith("n, z: summed out")
    assert not fit["n"][fit["z"] == 0].any()
    assert_mean(fit["n"].mean(-1), 20, within=1.5)


def test_an_integer_that_is_not_kept_is_not_judged_by_its_last_values():
    def kernel(k, x):
        return stats.norm.logpdf(x, k, 0.05) + stats.binom.logpmf(k, 40, 0.5)

    fit = sw.sample(sw.Model(kernel, k=sw.Integer(0, 40), x=sw.Real()), keep=["x"], ess=10_000, rng=1)
    assert_mean((fit["x"] - 20) ** 2, 10.0025, within=2)


def test_a_break_in_a_field_is_not_summed():
    y = np.random.default_rng(1).normal(size=50)

    def kernel(k, x, sd):
        fit = stats.norm.logpdf(y, x + (np.arange(50) >= k)).sum()
        return fit + stats.norm.logpdf(np.diff(x), 0, sd).sum() - sd

    model = sw.Model(kernel, k=sw.Integer(5, 45), x=sw.Real(50), sd=sw.Positive())
    assert not list(summed_targets(Target(model.snapshot()), []))
