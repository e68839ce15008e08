"""Conjugate conditionals are found and drawn from, and ones that only look so never give wrong draws.

`invariance.py` states the false-alarm rate of its test. Each comparison of means has one under 1e-6.
"""

import numpy as np
import pytest
from invariance import Law, assert_invariant
from scipy import special, stats

import sievewalk as sw

SCALE = np.array([[2.0, 0.8, -0.3], [0.8, 1.0, 0.1], [-0.3, 0.1, 0.5]])
SHAPES, SHARES = np.array([0.4, 1.0, 3.0, 20.0]), np.array([0.5, 2.0, 1.0, 6.0])
DESIGN = np.random.default_rng(0).normal(size=(12, 4)).cumsum(axis=1)
ROOT = np.linalg.cholesky(np.linalg.inv(DESIGN.T @ DESIGN))


def assert_exact(law, families, *names):
    moves = law.moves(*(sw.Gibbs(name) for name in names or law.model.supports))
    assert [move.sampler.conditional.family for move in moves] == families
    for info in assert_invariant(law, moves, sweeps=2, moved=0.8):
        assert info["accepted"].min() > 0.9999


@pytest.mark.parametrize(
    ("family", "power"), [("gamma", 1), ("inverse gamma", -1), ("root inverse gamma", -2), ("root gamma", 2)]
)
def test_scales_however_written(family, power):
    def kernel(x, scale):
        precision = scale**power
        prior = stats.gamma.logpdf(precision, SHAPES + 1, scale=0.5) + (power - 1) * np.log(scale)
        return np.sum(prior + stats.norm.logpdf(x, 3, precision**-0.5))

    def draw(rng, count):
        precision = rng.gamma(SHAPES + 1, 0.5, (count, 4))
        return {"x": rng.normal(3, precision**-0.5), "scale": precision ** (1 / power)}

    assert_exact(Law(sw.Model(kernel, x=sw.Real(4), scale=sw.Positive(4)), draw), ["normal", family])


def test_shares_and_truncated_normals():
    def kernel(p, w, z):
        betas = np.sum((SHAPES - 1) * np.log(p) + (SHARES - 1) * np.log(1 - p))
        return betas + stats.dirichlet.logpdf(w, SHARES) - np.sum((z + SHAPES) ** 2) / 2

    def draw(rng, count):
        z = stats.truncnorm.rvs(SHAPES, np.inf, -SHAPES, size=(count, 4), random_state=rng)
        return {"p": rng.beta(SHAPES, SHARES, (count, 4)), "w": rng.dirichlet(SHARES, count), "z": z}

    model = sw.Model(kernel, p=sw.Interval(0, 1, 4), w=sw.Simplex(4), z=sw.Positive(4))
    assert_exact(Law(model, draw), ["beta", "Dirichlet", "normal"])


def _matrix_normal(rng, count):
    cov = stats.invwishart.rvs(8, SCALE, count, rng)
    return 5 + ROOT @ rng.normal(size=(count, 4, 3)) @ np.linalg.cholesky(cov).mT, cov


def test_matrix_normal_and_inverse_wishart():
    def kernel(B, cov):
        errors = DESIGN @ (B - 5)
        spread = np.trace(np.linalg.solve(cov, errors.T @ errors))
        return stats.invwishart.logpdf(cov, 8, SCALE) - 2 * np.linalg.slogdet(cov)[1] - spread / 2

    model = sw.Model(kernel, B=sw.Real((4, 3)), cov=sw.Covariance(3))
    law = Law(model, lambda rng, count: dict(zip(["B", "cov"], _matrix_normal(rng, count), strict=True)))
    assert_exact(law, ["matrix normal", "inverse Wishart"])


def test_intercepts_join_transposed_slopes_and_a_precision_is_wishart():
    def kernel(intercept, slopes, precision):
        errors = DESIGN[:, :1] * (intercept - 5) + DESIGN[:, 1:] @ (slopes.T - 5)
        spread = np.sum((errors @ precision) * errors) + np.sum(SCALE * precision)
        return 4 * np.log(np.linalg.det(precision)) - spread / 2

    def draw(rng, count):
        B, cov = _matrix_normal(rng, count)
        return {"intercept": B[:, 0], "slopes": B[:, 1:].mT, "precision": np.linalg.inv(cov)}

    model = sw.Model(kernel, intercept=sw.Real(3), slopes=sw.Real((3, 3)), precision=sw.Covariance(3))
    assert_exact(Law(model, draw), ["matrix normal", "Wishart"], ("intercept", "slopes"), "precision")


@pytest.mark.parametrize(
    ("family", "prior"),
    [("matrix normal", SHARES[:, None] + np.zeros(3)), ("normal", SHARES[:, None] + np.eye(4, 3))],
)
def test_normal_with_an_independent_prior(family, prior):
    def kernel(B, u):
        errors = DESIGN @ B
        return -np.exp(u) * np.sum(errors @ SCALE * errors) / 2 - np.sum(prior * B**2) / 2 + marginal(u)

    data = np.kron(DESIGN.T @ DESIGN, SCALE)
    ratios = np.linalg.eigvals(data / prior.ravel()).real

    def marginal(u):
        """So that u is standard normal."""
        return np.sum(np.log1p(np.exp(u) * ratios)) / 2 - u**2 / 2

    def draw(rng, count):
        u = rng.normal(size=count)
        roots = np.linalg.cholesky(np.linalg.inv(np.exp(u)[:, None, None] * data + np.diag(prior.ravel())))
        return {"u": u, "B": (roots @ rng.normal(size=(count, 12, 1))).reshape(count, 4, 3)}

    assert_exact(Law(sw.Model(kernel, B=sw.Real((4, 3)), u=sw.Real()), draw), [family], "B")


def test_a_guard_rejects_draws():
    def kernel(a, b):
        return -np.inf if a < b else -(a * a + b * b) / 2

    law = Law(
        sw.Model(kernel, a=sw.Real(), b=sw.Real()),
        lambda rng, count: dict(zip("ba", np.sort(rng.normal(size=(2, count)), axis=0), strict=True)),
    )
    assert_invariant(law, law.moves(sw.Gibbs("a"), sw.Gibbs("b")))


def _gamma_only_in_places(share):
    """For this share of u, it is the square of x that is gamma."""

    def kernel(x, u):
        bent = np.log(2) + 5 * np.log(x) - x**2
        return np.where(u > -special.ndtri(share), bent, 2 * np.log(x) - x) - u**2 / 2

    def draw(rng, count):
        u, x = rng.normal(size=count), rng.gamma(3, size=count)
        return {"u": u, "x": np.where(u > -special.ndtri(share), np.sqrt(x), x)}

    return Law(sw.Model(kernel, x=sw.Positive(), u=sw.Real()), draw)


def test_a_family_that_holds_only_in_places_is_corrected_and_doubted():
    law = _gamma_only_in_places(0.08)
    moves = law.moves(sw.Gibbs("x"))
    (info,) = assert_invariant(law, moves)
    assert "gamma only in places" in moves[0].sampler.doubt(info)


def test_bounds_that_reject_nearly_every_draw():
    model = sw.Model(lambda x: 30 * np.log(x) - x, x=sw.Interval(0, 5))
    x = sw.sample(model, [sw.Gibbs("x")], rng=1)["x"]
    mean = 31 * special.gammainc(32, 5) / special.gammainc(31, 5)
    assert abs(x.mean() - mean) < 5 * x.std() / np.sqrt(4000)


@pytest.mark.parametrize(
    ("kernel", "support"),
    [
        (lambda x: np.where(x > 6, -18 - 3 * np.log(abs(x) / 6), -x * x / 2), sw.Real()),
        (lambda x: 2 * np.log(x) - np.minimum(x, 20 + 4 * np.log1p(x / 20)), sw.Positive()),
        (lambda x: -10 * np.log(x) - 5 / x**2 - x**2 / 200, sw.Positive()),
        (lambda x: np.sum(np.log(x) - x) - x[0] * x[1], sw.Positive(2)),
        (lambda x: np.log(x[0] + 2 * x[1]), sw.Simplex(3)),
        (lambda x: -np.trace(x) - np.trace(np.linalg.inv(x)), sw.Covariance(2)),
    ],
)
def test_no_known_family_is_an_error(kernel, support):
    with pytest.raises(sw.ModelError, match="conditional of x is not a proper normal"):
        sw.sample(sw.Model(kernel, x=support), [sw.Gibbs("x")], rng=1)


def test_default_plan_for_a_vector_autoregression():
    series = np.random.default_rng(1).normal(size=(32, 4)).cumsum(axis=0) + 50
    Y, X = series[2:], np.column_stack([np.ones(30), series[1:-1], series[:-2]])

    def kernel(B, cov):
        return stats.multivariate_normal.logpdf(Y - X @ B, None, cov).sum() - 2.5 * np.linalg.slogdet(cov)[1]

    fit = sw.sample(sw.Model(kernel, B=sw.Real((9, 4)), cov=sw.Covariance(4)), rng=1)
    assert "B: Gibbs from its matrix normal" in str(fit.plan)
    left = Y - X @ (centre := np.linalg.lstsq(X, Y)[0])
    for draws, mean in (fit["B"], centre), (fit["cov"], left.T @ left / (30 - 9 - 5)):
        assert (abs(draws.mean((0, 1)) - mean) < 5.6 * draws.std((0, 1)) / np.sqrt(4000)).all()
