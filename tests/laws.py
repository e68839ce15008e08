"""Laws with known draws, which between them have every support and every kind of dependence."""

import numpy as np
from invariance import Law
from scipy import special, stats

import sievewalk as sw

COVARIANCE = np.array([[1.0, 1.6, -0.2], [1.6, 4.0, 0.1], [-0.2, 0.1, 0.5]])
PRECISION = np.linalg.inv(COVARIANCE)
WEIGHTS, CENTRES = np.array([2.0, 1.5, 4.0]), np.array([-1.5, 0.0, 2.0])
SCATTER = np.array([[2.0, 0.8], [0.8, 1.0]])
TIMES = np.linspace(-1, 2, 8)
# The mass, mean and covariance of each.
ISLANDS = [(0.6, [0, 0], SCATTER), (0.3, [4, -1], 0.1 * np.eye(2)), (0.1, [-3, 5], np.diag([0.2, 3]))]


def in_python(function):
    """The same function, as one that cannot be traced."""

    def wrapper(*args, **kwargs):
        for value in kwargs.values():
            np.asarray(value).tobytes()
        for rng in args:
            rng.bytes(1)
        return function(*args, **kwargs)

    wrapper.__wrapped__ = function
    return wrapper


def _skewed_kernel(rate, x, share):
    return 2.5 * np.log(rate) - rate - rate * (x - share) ** 2 / 2 + np.log(share) + 2 * np.log1p(-share)


def _skewed(rng, count):
    rate, share = rng.gamma(3, size=count), rng.beta(2, 3, count)
    return {"rate": rate, "share": share, "x": rng.normal(share, rate**-0.5)}


def _series(rng, count):
    steps = np.arange(12)
    return {"x": rng.multivariate_normal(np.zeros(12), 0.7 ** abs(steps - steps[:, None]) / 0.51, count)}


def _funnel_kernel(theta, mu, tau):
    return stats.norm.logpdf(theta, mu, tau).sum() - mu**2 / 2 + 2 * np.log(tau) - 3 * tau


def _funnel(rng, count, groups=40):
    mu, tau = rng.normal(size=count), rng.gamma(3, 1 / 3, count)
    return {"theta": rng.normal(mu, tau, (groups, count)).T, "mu": mu, "tau": tau}


def _packed(rng, count):
    theta, mu, tau = _funnel(rng, count, 10).values()
    return {"v": np.column_stack([mu, theta, np.log(tau)])}


def _rows_kernel(beta, mu, Sigma):
    prior = stats.invwishart.logpdf(Sigma, 7, 4 * SCATTER) - mu @ mu / 2
    return prior + stats.multivariate_normal.logpdf(beta, mu, Sigma).sum()


def _rows(rng, count):
    mu, Sigma = rng.normal(size=(count, 2)), stats.invwishart.rvs(7, 4 * SCATTER, count, rng)
    beta = mu[:, None] + rng.normal(size=(count, 6, 2)) @ np.linalg.cholesky(Sigma).swapaxes(1, 2)
    return {"beta": beta, "mu": mu, "Sigma": Sigma}


def _shaped_kernel(shares, cuts, Sigma):
    return (WEIGHTS - 1) @ np.log(shares) - cuts @ cuts / 2 + stats.invwishart.logpdf(Sigma, 6, SCATTER)


def _shaped(rng, count):
    return {
        "shares": rng.dirichlet(WEIGHTS, count),
        "cuts": np.sort(rng.normal(size=(count, 3))),
        "Sigma": stats.invwishart.rvs(6, SCATTER, count, rng),
    }


def _counts_kernel(rate, total, hits):
    return (
        2 * np.log(rate) - rate / 2 + stats.poisson.logpmf(total, rate) + stats.binom.logpmf(hits, total, 0.4)
    )


def _counts(rng, count):
    rate = rng.gamma(3, 2, count)
    total = rng.poisson(rate)
    return {"rate": rate, "total": total, "hits": rng.binomial(total, 0.4)}


def _mixture_kernel(labels, x, shares):
    return (WEIGHTS - 1) @ np.log(shares) + np.sum(np.log(shares[labels]) - (x - CENTRES[labels]) ** 2 / 8)


def _mixture(rng, count):
    shares = rng.dirichlet(WEIGHTS, count)
    labels = rng.multinomial(1, shares[:, None], (count, 5)).argmax(axis=2)
    return {"labels": labels, "x": rng.normal(CENTRES[labels], 2), "shares": shares}


def _latent_series_kernel(x, y, tau):
    steps = np.diff(x, prepend=0) / tau
    return 5 * np.log(tau) - 6 * tau - np.sum(steps**2 / 2 + np.log(tau)) + np.sum(y - x - np.exp(y - x))


def _latent_series(rng, count):
    tau = rng.gamma(6, 1 / 6, count)
    x = np.cumsum(rng.normal(0, tau[:, None], (count, 20)), axis=1)
    return {"x": x, "y": x + np.log(rng.exponential(size=x.shape)), "tau": tau}


def _series_kernel(x):
    return -0.51 * np.sum(x[..., 0] ** 2) / 2 - np.sum((x[..., 1:] - 0.7 * x[..., :-1]) ** 2) / 2


def _neck(rng, count):
    v = rng.normal(0, 3, count)
    return {"v": v, "x": rng.normal(0, np.exp(v / 2))}


def _banana(rng, count):
    x = rng.normal(size=count)
    return {"x": x, "y": rng.normal(x**2, 0.1)}


def _hollow(rng, count):
    x = np.sqrt(1 + rng.gamma(2, 2, count))[:, None] * stats.uniform_direction.rvs(2, count, rng)
    return {"x": x}


def _two_scales_kernel(theta, a, b):
    return stats.norm.logpdf(theta, 0, a * b**TIMES).sum() + 2 * np.log(a) - 3 * a + 7 * np.log(b) - 8 * b


def _two_scales(rng, count):
    a, b = rng.gamma(3, 1 / 3, count), rng.gamma(8, 1 / 8, count)
    return {"theta": rng.normal(0, a[:, None] * b[:, None] ** TIMES), "a": a, "b": b}


def _islands_kernel(x):
    return special.logsumexp(
        np.stack([np.log(mass) + stats.multivariate_normal.logpdf(x, *shape) for mass, *shape in ISLANDS])
    )


def _islands(rng, count):
    each = np.array([rng.multivariate_normal(*shape, count) for _, *shape in ISLANDS])
    return {"x": each[rng.choice(3, count, p=[mass for mass, *_ in ISLANDS]), np.arange(count)]}


def _disc(rng, count):
    radius, angle = np.sqrt(rng.random(count)), rng.uniform(0, 2 * np.pi, count)
    return {"x": radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])}


_SKEWED_SUPPORTS = {"rate": sw.Positive(), "x": sw.Real(), "share": sw.Interval(0, 1)}
skewed = Law(sw.Model(_skewed_kernel, **_SKEWED_SUPPORTS), _skewed)
untraceable = Law(sw.Model(in_python(_skewed_kernel), **_SKEWED_SUPPORTS), _skewed, chains=1000)
normal = Law(
    sw.Model(lambda x: -x @ PRECISION @ x / 2, x=sw.Real(3)),
    lambda rng, count: {"x": rng.multivariate_normal(np.zeros(3), COVARIANCE, count)},
)
series = Law(sw.Model(_series_kernel, x=sw.Real(12)), _series)
three_series = Law(
    sw.Model(_series_kernel, x=sw.Real((3, 12))),
    lambda rng, count: {"x": _series(rng, 3 * count)["x"].reshape(count, 3, 12)},
)
latent_series = Law(
    sw.Model(_latent_series_kernel, x=sw.Real(20), y=sw.Real(20), tau=sw.Positive()), _latent_series
)
funnel = Law(
    sw.Model(_funnel_kernel, theta=sw.Real(40), mu=sw.Real(), tau=sw.Positive()), _funnel, chains=8000
)
packed = Law(sw.Model(lambda v: _funnel_kernel(v[1:-1], v[0], np.exp(v[-1])) + v[-1], v=sw.Real(12)), _packed)
rows = Law(sw.Model(_rows_kernel, beta=sw.Real((6, 2)), mu=sw.Real(2), Sigma=sw.Covariance(2)), _rows)
shaped = Law(
    sw.Model(_shaped_kernel, shares=sw.Simplex(3), cuts=sw.Ordered(3), Sigma=sw.Covariance(2)), _shaped
)
counts = Law(
    sw.Model(_counts_kernel, rate=sw.Positive(), total=sw.Integer(0, np.inf), hits=sw.Integer(0, 100)),
    _counts,
)
mixture = Law(
    sw.Model(_mixture_kernel, labels=sw.Integer(0, 2, 5), x=sw.Real(5), shares=sw.Simplex(3)), _mixture
)
disc = Law(sw.Model(lambda x: np.where(x @ x < 1, 0.0, -np.inf), x=sw.Real(2)), _disc)
# Its kernel and its gradient are NaN within the unit circle.
hollow = Law(sw.Model(lambda x: 2 * np.log(np.sqrt(x @ x - 1)) - x @ x / 2, x=sw.Real(2)), _hollow)
neck = Law(
    sw.Model(lambda v, x: -(v**2) / 18 - v / 2 - x**2 * np.exp(-v) / 2, v=sw.Real(), x=sw.Real()),
    _neck,
    chains=40_000,
)
banana = Law(
    sw.Model(lambda x, y: -(x**2) / 2 - 50 * (y - x**2) ** 2, x=sw.Real(), y=sw.Real()),
    _banana,
    chains=40_000,
)
two_scales = Law(
    sw.Model(_two_scales_kernel, theta=sw.Real(8), a=sw.Positive(), b=sw.Positive()), _two_scales
)
islands = Law(sw.Model(_islands_kernel, x=sw.Real(2)), _islands, chains=40_000)
two_modes = Law(
    sw.Model(lambda x: np.logaddexp(-((x + 2) ** 2) / 2, np.log(4) - 8 * (x - 2) ** 2), x=sw.Real()),
    lambda rng, count: {
        "x": np.where(rng.random(count) < 0.5, rng.normal(-2, 1, count), rng.normal(2, 0.25, count))
    },
)
# One entry of each kind of bound, with mass against the bounds.
bounded = Law(
    sw.Model(
        lambda x: -x[0] + 2 * x[1] + np.log(x[2]) - (x[3] - x[0]) ** 2 / 2,
        x=sw.Interval([0, -np.inf, 0, -np.inf], [np.inf, 1, 1, np.inf]),
    ),
    lambda rng, count: {
        "x": np.column_stack(
            [
                first := rng.exponential(1, count),
                1 - rng.exponential(0.5, count),
                rng.beta(2, 1, count),
                rng.normal(first),
            ]
        )
    },
)
far_apart = Law(
    sw.Model(
        lambda n: np.logaddexp(stats.poisson.logpmf(n, 400), stats.poisson.logpmf(n, 9000) + np.log(3)),
        n=sw.Integer(0, 20_000),
    ),
    lambda rng, count: {"n": rng.poisson(rng.choice([400, 9000], count, p=[0.25, 0.75]))},
    chains=4000,
)
standard = Law(
    sw.Model(lambda x: stats.norm.logpdf(x), x=sw.Real()), lambda rng, count: {"x": rng.normal(size=count)}
)
