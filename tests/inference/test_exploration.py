"""The search finds the mass on every seed, and says what it rests on.

Shares are allowed 6 standard errors at an effective size of 4,000, which sound code passes for all but 1 seed in
a million.
"""

import numpy as np
import pytest
from scipy import special, stats

import sievewalk as sw

SEEDS = pytest.mark.parametrize("seed", range(3))


def assert_share(happened, probability):
    assert abs(np.mean(happened) - probability) < 6 * np.sqrt(probability * (1 - probability) / 4000)


def opaque(value):
    return np.frombuffer(np.asarray(value, float).tobytes()).reshape(np.shape(value))


def test_a_concave_density_needs_no_search():
    fit = sw.sample(sw.Model(lambda x: -np.sum(np.logaddexp(x, -x)), x=sw.Real(3)), rng=1)
    assert "proved to have one mode" in fit.verdict.message


@SEEDS
def test_a_narrow_branch_of_a_mixture_in_any_direction(seed):
    centre = 2 * np.random.default_rng(seed).normal(size=25)

    def kernel(x):
        narrow = stats.norm.logpdf(x, centre, 0.2).sum()
        return np.logaddexp(np.log(0.7) + stats.norm.logpdf(x).sum(), np.log(0.3) + narrow)

    fit = sw.sample(sw.Model(kernel, x=sw.Real(25)), rng=seed)
    assert_share(np.linalg.norm(fit["x"] - centre, axis=-1) < 2.5, 0.3)
    assert "found 2 modes" in fit.verdict.message


@SEEDS
def test_mirrored_modes_that_are_far_from_normal(seed):
    model = sw.Model(lambda x: -3 * np.sum(abs(x - np.sign(x.sum()) * 3)), x=sw.Real(40))
    assert_share(sw.sample(model, rng=seed)["x"].sum(axis=-1) > 0, 0.5)


@SEEDS
def test_the_right_alias_in_a_box_that_guards_give(seed):
    rng = np.random.default_rng(6)
    t = rng.uniform(0, 40, 50)
    y = np.cos(11.3 * t + 1) + rng.normal(0, 0.4, 50)

    def kernel(theta):
        frequency, phase = theta
        if not (5 < frequency < 30 and 0 < phase < 2 * np.pi):
            return -np.inf
        return -np.sum((y - np.cos(frequency * t + phase)) ** 2) / 0.32

    assert abs(sw.sample(sw.Model(kernel, theta=sw.Real(2)), rng=seed)["theta"][..., 0] - 11.3).max() < 0.1


def test_a_start_on_a_bound_that_the_guard_allows():
    model = sw.Model(lambda x: -x if x >= 0 else -np.inf, x=sw.Real())
    assert_share(sw.sample(model, init={"x": 0.0}, rng=1)["x"] > 1, np.exp(-1))
    with pytest.raises(sw.ModelError, match="-inf at the start"):
        sw.sample(model, init={"x": -1.0}, rng=1)


@SEEDS
def test_modes_that_differ_in_an_integer(seed):
    model = sw.Model(
        lambda k, x: stats.norm.logpdf(x, 40 * k, 1 + k).sum() + np.log(np.where(k == 1, 0.2, 0.8)),
        k=sw.Integer(0, 1),
        x=sw.Real(3),
    )
    assert_share(sw.sample(model, rng=seed)["k"] == 1, 0.2)


def test_a_kernel_in_python_may_raise_at_our_wild_guesses():
    def kernel(x):
        if abs(x := float(opaque(x))) > 25:
            raise RuntimeError("the solver failed")
        return special.logsumexp(-((x - np.array([-1, 6])) ** 2) / 0.02)

    assert_share(sw.sample(sw.Model(kernel, x=sw.Real()), rng=1)["x"] > 2, 0.5)


def test_a_product_that_underflows_everywhere_is_named():
    y = np.random.default_rng(7).normal(size=2000)
    model = sw.Model(lambda mu: np.log(np.prod(stats.norm.pdf(y, opaque(mu)))), mu=sw.Real())
    with pytest.raises(sw.ModelError, match=r"line \d+.* underflows"):
        sw.sample(model, rng=1)


def test_mass_far_inside_bounds_that_stand_in_for_none():
    model = sw.Model(lambda x: -np.log1p((x - 7e4) ** 2) * 3, x=sw.Interval(-1e6, 1e6))
    assert_share(sw.sample(model, rng=1)["x"] > 7e4, 0.5)


def test_error_bars_are_honest_on_a_curved_ridge():
    """If they are, the mean of 24 squared scores passes 3 about once in a million times."""
    model = sw.Model(lambda x, y: -(x**2) / 2 - 8 * (y - x**2) ** 2, x=sw.Real(), y=sw.Real())
    scores = []
    for seed in range(12):
        rows = sw.sample(model, rng=seed).summary()
        scores += list((rows["mean"] - [0, 1]) / rows["mcse"])
    assert np.mean(np.square(scores)) < 3


@SEEDS
def test_the_sign_of_a_factor_with_many_scores(seed):
    rng = np.random.default_rng(8)
    y = np.outer(rng.normal(size=120), [1, 0.8, 0.6, 0.9]) + rng.normal(0, 0.6, (120, 4))

    def kernel(loading, score):
        return -np.sum((y - np.outer(score, loading)) ** 2) / 0.72 - (score @ score + loading @ loading) / 2

    fit = sw.sample(sw.Model(kernel, loading=sw.Real(4), score=sw.Real(120)), rng=seed)
    assert_share(fit["loading"][..., 0] > 0, 0.5)


@SEEDS
def test_a_period_among_hundreds_of_aliases(seed):
    rng = np.random.default_rng(9)
    t = rng.uniform(-400, 400, 50)
    y = 8 * np.sin(2 * np.pi * t / 5.17) + rng.normal(0, 3, 50)

    def kernel(period, a, b, sd):
        angle = 2 * np.pi * t / period
        return stats.norm.logpdf(y, a * np.sin(angle) + b * np.cos(angle), sd).sum() - (a * a + b * b) / 800

    model = sw.Model(kernel, period=sw.Interval(1, 500), a=sw.Real(), b=sw.Real(), sd=sw.Positive())
    assert abs(sw.sample(model, rng=seed)["period"] - 5.17).max() < 0.05


@pytest.mark.parametrize("seed", range(2))
def test_a_spike_on_the_side_of_a_broad_mode_in_each_coordinate(seed):
    """There are 64 modes, and many pairs of them have no valley between."""
    y = np.linspace(0.2, 2.5, 6)

    def kernel(b):
        prior = np.logaddexp(stats.norm.logpdf(b, 0, 1e-5), stats.norm.logpdf(b, 0, 1))
        return np.sum(prior + stats.norm.logpdf(y, b))

    slab, draws = stats.norm.pdf(y, 0, np.sqrt(2)), sw.sample(sw.Model(kernel, b=sw.Real(6)), rng=seed)["b"]
    for own, chance in zip(np.moveaxis(draws, 2, 0), slab / (slab + stats.norm.pdf(y)), strict=True):
        assert_share(abs(own) > 1e-4, chance)
