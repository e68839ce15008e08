"""Everything that Sievewalk raises or warns of."""

from typing import Any


class SamplingError(Exception):
    """The base of all Sievewalk's errors."""


class ModelError(SamplingError):
    """A kernel, its data, an option or a start cannot be used."""


class EnvelopeError(SamplingError):
    """An envelope lies below the kernel, cannot be proved, or accepts too rarely."""


class ImproperError(SamplingError):
    """The kernel has no finite integral."""


class ConvergenceError(SamplingError):
    """The chains did not reach the precision asked for. `fit` holds the draws so far, if any."""

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


class ConvergenceWarning(UserWarning):
    """The draws were returned, but should not be trusted."""
