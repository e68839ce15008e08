"""Default priors, and the user's own. The defaults avoid `scipy.stats`, whose import outlasts most runs."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sievewalk.errors import ModelError

# The user's SciPy distributions, in the order given. The tracer must see them to compile them, so the kernel is
# handed these as an argument instead of reaching them through a `Prior`.
Laws = Sequence[Any]


class Prior(NamedTuple):
    """`text` is the SciPy distribution that it equals. A default has a `kernel`; the user's is `laws[law]`."""

    text: str
    kernel: Callable[[Any], Any] | None = None
    low: float = 0.0
    high: float = math.inf
    law: int = -1

    def log_density(self, x: Any, laws: Laws) -> Any:
        return self.kernel(x) if self.kernel else laws[self.law].logpdf(x)


def rounded(value: float, scale: float) -> float:
    """To the third digit of `scale`, so that the printed prior is exactly the one that is used."""
    return round(float(value), 2 - math.floor(math.log10(scale))) + 0.0


def half_normal(scale: float) -> Prior:
    scale = rounded(scale, scale)
    return Prior(f"halfnorm(0, {scale:g})", lambda x: -0.5 * (x / scale) ** 2)


def half_cauchy(scale: float) -> Prior:
    scale = rounded(scale, scale)
    return Prior(f"halfcauchy(0, {scale:g})", lambda x: -np.log1p((x / scale) ** 2))


def family_default(parameter: str, spread: float) -> Prior:
    """Flat near zero for a scale (Gelman 2006), and that of Juarez and Steel (2010) for degrees of freedom."""
    if parameter == "nu":
        return Prior("gamma(2, scale=10)", lambda x: np.log(x) - x / 10)
    return half_cauchy(spread)


def chosen(priors: object, rows: Mapping[str, Sequence[str]], positive: Sequence[str]) -> dict[str, Prior]:
    """The user's prior for each row that has one. `rows` says which rows each name stands for."""
    if not isinstance(priors, Mapping):
        raise ModelError("priors must map names to SciPy distributions, as in {'x': stats.norm(0, 1)}.")
    names, found = {_compact(name): name for name in rows}, {}
    for name in priors:
        if _compact(name) not in names:
            listed = ", ".join(list(rows)[:30])
            raise ModelError(f"There is nothing named {name!r} to give a prior to. Use one of: {listed}.")
    # A whole term goes first, so that one of its rows can then differ.
    for name in sorted(priors, key=lambda name: -len(rows[names[_compact(name)]])):
        prior = _from_scipy(name, priors[name])._replace(law=list(priors).index(name))
        for row in rows[names[_compact(name)]]:
            if row in positive and prior.high <= 0:
                raise ModelError(
                    f"{row} is positive, but its prior {prior.text} is not. Give one such as expon()."
                )
            cut = row in positive and prior.low < 0
            found[row] = prior._replace(text=f"{prior.text} above 0", low=0.0) if cut else prior
    return found


def _compact(name: object) -> str:
    return "".join(str(name).replace("`", "").split())


def _from_scipy(name: str, distribution: Any) -> Prior:
    try:
        with np.errstate(all="ignore"):
            low, high = np.array(distribution.support(), float)
        usable = (
            not callable(distribution) and hasattr(distribution, "logpdf") and low.ndim == 0 and low < high
        )
    except AttributeError, TypeError, ValueError:
        usable = False
    if not usable:
        raise ModelError(
            f"The prior for {name} must be a continuous SciPy distribution of one variable, with valid parameters, "
            f"such as stats.norm(0, 1). It is {_describe(distribution)}."
        )
    return Prior(_describe(distribution), None, float(low), float(high))


def _describe(distribution: Any) -> str:
    if not hasattr(distribution, "dist"):
        return str(getattr(distribution, "name", distribution))
    arguments = [
        *map(str, distribution.args),
        *(f"{key}={value}" for key, value in distribution.kwds.items()),
    ]
    return f"{distribution.dist.name}({', '.join(arguments)})"
