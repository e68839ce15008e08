"""The result of a run. Heavy libraries are imported only by the methods that need them."""

import copy
import html
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.results import convert
from sievewalk.results.atomic import FilePath, replacing
from sievewalk.results.circles import Circles
from sievewalk.results.derive import Function, evaluate
from sievewalk.results.diagnostics import Verdict, judge
from sievewalk.results.entries import Array, Axes, Draws, Labels, printable, unknown_name, without_mathematics
from sievewalk.results.selection import Truth, list_entries
from sievewalk.supports import Circular, Support

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from sievewalk.results.summary import Summary

Seed = int | np.random.SeedSequence | np.random.Generator | None
_MOST_PRIORS_SHOWN = 40


class Plan(tuple[str, ...]):
    """The steps that ran, printed one to a line."""

    def __repr__(self) -> str:
        return "\n".join(self)


class Priors(dict[str, str]):
    """The prior of each row as text, printed one to a line."""

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(printable(f"{name:<{width}} ~ {text}") for name, text in self.items())


class Fit:
    """Draws, and how they were made. `fit[name]` has the shape (chain, draw, *shape).

    The draws are not copied. `labels` has one label for each entry of a parameter, in C order, and `axes` has
    a list or None for each of its axes. `circles` has the (low, high) of each parameter that wraps around.
    `independent` draws are exact, and so converged by construction. `details` holds the seed and such.
    `priors` describes those of a regression, and `recipe` is what it needs to predict, as JSON can hold it.
    """

    def __init__(
        self,
        draws: Draws,
        *,
        labels: Labels | None = None,
        axes: Axes | None = None,
        circles: Circles | None = None,
        plan: Sequence[str] = (),
        acceptance: Mapping[str, float] | None = None,
        log_evidence: tuple[float, float] | None = None,
        independent: bool = False,
        details: Mapping[str, str | int | float] | None = None,
        verdict: Verdict | None = None,
        priors: Mapping[str, str] | None = None,
        recipe: Mapping[str, Any] | None = None,
    ) -> None:
        self.draws = {name: np.asarray(values) for name, values in draws.items()}
        self.labels = {
            name: tuple(map(str, names)) for name, names in (labels or {}).items() if name in draws
        }
        self.axes = {
            name: tuple(None if each is None else tuple(map(str, each)) for each in own)
            for name, own in (axes or {}).items()
            if name in draws
        }
        self.circles = {
            name: (float(low), float(high)) for name, (low, high) in (circles or {}).items() if name in draws
        }
        _check_draws(self.draws)
        _check_labels(self.labels, self.draws)
        self.plan = Plan(plan)
        self.acceptance = {step: float(rate) for step, rate in (acceptance or {}).items()}
        self.log_evidence = log_evidence
        self.independent = independent
        self.details = dict(details or {})
        self.priors = Priors(priors or {})
        self.recipe = dict(recipe or {})
        self._verdict = verdict

    def __getitem__(self, name: str) -> Array:
        if name not in self.draws:
            raise unknown_name(name, self.draws)
        return self.draws[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.draws)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        chains, length = next(iter(self.draws.values())).shape[:2]
        return chains, length

    @property
    def subject(self) -> str:
        """What the draws are of, in a few words."""
        names = [
            f"{name} ({' x '.join(map(str, values.shape[2:]))})" if values.ndim > 2 else name
            for name, values in self.draws.items()
        ]
        return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")

    @property
    def headline(self) -> str:
        chains, length = self.shape
        return f"Fit of {self.subject}: {chains} chain{'s' * (chains != 1)} of {length:,} draws"

    @property
    def verdict(self) -> Verdict:
        if self._verdict is None and self.independent:
            message = "The draws are independent, so they need no check of convergence."
            self._verdict = Verdict(True, message, "", float(math.prod(self.shape)), 1.0)
        elif self._verdict is None:
            self._verdict = judge(self.draws, self.labels, self.circles)
        return self._verdict

    @property
    def converged(self) -> bool:
        return self.verdict.converged

    def summary(self) -> Summary:
        """A DataFrame with a row for each entry. `q2.5` and `q97.5` bound the 95% interval."""
        from sievewalk.results.summary import summarise

        return summarise(self.draws, self.labels, self.circles, self.independent)

    def derive(self, /, *, rng: Seed = None, **functions: Function) -> Fit:
        """A new Fit that also holds each function's value at every draw, and keeps this one's verdict.

        A function names the parameters that it needs, earlier derived ones included. If it takes `rng`,
        it gets a Generator seeded from the `rng` given here.
        """
        generator, derived = generator_from(rng), copy.copy(self)
        derived.draws, derived._verdict = dict(self.draws), self.verdict
        for name, function in functions.items():
            if name in self.draws:
                raise ModelError(f"This fit already has {name}. Give the derived quantity another name.")
            derived.draws[name] = evaluate(name, function, derived.draws, generator)
        return derived

    def plot(
        self, kind: str = "overview", truth: Truth | None = None, *, names: str | Sequence[str] | None = None
    ) -> Figure:
        """Kinds: overview, trace, running_mean, density, autocorr and pair.

        `truth` maps names to values to mark, and `names` says what to show. Both take parameters
        ("beta") and rows of the summary ("beta[0]").
        """
        from sievewalk.results.plots import plot

        return plot(
            kind, list_entries(self.draws, self.labels, self.circles, names, truth), self.verdict.worst
        )

    def report(self, path: FilePath, truth: Truth | None = None) -> None:
        """Write one HTML file that works offline: the verdict, the summary, the plots and the plan."""
        from sievewalk.results.report import render

        with replacing(path) as draft:
            draft.write_text(
                render(self, list_entries(self.draws, self.labels, self.circles, None, truth)),
                encoding="utf-8",
            )

    def save(self, path: FilePath) -> None:
        """Write a netCDF file that `load` and ArviZ both open. A failure leaves any older file whole."""
        from sievewalk.results import netcdf

        description = {
            "axes": self.axes,
            "circles": self.circles,
            "plan": self.plan,
            "acceptance": self.acceptance,
            "log_evidence": self.log_evidence,
            "independent": self.independent,
            "details": self.details,
            "priors": self.priors,
            "recipe": self.recipe,
            "verdict": asdict(self.verdict),
        }
        netcdf.write(path, self.draws, self.labels, description)

    def to_frame(self) -> pd.DataFrame:
        """A column for each row of the summary, indexed by chain and draw."""
        return convert.to_frame(self.draws, self.labels)

    def to_arviz(self, log_likelihood: Function | None = None) -> xr.DataTree:
        """ArviZ's layout. For LOO, give a function from one draw to each observation's log-likelihood."""
        import xarray as xr

        groups = {"posterior": convert.to_dataset(self.draws, self.labels, self.axes)}
        if log_likelihood is not None:
            pointwise = evaluate("log_likelihood", log_likelihood, self.draws)
            if pointwise.ndim == 2:
                raise ModelError("log_likelihood must return a value for each observation. Do not sum them.")
            groups["log_likelihood"] = convert.to_dataset({"y": pointwise}, {}, {})
        return xr.DataTree.from_dict(groups)

    def __repr__(self) -> str:
        return "\n".join(map(printable, [self.headline, *self._model_lines(), self.verdict.message]))

    def _model_lines(self) -> list[str]:
        """What was fitted, where the fit knows it."""
        priors = [f"  {line}" for line in repr(self.priors).splitlines()]
        if len(priors) > _MOST_PRIORS_SHOWN:
            priors[_MOST_PRIORS_SHOWN:] = [f"  and {len(priors) - _MOST_PRIORS_SHOWN} more, in fit.priors"]
        return [str(self.details.get("model", "")), "Priors:", *priors] if priors else []

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{html.escape(line)}</p>" for line in (self.headline, self.verdict.message))
        if model := self._model_lines():
            lines += "<pre>{}</pre>".format(html.escape("\n".join(model)))
        return without_mathematics(lines) + self.summary()._repr_html_()


def annotations(supports: Mapping[str, Support]) -> dict[str, Any]:
    """What a Fit takes from the supports of its parameters."""
    return {
        "labels": {name: each.labels for name, each in supports.items() if each.labels},
        "axes": {name: each.axes for name, each in supports.items() if each.axes},
        "circles": {name: each.extent for name, each in supports.items() if isinstance(each, Circular)},
    }


def generator_from(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except TypeError, ValueError:
        raise ModelError(f"rng must be a seed, a Generator or None, not {rng!r}.") from None


def _check_draws(draws: Draws) -> None:
    if not draws:
        raise ModelError("A Fit needs the draws of at least one parameter.")
    first = next(iter(draws))
    for name, values in draws.items():
        if values.dtype.kind not in "biuf":
            raise ModelError(f"The draws of {name} must be real numbers, not {values.dtype}.")
        if values.ndim < 2 or values.shape[:2] != draws[first].shape[:2]:
            raise ModelError(
                f"The draws of {name} have the shape {values.shape}. "
                "Give every parameter the shape (chain, draw, ...), with the same chains and draws."
            )


def _check_labels(labels: Labels, draws: Draws) -> None:
    for name, names in labels.items():
        entries = math.prod(draws[name].shape[2:])
        if len(names) != entries or len(set(names)) != entries:
            raise ModelError(f"{name} has {entries} entries, so it needs {entries} different labels.")
