"""Finds the full conditionals that are of a known family, however the kernel is written.

Each family that suits a parameter's support is fitted to the kernel's gradients, and kept if it then gives the
kernel's own values, near and far, at several values of the other parameters.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from sievewalk.graph import Array, arrays, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.partial import along
from sievewalk.graph.passes.degrees import degrees
from sievewalk.graph.passes.derivatives import NotDifferentiableError
from sievewalk.supports import Interval, Support
from sievewalk.target.block import Block
from sievewalk.target.families import Conditional, guesses
from sievewalk.target.kronecker import Kronecker
from sievewalk.target.partition import Neighbours
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target

# In widths of the mode. A free coordinate that is a log goes no farther than the second.
_DISTANCES, _FARTHEST_LOG = (3, -3, 30, -30, 1000, -1000), 3
# Of a change in log density. The sampler corrects for any error, so this only has to tell families apart.
_TOLERANCE = 1e-5


@np.errstate(all="ignore")
def conditional(target: Target, name: str, survey: Survey) -> Conditional | None:
    """Of one continuous parameter, if it is of a known family."""
    if not target.kernel.compiled:
        return None
    points = _points(target, survey)
    with contextlib.suppress(NotDifferentiableError):
        return next((each for each in _guesses(target, name, survey, points) if _fits(each, survey, points)), None)
    return None


def _is_real(support: Support) -> bool:
    return isinstance(support, Interval) and bool(np.isinf([support.low, support.high]).all())


def _points(target: Target, survey: Survey) -> list[Array]:
    """Values for the other parameters: the mode, a point well off it, and the starts of two chains."""
    mode, rng = survey.modes[0], np.random.default_rng(0)
    offset = np.minimum(3 * mode.widths, 0.5) * rng.normal(size=target.size) * ~target.mask(target.integers)
    return [mode.centre, mode.centre + offset, survey.starts[0], survey.starts[-1]]


def _guesses(target: Target, name: str, survey: Survey, points: list[Array]) -> Iterator[Conditional]:
    numbers, mode = target.numbers[name], survey.modes[0]
    block, real = Block(target, numbers.reshape(1, -1)), _is_real(target.supports[name])
    if real and degrees(ancestry([block.smooth_density]), [target.free[name]])[block.smooth_density] > 2:
        return
    # Entries that are seen to be independent are accepted one by one, which matters if they are truncated.
    apart = Neighbours(target, numbers.ravel()).components(1)
    yield from guesses(Block(target, apart[0]) if apart else block, mode)
    if real and numbers.ndim == 2 and min(numbers.shape) > 1:
        for table in sorted([numbers, numbers.T], key=len, reverse=True):
            with contextlib.suppress(np.linalg.LinAlgError):
                yield Kronecker(Block(target, table.reshape(1, -1)), len(table), mode, points[1])


def _fits(guess: Conditional, survey: Survey, points: list[Array]) -> bool:
    """Where a guard makes the density zero it says nothing, as the sampler rejects such draws."""
    block, target, mode = guess.block, guess.block.target, survey.modes[0]
    values, rng = variable(block.shape), np.random.default_rng(0)
    position = block.write(target.free, values)
    both = arrays.flatten([*target.at([block.smooth_density], position), arrays.total(guess.log_density(position))])
    farthest = np.inf if all(_is_real(target.supports[name]) for name in block.names) else _FARTHEST_LOG
    compared = 0
    for point in points:
        heights = along(both, values, target.given(point))
        kernel, guessed = heights(point[block.numbers])
        for distance in _DISTANCES if np.isfinite(kernel) else ():
            offset = distance * mode.widths[block.numbers] * rng.uniform(0.2, 1, block.shape)
            offset *= rng.choice([-1, 1], block.shape) if block.numbers.size > 1 else 1
            far_kernel, far_guessed = heights(point[block.numbers] + offset.clip(-farthest, farthest))
            if np.isfinite(far_kernel):
                change = far_kernel - kernel
                if not abs(far_guessed - guessed - change) < _TOLERANCE * (1 + abs(change)) + 1e-12 * abs(kernel):
                    return False
                compared += 1
    return compared >= len(_DISTANCES)
