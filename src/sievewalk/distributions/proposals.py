"""A user's SciPy distribution as a proposal: drawing through either of SciPy's interfaces, and trying it out."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from sievewalk.distributions.catalogue import from_scipy
from sievewalk.errors import ModelError
from sievewalk.graph import Shape


def draw(distribution: Any, size: Shape, rng: Any) -> Any:
    if hasattr(distribution, "rvs"):
        return distribution.rvs(random_state=rng, **({"size": size} if size else {}))
    return distribution.sample(size, rng=rng)


def density_method(dtype: type) -> str:
    return "logpmf" if dtype is int else "logpdf"


def try_out(distribution: Any, shape: Shape, dtype: type) -> tuple[Shape, Shape]:
    """The size to ask for to get one value of this shape, and the shape of its densities. Use within `trial`."""
    rng, size = np.random.default_rng(0), shape
    log_density = getattr(distribution, density_method(dtype))
    # Only the classic univariate distributions count their parameters' axes in `size`.
    if not (hasattr(distribution, "rvs") and hasattr(distribution, "support")):
        size = shape[: len(shape) - np.squeeze(draw(distribution, (), rng)).ndim]
    logs = np.asarray(log_density(np.reshape(draw(distribution, size, rng), shape)))
    native = from_scipy(distribution)
    if np.isnan(logs).any() or (native and native.discrete != (dtype is int)):
        raise ValueError("it has no density at its own draws")
    return size, logs.shape


@contextlib.contextmanager
def trial(title: str, shape: Shape, dtype: type) -> Iterator[None]:
    """Turns what goes wrong with a proposal into an error that says what is wanted."""
    kind, example = ("discrete", "poisson(3)") if dtype is int else ("continuous", "norm(0, 2)")
    try:
        with np.errstate(all="ignore"):
            yield
    except (AttributeError, TypeError, ValueError) as error:
        raise ModelError(
            f"{title} cannot make draws of the shape {shape}. It must be a {kind} SciPy distribution, such as "
            f"stats.{example}, for one number or for that shape. Trying it gave: {error}"
        ) from None
