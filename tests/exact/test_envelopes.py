"""Draws under built envelopes, against SciPy's distributions. Each test's false-alarm rate is about 1e-5."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import sievewalk as sw
from sievewalk.exact import require_proper, strips
from sievewalk.exact.boxes import BoxSource
from sievewalk.graph import ops, variable

ALARM = 1e-5
LOG_ROOT_TAU = np.log(2 * np.pi) / 2
COUNTS = sw.Integer(0, np.inf)


def shifted_pole(x):
    if x > 1:
        return -np.log(x - 1) / 2 - (x - 1)
    return -np.inf


# The kernel, its support, its distribution and the log of its integral.
CONTINUOUS = {
    "normal": (lambda x: -x * x / 2, sw.Real(), stats.norm(), LOG_ROOT_TAU),
    "remote": (lambda x: -((x - 1e11) ** 2) / 2, sw.Real(), stats.norm(1e11), LOG_ROOT_TAU),
    "wide": (lambda x: -abs(x / 1e200), sw.Real(), stats.laplace(0, 1e200), np.log(2e200)),
    "narrow": (lambda x: -x / 1e-290, sw.Positive(), stats.expon(0, 1e-290), np.log(1e-290)),
    "kink on a power of two": (
        lambda x: -1e6 * abs(x - 1024),
        sw.Real(),
        stats.laplace(1024, 1e-6),
        np.log(2e-6),
    ),
    "large constant": (lambda x: -1e9 - x, sw.Positive(), stats.expon(), -1e9),
    "flat": (lambda x: 0.0, sw.Interval(2, 5), stats.uniform(2, 3), np.log(3)),
    "heavy": (stats.t(0.2).logpdf, sw.Real(), stats.t(0.2), 0.0),
    "strong pole": (lambda x: -0.95 * np.log(x) - x, sw.Positive(), stats.gamma(0.05), special.gammaln(0.05)),
    "poles by cancellation": (
        lambda x: -np.log(1 - x * x) / 2,
        sw.Interval(-1, 1),
        stats.arcsine(-1, 2),
        np.log(np.pi),
    ),
    "inner pole": (stats.gamma(0.5).logpdf, sw.Real(), stats.gamma(0.5), 0.0),
    "pole behind an if": (shifted_pole, sw.Real(), stats.gamma(0.5, 1), special.gammaln(0.5)),
    "support given by NaN": (
        lambda x: np.log(1 - x * x) / 2,
        sw.Real(),
        stats.semicircular(),
        np.log(np.pi / 2),
    ),
    "log of a density": (
        lambda x: np.log(np.exp(-((x - 936) ** 2) / 2)),
        sw.Real(),
        stats.norm(936),
        LOG_ROOT_TAU,
    ),
    "logsumexp": (
        lambda x: special.logsumexp(-((x - np.zeros(20)) ** 2) / 0.08),
        sw.Real(),
        stats.norm(0, 0.2),
        LOG_ROOT_TAU + np.log(4),
    ),
    "skewed": (stats.skewnorm(4).logpdf, sw.Real(), stats.skewnorm(4), 0.0),
}
DISCRETE = {
    "poisson": (stats.poisson(3.5).logpmf, COUNTS, stats.poisson(3.5)),
    "large poisson": (stats.poisson(1e7).logpmf, COUNTS, stats.poisson(1e7)),
    "heavy": (lambda n: -np.log(np.pi**2 / 6) - 2 * np.log(n), sw.Integer(1, np.inf), stats.zipf(2)),
    "ratio of gammas": (
        lambda k: special.gammaln(k) - special.gammaln(k + 3) + np.log(4),
        sw.Integer(1, np.inf),
        stats.yulesimon(2),
    ),
    "ended by poles": (
        lambda k: -special.gammaln(k + 1) - special.gammaln(21 - k) + special.gammaln(21) - 20 * np.log(2),
        sw.Integer(-np.inf, np.inf),
        stats.binom(20, 0.5),
    ),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous(name):
    kernel, support, distribution, log_integral = CONTINUOUS[name]
    sampler = sw.RejectionSampler(kernel, support)
    assert stats.kstest(sampler.rvs(100_000, rng=1), distribution.cdf).pvalue > ALARM
    low, high = sampler.log_normalizer
    assert sampler.certified and sampler.acceptance_rate > 0.95 and low <= log_integral <= high < low + 0.01


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete(name):
    kernel, support, distribution = DISCRETE[name]
    sampler = sw.RejectionSampler(kernel, support)
    draws, edges = sampler.rvs(200_000, rng=1), np.unique(distribution.ppf(np.linspace(0.02, 0.98, 25)))
    expected = np.diff([0, *distribution.cdf(edges), 1]) * len(draws)
    assert draws.dtype.kind == "i" and sampler.log_normalizer[0] <= 0 <= sampler.log_normalizer[1]
    assert stats.chisquare(np.bincount(edges.searchsorted(draws)), expected).pvalue > ALARM


def test_integers_of_zero_density_are_never_drawn():
    draws = sw.RejectionSampler(lambda n: np.where(n % 2 == 0, -n / 10, -np.inf), COUNTS).rvs(100_000, rng=1)
    assert not (draws % 2).any() and np.mean(draws == 0) == pytest.approx(1 - np.exp(-0.2), abs=0.006)


def test_remote_narrow_light_mode_gets_its_share():
    sampler = sw.RejectionSampler(lambda x: np.logaddexp(-x * x / 2, -(((x - 1e6) / 1e-4) ** 2) / 2))
    assert (
        stats.binomtest(int((sampler.rvs(4_000_000, rng=1) > 1e5).sum()), 4_000_000, 1 / 10_001).pvalue
        > ALARM
    )


def test_tails_come_from_the_slow_path_in_the_right_amounts():
    draws = sw.RejectionSampler(lambda x: -x * x / 2).rvs(20_000_000, rng=1)
    edges = np.array([-np.inf, -4.5, -4.2, -3.9, -3.6, -3.3, -3, 3, 3.3, 3.6, 3.9, 4.2, 4.5, np.inf])
    counts = np.histogram(draws[abs(draws) > 3], edges)[0]
    counts[6] = len(draws) - counts.sum()
    assert stats.chisquare(counts, np.diff(stats.norm.cdf(edges)) * len(draws)).pvalue > ALARM


@pytest.mark.parametrize("table", [True, False])
def test_draws_are_exact_under_a_loose_envelope(monkeypatch, table):
    """A tight envelope would hide a mistake in the rejection step."""
    monkeypatch.setattr("sievewalk.exact.refine._allowed", lambda *ignored: 0.0)
    sampler = sw.RejectionSampler(lambda x: 1.5 * np.log(x) - x, sw.Positive())
    cells = sampler._envelope.cells
    lift = np.random.default_rng(1).uniform(0, 1, len(cells.level))
    loose = cells._replace(
        level=cells.level + lift, upper=cells.upper + lift, thickness=cells.thickness + 2 * lift
    )
    sampler._source = (strips.StripSource if table else BoxSource)(sampler._envelope._replace(cells=loose))
    assert stats.kstest(sampler.rvs(300_000, rng=1), stats.gamma(2.5).cdf).pvalue > ALARM
    assert sampler.acceptance_rate < 0.8


def test_draws_keep_full_resolution():
    draws = sw.RejectionSampler(lambda x: -x, sw.Positive()).rvs(1_000_000, rng=1)
    assert len(np.unique(draws)) == len(draws) and np.mean(draws.view(int) & 1) == pytest.approx(
        0.5, abs=0.003
    )


def test_kernel_that_is_infinite_where_doubles_cancel():
    low, high = sw.RejectionSampler(lambda x: np.log(x**3 / (np.exp(x) - 1)), sw.Positive()).log_normalizer
    assert low <= np.log(np.pi**4 / 15) <= high


def test_order_of_a_bessel_function_may_go_to_zero():
    low, high = sw.RejectionSampler(lambda v: np.log(special.kv(v, 2.0)), sw.Interval(0, 3)).log_normalizer
    assert low <= np.log(integrate.quad(special.kv, 0, 3, (2.0,))[0]) <= high < low + 0.01


def test_concentration_of_a_dirichlet_process():
    def kernel(a):
        return 7 * np.log(a) + special.gammaln(a) - special.gammaln(a + 5000) - np.log1p(a * a)

    low, high = sw.RejectionSampler(kernel, sw.Positive()).log_normalizer
    area = integrate.quad(lambda a: np.exp(kernel(a) - kernel(1)), 0, 20)[0]
    assert low <= np.log(area) + kernel(1) <= high < low + 0.01


def test_kernel_with_rows_of_data():
    y = np.random.default_rng(1).standard_t(4, 500)

    def kernel(centre):
        return -2.5 * np.sum(np.log1p((y - centre) ** 2 / 4))

    low, high = sw.RejectionSampler(kernel).log_normalizer
    area = integrate.quad(lambda centre: np.exp(kernel(centre) - kernel(0)), -1, 1)[0]
    assert low <= np.log(area) + kernel(0) <= high < low + 0.01


@pytest.mark.parametrize(
    "kernel, support, message",
    [
        (lambda x: -np.log(x) - x, sw.Positive(), "goes to 0 from above"),
        (lambda x: -np.log1p(-x), sw.Interval(0, 1), "goes to 1 from below"),
        (lambda x: -np.log1p(x * x) / 2, sw.Positive(), r"goes to \+inf"),
        (lambda x: -np.logaddexp(0, x), sw.Real(), "goes to -inf"),
        (lambda x: x * x, sw.Real(), "diverges"),
        (lambda x: -np.log(abs(x - 1)) - x * x, sw.Real(), "goes to 1 from"),
        (lambda n: -np.log(n), sw.Integer(1, np.inf), r"goes to \+inf"),
        (lambda x: np.exp(-x * x / 2), sw.Real(), "density instead of its log"),
    ],
)
def test_improper_kernel_is_refused(kernel, support, message):
    with pytest.raises(sw.ImproperError, match=message):
        sw.RejectionSampler(kernel, support)


@pytest.mark.parametrize(
    "kernel, support, message",
    [
        (stats.beta(0.1, 0.1).logpdf, sw.Interval(0, 1), "beyond double precision"),
        (lambda x: -1.01 * np.log(x), sw.Interval(1, np.inf), "beyond double precision"),
        (lambda x: -np.arcsinh(np.exp(x)) / 1000, sw.Positive(), "only to x = 709"),
        (lambda x: np.log(np.sin(special.ndtr(-x))) / 1000, sw.Positive(), "only to x = 37"),
        (lambda x: np.where(x > 100, np.inf, -x * x), sw.Real(), r"is \+inf"),
        (lambda x: -((x - 1e18) ** 2), sw.Real(), "too narrow for doubles"),
        (lambda x: np.logaddexp(-x * x, -(x * x - 2e10 * x + 1e20)), sw.Real(), "rounding|too loose"),
        (lambda x: -1e15 - x * x, sw.Real(), "Leave out its constant"),
        (lambda n: 0.0, sw.Integer(0, 2**60), "beyond double precision"),
        (lambda x: special.struve(1, x) - x * x, sw.Real(), "no bounds are known for struve"),
    ],
)
def test_kernel_that_doubles_cannot_serve_is_refused(kernel, support, message):
    with pytest.raises(sw.EnvelopeError, match=message):
        sw.RejectionSampler(kernel, support)


@pytest.mark.parametrize(
    "kernel", [lambda x: -abs(special.psi(x)), lambda x: -abs(special.gamma(x)), lambda x: -abs(np.tan(x))]
)
def test_mass_between_the_poles_of_an_inner_function_is_drawn(kernel):
    x = np.linspace(-3, 4, 700_001)
    areas = integrate.cumulative_trapezoid(np.nan_to_num(np.exp(kernel(x))), x, initial=0)
    sampler = sw.RejectionSampler(kernel, sw.Interval(-3, 4))
    assert sampler.log_normalizer[0] <= np.log(areas[-1]) <= sampler.log_normalizer[1]
    assert (
        stats.kstest(sampler.rvs(100_000, rng=1), lambda at: np.interp(at, x, areas / areas[-1])).pvalue
        > ALARM
    )


@pytest.mark.parametrize(
    "kernel, support, message",
    [
        (lambda x: -abs(special.beta(x, 0.5)), sw.Interval(-3, 4), "beta of a negative"),
        (lambda x: -abs(special.beta(x + 2, 0.5)) - x * x / 50, sw.Real(), "beta of a negative"),
        (lambda x: -abs(special.kv(x, 1.0)) - 1 / abs(x), sw.Interval(-3, 4), "kv of a negative"),
        (lambda x: np.where(x > 0, -1 / x, x + 1e20 - 1e20), sw.Interval(-3, 4), "lost in rounding"),
        (lambda x: np.where(abs(x - 50) < 1, x + 1e20 - 1e20, -x * x), sw.Real(), "lost in rounding"),
    ],
)
def test_stretch_without_bounds_is_not_left_out(kernel, support, message):
    with pytest.raises(sw.EnvelopeError, match=message):
        sw.RejectionSampler(kernel, support)


@pytest.mark.parametrize(
    "kernel, support",
    [
        (lambda x: np.logaddexp(-x @ x / 2, -300.0), sw.Real(2)),
        (lambda x: np.maximum(-x @ x / 2, -1500.0), sw.Real(3)),
        (lambda x: np.log(np.exp(-x.sum()) + 1e-300), sw.Positive(2)),
        (lambda x: np.where((x[0] > 20) & (x[1] > 20), -300.0, -x @ x), sw.Real(2)),
        (lambda x: np.logaddexp(-x @ x, -300 - (x[1] - 40) ** 2), sw.Real(2)),
        (lambda n: np.logaddexp(-n, -300.0), COUNTS),
        (lambda n: np.logaddexp(-n.sum(), -300.0), sw.Integer(0, np.inf, 2)),
    ],
)
def test_density_with_a_floor_is_refused(kernel, support):
    with pytest.raises((sw.ImproperError, sw.EnvelopeError), match="improper"):
        sw.RejectionSampler(kernel, support)


def test_density_with_a_floor_is_refused_with_a_proposal():
    with pytest.raises(sw.EnvelopeError, match="floor"):
        sw.RejectionSampler(lambda x: np.logaddexp(-x @ x / 2, -300.0), sw.Real(2), proposal=stats.cauchy())


def test_huge_negative_number_serves_for_zero_density():
    low, high = sw.RejectionSampler(lambda x: np.maximum(-x @ x / 2, -1e10), sw.Real(2)).log_normalizer
    assert low <= 2 * LOG_ROOT_TAU <= high


@pytest.mark.parametrize("bins", [3, 200])
@pytest.mark.parametrize(
    "bin_of",
    [
        lambda x, edges: np.digitize(x, edges[1:-1]),
        lambda x, edges: np.digitize(x, edges, right=True) - 1,
        lambda x, edges: len(edges) - 1 - np.digitize(x, edges[::-1]),
        lambda x, edges: np.searchsorted(edges, x) - 1,
        lambda x, edges: np.sum(x > edges[1:]),
        lambda x, edges: np.floor(x / edges[1]).astype(int),
        lambda x, edges: int(x // edges[1]),
    ],
)
def test_histogram(bin_of, bins):
    edges, weights = np.arange(bins + 1) / 4, np.random.default_rng(1).dirichlet(np.ones(bins))
    sampler = sw.RejectionSampler(lambda x: np.log(4 * weights)[bin_of(x, edges)], sw.Interval(0, edges[-1]))
    assert sampler.certified and sampler.log_normalizer[0] <= 0 <= sampler.log_normalizer[1]
    draws = sampler.rvs(50_000, rng=1)
    assert stats.kstest(draws, lambda x: np.interp(x, edges, [0, *weights.cumsum()])).pvalue > ALARM


def test_kernel_with_no_mass_is_refused():
    with pytest.raises(sw.ModelError, match="-inf or NaN throughout"):
        sw.RejectionSampler(lambda x: np.log(-1 - x * x))


def test_wrapped_integer_is_caught():
    with pytest.raises(sw.SamplingError):
        sw.RejectionSampler(lambda n: -(n * n) / 1e22, COUNTS).rvs(100_000, rng=1)


def untraceable(function):
    return lambda x: function(np.frombuffer(np.float64(x).tobytes())[0])


def test_guessed_envelope_needs_consent():
    kernel = untraceable(lambda x: 1.5 * np.log(x) - x / 300)
    with pytest.raises(sw.EnvelopeError, match="certify=False"):
        sw.RejectionSampler(kernel, sw.Positive())
    sampler = sw.RejectionSampler(kernel, sw.Positive(), certify=False)
    assert stats.kstest(sampler.rvs(10_000, rng=1), stats.gamma(2.5, scale=300).cdf).pvalue > ALARM
    assert not sampler.certified and sampler.log_normalizer == (-np.inf, np.inf)


def test_guessed_envelope_takes_few_calls():
    calls = []
    sw.RejectionSampler(untraceable(lambda x: calls.append(x) or -x * x), certify=False)
    assert len(calls) < 3000


def test_guessed_envelope_is_checked_by_every_candidate():
    bumps = []
    sampler = sw.RejectionSampler(untraceable(lambda x: -x * x + sum(bumps) * (x > 1)), certify=False)
    bumps.append(2.0)
    with pytest.raises(sw.EnvelopeError, match="above the envelope at x = "):
        sampler.rvs(1000, rng=1)


def test_require_proper_raises_only_for_divergence():
    x = variable()
    with pytest.raises(sw.ImproperError, match="shape goes to 0 from above"):
        require_proper((x - 1) * np.log(0.9) - ops.log(x), x, sw.Positive(), "shape")
    with pytest.raises(sw.ImproperError, match=r"shape goes to \+inf"):
        require_proper(-ops.log1p(x), x, sw.Positive(), "shape")
    for proper in [
        (1e-5 - 1) * ops.log(x) - x,
        1e9 * x - x * x,
        -1.001 * ops.log1p(x),
        -ops.log1p(ops.exp(x)) / 1000,
        ops.where(x < 1e10, 0.0, -np.inf),
        -1e20 - x,
        ops.apply("j1", x),
    ]:
        require_proper(proper, x, sw.Positive(), "shape")
