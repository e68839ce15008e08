"""Quantities computed from each draw by the user's own function."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.results.entries import Array, Draws

Function = Callable[..., Any]


def evaluate(name: str, function: Function, draws: Draws, rng: np.random.Generator | None = None) -> Array:
    """Call `function` on one draw at a time, and return its results as (chain, draw, *shape).

    One call on all the draws would be quicker, but silently wrong for `x.sum()` or `x[0]`.
    """
    positional, keywords = _arguments(name, function, [*draws, *(["rng"] if rng else [])], draws)
    chains, length = next(iter(draws.values())).shape[:2]
    results = []
    for chain in range(chains):
        # Copies both ways: the function may change its arguments, or reuse the array that it returns.
        columns: dict[str, Any] = {
            key: draws[key][chain].copy() if key in draws else [rng] * length for key in positional + keywords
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


def _arguments(
    name: str, function: Function, offered: list[str], draws: Draws
) -> tuple[list[str], list[str]]:
    """Which of the `offered` names the function takes by position, and which by keyword."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise ModelError(
            f"{name} needs a function whose arguments are named after parameters, such as lambda x: x.sum()."
        ) from None
    positional: list[str] = []
    keywords: list[str] = []
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            keywords += [key for key in draws if key not in positional + keywords]
        elif parameter.kind is parameter.VAR_POSITIONAL:
            continue
        elif parameter.name in offered:
            (positional if parameter.kind is parameter.POSITIONAL_ONLY else keywords).append(parameter.name)
        elif parameter.default is parameter.empty:
            raise ModelError(
                f"The function for {name} takes {parameter.name!r}, which this fit does not hold. "
                f"Name its arguments after these: {', '.join(offered)}."
            )
    return positional, keywords


def _stack(name: str, values: list[Array]) -> Array:
    try:
        stacked = np.array(values)
    except ValueError:
        raise ModelError(f"The function for {name} must return the same shape for every draw.") from None
    if stacked.dtype.kind not in "biuf":
        raise ModelError(f"The function for {name} must return real numbers, not {stacked.dtype} values.")
    return stacked
