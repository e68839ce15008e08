"""Which entries a plot shows, and their true values."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.errors import ModelError
from sievewalk.results.circles import Circle, Circles, nearest, unrolled
from sievewalk.results.entries import (
    Array,
    Draws,
    Labels,
    entry_names,
    flatten,
    unknown_entries,
    unknown_name,
)

Truth = Mapping[str, ArrayLike]


@dataclass
class Entry:
    """One row of the summary, with its draws as (chain, draw). `truth` is NaN if it is not known.

    The draws of an angle, which has a `circle`, are unrolled.
    """

    parameter: str
    name: str
    values: Array
    truth: float = np.nan
    circle: Circle | None = None


def list_entries(
    draws: Draws, labels: Labels, circles: Circles, names: str | Sequence[str] | None, truth: Truth | None
) -> list[Entry]:
    """The entries that `names` asks for. It and `truth` may name parameters or single rows."""
    parameters = {}
    for name, values in draws.items():
        circle, series = circles.get(name), flatten(values).transpose(2, 0, 1)
        rows = zip(
            entry_names(name, values, labels), unrolled(series, circle) if circle else series, strict=True
        )
        # A regression holds region[north] and region[south] apart, but they are shown as one parameter.
        stem = name.rpartition("[")[0] if values.ndim == 2 and name.endswith("]") else ""
        parameters[name] = [Entry(stem or name, row, own, circle=circle) for row, own in rows]
    every = [entry for entries in parameters.values() for entry in entries]
    known = by_parameter(every) | {entry.name: [entry] for entry in every} | parameters

    def find(name: str) -> list[Entry]:
        if name not in known:
            raise unknown_name(name, known)
        return known[name]

    truth = {} if truth is None else truth
    if not hasattr(truth, "items"):
        raise ModelError("truth must map names to their true values, as in truth={'beta': [1, 2]}.")
    for name, value in truth.items():
        entries, shape = find(name), draws[name].shape[2:] if name in draws else ()
        shape = shape or (len(entries),) * (len(entries) > 1)
        try:
            numbers = np.broadcast_to(np.asarray(value, dtype=float), shape)
        except TypeError, ValueError:
            raise ModelError(
                f"The truth for {name} must be numbers of shape {shape}, not {value!r}."
            ) from None
        for entry, number in zip(entries, numbers.flat, strict=True):
            entry.truth = float(number)
            if entry.circle and entry.values.size:
                entry.truth = float(
                    nearest(number, (entry.values.min() + entry.values.max()) / 2, entry.circle)
                )
    known |= {
        name: [parameters[name][at] for at in unknown_entries(values)] for name, values in draws.items()
    }
    wanted = draws if names is None else [names] if isinstance(names, str) else names
    entries = list({entry.name: entry for name in wanted for entry in find(name)}.values())
    if not entries or not entries[0].values.size:
        raise ModelError("There are no draws to plot. Name at least one parameter that has some.")
    return entries


def by_parameter(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.parameter, []).append(entry)
    return groups


def choose(entries: Sequence[Entry], limit: int, worst: str) -> list[Entry]:
    """At most `limit` entries: the worst mixing, then one of each parameter in turn."""
    turns = itertools.chain.from_iterable(itertools.zip_longest(*by_parameter(entries).values()))
    ranked = sorted(filter(None, turns), key=lambda entry: entry.name != worst)
    chosen = {entry.name for entry in ranked[:limit]}
    return [entry for entry in entries if entry.name in chosen]
