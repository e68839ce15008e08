"""Design matrices against patsy's and NumPy's, and the refusal of formulas and data that make no model."""

import pickle
import warnings

import numpy as np
import pandas as pd
import patsy
import pytest

import sievewalk as sw
from sievewalk.inference.sample import sample_quietly
from sievewalk.regression.data import typed
from sievewalk.regression.design import Design, code_design
from sievewalk.regression.formula import Formula


def design_of(text, data):
    formula = Formula(text)
    table = typed(data, formula.uses.labels)
    return Design(formula, code_design(formula, table)), table


def columns_of(text, data):
    design, table = design_of(text, data)
    return pd.DataFrame(design.common.matrix(table), columns=design.common.labels)


@pytest.mark.parametrize(
    "terms",
    [
        "x * region",
        "x:region",
        "0 + region",
        "region / x",
        "region * C(firm)",
        "(x + w + region) ** 2 - x:w",
        "x - 1",
        "C(region, Treatment('west')) + np.log(w)",
    ],
)
def test_columns_equal_patsy(data, terms):
    ours = columns_of(f"y ~ {terms}", data)
    theirs = patsy.dmatrix(terms, data.astype({"region": object}), return_type="dataframe")
    theirs.columns = [name.replace("[T.", "[") for name in theirs]
    pd.testing.assert_frame_equal(ours, theirs, check_like=True)


def random_terms(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return str(rng.choice(["a", "b", "c", "x", "z", "C(g)", "C(h, Sum)", "np.log(w)"]))
    left, right = random_terms(rng, depth - 1), random_terms(rng, depth - 1)
    if rng.random() < 0.1:
        return f"({left} + {right} + x + a) ** 2"
    text = f"{left} {rng.choice(list('++**::/-'))} {right}"
    return f"({text})" if rng.random() < 0.5 else text


@pytest.mark.parametrize("seed", range(4))
def test_random_formulas_span_what_patsy_does(seed):
    rng = np.random.default_rng(seed)
    cells = pd.MultiIndex.from_product([[*"pq"], [*"pqr"], [*"pq"], [1, 2], [1, 2]], names=[*"abcgh"])
    data = pd.concat([cells.to_frame(index=False)] * 10, ignore_index=True).astype(
        dict.fromkeys("abc", object)
    )
    data[[*"xzwy"]] = rng.uniform(0.2, 3, (len(data), 4))
    compared = 0
    for _ in range(40):
        terms = rng.choice(["", "", "0 + "]) + random_terms(rng, 3) + rng.choice(["", "", " - 1", " + 1"])
        theirs = np.asarray(patsy.dmatrix(terms, data))
        try:
            ours = columns_of(f"y ~ {terms}", data).to_numpy()
        except sw.ModelError as error:
            assert not theirs.size or "nested in nothing" in str(error) or "power of one" in str(error), terms
            continue
        ranks = [np.linalg.matrix_rank(each) for each in (ours, theirs, np.hstack([ours, theirs]))]
        assert ranks == [ours.shape[1]] * 3, terms
        compared += 1
    assert compared >= 35


@pytest.mark.parametrize(
    "terms, labels",
    [
        ("x*w - w:x", "Intercept x w"),
        ("(x + w) * (x + w)", "Intercept x w x:w"),
        ("(x + w) ^ 50", "Intercept x w x:w"),
        ("(x + w - 1) ** 2", "x w x:w"),
        ("w + (0 + x)", "w x"),
        ("-1 + x + 1", "Intercept x"),
        ("x - 0", "Intercept x"),
        ("x + (0 + w | firm)", "Intercept x"),
    ],
)
def test_terms_are_those_of_r(data, terms, labels):
    assert list(columns_of(f"y ~ {terms}", data)) == labels.split()


@pytest.mark.parametrize("ours, theirs", [("bs(x, df=5)", "bs(x, df=5)"), ("poly(x, 2)", "x + I(x**2)")])
def test_curves_span_what_patsy_does(data, ours, theirs):
    ours, theirs = columns_of(f"y ~ {ours}", data), patsy.dmatrix(theirs, data)
    assert ours.shape == theirs.shape
    assert np.allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs)


@pytest.mark.parametrize(
    "term", ["I(x).to_csv('f')", "I(x[0])", "I(lambda: 1)", "I([x for x in w])", "eval('1')", "x.to_csv('f')"]
)
def test_a_formula_is_not_handed_to_python(term):
    with pytest.raises(sw.ModelError, match=r"Cannot read|not defined"):
        Formula(f"y ~ {term}")


@pytest.mark.parametrize(
    "term, expected",
    [
        ("I(-x**2)", lambda d: -(d.x**2)),
        ("I((x + w) * 2) + I(x + w * 2)", lambda d: d.x + d.w * 2),
        ("I((x > 2) + (w > 2))", lambda d: 1 * (d.x > 2) + (d.w > 2)),
        ("I(x / 1e3)", lambda d: d.x / 1000),
        ("I(firm**30)", lambda d: d.firm**30.0),
        ("I(region == 'west')", lambda d: d.region == "west"),
        ("sin(2 * pi * w)", lambda d: np.sin(2 * np.pi * d.w)),
        ("ln(w)", lambda d: np.log(d.w)),
        ("factor(firm)", lambda d: d.firm == 7),
        ("S(region)", lambda d: 1 * (d.region == "north") - (d.region == "west")),
    ],
)
def test_terms_mean_what_they_say(data, term, expected):
    assert np.allclose(columns_of(f"y ~ {term}", data).iloc[:, -1], expected(data))


def test_a_long_formula_can_be_pickled():
    formula = Formula("y ~ " + " + ".join(f"x{number}" for number in range(400)))
    assert len(pickle.loads(pickle.dumps(formula)).predictors) == 400


def test_nested_groups(data):
    design, _ = design_of("y ~ (1 | region / firm)", data)
    assert [grouping.name for grouping in design.groupings] == ["region", "region:firm"]
    assert design.groupings[1].levels[:2] == ["east:0", "east:1"]


def test_the_callers_constants_and_functions(data):
    knot = 2

    def hinge(values, at):
        return np.maximum(values - at, 0)

    fit = sw.regress("y ~ 0 + hinge(x, knot)", data, rng=1)
    column = hinge(data.x, knot)
    assert fit["hinge(x, knot)"].mean() == pytest.approx(column @ data.y / (column @ column), abs=0.05)


def test_odd_column_names(data, rng, tmp_path):
    names = ["real income", "größe", "sigma", "C", "log", "chain", "a/b", "=1+1", "class"]
    table = pd.DataFrame(rng.normal(size=(120, len(names))), columns=names).assign(_id=data.x)
    table["GDP (bn)"] = table.to_numpy() @ np.arange(10) + rng.normal(0, 0.01, 120)
    fit = sw.regress(f"`GDP (bn)` ~ _id + {' + '.join(f'`{name}`' for name in names)}", table, rng=1)
    fit.save(tmp_path / "fit.nc")
    means = sw.load(tmp_path / "fit.nc").summary()["mean"]
    assert np.allclose(means[[*names, "_id", "sigma_"]], [*range(10), 0.01], atol=0.005)


def test_missing_values_are_named_or_dropped(data):
    data.loc[[5, 9], "x"], data.loc[7, "w"] = np.nan, np.nan
    with pytest.raises(sw.ModelError, match=r"x is missing in row 5, and 1 more.*drop_missing"):
        sw.regress("y ~ x", data)
    fit = sw.regress("y ~ x", data, drop_missing=True, rng=1)
    assert "118 rows; 2 more dropped" in repr(fit)
    assert np.array_equal(fit["x"], sw.regress("y ~ x", data.drop([5, 9]), rng=1)["x"])


def test_an_unfinished_run_is_in_the_datas_units(data):
    with pytest.warns(sw.ConvergenceWarning) as caught:
        fit = sw.regress("y ~ x", data, draws=12, rng=1)
    assert len(caught) == 1 and list(fit) == ["Intercept", "x", "sigma"] and not fit.converged


def test_a_run_leaves_the_warning_filters_to_other_threads(data, monkeypatch):
    seen = []

    def sample(*arguments, **options):
        seen.append(list(warnings.filters))
        return sample_quietly(*arguments, **options)

    monkeypatch.setattr("sievewalk.regression.fitting.sample_quietly", sample)
    sw.regress("y ~ x", data, ess=100, rng=1)  # imports may add filters
    before = list(warnings.filters)
    sw.regress("y ~ x", data, ess=100, rng=1)
    assert seen[-1] == before


@pytest.mark.parametrize(
    "formula, options, cause",
    [
        ("y = x", {}, "with a response"),
        ("y ~ x w", {}, "'w' is out of place"),
        ("y ~ x**2", {}, r"needs I\(\)"),
        ("y ~ x + y", {}, "both sides"),
        ("y ~ x * (1 | firm)", {}, "can only be added"),
        ("y ~ x - (1 | firm)", {}, "can only be added"),
        ("y ~ x + 1 | firm", {}, "needs parentheses"),
        ("y ~ x:offset(w)", {}, "offset can only be added"),
        ("y ~ (1 + x):w", {}, "0 and 1 can only be added"),
        ("y ~ x:-w", {}, r"negative needs I\(\)"),
        ("y ~ log(x", {}, "ends too soon"),
        ("y ~ `x", {}, "'`' is out of place"),
        ("y ~ mean(x)", {}, "one value for each row"),
        ("y ~ T(region, 'south')", {}, "'east', 'north', 'west'"),
        ("y ~ bs(x, df=2)", {}, "at least 3"),
        ("prop(firm, 5) ~ x", {"family": "logit"}, "is 6 in row 6.*no more successes"),
        ("y ~ region[west]", {}, "reference level"),
        ("y ~ income", {}, "no column income. Use one of theirs: x, w"),
        ("y ~ lag(x)", {}, r"lag\(\), which is not defined"),
        ("y ~ log(x - 2)", {}, r"log\(x - 2\) is nan in row \d"),
        ("y ~ x + offset(log(firm))", {}, "-inf in row 0"),
        ("y ~ x + w + I(x - w) + firm", {}, r"collinear.*: x, w, I\(x - w\)\."),
        ("y ~ one", {}, "collinear.*Intercept, one"),
        ("y ~ I(0 * x)", {}, "0 in every row"),
        ("y ~ I(x * 1e200)", {}, "Change its units"),
        ("y ~ C(one)", {}, "only one level"),
        ("y ~ (1 | one)", {}, "only one level"),
        ("y ~ C(x)", {}, "120 levels in 120 rows"),
        ("y ~ (1 | x)", {}, "has one row"),
        ("y ~ (1 | firm) + (x | firm)", {}, r"\(1\|firm\) twice"),
        ("y ~ day", {}, "day holds datetime"),
        ("y ~ spoilt", {}, "spoilt is 'oops' in row 3"),
        ("I(2 * x) ~ x", {}, "exact function"),
        ("one ~ x", {}, "same in every row"),
        ("region ~ x", {"family": "logit"}, "name the level"),
        ("y ~ x", {"family": "logit"}, "needs 0 or 1"),
        ("one ~ x", {"family": "probit"}, "both outcomes"),
        ("y ~ x", {"family": "poisson"}, "needs counts"),
        ("I(y - 4) ~ x", {"family": "tobit"}, "censoring points"),
        ("maximum(y, 4) ~ x", {"family": "tobit"}, "piles up at 4"),
        ("y ~ x", {"family": "tobit", "limits": (2, 1)}, "low < high"),
        ("y ~ x", {"limits": (0, 1)}, "normal has none"),
        ("y ~ x", {"family": "gamma"}, "student_t, logit"),
        ("y ~ x", {"seed": 1}, "no option seed.*rng"),
        ("y ~ x", {"ess": -1}, "positive"),
    ],
)
def test_refusals(data, formula, options, cause):
    data = data.assign(one=1, day=pd.date_range("2020", periods=120), spoilt=data.x.astype(object))
    data.loc[3, "spoilt"] = "oops"
    with pytest.raises(sw.ModelError, match=cause):
        sw.regress(formula, data, **options)


@pytest.mark.parametrize(
    "table, cause",
    [
        (3, "must be a DataFrame"),
        ({"y": [], "x": []}, "no rows"),
        ({"y": [1, 2], "x": [3, 5]}, "only 2 rows"),
        (pd.DataFrame([[1, 2, 3]], columns=["y", "x", "x"]), "2 columns named x"),
    ],
)
def test_unusable_tables(table, cause):
    with pytest.raises(sw.ModelError, match=cause):
        sw.regress("y ~ x", table)


def test_a_panel_as_an_r_user_writes_it(data):
    plain = sw.regress("y ~ I(x**2) + C(firm)", data, ess=400, rng=1)
    panel = sw.regress("y ~ I(x^2) + C(firm)", data.set_index(["firm", "region"]), ess=400, rng=1)
    assert panel.summary().equals(plain.summary())
    rows = [data[:1], data.iloc[0], {"x": data.x[0], "firm": 0}]
    assert len({panel.predict(row)["mean"].mean() for row in rows}) == 1


@pytest.mark.parametrize(("arguments", "width"), [("df=5", 5), ("df=1", 1), ("df=4, center=False", 4)])
def test_natural_splines_span_what_patsys_do_beyond_the_data_too(arguments, width):
    data = pd.DataFrame({"x": np.random.default_rng(0).gamma(2, size=50), "y": 0.0})
    new, centred = pd.DataFrame({"x": np.linspace(-5, 20, 40)}), "center" not in arguments
    design, table = design_of(f"y ~ {int(centred)} + cr(x, {arguments})", data)
    ours = np.vstack([design.common.matrix(rows) for rows in (table, new)])
    theirs = patsy.dmatrix(f"0 + cr(x, df={width + centred})" if width > 1 else "x", data)
    theirs = np.vstack([theirs, patsy.dmatrix(theirs.design_info, new)])
    assert ours.shape == theirs.shape
    assert np.allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs)


@pytest.mark.parametrize("term", ["B(g)", "binary(g, 'b')", "cr(x, df=3)", "tp(x, df=3, max_knots=20)"])
def test_a_restored_formula_codes_one_new_row_as_it_did_the_fitted_ones(term):
    data = pd.DataFrame({"x": np.arange(30.0) ** 2, "g": list("abc") * 10, "y": 0.0})
    design, table = design_of(f"y ~ {term}", data)
    restored = Design(Formula.restore(design.formula.record(set(data))), design.record)
    assert np.allclose(restored.common.matrix(table[2:3]), design.common.matrix(table)[2])
