"""Normal models against their closed form given the scales, averaged over quasi-random draws of those."""

import numpy as np
import pytest
from scipy import stats

import sievewalk as sw


@pytest.fixture
def assert_gaussian(rng, printed_priors, assert_posterior):
    """`columns` maps each coefficient or effect to its column. `covariance` gives the effects' from the scales."""

    def check(fit, y, columns, covariance):
        priors, design = printed_priors(fit), np.column_stack(list(columns.values())).astype(float)
        common = [priors.pop(name) for name in columns if name in priors]
        priors |= {name: stats.uniform(-1, 2) for name in fit if name.startswith("cor(")}
        uniforms = stats.qmc.Sobol(len(priors), rng=rng).random(2**14)
        scales = {name: prior.ppf(u) for (name, prior), u in zip(priors.items(), uniforms.T, strict=True)}
        centre = np.pad([prior.mean() for prior in common], (0, len(columns) - len(common)))
        spread = np.zeros((len(uniforms), len(columns), len(columns)))
        spread[:, : len(common), : len(common)] = np.diag([prior.var() for prior in common])
        spread[:, len(common) :, len(common) :] = covariance(*(v[:, None, None] for v in scales.values()))
        residual, variance = np.asarray(y) - design @ centre, scales["sigma"] ** 2
        factor = np.linalg.cholesky(np.linalg.inv(spread) + design.T @ design / variance[:, None, None])
        score = np.linalg.solve(factor, (design.T @ residual / variance[:, None])[..., None])
        log_weights = (score**2).sum(axis=(1, 2)) - residual @ residual / variance - len(y) * np.log(variance)
        log_weights -= np.linalg.slogdet(spread)[1] + 2 * np.linalg.slogdet(factor)[1]
        draws = centre + np.linalg.solve(factor.mT, score + rng.normal(size=score.shape))[..., 0]
        assert_posterior(fit, scales | dict(zip(columns, draws.T, strict=True)), log_weights / 2)

    return check


def indicators(name, column, times=1):
    return {f"{name}[{level}]": (column == level) * times for level in sorted(set(column))}


def near(scale):
    return stats.lognorm(0.4, scale=scale)


def test_given_priors_replace_the_defaults(data, assert_gaussian):
    data = data[:20]
    priors = {"region": stats.norm(1, 0.3), "region[west]": stats.norm(-1, 0.5), "sigma": near(1)}
    fit = sw.regress("y ~ x + region", data, priors=priors, rng=1)
    assert fit.priors["region[north]"] == "norm(1, 0.3)" and "region[west]  ~ norm(-1, 0.5)" in repr(fit)
    columns = {"Intercept": np.ones(20), "x": data.x} | indicators("region", data.region)
    del columns["region[east]"]
    assert_gaussian(fit, data.y, columns, lambda sigma: 0)


@pytest.mark.parametrize("gap", [0, 6])
def test_random_intercepts(data, assert_gaussian, gap):
    data = data.assign(y=data.y + gap * (data.firm % 3))[:32]
    priors = {"sigma": near(1)} | ({"sd(1|firm)": near(gap)} if gap else {})
    fit = sw.regress("y ~ x + (1 | firm)", data, priors=priors, rng=1)
    assert ("scaled_mean" in repr(fit.plan)) == bool(gap)  # distinct groups are sampled with their mean
    columns = {"Intercept": np.ones(32), "x": data.x} | indicators("1|firm", data.firm)
    assert_gaussian(fit, data.y, columns, lambda sigma, sd: sd**2 * np.eye(8))


@pytest.mark.parametrize("gap", [0, 6])
def test_correlated_slopes(data, assert_gaussian, gap):
    data = data.assign(y=data.y + gap * (data.firm % 3))[:32]
    priors = {"sigma": near(1), "sd(1|firm)": near(1 + gap), "sd(x | firm)": near(0.5)}
    fit = sw.regress("y ~ x + (1 + x | firm)", data, priors=priors, rng=1)
    columns = {"Intercept": np.ones(32), "x": data.x}
    columns |= indicators("1|firm", data.firm) | indicators("x|firm", data.firm, data.x)

    def covariance(sigma, a, b, rho):
        return np.kron(np.block([[a * a, rho * a * b], [rho * a * b, b * b]]), np.eye(8))

    assert_gaussian(fit, data.y, columns, covariance)


def test_the_default_for_slopes_ignores_the_origin(data):
    near_zero = sw.regress("y ~ x + (1 + x | firm)", data.assign(x=data.x - data.x.mean()), rng=1)
    far = sw.regress("y ~ x + (1 + x | firm)", data.assign(x=data.x - data.x.mean() + 2000), rng=2)
    assert far.priors["sd(1|firm)"] == near_zero.priors["sd(1|firm)"]
    assert far.priors["sd(1|firm)"].endswith("at the mean of x")
    level, slope = far["sd(1|firm)"], 2000 * far["sd(x|firm)"]
    at_mean = np.sqrt(level**2 + slope**2 + 2 * far["cor(1,x|firm)"] * level * slope)
    for name, draws in [("sd(x|firm)", far["sd(x|firm)"]), ("sd(1|firm)", at_mean)]:
        assert abs(draws.mean() - near_zero[name].mean()) < 5 * draws.std() * np.sqrt(2 / 4000)


def test_correlations_are_uniform_where_the_data_are_silent(data):
    """Each entry of a uniform 3 by 3 correlation matrix is a Beta(1.5, 1.5) on (-1, 1)."""
    priors = {f"sd({effect}|firm)": near(1e-3) for effect in "1xw"}
    fit = sw.regress("y ~ (1 + x + w | firm)", data, priors=priors, rng=1)
    for pair in ("1,x", "1,w", "x,w"):
        assert np.mean(fit[f"cor({pair}|firm)"] ** 2) == pytest.approx(0.25, abs=5 * 0.25 / np.sqrt(4000))


def test_crossed_groups_with_a_slope_that_has_no_common_part(data, assert_gaussian):
    data = data[:32]
    priors = {"sigma": near(1), "sd(1|firm)": near(1), "sd(x|region)": near(1)}
    fit = sw.regress("y ~ (1 | firm) + (0 + x | region)", data, priors=priors, rng=1)
    columns = {"Intercept": np.ones(32)} | indicators("1|firm", data.firm)
    columns |= indicators("x|region", data.region, data.x)
    firms = np.arange(11) < 8
    assert_gaussian(fit, data.y, columns, lambda sigma, a, b: np.where(firms, a, b) ** 2 * np.eye(11))


def test_a_bounded_prior_binds(consumption, assert_posterior):
    """Integrating out a flat intercept and sigma leaves the slope a power of the sum of squares."""
    priors = {"Y": stats.uniform(0.9, 0.1), "sigma": stats.loguniform(1, 1000)}
    fit = sw.regress("CONS ~ Y", consumption, priors=priors, rng=1)
    slopes = np.linspace(0.9, 0.95, 20_000)
    variances = np.var(consumption.CONS.to_numpy() - slopes[:, None] * consumption.Y.to_numpy(), axis=1)
    assert fit["Y"].min() > 0.9
    assert_posterior(fit, {"Y": slopes}, -35 / 2 * np.log(variances))


def test_a_tight_prior_far_from_the_data_wins(consumption):
    fit = sw.regress("CONS ~ Y", consumption, priors={"Y": stats.norm(0, 1e-6)}, rng=1)
    assert fit["Y"].std() == pytest.approx(1e-6, rel=0.07)
    assert fit["Intercept"].mean() == pytest.approx(consumption.CONS.mean(), abs=8)


def test_given_priors_are_compiled(data, capsys):
    priors = {"x": stats.t(3), "w": stats.beta(2, 2), "sigma": stats.norm(), "sd(1|firm)": stats.expon()}
    fit = sw.regress("y ~ x + w + (1 | firm)", data, priors=priors, ess=400, rng=1)
    assert fit.shape[0] == 16 and not capsys.readouterr().err
    assert fit.priors["sigma"] == "norm() above 0"


@pytest.mark.parametrize("y_unit, x_unit, x_origin", [(1e15, 1e-20, 0), (1e-30, 1e12, 0), (1, 1, 1e9)])
def test_priors_and_posterior_follow_the_units(consumption, printed_priors, y_unit, x_unit, x_origin):
    table = {"CONS": consumption.CONS * y_unit, "Y": consumption.Y * x_unit + x_origin}
    fit, unit = sw.regress("CONS ~ Y", table, rng=1), y_unit / x_unit
    assert printed_priors(fit)["Y"].std() / unit == pytest.approx(8.99)
    # Least squares gives 0.89848 with a standard error of 0.00594, and sigma 18.9, on 34 degrees of freedom.
    assert fit["Y"].mean() / unit == pytest.approx(0.89848, abs=0.0005)
    assert fit["Y"].std() / unit == pytest.approx(0.0062, rel=0.07)
    assert fit["sigma"].mean() / y_unit == pytest.approx(19.68, abs=0.2)


@pytest.mark.parametrize(
    "priors, cause",
    [
        ({"z": stats.norm()}, "nothing named 'z'.*x, sigma"),
        ({"x": stats.norm}, "continuous SciPy distribution.*It is norm"),
        ({"x": stats.norm(0, -1)}, "valid parameters"),
        ({"x": stats.poisson(1)}, "continuous"),
        ({"x": stats.norm([0, 1])}, "one variable"),
        ({"sigma": stats.uniform(-2, 1)}, "sigma is positive"),
        ([stats.norm()], "must map names"),
    ],
)
def test_bad_priors(data, priors, cause):
    with pytest.raises(sw.ModelError, match=cause):
        sw.regress("y ~ x", data, priors=priors)
