"""A regression's fit, which can predict. Loading one imports nothing that only predictions need."""

from typing import TYPE_CHECKING, Any

from sievewalk.results import files
from sievewalk.results.atomic import FilePath
from sievewalk.results.fit import Fit, Seed, generator_from

if TYPE_CHECKING:
    from sievewalk.regression.formula import Formula


class RegressionFit(Fit):
    """A `Fit` whose names are the formula's terms."""

    # With the user's own functions, which the recipe of a loaded fit lacks.
    formula: Formula | None = None

    @property
    def subject(self) -> str:
        return str(self.recipe["formula"]["text"])

    def predict(self, data: Any, *, rng: Seed = None, decimal: str | None = None) -> Fit:
        """A Fit with two entries for each row of `data`: its expected response `mean`, and a new `response`.

        A group that was not fitted gets new effects, drawn from the population of groups.
        """
        from sievewalk.regression.prediction import predict

        return predict(self, self.formula, data, decimal, generator_from(rng))


def load(path: FilePath) -> Fit:
    """Read a file written by `Fit.save`, or the draws so far in a checkpoint, wholly into memory."""
    return files.load(path, predictive=RegressionFit)
