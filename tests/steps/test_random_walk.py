"""The random walk's covariances and tuning, and the sweep over its scale."""

import laws
import numpy as np
import pytest
from laws import COVARIANCE
from running import assert_mean, run
from scipy import stats

import sievewalk as sw

NORMAL = laws.standard.model


def acceptance(fit):
    return next(iter(fit.acceptance.values()))


def expected_acceptance(steps):
    """On a standard normal, for these increments: Roberts, Gelman and Gilks (1997)."""
    return np.mean(2 * stats.norm.cdf(-np.linalg.norm(steps, axis=1) / 2))


@pytest.mark.parametrize(
    ("covariance", "matrix"),
    [
        ("identity", np.eye(3)),
        ("laplace", COVARIANCE),
        (np.diag([0.1, 1, 4]), np.diag([0.1, 1, 4])),
        (COVARIANCE, COVARIANCE),
    ],
    ids=["identity", "laplace", "diagonal", "dense"],
)
def test_the_increment_is_the_scale_times_the_factor(covariance, matrix):
    fit = run(laws.normal.model, sw.RandomWalk(covariance=covariance, scale=0.6), draws=10_000)
    steps = 0.6 * np.random.default_rng(0).multivariate_normal(np.zeros(3), matrix, 400_000)
    expected = expected_acceptance(np.linalg.solve(np.linalg.cholesky(COVARIANCE), steps.T).T)
    assert acceptance(fit) == pytest.approx(expected, abs=0.012)  # over 7 standard errors
    assert "fixed scale 0.6" in str(fit.plan)


def test_adaptation_learns_a_ridge_that_the_mode_does_not_show():
    model = sw.Model(lambda x: -1000 * abs(x[0] - x[1]) - abs(x[0] + x[1]), x=sw.Real(2))
    fit = run(model, sw.RandomWalk(), draws=4000)
    assert_mean(abs(fit["x"].sum(axis=2)), 1, within=0.25)
    assert 0.2 < acceptance(fit) < 0.5


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_the_scale_is_tuned_from_far_off(unit):
    model = sw.Model(lambda x: -((x / unit) ** 2) / 2, x=sw.Real())
    assert acceptance(run(model, sw.RandomWalk(covariance="identity"), warmup=2000)) == pytest.approx(
        0.44, abs=0.08
    )


def test_truncated_proposals_have_their_hastings_term():
    """Without it, chains would shun the bound."""
    model = sw.Model(lambda x: -x, x=sw.Positive())
    fit = run(model, sw.RandomWalk(covariance="identity", scale=1.5, boundary="truncate"), draws=10_000)
    assert_mean(fit["x"], 1, within=0.1)


@pytest.mark.parametrize(
    ("kernel", "mean_square"),
    [(lambda x: -abs(x).sum(), 2), (lambda x: -np.sum(x**4), 0.33799), (laws.disc.model.log_kernel, 0.25)],
    ids=["kink", "no curvature", "flat"],
)
def test_an_unusable_hessian(kernel, mean_square):
    fit = run(sw.Model(kernel, x=sw.Real(2)), sw.RandomWalk(covariance="laplace"), draws=20_000)
    assert "the Hessian was unusable" in str(fit.plan)
    assert_mean(fit["x"] ** 2, mean_square, within=0.3 * mean_square)


@pytest.mark.parametrize("warmup", [0, 1, 2, 3])
def test_a_window_of_one_draw_does_not_break_the_tuning(warmup):
    fit = run(laws.normal.model, sw.RandomWalk(), chains=1, warmup=warmup, draws=100_000)
    assert fit["x"][0].std(axis=0) == pytest.approx(np.sqrt(COVARIANCE.diagonal()), rel=0.25)


@pytest.mark.parametrize("boundary", ["transform", "truncate"])
def test_a_flat_target_between_bounds(boundary):
    fit = run(sw.Model(lambda x: 0.0, x=sw.Interval(0, 1, 2)), sw.RandomWalk(boundary=boundary), draws=3000)
    assert_mean(fit["x"] < 0.1, 0.1, within=0.05)


def test_a_flat_target_without_bounds_is_improper():
    with pytest.raises(sw.ImproperError, match="x has"):
        run(sw.Model(lambda x: 0.0, x=sw.Real()), sw.RandomWalk())


def test_without_names_it_takes_the_continuous_parameters_that_remain():
    fit = run(laws.mixture.model, sw.Slice("x"), sw.RandomWalk(), draws=10, warmup=10)
    (walk,) = (label for label in fit.acceptance if "random walk" in label)
    assert walk.startswith("shares:")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 0}, "scale must be"),
        ({"scale": "big"}, "scale must be"),
        ({"boundary": "reflect"}, "boundary must be"),
        ({"covariance": "hessian"}, "covariance must be"),
        ({"covariance": [[1, 2], [2, 1]]}, "positive definite"),
        ({"covariance": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"covariance": np.eye(3)}, "moves 2 coordinates"),
        ({"boundary": "truncate"}, "needs intervals"),
    ],
)
def test_a_bad_option_is_an_error(options, message):
    with pytest.raises(sw.ModelError, match=message):
        run(sw.Model(lambda x: 0.0, x=sw.Simplex(3)), sw.RandomWalk(**options))


def test_the_sweep_finds_the_known_best_scale():
    scales = np.array([0.3, 2.4, 20])
    sweep = sw.scale_sweep(NORMAL, scales, draws=5000, warmup=100, rng=1)
    assert sweep.best == 2.4
    assert sweep.table["acceptance"].to_numpy() == pytest.approx(2 / np.pi * np.arctan(2 / scales), abs=0.015)
    assert "Best scale: 2.4" in repr(sweep)
    assert [axes.get_ylabel() for axes in sweep.plot().axes] == ["efficiency", "acceptance"]


def test_the_sweeps_efficiency_is_that_of_num_eff():
    options = {"draws": 500, "warmup": 100, "chains": 4, "rng": 1}
    sweep = sw.scale_sweep(laws.normal.model, [1.4], **options)
    draws = run(laws.normal.model, sw.RandomWalk(covariance="laplace", scale=1.4), **options)["x"]
    each = [1 / np.mean([np.sqrt(sw.num_eff(column).f) for column in chain.T]) for chain in draws]
    assert sweep.table["efficiency"][0] == pytest.approx(np.mean(each))


def test_the_default_scales():
    table = sw.scale_sweep(laws.normal.model, draws=300, warmup=0, rng=1).table
    assert table["scale"].to_numpy() == pytest.approx(2.93 / np.sqrt(3) * (0.5 + 0.075 * np.arange(21)))


@pytest.mark.parametrize(("scales", "advice"), [([1e5, 1e7], "smaller"), ([1e-5, 1e-4], "larger")])
def test_a_sweep_in_which_no_scale_moved_the_chains_says_so(scales, advice):
    with pytest.warns(sw.ConvergenceWarning, match=f"No scale moved the chains.*{advice}"):
        sweep = sw.scale_sweep(NORMAL, scales, covariance="identity", draws=500, warmup=0, rng=1)
    with pytest.raises(sw.ConvergenceError, match="No scale moved"):
        _ = sweep.best
    assert "No scale moved" in repr(sweep)
    assert "No scale moved" in sweep.plot().get_suptitle()


@pytest.mark.parametrize("scales", [[], [1, -1], [None]])
def test_bad_scales_are_an_error(scales):
    with pytest.raises(sw.ModelError, match="scale"):
        sw.scale_sweep(NORMAL, scales)
