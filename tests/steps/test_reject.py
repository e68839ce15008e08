"""Rejection within a sweep: what it reports and what it refuses. Its validity is in `test_invariance.py`."""

import laws
import numpy as np
import pytest
from invariance import Law, assert_invariant
from running import assert_mean, run
from scipy import special, stats

import sievewalk as sw

NORMAL = sw.Model(lambda x: stats.norm.logpdf(x), x=sw.Real())


def test_a_given_bound_is_on_the_whole_kernel_and_the_natural_scale():
    """The proposal is the conditional itself, and M is twice the rest of the kernel."""
    model = sw.Model(
        lambda x, y: np.log(7) + stats.gamma.logpdf(x, 3) + stats.gamma.logpdf(y, 2),
        x=sw.Positive(),
        y=sw.Positive(),
    )
    step = sw.Reject("x", proposal=stats.gamma(3), M=lambda y: 2 * 7 * y * np.exp(-y))
    plan = str(run(model, step, sw.Slice("y"), draws=10_000).plan)
    assert "2.0 candidates a draw, the envelope never failed" in plan


def test_failures_of_the_envelope_are_counted():
    proposal = stats.norm(0, 2)
    (rates,) = assert_invariant(laws.standard, laws.standard.moves(sw.Reject("x", proposal=proposal, M=1.5)))
    # f / g = 2 exp(-3 x^2 / 8) exceeds M within this distance of zero. Either end of a move may lie there.
    edge = np.sqrt(8 / 3 * np.log(2 / 1.5))
    old, covered = 2 * stats.norm.cdf(edge) - 1, 1.5 * (2 * proposal.cdf(edge) - 1)
    new = covered / (covered + 1 - old)
    assert rates["failed"].item() == pytest.approx(
        1 - (1 - old) * (1 - new), abs=0.012
    )  # over 7 standard errors


@pytest.mark.parametrize(
    ("kernel", "support"),
    [
        (lambda x: -x * x / 2, sw.Real()),
        (lambda x: -np.log1p(x * x), sw.Real()),
        (lambda x: -0.95 * np.log(x) - x, sw.Positive()),
    ],
    ids=["normal", "heavy-tailed", "skewed"],
)
def test_its_own_envelope_suits_any_shape(kernel, support):
    fit = run(sw.Model(kernel, x=support), sw.Reject("x"))
    assert fit.summary().loc["x", "ess_bulk"] > 0.1 * fit["x"].size


def test_candidates_stay_clear_of_rounding_noise():
    """For r above 1e17, this negative binomial's gamma functions cancel to noise far higher than its peak."""
    counts = np.random.default_rng(0).negative_binomial(5, 0.5, 30)[:, None]

    def kernel(r):
        terms = (
            special.gammaln(counts + r)
            - special.gammaln(r)
            + r * np.log(r / (r + 5))
            - counts * np.log(r + 5)
        )
        return terms.sum(axis=0) - np.log1p(r * r)

    logs = np.linspace(-4, 12, 100_000)
    levels = special.softmax(kernel(np.exp(logs)) + logs).cumsum()
    law = Law(
        sw.Model(lambda r: kernel(r)[0], r=sw.Positive()),
        lambda rng, count: {"r": np.exp(np.interp(rng.random(count), levels, logs))},
    )
    end, _ = law.advance(law.moves(sw.Reject("r")), law.pilots, np.random.default_rng(1), 30)
    assert end.max() < np.log(1e12)


@pytest.mark.parametrize(
    ("proposal", "missed"),
    [(stats.uniform(-1, 2), "support"), (stats.norm(0, 0.5), "tails")],
    ids=["support", "tails"],
)
def test_what_a_proposal_misses_is_reached_another_way(proposal, missed):
    fit = run(NORMAL, sw.Reject("x", proposal=proposal, M=1))
    assert f"does not cover the {missed}" in str(fit.plan)
    assert_mean(fit["x"] ** 2, 1, within=0.2)


def test_a_bounded_proposal_for_an_ordered_vector():
    model = sw.Model(lambda x: -x @ x / 2, x=sw.Ordered(2))
    fit = run(model, sw.Reject("x", proposal=stats.uniform(-1, 2), M=4))
    assert_mean(fit["x"], np.array([-1, 1]) / np.sqrt(np.pi), within=0.15)


def test_independence_takes_a_proposal():
    fit = run(NORMAL, sw.Independence("x", proposal=stats.norm()))
    assert list(fit.acceptance.values()) == [pytest.approx(1)]
    assert_mean(fit["x"] ** 2, 1, within=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"proposal": stats.norm(), "M": 1e300}, "M is far too large"),
        ({"proposal": stats.norm(30)}, "fits the conditional badly"),
    ],
)
def test_a_hopeless_envelope_is_an_error(options, message):
    with pytest.raises(sw.EnvelopeError, match=message):
        run(NORMAL, sw.Reject("x", **options))


@pytest.mark.parametrize("warmup", [None, 0])
def test_an_improper_conditional_is_named(warmup):
    model = sw.Model(lambda x, rate: -x * x / 2 - np.log(rate) - rate, x=sw.Real(), rate=sw.Positive())
    with pytest.raises(sw.ImproperError, match="rate"):
        run(model, sw.Reject("x"), sw.Reject("rate"), warmup=warmup)


def test_an_improper_entry_is_named():
    model = sw.Model(lambda x: -(x[0] ** 2) - np.log1p(x[1] ** 2) / 2 - x[2] ** 2, x=sw.Real(3))
    with pytest.raises(sw.ImproperError, match=r"x\[1\]"):
        run(model, sw.Reject("x"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"M": 2}, "needs a proposal"),
        ({"proposal": stats.norm(), "M": 2, "log_M": 1}, "not both"),
        ({"proposal": stats.norm(), "M": 0}, "must be a positive"),
        ({"proposal": stats.norm(), "log_M": np.nan}, "must be a finite"),
        ({"proposal": stats.norm(), "M": lambda: -1.0}, "M is negative"),
        ({"proposal": stats.norm(), "M": lambda x: x}, "takes 'x'"),
        ({"proposal": "normal"}, "continuous SciPy distribution"),
        ({"proposal": stats.poisson(3)}, "continuous SciPy distribution"),
        ({"proposal": stats.norm(0, -1)}, "continuous SciPy distribution"),
        ({"proposal": stats.multivariate_normal([0, 0])}, r"the shape \(\)"),
    ],
)
def test_a_bad_option_is_an_error(options, message):
    with pytest.raises(sw.ModelError, match=message):
        run(NORMAL, sw.Reject("x", **options))
