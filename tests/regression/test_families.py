"""Each family against importance sampling of SciPy's densities in a small sample, and statsmodels in a large."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as statsmodels
from scipy import special, stats

import sievewalk as sw


def tobit(table, eta, sigma):
    law, y = stats.norm(eta, sigma), table.y.to_numpy()
    return np.where(y <= 0, law.logcdf(0), np.where(y >= 1.5, law.logsf(1.5), law.logpdf(y)))


def negative_binomial(eta, alpha):
    return stats.nbinom(1 / alpha, 1 / (1 + alpha * np.exp(eta)))


# How to simulate each response, and its log-likelihood.
CASES = {
    "normal": (lambda eta: stats.norm(eta, 2), lambda d, eta, sigma: stats.norm.logpdf(d.y, eta, sigma)),
    "student_t": (lambda eta: stats.t(2, eta), lambda d, eta, sigma, nu: stats.t.logpdf(d.y, nu, eta, sigma)),
    "tobit": (stats.norm, tobit),
    "logit": (
        lambda eta: stats.bernoulli(special.expit(eta)),
        lambda d, eta: stats.bernoulli.logpmf(d.y, special.expit(eta)),
    ),
    "probit": (
        lambda eta: stats.bernoulli(special.ndtr(eta)),
        lambda d, eta: stats.bernoulli.logpmf(d.y, special.ndtr(eta)),
    ),
    "poisson": (
        lambda eta: stats.poisson(np.exp(eta)),
        lambda d, eta: stats.poisson.logpmf(d.y, np.exp(eta)),
    ),
    "negative_binomial": (
        lambda eta: negative_binomial(eta, 1.5),
        lambda d, eta, alpha: negative_binomial(eta, alpha).logpmf(d.y),
    ),
}


def simulate(family, rows, rng):
    table = pd.DataFrame({"x": rng.normal(50, 10, rows), "o": rng.normal(0, 0.2, rows)})
    y = CASES[family][0](table.x / 20 - 2 + table.o).rvs(random_state=rng)
    return table.assign(y=y.clip(0, 1.5) if family == "tobit" else y)


@pytest.fixture
def assert_exact(rng, printed_priors, assert_posterior):
    """The proposal is fitted to the draws, but has heavy tails, and the weights alone decide the answer."""

    def check(fit, table, log_likelihood):
        points = fit.to_frame().to_numpy(copy=True)
        points[:, 2:] = np.log(points[:, 2:])
        proposal = stats.multivariate_t(points.mean(axis=0), np.cov(points.T), df=6)
        points = proposal.rvs(8000, random_state=rng)
        log_weights = points[:, 2:].sum(axis=1) - proposal.logpdf(points)
        points[:, 2:] = np.exp(points[:, 2:])
        eta = points[:, :1] + points[:, 1:2] * table.x.to_numpy() + table.o.to_numpy()
        reference = dict(zip(fit, points.T, strict=True))
        log_weights += log_likelihood(table, eta, *points.T[2:, :, None]).sum(axis=1)
        log_weights += sum(prior.logpdf(reference[name]) for name, prior in printed_priors(fit).items())
        assert_posterior(fit, reference, log_weights)

    return check


@pytest.mark.parametrize("family", CASES)
def test_small_sample_has_the_exact_posterior(family, rng, assert_exact):
    table = simulate(family, 60, rng)
    fit = sw.regress(
        "y ~ x + offset(o)", table, family, limits=(0, 1.5) if family == "tobit" else None, rng=1
    )
    assert_exact(fit, table, CASES[family][1])


@pytest.mark.parametrize("family, link", [("logit", special.expit), ("probit", special.ndtr)])
def test_successes_out_of_trials(family, link, rng, assert_exact):
    table = simulate("normal", 30, rng).assign(n=rng.integers(1, 9, 30))
    table["y"] = rng.binomial(table.n, link(table.x / 20 - 2))
    fit = sw.regress("prop(y, n) ~ x + offset(o)", table, family, rng=1)
    assert_exact(fit, table, lambda d, eta: stats.binom.logpmf(d.y, d.n, link(eta)))


@pytest.mark.parametrize("family", ["normal", "logit", "probit", "poisson", "negative_binomial"])
def test_large_sample_agrees_with_statsmodels(family, rng):
    table = simulate(family, 3000, rng)
    model = getattr(statsmodels, {"normal": "ols"}.get(family, family.replace("_", "")))("y ~ x", table)
    mle = model.fit(disp=0)
    summary = sw.regress("y ~ x", table, family, rng=1).summary().loc[mle.params.index]
    assert np.all(abs(summary["mean"] - mle.params) < 0.2 * mle.bse)
    assert np.allclose(summary["sd"], mle.bse, rtol=0.07, atol=0)


def test_two_categories_as_the_response(data):
    data["rich"] = np.where(data.y > 4, "yes", "no")
    yes, no = (sw.regress(f"{name} ~ x", data, "logit", rng=1) for name in ("rich", "rich['no']"))
    assert "1 means that rich is yes" in repr(yes)
    assert yes["x"].mean() > 0.5 and yes["x"].mean() == pytest.approx(-no["x"].mean(), abs=0.03)


@pytest.mark.parametrize(
    "formula, family, vague",
    [("I(x > 2) ~ x", "logit", "x"), ("count ~ region", "poisson", r"region\[west\]")],
)
def test_separation_is_named(data, formula, family, vague):
    data["count"] = (data.region != "west") * (1 + data.firm)
    with pytest.warns(UserWarning, match=f"barely bound .*{vague}.*separation"):
        fit = sw.regress(formula, data, family, rng=1)
    assert fit.converged and "separation" in fit.details["caution"]
