"""A model's checks: the common slips, and the comparison of compiled code with the user's function."""

import functools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from tracing import source

from sievewalk import RejectionSampler
from sievewalk.errors import ModelError
from sievewalk.model import Model
from sievewalk.supports import Integer, Positive, Real

rng = np.random.default_rng(1)
x, y = rng.normal(size=(2, 20))
column, gappy = y[:, None], np.where(x > 0.5, np.nan, y)
x_column, frame = x[:, None], pd.DataFrame({"x": x, "y": y})


def outside(mu):
    return integrate.quad(lambda t: mu, 0, 1, full_output=1)[0]


def normal(mu, data=y):
    return -np.sum((data - mu) ** 2) / 2


@pytest.mark.parametrize(
    "kernel, message",
    [
        (lambda mu: -((y - mu) ** 2), r"array of shape \(20,\).*np.sum"),
        (lambda mu: y - outside(mu), r"array of shape \(20,\)"),
        (lambda mu: (mu, mu), "tuple"),
        (lambda mu: None, "returns None"),
        (lambda mu: outside(mu) and None, "returns None"),
        (lambda mu: mu if mu > 1 else None, "returns None"),
        (lambda mu: "low", "not a real number"),
        (lambda mu: np.inf if mu < 1 else 0.0, r"\+inf at mu=0.5"),
        (lambda mu: outside(mu) * np.inf, r"\+inf at mu=0.5"),
        (lambda nu: 0.0, r"takes \(nu\), but the model names \(mu\)"),
        (lambda mu, data: 0.0, "functools.partial"),
        (3.0, "must be a function"),
        (lambda mu: -np.sum((column - mu * x) ** 2), r"test_kernel.py, line \d+.*\(20, 1\).*ravel"),
        (lambda mu: stats.norm.logpdf(column, mu * x, 2).sum(), r"test_kernel.py, line \d+.*\(20, 20\)"),
        (lambda mu: np.sum(y * (x_column * mu) - np.exp(x_column * mu)), r"\(20, 20\)"),
        (lambda mu: -np.sum((frame[["y"]].values - mu * frame.x.values) ** 2), r"\(20, 20\)"),
        (functools.partial(normal, data=gappy), "data contain NaN"),
        (lambda mu: stats.norm.logpdf(gappy, mu).sum() if mu > 0 else -np.inf, "data contain NaN"),
        (lambda mu: -((mu - gappy.mean()) ** 2), "data contain NaN"),
    ],
    ids=source,
)
def test_slip(kernel, message):
    with pytest.raises(ModelError, match=message):
        Model(kernel, mu=Real()).log_density(mu=0.5)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda mu: -np.sum(np.abs((mu * x)[:, None] - y)),
        lambda mu: -np.sum(np.abs(np.subtract.outer(mu * x, y))),
        lambda mu: special.logsumexp(-((column - mu * x) ** 2), axis=1).sum(),
        lambda mu: stats.multivariate_normal.logpdf(
            y, cov=np.exp(-((x_column / mu - x / mu) ** 2)) + np.eye(20)
        ),
        lambda mu: -np.nansum((gappy - mu) ** 2),
        lambda mu: -np.sum(np.where(np.isnan(gappy), 0, (gappy - mu) ** 2)),
        lambda mu: np.array([[-mu]]),
        lambda mu: 0,
    ],
    ids=source,
)
def test_deliberate_pairs_and_masked_gaps_pass(kernel):
    model = Model(kernel, mu=Real())
    assert model.compiled
    assert model.log_density(mu=0.5) == pytest.approx(np.asarray(kernel(0.5)).item())


@pytest.mark.parametrize("values", [{"j": 1}, {"k": [1, 2]}, {"k": 1.5}, {"k": "one"}])
def test_log_density_checks_its_arguments(values):
    with pytest.raises(ModelError, match="k"):
        Model(lambda k: y[k], k=Integer(0, 5)).log_density(**values)


def test_todays_data_are_used_and_unchanged_data_are_not_compiled_again():
    centre = np.zeros(1)
    model = Model(lambda mu: mu - centre[0], mu=Real())
    assert model.snapshot() is model.snapshot()
    centre[0] = 5
    assert model.log_density(mu=1) == -4


def test_a_wrapper_from_this_package_is_seen_through():
    sampler = RejectionSampler(lambda x: 1.5 * math.log(x) - x, Positive())
    assert sampler.certified


def test_a_model_can_be_pickled_after_use():
    model = Model(normal, mu=Real())
    assert model.log_density(mu=1) == pickle.loads(pickle.dumps(model)).log_density(mu=1)


def test_a_difference_is_reported_and_then_the_function_itself_is_used():
    def kernel(mu):
        return -mu * mu + (0.001 if "traced" in repr(mu) else 0)

    model = Model(kernel, mu=Real())
    with pytest.raises(ModelError, match="differs from the function at mu=2"):
        model.snapshot().verify({"mu": np.array([2.0])})
    assert not model.compiled and model.log_density(mu=2) == -4


@pytest.mark.parametrize(
    "kernel, points",
    [
        (lambda a: special.gammaln(a + 2.5) - special.gammaln(a), [1e10, 1e14, 1e18]),
        (lambda a: -np.sum((1e12 + y - a - 1e12) ** 2), [0.3, 2.7]),
        (lambda a: np.log(np.prod(stats.norm.pdf(y, a))), [1.0, 8.3, 8.4, 8.5, 50.0]),
        (lambda a: np.sum(np.log(np.exp(a * x))), [1.0, 1e4]),
        (lambda a: math.log(a - 1), [0.5, 1.0, 2.0]),
        (lambda a: -np.sum((y.astype(np.float32) * 100 - float(a)) ** 2), [0.1, 1.7]),
    ],
    ids=source,
)
def test_rounding_is_not_a_difference(kernel, points):
    snapshot = Model(kernel, a=Positive()).snapshot()
    snapshot.verify({"a": np.array(points)})
    with pytest.raises(ModelError, match="differs"):
        snapshot.verify({"a": np.array([1.5])}, snapshot.evaluate({"a": np.array([1.5])}) + 1e3)


def test_the_users_exception_comes_through_compiled_code():
    def kernel(mu):
        if mu > 2:
            raise ValueError("table has no such row")
        return -mu

    model = Model(kernel, mu=Real())
    assert model.compiled and model.log_density(mu=1) == -1
    with pytest.raises(ValueError, match="no such row"):
        model.log_density(mu=3)


def test_a_huge_model_is_refused_before_it_is_traced():
    calls = []
    with pytest.raises(ModelError, match="10,000,000,000 free parameters"):
        Model(lambda x: calls.append(x), x=Real(10**10)).explain()
    assert not calls
