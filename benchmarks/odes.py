"""Models that solve ODEs, against emcee on the same function: `python benchmarks/odes.py`.

Times are of the processor. Sievewalk's include compilation, the search and warm-up. emcee starts in the posterior,
and is charged only for its steps. It runs briefly: its autocorrelation time comes from a long run on compiled code.
"""

import time

import emcee
import numpy as np
from scipy import stats
from scipy.integrate import odeint, solve_ivp

import sievewalk as sw

ESS, WALKERS = 4000, 32
DAYS = np.arange(1.0, 21)


def epidemic(p):
    def slope(t, y):
        infections = p[0] * y[0] * y[1] / 1000
        return [-infections, infections - p[1] / 4 * y[1]]

    return solve_ivp(slope, (0, 20), [1000, 3 * p[2]], t_eval=DAYS, rtol=1e-6, atol=1e-6).y[1]


def predators(p):
    def slope(t, y):
        return [(0.6 * p[0] - 0.03 * p[1] * y[1]) * y[0], (0.025 * p[2] * y[0] - 0.8 * p[3]) * y[1]]

    return solve_ivp(slope, (0, 20), [34 * p[4], 6 * p[5]], t_eval=DAYS, rtol=1e-6, atol=1e-6).y


def absorption(p):
    def slope(y, t):
        return 15 * p[0] * np.exp(-p[0] * t) - p[1] * y / (2 * p[2] + y)

    return odeint(slope, 0, np.r_[0, DAYS])[1:, 0]


def robertson(p):
    def slope(y, t):
        slow, middle, fast = 0.04 * p[0] * y[0], 1e4 * p[1] * y[1] * y[2], 3e7 * p[2] * y[1] ** 2
        return [middle - slow, slow - middle - fast, fast]

    return odeint(slope, [1, 0, 0], np.r_[0, np.geomspace(0.1, 1e4, 10)], rtol=1e-6, atol=1e-12)[1:]


def kernel_of(predict, size):
    seen = np.random.default_rng(1).lognormal(np.log(predict(np.ones(size))), 0.1)

    def kernel(p):
        if (p <= 0).any() or ((predicted := predict(p)) <= 0).any():
            return -np.inf
        return stats.lognorm.logpdf(p, 0.5).sum() - np.sum(np.log(seen / predicted) ** 2) / 0.02

    return kernel


def timed(function, *args, **kwargs):
    start = time.process_time()
    result = function(*args, **kwargs)
    return time.process_time() - start, result


def emcee_seconds(kernel, compiled, starts):
    """For as many effective draws of the worst parameter."""
    np.random.seed(1)  # noqa: NPY002, since emcee copies NumPy's global state
    size = starts.shape[1]
    long = emcee.EnsembleSampler(WALKERS, size, lambda p: compiled.evaluate({"p": p}), vectorize=True)
    state = long.run_mcmc(starts, 3000)
    seconds = timed(emcee.EnsembleSampler(WALKERS, size, kernel).run_mcmc, state, 5)[0]
    return seconds / (5 * WALKERS) * long.get_autocorr_time(tol=0).max() * ESS


if __name__ == "__main__":
    sw.sample(sw.Model(lambda x: -(x**2), x=sw.Real()), rng=1)  # which imports all that a run needs
    print("| Model | A value, µs | The function itself, µs | `sample`, s | emcee, s | Ratio |")
    print("|---|---|---|---|---|---|")
    for predict, size in ((epidemic, 3), (predators, 6), (absorption, 3), (robertson, 3)):
        kernel = kernel_of(predict, size)
        model = sw.Model(kernel, p=sw.Positive(size))
        ours, fit = timed(sw.sample, model, ess=ESS, rng=1, progress=False)
        points, compiled = fit["p"][:, -128:].reshape(-1, size), model.snapshot()
        theirs = emcee_seconds(kernel, compiled, points[:: len(points) // WALKERS])
        value = timed(compiled.evaluate, {"p": points})[0] / len(points)
        own = timed(list, map(kernel, points[:20]))[0] / 20
        figures = f"{1e6 * value:.1f} | {1e6 * own:,.0f} | {ours:.1f} | {theirs:,.0f} | {theirs / ours:,.0f}"
        print(f"| {predict.__name__} | {figures} |", flush=True)
