"""The laws of the response (Greene, "Econometric Analysis"; Lange, Little and Taylor 1989 for Student's t).

A likelihood is built for the linear predictor `base + unit * index(rows)`. The base is a first fit, so the
index is small and the sums keep their digits in any units. `sigma` too is then measured in `unit`s.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy  # loads scipy.special on first use, which a normal regression never makes

from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.regression.data import require
from sievewalk.regression.design import Response

# Each takes `index` and then the family's `parameters`, and returns the log-likelihood up to a constant.
Likelihood = Callable[..., Any]


class Family(ABC):
    parameters: tuple[str, ...] = ()
    limits: tuple[float, float] | None = None
    remark = ""

    def check(self, response: Response, table: pd.DataFrame) -> None:
        if response.trials is not None or response.success is not None:
            raise ModelError(
                f"The response {response.name} is not one column of numbers. Use logit or probit."
            )

    @abstractmethod
    def linearised(self, response: Response) -> Array:
        """The response, roughly on the scale of the linear predictor."""

    def spread(self, deviations: Array, response: Response) -> float:
        """A plausible change in the linear predictor, which sets the width of the default priors."""
        return 1.0

    @abstractmethod
    def likelihood(self, response: Response, base: Array, unit: float) -> Likelihood: ...

    @abstractmethod
    def predict(self, eta: Array, rng: np.random.Generator, *parameters: Array) -> tuple[Array, Array]:
        """The expected response, and a simulated one."""


class Normal(Family):
    parameters: tuple[str, ...] = ("sigma",)

    def linearised(self, response: Response) -> Array:
        return response.values

    def spread(self, deviations: Array, response: Response) -> float:
        return math.sqrt(np.mean(deviations**2))

    def likelihood(self, response: Response, base: Array, unit: float) -> Likelihood:
        y = (response.values - base) / unit
        return lambda index, sigma: _normal(y - index(), sigma)

    def predict(self, eta: Array, rng: np.random.Generator, *parameters: Array) -> tuple[Array, Array]:
        return eta, rng.normal(eta, *parameters)


def _normal(residuals: Any, sigma: Any) -> Any:
    return -0.5 * np.sum(residuals**2) / sigma**2 - len(residuals) * np.log(sigma)


class Student(Normal):
    parameters = ("sigma", "nu")

    def likelihood(self, response: Response, base: Array, unit: float) -> Likelihood:
        y = (response.values - base) / unit

        def student(index: Any, sigma: Any, nu: Any) -> Any:
            constant = scipy.special.betaln(nu / 2, 0.5) + np.log(nu) / 2 + np.log(sigma)
            return (
                -(nu + 1) / 2 * np.sum(np.log(1 + (y - index()) ** 2 / (nu * sigma**2))) - len(y) * constant
            )

        return student

    def predict(self, eta: Array, rng: np.random.Generator, *parameters: Array) -> tuple[Array, Array]:
        sigma, nu = parameters
        return eta, eta + sigma * rng.standard_t(nu, eta.shape)


class Tobit(Normal):
    """A normal response that is recorded as `low` or `high` whenever it lies beyond them (Tobin 1958)."""

    def __init__(self, limits: Any = (0, None)) -> None:
        try:
            low, high = limits
            self.low = float(-np.inf if low is None else low)
            self.high = float(np.inf if high is None else high)
        except TypeError, ValueError:
            self.low = self.high = np.nan
        if not self.low < self.high:
            raise ModelError(
                f"limits must be (low, high) with low < high, or None for no limit, not {limits!r}."
            )
        self.limits = self.low, self.high
        self.remark = f", censored at {self.low:.15g} and {self.high:.15g}"

    def check(self, response: Response, table: pd.DataFrame) -> None:
        super().check(response, table)
        y, remedy = response.values, "Give the censoring points as limits=(low, high), or --limits LOW HIGH."
        rule = f"That cannot be in a tobit{self.remark}. {remedy}"
        require((self.low <= y) & (y <= self.high), y, table, response.name, rule)
        censored = np.isin(y, [self.low, self.high])
        if censored.all():
            raise ModelError(f"{response.name} is censored in every row. Use probit, or other limits.")
        for end in (y.min(), y.max()):
            if not censored.any() and np.sum(y == end) > max(2, len(y) / 20):
                raise ModelError(
                    f"{response.name} never reaches a limit, but piles up at {end:.15g}. {remedy}"
                )

    def spread(self, deviations: Array, response: Response) -> float:
        """Censoring hides some of the spread: about as much as the share of rows that it affects."""
        seen = np.mean((self.low < response.values) & (response.values < self.high))
        return super().spread(deviations, response) / math.sqrt(seen)

    def likelihood(self, response: Response, base: Array, unit: float) -> Likelihood:
        y = (response.values - base) / unit
        side = 1.0 * (response.values <= self.low) - (response.values >= self.high)
        seen, censored = np.flatnonzero(side == 0), np.flatnonzero(side)

        def tobit(index: Any, sigma: Any) -> Any:
            total = _normal(y[seen] - index(seen), sigma)
            if len(censored):
                total += np.sum(
                    scipy.special.log_ndtr(side[censored] * (y[censored] - index(censored)) / sigma)
                )
            return total

        return tobit

    def predict(self, eta: Array, rng: np.random.Generator, *parameters: Array) -> tuple[Array, Array]:
        (sigma,), mean = parameters, eta
        for limit, sign in [(self.low, 1), (self.high, -1)]:
            if np.isfinite(limit):
                z = sign * (limit - eta) / sigma
                mean = mean + sign * sigma * (
                    z * scipy.special.ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
                )
        return mean.clip(self.low, self.high), rng.normal(eta, sigma).clip(self.low, self.high)


class Logit(Family):
    def check(self, response: Response, table: pd.DataFrame) -> None:
        name, y = response.name, response.values
        rule = f"This family needs 0 or 1. Write I({name} > 0) or the like, or prop(successes, trials) for counts."
        require((y >= 0) if response.trials is not None else np.isin(y, [0, 1]), y, table, name, rule)
        if not y.any() or np.all(y == _trials(response)):
            raise ModelError(f"{name} has the same outcome in every row. This family needs both outcomes.")

    def linearised(self, response: Response) -> Array:
        return np.asarray(np.log((response.values + 0.5) / (_trials(response) - response.values + 0.5)))

    def likelihood(self, response: Response, base: Array, unit: float) -> Likelihood:
        y, trials = response.values, _trials(response)
        return lambda index: np.sum(y * index() - trials * np.logaddexp(0, base + index()))

    def probability(self, eta: Array) -> Array:
        return np.asarray(scipy.special.expit(eta))

    def predict(self, eta: Array, rng: np.random.Generator, *parameters: Array) -> tuple[Array, Array]:
        probability = self.probability(eta)
        return probability, rng.binomial(1, probability)


def _trials(response: Response) -> Any:
    return 1.0 if response.trials is None else response.trials


class Probit(Logit):
    def likelihood(self, response: Response, base: Array, unit: float) -> Likelihood:
        counts = np.concatenate([response.values, _trials(response) - response.values])
        outcomes = np.flatnonzero(counts)
        sign, rows = np.where(outcomes < len(base), 1.0, -1.0), outcomes % len(base)
        return lambda index: np.sum(
            counts[outcomes] * scipy.special.log_ndtr(sign * (base[rows] + index(rows)))
        )

    def probability(self, eta: Array) -> Array:
        return np.asarray(scipy.special.ndtr(eta))


class Poisson(Family):
    def check(self, response: Response, table: pd.DataFrame) -> None:
        super().check(response, table)
        y = response.values
        rule = (
            "This family needs counts: 0, 1, 2, ... For a rate, give the count and add offset(log(exposure))."
        )
        require((y >= 0) & (y % 1 == 0), y, table, response.name, rule)
        if not y.any():
            raise ModelError(f"{response.name} is 0 in every row. This family needs some positive counts.")

    def linearised(self, response: Response) -> Array:
        return np.asarray(np.log(response.values + min(0.5, response.values.mean())))

    def likelihood(self, response: Response, base: Array, unit: float) -> Likelihood:
        y, rate = response.values, np.exp(base)
        return lambda index: np.sum(y * index() - rate * np.expm1(index()))

    def predict(self, eta: Array, rng: np.random.Generator, *parameters: Array) -> tuple[Array, Array]:
        return np.exp(eta), rng.poisson(np.exp(eta))


class NegativeBinomial(Poisson):
    """Counts of mean mu and variance mu + alpha mu^2: the NB2 of Cameron and Trivedi (1986)."""

    parameters = ("alpha",)

    def likelihood(self, response: Response, base: Array, unit: float) -> Likelihood:
        y, rate = response.values, np.exp(base)
        counts, repeats = np.unique(y[y > 0], return_counts=True)

        def negative_binomial(index: Any, alpha: Any) -> Any:
            # Unlike a difference of log gammas, betaln keeps its digits in the Poisson limit.
            orderings = np.sum(repeats * (counts * np.log(alpha) - scipy.special.betaln(1 / alpha, counts)))
            return orderings + np.sum(
                y * index() - (y + 1 / alpha) * np.log1p(alpha * rate * np.exp(index()))
            )

        return negative_binomial

    def predict(self, eta: Array, rng: np.random.Generator, *parameters: Array) -> tuple[Array, Array]:
        (alpha,) = parameters
        return np.exp(eta), rng.poisson(rng.gamma(1 / alpha, alpha * np.exp(eta)))


FAMILIES: dict[str, type[Family]] = {
    "normal": Normal,
    "student_t": Student,
    "logit": Logit,
    "probit": Probit,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "tobit": Tobit,
}
_SYNONYMS = {"gaussian": "normal", "t": "student_t", "student": "student_t", "negbin": "negative_binomial"}
_SYNONYMS |= dict.fromkeys(["logistic", "binomial", "bernoulli"], "logit")


def find_family(name: object, limits: Any) -> tuple[str, Family]:
    """The family and its usual name. Case, spaces, hyphens and underscores make no difference."""
    spellings = {known.replace("_", ""): known for known in FAMILIES} | _SYNONYMS
    found = spellings.get("".join(filter(str.isalpha, name.lower()))) if isinstance(name, str) else None
    if found is None:
        raise ModelError(f"There is no family {name!r}. Use one of {', '.join(FAMILIES)}.")
    if limits is not None and found != "tobit":
        raise ModelError(f"limits are the censoring points of the tobit family, and {found} has none.")
    return found, FAMILIES[found]() if limits is None else Tobit(limits)
