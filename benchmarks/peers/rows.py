"""The rows of the table: what is run, beside whom, and how it is scored."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import posteriordb
import workloads
from workloads import Problem, exact_target, logit, regression

EXACT_TARGETS = ("normal", "triangular", "gamma", "bimodal")


class Score(Enum):
    RATE = "Effective draws a second"
    PER_CALL = "Effective draws for each call of a kernel that cannot be traced"
    NEW_PROCESS = "Seconds for a new process to read a CSV and print a summary at ESS 4,000"
    TO_TARGET = "Seconds from the call to ESS 4,000, on posteriordb"
    EXACT = "Nanoseconds for an exact draw, on one thread"


class Row(NamedTuple):
    title: str
    build: Callable[[ModuleType], Problem]
    peers: str  # those that may be the best
    others: str = ""  # those that run only on request
    goal: float | None = None
    score: Score = Score.RATE
    patience: float = 1  # lengthens the runs where a peer mixes too slowly to be measured in a short one
    one_core: bool = False
    avx2: bool = False  # whether the compilers may use nothing newer


def rows(folder: Path | None) -> dict[str, Row]:
    table = {
        "linear": Row(
            "Linear regression, 1,000 rows", regression, "bayesm nutpie", "blackjax numpyro emcee jags", 10
        ),
        "student": Row(
            "Student-t(4) regression", partial(regression, df=4), "nutpie blackjax numpyro", "emcee", 10
        ),
        "logit": Row("Logit, 1,000 x 10", logit, "numpyro bayesm", "nutpie blackjax emcee", 10),
        "binomial": Row("Binomial, 500 groups", workloads.binomial, "numpyro nutpie", "jags", 10),
        "mnl": Row(
            "Hierarchical multinomial logit", workloads.multinomial_logit, "bayesm", "numpyro", 5, patience=10
        ),
        "rows-30": Row(
            "Linear regression, 30 rows", partial(regression, rows=30), "numpyro", "nutpie bayesm"
        ),
        "rows-million": Row(
            "Linear regression, a million rows", partial(regression, rows=10**6), "numpyro", "nutpie bayesm"
        ),
        "columns-2": Row("Logit, 1,000 x 2", partial(logit, columns=2), "numpyro", "nutpie bayesm"),
        "columns-50": Row("Logit, 1,000 x 50", partial(logit, columns=50), "numpyro", "nutpie"),
        "columns-500": Row(
            "Logit, 3,000 x 500", partial(logit, rows=3000, columns=500), "numpyro", "nutpie", patience=15
        ),
        "garch": Row("GARCH(1,1), 1,000 periods", workloads.garch, "numpyro"),
        "mixture": Row("Mixture of three normals, 600 rows", workloads.mixture, "numpyro"),
        "gp": Row("Gaussian process, 60 points", workloads.gaussian_process, "numpyro"),
        "scipy-stats": Row("Gamma regression with scipy.stats", workloads.gamma_regression, "numpyro"),
        "one-core": Row("Logit, 1,000 x 10, on one core", logit, "numpyro", "nutpie bayesm", one_core=True),
        "avx2": Row("Logit, 1,000 x 10, with AVX2 only", logit, "numpyro", avx2=True),
        "new-process": Row(
            "Linear regression, CSV to summary", regression, "numpyro", "", 3, Score.NEW_PROCESS
        ),
    }
    for size in (2, 5, 10):
        build = partial(logit, rows=100, columns=size)
        table[f"calls-{size}"] = Row(
            f"Untraceable logit, 100 x {size}", build, "emcee", "", 3, Score.PER_CALL
        )
    for name in EXACT_TARGETS:
        build = partial(exact_target, name=name)
        table[f"exact-{name}"] = Row(
            f"Exact draws, {name}", build, "scipy", "", 5, Score.EXACT, one_core=True
        )
    for path in sorted(folder.glob("*.json")) if folder else []:
        if path.stem not in posteriordb.RESTATED:
            continue
        build = partial(posteriordb.problem, folder=folder, name=path.stem)
        table[path.stem] = Row(path.stem, build, "numpyro", "", 1, Score.TO_TARGET)
    return table
