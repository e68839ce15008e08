"""The user's functions, objects and data are reached, and left as they were."""

import abc
import collections
import copy
import dataclasses
import functools
import itertools
import logging
import math
import random
import sys
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from math import exp
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy import array
from scipy import interpolate, stats
from tracing import assert_refused, assert_same, source

from sievewalk.graph import variable
from sievewalk.graph.random import Stream
from sievewalk.graph.values import evaluate
from sievewalk.trace import record

rng = np.random.default_rng(1)
y = rng.normal(size=8)
frame = pd.DataFrame({"a": y, "b": y**2, "gap": np.where(y > 0.5, np.nan, y)}, index=np.arange(8)[::-1])
settings = {"priors": [stats.norm(0, 2), stats.cauchy()], "data": (y, 2), "link": exp}
table = np.array([(1.0, 2), (3.0, 4)], dtype=[("value", float), ("count", int)])
log = logging.getLogger(__name__)


class Base(abc.ABC):
    scale = np.array([1.0, 2.0])

    @abc.abstractmethod
    def mean(self, x): ...

    def __call__(self, x):
        return self.mean(x) * self.scale[int(x[0] > 0)]


@dataclasses.dataclass(frozen=True, slots=True)
class Line(Base):
    data: np.ndarray

    @property
    def centred(self):
        return self.data - self.data.mean()

    @staticmethod
    def link(value):
        return math.exp(value)

    def mean(self, x):
        return self.link(x[0]) + array([x[1], 1])[0] * self.centred


class Doubled(Line):
    def mean(self, x):
        return 2 * super().mean(x) + dataclasses.replace(self, data=self.data * x[2]).centred


class Pair(NamedTuple):
    first: float
    second: float


class Scratch:
    """Stores its parameters and reuses a buffer, but reads nothing that an earlier call wrote."""

    def __init__(self):
        self.values, self.buffer = {}, np.zeros(8)

    def __call__(self, x):
        self.values["a"], self.slope = x[0], x[1]
        self.buffer[:] = y * self.slope
        return self.buffer.sum() + self.values["a"]


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return math.sin(function(*args, **kwargs))

    return wrapper


@decorated
def with_defaults(x, data=y, *, link=math.tanh):
    return link(x[0]) + data[np.argmax(x)]


@functools.cache
def cached(k):
    return np.arange(k)


def imports_inside(x):
    import scipy.special
    from numpy import array

    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        log.debug("at %s", x)
        return scipy.special.gammaln(array([x[0], 2]))


def test_a_module_without_source():
    module = types.ModuleType("helpers")
    exec("import math\ndef link(value): return math.exp(value)", vars(module))
    assert_same(eval("lambda x: helpers.link(x[0])", {"helpers": module}))
    assert module.math is math


@pytest.mark.parametrize(
    "function",
    [
        Line(y),
        Doubled(y).mean,
        with_defaults,
        functools.partial(with_defaults, data=2 * y, link=exp),
        imports_inside,
        Scratch(),
        lambda x: sum(prior.logpdf(each) for prior, each in zip(settings["priors"], x, strict=False)),
        lambda x: settings["link"](x[0]) * settings["data"][0] + table["value"][np.argmax(x[:2])],
        lambda x: Pair(*x[:2]).second + cached(4) @ copy.deepcopy(x) + functools.reduce(max, x),
        lambda x: interpolate.CubicSpline(np.arange(8), y)(0.5) * x + np.linalg.eigvalsh(np.eye(4)),
        lambda x: x * np.random.default_rng(1).normal(size=4),
    ],
    ids=source,
)
def test_python_as_people_write_it(function):
    assert_same(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (
            frame.a * x[0] - frame["b"],
            x[0] / frame.a,
            np.exp(x[0] * frame.a).values,
            frame.a.mul(x[0]),
        ),
        lambda x: (
            frame[["a", "b"]] @ x[:2],
            frame[["a", "b"]].dot(x[:2]),
            frame[["a", "b"]].to_numpy() @ x[:2],
        ),
        lambda x: (
            (frame.gap * x[0]).sum(),
            np.mean(frame.gap * x[0]),
            np.sum((frame.gap * x[0]).to_numpy()),
        ),
        lambda x: (np.log(frame.a + x[0]).sum(), (frame.a + np.log(x[0])).sum(), sum(np.log(frame.a + x[0]))),
        lambda x: (
            (frame.a * x[0])[0],
            (frame.a * x[0]).iloc[0],
            (frame.a * x[0])[frame.b > 1],
            (frame.a * x[0]).std(),
        ),
        lambda x: (
            (kept := (frame.gap * x[0])[frame.b > -(x[1] ** 2)]).sum(),
            np.mean(2 * kept),
            np.log(kept).sum(),
            sum(kept),
            kept @ kept,
            stats.norm.logpdf(kept).sum(),
        ),
        lambda x: ((frame * x[:3]).sum(axis=1), (frame * x[0]).sum().sum(), (frame * x[0])["b"], len(frame)),
        lambda x: (
            frame.assign(r=frame.a - x[0], s=lambda f: f.r**2).s.clip(0, 1),
            pd.Series(x, list("abcd")).c,
        ),
        lambda x: (x[(frame.a > 0).astype(int)], stats.norm.logpdf(frame.a, x[0] * frame.b).sum()),
        lambda x: (
            sum(row.a * x[0] for row in frame.itertuples()) + sum(r["b"] * x[1] for _, r in frame.iterrows())
        ),
        lambda x: sum(((part.a - x[int(key)]) ** 2).sum() for key, part in frame.groupby(frame.a > 0)),
    ],
    ids=source,
)
def test_pandas(function):
    assert_same(function)


def test_pandas_alignment_and_writing_are_refused():
    def writes(x):
        frame["mean"] = x[0]
        return frame.sum().sum()

    assert_refused(lambda x: frame.a * x[0] + frame.b.sort_index(), "labels differ")
    assert_refused(writes, "DataFrame is used whole")
    assert_refused(lambda x: frame.a.apply(lambda value: value * x[0]).sum(), "uses the parameters")
    assert list(frame) == ["a", "b", "gap"]


def test_the_users_objects_are_left_alone():
    scratch = Scratch()
    record(scratch, variable((4,)))
    assert vars(scratch).keys() == {"values", "buffer"} and not scratch.values and not scratch.buffer.any()


calls = 0


def counts_in_a_global(x):
    global calls
    calls += 1
    return x[0]


def stateful_functions():
    history, total, memory, ticks = [], np.zeros(1), {}, itertools.count()

    def accumulates(x):
        total[0] += x[0]
        return total[0]

    buffer = np.zeros(3)
    tail = buffer[1:]

    def reads_through_another_view(x):
        buffer[:] = x[0]
        return tail[0]

    def remembers(x):
        last = memory.get("last", 0.0)
        memory["last"] = x[0]
        return last

    return [
        counts_in_a_global,
        accumulates,
        remembers,
        reads_through_another_view,
        lambda x: history.append(x[0]) or x[0],
        lambda x: next(ticks) * x[0],
        lambda x: x[0] + rng.normal(),
        lambda x: x[0] + np.random.normal(),  # noqa: NPY002
        lambda x: x[0] + np.random.default_rng().normal(),
        lambda x: x[0] + random.random(),
        lambda x: x[0] + stats.norm.rvs(),
        lambda x: x[0] + frame.a.sample(1).sum(),
    ]


@pytest.mark.parametrize("function", stateful_functions(), ids=source)
def test_state_and_random_numbers_are_not_frozen(function):
    assert not assert_refused(function, "test_substitution.py").repeatable
    assert calls == 0


def test_other_libraries_never_see_a_traced_value():
    queue = collections.deque()
    assert_refused(lambda x: queue.append(x[0]), "append cannot be compiled")
    assert_refused(lambda x: x[0] + time.time(), "time.time cannot be compiled")
    assert not queue


def test_each_branch_starts_from_the_same_stream():
    words, x = [variable((), int) for _ in range(4)], variable()
    stream = Stream(words)
    drawn = record(lambda rng, x: rng.random() if x > 0 else rng.random() + rng.random(), stream, x)
    first, second = (each := Stream(words)).uniform(), each.uniform()
    for at, expected, advanced in (1, first, 1), (-1, first + second, 2):
        values = evaluate(
            [drawn, expected, stream.words[3]], {x: at} | dict(zip(words, (5, 6, 7, 0), strict=True))
        )
        assert values[0] == values[1] and values[2] == advanced


def test_threads_trace_apart():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(
                pool.map(
                    assert_same,
                    [lambda x, k=k: x[k] if x[k] > 0 or x[0] > 1 else -x[0] for k in range(4)] * 5,
                )
            )
    finally:
        sys.setswitchinterval(interval)
