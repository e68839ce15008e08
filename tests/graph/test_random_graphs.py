"""Values, gradients, dependence and flat tables of random graphs, against NumPy and brute force."""

import numpy as np
import pytest
from random_graphs import Case, random_values

from sievewalk.graph import arrays, flat, ops, variable
from sievewalk.graph.passes import dependence
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.values import evaluate


@pytest.mark.parametrize("seed", range(80))
def test_values_are_numpys_and_survive_a_flat_table(seed):
    case = Case(seed, chains=1)
    table, attachments = flat.flatten([*case.inputs, *case.outputs])
    nodes, point = table.rebuild(attachments), case.point(0)
    copied = dict(zip(nodes, point.values(), strict=False))
    for results in (evaluate(case.outputs, point), evaluate(nodes[len(point) :], copied)):
        case.assert_right([each[None] for each in results])


@pytest.mark.parametrize("seed", range(80))
def test_gradients_agree_with_differences_of_numpy(seed):
    case, rng = Case(seed, chains=1, smooth=True), np.random.default_rng(seed)
    point, weights = case.point(0), [rng.normal(size=each.shape) for each in case.outputs]
    direction = {each: rng.normal(size=each.shape) for each in case.inputs if each.dtype is float}

    def height(step):
        moved = point | {node: np.asarray(point[node] + step * way) for node, way in direction.items()}
        return sum(np.sum(weight * each) for weight, each in zip(weights, case.by_numpy(moved), strict=True))

    total = sum(arrays.total(weight * each) for weight, each in zip(weights, case.outputs, strict=True))
    slopes = evaluate(gradient(total, list(direction)), point)
    found = sum(np.sum(slope * way) for slope, way in zip(slopes, direction.values(), strict=True))
    assert found == pytest.approx((height(1e-7) - height(-1e-7)) / 2e-7, rel=1e-4, abs=1e-4)


def test_logsumexp_has_the_softmax_as_its_slope_and_the_right_curvature():
    x, point = variable((3,)), np.array([700.0, 700.0, 699.0])
    (slope,) = gradient(arrays.logsumexp(x), [x])
    shares = np.exp(point - 700) / np.exp(point - 700).sum()
    found = evaluate([slope, *gradient(slope[0], [x])], {x: point})
    np.testing.assert_allclose(found, [shares, shares[0] * (np.eye(3)[0] - shares)])


def may_depend(reach, shape, number):
    found = np.full(shape, number in reach.wide)
    for lists in reach.local:
        found |= (lists == number).any(axis=-1)
    return found


@pytest.mark.parametrize("seed", range(60))
def test_no_entry_changes_outside_its_reach(seed):
    case, rng = Case(seed, chains=1, steps=8), np.random.default_rng(seed)
    numbering = {
        node: 10_000 * at + np.arange(node.size).reshape(node.shape) for at, node in enumerate(case.inputs)
    }
    reaches, point = dependence.reaches(case.outputs, numbering), case.point(0)
    before = evaluate(case.outputs, point)
    for node in case.inputs:
        for number in rng.permutation(numbering[node].ravel())[:4]:
            changed = np.where(numbering[node] == number, random_values(rng, (), node.dtype), point[node])
            after = evaluate(case.outputs, point | {node: changed})
            for reach, old, new in zip(reaches, before, after, strict=True):
                assert (
                    np.isclose(old, new, rtol=1e-13, atol=1e-13) | may_depend(reach, old.shape, number)
                ).all()


def test_reaches_are_exact_for_groups_and_neighbours():
    x, group = variable((100,)), np.random.default_rng(0).integers(100, size=300)
    roots = [ops.exp(x[group]), x[1:] - x[:-1]]
    looked_up, neighbours = dependence.reaches(roots, {x: np.arange(100)})
    for number in range(100):
        assert (may_depend(looked_up, (300,), number) == (group == number)).all()
        assert (may_depend(neighbours, (99,), number) == np.isin(np.arange(99), [number - 1, number])).all()
