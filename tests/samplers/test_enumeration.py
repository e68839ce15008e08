"""Greedy enumeration against brute force. The ordinary kind is in `test_invariance.py`."""

import laws
import numpy as np
from scipy import stats

from sievewalk.adapt.base import Move
from sievewalk.samplers.enumeration import Enumeration
from sievewalk.target.block import Block


def climb(law, name, sweeps):
    """True draws by name, and the integer's values after greedy sweeps from them."""
    numbers, drawn = law.numbers(name), law.draw(np.random.default_rng(1), 500)
    start, sampler = (
        law.points(np.random.default_rng(1), 500),
        Enumeration(Block(law.target, numbers[:, None]), greedy=True),
    )
    end, _ = law.advance([Move(sampler, sampler.ranges)], start, np.random.default_rng(2), sweeps)
    assert np.array_equal(np.delete(start, numbers, 1), np.delete(end, numbers, 1))
    return drawn, np.round(end[:, numbers])


def test_each_label_takes_its_best_value():
    drawn, labels = climb(laws.mixture, "labels", 1)
    heights = np.log(drawn["shares"])[:, None] - (drawn["x"][..., None] - laws.CENTRES) ** 2 / 8
    assert np.array_equal(labels, heights.argmax(axis=2))


def test_a_window_never_goes_downhill_and_reaches_the_top():
    def height(total):
        return stats.poisson.logpmf(total, drawn["rate"]) + stats.binom.logpmf(drawn["hits"], total, 0.4)

    drawn, once = climb(laws.counts, "total", 1)
    assert np.all(height(once[:, 0]) >= height(drawn["total"]))
    best = np.nanargmax(height(np.arange(200)[:, None]), axis=0)
    assert np.array_equal(climb(laws.counts, "total", 60)[1][:, 0], best)
