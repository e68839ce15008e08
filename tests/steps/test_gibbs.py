"""The user's own draws and proposals, and integers that are enumerated."""

import laws
import numpy as np
import pytest
from invariance import Law, assert_invariant
from laws import CENTRES, COVARIANCE, SCATTER, WEIGHTS, in_python
from running import assert_mean, run
from scipy import special, stats

import sievewalk as sw

CHANCES = WEIGHTS / WEIGHTS.sum()
# For each family: its support, its SciPy distribution given a number c, and the same draw from a Generator.
FAMILIES = {
    "normal": (sw.Real(), lambda c: stats.norm(c, 2), lambda rng, c: rng.normal(c, 2)),
    "gamma": (sw.Positive(), lambda c: stats.gamma(c / 2, scale=3), lambda rng, c: rng.gamma(c / 2, 3)),
    "beta": (sw.Interval(0, 1), lambda c: stats.beta(c, 2), lambda rng, c: rng.beta(c, 2)),
    "binomial": (sw.Integer(0, 30), lambda c: stats.binom(30, c / 4), lambda rng, c: rng.binomial(30, c / 4)),
    "Poisson": (sw.Integer(0, np.inf), lambda c: stats.poisson(8 * c), lambda rng, c: rng.poisson(8 * c)),
    "truncated normal": (sw.Interval(2, np.inf), lambda c: stats.truncnorm(2 - c, np.inf, c), None),
    "inverse gamma": (sw.Positive(), lambda c: stats.invgamma(5, scale=c), lambda rng, c: c / rng.gamma(5)),
    "Dirichlet": (
        sw.Simplex(3),
        lambda c: stats.dirichlet(c * WEIGHTS),
        lambda rng, c: rng.dirichlet(c * WEIGHTS),
    ),
    "multivariate normal": (
        sw.Real(3),
        lambda c: stats.multivariate_normal(c * CENTRES, c * COVARIANCE),
        lambda rng, c: rng.multivariate_normal(c * CENTRES, c * COVARIANCE),
    ),
    "inverse Wishart": (sw.Covariance(2), lambda c: stats.invwishart(6, c * SCATTER), None),
}


def conditional_law(support, family):
    method = "logpmf" if support.dtype is int else "logpdf"

    def draw(rng, count):
        halves = [family(c).rvs(size=count // 2, random_state=rng) for c in (1, 3)]
        return {"x": np.concatenate(halves), "k": np.repeat([0, 1], count // 2)}

    model = sw.Model(lambda x, k: getattr(family(1 + 2 * k), method)(x), x=support, k=sw.Integer(0, 1))
    return Law(model, draw, chains=6000)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_compiles_from_scipy_and_from_the_generator(name):
    support, family, direct = FAMILIES[name]
    law = conditional_law(support, family)
    draws = [lambda rng, k: family(1 + 2 * k).rvs(random_state=rng)]
    for draw in draws + [lambda rng, k: direct(rng, 1 + 2 * k)] * bool(direct):
        (move,) = law.moves(sw.Gibbs("x", draw))
        (rates,) = assert_invariant(law, [move], sweeps=1)
        assert not move.sampler.remarks(move.tuning, rates)
        assert not move.sampler.doubt(rates)


@pytest.mark.parametrize("name", ["gamma", "Poisson", "Dirichlet"])
def test_a_draw_that_runs_in_python(name):
    support, family, direct = FAMILIES[name]
    law = conditional_law(support, family)
    (move,) = law.moves(sw.Gibbs("x", in_python(lambda rng, k: direct(rng, 1 + 2 * k))))
    (rates,) = assert_invariant(law, [move], sweeps=1)
    assert "calling Python" in move.sampler.remarks(move.tuning, rates)[0]


def chances_of_labels(x, shares):
    return special.softmax(np.log(shares) - (x[:, None] - CENTRES) ** 2 / 8, axis=1)


@pytest.mark.parametrize(
    "categorical",
    [
        lambda rng, chances: [rng.choice(3, p=row) for row in chances],
        lambda rng, chances: rng.multinomial(1, chances).argmax(axis=1),
        lambda rng, chances: np.sum(chances.cumsum(axis=1) < rng.random((5, 1)), axis=1),
    ],
    ids=["choice", "multinomial", "inversion"],
)
def test_a_mixture_with_every_conditional_written_out(categorical):
    moves = laws.mixture.moves(
        sw.Gibbs("labels", lambda rng, x, shares: categorical(rng, chances_of_labels(x, shares))),
        sw.Gibbs("shares", lambda rng, labels: rng.dirichlet(WEIGHTS + np.bincount(labels, minlength=3))),
        sw.Gibbs("x", lambda rng, labels: rng.normal(CENTRES[labels], 2)),
    )
    for move, rates in zip(moves, assert_invariant(laws.mixture, moves, sweeps=3), strict=True):
        assert not move.sampler.draw.remarks
        assert not move.sampler.doubt(rates)


def test_several_names_at_once():
    def draw(rng, rate):
        total = rng.poisson(rate)
        return rng.binomial(total, 0.4), total

    steps = (
        sw.Gibbs(("hits", "total"), draw),
        sw.Gibbs("rate", lambda rng, total: rng.gamma(3 + total, 1 / 1.5)),
    )
    assert_invariant(laws.counts, laws.counts.moves(*steps), sweeps=3)


PAIR = sw.Model(lambda u, v: -(u * u - 1.6 * u * v + v * v) / 0.72, u=sw.Real(), v=sw.Real())
LABEL = sw.Model(lambda k, v: -((v - k) ** 2) / 2, k=sw.Integer(0, 2), v=sw.Real())
DRAW_V = sw.Gibbs("v", lambda rng, u: rng.normal(0.8 * u, 0.6))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, v: rng.normal(0.8 * v, 0.36),
        lambda rng, v: rng.normal(0.8 * v + 0.15, 0.6),
        lambda rng, v: rng.normal(0.4 * v, 0.6),
    ],
    ids=["variance for sd", "shifted", "wrong slope"],
)
def test_a_wrong_conditional_is_not_called_converged(draw):
    with pytest.raises(sw.ConvergenceError, match="draw for u does not follow the full conditional"):
        sw.sample(PAIR, [sw.Gibbs("u", draw), DRAW_V], rng=1)


def test_a_collapsed_draw_is_valid_though_it_is_no_full_conditional():
    fit = sw.sample(PAIR, [sw.Gibbs("u", lambda rng: rng.normal()), DRAW_V], rng=1)
    assert_mean(fit["u"] * fit["v"], 0.8, within=0.3)
    assert "not checked against the kernel, as it does not take v" in str(fit.plan)


def test_a_generator_of_the_users_own_is_not_frozen():
    own = np.random.default_rng(1)
    fit = run(PAIR, sw.Gibbs("u", lambda rng, v: 0.8 * v + 0.6 * own.normal()), DRAW_V, draws=300, warmup=30)
    assert_mean(fit["u"] ** 2, 1, within=0.7)


def test_the_seed_decides_a_draw_that_runs_in_python():
    step = sw.Gibbs("u", in_python(lambda rng, v: rng.normal(0.8 * v, 0.6)))
    first, second = (run(PAIR, step, DRAW_V, draws=20, warmup=5, threads=threads)["u"] for threads in (1, 2))
    assert np.array_equal(first, second)


def test_a_draw_that_rounds_onto_its_bound_is_no_fault():
    model = sw.Model(lambda x: -0.999 * np.log(x) - x, x=sw.Positive())
    fit = run(model, sw.Gibbs("x", lambda rng: rng.gamma(0.001)))
    assert_mean(fit["x"] < 1e-100, stats.gamma(0.001).cdf(1e-100), within=0.05)


@pytest.mark.parametrize("wrap", [lambda draw: draw, in_python], ids=["compiled", "in Python"])
@pytest.mark.parametrize(
    ("name", "draw", "message"),
    [
        ("v", lambda rng, k: rng.normal(k, size=2), r"shape \(\), but gives \(2,\)"),
        ("v", lambda rng, k: None, "real numbers"),
        ("v", lambda rng, k: np.sqrt(rng.normal(k)), "is NaN"),
        ("v", lambda rng, k: rng.normal(k) + np.inf, "outside its support"),
        ("v", lambda rng, k: rng.normal(0, k - 1), "failed|scale < 0"),
        ("v", lambda rng, k: 0.5 * rng.poisson(k - 1), "failed|lam < 0"),
        ("k", lambda rng, v: rng.integers(4), "outside its support"),
        ("k", lambda rng, v: rng.integers(3) - 1, "outside its support"),
        ("k", lambda rng, v: rng.random(), "outside its support"),
        ("k", lambda rng, v: rng.choice(3, p=CHANCES * v), "failed|raised ValueError"),
        ("k", lambda rng, v: np.arange(3)[rng.choice(3, p=CHANCES * v)], "failed|raised ValueError"),
        ("k", lambda rng, v: rng.multinomial(1, CHANCES * v).argmax(), "failed|raised ValueError"),
        ("k", lambda rng, v: rng.binomial(1, v) == 1, "failed|raised ValueError"),
        (("k", "v"), lambda rng: rng.normal(), r"must return a tuple: \(k, v\)"),
    ],
)
def test_a_bad_draw_is_an_error(name, draw, message, wrap):
    others = [sw.RandomWalk(each) for each in LABEL.supports if each not in name]
    with pytest.raises(sw.ModelError, match=f"The draw for {name[0]}.*({message})"):
        run(LABEL, sw.Gibbs(name, wrap(draw)), *others, draws=20)


def test_a_failure_on_a_branch_not_taken_is_no_error():
    def draw(rng, v):
        if v > 0:
            return rng.poisson(v)
        return rng.poisson(-v)

    model = sw.Model(
        lambda n, v: stats.poisson.logpmf(n, abs(v)) - v * v / 2, n=sw.Integer(0, np.inf), v=sw.Real()
    )
    assert_mean(run(model, sw.Gibbs("n", draw), sw.Slice("v"))["n"], np.sqrt(2 / np.pi), within=0.2)


def test_a_draw_that_ignores_a_constraint_is_an_error():
    with pytest.raises(sw.ModelError, match="log-kernel is not finite"):
        run(laws.disc.model, sw.Gibbs("x", lambda rng: rng.uniform(-1, 1, 2)))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (sw.Gibbs("v", lambda u: u), "random generator first"),
        (sw.Gibbs("v", lambda rng, w: w), "takes 'w'"),
        (sw.Gibbs("v", stats.norm()), "needs a function"),
        (sw.Metropolis("v", lambda rng, v: v + rng.normal()), "must return a tuple"),
        (sw.Metropolis("v", lambda rng, v: (np.log(v - 9), 0)), "is NaN"),
        (sw.Metropolis("v", lambda rng, v: (v + rng.normal(), np.nan)), "log ratio of NaN"),
    ],
)
def test_a_misused_step_is_an_error(step, message):
    with pytest.raises(sw.ModelError, match=message):
        run(PAIR, step, sw.RandomWalk("u"), draws=20)


@pytest.mark.parametrize("mean", [0.05, 1e6])
def test_an_unbounded_count(mean):
    model = sw.Model(lambda n: stats.poisson.logpmf(n, mean), n=sw.Integer(0, np.inf))
    counts = run(model, sw.Gibbs("n"))["n"]
    assert counts.dtype.kind == "i"
    assert_mean((counts - mean) ** 2 / mean, 1, within=0.5)


def test_each_entry_keeps_its_own_bounds():
    low, high = np.array([0, 5, -3]), np.array([1, 9, 30])
    drawn = run(sw.Model(lambda n: 0.0, n=sw.Integer(low, high)), sw.Gibbs("n"))["n"]
    assert_mean(drawn == low, 1 / (high - low + 1), within=0.06)
    assert_mean(drawn == high, 1 / (high - low + 1), within=0.06)


def test_distant_modes_in_a_long_range_get_their_weights():
    fit = run(laws.far_apart.model, sw.Gibbs("n"), init={"n": 400}, warmup=100, draws=400)
    assert_mean(fit["n"] > 3000, 0.75, within=0.2)


def test_an_unbounded_support_with_gaps():
    model = sw.Model(lambda n: np.where(n % 50 == 0, -n / 100, -np.inf), n=sw.Integer(0, np.inf))
    assert_mean(
        run(model, sw.Gibbs("n"), draws=60_000, init={"n": 0})["n"] == 0, 1 - np.exp(-0.5), within=0.15
    )
