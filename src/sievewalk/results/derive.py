"""Quantities computed from each draw by the user's own function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.results.arguments import takes
from sievewalk.results.entries import Array, Draws

Function = Callable[..., Any]


def evaluate(name: str, function: Function, draws: Draws, rng: np.random.Generator | None = None) -> Array:
    """Call `function` on one draw at a time, and return its results as (chain, draw, *shape).

    One call on all the draws would be quicker, but silently wrong for `x.sum()` or `x[0]`.
    """
    wanted = takes(function, f"The quantity {name}", draws, ["rng"] if rng else [], positional=True)
    positional = [key for key, by_position in wanted.items() if by_position]
    keywords = [key for key in wanted if key not in positional]
    chains, length = next(iter(draws.values())).shape[:2]
    results = []
    for chain in range(chains):
        # Copies both ways: the function may change its arguments, or reuse the array that it returns.
        columns: dict[str, Any] = {
            key: draws[key][chain].copy() if key in draws else [rng] * length for key in wanted
        }
        values = []
        try:
            for draw in range(length):
                named = {key: columns[key][draw] for key in keywords}
                values.append(np.array(function(*[columns[key][draw] for key in positional], **named)))
        except Exception as error:
            raise ModelError(
                f"The function for {name} failed at draw {len(values)} of chain {chain}: {error!r}. "
                "It is given one draw at a time, without the chain and draw axes."
            ) from error
        results.append(_stack(name, values))
    return _stack(name, results)


def _stack(name: str, values: list[Array]) -> Array:
    try:
        stacked = np.array(values)
    except ValueError:
        raise ModelError(f"The function for {name} must return the same shape for every draw.") from None
    if stacked.dtype.kind not in "biuf":
        raise ModelError(f"The function for {name} must return real numbers, not {stacked.dtype} values.")
    return stacked
