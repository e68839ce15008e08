"""Simulation-based calibration of `sample`: Talts, Betancourt, Simpson, Vehtari and Gelman (2018).

Parameters drawn from the prior have uniform ranks among the draws of their data's posterior. So has their
likelihood, which shows a sampler that ignores the data (Modrák and others 2023). A rank is only one number
for each run, so every draw is also compared with the exact posterior, which sees far smaller faults.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

import sievewalk as sw


class Replicate(NamedTuple):
    ranks: dict  # of the truth, between 0 and 1
    errors: dict  # for each chain, a mean that is zero under the exact posterior
    converged: bool


def _quantities(case, values):
    found = {"likelihood": case.log_likelihood(**values)}
    for name, support in case.model.supports.items():
        for index in np.ndindex(support.shape):
            found[f"{name}{list(index) or ''}"] = np.asarray(values[name])[(..., *index)]
    return found


def replicate(problem, seed, **options):
    """A run that fails still counts with the draws it has, since leaving it out would bias the ranks."""
    rng = np.random.default_rng(seed)
    case = problem(rng)
    try:
        fit = sw.sample(case.model, rng=rng, threads=1, **options)
    except sw.ConvergenceError as error:
        fit = error.fit
    truth = _quantities(case, case.truth)
    ranks = {
        name: (np.sum(draws < truth[name]) + rng.uniform()) / (draws.size + 1)
        for name, draws in _quantities(case, fit.draws).items()
    }
    errors = {}
    for name, scores in case.marginals(**fit.draws).items():
        errors[f"location of {name}"] = scores.mean(axis=1)
        errors[f"spread of {name}"] = abs(scores).mean(axis=1) / np.sqrt(2 / np.pi) - 1
    return Replicate(ranks, errors, fit.converged)


def _of_ranks(ranks):
    scores = special.ndtri(ranks)
    squares = stats.chi2.cdf(scores @ scores, len(scores))
    yield 2 * special.ndtr(-abs(scores.sum()) / np.sqrt(len(scores)))
    yield 2 * min(squares, 1 - squares)
    yield stats.kstest(ranks, "uniform").pvalue


def _of_each_run(errors):
    """Whether each run is as near the truth as its chains are to each other, as independent chains are."""
    spreads = stats.sem(errors, axis=1).clip(1e-100)
    logs = np.log(2) + stats.t.logsf(abs(errors.mean(axis=1)) / spreads, errors.shape[1] - 1)
    return stats.chi2.sf(-2 * logs.sum(), 2 * len(logs))  # Fisher's method


def errors_of(replicates):
    """Each kind of error, as (run, chain)."""
    return {name: np.array([each.errors[name] for each in replicates]) for name in replicates[0].errors}


def p_values(replicates):
    """For each of three checks, the least of its p-values times their number (Bonferroni)."""
    errors = errors_of(replicates).values()
    checks = {
        "ranks": [p for name in replicates[0].ranks for p in _of_ranks([r.ranks[name] for r in replicates])],
        "bias": [stats.ttest_1samp(each.ravel(), 0).pvalue for each in errors],
        "precision": [_of_each_run(each) for each in errors],
    }
    return {name: float(np.minimum(1, len(found) * np.min(found))) for name, found in checks.items()}


def calibrate(problem, runs, **options):
    return p_values([replicate(problem, (1, number), **options) for number in range(runs)])
