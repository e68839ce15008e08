from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats


@pytest.fixture(scope="session")
def consumption():
    return pd.read_csv(Path(__file__).parents[2] / "examples/consumption.csv")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def data(rng):
    table = pd.DataFrame(
        {
            "x": rng.normal(2, 1, 120),
            "w": rng.uniform(1, 3, 120),
            "region": rng.choice(["east", "north", "west"], 120),
            "firm": np.arange(120) % 8,
        }
    )
    return table.assign(y=1 + table.x + (table.region == "west") + table.firm % 3 + rng.normal(size=120))


@pytest.fixture
def printed_priors():
    """A fit's priors as SciPy reads them, so that a reference also checks what is printed."""
    return lambda fit: {
        name: eval(text, dict(vars(stats)))
        for name, text in fit.priors.items()
        if not name.startswith("cor(")
    }


@pytest.fixture
def assert_posterior():
    """Means and sds, within five standard errors of weighted draws: a false alarm once in 10^6 comparisons."""

    def check(fit, reference, log_weights):
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        size, summary = 1 / (weights @ weights), fit.summary()
        assert size > 1000, "the reference is too rough to judge by"
        for name, values in reference.items():
            row, mean = summary.loc[name], weights @ values
            squares = (values - mean) ** 2
            variance = weights @ squares
            error = np.sqrt(1 / size + 1 / min(row.ess_bulk, row.ess_tail))
            assert abs(row["mean"] - mean) < 5 * error * np.sqrt(variance), name
            assert abs(row["var"] - variance) < 5 * error * np.sqrt(weights @ (squares - variance) ** 2), name

    return check
