"""Shape parameters at which to test each family of scipy.stats."""

import numpy as np
from scipy import stats

_PLAIN = "norm cauchy logistic laplace gumbel_r gumbel_l halfnorm halfcauchy expon rayleigh uniform levy"
_ONE_POSITIVE = """gennorm exponnorm vonmises foldnorm lognorm gamma invgamma chi2 chi weibull_min invweibull
invgauss fisk pareto lomax powerlaw truncexpon laplace_asymmetric"""
SHAPES = {
    **dict.fromkeys(_PLAIN.split(), ((),)),
    **dict.fromkeys(_ONE_POSITIVE.split(), ((2.5,), (0.6,), (1.0,))),
    **dict.fromkeys(["beta", "betaprime", "f"], ((2.5, 4.0), (0.6, 0.8), (1.0, 1.0))),
    **dict.fromkeys(["genextreme", "genpareto"], ((0.5,), (0.0,), (-0.25,))),
    **dict.fromkeys(["loguniform", "reciprocal"], ((0.5, 30.0),)),
    "t": ((4.0,), (0.7,), (np.inf,)),
    "erlang": ((3,),),
    "skewnorm": ((3.0,), (-0.5,)),
    "truncnorm": ((-1.0, 2.0), (0.5, np.inf), (-np.inf, -7.0), (-np.inf, np.inf)),
    "triang": ((0.25,), (0.9,), (0.0,), (1.0,)),
    "bernoulli": ((0.3,), (1.0,), (0.0,)),
    "binom": ((12, 0.3), (400, 0.8), (1, 0.4), (5, 1.0), (0, 0.5)),
    "poisson": ((3.5,), (250.0,), (0.0,)),
    "nbinom": ((2.5, 0.3), (40, 0.6), (3, 1.0)),
    "zipf": ((2.5,), (3.2,), (9.0,)),
    "geom": ((0.2,), (1.0,)),
    "betabinom": ((15, 0.7, 2.0),),
    "hypergeom": ((30, 18, 20),),
    "randint": ((-3, 8),),
}


def placement(name):
    """A location, and a scale if the family takes one."""
    return (2,) if isinstance(getattr(stats, name), stats.rv_discrete) else (0.5, 2.0)
