"""Finds the levels of a hierarchical model in its graph, and the hyperparameters that each level hangs on."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sievewalk.graph import Array, variable
from sievewalk.graph.node import ancestry, dependents
from sievewalk.graph.passes.degrees import degrees
from sievewalk.graph.passes.dependence import WIDEST, Reach
from sievewalk.graph.passes.derivatives import NotDifferentiableError
from sievewalk.graph.passes.eigenvectors import decomposes
from sievewalk.graph.passes.sparsity import TooDenseError
from sievewalk.graph.values import evaluate
from sievewalk.numerics.algebra import WIDEST_UNROLLED
from sievewalk.supports import Real
from sievewalk.target.block import Block
from sievewalk.target.conjugacy import is_multivariate_regression, may_be_conjugate
from sievewalk.target.fields import conditional_normal
from sievewalk.target.non_centred import NonCentred
from sievewalk.target.normals import ConditionalNormal, PriorNormal
from sievewalk.target.partition import Neighbours
from sievewalk.target.target import Factor, Target

# The bottom level needs this many units. One above it needs more, or it does better among the hyperparameters.
_FEWEST_MEMBERS, _FEWEST_UPPER_UNITS = 4, 8
# Each non-centred group is compiled by itself, and each of its scales takes a slice step.
_MOST_GROUPS, _MOST_SCALES = 6, 20
# In evaluations of the density, of which a long Hamiltonian path takes as many.
_DEAREST_FIELD = 3000


@dataclass
class Level:
    """Blocks that are independent given the rest: tables of units, or one field."""

    blocks: list[Block]

    @cached_property
    def normals(self) -> list[ConditionalNormal]:
        """Raises NotDifferentiableError or TooDenseError."""
        return [conditional_normal(block) for block in self.blocks]

    @property
    def numbers(self) -> Array:
        return np.concatenate([block.numbers.ravel() for block in self.blocks])


class Hierarchy:
    """The `levels` of some coordinates from the bottom up, and those that remain at the `top`."""

    def __init__(self, target: Target, numbers: Array) -> None:
        self.target, self.numbers = target, numbers
        # A plate is a term with many entries. It gives the coordinates that they share, and the others.
        self._plates: dict[Factor, tuple[Array, Array]] = {}
        for factor in target.factors_with(numbers):
            shared = np.intersect1d(_shared(target.reaches[factor]), numbers)
            local = np.setdiff1d(np.intersect1d(target.involved[factor], numbers), shared)
            if len(local) > 1 and not factor.is_constraint:
                self._plates[factor] = shared, local
        few = [own.ravel() for own in target.numbers.values() if own.size < _FEWEST_MEMBERS]
        governing = [shared for shared, local in self._plates.values() if len(local) >= _FEWEST_MEMBERS]
        rest = self.latent = np.setdiff1d(numbers, _union([*few, *governing]))
        self.levels: list[Level] = []
        while len(rest) >= _FEWEST_MEMBERS and (level := self._lowest_level(rest)):
            self.levels.append(level)
            rest = np.setdiff1d(rest, level.numbers)
        self.top = np.setdiff1d(numbers, _union([level.numbers for level in self.levels]))

    @property
    def has_hyperparameters(self) -> bool:
        """Whether many coordinates hang on a few, which makes a funnel."""
        plates = self._plates.values()
        return bool(self.levels and len(self.top)) or any(
            len(shared) and len(local) > 2 * WIDEST_UNROLLED for shared, local in plates
        )

    @cached_property
    def field(self) -> Hierarchy | None:
        """The same with one level: all the latent coordinates, and the means and coefficients that they are added to.

        There is none if they are independent units, which do better as they are, or if its factor is too dear.
        """
        if len(self.latent) <= WIDEST_UNROLLED or [len(each.numbers) for each in self.levels] == [
            len(self.latent)
        ]:
            return None
        target, field, block = self.target, self.latent, Block(self.target, self.latent[None])
        dense = not self.levels and is_multivariate_regression(target)
        if dense and all(may_be_conjugate(target, [name]) for name in block.names):
            return None  # its factor would be dense, and Gibbs draws need none
        values = variable(block.shape)
        ordered = ancestry([block.on_natural_scale(block.smooth_density, values)])
        if any(map(decomposes, dependents(ordered, [values]))):
            return (
                None  # each eigenvector depends on every entry, and has no curvature where eigenvalues meet
            )
        linear, locations = [node for node, each in degrees(ordered, [values]).items() if each == 1], [values]
        for name in target.names_of(np.setdiff1d(self.numbers, field)):
            free, own = target.free[name], target.numbers[name].ravel()
            if isinstance(target.supports[name], Real) and not dependents(ordered, [free]).isdisjoint(linear):
                joint = degrees(ordered, [*locations, free])
                if all(joint[node] == 1 for node in linear):
                    field, locations = (
                        np.union1d(field, np.intersect1d(own, self.numbers)),
                        [*locations, free],
                    )
        whole = copy.copy(self)
        whole.levels, whole.top = [Level([Block(target, field[None])])], np.setdiff1d(self.numbers, field)
        try:
            (normal,) = whole.levels[0].normals
        except NotDifferentiableError, TooDenseError:
            return None
        # With no hyperparameter to widen it, one normal would not reach a heavy tail.
        suits = len(whole.top) or normal.is_exact or target.is_log_concave
        return whole if suits and normal.work < _DEAREST_FIELD * target.work else None

    def _lowest_level(self, numbers: Array) -> Level | None:
        """Tries all, the parameters with few neighbours, each by itself (as groups may cross), and parts of them."""
        owns = sorted((np.intersect1d(own, numbers) for own in self.target.numbers.values()), key=len)
        fewest = _FEWEST_UPPER_UNITS if self.levels else _FEWEST_MEMBERS
        sparse = numbers[~Neighbours(self.target, numbers).hubs()]
        mostly = _union([own for own in owns if np.isin(own, sparse).sum() > len(own) / 2])
        for members in {each.tobytes(): each for each in (numbers, mostly, *owns[::-1], sparse)}.values():
            if len(members) < fewest:
                continue
            graph = Neighbours(self.target, members)
            tables = graph.components(WIDEST) or []
            # Each table is compiled by itself, which for wide units is slow.
            if sum(map(len, tables)) >= fewest and (
                len(tables) == 1 or tables[-1].shape[1] <= WIDEST_UNROLLED
            ):
                return Level([Block(self.target, table) for table in tables])
        return None

    def above(self, level: Level) -> Array:
        """The top coordinates that share a term with the level."""
        factors = self.target.factors_with(level.numbers)
        return np.intersect1d(self.top, _union([self.target.involved[factor] for factor in factors]))

    def sets(self, numbers: Array) -> list[Array]:
        """Top coordinates, split by the group that they govern."""
        sets = [np.intersect1d(numbers, above) for above, _, _ in self._clusters()]
        return [each for each in [*sets, np.setdiff1d(numbers, _union(sets))] if len(each)]

    def non_centred(self, point: Array, among: Array) -> list[NonCentred]:
        """For each group among these coordinates, the scales of its prior, with the group non-centred by that prior."""
        return [
            block
            for block in self._non_centred
            if np.isin(block.members, among).all()
            and np.isfinite(evaluate([block.log_volume], self.target.given(point))[0])
        ]

    @cached_property
    def _non_centred(self) -> list[NonCentred]:
        target, blocks = self.target, []
        for hyperparameters, members, ties in itertools.islice(
            self._clusters(priors_only=True), _MOST_GROUPS
        ):
            tables = Neighbours(target, members, ties).components(WIDEST_UNROLLED)
            try:
                normal = PriorNormal(
                    Block(target, tables[0] if tables and len(tables) == 1 else members[:, None]), ties
                )
            except NotDifferentiableError:
                continue
            # A location does not change the group's volume, and a metric can follow it unaided.
            some, point = hyperparameters[: 2 * _MOST_SCALES], np.sin(np.arange(target.size)) / 10
            base, *moved = (
                evaluate([normal.log_volume], target.given(point + 0.1 * target.mask(at)))[0]
                for at in [some[:0], *some]
            )
            if 0 < len(scales := some[~np.isclose(moved, base)]) <= _MOST_SCALES:
                blocks.append(NonCentred(scales, [normal], in_turn=True))
        return blocks

    def _ties(self) -> Iterator[tuple[Factor, Array, Array]]:
        """The terms that tie a group to hyperparameters, each with both."""
        for factor, involved in self.target.involved.items():
            touched = (np.intersect1d(level.numbers, involved) for level in self.levels)
            if (members := next(filter(len, touched), None)) is not None:
                yield factor, np.intersect1d(self.top, involved), members
            elif factor in self._plates:
                yield factor, *self._plates[factor]

    def _clusters(self, *, priors_only: bool = False) -> Iterator[tuple[Array, Array, list[Factor]]]:
        """Ties, gathered where they share hyperparameters."""
        clusters: list[tuple[Array, Array, list[Factor]]] = []
        for factor, above, below in self._ties():
            if (
                len(above)
                and not factor.is_constraint
                and (not priors_only or factor.is_prior_of(self.target.names_of(below), len(below)))
            ):
                joined = [each for each in clusters if np.isin(each[0], above).any()]
                clusters = [each for each in clusters if not np.isin(each[0], above).any()]
                aboves, belows, factors = zip(*joined, (above, below, [factor]), strict=True)
                clusters.append((_union(aboves), _union(belows), [each for own in factors for each in own]))
        for above, below, ties in clusters:
            if len(members := np.setdiff1d(below, above)) > 1:
                yield above, members, ties


def _shared(reach: Reach) -> Array:
    """The coordinates that nearly every entry depends on."""
    found = [np.fromiter(reach.wide, int)]
    for lists in reach.local:
        numbers, counts = np.unique(lists, return_counts=True)
        found.append(numbers[counts > 0.9 * lists.size / lists.shape[-1]])
    return _union(found)


def _union(sets: Sequence[Array]) -> Array:
    return np.unique(np.concatenate([np.zeros(0, int), *sets]))
