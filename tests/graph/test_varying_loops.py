"""Loops whose length differs from chain to chain, and values that derivatives hold fixed."""

import numpy as np
import pytest

from sievewalk.graph import arrays, constant, loops, ops, variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.values import evaluate
from sievewalk.native.program import Program


@pytest.mark.parametrize("size", [1, 3, 9])
def test_the_gradient_through_a_loop_of_varying_length(size):
    rng, x = np.random.default_rng(size), variable((size,))
    data = rng.uniform(0.5, 1, 60)

    def step(counter, old):
        inner = loops.repeat_while(
            lambda each: each < 2, lambda _, each: each * (1 + x[0] ** 2), old[1] / 9, 99
        )
        return old[0] + constant(data)[counter] * ops.exp(x - old[0] / 9), old[1] + inner

    def in_numpy(point):
        state, count, turn = point, 1.0, 0
        while state.mean() < 1.5:
            inner = count / 9
            while inner < 2:
                inner *= 1 + point[0] ** 2
            state, count, turn = state + data[turn] * np.exp(point - state / 9), count + inner, turn + 1
        return state @ state + count

    state, count = loops.repeat_while(
        lambda old: arrays.total(old[0]) < 1.5 * size, step, (x, constant(1.0)), 60
    )
    roots = [state @ state + count, *gradient(state @ state + count, [x])]
    points = rng.uniform(0.3, 2.2, (11, 1)) * rng.choice([-1, 1], (11, 1)) + rng.normal(0, 0.02, (11, size))
    for point, value, slope in zip(points, *Program([x], roots)(points), strict=True):
        assert value == pytest.approx(in_numpy(point))
        assert slope == pytest.approx(evaluate(roots, {x: point})[1])
        steps = 1e-7 * np.eye(size)
        assert slope == pytest.approx(
            [(in_numpy(point + h) - in_numpy(point - h)) / 2e-7 for h in steps], 1e-4
        )


def test_a_held_value_has_no_derivative():
    x = variable()
    roots = [x * ops.held(x), *gradient(x * ops.held(x), [x])]
    assert np.ravel(Program([x], roots)([3.0])).tolist() == [9, 3]
