"""Seeds, threads, options and plots, for each way of drawing."""

import functools
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import sievewalk as sw
from sievewalk.exact import blocks

KINDS = ["strips", "integers", "boxes", "proposal"]


def normal(x):
    return -np.sum(x * x) / 2


@functools.cache
def sampler_of(kind):
    if kind == "proposal":
        return sw.RejectionSampler(normal, proposal=stats.laplace())
    return sw.RejectionSampler(
        normal, {"strips": sw.Real(), "integers": sw.Integer(-9, 9), "boxes": sw.Real(2)}[kind]
    )


@pytest.mark.parametrize("kind", KINDS)
def test_draws_depend_on_the_seed_alone(kind):
    sampler = sampler_of(kind)
    block = sampler._source.block
    one, three, other = (
        sampler.rvs(2 * block + 5, rng=rng, threads=n) for rng, n in [(1, 1), (1, 3), (2, 3)]
    )
    assert np.array_equal(one, three) and not np.array_equal(one, other)
    first, second = one[:block].ravel(), one[block : 2 * block].ravel()
    assert abs(np.corrcoef(first, second)[0, 1]) < 4.5 / np.sqrt(block)
    assert kind == "integers" or len(np.unique(one)) == one.size


@pytest.mark.parametrize("kind", KINDS)
def test_one_sampler_serves_many_threads(kind):
    def draw(seed):
        return sampler_of(kind).rvs(3000, rng=seed)

    expected = [draw(seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(draw, range(40))), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickled_sampler_gives_the_same_draws(kind):
    sampler = sampler_of(kind)
    assert np.array_equal(pickle.loads(pickle.dumps(sampler)).rvs(500, rng=1), sampler.rvs(500, rng=1))


@pytest.mark.parametrize("kind", KINDS)
def test_sizes(kind):
    sampler = sampler_of(kind)
    assert [sampler.rvs(size).shape for size in (0, 1)] == [(size, *sampler.support.shape) for size in (0, 1)]


def test_kinds_of_seed():
    draw, generator = functools.partial(sampler_of("strips").rvs, 5), np.random.default_rng(1)
    assert np.array_equal(draw(rng=7), draw(rng=np.random.SeedSequence(7)))
    assert np.array_equal(draw(rng=7), draw(rng=np.int64(7)))
    assert np.array_equal(draw(rng=generator), draw(rng=np.random.default_rng(1)))
    seeds = [generator, generator, None, None, 7, *np.random.SeedSequence(7).spawn(2)]
    assert len({draw(rng=seed)[0] for seed in seeds}) == len(seeds)


def test_first_draws_of_neighbouring_seeds_are_independent():
    firsts = [sampler_of("strips").rvs(1, rng=seed)[0] for seed in range(5000)]
    assert stats.kstest(firsts, stats.norm.cdf).pvalue > 1e-5


def test_interrupt_stops_the_other_threads():
    class Endless(blocks.Candidates):
        block, patience, started = 1, np.inf, threading.Event()

        def batch(self, count, streams):
            if streams.key.startswith(b"1/0/"):
                self.started.wait(5)
                raise KeyboardInterrupt
            self.started.set()
            return np.zeros(1), np.zeros(1, bool)

    with pytest.raises(KeyboardInterrupt):
        blocks.fill(Endless(), np.empty(100), 1, 2)


def test_data_are_read_once():
    centre = np.zeros(1)
    sampler = sw.RejectionSampler(lambda x: -np.sum((x - centre) ** 2))
    before = sampler.rvs(100_000, rng=1)
    centre += 5
    assert np.array_equal(sampler.rvs(100_000, rng=1), before)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"M": 2}, "needs a proposal"),
        ({"proposal": stats.norm(), "M": 2, "log_M": 1}, "not both"),
        ({"proposal": stats.norm(), "M": -1}, "positive finite"),
        ({"proposal": stats.norm(), "log_M": np.nan}, "finite number"),
        ({"proposal": "normal"}, "SciPy distribution"),
        ({"proposal": stats.poisson(3)}, "continuous"),
        ({"proposal": stats.norm(), "support": sw.Integer(0, 3)}, "discrete"),
        ({"proposal": stats.norm(0, -1)}, "cannot make draws"),
        ({"proposal": stats.multivariate_normal([0, 0])}, "cannot make draws"),
        ({"proposal": stats.norm([0, 0, 0]), "support": sw.Real(2)}, "cannot make draws"),
        ({"support": (0, 1)}, "needs a support"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sw.ModelError, match=message):
        sw.RejectionSampler(normal, **options)


def test_kernel_of_two_values_is_sent_to_sample_exact():
    with pytest.raises(sw.ModelError, match=r"one value.*sample_exact"):
        sw.RejectionSampler(lambda a, b: -a * a - b * b)


def test_display_gives_the_proof_the_bracket_and_the_rate():
    sampler = sw.RejectionSampler(normal)
    sampler.rvs(1000, rng=1)
    low, high = map(
        float, re.search(r"boxes, proved\s+log_normalizer: (\S+) to (\S+)", repr(sampler)).groups()
    )
    assert low <= sampler.log_normalizer[0] < sampler.log_normalizer[1] <= high < low + 1e-3
    assert "over 1,000 draws" in repr(sampler)
    assert "log_M = -4" in repr(sw.RejectionSampler(lambda x: normal(x) - 5000, proposal=stats.laplace()))


@pytest.mark.parametrize("options", [{"size": -1}, {"size": 2.5}, {"threads": 0}, {"rng": -1}, {"rng": "a"}])
def test_bad_calls(options):
    with pytest.raises(sw.ModelError, match=next(iter(options))):
        sampler_of("strips").rvs(**{"size": 3, **options})


@pytest.mark.parametrize("kind", ["strips", "integers", "proposal"])
def test_plot_shows_the_density_under_its_envelope(kind):
    figure = sampler_of(kind).plot()
    kernel, envelope = figure.axes[0].lines
    assert np.allclose(kernel.get_ydata(), stats.norm.pdf(kernel.get_xdata()), rtol=0.02)
    assert (envelope.get_ydata() >= kernel.get_ydata() * (1 - 1e-9)).all() and figure.png().startswith(
        b"\x89PNG"
    )


def test_plot_shows_a_spike_and_a_light_remote_mode():
    def kernel(x):
        return np.logaddexp(np.logaddexp(normal(x), normal(x - 30) - 4), normal((x - 1.2345) / 1e-5) + 9)

    places, heights = sw.RejectionSampler(kernel).plot().axes[0].lines[0].get_data()
    assert abs(places[heights.argmax()] - 1.2345) < 1e-4 and places.max() > 31


def test_plot_of_a_vector_has_a_panel_for_each_pair():
    assert len(sampler_of("boxes").plot(1000).axes) == 3
