"""Draws as a pandas table, and in ArviZ's layout."""

import re
from typing import TYPE_CHECKING

import numpy as np

from sievewalk.results.entries import Axes, Draws, Labels, entry_names, flatten

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

# What netCDF forbids in a name: a slash or control character, leading punctuation, or a trailing space.
FORBIDDEN = re.compile(r"[/\x00-\x1f\x7f]|^\W|\s$|^$")


def to_frame(draws: Draws, labels: Labels) -> pd.DataFrame:
    import pandas as pd

    chains, length = next(iter(draws.values())).shape[:2]
    index = pd.MultiIndex.from_product([range(chains), range(length)], names=["chain", "draw"])
    tables = [
        pd.DataFrame(np.concatenate(flatten(values)), index, entry_names(name, values, labels), copy=False)
        for name, values in draws.items()
    ]
    return pd.concat(tables, axis=1)


def to_dataset(draws: Draws, labels: Labels, by_axis: Axes) -> xr.Dataset:
    """One group of ArviZ's layout. Variables keep their order, and their names where netCDF allows."""
    from importlib.metadata import version

    import xarray as xr

    taken = {"chain", "draw"}

    def claim(wanted: str) -> str:
        name = FORBIDDEN.sub("_", wanted)
        while name in taken or (name != wanted and name in draws):
            name += "_"
        taken.add(name)
        return name

    names = {name: claim(name) for name in draws}
    variables, coordinates = {}, {}
    for name, values in draws.items():
        axes = ["chain", "draw", *(claim(f"{names[name]}_dim_{axis}") for axis in range(values.ndim - 2))]
        variables[names[name]] = (axes, values)
        coordinates.update({axis: np.arange(size) for axis, size in zip(axes, values.shape, strict=True)})
        # Labels for each entry can serve as coordinates only if there is one axis.
        own = by_axis.get(name, [labels.get(name)] * (values.ndim == 3))
        coordinates.update({axis: np.array(each) for axis, each in zip(axes[2:], own, strict=False) if each})
    source = {"inference_library": "sievewalk", "inference_library_version": version("sievewalk")}
    return xr.Dataset(variables, coordinates, source)
