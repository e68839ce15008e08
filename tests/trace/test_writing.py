"""Arrays that are written to keep NumPy's meaning, views and aliases included."""

import numpy as np
import pytest
from tracing import assert_refused, assert_same, source

from sievewalk.graph.node import ancestry

data = np.random.default_rng(1).normal(size=6)


def recursion(x):
    level = np.empty(6)
    level[0] = 1
    for t in range(1, 6):
        level[t] = x[0] * level[t - 1] + data[t] + level[:t].sum()
    return level


def rows(x):
    table = np.zeros((3, 4))
    for t in range(1, 3):
        table[t] = np.tanh(table[t - 1] + x)
        table[t][0] += 1
    table[:, -1] = x[:3]
    return table


def aliases(x):
    base = data.copy()
    same, view, copy, column = base, base[1:5], base[[1, 2]], base.reshape(2, 3).T
    view += x
    column[0, 1] *= 2
    copy[0] = x[0]
    entry = base[1]
    entry += 1
    np.asarray(base)[0] = x[1]
    np.array(base)[5] = x[1]
    np.multiply(base, 2, out=same)
    return base, same, view, copy, column, entry


def own_argument(x):
    before = x * 1
    x[0] = np.exp(x[0])
    x[1:] = x[:-1]
    x /= 2
    return x, before


def integers_truncate(x):
    counts = np.zeros_like(np.arange(4))
    counts[0] = 5 * x[0]
    return counts


def helpers_that_write(x):
    matrix, sums = np.eye(4), np.zeros(3)
    np.fill_diagonal(matrix, x)
    matrix[np.triu_indices(4, 1)] = x[0] * data
    matrix[np.diag_indices_from(matrix)] += 1
    np.add.at(sums, [0, 0, 2, 1], x)
    sums.sort()
    return matrix, sums


def key_that_changes_later(x):
    key, values = np.array([0, 1]), np.zeros(4)
    values[key] = x[:2]
    picked = values[key]
    key[0] = 3
    return picked, values


def masks(x):
    out, large = np.zeros(6), data > x[0]
    out[large] = np.log(data[large] - x[0])
    out[~large] -= x[1]
    out[out < -1] = -1
    out[np.argmax(x)] = 7
    return out, np.exp(data[large]).sum(), len(data[large]), sum(data[large]), np.prod(data[large] * x[1])


def change_point(x):
    k = np.argmax(x) + 1
    rate = np.full(6, x[1])
    rate[:k] = x[0]
    return rate, data[:k].sum(), np.mean(data[k:] ** 2), data[-k:].sum(), data[:k] @ data[:k]


@pytest.mark.parametrize(
    "function",
    [
        recursion,
        rows,
        aliases,
        own_argument,
        integers_truncate,
        helpers_that_write,
        key_that_changes_later,
        masks,
        change_point,
    ],
)
def test_meaning_is_kept(function):
    assert_same(function)


@pytest.mark.parametrize("seed", range(40))
def test_random_writes_through_random_views(seed):
    choices = np.random.default_rng(seed).integers(1000, size=(12, 4)).tolist()
    moves = [
        np.transpose,
        np.flip,
        np.copy,
        lambda a: a[1:] if len(a) > 1 else a,
        lambda a: a[..., ::2],
        lambda a: a[[0]],
    ]

    def function(x):
        arrays = [np.ones((3, 4)), np.outer(data[:3], x)]
        for which, move, place, kind in choices:
            target = moves[move % len(moves)](arrays[which % len(arrays)])
            arrays.append(target)
            value = x[place % 4] if kind % 5 else float(place)
            if kind % 3 == 0:
                target += value
            elif kind % 3 == 1:
                target[place % len(target)] = value
            else:
                target[-1, 0] = value * arrays[0][0, 0]
        return tuple(arrays)

    assert_same(function, points=1)


def test_filling_an_array_takes_a_graph_of_linear_size():
    def fill(x):
        level = np.zeros(500)
        for t in range(1, 500):
            level[t] = np.tanh(x[0] + level[t - 1])
        return level

    assert sum(node.size for node in ancestry([assert_same(fill, points=1)])) < 10 * 500


def write_after_a_hidden_view(x):
    base = np.zeros((2, 2))
    view = np.rot90(base)
    base[0, 0] = x[0]
    return view


@pytest.mark.parametrize(
    "function, message",
    [
        (write_after_a_hidden_view, "made a view"),
        (lambda x: data[data > x[0]], "length depends on a parameter"),
        (lambda x: data[data > x[0]][0], "length depends on a parameter"),
        (lambda x: np.sum(data[data > x[0]] * data[data > x[1]]), "length depends on a parameter"),
        (lambda x: np.zeros(4, np.float32).fill(x[0]), "float32"),
    ],
    ids=source,
)
def test_refusal(function, message):
    assert_refused(function, message)
