"""Where the search for modes begins, and where the chains then start."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.errors import ModelError
from sievewalk.graph import Array, constant
from sievewalk.run.evaluator import Evaluator
from sievewalk.run.hierarchy import MOST_CARRYING, Hierarchy
from sievewalk.run.marginal import hierarchical_modes
from sievewalk.run.modes import Search
from sievewalk.run.walls import beyond_walls
from sievewalk.steps.geometry import Mode, Survey
from sievewalk.steps.posterior import Posterior
from sievewalk.supports import Box, Integer

Init: TypeAlias = Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]] | None
# Half of the starts are within 2 of the origin, as in Stan. The others look for remote modes.
_RADII = np.array([2, 6, 2, 20, 2, 100, 2, 1000.0])
_LARGEST_LOG_RADIUS = 6
_OVERDISPERSION = 1.5
_MANY_STARTS, _MOST_GIVEN, _SCREENED, _MOST_SCREENED = 32, 64, 4096, 10


def survey(
    evaluator: Evaluator, hierarchy: Hierarchy | None, init: Init, chains: int, rng: np.random.Generator
) -> Survey:
    given = _given(evaluator.posterior, init, chains)
    points = _dispersed(evaluator, np.unique(given, axis=0) if np.isfinite(given).all() else given, rng)
    with np.errstate(all="ignore"):
        if hierarchy and hierarchy.levels and 0 < len(hierarchy.top) <= MOST_CARRYING:
            modes, complete = hierarchical_modes(evaluator, hierarchy, points, rng)
        else:
            modes, complete = Search(evaluator).census(points, rng)
    starts = given if np.isfinite(given).all() else _near_modes(evaluator, modes, given, rng)
    heights = evaluator.raw_values(starts)
    if not np.isfinite(heights).all():
        raise _no_density(evaluator, starts[~np.isfinite(heights)][:1], "the start", "Give another init.")
    # Jumps among only some of the modes would make the chains agree on a wrong answer. Left apart, they disagree.
    return Survey(modes if complete else modes[:1], starts)


def _given(posterior: Posterior, init: Init, chains: int) -> Array:
    """The free coordinates that `init` fixes for each chain, and NaN for the others."""
    maps = [init or {}] if init is None or isinstance(init, Mapping) else init
    if not isinstance(maps, Sequence) or not all(isinstance(each, Mapping) for each in maps):
        raise ModelError("init must map parameter names to values, or be a list of such maps, one a chain.")
    given = np.full((len(maps), posterior.size), np.nan)
    for row, values in zip(given, maps, strict=True):
        for name, value in values.items():
            if name not in posterior.supports:
                raise ModelError(
                    f"init names {name!r}, but the parameters are {', '.join(posterior.supports)}."
                )
            support = posterior.supports[name]
            try:
                node = constant(np.broadcast_to(np.asarray(value, float), support.shape))
            except (TypeError, ValueError):
                raise ModelError(
                    f"init for {name} must be numbers of shape {support.shape}, not {value!r}."
                ) from None
            if not support.contains(node).value.all():
                raise ModelError(
                    f"init for {name} is {value!r}, which is not inside its support ({support})."
                )
            row[posterior.numbers[name]] = support.unconstrain(node).value
    return np.array(np.broadcast_to(given, (chains, posterior.size)))


def _dispersed(evaluator: Evaluator, given: Array, rng: np.random.Generator) -> Array:
    """Points of positive density, far apart. A few are the given ones."""
    posterior = evaluator.posterior
    cost = posterior.work * (1 if evaluator.has_gradient else 1 + posterior.size)
    count = (
        3 if not posterior.kernel.compiled else _MANY_STARTS if cost < 1e5 and posterior.size <= 100 else 8
    )
    linear, low, high = (
        np.zeros(posterior.size, bool),
        np.full(posterior.size, -np.inf),
        np.full(posterior.size, np.inf),
    )
    for name, support in posterior.supports.items():
        if isinstance(support, Integer):
            low[posterior.numbers[name]], high[posterior.numbers[name]] = support.low, support.high
        if isinstance(support, Box):
            linear[posterior.numbers[name]] = isinstance(support, Integer) | (
                np.isinf(support.low) & np.isinf(support.high)
            )

    def around(centres: Array, radii: Array, log_radius: float) -> Array:
        spread = np.where(linear, radii[:, None], radii[:, None].clip(max=log_radius))
        points = np.clip(centres + spread * rng.uniform(-1, 1, spread.shape), low, high)
        bounded = np.isfinite(low) & np.isfinite(high) & (radii[:, None] >= 1)
        return np.where(bounded, low + (high - low) * rng.uniform(size=spread.shape), points)

    radii = np.resize(_RADII, count)
    with np.errstate(invalid="ignore"):
        points = around(np.zeros(1), radii, _LARGEST_LOG_RADIUS)
        if count == _MANY_STARTS and posterior.size <= _MOST_SCREENED:  # a narrow basin shows as a high point
            trials = around(np.zeros(1), np.resize(_RADII, _SCREENED), _LARGEST_LOG_RADIUS)
            best = np.argsort(-evaluator.values(trials), kind="stable")[: count // 2]
            points = np.vstack([points, trials[best]])
        some = given[: _MOST_GIVEN if np.isfinite(given).all() else count // 2 * np.isfinite(given).any()]
        points = np.vstack([np.where(np.isnan(some), np.resize(points, some.shape), some), points])
        valid = np.isfinite(evaluator.values(points))
        tries = int(np.clip(2e7 / (posterior.work + posterior.size), 64, 4096))
        for attempt in range(8):
            if valid.any():
                break
            centres = np.nan_to_num(given[0]) if attempt % 2 == 0 else beyond_walls(evaluator, points[:8])
            scales = 10.0 ** rng.uniform(*((-12, 10) if attempt > 3 else (-3, 3)), tries)
            trials = around(np.resize(centres, (tries, posterior.size)), scales, 30)
            trials[1::4] = np.clip(abs(trials[1::4]), low, high)  # many walls stand at zero
            trials[2::4] = np.where(low > -np.inf, np.clip(low + scales[2::4, None], low, high), trials[2::4])
            heights = evaluator.values(trials)
            found = trials[np.argsort(-heights, kind="stable")[: min(count, np.isfinite(heights).sum())]]
            points[: len(found)], valid[: len(found)] = found, True
    if not valid.any():
        raise _no_density(
            evaluator, points[:1], "every start that was tried", "If it is not so everywhere, give init."
        )
    for _ in range(12 if posterior.kernel.compiled else 3):  # draw the others towards one that is valid
        if not valid.all():
            points[~valid] += 0.7 * (points[np.argmax(valid)] - points[~valid])
            valid[~valid] = np.isfinite(evaluator.values(points[~valid]))
    return np.asarray(points[valid])


def _no_density(evaluator: Evaluator, point: Array, where: str, remedy: str) -> ModelError:
    height = evaluator.raw_values(point)
    evaluator.verify(point, height)
    values = ", ".join(
        f"{name}={np.array2string(each[0], precision=4, threshold=6)}"
        for name, each in evaluator.natural(point)[0].items()
    )
    if np.isnan(height[0]):
        remedy = (
            f"Look for missing values (NaN) in the data, and for logs or roots of negative numbers. {remedy}"
        )
    return ModelError(
        f"The kernel is {'NaN' if np.isnan(height[0]) else '-inf'} at {where}, such as {values}. {remedy}"
    )


def _near_modes(evaluator: Evaluator, modes: list[Mode], given: Array, rng: np.random.Generator) -> Array:
    """Overdispersed draws around the modes, each of which gets a chain if it may matter."""
    size = given.shape[1]
    heavy = [mode for mode in modes if not mode.log_mass < modes[0].log_mass - 7]
    owners = np.arange(len(given)) % len(heavy)
    centres, offsets = np.zeros(given.shape), _OVERDISPERSION * rng.normal(size=given.shape)
    for number, mode in enumerate(heavy):
        factor = mode.ellipsoid(np.arange(size)[None], dense=mode.is_smooth).factor[0]
        own = owners == number
        centres[own], offsets[own] = (
            mode.centre,
            offsets[own] @ factor.T if factor.ndim == 2 else offsets[own] * factor,
        )
    floors = evaluator.values(centres) - (10 + 3 * size) * (1 if np.isnan(given).all() else np.inf)
    waiting = np.ones(len(given), bool)
    for _ in range(30):
        starts = np.where(np.isnan(given), centres + offsets, given)
        waiting[waiting] = ~(evaluator.values(starts[waiting]) > floors[waiting])
        if not waiting.any():
            return starts
        offsets[waiting] *= -0.6
    return np.where(np.isnan(given), centres + offsets * ~waiting[:, None], given)
