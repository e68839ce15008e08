"""A loop that does not end neither hangs nor cuts off mass in silence."""

import numpy as np
import pytest

import sievewalk as sw


def geometric_sum(rate):
    total, term = 0, 1.0
    while abs(term) > 1e-12:
        total, term = total + term, term * min(abs(rate), 1)
    return total


def in_a_scan(rate):
    return sw.scan(lambda total, weight: (total + weight * geometric_sum(rate), None), 0.0, np.ones(2) / 2)[0]


def model(centre, total=geometric_sum):
    return sw.Model(lambda rate: -(((rate - centre) / 0.05) ** 2) / 2 + 1e-9 * total(rate), rate=sw.Real())


def test_a_loop_that_is_endless_only_where_there_is_no_mass_does_no_harm():
    draws = sw.sample(model(0.3), rng=1)["rate"]
    # At 4,000 effective draws these are over six standard errors, for false alarms in under 1e-8 of seeds.
    assert abs(draws.mean() - 0.3) < 0.005 and abs(draws.std() - 0.05) < 0.004


@pytest.mark.parametrize("total", [geometric_sum, in_a_scan])
def test_a_loop_that_is_endless_where_there_is_mass_is_named(total):
    message = "line 11, in geometric_sum: the loop has not ended after 10,000 turns at rate="
    with pytest.raises(sw.ModelError, match=message):
        model(1, total).log_density(rate=2)
    with pytest.raises(sw.ModelError, match=message):
        sw.sample(model(1, total), rng=1)


def test_a_loop_that_never_ends_is_named():
    with pytest.raises(sw.ModelError, match="has not ended"):
        sw.sample(sw.Model(lambda x: -geometric_sum(1 + x * x), x=sw.Real()), rng=1)
