"""Compiled solves of ODEs against SciPy's at a far tighter tolerance, and their gradients against differences."""

import numpy as np
import pytest
from scipy import integrate, interpolate
from scipy.integrate import odeint, solve_ivp

import sievewalk as sw
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.native.program import Program
from sievewalk.trace.watched_solvers import watched_solvers

TIMES = np.array([0.3, 1, 2, 3.5, 5, 8])
GRID = np.r_[0, TIMES]
KNOTS = np.linspace(0, 8, 21)
RAIN = np.random.default_rng(0).uniform(0, 2, 21)
SPLINE = interpolate.CubicSpline(KNOTS, RAIN)
DOSES = np.array([1.0, 2.5, 4.0])
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def predation(t, y, a, b):
    return [a * y[0] - y[0] * y[1], y[0] * y[1] - b * y[1]]


def absorption(y, t, ka, ke):
    gut, blood = y
    return -ka * gut, ka * gut - ke * blood


@case
def default_tolerance(p):
    solution = solve_ivp(predation, (0, 9), [p[2], 1], t_eval=TIMES, args=(p[0], p[1]))
    return solution.y * solution.t if solution.status == 0 else np.full((2, 6), np.nan)


@case
def slope_that_may_raise_inside_a_try(p):
    rain = interpolate.interp1d(KNOTS, RAIN, "previous")
    try:
        return solve_ivp(lambda t, y: p[0] * rain(t) - p[1] * y, (0, 8), [p[2]], t_eval=TIMES).y
    except ValueError:
        return np.zeros((1, 6))


@case
def last_column_backwards(p):
    solution = integrate.solve_ivp(predation, [p[2], -3 * p[1]], np.array([2, 1]), "DOP853", args=(p[0], 1.3))
    return np.array([solution.y[0, -1], solution["y"][1][-1], *solution.y.T[-1], solution.t[-1]])


@case
def dense_output(p):
    solution = solve_ivp(predation, (0, 9), [2, 1], dense_output=True, args=(p[0], p[1]), max_step=0.7)
    single = [solution.sol(t)[0] for t in (1.0, 4.0, 2.0, 3 * p[2])]
    return np.r_[solution.sol(TIMES[::-1])[1], solution.sol(np.array([5, 1, 3]) * p[2])[0], np.array(single)]


@case
def times_that_repeat_and_move(p):
    found, report = odeint(absorption, [1, 0], p[2] * np.array([0, 1, 1, 4]), (p[0], p[1]), full_output=True)
    return found if report["message"] == "Integration successful." else np.full((4, 2), np.nan)


@case
def doses_between_calls(p):
    state, found = np.zeros(2), []
    for day, dose in enumerate(DOSES):
        state[0] += dose * p[2]
        rows = odeint(absorption, state, day + np.array([0, 0.4, 1]), args=(p[0], p[1]))
        state = rows[-1].copy()
        found.append(rows[1:, 1])
    return np.concatenate(found)


@case
def a_solve_for_each_subject(p):
    grids = [GRID, GRID[:4], GRID * 2]
    rows = [odeint(absorption, [DOSES[at], 0], grids[at], args=(p[at], 0.3)) for at in range(3)]
    return np.concatenate([each[:, 1] for each in rows])


@case
def stacked_subjects(p):
    def slope(t, y):
        gut, blood = y.reshape(2, -1)
        return np.concatenate([-p * gut, p * gut - blood / (1 + blood)])

    return solve_ivp(slope, (0, 8), np.r_[DOSES, np.zeros(3)], "LSODA", TIMES).y[3:]


@case
def infusion_that_ends_at_a_parameter(p):
    def slope(t, y):
        if t - p[2] < 0:
            return 0.0
        return (p[0] if t < 3 + p[2] else 0) - p[1] * y

    return solve_ivp(slope, (0, 8), [0], t_eval=TIMES).y


@case
def short_pulses(p):
    def slope(y, t):
        return 40 * p[0] * (t % 3 > 2.97) + 50 * p[2] * (abs(t - 1.5) < 0.01) - p[1] * y / 10

    return odeint(slope, 0.0, GRID)


@case
def inputs_from_tables(p):
    def slope(y, t):
        change = np.zeros_like(y)
        change[0] = np.interp(t, KNOTS, RAIN * p[0]) - y[0]
        change[1] = p[1] * SPLINE(t) + RAIN[int(t)] - p[2] * y[1]
        return change

    return odeint(slope, [1, 1], GRID, hmax=0.5)


@case
def robertson(p):
    def slope(y, t):
        slow, middle, fast = 0.04 * p[0] * y[0], 1e4 * p[1] * y[1] * y[2], 3e7 * p[2] * y[1] ** 2
        return [middle - slow, slow - middle - fast, fast]

    return odeint(slope, [1, 0, 0], [0, 0.4, 40, 4e3, 4e5], rtol=1e-8, atol=1e-13) * [1, 1e4, 1]


@case
def stiff_and_forced(p):
    def slope(t, y):
        return [1e6 * p[0] * (np.cos(p[1] * t) + p[2] * (t > 2.5) - y[0]), y[0] - y[1]]

    return solve_ivp(slope, (0, 8), [0, 0], "BDF", TIMES, rtol=1e-8, atol=1e-8).y


@case
def van_der_pol(p):
    def slope(t, y):
        return np.vstack([y[1], 100 * p[0] * (1 - y[0] ** 2) * y[1] - p[1] * y[0]])

    return solve_ivp(slope, (0, 130), [2, 0], "LSODA", [20, 130], vectorized=True, rtol=1e-9, atol=1e-9).y[0]


@case
def diffusion(p):
    def slope(y, t):
        return 3000 * p[0] * np.diff(np.r_[p[1] * np.sin(t), y, y[-1]], 2) - p[2] * y**2

    return odeint(slope, np.ones(12), GRID)[:, ::5]


@case
def threshold_in_the_state(p):
    def slope(t, y):
        return [1e5 * (y[1] - y[0]), p[0] * max(1, 2 * y[0]) - p[1] * y[1] * 3]

    return solve_ivp(slope, (0, 1), [0, 0], "BDF", [0.5, 1]).y


@case
def stiff_stacked_subjects(p):
    def slope(y, t):
        free, bound, effect = y.reshape(3, 4)
        binding = 1e5 * p[0] * (free * np.arange(1, 5) - bound * effect)
        return np.concatenate([-binding - p[1] * free, binding, p[2] * bound - effect + 1])

    return odeint(slope, np.ones(12), GRID)


@case
def after_a_fixed_solve(p):
    settled = solve_ivp(predation, (0, 2), [2, 1], args=(1, 1))
    return solve_ivp(predation, (0, 2), settled.y.mean(axis=1), args=(p[0], p[1])).y[:, -1]


def kernel_of(predict):
    weights = np.random.default_rng(1).normal(size=np.shape(predict(np.ones(3))))
    return lambda p: np.sum(weights * predict(p))


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    function = kernel_of(CASES[name])
    kernel = sw.Model(function, p=sw.Positive(3)).snapshot()
    assert kernel.compiled, kernel.explain()
    x, rng = kernel.variables["p"], np.random.default_rng(list(name.encode()))
    points, direction = rng.uniform(0.7, 1.4, (11, 3)), rng.normal(size=3)
    program = Program([x], [kernel.node, *gradient(kernel.node, [x])])
    values, slopes = program(points)
    with watched_solvers(tightening={"short_pulses": 2, "stiff_and_forced": 0}.get(name, 1)):
        below, above = (function(points[0] + step * direction) for step in (-1e-4, 1e-4))
    assert values[0] == pytest.approx((above + below) / 2, rel=2e-5, abs=2e-5)
    assert slopes[0] @ direction == pytest.approx((above - below) / 2e-4, rel=1e-3, abs=1e-3)
    alone = program(points[-1:])  # a chain's steps do not depend on those beside it
    assert alone[0] == values[-1] and np.array_equal(alone[1][0], slopes[-1])


@pytest.mark.parametrize("stiffness", [1, 1e4, 1e9])
@pytest.mark.parametrize("rtol", [1e-6, 1e-10])
def test_the_error_is_within_the_tolerance(rtol, stiffness):
    def kernel(rate, end):
        found = odeint(lambda y, t: rate * (np.sin(t) - y) + np.cos(t), 1, [0, end], rtol=rtol, atol=rtol)
        return found[1, 0]

    rate, end = np.random.default_rng(2).uniform(0.5, 5, (2, 200)) * [[stiffness], [1]]
    found = sw.Model(kernel, rate=sw.Real(), end=sw.Real()).snapshot().evaluate({"rate": rate, "end": end})
    assert abs(found - np.sin(end) - np.exp(-rate * end)).max() < 2 * rtol


def test_a_power_of_a_state_that_decays_to_nothing():
    """The solves turn stiff, and their steps must not end where the slope is NaN."""

    def kernel(p):
        def slope(t, y):
            return [-p[0] * y[0], p[0] * y[0] - p[1] * y[1], y[1] ** p[2] + 0.1 - 0.1 * y[2]]

        return solve_ivp(slope, (0, 400), [10, 0, 1]).y[2, -1]

    points = np.random.default_rng(3).uniform(0.5, 5, (200, 3))
    found = sw.Model(kernel, p=sw.Positive(3)).snapshot().evaluate({"p": points})
    assert found == pytest.approx(np.ones(200), abs=1e-4)


def nested_nodes(roots):
    bodies = {node.detail for node in ancestry(roots) if node.op == "loop"}
    return set(ancestry(roots)).union(*(nested_nodes(body.results) for body in bodies))


def test_solves_of_one_equation_share_their_code():
    def kernel(p):
        slopes = [lambda y, t, dose=dose: dose * np.exp(-t) - p * y for dose in np.linspace(3.1, 9, 9)]
        return sum(odeint(slope, 0, GRID[: 2 + at % 4])[-1, 0] for at, slope in enumerate(slopes))

    nodes = nested_nodes([sw.Model(kernel, p=sw.Real()).snapshot().node])
    stepping = {node.detail for node in nodes if node.op == "loop" and node.detail.masked}
    assert len(stepping) == 2  # explicit and stiff


def test_failure_is_as_in_scipy():
    def kernel(p):
        solution = solve_ivp(lambda t, y: y**2, (0, 1), [p], t_eval=[0.1])  # infinite at t = 1 / p
        return solution.y[0, 0] if solution.success else 100.0 * solution.status

    model = sw.Model(kernel, p=sw.Real())
    assert model.compiled
    assert model.log_density(p=2) == kernel(2) == -100
    assert model.log_density(p=0.5) == pytest.approx(0.5 / 0.95)


@pytest.mark.parametrize(
    ("read", "remedy"),
    [
        (lambda p: solve_ivp(predation, (0, 1), [1, 1], args=(p, 1)).y.max(), "give t_eval"),
        (lambda p: solve_ivp(predation, (0, 1), [1, 1], args=(p, 1)).y[0, 1], "give t_eval"),
        (lambda p: np.sum(solve_ivp(predation, (0, 1), [1, 1], args=(p, 1)).t), "give t_eval"),
        (lambda p: solve_ivp(predation, (0, 1), [1, 1], args=(p, 1)).nfev, "read only t, y"),
        (lambda p: solve_ivp(lambda t, y: p, (0, 1), [1], events=lambda t, y: y[0]).y[0, -1], "fixed times"),
        (lambda p: abs(solve_ivp(lambda t, y: p * y, (0, 1), [1j]).y[0, -1]), "imaginary parts"),
        (lambda p: odeint(lambda y, t: p, 1, [0, 2, 1])[1, 0], "must be in order"),
    ],
)
def test_what_falls_back_names_the_line_and_a_remedy(read, remedy):
    explanation = sw.Model(read, p=sw.Real()).explain()
    assert "test_odes.py, line" in explanation and remedy in explanation


def test_steps_end_at_critical_times():
    def absorbed(rate):
        return odeint(lambda y, t: rate * np.exp(-10 * (t - 60) ** 2), 0, [0, 100], tcrit=[60])[-1, 0]

    model = sw.Model(absorbed, rate=sw.Positive())
    assert model.log_density(rate=2) == pytest.approx(2 * np.sqrt(np.pi / 10), rel=1e-5)
