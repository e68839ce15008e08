"""Finds where the mass is, and starts the chains there.

An evaluation costs about a microsecond, so the search can be wide: screen many points, climb from the best and from
others at many scales, and go on while climbs keep finding new peaks.
"""

import contextlib

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.float_errors import OVERFLOW, UNDERFLOW, watch
from sievewalk.graph import Array
from sievewalk.inference.branches import branch_peaks
from sievewalk.inference.feasible import within_constraints
from sievewalk.inference.importance import covering_mixture
from sievewalk.inference.modes import FEW_COORDINATES, MOST_MODES, Census, Climber
from sievewalk.inference.starts import Scatter
from sievewalk.inference.symmetries import MOST_MAPS, images_of, usual_maps
from sievewalk.runtime.evaluator import Evaluator
from sievewalk.target.components import ComponentNormals
from sievewalk.target.integrated import Integrated, integrable_units
from sievewalk.target.survey import Mode, Survey, nearest_mode

# The work of the first round of climbs, and of all of them if the density proves rugged. A billion takes about 15 ms.
_FIRST_WORK, _MOST_WORK = 2e9, 5e11
_FEWEST_CLIMBS, _MOST_CLIMBS = 16, 4096
# The search ends when a climb is this many times likelier to reach a known mode than a new peak, however low.
_ODDS = 10
# No jump carries many units between modes. A chain that began in one so light would give it far too much weight.
_LEAST_SHARE = 0.01


@np.errstate(all="ignore")
def explore(
    evaluator: Evaluator, given: Array, rng: np.random.Generator, *, hierarchical: bool, approximate: bool
) -> Survey:
    """`given` has each chain's start, with NaN where the user gave none."""
    target, scatter = evaluator.target, Scatter(evaluator.target, rng)
    climber = Climber(evaluator, scatter)
    census = Census(climber, dense=target.size <= FEW_COORDINATES or not hierarchical)
    first = _first_points(climber, scatter, given)
    with target.kernel.caller.forgiving():
        if not census.dense and (marginal := _with_units_integrated(climber, first, given)):
            return marginal
        census.add(first)
        if not target.is_log_concave:
            _search(census, scatter)
    if target.is_log_concave:
        survey = Survey(census.modes[:1], given, "The density is proved to have one mode.")
    else:
        symmetries = _symmetries(census, scatter)
        complete = census.is_complete
        survey = Survey(census.modes, given, _account(census, complete=complete), complete, symmetries)
    draws = None
    smooth = all(mode.precision is not None for mode in survey.modes)
    if approximate and survey.complete and (smooth or target.size <= FEW_COORDINATES / 5):
        mixture = survey.mixture(np.arange(target.size)[None], tamed=not target.kernel.compiled)
        survey.approximation, draws = covering_mixture(evaluator, mixture, rng) or (None, None)
    if draws is not None and np.isnan(given).all():
        survey.starts = np.resize(draws, given.shape)
    elif np.isnan(given).any():
        survey.starts = _near_modes(evaluator, scatter, survey.modes, given)
    if not np.isfinite(heights := evaluator.values(survey.starts)).all():
        raise _no_density(evaluator, survey.starts[[heights.argmin()]], "the start", "Give another init.")
    return survey


def _with_units_integrated(climber: Climber, first: Array, given: Array) -> Survey | None:
    """A survey of the hyperparameters of a mixture prior. There is none if Laplace's method leads far astray."""
    whole, rng = climber.evaluator, climber.rng
    if not whole.has_gradient or not (components := integrable_units(whole.target)):
        return None
    point = _typical_point(climber, components, first)
    target = Integrated(components, point, guess := climber.widths(point[None], np.ones(len(point)))[0])
    marginal = Evaluator(target, whole.workers, whole.monitor)
    try:
        found = explore(marginal, given[:, target.kept], rng, hierarchical=False, approximate=False)
    except ModelError:  # the search of the whole target can say what is wrong
        return None
    centres = np.array([target.completed(mode.centre) for mode in found.modes])
    # The expansion favours the modes that are near it, so each is weighed again with its own. Mirror images share one.
    masses = np.array([mode.log_mass for mode in found.modes])
    _, distinct, kinds = np.unique(masses.round(2), return_index=True, return_inverse=True)
    errors = np.array([target.error(centres[at]) for at in distinct])[kinds]
    if not (abs(errors) < components.block.numbers.size).all():
        return None
    masses -= errors
    heavy = np.argsort(-masses, kind="stable")[: np.sum(masses > masses.max() + np.log(_LEAST_SHARE))]
    starts = _near_modes(
        marginal, Scatter(target, rng), [found.modes[at] for at in heavy], given[:, target.kept]
    )
    starts = np.where(np.isnan(given), [target.completed(each) for each in starts], given)
    if not np.isfinite(whole.values(starts)).all():
        return None
    widths = climber.widths(centres[heavy], guess)
    modes = [Mode(centres[at], own, None, masses[at]) for at, own in zip(heavy, widths, strict=True)]
    account = found.account + " No chain began in those with under 1% of the mass of the heaviest." * (
        len(heavy) < len(masses)
    )
    maps = None if found.symmetries is None else target.completed_maps(found.symmetries)
    return Survey(modes, starts, account, found.complete, maps)


def _typical_point(climber: Climber, components: ComponentNormals, first: Array) -> Array:
    """Fits the units alone, and then the rest with them integrated out. A joint climb would go down the funnel."""
    whole, ones = climber.evaluator, np.ones(first.shape[1])
    own = ones * whole.target.mask(components.block.numbers)
    target = Integrated(components, climber.climb(first[:1], own, retreat=False).points[0], ones)
    marginal = Climber(Evaluator(target, whole.workers, whole.monitor), Scatter(target, climber.rng))
    ends = marginal.climb(first[:, target.kept], ones[target.kept])
    return target.completed(ends.points[ends.heights.argmax()])


def _search(census: Census, scatter: Scatter) -> None:
    climber, evaluator, size = census.climber, census.climber.evaluator, scatter.target.size
    compiled = scatter.target.kernel.compiled
    work = climber.work * (1 if compiled else 10)  # the time of a call to Python is unknown, and may be long
    count = int(np.clip(_FIRST_WORK / work, _FEWEST_CLIMBS, _MOST_CLIMBS / 8))
    # In many dimensions, more random starts soon stop helping.
    most = max(
        4 * count, min(_MOST_WORK / work, _MOST_CLIMBS * min(1, 32 / size) if compiled else 16 * count)
    )
    group = int(np.clip(256 / size, 1, 32 if compiled else 8))  # of points screened for each start
    peaks = branch_peaks(evaluator, census.modes[0], climber.reach)
    if len(peaks := peaks[evaluator.values(peaks) > -np.inf]):
        census.add(peaks.repeat(2, axis=0))  # twice, as they are no matter of chance
    new = census.modes
    while climber.can_climb and (count or new):
        new = new + _recombine(census, scatter.rng, new, int(most))
        starts = [_best_images(census, scatter, new, max(count, _FEWEST_CLIMBS))]
        if count:
            groups = scatter.widely(census.modes, count // 2, group)
            heights = evaluator.values(groups.reshape(-1, size)).reshape(groups.shape[:2])
            starts.append(groups[np.arange(len(groups)), heights.argmax(axis=1)])
            starts.append(scatter.widely(census.modes, count // 2, 1)[:, 0])
        points = _made_possible(evaluator, scatter, np.vstack(starts), census.modes[0].centre)
        if not len(points):  # the density is zero nearly everywhere
            break
        new = census.add(points)
        # Many modes of like mass are what noise looks like before the signal is found, so they earn a longer search.
        crowded = len(census.modes) > _ODDS
        rugged = crowded or census.singletons * _ODDS > sum(census.hits)
        left = max(0, most * (4 if crowded and compiled else 1) - census.climbs)
        count = int(min(min(2 * census.climbs, _MOST_CLIMBS) if rugged else count * bool(new), left)) // 2 * 2
        new = new if len(census.modes) < MOST_MODES else []  # their images would find no room


def _recombine(census: Census, rng: np.random.Generator, modes: list[Mode], most: int) -> list[Mode]:
    """Climb from each of these modes with one coordinate from another, and so on from any new ones. Returns those.

    Where each of several coordinates has its own modes, there is one for every combination. Random starts miss many.
    """
    found: list[Mode] = []
    while modes and len(known := census.modes) > 1 and most > 0:
        own, others = (np.array([(mode.centre, mode.widths) for mode in each]) for each in (modes, known))
        size = own.shape[2]
        rows, columns = np.divmod(rng.permutation(len(modes) * size)[:most], size)
        mine, theirs = own[rows, :, columns, None], others[:, :, columns].T
        # A donor must lie many widths away, by the narrower of the two.
        differs = abs(mine[:, 0] - theirs[:, 0]) > 5 * np.minimum(mine[:, 1], theirs[:, 1])
        donors, children = (differs * rng.uniform(size=differs.shape)).argmax(axis=1), own[rows]
        children[np.arange(len(rows)), :, columns] = others[donors, :, columns]
        heights = census.climber.evaluator.values(children[:, 0])
        children = children[differs.any(axis=1) & (heights > -np.inf)]
        modes = census.add(children[:, 0], children[:, 1]) if len(children) else []
        found, most = found + modes, most - len(children)
    return found


def _best_images(census: Census, scatter: Scatter, modes: list[Mode], count: int) -> Array:
    """The highest images of these modes that are not at known ones."""
    if not modes:
        return np.zeros((0, scatter.target.size))
    maps = usual_maps(scatter.target, scatter.linear, 2 * count)
    images = scatter.rounded(images_of(scatter.target, np.array([mode.centre for mode in modes]), maps))
    images = images[nearest_mode(census.modes, images)[1] > 1]
    heights = census.climber.evaluator.values(images)
    return np.asarray(images[np.argsort(-heights, kind="stable")[: count // 8 + 4 * len(modes)]])


def _symmetries(census: Census, scatter: Scatter) -> Array:
    """Those that take the heaviest mode to another, as rows for `Symmetry`. Its images get its mass.

    Climbs to mirror images need not stop at matching points, and their masses could then seem far apart.
    """
    evaluator, best = census.climber.evaluator, census.modes[0]
    maps = usual_maps(scatter.target, scatter.linear, int(np.clip(2**20 / scatter.target.size, 8, 64)))
    images = images_of(scatter.target, best.centre, maps)
    height, *heights = evaluator.values(np.vstack([best.centre, images]))
    alike = np.flatnonzero(np.isclose(heights, height, 1e-9, 1e-6))
    found = np.unique(maps[alike[census.add_images(images[alike])]], axis=0)[:MOST_MAPS]
    if len(found) > 1:  # two swaps make a cycle of three labels
        twice = images_of(scatter.target, images_of(scatter.target, best.centre, found), found)
        census.add_images(twice[nearest_mode(census.modes, twice)[1] > 1][:MOST_MAPS])
    return np.asarray(found)


def _made_possible(evaluator: Evaluator, scatter: Scatter, points: Array, inside: Array) -> Array:
    """Points of zero density are drawn towards one that is inside, and dropped if that is not enough."""
    outside = np.arange(len(points))
    for _ in range(6):
        if not len(outside := outside[evaluator.values(points[outside]) == -np.inf]):
            break
        points[outside] = scatter.rounded(points[outside] + 0.6 * (inside - points[outside]))
    return np.delete(points, outside, axis=0)


def _account(census: Census, *, complete: bool) -> str:
    count, least = len(census.modes), min(census.hits)
    search = f"A search of {census.climbs:,} climbs found"
    if not complete:
        return f"{search} {count} modes and not all, so the chains had to cross between them unaided."
    if count == 1:
        return f"{search} one mode with mass, which {least:,} of them reached."
    return f"{search} {count} modes with mass, each of which at least {least:,} reached."


def _first_points(climber: Climber, scatter: Scatter, given: Array) -> Array:
    """A few points of positive density: the given ones, and the best of some within 2 of the origin, as in Stan."""
    evaluator, rng, size = climber.evaluator, scatter.rng, scatter.target.size
    few = 4 if scatter.target.kernel.compiled else 1
    points = scatter.from_origin(np.full((4 * few, 1), 2.0))
    own = np.unique(np.where(np.isnan(given), points[0], given)[np.isfinite(given).any(axis=1)], axis=0)[
        :MOST_MODES
    ]
    own, tries = (
        own[np.isfinite(evaluator.values(own))],
        int(np.clip(2e7 / (scatter.target.work + size), 64, 4096)),
    )
    for attempt in range(9):
        with (
            scatter.target.kernel.caller.forgiving()
        ):  # if it raises everywhere, `_no_density` lets that through
            heights = evaluator.values(points)
        if len(own) or np.isfinite(heights).any():
            best = np.argsort(-heights, kind="stable")[: min(few, np.isfinite(heights).sum())]
            return np.vstack([own, points[best]])
        if attempt == 0:
            failed, points = points[:1], within_constraints(evaluator, climber.best_integers(points))
            centres = np.vstack([np.nan_to_num(given[:1]), points])
            continue
        # Ever wilder, on all scales. Many boundaries lie at zero.
        radii = 10.0 ** rng.uniform(*((-12, 10) if attempt > 4 else (-3, 3)), (tries, 1))
        points = np.resize(centres, (tries, size)) + rng.uniform(-1, 1, (tries, size)) * np.where(
            scatter.linear, radii, radii.clip(max=30)
        )
        points[1::3] = abs(points[1::3])
        points[2::3] = np.where(scatter.whole, np.maximum(scatter.low, 0) + radii[2::3], points[2::3])
        points = scatter.rounded(points)
    raise _no_density(
        evaluator, failed, "every start that was tried", "If it is not so everywhere, give init."
    )


def _no_density(evaluator: Evaluator, point: Array, where: str, remedy: str) -> ModelError:
    if isinstance(evaluator.target, Integrated):  # which has no values to give the user's function
        return ModelError("Laplace's method gives no density.")
    height = evaluator.unchecked_values(point)
    evaluator.verify(point, height)
    values = ", ".join(
        f"{name}={np.array2string(each[0], precision=4, threshold=6)}"
        for name, each in evaluator.natural(point)[0].items()
    )
    kernel, natural = (
        evaluator.target.kernel,
        {name: each[0] for name, each in evaluator.natural(point)[0].items()},
    )
    with contextlib.suppress(ValueError, ArithmeticError):
        for error in watch(kernel.function, natural).errors:
            if error.kind in (OVERFLOW, UNDERFLOW):
                remedy = f"{error.line} {error.kind}s there: add up logs instead of multiplying densities. {remedy}"
                break
    if height[0] != -np.inf:
        remedy = (
            f"Look for missing values (NaN) in the data, and for logs or roots of negative numbers. {remedy}"
        )
    return ModelError(
        f"The kernel is {'-inf' if height[0] == -np.inf else 'NaN'} at {where}, such as {values}. {remedy}"
    )


def _near_modes(evaluator: Evaluator, scatter: Scatter, modes: list[Mode], given: Array) -> Array:
    """Overdispersed draws around the modes, each of which gets a chain while there are enough."""
    size, owners = given.shape[1], np.arange(len(given)) % len(modes)
    centres, offsets = np.zeros(given.shape), 1.5 * scatter.rng.normal(size=given.shape)
    for number, mode in enumerate(modes[: len(given)]):
        factor = mode.widths if mode.precision is None else mode.ellipsoid(np.arange(size)[None]).factor[0]
        own = owners == number
        centres[own], offsets[own] = (
            mode.centre,
            offsets[own] @ factor.T if factor.ndim == 2 else offsets[own] * factor,
        )
    # A typical draw is half a nat a coordinate below its peak.
    floors = evaluator.values(centres) - (10 + 2 * size if np.isnan(given).all() else np.inf)
    waiting = np.ones(len(given), bool)
    for _ in range(30):
        starts = np.where(np.isnan(given), centres + offsets, given)
        waiting[waiting] = ~(evaluator.values(starts[waiting]) > floors[waiting])
        offsets[waiting] *= -0.6
        if not waiting.any():
            break
    return np.where(np.isnan(given), centres + offsets * ~waiting[:, None], given)
