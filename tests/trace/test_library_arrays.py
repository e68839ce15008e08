"""Data in other libraries' arrays: xarray's, and small classes that offer only the protocols."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from tracing import assert_refused, assert_same, source

rng = np.random.default_rng(1)
data = xr.Dataset(
    {
        "y": ("row", rng.normal(size=4)),
        "group": ("row", [0, 2, 2, 1]),
        "holed": ("row", [1.0, np.nan, 2.0, 3.0]),
        "weight": ("column", rng.uniform(1, 2, 4)),
        "table": (("row", "column"), rng.normal(size=(4, 4))),
    },
    {"row": [10, 20, 30, 40]},
)


class Column:
    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return np.array(self._values, dtype, copy=copy)

    def scaled(self, factor):
        return self._values * factor


columns = {"y": Column(rng.normal(size=4)), "group": Column(np.array([3, 0, 0, 1]))}

CASES = [
    lambda x: (columns["y"] * x, x[0] - columns["y"], x[columns["group"]], columns["y"].scaled(x[1])),
    lambda x: (
        stats.norm.logpdf(columns["y"], x),
        np.dot(columns["y"], x),
        np.log(np.square(columns["y"])) * x,
    ),
    lambda x: (data["y"] - x, x[0] * data.y, np.exp(x[1] * data.y), x[data.group], data.y.mean() * x[2]),
    lambda x: (
        stats.norm.logpdf(data.y, x[0] + x[1] * data.y),
        np.where(data.y > x, data.y, 0),
        data.y.values @ x,
    ),
    # By name, each of these differs from NumPy's reading of the same shapes.
    lambda x: (x[0] * data.y * data.weight, data.table * x[0] - data.y, data.table.T * x[0] + data.table),
    lambda x: (data.y[::-1] * x - data.y, data.y[:3] * x[0] + data.y[1:]),
    lambda x: (data.table * xr.DataArray(x, dims="row"), (data.table * x).transpose("column", "row")[1]),
    lambda x: ((data.table * x).sum("row"), (data.table * x).mean("column"), np.max(data.table * x, axis=0)),
    lambda x: ((data.y * x).std(), (data.table * x).var("row", ddof=1), (data.y * x).prod().values),
    lambda x: (
        (data.holed * x).sum(),
        (data.holed * x).std(),
        np.mean(data.holed - x),
        np.sum(np.log(data.y * x)),
    ),
    lambda x: ((data.holed * x).sum(skipna=False), (data.y * x).sel(row=30), (data.y * x).isel(row=[1, 0])),
    lambda x: ((data.y * x).clip(0, 1), np.clip(data.table * x, 0, 1) + data.y, (data.y * x) @ data.y),
    lambda x: (abs(data.y / (1 + 1j * data.weight * x)), float((data.y * x).sum()), (data.y > x).any()),
    lambda x: ((data.y > x).sum(), (data.table.sum("row") * x).cumsum()),
]


@pytest.mark.parametrize("function", CASES, ids=source)
def test_the_library_decides_what_an_operation_means(function):
    assert_same(function)


@pytest.mark.parametrize(
    "function",
    [lambda x: (data.table * x) @ data.y, lambda x: (data.y * x).shift(row=1)],
    ids=source,
)
def test_what_differs_from_numpy_is_refused(function):
    assert_refused(function, "np.asarray")
