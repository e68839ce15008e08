"""Whole runs on angles, correlations and batches. A sound mean misses by five errors in under one check in 10^6."""

import numpy as np
import pytest
from scipy import special, stats

import sievewalk as sw
from sievewalk.graph import constant
from sievewalk.inference.symmetries import images_of, relabellings
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.target import Target

RNG = np.random.default_rng(0)
COUNTS, ROWS = RNG.poisson(5, (12, 3)), RNG.normal(size=(5, 20, 2)) * [1, 4]
SCATTERS = ROWS.mT @ ROWS
SHARES = sw.Model(lambda P: np.sum(COUNTS * np.log(P)), P=sw.Simplex(3, 12))
SPREADS = sw.Model(
    lambda S: np.sum(-23 / 2 * np.linalg.slogdet(S)[1]) - np.sum(np.linalg.inv(S) * SCATTERS) / 2,
    S=sw.Covariance(2, 5),
)


def assert_mean(values, wanted):
    summary = sw.Fit({"x": 1.0 * values}).summary()
    assert (abs(summary["mean"] - np.ravel(wanted)) < 5 * summary["mcse"]).all()


def resultant(kappa):
    return special.i1e(kappa) / special.i0e(kappa)


@pytest.mark.parametrize(
    "step",
    [
        sw.HMC(),
        sw.RandomWalk(),
        sw.Slice(),
        sw.Reject("a"),
        sw.Independence("a", proposal=stats.norm(0, 3)),
        sw.Independence("a", proposal=stats.vonmises(0.5, -1)),
        sw.Gibbs("a", lambda rng: rng.vonmises(-0.2, 1)),
        sw.Metropolis("a", lambda rng, a: (a + rng.normal(0, 2), 0.0)),
    ],
    ids=str,
)
def test_every_step_goes_round(step):
    angle = sw.sample(sw.Model(lambda a: np.cos(a + 0.2), a=sw.Circular(0, 2 * np.pi)), [step], rng=1)["a"]
    assert 0 <= angle.min() < angle.max() <= 2 * np.pi
    assert_mean(np.cos(angle + 0.2), resultant(1))
    assert_mean(np.sin(angle + 0.2), 0)
    assert_mean(np.cos(2 * angle + 0.4), 1 - 2 * resultant(1))


def test_many_angles_from_uniform_to_narrow_have_one_mode():
    kappas, centres = np.r_[0, np.logspace(-1, 4, 19)], np.resize([np.pi, -3.1, 1], 20)
    fit = sw.sample(sw.Model(lambda a: kappas @ np.cos(a - centres), a=sw.Circular(shape=20)), rng=1)
    assert "one mode" in fit.details["search"]
    assert_mean(np.cos(fit["a"] - centres), resultant(kappas))
    assert_mean(np.sin(fit["a"] - centres), 0)


@pytest.mark.parametrize("steps", [None, [sw.Slice()]], ids=str)
def test_opposite_modes_get_their_weights(steps):
    def kernel(a):
        return np.logaddexp(200 * np.cos(a), np.log(3) - 200 * np.cos(a))

    assert_mean(np.cos(sw.sample(sw.Model(kernel, a=sw.Circular()), steps, rng=1)["a"]) > 0, 0.25)


def test_a_ridge_that_winds_round():
    fit = sw.sample(sw.Model(lambda a: 100 * np.cos(a[0] + 2 * a[1]), a=sw.Circular(shape=2)), rng=1)
    assert_mean(np.cos(fit["a"]), 0)
    assert_mean(np.cos(fit["a"] @ [1, 2]), resultant(100))


def test_correlations_under_lkj():
    """Each is a Beta(3, 3) on (-1, 1)."""
    fit = sw.sample(sw.Model(lambda R: np.linalg.slogdet(R)[1].sum(), R=sw.Correlation(4, 2)), rng=1)
    assert (fit["R"].diagonal(0, -2, -1) == 1).all()
    assert_mean(fit["R"][..., *np.tril_indices(4, -1)] ** 2, 1 / 7)


@pytest.mark.parametrize(
    "model", [SHARES, SPREADS, sw.Model(lambda x: -np.sum(x * x), x=sw.Ordered(3, shape=6))]
)
def test_the_members_of_a_batch_are_independent_units(model):
    target = Target(model.snapshot())
    ((level,), (numbers,)) = Hierarchy(target, np.arange(target.size)).levels, target.numbers.values()
    np.testing.assert_array_equal(level.blocks[0].numbers, numbers)


@pytest.mark.parametrize(
    ("model", "step", "mean"),
    [
        (SHARES, sw.Gibbs("P"), (COUNTS + 1) / (COUNTS + 1).sum(1, keepdims=True)),
        (
            SHARES,
            sw.Gibbs("P", lambda rng: np.array([rng.dirichlet(row + 1) for row in COUNTS])),
            (COUNTS + 1) / (COUNTS + 1).sum(1, keepdims=True),
        ),
        (SPREADS, sw.Gibbs("S"), SCATTERS / 17),
    ],
    ids=["Dirichlet", "own", "inverse Wishart"],
)
def test_gibbs_draws_of_a_batch(model, step, mean):
    fit = sw.sample(model, [step], init=dict.fromkeys(model.supports, mean), rng=1)
    assert min(fit.acceptance.values()) > 0.999
    assert_mean(*fit.draws.values(), mean)


@pytest.mark.parametrize("k", [2, 3, 4])
def test_a_label_swap_permutes_both_axes_of_a_transition_matrix(k):
    supports = {"P": sw.Simplex(k, k), "E": sw.Simplex(k, k), "S": sw.Covariance(2, k), "w": sw.Simplex(k)}
    target = Target(sw.Model(lambda P, E, S, w: P[0, 0] + E[0, 0] + S[0, 0, 0] + w[0], **supports).snapshot())
    point, order = np.random.default_rng(k).normal(size=target.size), np.r_[k - 1, 1 : k - 1, 0]
    P, E, S, w = (each.value for each in target.values(target.unpack(constant(point))).values())
    swapped = zip(supports.values(), [P[order][:, order], E[order], S[order], w[order]], strict=True)
    wanted = np.hstack([support.unconstrain(constant(value)).value.ravel() for support, value in swapped])
    assert np.isclose(images_of(target, point, np.array([*relabellings(target)])), wanted).all(axis=1).any()


def test_a_checkpoint_keeps_circles_and_labels(tmp_path):
    model = sw.Model(
        lambda a, P: 50 * np.cos(a) + np.sum(COUNTS[:2] * np.log(P)),
        a=sw.Circular(0, 2 * np.pi),
        P=sw.Simplex(3, 2, labels=[["a", "b"], ["x", "y", "z"]]),
    )
    sw.sample(model, draws=200, rng=1, checkpoint=tmp_path / "run")
    resumed = sw.sample(model, draws=300, rng=1, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(resumed["a"], sw.sample(model, draws=300, rng=1)["a"])
    sw.load(tmp_path / "run").save(tmp_path / "fit.nc")
    fit = sw.load(tmp_path / "fit.nc")
    assert fit.summary().loc["a", "sd"] < 0.2
    share = fit.to_arviz().posterior["P"].sel(P_dim_0="b", P_dim_1="x")
    np.testing.assert_array_equal(share.values.ravel(), fit.to_frame()["P[b, x]"])
