"""Conjugate structure, against samplers derived by hand: `python benchmarks/structure/conjugate.py [var] [mixture]`.

A rate is the least bulk or tail ESS of any entry, for each second of processor time in the whole call, on one thread.
A mixture's components are first sorted by their means, so that swaps of labels do not count as mixing.
It needs R and bayesm.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from arviz_stats.base import array_stats
from scipy import linalg, special, stats

import sievewalk as sw

UNITS, CHOICES, BAYESM_DRAWS = 300, 20, 2500


def least_ess(draws: np.ndarray) -> float:
    """Of (chain, draw, entry)."""
    bulk = array_stats.ess(draws, chain_axis=0, draw_axis=1, method="bulk")
    tail = array_stats.ess(draws, chain_axis=0, draw_axis=1, method="tail", prob=(0.05, 0.95))
    return float(min(bulk.min(), tail.min()))


def timed(model: sw.Model, steps: list | None = None) -> tuple[sw.Fit, float]:
    start = time.process_time()
    return sw.sample(model, steps, rng=1, threads=1), time.process_time() - start


def autoregressions(count: int, lags: int) -> dict[str, tuple[sw.Model, list]]:
    """US quarterly series in levels, with a Minnesota prior. Each model comes with its draws, derived by hand."""
    data = sm.datasets.macrodata.load_pandas().data[1:]
    logged = 100 * np.log(
        data[["realgdp", "realcons", "realinv", "m1", "realgovt", "realdpi", "cpi"]].to_numpy()
    )
    series = np.hstack([logged[:, :4], data[["infl", "tbilrate", "unemp"]], logged[:, 4:]])[:, :count]
    Y = series[lags:]
    X = np.column_stack([np.ones(len(Y)), *(series[lags - lag : -lag] for lag in range(1, lags + 1))])
    noise, walk, df = np.diff(series, axis=0).var(0), np.eye(X.shape[1], count, -1), count + 2
    spread = np.sqrt(np.r_[1e4, *(0.04 / (lag**2 * noise) for lag in range(1, lags + 1))])[:, None]
    design, response = np.vstack([X, np.eye(len(walk)) / spread]), np.vstack([Y, walk / spread])
    centre, root = np.linalg.lstsq(design, response)[0], np.linalg.inv(np.linalg.qr(design)[1])

    def conjugate(B, cov):
        errors = np.vstack([Y - X @ B, (B - walk) / spread])
        observed = stats.multivariate_normal.logpdf(errors, np.zeros(count), cov).sum()
        return observed + stats.invwishart.logpdf(cov, df, np.diag(noise))

    def bare(B, cov):
        errors = response - design @ B
        misfit = np.trace(np.linalg.solve(cov, errors.T @ errors + np.diag(noise)))
        return -(len(design) + df + count + 1) / 2 * np.linalg.slogdet(cov)[1] - misfit / 2

    def independent(B, cov):
        prior = stats.norm.logpdf(B, walk, spread).sum() + stats.invwishart.logpdf(cov, df, np.diag(noise))
        return stats.multivariate_normal.logpdf(Y - X @ B, np.zeros(count), cov).sum() + prior

    def matrix_normal(rng, cov):
        return centre + root @ rng.normal(size=walk.shape) @ np.linalg.cholesky(cov).T

    def full_normal(rng, cov):
        inverse = np.linalg.inv(cov)
        factor = np.linalg.cholesky(np.kron(X.T @ X, inverse) + np.diag((spread**-2).repeat(count)))
        linear = (X.T @ Y @ inverse + walk / spread**2).ravel()
        white = linalg.solve_triangular(factor, linear, lower=True) + rng.normal(size=walk.size)
        return linalg.solve_triangular(factor.T, white).reshape(walk.shape)

    def steps(draw, left, right):
        def covariance(rng, B):
            errors = left - right @ B
            return stats.invwishart.rvs(df + len(left), np.diag(noise) + errors.T @ errors, random_state=rng)

        return [sw.Gibbs("B", draw), sw.Gibbs("cov", covariance)]

    supports = {"B": sw.Real(walk.shape), "cov": sw.Covariance(count)}
    return {
        "conjugate": (sw.Model(conjugate, **supports), steps(matrix_normal, response, design)),
        "conjugate, bare": (sw.Model(bare, **supports), steps(matrix_normal, response, design)),
        "independent": (sw.Model(independent, **supports), steps(full_normal, Y, X)),
    }


def compare_autoregressions() -> None:
    print("| Series, lags | Prior | Seconds | ESS a second | By hand | Ratio |\n|---|---|---|---|---|---|")
    for count, lags in (3, 2), (7, 4), (10, 5):
        for name, (model, steps) in autoregressions(count, lags).items():
            runs, rates = [timed(model), timed(model, steps)], []
            for fit, seconds in runs:
                flat = [fit[each].reshape(*fit[each].shape[:2], -1) for each in model.supports]
                rates.append(least_ess(np.dstack(flat)) / seconds)
            ours, theirs = rates
            print(
                f"| {count}, {lags} | {name} | {runs[0][1]:.1f} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |"
            )


def choices(components: int) -> tuple[np.ndarray, np.ndarray]:
    """Four brands, with three intercepts and a price, and tastes in segments that overlap."""
    rng, X = np.random.default_rng(4), np.zeros((UNITS, CHOICES, 4, 4))
    X[..., :3], X[..., 3] = np.eye(4, 3), rng.uniform(-1.5, 1.5, X.shape[:3])
    centres = np.array([[-1.5, -1, 0, -1], [1.5, 1, -1, -2.5], [0, 2, 2, -0.5]])
    segments = rng.choice(components, UNITS, p=[0.6, 0.4] if components == 2 else [0.4, 0.35, 0.25])
    tastes = centres[segments] + rng.multivariate_normal(
        np.zeros(4), 0.35 * np.eye(4) + 0.15, UNITS, method="cholesky"
    )
    return X, np.argmax(np.einsum("ucak,uk->uca", X, tastes) + rng.gumbel(size=X.shape[:3]), axis=-1)


def mixture_model(components: int, style: str) -> sw.Model:
    """With the default priors of `rhierMnlRwMixture`."""
    X, y = choices(components)
    names = [f"Sigma{each}" for each in range(components)]

    def kernel(**given):
        beta, weight, covariances = given["beta"], given["weight"], [given[name] for name in names]
        mu = given["mu"] if "mu" in given else np.column_stack([given["first"], given["others"]])
        utility = np.einsum("ucak,uk->uca", X, beta)
        total = np.sum(np.eye(4)[y] * utility) - np.sum(special.logsumexp(utility, axis=-1))
        parts = []
        for each, Sigma in enumerate(covariances):
            parts.append(np.log(weight[each]) + stats.multivariate_normal.logpdf(beta, mu[each], Sigma))
            total += stats.multivariate_normal.logpdf(mu[each], np.zeros(4), 100 * Sigma)
            total += stats.invwishart.logpdf(Sigma, 7, 7 * np.eye(4)) + 4 * np.log(weight[each])
        if "label" in given:
            return total + np.stack(parts)[given["label"], np.arange(UNITS)].sum()
        return total + special.logsumexp(np.stack(parts), axis=0).sum()

    supports = {"beta": sw.Real((UNITS, 4)), "weight": sw.Simplex(components)}
    supports |= {name: sw.Covariance(4) for name in names}
    if "ordered" in style:
        supports |= {"first": sw.Ordered(components), "others": sw.Real((components, 3))}
    else:
        supports["mu"] = sw.Real((components, 4))
    if "labels" in style:
        supports["label"] = sw.Integer(0, components - 1, UNITS)
    return sw.Model(kernel, **supports)


def identified(components: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """From (chain, draw, component, entry), where the entries are a weight, a mean and a covariance."""
    ranked = np.take_along_axis(components, components[..., 1:2].argsort(axis=2), axis=2)
    return np.dstack([each.reshape(*each.shape[:2], -1) for each in (ranked, beta)])


def run_bayesm(components: int) -> tuple[np.ndarray, float]:
    X, y = choices(components)
    with tempfile.TemporaryDirectory() as folder:
        X.reshape(UNITS, -1, 4).ravel("F").tofile(Path(folder, "X"))
        y.astype(float).ravel("F").tofile(Path(folder, "y"))
        command = ["Rscript", Path(__file__).with_name("mixture.R"), folder]
        subprocess.run(
            [*command, *map(str, (UNITS, components, BAYESM_DRAWS, 1))], check=True, capture_output=True
        )
        output = np.fromfile(Path(folder, "1"))
    top, beta = np.split(output[1:].reshape(1, BAYESM_DRAWS, -1), [21 * components], axis=2)
    return identified(top.reshape(1, BAYESM_DRAWS, components, 21), beta), output[0]


def run_sievewalk(components: int, style: str) -> tuple[np.ndarray, float]:
    fit, seconds = timed(mixture_model(components, style))
    mu = np.concatenate([fit["first"][..., None], fit["others"]], 3) if "ordered" in style else fit["mu"]
    Sigma = np.stack([fit[f"Sigma{each}"] for each in range(components)], 2).reshape(*mu.shape[:3], -1)
    return identified(np.concatenate([fit["weight"][..., None], mu, Sigma], 3), fit["beta"]), seconds


def compare_mixtures() -> None:
    print(
        "| Components | Written with | Seconds | ESS a second | bayesm | Ratio | Largest gap in means, sds |"
    )
    print("|---" * 7 + "|")
    for components in 2, 3:
        theirs, seconds = run_bayesm(components)
        peer = least_ess(theirs) / seconds
        for style in "logsumexp", "logsumexp, ordered", "labels", "labels, ordered":
            ours, seconds = run_sievewalk(components, style)
            rate, gaps = (
                least_ess(ours) / seconds,
                (ours.mean((0, 1)) - theirs.mean((0, 1))) / ours.std((0, 1)),
            )
            figures = f"{seconds:.0f} | {rate:.0f} | {peer:.1f} | {rate / peer:.0f} | {abs(gaps).max():.2f}"
            print(f"| {components} | {style} | {figures} |", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["var", "mixture"]:
        {"var": compare_autoregressions, "mixture": compare_mixtures}[name]()
