"""Checks on chains as they run: how well they mix, and whether they have left what doubles can describe."""

from collections.abc import Mapping

import numpy as np

from sievewalk.errors import ImproperError
from sievewalk.graph import Array, constant
from sievewalk.results.entries import flatten
from sievewalk.results.screening import least_ess, suspicion
from sievewalk.run.chains import Chains
from sievewalk.supports import LARGEST_INTEGER, Integer, Interval, Support

_SUSPECTS = 8
_FARTHEST, _NEAREST, _FEWEST_ULPS = 1e100, 1e-290, 64
_SAFE_COORDINATE = 50
_TOLERATED_NOISE = 0.05  # in log density


def worst_mixing(draws: Mapping[str, Array]) -> float:
    """A quick effective size for the entry that mixes worst, in its middle or tails."""
    sizes = []
    for values in draws.values():
        flat = flatten(values)
        if flat.dtype.kind == "i":  # a label may be certain
            flat = flat[:, :, (flat != flat[0, 0]).any(axis=(0, 1))]
        if flat.shape[2] > _SUSPECTS and flat.shape[1] >= 8:
            flat = flat[:, :, np.argsort(-suspicion(flat), kind="stable")[:_SUSPECTS]]
        if flat.size:
            some = np.sort(flat[:, :: 1 + flat.shape[1] // 64].reshape(-1, flat.shape[2]), axis=0)
            below = np.concatenate(
                [flat <= some[int(share * len(some))] for share in (0.05, 0.5, 0.95)], axis=2
            )
            ignored = below.all(axis=(0, 1)) & (flat.dtype.kind == "i")
            sizes.append(float(least_ess(below)[~ignored].min(initial=flat[..., 0].size)))
    return min(sizes, default=0.0)


def inspect(chains: Chains, *, thoroughly: bool = False) -> None:
    """Raise if a chain is where the compiled kernel is +inf or wrong, or has run off to the end of the doubles."""
    evaluator, posterior = chains.run.evaluator, chains.run.posterior
    points = chains.points
    for name, support in posterior.supports.items():
        if end := _end_reached(support, points[:, posterior.numbers[name]]):
            raise ImproperError(
                f"{name} has drifted {end}, so the density is improper there, or has mass beyond double "
                f"precision. Give {name} a proper prior or narrower bounds."
            )
    for error, near in zip(
        posterior.rounding_errors, evaluator.rounding_errors(points).T > _TOLERATED_NOISE, strict=True
    ):
        if near.mean() > (0.01 if chains.run.keeping else 0.2):
            names = " or ".join(posterior.names_in(error))
            raise ImproperError(
                f"{names} has drifted to where rounding swamps the kernel's log-gamma terms, so the density is "
                f"improper there, or has mass beyond double precision. Give {names} a proper prior or narrower bounds."
            )
    heights = evaluator.values(points)
    if np.isinf(heights).any() and (overflowing := evaluator.unchecked_values(points) == np.inf).any():
        name, value = _farthest(chains, points[overflowing][:1])
        raise ImproperError(
            f"{name} has drifted to {value:.3g}, where the kernel overflows, so the density is improper there, or "
            f"has mass beyond double precision. Give {name} a proper prior or narrower bounds."
        )
    if thoroughly:
        _require_precision(chains, heights)
        if posterior.kernel.compiled:
            evaluator.verify(points[:16], heights[:16])


def _end_reached(support: Support, free: Array) -> str | None:
    if isinstance(support, Integer):
        return "without bound" if abs(free).max() > LARGEST_INTEGER / 64 else None
    if not isinstance(support, Interval):
        far = [each for each in free if abs(each).max() > _SAFE_COORDINATE]
        sizes = abs(np.array([support.constrain(constant(each)).value.value for each in far]))
        extreme = (sizes > _FARTHEST) | ((sizes > 0) & (sizes < _NEAREST))
        return "to the edge of its support" if extreme.any() else None
    values = support.constrain(constant(free)).value.value
    if abs(values).max() > _FARTHEST:
        return f"to {values.flat[abs(values).argmax()]:.2g}"
    for bound in (support.low, support.high):
        touching = abs(values - bound) < np.maximum(_NEAREST, _FEWEST_ULPS * np.spacing(abs(bound)))
        if touching.any():
            return f"to within rounding of its bound {np.broadcast_to(bound, values.shape)[touching][0]:g}"
    return None


def _require_precision(chains: Chains, heights: Array) -> None:
    """Rounding noise in the kernel can hold chains in place, and make them seem to converge."""
    points, posterior = chains.points, chains.run.posterior
    signs = np.where(np.arange(points.size).reshape(points.shape) % 3, 1, -1)
    noise = abs(chains.run.evaluator.values(points + 2 * signs * np.spacing(abs(points))) - heights)
    noisy = np.isfinite(noise) & (noise > _TOLERATED_NOISE * np.sqrt(posterior.size))
    if noisy.mean() > 0.1 and posterior.kernel.compiled:
        name, value = _farthest(chains, points[noisy][:1])
        raise ImproperError(
            f"{name} has reached {value:.3g}, where rounding changes the log-kernel by "
            f"{noise[noisy].max():.2g}. If {name} drifted there, give it a proper prior or bounds; "
            "otherwise centre and rescale it."
        )


def _farthest(chains: Chains, point: Array) -> tuple[str, float]:
    """The name and value of the entry that is farthest out in free coordinates, as a scale near zero is."""
    posterior, farthest = chains.run.posterior, abs(point).argmax()
    (name,) = posterior.names_of(np.array([farthest]))
    values = chains.run.evaluator.natural(point)[0][name].ravel()
    return name, values[min(farthest - posterior.numbers[name].min(), len(values) - 1)]
