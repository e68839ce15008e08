"""Densities and random variates, as pure functions on nodes."""

from sievewalk.distributions.catalogue import Distribution, from_scipy

__all__ = ["Distribution", "from_scipy"]
