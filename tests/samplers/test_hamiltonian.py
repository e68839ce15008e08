"""Low-rank metrics and refined paths leave the law unchanged. `invariance.py` states the false-alarm rate."""

from dataclasses import replace

import laws
import numpy as np
import pytest
from invariance import FALSE_ALARM, assert_invariant, invariance

from sievewalk.adapt.base import Move
from sievewalk.graph import constant
from sievewalk.numerics.metric import Metric
from sievewalk.samplers import hamiltonian
from sievewalk.target.block import Block

# Step sizes that are far too coarse for most of each law.
COARSE = [("neck", 3.0), ("banana", 0.4)]


def move_with(block, size, steps, metric=None, **options):
    sampler, zeros = hamiltonian.Hamiltonian(block, **options), np.zeros(block.numbers.shape)
    path = {"step size": np.full(block.units, size), "steps": np.full(block.units, steps)}
    metric_tuning = sampler.metric_tuning(metric or Metric.diagonal(zeros + 1))
    return Move(sampler, path | metric_tuning | {"centre": zeros, "axis": zeros})


def random_metric(block, rank):
    rng, (units, width) = np.random.default_rng(rank), block.numbers.shape
    directions = np.linalg.qr(rng.normal(size=(units, width, width)))[0][:, :rank]
    return Metric(rng.uniform(0.7, 1.4, (units, width)), directions, 4 ** rng.uniform(-1, 1, (units, rank)))


@pytest.mark.parametrize(
    ("name", "sequential", "rank"),
    [
        *(("series", False, rank) for rank in (1, 8, 9, 12)),
        *(("three_series", sequential, rank) for sequential in (False, True) for rank in (3, 11)),
    ],
)
def test_a_metric_of_any_rank_that_does_not_fit(name, sequential, rank):
    law = getattr(laws, name)
    block = Block(law.target, law.numbers().reshape(-1, 12), sequential=sequential)
    (info,) = assert_invariant(law, [move_with(block, 0.45, 4, random_metric(block, rank))])
    assert np.all(info["accepted"] < 0.95)


def test_every_direction_of_the_metric_is_used():
    """With the law's own covariance, a quarter turn of small steps forgets the start. The longest axis comes last."""
    law, lags = laws.series, abs(np.subtract.outer(*[np.arange(12)] * 2))
    variances, vectors = np.linalg.eigh(0.7**lags / 0.51)
    move = move_with(law.block(), np.pi / 100, 50, Metric(np.ones((1, 12)), vectors.T[None], variances[None]))
    rng = np.random.default_rng(1)
    first, second = law.points(rng, 100), law.points(rng, 100)
    ends = [law.advance([move], each, np.random.default_rng(2), 1)[0] for each in (first, second)]
    assert np.median(abs(ends[0] - ends[1]).max(axis=1)) < 1e-3


@pytest.mark.parametrize(("name", "size"), COARSE)
def test_paths_that_are_refined_once_twice_and_three_times(name, size):
    law, rng = getattr(laws, name), np.random.default_rng(2)
    move = move_with(law.block(), size, 3)
    stepper = law.stepper([move])
    infos = [stepper.sweep.info(state[None], 1)[0] for state in stepper.states(law.points(rng, 4000), rng, 1)]
    taken = [info["extra steps"][0] for info in infos if info["accepted"][0]]
    counts = [taken.count(2 * (3**level - 1)) for level in (1, 2, 3)]
    assert min(counts) > 0.02 * len(infos), counts
    assert_invariant(law, [move])


@pytest.mark.parametrize(("name", "size"), COARSE)
def test_the_test_sees_refinement_without_the_way_back(name, size, monkeypatch):
    law, refine = replace(getattr(laws, name), chains=160_000), hamiltonian._refine
    monkeypatch.setattr(
        hamiltonian, "_refine", lambda *given: refine(*given)._replace(reversible=constant(True))
    )
    assert invariance(law, [move_with(law.block(), size, 3)])[0] < FALSE_ALARM


def test_refinement_under_a_low_rank_metric_and_beside_another_move():
    law = laws.funnel
    block = law.block("theta", "tau")
    moves = [move_with(block, 0.8, 3, random_metric(block, 10)), move_with(law.block("mu"), 0.8, 2)]
    assert all(info["refined"] > 0.2 for info in assert_invariant(law, moves))


def test_paths_that_diverge_and_are_not_refined():
    law = laws.neck
    (info,) = assert_invariant(law, [move_with(law.block(), 1.0, 3, refines=False)])
    assert info["divergent"] > 0.1 and info["refined"] == 0


@pytest.mark.parametrize(
    ("name", "size", "refined"), [("disc", 0.3, 0), ("hollow", 0.5, 0.005), ("hollow", 2.2, 0.2)]
)
def test_paths_that_end_at_zero_density_or_cross_nan(name, size, refined):
    law = getattr(laws, name)
    (info,) = assert_invariant(law, [move_with(law.block(), size, 3)])
    assert info["outside"] > 0.005 and info["refined"] >= refined
