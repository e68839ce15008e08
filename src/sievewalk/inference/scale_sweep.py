"""Compares a random walk's scales, as in Rossi, Allenby and McCulloch (2005), section 3.11."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sievewalk.errors import ConvergenceError, ConvergenceWarning, ModelError
from sievewalk.graph.random import seed_sequence
from sievewalk.inference.sample import sample_quietly
from sievewalk.model import Model
from sievewalk.results.efficiency import inefficiency
from sievewalk.results.entries import flatten
from sievewalk.steps.random_walk import TEXTBOOK_SCALE, RandomWalk

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_DEFAULTS: dict[str, Any] = {"draws": 15_000, "warmup": 5_000}
# Chains that disagree by more than this R-hat have not crossed the density, and their efficiency is noise.
_STUCK_R_HAT = 1.1


@dataclass(frozen=True)
class ScaleSweep:
    """`table` has a row for each scale: its acceptance rate, its efficiency, and whether the chains `mixed`.

    Efficiency is 1 / mean(sqrt(f)) over the parameters, for `num_eff`'s f, and is averaged over the chains.
    """

    table: pd.DataFrame

    @property
    def best(self) -> float:
        """The most efficient scale at which the chains mixed."""
        mixed = self.table[self.table["mixed"]]
        if mixed.empty:
            raise ConvergenceError(self._failure)
        return float(mixed["scale"][mixed["efficiency"].idxmax()])

    @property
    def _failure(self) -> str:
        info = self.table["acceptance"]
        return (
            f"No scale moved the chains across the density (acceptance ran from {info.min():.2%} to "
            f'{info.max():.2%}), so none is best. Use covariance="laplace", '
            f"{'smaller' if info.median() < 0.25 else 'larger'} scales, or more draws."
        )

    def __repr__(self) -> str:
        verdict = f"Best scale: {self.best:.3g}" if self.table["mixed"].any() else self._failure
        return f"{self.table.to_string(index=False, float_format='{:.3g}'.format)}\n{verdict}"

    def plot(self) -> Figure:
        """Efficiency and acceptance against scale. Hollow points mark chains that did not mix."""
        from sievewalk.results.figure import BLUE, VERMILION, NotebookFigure

        figure, table = NotebookFigure(8, 3.2), self.table.sort_values("scale")
        for axes, column in zip(figure.subplots(1, 2), ("efficiency", "acceptance"), strict=True):
            axes.plot(table["scale"], table[column], color=BLUE, zorder=1)
            axes.scatter(
                table["scale"], table[column], c=np.where(table["mixed"], BLUE, "white"), edgecolors=BLUE
            )
            axes.set(xlabel="scale", ylabel=column, ylim=(0, 1.1 * table[column].max() or 1))
            if table["mixed"].any():
                axes.axvline(self.best, color=VERMILION, linestyle="--")
        figure.suptitle(
            f"Best scale: {self.best:.3g}" if table["mixed"].any() else "No scale moved the chains"
        )
        return figure


def scale_sweep(
    model: Model,
    scales: ArrayLike | None = None,
    *,
    covariance: str | ArrayLike = "laplace",
    boundary: str = "transform",
    **sample_options: Any,
) -> ScaleSweep:
    """Run `RandomWalk` at each scale: by default from s / 2 to 2 s in steps of 0.075 s, for s = 2.93 / sqrt(d).

    Each run keeps 15,000 draws after 5,000 unless `sample_options` say otherwise. All use the same seed, so
    that the differences between scales are less noisy.
    """
    import pandas as pd

    width = sum(math.prod(each.free_shape) for each in model.supports.values() if each.dtype is float)
    chosen = TEXTBOOK_SCALE / math.sqrt(max(width, 1)) * np.linspace(0.5, 2, 21) if scales is None else scales
    steps = [
        RandomWalk(covariance=covariance, scale=scale, boundary=boundary)
        for scale in np.ravel(chosen).tolist()
    ]
    if not steps or any(step.scale is None for step in steps):
        raise ModelError(f"scales must list at least one positive number, not {scales!r}.")
    options: dict[str, Any] = _DEFAULTS | sample_options | {"rng": seed_sequence(sample_options.get("rng"))}
    rows = []
    for step in steps:
        fit = sample_quietly(model, [step], **options)
        factors = np.hstack([inefficiency(flatten(each)) for each in fit.draws.values()])
        efficiency = np.mean(1 / np.sqrt(factors).mean(axis=1))
        rows.append(
            (
                step.scale,
                next(iter(fit.acceptance.values())),
                efficiency,
                fit.verdict.greatest_r_hat < _STUCK_R_HAT,
            )
        )
    sweep = ScaleSweep(pd.DataFrame(rows, columns=["scale", "acceptance", "efficiency", "mixed"]))
    if not sweep.table["mixed"].any():
        warnings.warn(sweep._failure, ConvergenceWarning, stacklevel=2)
    return sweep
