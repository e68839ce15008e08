"""Finds the posterior's modes and their shapes, at any location and scale."""

import functools
from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Array
from sievewalk.run.climb import climb
from sievewalk.run.surface import Surface
from sievewalk.steps.geometry import WIDEST_DENSE, Mode, inverse_factor

_ITERATIONS, _FEW_PROBED = 40, 48
# Rough peaks take longer to describe, and many of them are only the ends of climbs down one funnel.
_MOST_MODES, _MOST_ROUGH_MODES = 32, 12
_CENSUS_ROUNDS, _STARTS_A_MODE = 3, 12
# Laplace's approximation to a mode's mass can be poor, so only a far lighter mode is dropped.
_NEGLIGIBLE_LOG_MASS = 12
# Without a gradient, each costs an evaluation a coordinate. Beyond this many, chains do their own climbing.
_MOST_DIFFERENCED = 100


@dataclass
class Search:
    """At most so many rounds of climbing. Beyond `most_probed` coordinates, a sample stands for the rest."""

    surface: Surface
    rounds: int = 5
    most_probed: int = 2000

    def census(self, starts: Array, rng: np.random.Generator) -> tuple[list[Mode], bool]:
        """The modes, and whether they seem to be all. Where there are several, it looks among them for more."""
        modes = self.modes(starts)
        for _ in range(_CENSUS_ROUNDS):
            count, centres = _smooth_count(modes), np.array([mode.centre for mode in modes])
            if _is_full(modes) or count < 3 or not self.surface.posterior.kernel.compiled:
                return modes, not _is_full(modes)
            shape = (_STARTS_A_MODE * count, centres.shape[1])
            crossed = np.take_along_axis(centres, rng.integers(len(modes), size=shape), axis=0)
            trials = np.vstack([centres, crossed + 0.3 * centres.std(axis=0) * rng.normal(size=shape)])
            modes = self.modes(trials[np.isfinite(self.surface.values(trials))])
            if _smooth_count(modes) <= count:
                return modes, not _is_full(modes)
        return modes, False

    def modes(self, starts: Array) -> list[Mode]:
        """The distinct modes that the starts lead to, heaviest first."""
        size = starts.shape[1]
        paths, heights, scales = self.climb(starts, np.ones(size))
        modes: list[Mode] = []
        waiting = np.argsort(-heights, kind="stable")
        # A mode can make up for its lower height by being wider, but not without end.
        waiting = waiting[heights[waiting] >= heights.max() - _NEGLIGIBLE_LOG_MASS - 15 * size]
        while len(waiting) and not _is_full(modes):
            best, waiting = waiting[0], waiting[1:]
            mode = self.describe([each[best] for each in paths], scales)
            if mode.precision is None and size > _FEW_PROBED:
                modes = modes or [mode]
                break  # large and not smooth, as in a funnel: the other ends are no more truly modes
            modes.append(mode)
            ends = paths[-1]
            waiting = waiting[_lie_apart(self.surface, ends[best], ends[waiting], heights[waiting], mode)]
        modes.sort(key=lambda mode: -mode.log_mass)
        return [mode for mode in modes if not mode.log_mass < modes[0].log_mass - _NEGLIGIBLE_LOG_MASS]

    def climb(self, starts: Array, scales: Array) -> tuple[list[Array], Array, Array]:
        """In rounds, each in units that suit the best point so far. Returns the paths, heights and units."""
        surface, size = self.surface, starts.shape[1]
        paths, heights, unfinished = [starts], surface.values(starts), np.ones(len(starts), bool)
        for number in range(self.rounds if surface.has_gradient or size <= _MOST_DIFFERENCED else 0):
            points, best = paths[-1], np.argmax(heights)
            scales = factor = self.scales(points[best], scales) if size <= self.most_probed else scales
            if number:
                _, slopes = surface.with_gradients(points[[best]], scales)
                unfinished[best] = _steepness(slopes[0], scales) > 0.01
                if not unfinished.any() or (size > self.most_probed and number > 1):
                    break
                if (
                    size <= _FEW_PROBED
                    and (precision := _precision(surface, points[best], scales)) is not None
                ):
                    factor = scales[:, None] * inverse_factor(precision)
            slopes_at = functools.partial(surface.with_gradients, scales=scales)
            path, heights[unfinished], stopped = climb(slopes_at, points[unfinished], factor, _ITERATIONS)
            for each in path:
                paths.append(points.copy())
                paths[-1][unfinished] = each
            unfinished[unfinished] = ~stopped
        return paths, heights, scales

    def describe(self, path: list[Array], guess: Array) -> Mode:
        surface, centre, size = self.surface, path[-1], len(guess)
        scales = self.scales(centre, guess)
        (height,), (slope,) = surface.with_gradients(centre[None], scales)
        if _steepness(slope, scales) < 0.1:
            precision = _precision(surface, centre, scales) if size <= self.most_probed else None
            widening = 0 if precision is None else -np.linalg.slogdet(precision)[1] / 2
            return Mode(centre, scales, precision, height + np.log(scales).sum() + widening)
        # The climb ended at a wall, on a kink, or down a funnel, where the density is high but the mass is not.
        # As in Pathfinder (Zhang, Carpenter, Gelman and Vehtari 2022), an earlier point may stand for more.
        some = np.unique(np.linspace(0, size - 1, _FEW_PROBED).astype(int))
        path = [path[at] for at in np.unique(np.linspace(0, len(path) - 1, 12).astype(int))]
        widths = [size * np.log(_probe_scales(surface, point, some, guess[some])).mean() for point in path]
        masses = surface.values(np.array(path)) + widths
        chosen = np.argmax(masses >= masses.max() - size / 4)
        return Mode(path[chosen], self.scales(path[chosen], guess), None, masses.max())

    def scales(self, point: Array, guess: Array) -> Array:
        numbers = np.arange(len(point))
        if len(point) <= self.most_probed:
            return _probe_scales(self.surface, point, numbers, guess)
        owns = [each.ravel() for each in self.surface.posterior.numbers.values()]
        some = np.unique(
            np.concatenate([[*own[:16], *own[-16:], *own[:: 1 + len(own) // 16]] for own in owns])
        )
        return np.exp(np.interp(numbers, some, np.log(_probe_scales(self.surface, point, some, guess[some]))))


def _smooth_count(modes: list[Mode]) -> int:
    return sum(mode.is_smooth for mode in modes)


def _is_full(modes: list[Mode]) -> bool:
    return len(modes) >= _MOST_MODES or len(modes) - _smooth_count(modes) >= _MOST_ROUGH_MODES


def _steepness(slope: Array, scales: Array) -> float:
    """About twice the log density that is left to gain."""
    return float(np.sum((slope * scales) ** 2))


def _probe_scales(surface: Surface, point: Array, numbers: Array, guess: Array) -> Array:
    """For these coordinates, the distance over which the log density bends by about one."""
    height = surface.values(point[None])[0]
    wanted = max(1.0, 1e-8 * abs(height))  # well clear of rounding
    distances, scales = guess * np.sqrt(wanted), guess.copy()
    near, far, waiting = np.spacing(abs(point[numbers])), np.full(len(numbers), 1e30), np.arange(len(numbers))
    for _ in range(40):
        trials = np.tile(point, (2, len(waiting), 1))
        trials[:, np.arange(len(waiting)), numbers[waiting]] += np.outer([1, -1], distances[waiting])
        drops = height - surface.values(trials.reshape(-1, len(point))).reshape(2, -1)
        # Beside a wall, the open side has to speak for both.
        bends = (
            abs(np.where(np.isfinite(drops).all(axis=0), drops.sum(axis=0), 2 * drops.min(axis=0))) / wanted
        )
        bends = np.fmax(
            bends, (drops.max(axis=0).clip(0) / wanted) ** 2 / 16 * np.isfinite(drops).all(axis=0)
        )
        factors = (1 / np.sqrt(bends)).clip(0.01, 100)
        scales[waiting] = distances[waiting] * factors.clip(0.5, 2) / np.sqrt(wanted)
        near[waiting] = np.where(bends < 1, distances[waiting], near[waiting])
        far[waiting] = np.where(bends < 1, far[waiting], distances[waiting])
        proposed, middle = distances[waiting] * factors, np.sqrt(near[waiting]) * np.sqrt(far[waiting])
        distances[waiting] = np.where(
            (proposed > 1.5 * near[waiting]) & (proposed < far[waiting] / 1.5), proposed, middle
        )
        waiting = waiting[((factors < 0.5) | (factors > 2)) & (far[waiting] > 2 * near[waiting])]
        if not len(waiting):
            break
    return scales


def _precision(surface: Surface, point: Array, scales: Array) -> Array | None:
    """The negative Hessian in units of the scales, by differences of gradients, if it can be trusted."""
    if len(point) > (WIDEST_DENSE if surface.has_gradient else _MOST_DIFFERENCED // 3):
        return None
    distance = 0.01 if surface.has_gradient else 0.1
    moved = point + distance * np.vstack([np.diag(scales), -np.diag(scales)])
    heights, slopes = surface.with_gradients(moved, scales)
    spans = (moved[: len(point)] - moved[len(point) :]).diagonal() / scales
    precision = (slopes[len(point) :] - slopes[: len(point)]) * scales / spans[:, None]
    precision = (precision + precision.T) / 2
    # Integers have no slope, and a flat top or a kink has a curvature that says nothing of its width.
    odd = ~((precision.diagonal() > 0.05) & (precision.diagonal() < 20))
    precision = np.where(odd | odd[:, None], np.eye(len(point)), precision)
    if odd.all() or not (np.isfinite(heights).all() and np.isfinite(precision).all()):
        return None
    return np.asarray(precision) if np.linalg.eigvalsh(precision)[0] > 1e-12 else None


def _lie_apart(surface: Surface, peak: Array, others: Array, heights: Array, mode: Mode) -> Array:
    """Which of the lower points are cut off from the peak by a valley."""
    apart = np.sum(((others - peak) / mode.scales) ** 2, axis=1) > 1
    shares = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])[:, None, None]
    if apart.any():
        between = surface.values((peak + shares * (others[apart] - peak)).reshape(-1, len(peak)))
        apart[apart] = between.reshape(len(shares), -1).min(axis=0) < heights[apart] - 0.5
    return np.asarray(apart)
