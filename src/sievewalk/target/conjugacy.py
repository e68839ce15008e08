"""Finds the full conditionals that are of a known family, however the kernel is written.

Each family that suits a parameter's support is fitted to the kernel's gradients, and kept if it then gives the
kernel's own values, near and far, at several values of the other parameters.
"""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from sievewalk.graph import Array, arrays, ops, variable
from sievewalk.graph.node import ancestry, dependents
from sievewalk.graph.partial import along
from sievewalk.graph.passes.degrees import degrees
from sievewalk.graph.passes.derivatives import NotDifferentiableError
from sievewalk.graph.passes.sparsity import TooDenseError
from sievewalk.graph.values import STRUCTURAL
from sievewalk.numerics.algebra import WIDEST_UNROLLED
from sievewalk.supports import Box, Covariance, Interval, Support
from sievewalk.target.block import Block
from sievewalk.target.families import Conditional, Normal, families
from sievewalk.target.kronecker import Kronecker, has_two_factors
from sievewalk.target.partition import Neighbours
from sievewalk.target.survey import Mode, Survey
from sievewalk.target.target import Target, smooth_part

# In widths of the mode. A free coordinate that is a log goes no farther than the second.
_DISTANCES, _FARTHEST_LOG = (3, -30, 1000, -1000), 3
# Of a change in log density. The sampler corrects for any error, so this only has to tell families apart.
_TOLERANCE = 1e-5
# A basis is dense, and takes three gradients a row to find.
_MOST_ROWS = 600
# No family's density needs another function of its variate. Pivoting and the maps of supports need the choices.
_ELEMENTARY = {
    *STRUCTURAL, *ops.INTEGRAL, *ops.COMPARISONS, *ops.BITWISE,
    "variable", "divide", "fma", "sqrt", "power", "exp", "log", "log1p", "where",
} - {"callback"}  # fmt: skip


def may_be_conjugate(target: Target, names: Sequence[str]) -> bool:
    """A quick test on the graph alone. Parameters that take any real value must be jointly normal."""
    density = smooth_part(target.factors_with(target.numbers_of(names)))
    ordered, free = ancestry([density]), [target.free[name] for name in names]
    if all(_is_real(target.supports[name]) for name in names):
        return degrees(ordered, free)[density] <= 2
    return all(node.op in _ELEMENTARY for node in dependents(ordered, free))


@np.errstate(all="ignore")
def conditionals(target: Target, names: Sequence[str], survey: Survey) -> list[Conditional]:
    """Of those continuous parameters whose family is known. Ones that are jointly normal share a block."""
    groups: list[list[str]] = []
    for name in sorted(names, key=lambda name: -target.free[name].size):
        if may_be_conjugate(target, [name]):
            real = (each for each in groups if all(_is_real(target.supports[one]) for one in [*each, name]))
            if group := next((each for each in real if may_be_conjugate(target, [*each, name])), None):
                group.append(name)
            else:
                groups.append([name])
    found, points = [], _points(target, survey)
    for group in groups:
        with contextlib.suppress(NotDifferentiableError, TooDenseError):
            guesses = _guesses(target, group, survey.modes[0], points)
            if fitting := next((each for each in guesses if _fits(each, survey.modes[0], points)), None):
                found.append(fitting)
            elif len(group) > 1:
                groups += [[name] for name in group]
    return found


def is_multivariate_regression(target: Target) -> bool:
    """Whether there is a covariance matrix, and coefficients that nearly all meet each other, as in a VAR."""
    boxes = target.numbers_of(name for name, each in target.supports.items() if isinstance(each, Box))
    if not len(boxes) or not any(isinstance(each, Covariance) for each in target.supports.values()):
        return False
    graph = Neighbours(target, boxes)
    return bool((graph.dense | (2 * graph.degrees > len(boxes))).all())


def _is_real(support: Support) -> bool:
    return isinstance(support, Interval) and bool(
        np.isinf(support.low).all() and np.isinf(support.high).all()
    )


def _points(target: Target, survey: Survey) -> list[Array]:
    """Values for the other parameters: the mode, a point well off it, and a chain's start."""
    mode, rng = survey.modes[0], np.random.default_rng(0)
    offset = np.minimum(3 * mode.widths, 0.5) * rng.normal(size=target.size) * ~target.mask(target.integers)
    return [mode.centre, mode.centre + offset, survey.starts[-1]]


def _guesses(target: Target, names: list[str], mode: Mode, points: list[Array]) -> Iterator[Conditional]:
    """The cheapest to draw from come first."""
    graph = Neighbours(target, numbers := target.numbers_of(names))
    if len(names) == 1:
        # Members that are seen to be independent are accepted one by one, which matters if they are truncated.
        apart = graph.components(target.supports[names[0]].width)
        yield from families(Block(target, apart[0] if apart else numbers[None]), mode)
    if not _is_real(target.supports[names[0]]):
        return
    tables = graph.components(WIDEST_UNROLLED) or []
    block = Block(target, tables[0] if len(tables) == 1 else numbers[None])
    for table in _tables([target.numbers[name] for name in names]) if block.width > WIDEST_UNROLLED else ():
        matrix = Block(target, table.reshape(1, -1))
        with contextlib.suppress(np.linalg.LinAlgError):
            if len(table) <= _MOST_ROWS and has_two_factors(matrix, len(table), mode, points):
                yield Kronecker(matrix, len(table), mode, points[1])
    yield Normal(block, mode)


def _tables(owns: list[Array]) -> Iterator[Array]:
    """The ways to stack some parameters' coordinates as rows: along each axis of the first, and in one column."""
    for axis in range(-1, -owns[0].ndim - 1, -1):
        length = owns[0].shape[axis]
        if length > 1 and all(length in own.shape for own in owns):
            axes = [
                axis if own.shape[axis:][:1] == (length,) and own.ndim >= -axis else own.shape.index(length)
                for own in owns
            ]
            table = np.vstack(
                [np.moveaxis(own, at, -1).reshape(-1, length) for own, at in zip(owns, axes, strict=True)]
            )
            if len(table) > 1:
                yield table
    yield np.concatenate([own.ravel() for own in owns])[:, None]


def _fits(guess: Conditional, mode: Mode, points: list[Array]) -> bool:
    """Where a guard makes the density zero it says nothing, as the sampler rejects such draws."""
    block, target = guess.block, guess.block.target
    values, rng = variable(block.shape), np.random.default_rng(0)
    position = block.write(target.free, values)
    both = arrays.flatten(
        [*target.at([block.smooth_density], position), arrays.total(guess.log_density(position))]
    )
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
                if not abs(far_guessed - guessed - change) < _TOLERANCE * (1 + abs(change)) + 1e-12 * abs(
                    kernel
                ):
                    return False
                compared += 1
    return compared >= len(_DISTANCES)
