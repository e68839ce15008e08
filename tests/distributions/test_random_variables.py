"""SciPy's newer random variables and the matrix normal, traced: values against SciPy, gradients against differences."""

import warnings

import numpy as np
import pytest
from drawing import assert_follows, assert_uniform, run
from families import SHAPES
from scipy import special, stats
from tracing import assert_refused, assert_same, source

import sievewalk as sw
from sievewalk.distributions import from_scipy, variates
from sievewalk.graph import arrays, variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.values import evaluate
from sievewalk.target.origin import origins
from sievewalk.trace import record

Weibull, Poisson = stats.make_distribution(stats.weibull_min), stats.make_distribution(stats.poisson)
POINTS = np.array([-2.5, -0.4, 0.3, 0.9, 2.0])
GRID = np.arange(6.0).reshape(2, 3) / 4
VARIABLES = [
    lambda v: stats.Normal(mu=v[0], sigma=np.exp(v[1])),
    lambda v: stats.Normal(mu=v[0] * POINTS),
    lambda v: stats.Uniform(a=v[0] - 3, b=np.exp(v[1]) + v[0]),
    lambda v: np.exp(v[1]) * stats.Logistic() + v[0],
    lambda v: v[0] - stats.Normal(mu=v[2], sigma=2) / v[1],
    lambda v: -Weibull(c=np.exp(v[0])) - v[1],
    lambda v: Weibull(c=2.5) * v[0] + v[1],
    lambda v: stats.truncate(stats.Normal(mu=v[0], sigma=2), lb=0),
    lambda v: stats.truncate(stats.Logistic() + v[0], v[1] - 2, v[1] + 2),
    lambda v: stats.truncate(Weibull(c=np.exp(v[0] / 4)), ub=1.5),
    lambda v: stats.exp(stats.Normal(mu=v[0], sigma=np.exp(v[1]))),
    lambda v: stats.log(Weibull(c=np.exp(v[0] / 4)) * np.exp(v[1])),
    lambda v: abs(stats.Normal(mu=v[0], sigma=2)),
    lambda v: stats.Mixture([stats.Normal(mu=v[0]), stats.Logistic() * 2], weights=special.softmax(v[2:])),
    lambda v: stats.Mixture([stats.Uniform(a=0, b=1), stats.Normal(mu=v[0]), Weibull(c=np.exp(v[1] / 4))]),
]
FIXED = [make(np.array([0.7, -0.6, 0.2, 1.0])) for make in VARIABLES]


def assert_same_with_gradient(function):
    def finite_sum(v):
        values = function(v)
        return np.sum(np.where(np.isfinite(values), values, 0))

    with warnings.catch_warnings(action="ignore"):
        assert_same(function, points=3, rtol=1e-8)
        unknown, point = variable((4,)), np.random.default_rng(1).normal(size=4)
        (found,) = evaluate(gradient(arrays.total(record(finite_sum, unknown)), [unknown]), {unknown: point})
        wanted = [(finite_sum(point + step) - finite_sum(point - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("make", VARIABLES, ids=source)
def test_densities_and_tails(make):
    def methods(v):
        made = make(v)
        return np.array([made.logpdf(POINTS), made.pdf(POINTS), made.cdf(POINTS), made.ccdf(POINTS)])

    assert_same_with_gradient(methods)


@pytest.mark.parametrize("fixed", FIXED, ids=range(len(FIXED)))
def test_a_fixed_variable_at_a_parameter(fixed):
    assert_same_with_gradient(lambda v: fixed.logpdf(v[:, None]))


@pytest.mark.parametrize(
    "function",
    [
        lambda v: stats.Binomial(n=np.array([0, 5, 9]), p=special.expit(v[0])).logpmf([0, 6, 3]),
        lambda v: Poisson(mu=np.exp(v)).logpmf(3),
        lambda v: (Weibull(c=2) * v[0]).icdf(special.expit(v[1:])),
        lambda v: stats.truncate(stats.Normal(mu=v[0]), [30, -np.inf, -41], [31, 0, -40]).logpdf(
            [30.5, -1, -40.1]
        ),
        lambda v: stats.zipf.logpmf([1, 2, 70], 1 + np.exp(3 * v[:, None])),
        lambda v: stats.vonmises.logpdf(POINTS, np.exp(3 * v[0]), v[1]),
        lambda v: stats.matrix_normal.logpdf(
            GRID, v[0] * GRID, np.eye(2) + np.outer(v[:2], v[:2]), np.exp(v[1:])
        ),
        lambda v: stats.matrix_normal(colcov=np.eye(3) + 0.5, rowcov=[1, 2]).logpdf(v[:, None, None] * GRID),
    ],
    ids=source,
)
def test_other_densities(function):
    assert_same_with_gradient(function)


@pytest.mark.parametrize("name", sorted(SHAPES.keys() - {"vonmises", "hypergeom", "erlang"}))
def test_make_distribution_of_every_family(name):
    family = getattr(stats, name)
    made = stats.make_distribution(family)
    shapes = dict(zip((family.shapes or "").replace(",", " ").split(), SHAPES[name][0], strict=True))
    x, method = family.ppf([0.3, 0.6], **shapes), "logpmf" if hasattr(family, "pmf") else "logpdf"
    assert_same(
        lambda v: getattr(made(**{key: each + 0 * v[0] for key, each in shapes.items()}), method)(
            x + 0 * v[0]
        ),
        points=1,
    )


@pytest.mark.parametrize("at", [5, 10, 12, 14])
def test_draws(at):
    assert_uniform(FIXED[at].cdf(run(lambda stream: from_scipy(FIXED[at]).draw(stream, (100,)))))


def test_von_mises_draws_at_any_concentration():
    kappas = np.array([0, 0.3, 4, 1e12])
    drawn = run(lambda stream: variates.von_mises(stream, kappas, (200, 4))).reshape(-1, 4)
    assert_uniform(drawn[:, 0] / (2 * np.pi) + 0.5)
    for kappa, column in zip(kappas[1:3], drawn.T[1:], strict=False):
        assert_follows(column, stats.vonmises(kappa))
    assert_follows(drawn[:, 3], stats.norm(0, 1e-6))


def test_what_does_not_compile_is_named():
    assert_refused(lambda v: stats.Normal(mu=v[0]).entropy(), "scipy.stats.Normal.entropy")
    assert_refused(lambda v: (stats.Normal(mu=v[0]) ** 2).logpdf(1), "power of a random variable")
    assert_refused(lambda v: stats.Normal(mu=v[0]).cdf(0, 1), "more than one argument")


def test_origins_are_labelled():
    def kernel(mu, scale):
        noise = stats.Mixture([stats.Normal(mu=mu), scale * stats.Logistic()])
        return noise.logpdf(POINTS).sum() + stats.Normal(sigma=3).logpdf(mu) + Weibull(c=2).logpdf(scale)

    found = origins(sw.Model(kernel, mu=sw.Real(), scale=sw.Positive()).snapshot()).values()
    assert {(each.kind, each.distribution) for each in found} == {
        ("observed", "scipy.stats.Mixture"),
        ("prior", "scipy.stats.Normal"),
        ("prior", "scipy.stats.weibull_min"),
    }
