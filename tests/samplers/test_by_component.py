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
from sievewalk.target.block import Block
from sievewalk.target.components import component_normals
from sievewalk.target.hierarchy import Hierarchy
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
    assert_invariant(law, [level_move(components, law.survey)], moved=0.3 if shapes else 0.7)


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
