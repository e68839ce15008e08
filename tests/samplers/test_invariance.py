"""Every step and move leaves the law unchanged, and does move. `invariance.py` states the false-alarm rate."""

import integer_laws
import laws
import numpy as np
import pytest
from invariance import FALSE_ALARM, assert_invariant, invariance
from scipy import stats

import sievewalk as sw
from sievewalk.adapt.base import Window
from sievewalk.inference.candidates import level_move
from sievewalk.samplers.collapsed import Collapsed, Refresh
from sievewalk.samplers.ensemble import Ensemble, OnGrid
from sievewalk.samplers.lattice import LatticeWalk
from sievewalk.samplers.pairs import Pairs
from sievewalk.samplers.split_hamiltonian import SplitHamiltonian
from sievewalk.samplers.tailored import Tailored
from sievewalk.steps.hamiltonian import hamiltonian_move
from sievewalk.steps.independence import fitted_move
from sievewalk.steps.slice import slice_move
from sievewalk.target.block import Block
from sievewalk.target.fields import FieldNormal, conditional_normal
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.non_centred import NonCentred

CONTINUOUS = ["skewed", "series", "funnel", "packed", "shaped", "disc", "two_modes"]


def assert_steps_invariant(name, *steps, **options):
    law = getattr(laws, name)
    return assert_invariant(law, law.moves(*steps), **options)


def everything(step, name):
    return step(tuple(getattr(laws, name).model.supports))


@pytest.mark.parametrize("name", [*CONTINUOUS, "counts"])
def test_slice(name):
    assert_steps_invariant(name, sw.Slice(*getattr(laws, name).model.supports))


@pytest.mark.parametrize("name", [*CONTINUOUS, "counts"])
def test_rejection_under_its_own_envelope(name):
    assert_steps_invariant(name, everything(sw.Reject, name), sweeps=3)


@pytest.mark.parametrize("name", [*CONTINUOUS, "counts"])
def test_random_walk(name):
    assert_steps_invariant(name, sw.RandomWalk(*getattr(laws, name).model.supports), sweeps=40)


@pytest.mark.parametrize("name", ["skewed", "series", "shaped", "disc"])
def test_hamiltonian(name):
    assert_steps_invariant(name, sw.HMC(), moved=0.2)


def test_hamiltonian_on_units_at_once():
    assert_steps_invariant("rows", sw.HMC("beta"), sw.HMC("mu", "Sigma"))


@pytest.mark.parametrize("name", ["skewed", "shaped", "disc", "two_modes"])
def test_fitted_independence(name):
    assert_steps_invariant(name, sw.Independence())


def test_fitted_independence_from_a_mixture():
    law = laws.skewed
    move, draws = fitted_move(law.block(), law.survey), law.pilots.reshape(4, 500, -1)
    move.after_window(Window(draws, draws, 0.0, None))
    assert move.tuning["components"] > 1
    assert_invariant(law, [move])


@pytest.mark.parametrize(
    ("name", "group", "width"), [("funnel", "theta", 1), ("rows", "beta", 2), ("two_modes", "x", 1)]
)
def test_tailored(name, group, width):
    law = getattr(laws, name)
    normal = conditional_normal(Block(law.target, law.numbers(group).reshape(-1, width)))
    assert_invariant(law, [level_move(normal, law.survey)])


@pytest.mark.parametrize("name", ["series", "two_modes", "normal", "skewed"])
def test_split_hamiltonian_whether_or_not_the_normal_fits(name):
    law = getattr(laws, name)
    assert_invariant(law, [level_move(FieldNormal(law.block()), law.survey)])


@pytest.mark.parametrize("name", ["funnel", "packed", "rows", "latent_series"])
def test_a_level_and_the_hyperparameters_that_carry_it(name):
    law = getattr(laws, name)
    hierarchy = Hierarchy(law.target, law.numbers())
    hierarchy = hierarchy.field or hierarchy
    (level,) = hierarchy.levels
    (normal,) = level.normals
    own = level_move(normal, law.survey)
    assert isinstance(own.sampler, SplitHamiltonian if name == "latent_series" else Tailored)
    assert_invariant(law, [own, fitted_move(NonCentred(hierarchy.above(level), [normal]), law.survey)])


@pytest.mark.parametrize(
    "kind", [sw.RandomWalk().move, hamiltonian_move, slice_move], ids=["walk", "HMC", "slice"]
)
@pytest.mark.parametrize("name", ["funnel", "packed", "rows"])
def test_interwoven(name, kind):
    law = getattr(laws, name)
    blocks = Hierarchy(law.target, law.numbers()).non_centred(law.survey.modes[0].centre, law.numbers())
    assert blocks
    assert_invariant(law, [kind(block, law.survey) for block in blocks])


def test_slices_of_several_scales_in_turn_with_their_group_non_centred():
    law = laws.two_scales
    (block,) = Hierarchy(law.target, law.numbers()).non_centred(law.survey.modes[0].centre, law.numbers())
    assert block.sequential and block.names == ["a", "b"]
    assert_invariant(law, [slice_move(block, law.survey)])
    assert_invariant(law, [*law.moves(sw.Slice("theta")), slice_move(block, law.survey)], sweeps=3)


@pytest.mark.parametrize(
    "options",
    [
        {"covariance": "identity", "scale": 0.7},
        {"covariance": "laplace"},
        {"covariance": "identity", "scale": 0.7, "boundary": "truncate"},
        {"covariance": "laplace", "boundary": "truncate"},
        {"covariance": 0.3 * np.eye(4) + 0.7, "scale": 1, "boundary": "truncate"},
        {"boundary": "truncate"},
    ],
)
def test_random_walk_against_bounds(options):
    assert_steps_invariant("bounded", sw.RandomWalk(**options), sweeps=30)


@pytest.mark.parametrize(
    "bound", [{}, {"M": 1e-200}, {"M": 0.3}, {"M": 8}, {"log_M": lambda rate: np.log(rate)}]
)
def test_rejection_is_valid_whatever_the_bound(bound):
    assert_steps_invariant("skewed", sw.Reject("x", proposal=stats.laplace(1, 0.7), **bound))


@pytest.mark.parametrize("rejecting", [True, False], ids=["rejection", "independence"])
@pytest.mark.parametrize(
    ("name", "parameter", "proposal"),
    [
        ("skewed", "rate", stats.norm(2, 3)),
        ("skewed", "rate", stats.uniform(1, 2)),
        ("skewed", "x", lambda rate, share: stats.t(4, share, rate**-0.5)),
        ("series", "x", stats.logistic()),
        ("normal", "x", stats.multivariate_t(np.full(3, 0.3), laws.COVARIANCE, df=4)),
        ("shaped", "shares", stats.dirichlet([1, 2, 2])),
        ("shaped", "Sigma", stats.invwishart(4, np.eye(2))),
        ("counts", "total", stats.nbinom(2, 0.25)),
    ],
)
def test_given_proposals(rejecting, name, parameter, proposal):
    law = getattr(laws, name)
    step = (sw.Reject if rejecting else sw.Independence)(parameter, proposal=proposal)
    assert_invariant(law, law.moves(step), sweeps=3 if rejecting else 12)


def test_enumeration_of_a_range_and_of_a_window():
    assert_steps_invariant("counts", sw.Gibbs("hits"), sw.Gibbs("total"), sw.Slice("rate"), sweeps=3)


def test_enumeration_of_a_window_that_spans_a_long_range():
    assert_steps_invariant("far_apart", sw.Gibbs("n"), sweeps=4)


def test_enumeration_of_labels():
    assert_steps_invariant("mixture", sw.Gibbs("labels"), sw.Slice("x", "shares"), sweeps=3)


@pytest.mark.parametrize(
    ("name", "samplers"),
    [
        ("selection", [Refresh, Collapsed, Collapsed]),
        ("nested", [Refresh, Collapsed]),
        ("sparse_means", [Refresh, Collapsed, Collapsed]),
    ],
)
def test_indicators_with_their_coefficients_integrated_out(name, samplers):
    law = getattr(integer_laws, name)
    moves = law.default_moves()
    assert [type(move.sampler) for move in moves] == samplers
    assert_invariant(law, moves, sweeps=4, moved=0.05)


@pytest.mark.parametrize("name", ["many_normal", "many_logistic"])
def test_many_indicators_under_a_surrogate(name):
    law = getattr(integer_laws, name)
    refresh, _, pairs, walk = law.default_moves()
    assert isinstance(pairs.sampler, Pairs)
    accepted = assert_invariant(law, [refresh, pairs, walk], sweeps=2, moved=0.05)[1]["accepted"]
    assert (accepted > 0.999) == (name == "many_normal")


@pytest.mark.parametrize("name", ["total_and_parts", "table", "rows_with_totals"])
def test_integers_tied_by_sums(name):
    law = getattr(integer_laws, name)
    (move,) = law.default_moves()
    assert isinstance(move.sampler, LatticeWalk)
    assert_invariant(law, [move], sweeps=2, moved=0.2)


def multiply(rng, rate):
    new = rate * rng.lognormal(0, 0.8)
    return new, np.log(new / rate)


def both(rng, share, x):
    new = rng.beta(2, 2)
    return (new, x + rng.normal()), stats.beta.logpdf(share, 2, 2) - stats.beta.logpdf(new, 2, 2)


def test_own_proposals():
    assert_steps_invariant("skewed", sw.Metropolis("rate", multiply), sw.Metropolis(("share", "x"), both))


def test_own_proposals_that_leave_the_support():
    steps = [
        sw.Metropolis("rate", lambda rng, rate: (rate + rng.normal(0, 5), 0)),
        sw.Metropolis("total", lambda rng, total: (total + rng.integers(-3, 4), 0)),
        sw.Metropolis("hits", lambda rng, hits: (hits + rng.choice([-1, 1]), 0)),
    ]
    assert_steps_invariant("counts", *steps)


def test_own_proposal_on_a_simplex():
    def propose(rng, shares):
        new = rng.dirichlet(1 + 10 * shares)
        return new, stats.dirichlet.logpdf(shares, 1 + 10 * new) - stats.dirichlet.logpdf(
            new, 1 + 10 * shares
        )

    assert_steps_invariant("shaped", sw.Metropolis("shares", propose))


def draw_x(rng, rate, share):
    return rng.normal(share, rate**-0.5)


def test_each_move_sees_what_the_one_before_it_drew():
    steps = [sw.RandomWalk("rate"), sw.Gibbs("x", draw_x), sw.Slice("share"), sw.HMC("x", "rate")]
    assert_steps_invariant("skewed", *steps)


@pytest.mark.parametrize(
    "step",
    [
        sw.Slice("rate"),
        sw.Reject("rate"),
        sw.Reject("share", proposal=stats.uniform(), M=0.5),
        sw.RandomWalk(boundary="truncate"),
        sw.Independence(),
        sw.Gibbs("x", draw_x),
        sw.Metropolis("rate", laws.in_python(multiply)),
    ],
    ids=repr,
)
def test_a_kernel_that_runs_in_python(step):
    assert not laws.untraceable.model.compiled
    assert_steps_invariant("untraceable", step, sweeps=3, moved=0.2)


@pytest.mark.parametrize(
    "step",
    [
        sw.Metropolis("rate", lambda rng, rate: (multiply(rng, rate)[0], 0)),
        sw.Gibbs("x", lambda rng, rate, share: rng.normal(share, 1.1 * rate**-0.5)),
        sw.Gibbs("x", lambda rng, rate: rng.normal(0.4, np.sqrt(0.04 + 1 / rate))),
    ],
    ids=["no Hastings term", "a tenth too wide", "the right marginal only"],
)
def test_the_test_sees_a_wrong_move(step):
    assert invariance(laws.skewed, laws.skewed.moves(step))[0] < FALSE_ALARM


def test_hyperparameters_with_their_group_summed_over_a_grid():
    law = laws.funnel
    hierarchy = Hierarchy(law.target, law.numbers())
    (block,) = hierarchy.non_centred(law.survey.modes[0].centre, hierarchy.levels[0].numbers)
    move = fitted_move(OnGrid(hierarchy.top, block.normals[0]), law.survey)
    move.sampler = Ensemble(move.sampler)
    assert_invariant(law, [move], sweeps=3)
