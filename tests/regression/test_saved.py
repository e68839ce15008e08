"""Short runs that release 0.1.0 saved. expected.json has what that release read from them and predicted."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sievewalk as sw

SAVED = Path(__file__).parent / "saved"
EXPECTED = json.loads((SAVED / "expected.json").read_text())
DATA = pd.read_csv(SAVED / "data.csv")
# The last row lies beyond the splines' knots.
NEW = pd.concat([DATA[:4], DATA[:1].assign(x=7.0, w=4.0)], ignore_index=True)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_saved_regression_opens_whole_and_predicts(name, tmp_path):
    sw.load(SAVED / f"{name}.nc").save(tmp_path / "again.nc")
    expected = EXPECTED[name]
    for fit in (sw.load(SAVED / f"{name}.nc"), sw.load(tmp_path / "again.nc")):
        summary = fit.summary()
        assert list(summary.index) == expected["rows"] and dict(fit.priors) == expected["priors"]
        assert np.allclose(summary["mean"], expected["means"], rtol=1e-10)
        assert np.allclose(fit.predict(NEW)["mean"].mean((0, 1)), expected["predicted"], rtol=1e-10)
        assert np.allclose(fit.predict(NEW[4:])["mean"].mean(), expected["predicted"][4], rtol=1e-10)


@pytest.mark.filterwarnings("ignore::UserWarning")  # of so short a run
@pytest.mark.parametrize("name", EXPECTED)
def test_the_same_formula_has_the_same_rows_and_priors(name):
    """The default priors follow the columns' scales, so these have not changed either."""
    cut, knots = 2, [1.5, 2.5]  # noqa: F841 (the formulas read them)
    saved = sw.load(SAVED / f"{name}.nc")
    fit = sw.regress(saved.subject, DATA, saved.recipe["family"][0], draws=8, chains=2, rng=1)
    assert list(fit.summary().index) == EXPECTED[name]["rows"]
    assert dict(fit.priors) == EXPECTED[name]["priors"]
