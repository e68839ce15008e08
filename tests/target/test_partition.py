"""Blocks against brute force: units that move at once must not interact in the user's own kernel."""

import itertools

import laws
import numpy as np
import pytest

import sievewalk as sw
from sievewalk.graph import variable
from sievewalk.graph.values import evaluate
from sievewalk.target.partition import partition
from sievewalk.target.survey import Mode, Survey
from sievewalk.target.target import Target


def random_kernel(rng, size):
    """A sum of the patterns that real kernels have, on one packed vector."""
    group, (left, right) = rng.integers(size, size=2 * size), rng.integers(size, size=(2, size // 2))
    data, lag, hub, start = rng.normal(size=2 * size), rng.integers(1, 4), *rng.integers(size - 4, size=2)
    weights = rng.normal(size=(3, size)) * (rng.random((3, size)) < 0.15)
    patterns = [
        lambda v: np.sum(np.cos(data - v[group])),
        lambda v: np.sum(np.sin(v[left] * v[right])),
        lambda v: -np.sum((v[lag:] - 0.5 * v[:-lag]) ** 2),
        lambda v: -np.sum(np.log1p((v - v[hub]) ** 2)),
        lambda v: np.tanh(v[start : start + 4].sum()),
        lambda v: np.sum(np.cos(v.reshape(-1, 2).sum(axis=1))),
        lambda v: np.sum(np.sin(weights @ v)),
        lambda v: np.sum(np.cos(np.cumsum(v[:3]))),
        lambda v: np.where(v[start] > v[hub] + 0.1, np.sin(v[0]), v[-1]),
    ]
    chosen = [patterns[at] for at in rng.choice(len(patterns), rng.integers(1, 4), replace=False)]
    return lambda v: sum(pattern(v) for pattern in chosen) - np.sum(v**2)


@pytest.mark.parametrize("jointly", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_each_units_density_changes_as_the_kernel_does(seed, jointly):
    rng = np.random.default_rng(seed)
    size = 2 * rng.integers(4, 16)
    kernel = random_kernel(rng, size)
    target = Target(sw.Model(kernel, v=sw.Real(size)).snapshot())
    numbers = np.flatnonzero(rng.random(size) < 0.8) if seed % 2 else np.arange(size)
    blocks = partition(target, numbers, jointly=jointly)
    assert sorted(np.concatenate([block.numbers.ravel() for block in blocks])) == list(numbers)
    old, new, point = *rng.normal(size=(2, size)), variable((size,))

    def moved(*units):
        return np.where(np.isin(np.arange(size), units), new, old)

    for block in blocks:
        assert jointly or block.width == 1
        together = block.numbers[: block.shape[0]]
        gains = np.array([kernel(moved(unit)) - kernel(old) for unit in together])
        for pair in map(list, itertools.combinations(range(len(together)), 2)):
            assert kernel(moved(*together[pair])) - kernel(old) == pytest.approx(gains[pair].sum(), abs=1e-9)
        density = block.log_density({"v": point})
        before, after = (evaluate([density], {point: each})[0] for each in (old, moved(*together)))
        assert after - before == pytest.approx(gains, abs=1e-9)


@pytest.mark.parametrize(
    ("law", "names", "jointly", "shapes"),
    [
        (laws.funnel, ["theta"], False, [(40, 1)]),
        (laws.funnel, [], True, [(40, 1), (1, 2)]),
        (laws.packed, [], False, [(10, 1), (1, 1)]),
        (laws.series, [], False, [(6, 1), (6, 1)]),
        (laws.rows, ["beta"], True, [(6, 2)]),
        (laws.rows, ["beta"], False, [(6, 1), (6, 1)]),
        (laws.mixture, ["labels"], False, [(5, 1)]),
        (laws.mixture, ["shares"], False, [(1, 1)]),
        (laws.untraceable, [], False, [(1, 1)]),
    ],
)
def test_as_many_units_move_at_once_as_can(law, names, jointly, shapes):
    assert [block.shape for block in partition(law.target, law.numbers(*names), jointly=jointly)] == shapes


@pytest.mark.parametrize("step", [sw.Slice("v"), sw.Reject("v"), sw.RandomWalk("v")], ids=repr)
def test_the_work_of_a_sweep_grows_as_the_groups_do(step):
    def work(groups):
        group, data = np.arange(3 * groups) % groups, np.random.default_rng(0).normal(size=3 * groups)

        def kernel(v):
            return -np.sum(np.log1p((data - v[2:][group]) ** 2)) - np.sum((v[2:] - v[0]) ** 2) * np.exp(v[1])

        target = Target(sw.Model(kernel, v=sw.Real(groups + 2)).snapshot())
        survey = Survey(
            [Mode(np.zeros(target.size), np.ones(target.size), None, 0.0)],
            np.zeros((1, target.size)),
        )
        return sum(move.work for move in step.moves(target, np.arange(target.size), survey))

    assert work(5000) < 11 * work(500)
