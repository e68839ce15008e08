"""Matches the arguments of a user's function to values, by their names."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from sievewalk.errors import ModelError


def takes(
    function: Callable[..., Any],
    title: str,
    others: Iterable[str],
    own: Iterable[str] = (),
    *,
    random: bool = False,
    positional: bool = False,
) -> dict[str, bool]:
    """The names that a function asks for, in order, each with whether it must be passed by position.

    `**kwargs` stands for all the `others`, and the `own` are given only if named. A `random` function takes
    a generator before them. Positional-only arguments are refused unless the caller can pass `positional` ones.
    """
    others = list(others)
    offered = [*own, *others]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except TypeError, ValueError:
        raise ModelError(
            f"{title} needs a function whose arguments are named after parameters, not {function!r}."
        ) from None
    if random:
        first = parameters.pop(0) if parameters else None
        if first is None or first.name in offered or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
            raise ModelError(f"{title} must take the random generator first, as in lambda rng, ...: ...")
    wanted: dict[str, bool] = {}
    for each in parameters:
        by_position = each.kind is each.POSITIONAL_ONLY
        if each.kind is each.VAR_KEYWORD:
            wanted |= {name: False for name in others if name not in wanted}
        elif each.kind is each.VAR_POSITIONAL:
            continue
        elif each.name in offered and (positional or not by_position):
            wanted[each.name] = by_position
        elif each.default is each.empty:
            raise ModelError(
                f"{title} takes {each.name!r}, but only these can be passed to it, by name: "
                f"{', '.join(offered) or 'none'}."
            )
    return wanted
