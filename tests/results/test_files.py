from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

from sievewalk.errors import ModelError
from sievewalk.results.diagnostics import Verdict
from sievewalk.results.files import load
from sievewalk.results.fit import Fit

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def version_1_fit():
    """What format_1.nc holds. That file must never be written again."""
    return Fit(
        {"beta": np.arange(48).reshape(2, 12, 2) / 8, "chain": np.arange(24).reshape(2, 12)},
        labels={"beta": ["income", "age"]},
        plan=["RandomWalk(beta)", "Gibbs(chain)"],
        acceptance={"RandomWalk(beta)": 0.25},
        log_evidence=(-np.inf, 1.5),
        details={"seed": 2**100, "note": "été"},
        verdict=Verdict(False, "Not converged.", "beta[age]", 3.5, np.inf),
    )


def assert_same(loaded, fit):
    assert list(loaded) == list(fit)
    for name in fit:
        np.testing.assert_array_equal(loaded[name], fit[name], strict=True)
    for field in ["labels", "plan", "acceptance", "log_evidence", "independent", "details", "verdict"]:
        assert getattr(loaded, field) == getattr(fit, field)


def test_round_trip(fit, path):
    assert_same(load(path), fit)
    assert load(path).summary().equals(fit.summary())
    with xr.open_datatree(path) as tree:
        assert tree["posterior"]["beta"].dims[:2] == ("chain", "draw")
        assert np.array_equal(tree["posterior"]["beta"].sel(beta_dim_0="$a^$"), fit["beta"][..., 1])


def test_version_1_still_loads():
    assert_same(load(Path(__file__).with_name("format_1.nc")), version_1_fit())


def test_awkward_names_and_values(rng, tmp_path):
    names = ["chain", "chain_", "draw", "a/b", "a_b", "", ".", "x\n", " é ", "C(g)[T.1]", "v", "v_dim_0"]
    draws = {name: rng.normal(size=(2, 5, 3)) for name in names}
    draws |= {kind: rng.integers(2, size=(2, 5)).astype(kind) for kind in ["bool", "int8", "float32"]}
    draws |= {"large": np.full((2, 5), 2**62 + 1), "broken": np.full((2, 5), np.nan)}
    draws |= {"empty": np.ones((2, 5, 0)), "wide": np.ones((2, 5, 100, 100))}
    labels = {"draw": ["", "1", "é/"], "wide": [f"entry {entry}" for entry in range(10_000)]}
    fit = Fit(draws, labels=labels, independent=True, details={"thin": np.int64(3)})
    fit.save(tmp_path / "fit.nc")
    assert_same(load(tmp_path / "fit.nc"), fit)


def test_a_run_without_draws_can_be_saved(tmp_path):
    fit = Fit({"x": np.ones((4, 0, 2))})
    fit.save(tmp_path / "fit.nc")
    assert_same(load(tmp_path / "fit.nc"), fit)


def test_a_failed_save_leaves_the_old_file(fit, path, monkeypatch):
    def fill_the_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(xr.Dataset, "dump_to_store", fill_the_disk)
    with pytest.raises(ModelError, match="No space"):
        version_1_fit().save(path)
    assert list(path.parent.iterdir()) == [path]
    assert_same(load(path), fit)


@pytest.mark.parametrize("share", [0, 0.0001, 0.1, 0.9999])
def test_truncated_file(path, share):
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ModelError, match="truncated"):
        load(path)


def test_damaged_draws(fit, path):
    path.write_bytes(path.read_bytes().replace(fit["sigma"][1, 1].tobytes(), np.float64(1).tobytes()))
    with pytest.raises(ModelError, match="damaged"):
        load(path)


def test_foreign_files(fit, tmp_path):
    (tmp_path / "table.csv").write_text("x,y\n1,2\n")
    fit.to_arviz().to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    for name in ["table.csv", "other.nc"]:
        with pytest.raises(ModelError, match="not a saved fit"):
            load(tmp_path / name)


def test_newer_file(path):
    with h5py.File(path, "r+") as file:
        file.attrs["sievewalk_format"] = 2
    with pytest.raises(ModelError, match=r"format 2.*Upgrade"):
        load(path)


def test_wrong_paths(fit, tmp_path):
    with pytest.raises(ModelError, match="Cannot open"):
        load(tmp_path / "missing.nc")
    with pytest.raises(ModelError, match="folder"):
        fit.save(tmp_path)
