"""Units whose prior is a mixture. `invariance.py` states the false-alarm rate."""

import numpy as np
import pytest
from invariance import Law, assert_invariant
from scipy import special, stats

import sievewalk as sw
from sievewalk.adapt.base import Move
from sievewalk.graph.values import evaluate
from sievewalk.inference.candidates import level_move
from sievewalk.inference.symmetries import images_of, relabellings
from sievewalk.samplers.metropolis import MetropolisHastings
from sievewalk.samplers.symmetry import Symmetry
from sievewalk.steps.independence import fitted_move
from sievewalk.target.block import Block
from sievewalk.target.components import component_normals
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.integrated import Integrated, integrable_units
from sievewalk.target.non_centred import NonCentred
from sievewalk.target.target import Target

CENTRES, SDS, SHARES = np.array([[-3.0, 0], [0, 1], [4, 4]]), np.array([1, 0.05, 0.5]), np.array([2.0, 3, 6])


@pytest.mark.parametrize(
    "add",
    [
        lambda parts: special.logsumexp(parts, axis=1),
        lambda parts: np.logaddexp(np.logaddexp(*parts.T[:2]), parts.T[2]),
    ],
)
@pytest.mark.parametrize("df", [np.inf, 4])
def test_units_cross_between_components(add, df):
    family = stats.norm if df == np.inf else stats.t
    shapes = [] if df == np.inf else [df]

    def kernel(x, w):
        parts = family.logpdf(x[:, None], *shapes, CENTRES, SDS[:, None]).sum(axis=2) + np.log(w)
        return add(parts).sum() + stats.dirichlet.logpdf(w, SHARES)

    def draw(rng, count):
        w = rng.dirichlet(SHARES, count)
        labels = (rng.uniform(size=(count, 6, 1)) > w.cumsum(axis=1)[:, None]).sum(axis=2)
        return {"w": w, "x": family.rvs(*shapes, CENTRES[labels], SDS[labels, None], random_state=rng)}

    law = Law(sw.Model(kernel, x=sw.Real((6, 2)), w=sw.Simplex(3)), draw)
    components = component_normals(Block(law.target, law.target.numbers["x"]))
    assert len(components.normals) == 3
    assert_invariant(law, [move := level_move(components, law.survey)], moved=0.3 if shapes else 0.7)
    if not shapes:
        carried = NonCentred(law.numbers("w"), [components.blend])
        assert_invariant(law, [move, fitted_move(carried, law.survey)], moved=0.3)


def test_swaps_of_shares_need_not_be_symmetries_of_the_law():
    law = Law(
        sw.Model(
            lambda w, x: stats.dirichlet.logpdf(w, SHARES) - np.sum((x - SDS) ** 2) / 2,
            w=sw.Simplex(3),
            x=sw.Real(3),
        ),
        lambda rng, count: {"w": rng.dirichlet(SHARES, count), "x": rng.normal(SDS, 1, (count, 3))},
    )
    maps = np.array(list(relabellings(law.target)))
    assert_invariant(law, [Move(MetropolisHastings(law.block(), Symmetry(maps)), {})], moved=0.1)


def test_three_covariances_swap_with_their_means_and_leave_the_units_apart():
    def kernel(beta, w, mu, cov_a, cov_b, cov_c):
        pairs = zip(mu, (cov_a, cov_b, cov_c), strict=True)
        parts = np.column_stack([stats.multivariate_normal.logpdf(beta, *pair) for pair in pairs])
        return special.logsumexp(parts + np.log(w), axis=1).sum()

    covariances = {f"cov_{each}": sw.Covariance(4) for each in "abc"}
    model = sw.Model(kernel, beta=sw.Real((20, 4)), w=sw.Simplex(3), mu=sw.Real((3, 4)), **covariances)
    target = Target(model.snapshot())
    (level,) = Hierarchy(target, np.arange(target.size)).levels
    assert level.blocks[0].shape == (20, 4)
    point = np.random.default_rng(0).normal(size=target.size)
    images = images_of(target, point, np.array(list(relabellings(target)))[:3])
    heights = [evaluate([target.density], target.given(each))[0] for each in (point, *images)]
    assert np.allclose(heights, heights[0]) and (images != point).any(axis=1).all()


def _noisy_segments(means):
    """A model of 120 units, each seen once with a noise of 0.5, and its log density with them integrated out."""
    rng = np.random.default_rng(2)
    y = rng.normal(np.where(rng.uniform(size=120) < 0.35, -3, 2), 1.1)

    def mixture(x, mu, sd, p):
        parts = np.log([p, 1 - p]) + stats.norm.logpdf(x[:, None], mu, sd)
        return special.logsumexp(parts, axis=1).sum()

    def prior(mu, sd):
        return stats.norm.logpdf(mu, 0, 5).sum() + stats.gamma.logpdf(sd, 20, scale=0.05).sum()

    def kernel(x, mu, sd, p):
        return stats.norm.logpdf(y, x, 0.5).sum() + mixture(x, mu, sd, p) + prior(mu, sd)

    def marginal(mu, sd, p):
        return mixture(y, mu, np.sqrt(sd**2 + 0.25), p) + prior(mu, sd)

    top = {"mu": means, "sd": sw.Positive(2), "p": sw.Interval(0, 1)}
    return sw.Model(kernel, x=sw.Real(120), **top), sw.Model(marginal, **top)


def test_normal_units_are_integrated_out_exactly():
    whole, marginal = (Target(each.snapshot()) for each in _noisy_segments(sw.Real(2)))
    rng = np.random.default_rng(0)
    found = Integrated(integrable_units(whole), rng.normal(size=whole.size), np.ones(whole.size))
    points = rng.normal(size=(5, marginal.size))
    gaps = [found.height(each) - evaluate([marginal.density], marginal.given(each))[0] for each in points]
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize("means", [sw.Real(2), sw.Ordered(2)], ids=["swapped", "ordered"])
def test_default_plan_for_a_mixture_prior(means):
    """Against draws from the exact marginal. Each comparison has a false-alarm rate under 1e-6."""
    fit = sw.sample(_noisy_segments(means)[0], ess=1000, rng=1)
    exact = sw.sample(_noisy_segments(sw.Ordered(2))[1], rng=1)
    assert "each component" in str(fit.plan)
    swapped = fit["mu"][..., 0] > fit["mu"][..., 1]
    assert isinstance(means, sw.Ordered) or abs(swapped.mean() - 0.5) < 0.08
    for name, other in ("mu", fit["mu"][..., ::-1]), ("sd", fit["sd"][..., ::-1]), ("p", 1 - fit["p"]):
        draws = np.where(swapped if name == "p" else swapped[..., None], other, fit[name])
        assert (abs(draws.mean((0, 1)) - exact[name].mean((0, 1))) < 0.25 * exact[name].std((0, 1))).all()
