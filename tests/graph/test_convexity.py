"""Proofs of concavity: found for ordinary regressions, and never for a function that is not concave."""

import numpy as np
import pytest
from scipy import special, stats

import sievewalk as sw
from sievewalk.graph import arrays, ops, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.convexity import is_concave
from sievewalk.graph.passes.degrees import NOT_POLYNOMIAL, degrees
from sievewalk.graph.passes.optimise import optimise
from sievewalk.graph.values import evaluate
from sievewalk.target.target import Target

RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(200, 3)), RNG.normal(size=(200, 4, 3))
Y, K, D = RNG.normal(size=200), RNG.poisson(2, 200), RNG.integers(2, size=200)
CHOICE, ROWS, GROUP = RNG.integers(4, size=200), np.arange(200), RNG.integers(3, size=200)
PRECISION = X.T @ X
SECOND_DIFFERENCE = np.outer([1, -2, 1], [1, -2, 1]) / 0.3


def bernoulli(p):
    return np.sum(D * np.log(p) + (1 - D) * np.log(1 - p))


def shifted_by_hand(b):
    v = Z @ b
    v = v - v.max(axis=1, keepdims=True)
    return np.sum(v[ROWS, CHOICE] - np.log(np.exp(v).sum(axis=1)))


def emcee_idiom(b):
    prior = stats.uniform.logpdf(b, -5, 10).sum() if b[0] < b[1] else -np.inf
    return prior - np.sum((Y - X @ b) ** 2) if np.isfinite(prior) else -np.inf


def check_loss(r):
    return -np.sum(r * (0.3 - (r < 0)))


CONCAVE = {
    "normal": lambda b: -0.5 * np.sum((Y - X @ b) ** 2) / 4 - b @ b / 50,
    "normal, scipy": lambda b: stats.norm.logpdf(Y, X @ b, 1 + K).sum() + stats.norm.logpdf(b, 0, 5).sum(),
    "normal, product": lambda b: np.sum(-0.5 * (Y - X @ b) * (Y - X @ b)),
    "normal, groups": lambda b: stats.norm.logpdf(Y, b[GROUP]).sum(),
    "norm": lambda b: -(np.linalg.norm(Y - X @ b) ** 2) - np.linalg.norm(b),
    "logit": lambda b: np.sum(D * (X @ b) - np.logaddexp(0, X @ b)),
    "logit, log1p": lambda b: D @ (X @ b) - np.log1p(np.exp(X @ b)).sum(),
    "logit, chances": lambda b: bernoulli(1 / (1 + np.exp(-X @ b))),
    "logit, odds": lambda b: bernoulli(np.exp(X @ b) / (1 + np.exp(X @ b))),
    "logit, stable": lambda b: np.sum(D * (X @ b) - np.maximum(X @ b, 0) - np.log1p(np.exp(-abs(X @ b)))),
    "logit, scipy": lambda b: stats.bernoulli.logpmf(D, special.expit(X @ b)).sum(),
    "logit, xlogy": lambda b: np.sum(
        special.xlogy(D, special.expit(X @ b)) + special.xlog1py(1 - D, -special.expit(X @ b))
    ),
    "binomial": lambda b: stats.binom.logpmf(K, K + D, special.expit(X @ b)).sum(),
    "binomial, groups": lambda b: stats.binom.logpmf(K, K + D, special.expit(b[GROUP])).sum(),
    "probit": lambda b: bernoulli(stats.norm.cdf(X @ b)),
    "probit, logcdf": lambda b: stats.norm.logcdf((2 * D - 1) * (X @ b)).sum(),
    "probit, scipy": lambda b: stats.bernoulli.logpmf(D, stats.norm.cdf(X @ b)).sum(),
    "tobit": lambda b: np.where(D, stats.norm.logpdf(Y, X @ b), stats.norm.logsf(0, X @ b)).sum(),
    "poisson": lambda b: np.sum(K * (X @ b) - np.exp(X @ b)),
    "poisson, scipy": lambda b: stats.poisson.logpmf(K, np.exp(X @ b)).sum(),
    "poisson, exposure": lambda b: stats.poisson.logpmf(K, (1 + D) * np.exp(X @ b)).sum(),
    "poisson, groups": lambda b: stats.poisson.logpmf(K, np.exp(Y + b[GROUP])).sum(),
    "poisson, identity": lambda b: stats.poisson.logpmf(K, abs(X) @ b).sum(),
    "negative binomial": lambda b: np.sum(K * (X @ b) - (K + 3) * np.log(3 + np.exp(X @ b))),
    "gamma": lambda b: stats.gamma.logpdf(1 + K, 2, scale=np.exp(X @ b) / 2).sum(),
    "exponential": lambda b: stats.expon.logpdf(1 + K, scale=np.exp(X @ b)).sum(),
    "conditional logit": lambda b: np.sum((Z @ b)[ROWS, CHOICE] - special.logsumexp(Z @ b, axis=1)),
    "conditional logit, bare": lambda b: np.log(np.exp(Z @ b)[ROWS, CHOICE] / np.exp(Z @ b).sum(1)).sum(),
    "conditional logit, shifted": shifted_by_hand,
    "log_softmax": lambda b: special.log_softmax(Z @ b, axis=1)[ROWS, CHOICE].sum(),
    "softmax": lambda b: np.log(special.softmax(Z @ b, axis=1)[ROWS, CHOICE]).sum(),
    "lasso": lambda b: -np.sum((Y - X @ b) ** 2) - 3 * np.abs(b).sum(),
    "quantile": lambda b: check_loss(Y - X @ b),
    "quantile, where": lambda b: -np.where(Y - X @ b >= 0, 0.3 * (Y - X @ b), -0.7 * (Y - X @ b)).sum(),
    "quantile, maximum": lambda b: -np.maximum(0.3 * (Y - X @ b), -0.7 * (Y - X @ b)).sum(),
    "laplace": lambda b: stats.laplace.logpdf(Y, X @ b, 2).sum(),
    "logistic": lambda b: stats.logistic.logpdf(Y, X @ b).sum() + stats.logistic.logpdf(b, 0, 2).sum(),
    "gamma prior": lambda b: stats.gamma.logpdf(b, 2, scale=3).sum(),
    "beta prior": lambda b: stats.beta.logpdf(b, 2, 3).sum(),
    "precision": lambda b: -0.5 * (b - 1) @ PRECISION @ (b - 1),
    "precision, right": lambda b: -0.5 * (b @ (PRECISION @ b)),
    "penalty": lambda b: -b @ SECOND_DIFFERENCE @ b,
    "multivariate normal": lambda b: stats.multivariate_normal.logpdf(b, np.ones(3), PRECISION),
    "box": lambda b: -np.inf if np.any(abs(b) > 3) or b[0] < 0 else -b @ b,
    "emcee": emcee_idiom,
}
NOT_CONCAVE = {
    "student": lambda b: stats.t.logpdf(Y, 4, X @ b).sum(),
    "mixture": lambda b: np.logaddexp(-((Y - b[0]) ** 2), -((Y - b[1]) ** 2)).sum(),
    "unknown scale": lambda b: stats.norm.logpdf(Y, b[0], np.exp(b[1])).sum(),
    "one negative weight": lambda b: -np.sum([1, 1, -1] * b**2),
    "saddle": lambda b: -b @ np.array([[1, 2, 0], [2, 1, 0], [0, 0, 1]]) @ b,
    "gamma with a pole": lambda b: stats.gamma.logpdf(b, 0.5).sum(),
    "hole": lambda b: -np.inf if b @ b < 1 else -b @ b,
    "corner cut out": lambda b: -np.inf if np.all(b > 0) else -b @ b,
    "two rays": lambda b: np.log(b[0] ** 2 - 1) - 100 * b @ b,
    "two rays of no weight": lambda b: np.sum([0, 1, 1] * np.log(b**2 - 1)) - b @ b,
    "NaN passes the guard": lambda b: -np.inf if np.log(b[0]) < 0 else -b @ b,
    "rest without its kink": lambda b: -np.log1p(np.exp(-abs(X @ b))).sum(),
    "step": lambda b: -b @ b - (b[0] > 0),
    "clipped": lambda b: bernoulli(np.clip(special.expit(X @ b), 1e-9, 1 - 1e-9)),
    "python": lambda b: -np.frombuffer(b.tobytes()).var(),
}


@pytest.mark.parametrize("form", ["plain", "optimised", "free"])
@pytest.mark.parametrize("name", [*CONCAVE, *NOT_CONCAVE])
def test_kernels(name, form):
    kernel = sw.Model((CONCAVE | NOT_CONCAVE)[name], b=sw.Real(3)).snapshot()
    root, variables = kernel.plain if form == "plain" else kernel.node, kernel.variables
    if form == "free":
        target = Target(kernel)
        root, variables = target.density, target.free
    assert is_concave(root, variables.values()) == (name in CONCAVE)


def test_the_scale_decides():
    kernel = sw.Model(
        lambda x: stats.gamma.logpdf(x, 0.5) + stats.poisson.logpmf(0, x), x=sw.Positive()
    ).snapshot()
    target = Target(kernel)
    assert not is_concave(kernel.plain, kernel.variables.values())
    assert is_concave(target.density, target.free.values())


def test_ranges_give_signs():
    x = variable()
    assert is_concave(-1 / x, [x], {x: (0, np.inf)})
    assert not is_concave(-1 / x, [x])


def test_integers_are_not_convex():
    k = variable((), int)
    assert not is_concave(ops.cast(-k * k, float), [k])


def test_degrees():
    x, other = variable((3,)), variable()
    expected = {
        ops.exp(other): 0,
        (Y - X @ x) / other: 1,
        ops.where(other > 0, x, 0.0): 1,
        x @ PRECISION @ x: 2,
        x**3: 3,
        1 / x: NOT_POLYNOMIAL,
        ops.where(x > 0, x, 0.0): NOT_POLYNOMIAL,
    }
    found = degrees(ancestry(expected), [x])
    assert {node: found[node] for node in expected} == expected


def random_root(rng, x):
    def data():
        return rng.choice([-2, -1, -0.5, 0, 0.5, 1, 1, 2], [(), (), (8,)][rng.integers(3)])

    def affine():
        return rng.integers(-1, 2, (8, 2)) @ x + data()

    def fill():
        return rng.choice([-np.inf, -np.inf, np.nan, np.inf, 0.0])

    unary = [
        ops.exp,
        ops.expm1,
        ops.log,
        ops.log,
        ops.log1p,
        ops.sqrt,
        ops.expit,
        ops.log_ndtr,
        ops.square,
        abs,
    ]
    moves = [lambda u, v, f=f: f(u) for f in [*unary, ops.gammaln, ops.log_expit]]
    moves += [lambda u, v: -u, lambda u, v: u * data(), lambda u, v: u + data(), lambda u, v: u + v] * 2
    moves += [ops.maximum, ops.minimum, ops.logaddexp, lambda u, v: u - v, lambda u, v: u * v]
    moves += [
        lambda u, v: data() / u,
        lambda u, v: u / v,
        lambda u, v: u ** rng.choice([-1.5, 0.3, 1.5, 3]),
        lambda u, v: ops.maximum(u, 0.0),
        lambda u, v: ops.log1p(ops.exp(-abs(u))) + data() * ops.maximum(u, 0.0),
        lambda u, v: ops.where(u < 0, data() * u, data() * u),
        lambda u, v: u * (data() - ops.cast(u >= 0, float)),
        lambda u, v: ops.where(rng.random(8) < 0.5, u, v),
        lambda u, v: ops.where(u < data(), v, fill()),
        lambda u, v: ops.where((u < data()) | (v > 2), fill(), v),
        lambda u, v: ops.where(ops.isfinite(u), v, fill()),
        lambda u, v: arrays.flatten([u, v])[rng.integers(16, size=8)],
        lambda u, v: arrays.scatter_add(u, [rng.integers(8, size=8)], (8,)),
        lambda u, v: v - arrays.logsumexp(u),
        lambda u, v: v - ops.log(arrays.total(ops.exp(u - v[0]))),
        lambda u, v: v + arrays.reduce(rng.choice(["add", "maximum", "minimum", "add_logs"]), u),
        lambda u, v: v - u @ (np.eye(8) + rng.normal(0, 0.25, (8, 8))) @ u,
    ]
    pool = [affine(), affine()]
    for _ in range(rng.integers(1, 6)):
        new = moves[rng.integers(len(moves))](pool[-1], pool[rng.integers(len(pool))])
        pool.append(new + np.zeros(8))
    return arrays.total(rng.choice([-1, 1]) * pool[-1] + rng.choice([0, 0, -1, 1]) * pool[-2])


def check_midpoints(seed):
    """Whether there was a proof to check."""
    rng, x = np.random.default_rng(seed), variable((2,))
    root = random_root(rng, x)
    if not is_concave(optimise(root) if seed % 2 else root, [x]):
        return False
    line = np.linspace(rng.normal(0, 1, (2, 2)), rng.normal(0, 1, (2, 2)), 15)
    values = np.array([[evaluate([root], {x: point})[0] for point in pair] for pair in line])
    values = np.where(np.isnan(values), -np.inf, values)
    for gap in (1, 3, 7):
        first, middle, last = values[: -2 * gap], values[gap:-gap], values[2 * gap :]
        usable = (abs(first) < 1e6) & (abs(last) < 1e6)  # short of overflow
        assert np.all(middle[usable] >= (first[usable] + last[usable]) / 2 - 1e-6), seed
    return True


def test_random_proofs_meet_the_midpoint_inequality():
    assert sum(map(check_midpoints, range(1500))) > 200
