"""Sievewalk against JAGS on models with an integer for each unit: `python benchmarks/structure/integers.py`.

Both get the same model with its integers written out, and one core. The score is the least bulk
or tail ESS of the continuous parameters for each second of processor time, with compilation and warm-up.
"""

import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

import sievewalk as sw

SEEDS, CHAINS_OF_JAGS = (1, 2, 3), 2
DRIVER = """
suppressMessages(library(rjags))
source("problem.R")
starts <- lapply(9 * seed + 1:chains, function(own) c(start, .RNG.name = "base::Mersenne-Twister", .RNG.seed = own))
used <- system.time({
  model <- jags.model(textConnection(text), data, starts, n.chains = chains, n.adapt = 500, quiet = TRUE)
  update(model, 500, progress.bar = "none")
  out <- jags.samples(model, kept, draws, progress.bar = "none")
})
for (name in kept) writeBin(as.vector(out[[name]]), name)
cat(used[["user.self"]] + used[["sys.self"]])
"""


class Problem(NamedTuple):
    model: sw.Model
    kept: list[str]
    jags: str
    data: dict[str, np.ndarray]
    start: dict[str, np.ndarray]
    draws: int  # of each of JAGS's chains


def n_mixture() -> Problem:
    rng = np.random.default_rng(7)
    seen = rng.binomial(rng.poisson(8, 150)[:, None], 0.4, (150, 3))

    def kernel(rate, p, size):
        return stats.poisson.logpmf(size, rate).sum() + stats.binom.logpmf(seen, size[:, None], p).sum()

    text = """model {
      for (i in 1:150) { size[i] ~ dpois(rate); for (j in 1:3) { seen[3 * (i - 1) + j] ~ dbin(p, size[i]) } }
      rate ~ dunif(0, 30); p ~ dbeta(1, 1)
    }"""
    model = sw.Model(kernel, rate=sw.Interval(0, 30), p=sw.Interval(0, 1), size=sw.Integer(0, np.inf, 150))
    return Problem(model, ["rate", "p"], text, {"seen": seen}, {"size": seen.max(axis=1) + 2}, 10_000)


def labelled_mixture() -> Problem:
    rng, centres = np.random.default_rng(6), np.array([-3.0, 0.0, 3.0])
    y = rng.normal(rng.choice(centres, 600, p=[0.3, 0.3, 0.4]))

    def kernel(mu, precision, w, z):
        return (
            np.sum(stats.norm.logpdf(y, mu[z], precision[z] ** -0.5) + np.log(w[z]))
            + np.sum(stats.norm.logpdf(mu, centres, 1) + stats.gamma.logpdf(precision, 4, scale=0.25))
            + stats.dirichlet.logpdf(w, [3, 3, 3])
        )

    # Every conditional is conjugate, which is JAGS's best case.
    text = """model {
      for (i in 1:600) { z[i] ~ dcat(w); y[i] ~ dnorm(mu[z[i]], precision[z[i]]) }
      for (k in 1:3) { mu[k] ~ dnorm(centres[k], 1); precision[k] ~ dgamma(4, 4) }
      w ~ ddirch(c(3, 3, 3))
    }"""
    model = sw.Model(
        kernel, mu=sw.Real(3), precision=sw.Positive(3), w=sw.Simplex(3), z=sw.Integer(0, 2, 600)
    )
    return Problem(
        model, ["mu", "precision", "w"], text, {"y": y, "centres": centres}, {"mu": centres}, 10_000
    )


def least_ess(fit: sw.Fit) -> float:
    return float(fit.summary()[["ess_bulk", "ess_tail"]].min(axis=None))


def in_r(arrays: dict[str, np.ndarray]) -> str:
    return f"list({', '.join(f'{name} = c({str(each.ravel().tolist())[1:-1]})' for name, each in arrays.items())})"


def with_jags(problem: Problem, seed: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "driver.R").write_text(DRIVER)
        (folder / "problem.R").write_text(
            f"text <- '{problem.jags}'\ndata <- {in_r(problem.data)}\nstart <- {in_r(problem.start)}\n"
            f"kept <- c({str(problem.kept)[1:-1]})\n"
            f"seed <- {seed}; chains <- {CHAINS_OF_JAGS}; draws <- {problem.draws}\n"
        )
        seconds = float(subprocess.check_output(["Rscript", "driver.R"], cwd=folder))
        shape = (CHAINS_OF_JAGS, problem.draws, -1)
        return least_ess(
            sw.Fit({each: np.fromfile(folder / each).reshape(shape) for each in problem.kept})
        ), seconds


def with_sievewalk(problem: Problem, seed: int, ess: int) -> tuple[float, float]:
    start = time.process_time()
    fit = sw.sample(problem.model, keep=problem.kept, ess=ess, rng=seed, threads=1)
    seconds = time.process_time() - start
    return least_ess(fit), seconds


if __name__ == "__main__":
    print(
        "| Model | Seed | JAGS: ESS, s | Default: ESS, s | Ratio | Long run: ESS, s | Ratio |\n"
        + "|---" * 7
        + "|"
    )
    for build in (n_mixture, labelled_mixture):
        for seed in SEEDS:
            peer, peer_seconds = with_jags(build(), seed)
            row = f"| {build.__name__} | {seed} | {peer:,.0f}, {peer_seconds:.1f} |"
            for asked in (4000, 40_000):
                ess, seconds = with_sievewalk(build(), seed, asked)
                row += f" {ess:,.0f}, {seconds:.1f} | {ess / seconds / (peer / peer_seconds):.0f} |"
            print(row, flush=True)
