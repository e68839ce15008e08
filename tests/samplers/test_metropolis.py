"""Proposals from mixtures, alone and composed. `invariance.py` states the false-alarm rate."""

import itertools

import laws
import numpy as np
import pytest
from invariance import FALSE_ALARM, assert_invariant, invariance

from sievewalk.adapt.base import Move
from sievewalk.graph import constant
from sievewalk.numerics.ellipsoid import Ellipsoid
from sievewalk.numerics.mixture import Mixture
from sievewalk.samplers.independence import Independent, Jump, LocalWalk, OneCoordinate, mixture_tuning
from sievewalk.samplers.metropolis import MetropolisHastings
from sievewalk.samplers.random_walk import Walk
from sievewalk.samplers.symmetry import Symmetry

LAW = laws.islands


def move_with(*proposals, dense=True, count=3, room=3, share=0.5):
    """The components are off in place, size and mass, and they overlap."""
    shapes = []
    for (_, mean, covariance), stretch in zip(laws.ISLANDS[:count], (1.5, 2, 0.7), strict=False):
        factor = stretch * np.linalg.cholesky(covariance)
        shapes.append(Ellipsoid(np.array([mean]) + 0.2, (factor if dense else factor.diagonal())[None]))
    mixture = Mixture(shapes, np.array([1.0, 4, 2])[:count], 5.0, count, 1.0, 0.08)
    walk = {"step size": [0.8], "factor": np.ones((1, 2)), "first share": [share]}
    return Move(MetropolisHastings(LAW.block(), *proposals), mixture_tuning(mixture, room) | walk)


@pytest.mark.parametrize(
    "proposal", [Independent(), Jump(), LocalWalk(), OneCoordinate()], ids=lambda each: each.name
)
@pytest.mark.parametrize(("dense", "count", "room"), [(True, 3, 3), (False, 3, 8), (True, 2, 8)])
def test_unequal_components(proposal, dense, count, room):
    assert_invariant(LAW, [move_with(proposal, dense=dense, count=count, room=room)])


def test_a_single_component_that_changes_sides():
    assert_invariant(LAW, [move_with(Independent(), count=1, room=8)])


@pytest.mark.parametrize("kind", [Independent, Jump, OneCoordinate])
def test_the_test_sees_a_missing_hastings_term(kind):
    class Careless(kind):
        def propose(self, *given):
            return super().propose(*given)[0], constant(0.0)

    assert invariance(LAW, [move_with(Careless())])[0] < FALSE_ALARM


PROPOSALS = [Independent(), Jump(), Walk()]


@pytest.fixture(scope="module")
def rates_alone():
    return {each.name: invariance(LAW, [move_with(each)])[2][0]["accepted"] for each in PROPOSALS}


@pytest.mark.parametrize(
    "proposals",
    [*itertools.combinations(PROPOSALS, 2), PROPOSALS, PROPOSALS[::-1]],
    ids=lambda proposals: ", ".join(each.name for each in proposals),
)
def test_each_of_several_proposals_gets_its_share_and_acts_as_it_does_alone(proposals, rates_alone):
    """The chains are independent, so by Hoeffding's bound each comparison fails by chance under once in a million."""
    (info,) = assert_invariant(LAW, [move_with(*proposals, share=0.4)])
    for number, each in enumerate(proposals):
        share = 0.6 / (len(proposals) - 1) if number else 0.4
        assert info[f"tried {each.name}"] == pytest.approx(share, abs=0.005)
        assert info[f"accepted {each.name}"] == pytest.approx(share * rates_alone[each.name], abs=0.015)


def test_swaps_of_signs_or_labels_need_not_be_symmetries_of_the_law():
    maps = np.array([[2, 1, 3], [-1, -2, -3], [1, -3, -2]])
    law = laws.normal
    assert_invariant(law, [Move(MetropolisHastings(law.block(), Symmetry(maps)), {})], moved=0.05)
