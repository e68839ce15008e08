"""Cases from stan-dev/posteriordb, in a folder that holds NAME.json and kernels/NAME.py.

Sievewalk gets the folder's kernel as it stands. JAX cannot trace those kernels, so they are restated here.
"""

import json
import runpy
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
from workloads import Problem, scan_for, scipy_for

RESTATED = [
    "earn_height",
    "eight_schools_centered",
    "eight_schools_noncentered",
    "garch11",
    "gp_regr",
    "hmm_example",
    "kidscore_interaction",
    "low_dim_gauss_mix",
    "sblrc",
]


def problem(xp: ModuleType, folder: Path, name: str) -> Problem:
    data = json.loads((folder / f"{name}.json").read_text())["data"]
    kernel, supports = runpy.run_path(str(folder / "kernels" / f"{name}.py"))["build"](data)
    if xp is not np:
        kernel = restated(xp, SimpleNamespace(**{key: np.array(each) for key, each in data.items()}), name)
    return Problem(kernel, supports)


def restated(xp: ModuleType, data: SimpleNamespace, name: str):
    stats, special, scan = scipy_for(xp, "stats"), scipy_for(xp, "special"), scan_for(xp)

    def normal(x, mean=0.0, sd=1.0):
        return xp.sum(stats.norm.logpdf(x, mean, sd))

    def earn_height(beta, sigma):
        return normal(data.earn, beta[0] + beta[1] * data.height, sigma)

    def schools(theta, mu, tau):
        return normal(data.y, theta, data.sigma) + normal(mu, 0, 5) + stats.cauchy.logpdf(tau, 0, 5)

    def eight_schools_centered(theta, mu, tau):
        return schools(theta, mu, tau) + normal(theta, mu, tau)

    def eight_schools_noncentered(theta_trans, mu, tau):
        return schools(mu + tau * theta_trans, mu, tau) + normal(theta_trans)

    def garch11(mu, alpha0, alpha1, beta1):
        def step(last, value):
            return alpha0 + alpha1 * (value - mu) ** 2 + beta1 * last, last

        _, variances = scan(step, float(data.sigma1) ** 2, data.y)
        return xp.where(alpha1 + beta1 < 1, normal(data.y, mu, xp.sqrt(variances)), -np.inf)

    def gp_regr(rho, alpha, sigma):
        gaps, size = np.subtract.outer(data.x, data.x), len(data.x)
        covariance = alpha**2 * xp.exp(-((gaps / rho) ** 2) / 2) + sigma * np.eye(size)
        prior = stats.gamma.logpdf(rho, 25, scale=0.25) + normal(alpha, 0, 2) + normal(sigma)
        return stats.multivariate_normal.logpdf(data.y, np.zeros(size), covariance) + prior

    def hmm_example(theta1, theta2, mu):
        moves, emitted = xp.log(xp.stack([theta1, theta2])), stats.norm.logpdf(data.y[:, None], mu)

        def step(forward, row):
            return special.logsumexp(forward[:, None] + moves, axis=0) + row, None

        return special.logsumexp(scan(step, emitted[0], emitted[1:])[0]) + normal(mu, np.array([3, 10]))

    def kidscore_interaction(beta, sigma):
        X = np.column_stack([np.ones(len(data.mom_hs)), data.mom_hs, data.mom_iq, data.mom_hs * data.mom_iq])
        return normal(data.kid_score, X @ beta, sigma) + stats.cauchy.logpdf(sigma, 0, 2.5)

    def low_dim_gauss_mix(mu, sigma, theta):
        low = xp.log(theta) + stats.norm.logpdf(data.y, mu[0], sigma[0])
        high = xp.log1p(-theta) + stats.norm.logpdf(data.y, mu[1], sigma[1])
        prior = normal(mu, 0, 2) + normal(sigma, 0, 2) + stats.beta.logpdf(theta, 5, 5)
        return xp.sum(xp.logaddexp(low, high)) + prior

    def sblrc(beta, sigma):
        return normal(data.y, data.X @ beta, sigma) + normal(beta, 0, 10) + normal(sigma, 0, 10)

    return locals()[name]
