"""Python's loops become loops of the graph, or whole-array operations, and keep their values."""

import collections
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from tracing import assert_refused, assert_same

import sievewalk as sw
from sievewalk.graph import variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.passes.work import work
from sievewalk.graph.values import evaluate
from sievewalk.native.program import Program
from sievewalk.trace import UntraceableError, record

y = np.random.default_rng(1).normal(size=120)
table = np.random.default_rng(2).normal(size=(120, 3))
gappy = np.where(y > 1, np.nan, y)
listed, series, groups = y.tolist(), pd.Series(y), np.arange(120) % 40
frame = pd.DataFrame({"a": y, "b": table[:, 0]})
records = frame.to_dict("records")
ROLLED, UNROLLED = [], []


def rolled(function):
    ROLLED.append(function)
    return function


def unrolled(function):
    UNROLLED.append(function)
    return function


def eccentric_anomaly(mean, eccentricity):
    anomaly = mean
    for _ in range(50):
        step = (anomaly - eccentricity * np.sin(anomaly) - mean) / (1 - eccentricity * np.cos(anomaly))
        anomaly = anomaly - step
        if np.max(np.abs(step)) < 1e-12:
            break
    else:
        raise RuntimeError("no convergence")
    return anomaly


@rolled
def newton_with_break(x):
    return np.sin(eccentric_anomaly(y + x[0], 0.5 * special.expit(x[1]))).sum()


@rolled
def newton_for_each_row(x):
    return np.sum(np.array([eccentric_anomaly(each + x[0], 0.5 * special.expit(x[1])) for each in y]) ** 2)


@rolled
def fixed_point_in_place(x):
    value, old, count = np.zeros(4), np.ones(4), 0
    while np.abs(value - old).max() > 1e-13:
        old = value.copy()
        value *= 0.3
        value += 0.2 * np.cos(old + x)
        count += 1
    value[0] = 2 * value[1]
    return value.sum() + (count > 3)


@rolled
def early_return_and_continue(x):
    level = abs(x[0]) + 0.1
    while True:
        level = level * 1.5
        if level < 3:
            continue
        if x[1] > 0:
            return level * x[2]
        if level > 10:
            break
    return math.log(level)


@rolled
def assigned_only_inside(x):
    level = 20 + x[0]
    while level > 1:
        last = level * x[1]
        level = level / 2
    return last


@rolled
def series_with_factorials(x):
    total, k, factorial, term, first, second = 0, 0, 1, 1, 1, 1
    while abs(term) > 1e-40:
        k, first, second = k + 1, second, first + second
        factorial *= k
        term = (2 + np.sin(x[0])) ** k / factorial
        total += term * first * (2 * k + 1)
    return total


@rolled
def nested_whiles(x):
    total, outer = 0, 3 + abs(x[0])
    while outer > 1:
        inner = outer
        while inner > 0.5:
            inner, total = inner * 0.6, total + inner * x[1]
        outer -= 0.7
    return total


@rolled
def garch(x):
    h = np.empty(len(y))
    h[0] = np.exp(x[0])
    for t in range(1, len(y)):
        h[t] = np.exp(x[1]) + 0.1 * y[t - 1] ** 2 + special.expit(x[2]) * h[t - 1]
    return stats.norm.logpdf(y, x[3], np.sqrt(h)).sum()


@rolled
def kalman(x):
    mean, covariance, total = np.zeros(2), np.eye(2), 0
    move, seen = np.array([[1, 1], [0, np.tanh(x[0])]]), np.array([1.0, 0])
    for value in gappy:
        mean, covariance = move @ mean, move @ covariance @ move.T
        covariance += np.diag(np.exp(x[1:3]))
        if np.isnan(value):
            continue
        spread = seen @ covariance @ seen + np.exp(x[3])
        total += stats.norm.logpdf(value, mean[0], np.sqrt(spread))
        gain = covariance @ seen / spread
        mean += gain * (value - mean[0])
        covariance = covariance - np.outer(gain, gain) * spread
    return total


@rolled
def multivariate_filter(x):
    mean, spread, total = np.zeros(3), np.eye(3), 0.0
    for row in table:
        total += stats.multivariate_normal.logpdf(row, mean, spread + np.eye(3))
        mean = mean + np.linalg.solve(spread + np.eye(3), row - mean) * np.tanh(x[0]) / 2
        spread = 0.5 * spread + np.outer(x[1:], x[1:])
    return total


@rolled
def forward_rows(x):
    emission, moves = np.exp(-((table - x[:3]) ** 2)), special.softmax(np.outer(x[1:], x[:3]), 1)
    alpha, scale = np.zeros((len(y), 3)), np.zeros(len(y))
    for t in range(len(y)):
        for j in range(3):
            alpha[t][j] = emission[t, j] * (1 / 3 if t == 0 else alpha[t - 1] @ moves[:, j])
        scale[t] = alpha[t].sum()
        if scale[t] <= 0:
            return -np.inf
        alpha[t] /= scale[t]
    return np.log(scale).sum() + alpha[5:50, 1].sum()


@rolled
def backward_columns(x):
    beta = np.ones((3, len(y)))
    for t in reversed(range(len(y) - 1)):
        beta[:, t] = np.tanh(beta[::-1, t + 1] * x[:3] + table[t])
    return np.sum(beta * table.T)


@rolled
def seasonal_with_slices(x):
    season = np.zeros(len(y))
    season[:4] = x
    for t in range(4, len(y)):
        season[t] = 0.5 * season[t - 4] + 0.1 * np.tanh(x) @ season[t - 4 : t] + x[:2] @ y[t - 2 : t]
    return season @ y


@rolled
def appended(x):
    levels, pairs = [x[0]], []
    for t, (value, row) in enumerate(zip(listed, table, strict=True), start=1):
        levels.append(np.tanh(x[1]) * levels[-1] + value + 0.1 * np.sin(levels[t - 1]))
        pairs += [(value * x[2], row * levels[-1])]
    return np.array(levels)[1:] @ y + len(levels) + pairs[7][0] + np.sum(pairs[-1][1]) + sum(levels)


@rolled
def lists_and_frames(x):
    level = 0
    for t in range(1, len(y)):
        level = np.tanh(level * x[0] + listed[t - 1] + series[t] * frame.b.iloc[-t] + records[t]["b"])
    for other, value in zip(frame.b, frame["a"], strict=True):
        level = np.sin(level + x[1] * other + value)
    return level


@rolled
def cells_of_a_frame(x):
    level = 0
    for t in range(len(frame)):
        level = np.tanh(level * x[0] + frame.loc[t, "a"] * frame.at[t, "b"] + frame.iloc[t - 1, 1])
        level += series.loc[t] * frame.iat[t, 0]
    return level


@rolled
def panel(x):
    levels = np.zeros((40, 40))
    for i in range(40):
        for t in range(1, 40):
            levels[i, t] = x[0] * levels[i, t - 1] / 9 + y[i + t]
    return np.sum(levels**2)


@rolled
def starts_from_none(x):
    previous, total = None, 0
    for value in series:
        if previous is not None:
            total -= (value - x[0] * previous) ** 2
        previous = value * x[1]
    return total + value


@rolled
def regimes_and_break(x):
    level, path = 0.0, np.zeros(len(y))
    for t, value in enumerate(y):
        level = level * 0.9 + (x[0] if value > level else x[1]) * value
        path[t] = level
        if level > 3:
            break
    else:
        level = -level
    return level * t + path.sum()


@rolled
def ratings(x):
    skill, total = x.copy(), 0.0
    for first, second, value in zip(groups % 4, (groups // 4) % 4, y, strict=True):
        gap = skill[first] - skill[second]
        total -= (value - gap) ** 2
        skill[first] += 0.1 * (value - gap)
        skill[second] -= 0.1 * (value - gap)
    return total


class Filter:
    def __init__(self, rate):
        self.rate, self.state = rate, {"level": 0.0, "lags": (0, 0)}

    def update(self, value):
        self.state["level"] += self.rate * (value - self.state["lags"][1])
        self.state["lags"] = (np.sin(self.state["level"]), self.state["lags"][0])


@rolled
def state_in_objects(x):
    tracker, total = Filter(np.tanh(x[0]) / 5), 0

    def add(term):
        nonlocal total
        total += term

    for value in y:
        tracker.update(value)
        add(tracker.state["level"] * x[1])
    return total


@rolled
def generator_of_terms(x):
    return sum(stats.norm.logpdf(y[t], x[0] * y[t - 1], np.exp(x[1])) for t in range(1, len(y)))


@rolled
def short_but_branching(x):
    total = 0
    for value in y[:12]:
        total = total + value * x[0] if value > x[1] else total * 0.5
    return total


@rolled
def caught(x):
    total = 0.0
    for value in y:
        try:
            total = 0.5 * total + math.log(value + x[0])
        except:  # noqa: E722
            total -= 1
        finally:
            total += x[1]
    return total


@unrolled
def another_name_for_an_array(x):
    state, kept, total = np.zeros(2), [], 0
    for value in y[:40]:
        before = state
        state += x[:2] * value
        kept.append(state)
        total += before[0]
    return total + kept[0][1]


@unrolled
def swapped_buffers(x):
    first, second = np.zeros(2), np.ones(2)
    original = first
    for value in y[:41]:
        first[:] = np.tanh(second * x[:2] + value)
        first, second = second, first
    return original.sum()


@unrolled
def written_after_the_loop(x):
    start = x * 1.0
    state = start
    for value in y[:40]:
        if value > 100:
            state = state * 2
    state[0] = 7
    return start.sum()


@unrolled
def iterators_and_queues(x):
    supply, recent, total = iter(listed), collections.deque([0.0], maxlen=3), 0
    for _ in range(40):
        total += next(supply) * x[0]
    for value in y[:40]:
        recent.append(value * x[1] + recent[0])
    return total + recent[1]


@unrolled
def python_s_own_integers(x):
    count, total, names = 1, 0, {"b3": 2.0}
    for _ in range(70):
        count, total = count * 2, total + x[0] / count
    for _ in range(40):
        count = (count * 6364136223846793005 + 1) % 2**61
        total += count % 7 * x[0]
    for t in range(40):
        total += names.get(f"b{t}", 0) * x[1]
    for t in range(40):
        total += ((t > 3) + (t > 5)) * x[2]
    for t in range(40):
        total += x[3] if isinstance(t, int) else 0
    return total


@unrolled
def ragged(x):
    total, kept = 0, []
    for j in range(40):
        total += np.mean(y[groups == j] - x[0]) ** 2
    for t in range(1, 40):
        total += y[:t].sum() * x[1] + listed[t] * x[2]
    for value in y[:40]:
        if value > 0:
            kept.append(value * x[3])
    return total + np.sum(kept)


@unrolled
def changes_what_it_runs_over(x):
    values, total = listed[:40], 0
    for value in values:
        values[-1] = x[0]
        total += value
    rows = [[value, 0.0] for value in listed[:40]]
    for t in range(40):
        rows[t][1] = x[1]
    for row in rows:
        row[0] *= x[2]
    return total + rows[5][0] * rows[6][1]


@unrolled
def prepares_data(x):
    lagged = np.zeros(len(y))
    for t in range(1, len(y)):
        lagged[t] = y[t - 1]
    return np.sum(np.sort(lagged[lagged > 0]) * x[0])


def size(graph):
    return sum(size_of_body(node) if node.op == "loop" else 1 for node in ancestry([graph]))


def size_of_body(loop):
    return sum(map(size, loop.detail.results[:1])) + len(ancestry(loop.detail.results))


def assert_gradient(function, graph, point):
    x = next(node for node in ancestry([graph]) if node.op == "variable")
    value, slope = Program([x], [graph, *gradient(graph, [x])])(point[None])
    steps = 1e-6 * np.eye(len(point))
    expected = [(function(point + step) - function(point - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(value[0], function(point.copy()), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(slope[0], expected, rtol=1e-5, atol=1e-6 * (1 + abs(value[0])))


@pytest.mark.parametrize("function", ROLLED)
def test_a_rolled_loop_has_python_s_value_and_its_gradient(function):
    graph = assert_same(function, points=3, rtol=1e-9)
    assert size(graph) < 350
    assert_gradient(function, graph, np.array([0.3, -0.4, 0.5, 0.2]))


@pytest.mark.parametrize("function", UNROLLED)
def test_a_loop_that_cannot_be_rolled_keeps_its_value(function):
    assert_same(function, points=2)


def test_a_filled_array_takes_work_linear_in_its_length():
    def cost(length):
        def kernel(x):
            h = np.ones(length)
            for t in range(1, length):
                h[t] = x[0] + x[1] * np.sin(h[t - 1])
            return np.sum(h**2)

        x = variable((2,))
        return work(gradient(record(kernel, x), [x]))

    assert cost(20_000) < 10.5 * cost(2_000)


def test_second_derivatives_through_hundreds_of_turns():
    def kernel(x):
        total, term = 0, 1.0
        while term > 1e-14:
            total, term = total + term, term * x
        return total

    x = variable(())
    first = gradient(record(kernel, x), [x])
    slopes = Program([x], [*first, *gradient(first[0], [x])])(rates := np.array([0.1, 0.5, 0.95]))
    np.testing.assert_allclose(slopes, [(1 - rates) ** -2, 2 * (1 - rates) ** -3], rtol=1e-7)


def test_a_sum_over_turns_becomes_a_sum_over_an_array():
    def kernel(x):
        total, previous = 0, x[0]
        for t in range(1, len(x)):
            if x[t] > 50:
                return -np.inf
            total += stats.norm.logpdf(x[t], previous) + stats.norm.logpdf(y[t], x[t])
            previous = x[t]
        return total

    graph = assert_same(kernel, (120,))
    assert size(graph) < 60 and all(node.op != "loop" for node in ancestry([graph]))


def test_an_index_out_of_range_in_one_turn_spoils_the_value():
    def kernel(x):
        total = 0.0
        for t in range(len(y)):
            total = 0.5 * total + x * y[t + 1]
        return total

    x = variable(())
    assert evaluate([record(kernel, x)], {x: 1.0})[0] == np.inf


def test_what_stops_a_while_loop_from_compiling_is_named():
    def kernel(x):
        history = x[:1]
        while history[-1] > 1:
            history = np.append(history, history[-1] / 2)
        return history.sum()

    assert_refused(kernel, "in kernel: 'history' must stay a number, or an array of one shape")


def test_a_while_loop_that_is_known_to_pass_the_limit_is_not_compiled():
    def kernel(x):
        level, t = x[0], 0
        while t < 30_000:
            level, t = (level / 2 if level > 0 else level + x[1]), t + 1
        return level

    assert_refused(kernel, "in kernel: .* write it with `for`")


def is_set(flag):
    return flag is True


def flag_compared_by_identity(x):
    total, first = 0.0, True
    for value in y:
        total += x[0] * value + is_set(first)
        first = False
    return total


def rows_compared_by_identity(x):
    rows = list(table[:33])
    return sum(x[0] * row[0] for row in rows if row is not rows[3])


@pytest.mark.parametrize("function", [flag_compared_by_identity, rows_compared_by_identity])
def test_a_loop_keeps_the_meaning_of_is(function):
    assert_same(function, points=2)


def test_is_on_a_flag_that_varies_is_refused_with_a_remedy():
    def kernel(x):
        value, done = x[0], False
        while done is False:
            value = value / 2
            if value < 0.01:
                done = True
        return value

    assert_refused(kernel, "in kernel: `is` cannot compare values that vary; use ==")


@pytest.mark.parametrize(("lengths", "cap"), [(range(32, 82), None), ([12, 1, 5, 2, 6, 3, 9, 4], 1.0)])
def test_a_filter_for_each_of_many_groups_of_unequal_length(lengths, cap):
    def kernel(x):
        total = 0.0
        for length in lengths:
            level = 0.0
            for value in y[:length]:
                level = 0.5 * level + x[0] * value
                if cap and level > cap:
                    level = cap
                total += level
        return total

    assert_same(kernel, points=2)


def random_program(rng):
    """The source of a function with one or two loops, whose values stay bounded."""

    def pick(*options):
        return options[rng.integers(len(options))]

    def atom(names):
        return pick(*names, "a", "b", "v[0]", "v[1]", "x[0]", "x[1]", "x[2]", "0.3")

    def expression(names):
        return pick("np.sin({} + {})", "0.5 * np.tanh({} * {})", "np.cos({}) * np.sin({})").format(
            atom(names), atom(names)
        )

    def block(names, indexed, depth):
        for _ in range(rng.integers(1, 4 if depth else 6)):
            e, test = expression(names), f"{atom(names)} > {pick('0.1', '0.6', atom(names))}"
            simple = [f"a = {e}", f"b = 0.5 * b + {e}", f"total += {e}", f"total -= {e}", "a, b = b, a"]
            simple += [f"v = np.sin(v[::-1] + {e})", f"v[1] = {e}", "v *= 0.9", "count += 1", "w = v"]
            if indexed:
                simple += [f"h[t] = {e}", f"h[t - 1] += 0.1 * {e}", f"m[t] = v * {e}", f"m[t, 1] = {e}"] * 2
            if depth < 2 and rng.random() < 0.25:
                yield f"if {test}:"
                yield from (f"    {line}" for line in block(names, indexed, depth + 1))
                if rng.random() < 0.4:
                    yield "    " + pick("continue", "continue", "break", "return total + a", "return -np.inf")
                elif rng.random() < 0.5:
                    yield from ("else:", f"    {pick(*simple)}")
            else:
                yield pick(*simple)

    lines = ["a, b, total, count, fuel = x[3], 0, 0, 0, 2 + abs(x[0])", "v, w, out = x[:2] * 1, x[2:], [0.5]"]
    lines += ["h, m = np.full(40, x[1]), np.zeros((40, 2))"]
    reads = [
        "y[t]",
        "h[t - 1]",
        "h[t - 3]",
        "h[t]",
        "h[2]",
        "m[t - 1, 0]",
        "m[t - 2][1]",
        "t / 40",
        "out[-1]",
    ]
    for _ in range(rng.integers(1, 3)):
        head, names, first = pick(
            ("for t in range(3, 40):", reads, "pass"),
            ("for t in reversed(range(38)):", reads, f"out.append({expression(reads)})"),
            ("for t, (p, q) in enumerate(zip(listed[:36], table)):", [*reads, "p", "q[1]"], "pass"),
            ("for p in y[:9]:", ["p"], "pass"),
            ("while fuel > 0.5:", ["fuel"], "fuel *= 0.8"),
        )
        body = [first, *block(names, "y[t]" in names, 0)]
        lines += [head, *(f"    {line}" for line in body), *pick([], ["else:", "    total += 1"])]
    lines += ["return total + a + b + count + v.sum() + w[0] + h @ y[:40] + m.sum() + out[-1]"]
    return "\n    ".join(["def program(x):", *lines])


@pytest.mark.parametrize("seed", range(20))
def test_random_loops_agree_with_python(seed):
    rng, names = np.random.default_rng(seed), {"np": np, "y": y, "table": table, "listed": listed}
    exec(source := random_program(rng), names)
    print(source)
    try:
        graph = assert_same(names["program"], points=3, rtol=1e-8)
    except UntraceableError as error:
        assert "two names" in str(error) or "another name" in str(error) or "too many ways" in str(error)
        return
    point = rng.normal(size=4)
    if not graph.is_constant and np.isfinite(names["program"](point)):
        assert_gradient(names["program"], graph, point)


def test_the_log_of_a_running_product_does_not_underflow():
    def kernel(mean):
        likelihood = 1
        for value in y:
            if value > -1:
                likelihood *= np.exp(-((value - mean) ** 2))
            likelihood /= 2 + mean**2
        return np.log(likelihood)

    expected = -np.sum((y[y > -1] - 30) ** 2) - len(y) * np.log(902)
    assert sw.Model(kernel, mean=sw.Real()).log_density(mean=30) == pytest.approx(expected, rel=1e-12)
