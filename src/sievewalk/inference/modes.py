"""From starts to distinct modes, ranked by mass and never by height.

The joint density of a hierarchy is highest down the neck of its funnel, where there is no mass. So as in Pathfinder
(Zhang, Carpenter, Gelman and Vehtari 2022), a climb is represented by the point on its path that has most mass.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sievewalk.adapt.base import Move
from sievewalk.graph import Array
from sievewalk.inference.starts import Scatter
from sievewalk.numerics.ellipsoid import WIDEST_DENSE
from sievewalk.numerics.lbfgs import climb
from sievewalk.numerics.widths import bracketed_widths, curvature, equilibrated_widths
from sievewalk.runtime.evaluator import Evaluator
from sievewalk.runtime.sweep import Stepper
from sievewalk.samplers.enumeration import Enumeration
from sievewalk.target.partition import partition
from sievewalk.target.survey import Mode, nearest_mode

MOST_MODES = 128
# Laplace's approximation to a mode's mass can be poor, so only a far lighter mode is dropped.
NEGLIGIBLE_LOG_MASS = 12
# Beyond this many coordinates, nothing is done that takes an evaluation for each of them at each of many points.
FEW_COORDINATES = 100
_UNLIKE_WIDTHS = 5  # a ratio beyond which one mode's proposals would not serve another


class Ends(NamedTuple):
    """Where climbs got to. One that is not at a `peak` ran out of time, or was taken back along its path."""

    points: Array
    heights: Array
    peak: Array


class Climber:
    def __init__(self, evaluator: Evaluator, scatter: Scatter) -> None:
        self.evaluator, self.rng, self.whole = evaluator, scatter.rng, scatter.whole
        target = evaluator.target
        self.reach = np.where(scatter.linear, np.inf, 3.0)  # longer steps on a log scale land on plateaus
        blocks = partition(target, target.integers, jointly=False) if len(target.integers) else []
        moves = [Move(sampler := Enumeration(block, greedy=True), sampler.ranges) for block in blocks]
        self.integer_ascent = Stepper(target, moves, evaluator.workers) if moves else None
        self._integer_work = 4 * sum(move.work for move in moves)
        self.can_climb = evaluator.has_gradient or target.size <= FEW_COORDINATES

    @property
    def work(self) -> float:
        """Of a climb. A gradient takes about three evaluations. NumPy's part of an iteration is counted too."""
        evaluator, size = self.evaluator, self.evaluator.target.size
        evaluations = 3 if evaluator.has_gradient else 1 + size
        return 32 * (evaluator.work * evaluations + 2500 * (8 + size)) + self._integer_work

    def best_integers(self, points: Array) -> Array:
        if self.integer_ascent is None:
            return points
        return np.where(self.whole, np.floor(self.integer_ascent(points, self.rng, sweeps=2) + 0.5), points)

    def climb(self, starts: Array, widths: Array, *, retreat: bool = True) -> Ends:
        """In turns with the integers, which start out fixed so that each of their values can find its own peak."""
        widths = np.broadcast_to(widths * ~self.whole, starts.shape)
        ends = self._climb_once(starts, widths, retreat)
        for _ in range(3):
            moved = self.best_integers(ends.points)
            if (changed := (moved != ends.points).any(axis=1)).any():
                for old, new in zip(
                    ends, self._climb_once(moved[changed], widths[changed], retreat), strict=True
                ):
                    old[changed] = new
        return ends

    def _climb_once(self, starts: Array, widths: Array, retreat: bool) -> Ends:
        if not self.can_climb:  # the chains do their own climbing
            return Ends(starts.copy(), self.evaluator.values(starts), np.zeros(len(starts), bool))
        points, heights, converged = climb(self.evaluator.with_gradients, starts, widths, self.reach)
        # Only a climb that ends far narrower than it began need be compared with the rest of its path.
        probe = widths * self.rng.choice([-1.0, 1.0], widths.shape[1])

        def narrowing(stages: slice, some: Array) -> Array:
            """The log of the volume lost, by how much each slope changes over a step of the first widths."""
            sides = points[stages, some] + np.array([1, -1])[:, None, None, None] * probe[some]
            rows = sides.reshape(-1, sides.shape[3])
            slopes = self.evaluator.with_gradients(rows, np.resize(widths[some], rows.shape))[1].reshape(
                sides.shape
            )
            return np.asarray(
                np.log(np.fmax(abs((slopes[0] - slopes[1]) * probe[some]) / 2, 1)).sum(axis=2) / 2
            )

        chosen, every = np.full(len(starts), len(points) - 1), np.arange(len(starts))
        if retreat and len(
            narrow := np.flatnonzero(narrowing(slice(-1, None), every)[0] > NEGLIGIBLE_LOG_MASS / 2)
        ):
            masses = heights[:, narrow] - narrowing(slice(None), narrow)
            masses[-1] += NEGLIGIBLE_LOG_MASS / 2
            chosen[narrow] = masses.argmax(axis=0)
        return Ends(points[chosen, every], heights[chosen, every], converged & (chosen == len(points) - 1))

    def widths(self, points: Array, guess: Array) -> Array:
        if points.shape[1] > FEW_COORDINATES and self.evaluator.has_gradient:
            found = equilibrated_widths(self.evaluator.with_gradients, points, guess * ~self.whole, self.rng)
        else:
            found = bracketed_widths(self.evaluator.values, points, guess)
        return np.where(
            self.whole & (found < 1.5), 12**-0.5, found
        )  # the sd of the interval that an integer owns

    def settle(self, starts: Array, guess: Array) -> tuple[Ends, Array]:
        """Climb again and again, each point in its own widths, while that gains mass. Also returns the widths."""
        ends = Ends(starts.copy(), self.evaluator.values(starts), np.zeros(len(starts), bool))
        widths = self.widths(starts, guess)
        # Widths alone overstate the narrowing of a correlated mode. So where Hessians are cheap, climbs that were
        # taken back then go on to their ends, for as long as that gains mass too.
        affordable = starts.shape[1] <= FEW_COORDINATES and self.evaluator.has_gradient
        for closely in (False, True)[: 1 + affordable]:
            going = np.flatnonzero(~ends.peak)
            masses = self._masses(ends, widths, going, closely)
            for _ in range(8):
                if not len(going):
                    break
                new, new_widths = (
                    self.climb(ends.points[going], widths[going], retreat=not closely),
                    widths[going],
                )
                if (moved := new.heights > ends.heights[going] + 0.01).any():
                    new_widths[moved] = self.widths(new.points[moved], new_widths[moved])
                new_masses = self._masses(new, new_widths, np.arange(len(going)), closely)
                gain = new_masses - masses
                taken = (gain > 0) | (new.peak & (gain > -NEGLIGIBLE_LOG_MASS / 2))
                # Where rounding sets the widths, as at the bottom of a funnel, they say nothing of the mass.
                taken &= _resolved(new.points, new_widths) | ~_resolved(ends.points[going], widths[going])
                for old, each in zip((*ends, widths), (*new, new_widths), strict=True):
                    old[going[taken]] = each[taken]
                again = taken & moved & (new.peak | (gain > np.sqrt(starts.shape[1])))  # more than its noise
                going, masses = going[again], new_masses[again]
        return ends, widths

    def _masses(self, ends: Ends, widths: Array, rows: Array, closely: bool) -> Array:
        return np.array(
            [
                self.describe(ends.points[at], ends.heights[at], widths[at], dense=closely).log_mass
                for at in rows
            ]
        )

    def describe(self, centre: Array, height: float, widths: Array, *, dense: bool) -> Mode:
        """Its mass is the evidence lower bound of a normal, which for a normal peak is Laplace's approximation."""
        evaluator, size, matrix = self.evaluator, len(centre), None
        if dense and size <= (WIDEST_DENSE if evaluator.has_gradient else FEW_COORDINATES / 3):
            matrix = curvature(
                evaluator.with_gradients, centre, widths, 0.01 if evaluator.has_gradient else 0.1
            )
        if matrix is None:
            return Mode(centre, widths, None, height + np.log(widths).sum())
        values, vectors = np.linalg.eigh(matrix)

        def newton(point: Array) -> tuple[float, Array, float]:
            (value,), (slope,) = evaluator.with_gradients(point[None], widths)
            step = vectors @ ((slope * widths) @ vectors / values) * ~self.whole
            return value, point + widths * step, step @ (slope * widths)

        left = np.inf  # twice the height that Newton's method expects to gain
        if values[0] > 1e-13:  # its step finishes the climb along a narrow ridge
            _, moved, left = newton(centre)
            new_height, _, new_left = newton(moved)
            if new_height > height and new_left < 0.1:
                centre, height, left = moved, new_height, new_left
        # On a curved ridge, the Hessian's long axes lead off it. So normals that are cut shorter are tried too.
        sds = (abs(values) + np.array([1e-13, 1e-4, 1e-3, 1e-2, 0.1, 1])[:, None, None]) ** -0.5
        normal = self.rng.normal(size=(8, size))
        normal *= np.sqrt(size) / np.linalg.norm(normal, axis=1, keepdims=True)
        offsets = (sds * normal) @ vectors.T * widths * ~self.whole
        sides = evaluator.values(np.vstack([*(centre + offsets), *(centre - offsets)])).reshape(
            2, len(sds), -1
        )
        # A draw beyond a boundary says nothing of the curvature.
        drops = np.median(
            height - np.where(np.isfinite(sides).all(axis=0), sides.mean(axis=0), sides.max(axis=0)), axis=1
        )
        volumes = np.log(sds).sum(axis=(1, 2))
        bounds = volumes - np.fmax(drops - (~self.whole).sum() / 2, 0)
        smooth = left < 1 and bounds[0] > volumes[0] - NEGLIGIBLE_LOG_MASS - size / 2
        return Mode(
            centre, widths, matrix if smooth else None, height + np.log(widths).sum() + max(bounds.max(), 0)
        )


def _resolved(points: Array, widths: Array) -> Array:
    return np.asarray((widths > 16 * np.spacing(abs(points))).all(axis=1))


@dataclass
class _Found:
    """`rough_mass` leaves out the correlations. The mode is dropped if another is heavier by its `slack`."""

    mode: Mode
    height: float
    rough_mass: float
    slack: float
    peak: bool
    hits: int


class Census:
    """The modes that matter, heaviest first, and how often climbs have reached each."""

    def __init__(self, climber: Climber, *, dense: bool) -> None:
        self.climber, self.dense, self.climbs = climber, dense, 0
        self._found: list[_Found] = []
        self._lesser = np.zeros(0)  # the heights of the other peaks reached

    @property
    def modes(self) -> list[Mode]:
        return [each.mode for each in self._found]

    @property
    def hits(self) -> list[int]:
        return [each.hits for each in self._found]

    @property
    def is_complete(self) -> bool:
        """Where several modes were each reached only once, or there was no room, there are likely to be more."""
        masses = np.array([mode.log_mass for mode in self.modes])
        matter = masses > masses[0] - NEGLIGIBLE_LOG_MASS / 2
        return bool(matter.sum() < MOST_MODES * 7 / 8 and np.sum(np.equal(self.hits, 1) & matter) < 3)

    @property
    def singletons(self) -> int:
        """The peaks reached just once. Their share of the climbs is the chance of a new one: Good (1953)."""
        gaps = np.diff(np.sort(self._lesser), prepend=-np.inf, append=np.inf) > 0.01
        return int((gaps[1:] & gaps[:-1]).sum()) + self.hits.count(1)

    def add(self, starts: Array, widths: Array | None = None) -> list[Mode]:
        """Climb from these points, each in its own `widths` if they are known. Returns the modes that are new."""
        climber, known, size = self.climber, self.modes, starts.shape[1]
        self.climbs += len(starts)
        guess = known[0].widths if known else np.ones(size)
        hits = [1] * len(starts)
        if widths is not None:
            ends = climber.climb(starts, widths)
            picks, hits = self._unknown(ends, widths, MOST_MODES)
            starts, guess = ends.points[picks], widths[picks]
        elif known:  # a third climb in unit widths, as those of a poor mode would slow them all
            ends = climber.climb(starts, np.where(np.arange(len(starts))[:, None] % 3 == 2, 1, guess))
            picks, hits = self._unknown(ends, np.broadcast_to(guess, starts.shape), 8 + len(starts) // 16)
            starts = ends.points[picks]
        if not len(starts):
            return []
        ends, widths = climber.settle(starts, guess)
        masses, new = ends.heights + np.log(widths).sum(axis=1), []
        for at in np.argsort(-masses, kind="stable"):
            # Correlations can make up for some of a mode's rough mass.
            least = (
                max([each.rough_mass for each in self._found], default=-np.inf)
                - 2 * NEGLIGIBLE_LOG_MASS
                - size
            )
            if len(self._found) == MOST_MODES:  # it must displace one
                least = min(each.rough_mass for each in self._found) + 1
            if masses[at] >= least:
                new += self._enter(Ends(*(each[[at]] for each in ends)), widths[at], masses[at], hits[at])
        return [mode for mode in self.modes if any(mode is each for each in new)]

    def add_images(self, images: Array) -> Array:
        """Enters points that mirror the heaviest mode, each with its mass. Returns which are in another mode."""
        best, count = self._found[0], len(images)
        ends = Ends(images, np.full(count, best.height), np.full(count, True))  # as any valley may part them
        apart = self._joins(ends, [best]) < 0
        for at in np.flatnonzero(apart):
            joined = self._joins(Ends(*(each[[at]] for each in ends)), self._found)[0]
            if joined >= 0 and self._found[joined].mode.log_mass > best.mode.log_mass - 0.1:
                continue
            if joined >= 0:
                del self._found[joined]
            widths = self.climber.widths(images[[at]], best.mode.widths)[0]
            mode = self.climber.describe(images[at], best.height, widths, dense=self.dense)
            self._found.insert(1, replace(best, mode=replace(mode, log_mass=best.mode.log_mass)))
        del self._found[MOST_MODES:]
        return apart

    def _joins(self, ends: Ends, found: list[_Found]) -> Array:
        """For each end, the number of the nearest mode if no valley lies between them, and otherwise -1."""
        nearest, squares = nearest_mode([each.mode for each in found], ends.points)
        centres, tops = (
            np.array(each)[nearest]
            for each in zip(*((each.mode.centre, each.height) for each in found), strict=True)
        )
        # A straight line from a point that is no peak may cut the corner of a curved ridge.
        floors = (
            np.minimum(ends.heights, tops) - 0.5 - ~ends.peak * (NEGLIGIBLE_LOG_MASS + centres.shape[1] / 4)
        )

        def crosses_valley(rows: Array, start: Array, end: Array) -> Array:
            crossed = np.zeros(len(rows), bool)
            for share in (0.5, 0.25, 0.75, 0.1, 0.9, 0.02, 0.98):
                some = rows[~crossed]
                crossed[~crossed] = (
                    self.climber.evaluator.values(start[some] + share * (end[some] - start[some]))
                    < floors[some]
                )
            return crossed

        apart = np.flatnonzero(~(squares < 1))
        apart = apart[crosses_valley(apart, ends.points, centres)]
        # The way out of a funnel's neck is to widen it first: the scales of the lower point, and then the rest.
        corners = np.where(
            (ends.heights < tops)[:, None] == np.isinf(self.climber.reach), centres, ends.points
        )
        bent = apart[~ends.peak[apart]]
        joined = ~(crosses_valley(bent, ends.points, corners) | crosses_valley(bent, corners, centres))
        nearest[np.setdiff1d(apart, bent[joined])] = -1
        return nearest

    def _differ_in_height(self, ends: Ends, joined: Array) -> Array:
        """Two peaks need no valley between them to be two, as when a spike stands on the side of a broad mode."""
        tops = np.array([each.height if each.peak else np.nan for each in self._found])[joined]
        return np.asarray(ends.peak & (abs(ends.heights - tops) > np.log(_UNLIKE_WIDTHS)))

    def _unknown(self, ends: Ends, widths: Array, most: int) -> tuple[list[int], list[int]]:
        """Counts the ends at known modes. Picks the heaviest distinct ones of the rest, and gives their hits."""
        best, joined, highest = self._found[0], self._joins(ends, self._found), ends.heights.argmax()
        if (
            joined[highest] >= 0
            and ends.heights[highest] > self._found[joined[highest]].height + ends.points.shape[1] / 2
        ):
            joined[highest] = -1  # it may stand for its mode better
        joined[self._differ_in_height(ends, joined)] = -1
        for number, each in enumerate(self._found):
            each.hits += int((joined == number).sum())
        self._lesser = np.append(self._lesser, ends.heights[(joined < 0) & ends.peak])
        # A lower mode can make up for its height by being wider, but not without end.
        lowest = best.height - NEGLIGIBLE_LOG_MASS - 15 * ends.points.shape[1]
        waiting = np.flatnonzero((joined < 0) & (ends.heights > lowest))
        masses = ends.heights[waiting] + np.log(widths[waiting]).sum(axis=1)
        waiting = waiting[np.argsort(-masses, kind="stable")]
        waiting = np.concatenate(
            [waiting[~ends.peak[waiting]][: 2 + len(ends.points) // 128], waiting[ends.peak[waiting]]]
        )
        picks: list[int] = []
        hits = []
        while len(waiting) and len(picks) < min(MOST_MODES, most):
            offsets = (ends.points[waiting] - ends.points[waiting[0]]) / widths[waiting[0]]
            near = np.sum(offsets**2, axis=1) < 1
            picks.append(int(waiting[0]))
            hits.append(int(near.sum()))
            waiting = waiting[~near]
        return picks, hits

    def _enter(self, end: Ends, widths: Array, mass: float, hits: int) -> list[Mode]:
        """The mode, if it is news: a new peak, or a new best."""
        unlike = self._differ_in_height(end, np.arange(len(self._found)))
        like = [
            each
            for each, differs in zip(self._found, unlike, strict=True)
            if not differs or abs(np.log(widths / each.mode.widths)).max() < np.log(_UNLIKE_WIDTHS)
        ]
        known = like[at] if like and (at := self._joins(end, like)[0]) >= 0 else None
        if known:
            known.hits += hits
            if mass < known.rough_mass + 1 and end.heights[0] < known.height + 1:
                return []
        mode = self.climber.describe(end.points[0], end.heights[0], widths, dense=self.dense)
        if known:
            if mode.log_mass < known.mode.log_mass:
                return []
            self._found, hits = [each for each in self._found if each is not known], known.hits
        # A point that is no peak is likely to be on its way down a funnel. Without a Hessian, the mass is noisy.
        noise = (mode.precision is None) * np.sqrt(len(widths))
        slack = NEGLIGIBLE_LOG_MASS + noise if end.peak[0] else max(NEGLIGIBLE_LOG_MASS / 2, noise)
        ranked = sorted(
            [*self._found, _Found(mode, end.heights[0], mass, slack, end.peak[0], hits)],
            key=lambda each: -each.mode.log_mass,
        )
        self._found = [each for each in ranked if each.mode.log_mass + each.slack >= ranked[0].mode.log_mass][
            :MOST_MODES
        ]
        return [mode] if not known and (end.peak[0] or ranked[0].mode is mode) else []
