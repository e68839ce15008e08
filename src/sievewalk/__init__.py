"""Draws from any density known up to a constant."""

from sievewalk.errors import (
    ConvergenceError,
    ConvergenceWarning,
    EnvelopeError,
    ImproperError,
    ModelError,
    SamplingError,
)
from sievewalk.exact.posterior import sample_exact
from sievewalk.exact.sampler import RejectionSampler
from sievewalk.model import Model
from sievewalk.results.efficiency import num_eff
from sievewalk.results.files import load
from sievewalk.results.fit import Fit
from sievewalk.run.sampling import sample
from sievewalk.run.scale_sweep import scale_sweep
from sievewalk.steps.hamiltonian import HMC
from sievewalk.steps.independence import Independence
from sievewalk.steps.random_walk import RandomWalk
from sievewalk.supports import Covariance, Integer, Interval, Ordered, Positive, Real, Simplex
from sievewalk.trace import scan

__all__ = [
    "HMC",
    "ConvergenceError",
    "ConvergenceWarning",
    "Covariance",
    "EnvelopeError",
    "Fit",
    "ImproperError",
    "Independence",
    "Integer",
    "Interval",
    "Model",
    "ModelError",
    "Ordered",
    "Positive",
    "RandomWalk",
    "Real",
    "RejectionSampler",
    "SamplingError",
    "Simplex",
    "load",
    "num_eff",
    "sample",
    "sample_exact",
    "scale_sweep",
    "scan",
]
