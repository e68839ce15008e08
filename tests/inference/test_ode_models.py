"""Whole runs on kernels that solve ODEs: the draws, the count of failures, and the checks."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import integrate, special, stats

import sievewalk as sw
from sievewalk.numerics.odes import solving
from sievewalk.trace import watched_solvers

TIMES = np.arange(1.0, 9)
SEEN = np.exp(-0.4 * TIMES + np.random.default_rng(0).normal(0, 0.3, 8))
# In Monte Carlo standard errors, which are estimated. Sound draws pass that for under 1 seed in 100,000.
MOST_ERRORS = 6


def decay(rate):
    solution = integrate.solve_ivp(lambda t, y: -rate * y, (0, 8), [1], t_eval=TIMES)
    return stats.lognorm.logpdf(SEEN, 0.3, scale=solution.y[0]).sum() if solution.success else -np.inf


def assert_mean(fit, name, expected):
    mean, error = fit.summary().loc[name, ["mean", "mcse"]]
    assert abs(mean - expected) < MOST_ERRORS * error


@pytest.mark.parametrize("steps", [None, [sw.HMC()]])
def test_a_flat_prior_on_a_rate_gives_the_known_posterior(steps):
    fit = sw.sample(sw.Model(decay, rate=sw.Positive()), steps, rng=1)
    assert_mean(fit, "rate", -TIMES @ np.log(SEEN) / (TIMES @ TIMES))
    assert fit["rate"].std() == pytest.approx(0.3 / np.sqrt(TIMES @ TIMES), rel=0.1)


def test_a_rate_that_the_data_do_not_bound_is_improper():
    def kernel(rate):
        return -np.sum((integrate.odeint(lambda y, t: -rate * y, 1, [0, 1, 2])[1:] - 0.1) ** 2)

    with pytest.raises(sw.ImproperError, match="rate goes to inf"):
        sw.sample(sw.Model(kernel, rate=sw.Positive()), rng=1)


def explosion(start):
    solution = integrate.solve_ivp(lambda t, y: y**2, (0, 1), [start])  # infinite at t = 1 / start
    return -(start**2) / 2 if solution.success else -np.inf


def asserted(start):
    if not integrate.solve_ivp(lambda t, y: y**2, (0, 1), [start]).success:
        raise RuntimeError
    return -(start**2) / 2


@pytest.mark.parametrize(("kernel", "step"), [(explosion, sw.RandomWalk()), (asserted, sw.Slice())])
def test_failed_solves_are_zero_density_and_are_counted(kernel, step):
    model = sw.Model(kernel, start=sw.Real())
    fit = sw.sample(model, [step], draws=300, rng=1)
    assert_mean(fit, "start", -stats.norm.pdf(1) / special.ndtr(1))
    assert fit.details["failed_solves"] > 100
    with ThreadPoolExecutor(2) as pool:
        elsewhere = sw.sample(model, [step], draws=300, rng=1, executor=pool)
    assert np.array_equal(fit["start"], elsewhere["start"]) and fit.details == elsewhere.details


def test_mass_behind_the_limit_on_steps_is_refused(monkeypatch):
    monkeypatch.setattr(solving, "MOST_STEPS", 200)  # to save time

    def kernel(speed):
        found = integrate.solve_ivp(lambda t, y: [speed * y[1], -speed * y[0]], (0, 1), [1, 0])
        return -(((speed - 30) / 10) ** 2) if found.success else -np.inf

    with pytest.raises(sw.ModelError, match=r"passes its limit of .* steps at speed=.*give more times"):
        sw.sample(
            sw.Model(kernel, speed=sw.Positive()), [sw.RandomWalk()], warmup=40, draws=30, chains=8, rng=1
        )


def test_the_check_allows_for_a_loose_solver_and_still_sees_a_small_change():
    weight = [1e4]

    def kernel(speed):
        found = integrate.solve_ivp(lambda t, y: [speed * y[1], -speed * y[0]], (0, 20), [1, 0], "RK23")
        return weight[0] * found.y[0, -1]

    compiled, point = sw.Model(kernel, speed=sw.Real()).snapshot(), {"speed": np.array([1.0])}
    assert abs(compiled.evaluate(point)[0] - kernel(1.0)) > 10
    earlier = sys.gettrace()
    compiled.verify(point)
    assert sys.gettrace() is earlier
    weight[0] += 1
    with pytest.raises(sw.ModelError, match="differs from the function"):
        compiled.verify(point)


@pytest.mark.parametrize("speed", [300.0, 1e9])
def test_the_check_does_not_wait_for_scipy(speed, monkeypatch):
    monkeypatch.setattr(watched_solvers, "_MOST_SLOPES", 500)
    calls = []

    def slope(t, y, speed):
        return [speed * y[1], -speed * y[0]]

    def kernel(speed):
        try:
            return integrate.solve_ivp(slope, (0, 1), [1, 0], args=(speed,)).y[0, -1]
        except Exception:
            return 5.0

    compiled = sw.Model(kernel, speed=sw.Real()).snapshot()
    monkeypatch.setattr(compiled.caller, "function", lambda speed: calls.append(speed) or kernel(speed))
    compiled.verify({"speed": np.array([speed])})
    assert len(calls) == (2 if speed == 300 else 0)  # where our own solve fails, SciPy's is not begun
