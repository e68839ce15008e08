"""Which of the variables' entries each entry of an expression depends on. Errs only towards too many."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sievewalk.graph.node import Array, Node, ancestry
from sievewalk.graph.values import is_elementwise

# An entry that depends on more than this is taken to depend on all that its array does.
WIDEST = 32
NONE = -1


class Reach(NamedTuple):
    """Each array of `local` broadcasts to the node's shape plus one axis, which lists numbers or NONE.

    Any entry of the node may also depend on any number in `wide`.
    """

    local: tuple[Array, ...] = ()
    wide: frozenset[int] = frozenset()

    def numbers(self) -> Array:
        found: Array = np.unique(
            np.concatenate([np.fromiter(self.wide, int), *(each.ravel() for each in self.local)])
        )
        return np.extract(found != NONE, found)

    def widened(self) -> Reach:
        """The reach of something that mixes all the entries."""
        if not self.local:
            return self
        numbers = self.numbers()
        return Reach((numbers,)) if len(numbers) <= WIDEST else Reach((), frozenset(numbers.tolist()))


def merge(reaches: Iterable[Reach]) -> Reach:
    by_shape: dict[tuple[int, ...], dict[int, Array]] = {}
    wide: frozenset[int] = frozenset()
    for reach in reaches:
        wide = wide if reach.wide is wide else (wide | reach.wide if wide else reach.wide)
        for each in reach.local:
            by_shape.setdefault(each.shape[:-1], {})[id(each)] = each
    local = []
    for group in by_shape.values():
        joined = _distinct(np.concatenate(list(group.values()), -1)) if len(group) > 1 else group.popitem()[1]
        if joined.shape[-1] > WIDEST:  # giving up on those that most entries share may spare the others
            numbers, counts = np.unique(joined[joined != NONE], return_counts=True)
            common = numbers[2 * counts > counts.max(initial=0)]
            wide |= frozenset(common.tolist())
            if len(common) == len(numbers):
                continue
            joined = _distinct(np.where(np.isin(joined, common), NONE, joined))
        if joined.shape[-1] > WIDEST:
            wide |= frozenset(joined.ravel().tolist()) - {NONE}
        else:
            local.append(joined)
    return Reach(tuple(local), wide)


def _distinct(lists: Array) -> Array:
    """The same lists without repeats, as short as the longest allows."""
    ordered = np.sort(lists, axis=-1)
    ordered[..., 1:][ordered[..., 1:] == ordered[..., :-1]] = NONE
    width = max(1, (ordered != NONE).sum(axis=-1).max())
    return np.sort(ordered, axis=-1)[..., -width:]


def reaches(roots: Sequence[Node], numbering: Mapping[Node, Array]) -> list[Reach]:
    """The roots' reaches, given a number for each entry of each variable."""
    found = {node: Reach((numbers[..., None],)) for node, numbers in numbering.items()}
    for node in ancestry(roots):
        if node not in found:
            found[node] = _through(node, [found[arg] for arg in node.args])
    return [found[root] for root in roots]


def _padded(lists: Array, ndim: int) -> Array:
    return lists.reshape((1,) * (ndim + 1 - lists.ndim) + lists.shape)


def _through(node: Node, given: list[Reach]) -> Reach:
    if is_elementwise(node) or node.op == "broadcast":
        return merge(given)
    if node.op == "reduce":
        return _summed(given[0], node.args[0].ndim, node.detail[1])
    if node.op == "solve_lower":  # each column is solved by itself
        return merge([given[0].widened(), _summed(given[1], 2, (0,))])
    if node.op == "gather":
        return merge(
            [*(_gathered(each, node) for each in given[0].local), Reach((), given[0].wide), *given[1:]]
        )
    if node.op == "concatenate":
        return _concatenated(node, given)
    return merge(each.widened() for each in given)


def _summed(reach: Reach, ndim: int, axes: Sequence[int]) -> Reach:
    parts = [Reach((), reach.wide)]
    for lists in reach.local:
        moved = np.moveaxis(_padded(lists, ndim), axes, range(-len(axes), 0))
        parts.append(Reach((_distinct(moved.reshape(*moved.shape[: ndim - len(axes)], -1)),)))
    return merge(parts)


def _gathered(lists: Array, node: Node) -> Reach:
    source, *indices = node.args
    unknown = [axis for axis, index in enumerate(indices) if not index.is_constant]
    known = [index.value for index in indices if index.is_constant]
    reach = (
        _summed(Reach((lists,)), source.ndim, unknown) if unknown else Reach((_padded(lists, source.ndim),))
    )
    picked = [
        each[
            tuple(
                index.clip(0, length - 1) if length > 1 else 0
                for index, length in zip(known, each.shape, strict=False)
            )
        ]
        for each in reach.local
    ]
    return Reach(tuple(picked), reach.wide)


def _concatenated(node: Node, given: list[Reach]) -> Reach:
    widths = [sum(lists.shape[-1] for lists in reach.local) for reach in given]
    table, start = np.full((node.size, max(*widths, 1)), NONE), 0
    for piece, reach, width in zip(node.args, given, widths, strict=True):
        if width:
            spread = [np.broadcast_to(lists, (*piece.shape, lists.shape[-1])) for lists in reach.local]
            table[start : start + piece.size, :width] = np.concatenate(spread, -1).reshape(-1, width)
        start += piece.size
    return merge([Reach((table,)), *(Reach((), reach.wide) for reach in given)])
