"""Nested tuples, lists and dicts, taken apart into their leaves and put together again."""

from collections.abc import Iterable, Iterator
from typing import Any


def leaves(tree: Any, like: Any = ...) -> list[Any]:
    """The leaves in order; if `like` is given, in its order, and an error if the nesting differs."""
    like = tree if like is ... else like
    if like is None:
        return []
    if not isinstance(like, dict | tuple | list):
        return [tree]
    if not isinstance(tree, dict if isinstance(like, dict) else tuple | list) or len(tree) != len(like):
        raise ValueError("A loop's step must return its state in the form in which it received it.")
    keys = like if isinstance(like, dict) else range(len(like))
    return [leaf for key in keys for leaf in leaves(tree[key], like[key])]


def refill[Tree](like: Tree, new_leaves: Iterable[Any]) -> Tree:
    """A tree nested as `like`, with other leaves."""
    filled: Tree = _refill(like, iter(new_leaves))
    return filled


def _refill(like: Any, supply: Iterator[Any]) -> Any:
    if isinstance(like, dict):
        return {key: _refill(branch, supply) for key, branch in like.items()}
    if isinstance(like, tuple | list):
        return getattr(like, "_make", type(like))([_refill(branch, supply) for branch in like])
    return None if like is None else next(supply)
