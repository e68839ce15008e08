from .errors import (
    ConvergenceError,
    ConvergenceWarning,
    EnvelopeError,
    ImproperError,
    ModelError,
    SamplingError,
)
from .exact.posterior import sample_exact
from .exact.sampler import RejectionSampler
from .inference.sample import sample
from .inference.scale_sweep import scale_sweep
from .model import Model
from .regression.fit import load
from .regression.fitting import regress
from .results.efficiency import num_eff
from .results.fit import Fit
from .steps.gibbs import Gibbs, Metropolis
from .steps.hamiltonian import HMC
from .steps.independence import Independence
from .steps.random_walk import RandomWalk
from .steps.reject import Reject
from .steps.slice import Slice
from .supports import Circular, Correlation, Covariance, Integer, Interval, Ordered, Positive, Real, Simplex
from .trace import scan

__all__ = [
    "HMC",
    "Circular",
    "ConvergenceError",
    "ConvergenceWarning",
    "Correlation",
    "Covariance",
    "EnvelopeError",
    "Fit",
    "Gibbs",
    "ImproperError",
    "Independence",
    "Integer",
    "Interval",
    "Metropolis",
    "Model",
    "ModelError",
    "Ordered",
    "Positive",
    "RandomWalk",
    "Real",
    "Reject",
    "RejectionSampler",
    "SamplingError",
    "Simplex",
    "Slice",
    "load",
    "num_eff",
    "regress",
    "sample",
    "sample_exact",
    "scale_sweep",
    "scan",
]
