"""Variates through native code, against SciPy's distribution functions. See `drawing.FALSE_ALARM`."""

import mpmath as mp
import numpy as np
import pytest
from drawing import FALSE_ALARM, assert_follows, assert_uniform, run
from families import SHAPES, placement
from scipy import special, stats

from sievewalk.distributions import counts, from_scipy, variates
from sievewalk.graph import constant, variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.values import evaluate

WINDOWS = [
    (-1, 2),
    (0, np.inf),
    (-np.inf, -40),
    (40, 40.01),
    (5.9, 6.5),
    (6.1, 7),
    (-0.01, 0.015),
    (-np.inf, np.inf),
]


@pytest.mark.parametrize("name", sorted(SHAPES.keys() - {"vonmises", "hypergeom", "zipf"}))
def test_every_family_draws_from_its_law(name):
    family, cases = getattr(stats, name), SHAPES[name]
    together = from_scipy(family(*np.array(cases).T, *placement(name)))
    drawn = run(lambda stream: together.draw(stream, (100 if name == "skewnorm" else 300, len(cases))))
    for column, shapes in enumerate(cases):
        assert_follows(drawn[..., column], family(*shapes, *placement(name)))


def test_gamma_of_tiny_and_huge_shape():
    shapes = np.array([1e-4, 0.02, 0.999, 1e14])
    logs = run(lambda stream: variates.log_gamma(stream, shapes, (1000, 4))).reshape(-1, 4)
    for shape, column in zip(shapes[:3], logs.T, strict=False):
        leading_term = np.exp(shape * column - special.gammaln(shape + 1))
        assert_uniform(np.where(column < -100, leading_term, special.gammainc(shape, np.exp(column))))
    assert_follows(logs[:, 3], stats.norm(np.log(1e14), 1e-7))


def test_one_gamma_draw_a_chain():
    assert_follows(run(lambda stream: variates.gamma(stream, 1.0), chains=5000), stats.expon())


def test_beta_of_tiny_shapes_picks_an_end():
    drawn = run(lambda stream: variates.beta(stream, 1e-5, 3e-5, (500,)))
    assert_follows(drawn.round(), stats.bernoulli(0.25))


def test_truncated_normal_in_tails_and_narrow_windows():
    low, high = 3 + 2 * np.array(WINDOWS).T
    drawn = run(lambda stream: variates.truncated_normal(stream, 3, 2, low, high, (500, len(low))))
    for column, window in enumerate(WINDOWS):
        assert_follows(drawn[..., column], stats.truncnorm(*window, 3, 2))


def test_truncated_normal_keeps_the_digits_of_its_bounds():
    assert_uniform(run(lambda stream: variates.truncated_normal(stream, 1, 1, 0, 1e-30, (300,))) * 1e30)
    assert_follows(
        run(lambda stream: variates.truncated_normal(stream, -1e9, 1, 0, np.inf, (300,))) * 1e9, stats.expon()
    )


def test_truncated_normal_on_either_side_of_zero():
    low, high = [0, -np.inf], [np.inf, 0]
    drawn = run(lambda stream: variates.truncated_normal(stream, 7, 1, low, high, (500, 2)))
    assert_follows(drawn[..., 0], stats.truncnorm(-7, np.inf, 7))
    assert_follows(drawn[..., 1], stats.truncnorm(-np.inf, -7, 7))


@pytest.mark.parametrize("window", [*WINDOWS, (0, 1e-30), (3, 3 + 1e-9), (1, 1.021), (1, 1.022), (-50, 60)])
def test_log_mass_and_its_gradient(window):
    def exact(mean, sd):
        low, high = sorted((each - mean) / sd * (-1 if window[0] > 0 else 1) for each in map(mp.mpf, window))
        return mp.log(mp.ncdf(high) - mp.ncdf(low))

    with mp.workdps(80):
        wanted = [float(mp.diff(exact, (0, 1), order)) for order in [(0, 0), (1, 0), (0, 1)]]
    mean, sd, bounds = variable(), variable(), variable((2,))
    for ends in (window, bounds):
        mass = variates.truncated_normal_log_mass(mean, sd, *ends)
        found = evaluate([mass, *gradient(mass, [mean, sd])], {mean: 0, sd: 1, bounds: window})
        np.testing.assert_allclose(found[0], wanted[0], rtol=1e-13, atol=1e-13)
        np.testing.assert_allclose(found[1:], wanted[1:], rtol=1e-9, atol=1e-12)


def test_poisson_on_both_sides_of_the_switch():
    means = [0.01, 9.99, 10.0, 35.0, 1000.0, 1e6]
    drawn = run(lambda stream: counts.poisson(stream, [*means, 1e15], (3000, len(means) + 1)))
    for column, mean in enumerate(means):
        assert_follows(drawn[..., column], stats.poisson(mean))
    assert_follows(drawn[..., -1], stats.norm(1e15, 1e15**0.5))


def test_binomial_on_both_sides_of_the_switch():
    cases = [(19, 0.5), (20, 0.5), (1000, 0.01), (1000, 0.9901), (2000, 0.5), (10**9, 2e-8), (10**7, 0.3)]
    drawn = run(lambda stream: counts.binomial(stream, *np.array(cases).T, (3000, len(cases))))
    for column, case in enumerate(cases):
        assert_follows(drawn[..., column], stats.binom(*case))


@pytest.mark.parametrize(
    "draw",
    [
        lambda stream: counts.poisson(stream, np.geomspace(10, 1e12, 40)),
        lambda stream: counts.binomial(stream, np.geomspace(20, 1e12, 40).round(), 0.5),
        lambda stream: variates.gamma(stream, np.geomspace(1e-300, 1e300, 40)),
    ],
)
def test_no_valid_parameter_exhausts_the_loop(draw):
    assert np.isfinite(run(draw)).all()


def test_hats_lie_above_the_probabilities():
    """A hat that is slightly low biases the draws by too little for a test of fit to see."""
    means = constant(np.r_[np.linspace(10, 40, 100), np.geomspace(40, 1e9, 20)][:, None])
    u = constant(np.linspace(-0.4999, 0.4999, 4001))
    hats = [counts.poisson_hat(means)]
    for p in (1e-4, 0.1, 0.3, 0.5):
        hats.append(counts.binomial_hat(constant(np.ceil(means.value / p)), constant(p)))
    for hat in hats:
        highest = hat.candidate(u)[1].value.max(axis=1)
        assert ((highest > -0.1) & (highest < 0)).all()


def test_categorical_takes_each_row_apart():
    logs = np.array([[1000, 1001, -np.inf, 999], [np.nan, 0, 0, -np.inf], [-np.inf] * 4])
    drawn = run(lambda stream: variates.categorical(stream, logs, (500, 3)))
    assert_follows(drawn[..., 0], stats.rv_discrete(values=(range(4), special.softmax(logs[0]))))
    assert_follows(drawn[..., 1], stats.randint(1, 3))
    assert (drawn[..., 2] == -1).all()


def test_integers_are_equally_likely_in_a_wide_range():
    drawn = run(lambda stream: counts.integers(stream, 0, 3 * 2**50, (500,)))
    assert_follows(drawn % 3, stats.randint(0, 3))
    assert stats.kstest(drawn.ravel() / (3 * 2**50), "uniform").pvalue > FALSE_ALARM


@pytest.mark.parametrize(
    "draw",
    [
        lambda stream: variates.gamma(stream, [0, -1, np.nan, np.inf]),
        lambda stream: variates.truncated_normal(
            stream, [0, 0, np.nan, 0], [1, -1, 1, 1], [1, 0, 0, np.nan], 1
        ),
        lambda stream: counts.poisson(stream, [-1, np.nan, np.inf, 1e17]),
        lambda stream: counts.binomial(stream, [-1, 2.5, 3, 30, np.inf], [0.5, 0.5, 1.1, np.nan, 0.5]),
        lambda stream: counts.binomial(stream, 1, [-0.1, np.nan]),
        lambda stream: counts.integers(stream, 0, [0, np.nan, 2.0**60]),
    ],
)
def test_invalid_parameters_give_nan(draw):
    assert np.isnan(run(draw, chains=3)).all()
