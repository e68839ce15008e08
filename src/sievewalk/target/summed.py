"""A target with some integers summed out, and the way back to them: a draw from their conditional.

Chains then move on the marginal density, which is smooth, and on which they mix faster: Liu, Wong and Kong (1994).
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, ops
from sievewalk.graph.node import ancestry, broadcast, dependents
from sievewalk.graph.passes.dependence import NONE
from sievewalk.graph.passes.optimise import simplify
from sievewalk.graph.passes.tabulate import tabulate
from sievewalk.graph.passes.terms import ONE
from sievewalk.graph.random import Stream
from sievewalk.supports import Box
from sievewalk.target.cells import Cells, Piece
from sievewalk.target.forward import backward, categorical, forward
from sievewalk.target.origin import CONSTRAINT, SUMMED
from sievewalk.target.target import Factor, Target, combine

# The chance of the values beyond a window, in all cells together, that is taken for none.
_NEGLIGIBLE = 1e-6
_RUNGS = 36  # values beyond a window at which the weight is read, each twice as far as the last
_MOST_PADDING = 4


class UnsuitedSumError(Exception):
    """The run must begin again, with fewer integers summed out or with more of their values."""


class TruncationError(UnsuitedSumError):
    """A window of values may leave out mass."""


def bounds(target: Target, names: Iterable[str]) -> Array:
    """The least and the greatest value of each entry of these integers."""
    boxes = [each for name in names if isinstance(each := target.supports[name], Box)]
    return np.hstack([[each.low.ravel(), each.high.ravel()] for each in boxes])


class Summed(Target):
    """`whole` without the parameters that are `summed`. The kernel is still the user's, of them all.

    One integer of a cell may be `cut` to a window of its values, and then `may_lose_mass` must be watched.
    """

    is_log_concave = False

    def __init__(self, whole: Target, summed: list[str], pieces: list[Piece], cells: Cells) -> None:
        self.whole, self.summed, self.cells, self._pieces = whole, summed, cells, pieces
        self._lay_out(
            whole.kernel, {name: each for name, each in whole.supports.items() if name not in summed}
        )
        self._low, self._high = bounds(whole, summed)
        self.cut, self.window = self._low + cells.count <= self._high, int(cells.count.max())
        self.is_truncated = bool(self.cut.any())
        self.states = int(cells.states.max())
        self.table = self._low[:, None] + cells.offsets(np.arange(self.states))  # each integer in each state
        singles = [piece for piece in pieces if cells.steps == 1 or piece.integers.shape[1] == 1]
        self._possible = np.arange(self.states) < cells.states[:, None]
        self._own = _or_zero_density(self._log_weights(singles, self.table), self._possible)
        self._last = self._own
        if cells.steps > 1:
            self._own = arrays.reshape(self._own, (cells.steps, cells.chains, self.states))
            self._links = self._link_weights([piece for piece in pieces if piece.integers.shape[1] == 2])
            self._last = forward(self._own, self._links)[0]
        shift = arrays.cancelling_shift(self._last, -1)
        sums, shift = arrays.total(ops.exp(self._last - shift), -1), shift[:, 0]
        total = arrays.reduce("add_logs", sums) + arrays.total(shift)
        gone = dict.fromkeys(whole.factors_with(whole.numbers_of(summed)))
        parts = tuple(each for each in gone if each.origin is not CONSTRAINT)
        self._marginal = Factor(ONE, ops.log(sums) + shift, total, SUMMED, parts)
        self.factors = [*(each for each in whole.factors if each not in gone), self._marginal]
        self.density = combine(self.factors)
        varying = dependents(ancestry(whole.rounding_errors), (whole.free[name] for name in summed))
        self.rounding_errors = [each for each in whole.rounding_errors if each not in varying]
        self.rounding_errors += self._tabulate(
            [each for each in whole.rounding_errors if each in varying], self.table
        )

    def numbers_of(self, names: Iterable[str]) -> Array:
        """A summed integer has no coordinates, and mixes as all of those do that it is drawn from."""
        names = list(names)
        return super().numbers_of(names if set(names).isdisjoint(self.summed) else self.supports)

    def describe(self) -> str:
        how = " by the forward recursion" * (self.cells.steps > 1)
        window = ", beyond which the mass is negligible" * self.is_truncated
        return f"{', '.join(self.summed)}: summed out{how} over {self.states:,} values{window}"

    def _by_name(self) -> dict[str, Array]:
        """Each parameter's places among the summed integers."""
        order = self.whole.numbers_of(self.summed)
        return {name: np.searchsorted(order, self.whole.numbers[name]) for name in self.summed}

    def _tabulate(self, roots: list[Node], table: Array) -> list[Node]:
        alike = (table == table[0]).all()  # and then one row stands for all, in memory and in the work
        return tabulate(
            roots,
            {
                self.whole.free[name]: constant(
                    np.broadcast_to(table[0], (*at.shape, table.shape[1])) if alike else table[at]
                )
                for name, at in self._by_name().items()
            },
        )

    def _log_weights(self, pieces: list[Piece], table: Array, columns: Array | None = None) -> Node:
        """For each cell and each column of values. `columns` gives each cell its own order of them."""
        size, count = self.cells.size, table.shape[1]
        found = self._tabulate([node for each in pieces for node in (each.entries, each.multiplier)], table)
        parts, scalars = [], []
        for piece, entries, multiplier in zip(pieces, found[::2], found[1::2], strict=True):
            # A link is its later cell's. An entry that involves no integer may go to any cell.
            owners = np.where(piece.integers == NONE, 0, self.cells.cell[piece.integers]).max(axis=1)
            if entries.is_filled_with(0):
                continue
            if len(owners) == 1:  # a Python loop makes thousands of these
                scalars.append((arrays.ravel(multiplier * entries), owners))
                continue
            owners = owners.reshape(piece.entries.shape)
            parts.append((multiplier, _by_cell(entries, owners, size, columns)))
        if scalars:
            rows, owners = zip(*scalars, strict=True)
            parts.append((ONE, _by_cell(arrays.stack(rows), np.concatenate(owners), size, columns)))
        # Constants come first, and so are added once and for all.
        terms = sorted(
            (multiplier * part for multiplier, part in parts), key=lambda each: not each.is_constant
        )
        return broadcast(simplify(sum(terms, constant(0.0))), (size, count))

    def _link_weights(self, pieces: list[Piece]) -> Node:
        """Cells at even steps take one of a pair of states, and those at odd steps the other."""
        cells, states = self.cells, self.states
        even, odd = np.divmod(np.arange(states**2), states)
        is_odd = (np.arange(cells.size) // cells.chains % 2 == 1)[:, None]
        table = self._low[:, None] + cells.offsets(np.where(is_odd[cells.cell], odd, even))
        columns = np.where(is_odd, odd * states + even, even * states + odd)
        links = self._log_weights(pieces, table, columns)
        first = arrays.reshape(links[: cells.chains], (cells.chains, states, states))[..., 0]
        if not first.is_filled_with(0):  # what these pieces say of the first cells alone
            self._own = arrays.concatenate([_or_zero_density(self._own[0] + first)[None], self._own[1:]])
        shape = (cells.steps - 1, cells.chains, states, states)
        return _or_zero_density(arrays.reshape(links[cells.chains :], shape))

    def draw(self, stream: Stream) -> tuple[dict[str, Node], Node]:
        """The integers, given the free variables, and the log of the chance of that draw."""
        cells, chains = self.cells, np.arange(self.cells.chains)
        if cells.steps == 1:
            states = categorical(self._own, stream.uniform((cells.size,)))
            joint = arrays.total(self._own[chains, states])
        else:
            states = backward(self._own, self._links, stream.uniform((cells.steps, cells.chains)))
            steps = np.arange(cells.steps)[:, None]
            joint = arrays.total(arrays.gather(self._own, [steps, chains, states]))
            joint += arrays.total(arrays.gather(self._links, [steps[:-1], chains, states[1:], states[:-1]]))
        own = arrays.ravel(states)[cells.cell]
        if len(cells.cell) == len(np.unique(cells.cell)):
            values = self._low.astype(int) + own
        else:
            values = arrays.gather(self.table.astype(int), [np.arange(len(cells.cell)), own])
        drawn = {name: arrays.gather(values, [at]) for name, at in self._by_name().items()}
        return drawn, joint - self._marginal.total

    def _weights_within_bounds(self, table: Array) -> Node:
        outside = np.zeros((self.cells.size, table.shape[1]), bool)
        np.logical_or.at(outside, self.cells.cell, table > self._high[:, None])
        return _or_zero_density(self._log_weights(self._pieces, table), ~outside)

    def coarse_density(self, stride: int) -> Node:
        """Roughly the density with windows so many times as long, from the values that lie a stride apart."""
        table = self._low[:, None] + np.where(self.cut, stride, 1)[:, None] * (
            self.table - self._low[:, None]
        )
        weights = _or_zero_density(self._weights_within_bounds(table), self._possible)
        total = arrays.total(arrays.logsumexp(weights, -1)) + float(self.cut.sum() * np.log(stride))
        return combine(self.factors[:-1]) + total

    @cached_property
    def may_lose_mass(self) -> Node:
        """Whether, given the free variables, the values beyond a window cannot be shown to be negligible.

        Their weights must fall at every rung of a ladder. Each rung then bounds the values up to the next.
        """
        if not self.is_truncated:
            return constant(False)
        cells, gaps = self.cells, self.window * 2.0 ** np.arange(_RUNGS)[:, None]
        others = int(cells.stride[self.cut].max())  # the joint values of a cell's other integers
        rungs = gaps + np.arange(_RUNGS)[:, None]  # odd and even, as some values may be impossible
        table = np.where(
            self.cut[:, None, None], self._low[:, None, None] + rungs, self.table[:, None, :others]
        )
        weights = self._weights_within_bounds(table.reshape(len(table), -1))
        ladder = arrays.reshape(weights, (cells.size, _RUNGS, others))
        shares = ladder + np.log(gaps) - self._marginal.entries[:, None, None]
        heavy = arrays.any_true(shares > np.log(_NEGLIGIBLE / ladder.size), (1, 2))
        rising = arrays.any_true(ladder[:, 1:] > ladder[:, :-1], (1, 2))
        return arrays.any_true((heavy | rising) & np.isin(np.arange(cells.size), cells.cell[self.cut]))


def _or_zero_density(log_weights: Node, possible: Array | None = None) -> Node:
    """NaN is zero density too. Behind the `where`, a value of no weight adds nothing to a gradient."""
    if possible is not None and not possible.all():
        log_weights = ops.where(possible, log_weights, -np.inf)
    return ops.where(log_weights > -np.inf, log_weights, -np.inf)


def _by_cell(entries: Node, owners: Array, size: int, columns: Array | None) -> Node:
    """The sums of the entries that each cell owns. Unlike a scatter, a gather shows what each sum depends on."""
    count = entries.shape[-1]
    inner = [axis for axis in range(owners.ndim) if (owners == owners.take([0], axis)).all()]
    owners = owners.max(axis=tuple(inner)).ravel()
    rows = arrays.reshape(arrays.total(entries, inner), (len(owners), count))
    lengths, every = np.bincount(owners, minlength=size), np.arange(rows.shape[1])
    if columns is not None:
        rows = arrays.gather(rows, [np.arange(len(owners))[:, None], columns[owners]])
    if size * lengths.max() > _MOST_PADDING * len(owners):
        return arrays.scatter_add(rows, [owners[:, None], every], (size, len(every)))
    slots = np.arange(lengths.max())
    places = np.argsort(owners, kind="stable").take(
        (np.cumsum(lengths) - lengths)[:, None] + slots, mode="clip"
    )
    if (unused := slots >= lengths[:, None]).any():
        rows, places[unused] = arrays.concatenate([rows, np.zeros((1, count))]), len(owners)
    return arrays.total(arrays.gather(rows, [places[..., None], every]), 1)
