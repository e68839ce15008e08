"""Every family against SciPy: inside, at and beyond the ends of its support, and with invalid parameters."""

import itertools
import warnings

import numpy as np
import pytest
from families import SHAPES, placement
from scipy import stats

from sievewalk.distributions import from_scipy
from sievewalk.distributions.catalogue import UNIVARIATE, build
from sievewalk.graph import arrays, as_node, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.passes.optimise import optimise
from sievewalk.graph.values import evaluate

LEVELS = np.array([1e-5, 0.01, 0.2, 0.5, 0.7, 0.999])
TAILS = {"cdf": (False, False), "logcdf": (False, True), "sf": (True, False), "logsf": (True, True)}


def points(frozen):
    low, high = frozen.support()
    around = [low, high, low - 1, high + 1, low - 0.25, frozen.median() + 0.5, np.nan]
    return np.array([*frozen.ppf(LEVELS), *(each for each in around if not np.isinf(each))])


def compare(name, x, parameters, unknown):
    """With the arguments at the `unknown` positions as variables, and the rest as data."""
    values = [np.asarray(each, float) for each in (x, *parameters)]
    nodes = [variable(each.shape) if at in unknown else as_node(each) for at, each in enumerate(values)]
    ours, family = build(name, tuple(nodes[1:]), {}, as_node), UNIVARIATE[name]
    found = {"logpmf" if family.discrete else "logpdf": ours.log_density(nodes[0])}
    if family.cdf or family.sf or family.log_cdf or family.log_sf:
        found |= {key: ours.tail(nodes[0], upper=upper, log=log) for key, (upper, log) in TAILS.items()}
    results = evaluate(list(found.values()), dict(zip(nodes, values, strict=True)))
    for method, actual in zip(found, results, strict=True):
        with warnings.catch_warnings(action="ignore"):
            wanted = getattr(getattr(stats, name), method)(*values)
        if (
            method == "logcdf" and family.discrete
        ):  # SciPy's is 0 above the support even for invalid parameters
            wanted = np.where(np.isnan(results[0]), np.nan, wanted)
        label = f"{method} at {x}, given {parameters}"
        np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-11, err_msg=label, strict=True)


def test_every_family_has_cases():
    assert SHAPES.keys() == UNIVARIATE.keys()


@pytest.mark.parametrize("name", UNIVARIATE)
@pytest.mark.filterwarnings("ignore:divide by zero")  # inside SciPy
def test_agrees_with_scipy(name):
    for shapes in SHAPES[name]:
        parameters = (*shapes, *placement(name))
        x = points(getattr(stats, name)(*parameters))
        everything = range(len(parameters) + 1)
        for unknown in ({0}, everything[1:], everything):
            compare(name, x, parameters, unknown)


@pytest.mark.parametrize("name", UNIVARIATE)
def test_invalid_and_borderline_parameters(name):
    parameters = (*SHAPES[name][0], *placement(name))
    x = getattr(stats, name).ppf([[0.3], [0.6]], *parameters)
    for position in range(len(parameters)):
        changed = [*parameters[:position], [-1.0, 0.0, 1.0, 1.5, np.nan], *parameters[position + 1 :]]
        if position != len(SHAPES[name][0]):
            compare(name, x, changed, range(1, len(parameters) + 1))


@pytest.mark.parametrize("name", [name for name, family in UNIVARIATE.items() if family.quantile])
def test_quantiles(name):
    levels = np.array([-0.1, 0, *LEVELS, 1, 1.1, np.nan])
    for shapes in SHAPES[name]:
        frozen = getattr(stats, name)(*shapes, *placement(name))
        ours = from_scipy(frozen)
        np.testing.assert_allclose(ours.quantile(levels).value, frozen.ppf(levels), rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose([end.value for end in ours.support], frozen.support())


@pytest.mark.parametrize("name", [name for name, family in UNIVARIATE.items() if not family.discrete])
def test_gradients(name):
    for shapes in SHAPES[name][:2]:
        family = getattr(stats, name)
        values = np.array([family.ppf(0.37, *shapes, *placement(name)), *shapes, *placement(name)])
        unknown = variable(values.shape)
        density = build(name, tuple(unknown)[1:], {}, as_node).log_density(unknown[0])
        (found,) = evaluate(gradient(density, [unknown]), {unknown: values})
        steps = 1e-6 * np.eye(len(values))
        with warnings.catch_warnings(action="ignore"):
            wanted = (family.logpdf(*(values + steps).T) - family.logpdf(*(values - steps).T)) / 2e-6
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


def test_truncated_normal_far_out_and_narrow():
    for low, width in itertools.product([-60.0, -1.0, 0.0, 5.0, 40.0], [1e-4, 0.02, 0.5, np.inf]):
        compare("truncnorm", low + min(width, 0.01) / 2, (low, low + width), {0})


def test_normal_likelihood_has_one_scalar_guard():
    mean, sd = variable((50,)), variable()
    density = build("norm", (mean, sd), {}, as_node).log_density(np.arange(50.0))
    assert [node.args[0].shape for node in ancestry([density]) if node.op == "where"] == [()]


@pytest.mark.parametrize("name", ["gamma", "invgamma", "lognorm", "chi2", "expon", "poisson", "bernoulli"])
def test_sums_over_data_collapse(name):
    values = np.array([*SHAPES[name][0], *placement(name)])
    data, unknown = getattr(stats, name).rvs(*values, size=100, random_state=0), variable(values.shape)
    parameters = [*unknown]
    parameters[len(SHAPES[name][0])] = placement(name)[0]
    kernel = optimise(arrays.total(build(name, tuple(parameters), {}, as_node).log_density(data)))
    assert max(node.size for node in ancestry([kernel])) < 20
    family = getattr(stats, name)
    wanted = (family.logpmf if UNIVARIATE[name].discrete else family.logpdf)(data, *values).sum()
    assert evaluate([kernel], {unknown: values})[0] == pytest.approx(wanted, rel=1e-12)


@pytest.mark.parametrize("name", ["gamma", "invgamma", "lognorm", "weibull_min"])
def test_logs_of_data_are_taken_once(name):
    density = build(name, (variable(), 0, variable()), {}, as_node).log_density(np.arange(1.0, 50))
    assert {node.shape for node in ancestry([density]) if node.op == "log"} == {()}


def test_from_scipy_knows_what_it_does_not_cover():
    class Shifted(type(stats.norm)):
        def _logpdf(self, x):
            return super()._logpdf(x - 1)

    singular = stats.multivariate_normal([0, 0], np.ones((2, 2)), allow_singular=True)
    for other in (
        stats.zipf(2),
        stats.hypergeom(9, 4, 3),
        stats.gamma,
        Shifted(name="norm")(),
        singular,
        "norm",
        None,
    ):
        assert from_scipy(other) is None


def test_from_scipy_takes_unfrozen_and_new_style_distributions():
    for given in (stats.norm, stats.Normal(), stats.Normal(mu=1, sigma=3), stats.Uniform(a=0.1, b=4)):
        assert from_scipy(given).log_density(0.7).value == pytest.approx(given.logpdf(0.7))
