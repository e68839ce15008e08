"""Normal approximations against conditionals that are known."""

import numpy as np
import pytest

import sievewalk as sw
from sievewalk.graph import constant
from sievewalk.graph.values import evaluate
from sievewalk.target.block import Block
from sievewalk.target.fields import conditional_normal
from sievewalk.target.non_centred import NonCentred
from sievewalk.target.normals import PriorNormal
from sievewalk.target.target import Target

Y = np.array([3.0, -1, 0.5, 2, 7])


def packed_kernel(v):
    theta, mu, log_tau = v[:5], v[5], v[6]
    return -np.sum((Y - theta) ** 2 + ((theta - mu) / np.exp(log_tau)) ** 2) / 2 - np.sum(
        v**2 * (np.arange(7) > 4)
    )


@pytest.fixture(scope="module")
def group():
    return Block(Target(sw.Model(packed_kernel, v=sw.Real(7)).snapshot()), np.arange(5)[:, None])


POINT = np.array([0.3, 1, -2, 4, 0, 1.5, np.log(2)])


def test_the_approximation_of_a_normal_conditional_is_exact_from_any_reference(group):
    normal = conditional_normal(group)
    given = dict.fromkeys(normal.variables.values(), np.full((5, 1), 40.0))
    (standard,) = evaluate(normal.standardise({"v": constant(POINT)}), given)
    assert standard == pytest.approx((POINT[:5] - (Y + 1.5 / 4) / 1.25) * np.sqrt(1.25))


def test_a_non_centred_move_changes_the_density_by_its_jacobian_alone(group):
    """Some entries of the last term belong to no member, and must still be counted."""
    target = group.target
    ties = [factor for factor in group.factors if len(target.involved[factor]) == 7][:1]
    block, here = NonCentred(np.array([5, 6]), [PriorNormal(group, ties)]), {"v": constant(POINT)}
    there = block.write(here, constant(np.array([[-1, np.log(6)]])))
    new = there["v"].value
    assert new[:5] == pytest.approx(-1 + 3 * (POINT[:5] - 1.5))
    change = (block.log_density(there) - block.log_density(here)).value
    assert change == pytest.approx(packed_kernel(new) - packed_kernel(POINT) + 5 * np.log(3))
