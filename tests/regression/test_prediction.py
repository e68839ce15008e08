import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as statsmodels

import sievewalk as sw


@pytest.fixture
def reloaded(tmp_path):
    def save_and_load(fit):
        fit.save(tmp_path / "fit.nc")
        return sw.load(tmp_path / "fit.nc")

    return save_and_load


def test_predictions_equal_least_squares(data):
    formula, new = "y ~ x * region", pd.DataFrame({"x": [0, 5], "region": ["west", "east"]}, ["a", "b"])
    summary = sw.regress(formula, data, rng=1).predict(new, rng=1).summary()
    theirs = statsmodels.ols(formula, data).fit().get_prediction(new)
    for rows, sd in [
        (["mean[a]", "mean[b]"], theirs.se_mean),
        (["response[a]", "response[b]"], theirs.se_obs),
    ]:
        assert np.all(abs(summary["mean"][rows] - theirs.predicted_mean) < 0.1 * sd)
        assert np.allclose(summary["sd"][rows], sd, rtol=0.07)


@pytest.mark.parametrize("family", ["student_t", "tobit", "logit", "probit", "poisson", "negative_binomial"])
def test_simulated_responses_average_to_the_mean(data, family, reloaded):
    data["y"] = {"logit": data.y > 4, "probit": data.y > 4}.get(family, data.y.round().clip(3, 6))
    fit = sw.regress(
        "y ~ x + offset(log(w) / 9)", data, family, limits=(3, 6) if family == "tobit" else None, rng=1
    )
    prediction = reloaded(fit).predict(data, rng=1)
    errors = (prediction["response"] - prediction["mean"]).reshape(-1, len(data))
    # Six standard errors, in 120 rows: a false alarm once in 10^6 runs.
    assert np.all(abs(errors.mean(axis=0)) < 6 * errors.std(axis=0) / np.sqrt(len(errors)))
    assert prediction["mean"].mean() == pytest.approx(data.y.mean(), rel=0.05)


@pytest.mark.parametrize(
    "terms",
    [
        "scale(x) * S(region) + C(firm)",
        "poly(x, 2) + bs(w, df=4)",
        "I(x - mean(x)) + I(w > cut) + I(region > 'west')",
        "x + (1 + w | firm)",
    ],
)
def test_a_row_is_predicted_alike_alone_among_others_and_after_loading(data, terms, reloaded, tmp_path):
    cut = 2  # noqa: F841 (the formula reads it)
    data["region"] = pd.Categorical(data.region, ["north", "west", "east"], ordered=True)
    fit = sw.regress(f"y ~ {terms}", data, ess=100, rng=1)
    expected, few = fit.predict(data)["mean"][..., :3], data[:3].drop(columns="y")
    few.to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    for copy in (fit, reloaded(reloaded(fit)), pickle.loads(pickle.dumps(fit))):
        for rows in (few.astype({"region": str, "firm": float}), tmp_path / "new.csv"):
            assert np.allclose(copy.predict(rows)["mean"], expected, rtol=1e-9)


def test_a_new_group_draws_its_effects_from_the_population(data):
    fit = sw.regress("y ~ (1 + x | firm)", data, ess=2000, rng=1)
    mean = fit.predict({"x": [2, 2, 2, 2], "firm": [3, "new", "new", "other"]}, rng=1)["mean"]
    effects = mean - fit["Intercept"][..., None]
    assert np.allclose(effects[..., 0], fit["1|firm"][..., 3] + 2 * fit["x|firm"][..., 3])
    assert np.array_equal(effects[..., 1], effects[..., 2])
    a, b = fit["sd(1|firm)"], 2 * fit["sd(x|firm)"]
    scores = (
        effects[..., 2:].reshape(-1, 2).T / np.sqrt(a * a + 2 * fit["cor(1,x|firm)"] * a * b + b * b).ravel()
    )
    assert np.allclose(np.cov(scores), np.eye(2), atol=5 * np.sqrt(2 / scores.shape[1]))


def test_a_file_holds_neither_code_nor_data(data, reloaded):
    def log(values):
        return np.log10(values)

    w = data.w.tolist()
    fit = sw.regress("y ~ log(w)", data, rng=1)
    assert np.allclose(fit.predict({"w": [10]})["mean"][..., 0], fit["Intercept"] + fit["log(w)"])
    assert str(w[0]) not in str(fit.recipe)
    with pytest.raises(sw.ModelError, match="cannot hold the code of log"):
        reloaded(fit).predict(data)
    fit.recipe["formula"] |= {"text": "y ~ np.loadtxt('w')", "lost": []}
    with pytest.raises(sw.ModelError, match=r"cannot hold the code of np\.loadtxt"):
        reloaded(fit).predict(data)


def test_rows_that_cannot_be_predicted(data):
    fit = sw.regress("firm ~ x + region + C(w > 2)", data, "poisson", rng=1)
    for change, cause in [
        ({"region": ["south"]}, "region is 'south' in row 0.*east, north, west"),
        ({"x": ["much"]}, "x is 'much' in row 0"),
        ({"x": [None]}, "x is missing in row 0"),
        ({"x": [1e9]}, "row 0 is too large"),
    ]:
        with pytest.raises(sw.ModelError, match=cause):
            fit.predict({"x": [1], "w": [1], "region": ["east"]} | change)
    with pytest.raises(sw.ModelError, match="no column w"):
        fit.predict(data[["x", "region"]])
    with pytest.raises(sw.ModelError, match="at a time"):
        fit.predict(pd.concat([data] * 1000))
    with pytest.raises(sw.ModelError, match=r"cumsum\(x\) depends on other rows"):
        sw.regress("y ~ cumsum(x)", data, rng=1).predict(data)
