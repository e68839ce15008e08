"""The mixture's density, its draws and its compiled proposals, each against SciPy's t distributions."""

import numpy as np
import pytest
from scipy import special, stats

import sievewalk as sw
from sievewalk.graph import constant, variable
from sievewalk.graph.random import Stream
from sievewalk.native.program import Program
from sievewalk.numerics.ellipsoid import Ellipsoid
from sievewalk.numerics.mixture import Mixture
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.independence import Independent, Jump, mixture_tuning
from sievewalk.target.block import Block
from sievewalk.target.target import Target

FALSE_ALARM = 1e-6  # for each of under 100 p-values
SHAPES = pytest.mark.parametrize(
    ("count", "width", "dense"), [(1, 1, False), (1, 4, True), (3, 2, False), (4, 3, True)]
)


def random_mixture(rng, count, width, dense):
    sds = np.exp(rng.normal(size=(count, 1, width)))
    factors = (
        sds[..., None] * (np.tril(rng.normal(size=(count, 1, width, width)), -1) + np.eye(width))
        if dense
        else sds
    )
    shapes = [Ellipsoid(3 * rng.normal(size=(1, width)), factor) for factor in factors]
    return Mixture(shapes, rng.gamma(1, size=count), 6.0, count, 1.0, 0.08)


def ts(mixture):
    """The weight, centre, shape matrix and degrees of freedom of each."""
    for weight, each in zip(mixture.weights, mixture.components, strict=True):
        factor = each.factor[0] if each.is_dense else np.diag(each.factor[0])
        for share, degrees in zip(
            (1 - mixture.defensive_share, mixture.defensive_share), mixture.both_degrees, strict=True
        ):
            yield weight * share, each.centre[0], factor @ factor.T, degrees


def log_density(mixture, points):
    logs = [np.log(weight) + stats.multivariate_t.logpdf(points, *t) for weight, *t in ts(mixture)]
    return special.logsumexp(logs, axis=0)


def assert_drawn_from(mixture, points, rng):
    """Any projection of a multivariate t is a t. Counts in the tails show the defensive part."""
    for axis in rng.normal(size=(3, mixture.width)):
        ranks = sum(
            weight * stats.t.cdf(points @ axis, degrees, centre @ axis, np.sqrt(axis @ shape @ axis))
            for weight, centre, shape, degrees in ts(mixture)
        )
        assert stats.kstest(ranks, "uniform").pvalue > FALSE_ALARM
        assert stats.binomtest(int(np.sum(abs(ranks - 0.5) > 0.499)), len(ranks), 0.002).pvalue > FALSE_ALARM


@SHAPES
def test_density_and_draws(count, width, dense):
    rng = np.random.default_rng(count + width)
    mixture = random_mixture(rng, count, width, dense)
    draws = mixture.draw(rng, 40_000)
    assert mixture.weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(mixture.log_density(draws), log_density(mixture, draws[:, 0]), atol=1e-8)
    assert_drawn_from(mixture, draws[:, 0], rng)


@SHAPES
@pytest.mark.parametrize("proposal", [Independent(), Jump()], ids=lambda each: each.name)
def test_a_compiled_proposal_keeps_the_mixture_and_knows_its_density(proposal, count, width, dense):
    rng = np.random.default_rng(count + width)
    mixture = random_mixture(rng, count, width, dense)
    target = Target(sw.Model(lambda x: -x @ x, x=sw.Real(width)).snapshot())
    point, words = variable((width,)), variable((4,), int)
    chain = Chain(target, {"x": point}, Stream(tuple(words)), constant(0))
    tuning = {name: constant(each) for name, each in mixture_tuning(mixture, 6).items()}
    outputs = proposal.propose(chain, Block(target, np.arange(width)[None]), tuning)
    old = mixture.draw(rng, 40_000)[:, 0]
    new, log_hastings = Program([point, words], outputs)(old, rng.integers(-(2**63), 2**63, (len(old), 4)))
    expected = log_density(mixture, old) - log_density(mixture, new[:, 0])
    np.testing.assert_allclose(log_hastings, expected, atol=1e-7)
    assert_drawn_from(mixture, new[:, 0], rng)


@pytest.mark.parametrize("seed", range(4))
def test_refitting_finds_the_masses_and_centres_of_separate_modes(seed):
    rng, centres = np.random.default_rng(seed), np.array([[-10.0, 0], [10, 5]])
    draws = centres[(rng.random((4000, 1)) < 0.2).astype(int)] + rng.normal(size=(4000, 1, 2))
    shapes = [Ellipsoid(centre[None] + 1, 2 * np.eye(2)[None]) for centre in centres]
    fitted = Mixture.at_modes(shapes, np.ones(2), tamed=False).refit(draws, 2)
    assert fitted.masses / fitted.masses.sum() == pytest.approx([0.8, 0.2], abs=0.04)  # six standard errors
    assert np.concatenate([each.centre for each in fitted.components]) == pytest.approx(centres, abs=0.25)
