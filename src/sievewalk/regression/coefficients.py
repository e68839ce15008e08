"""The common coefficients: their priors, and the coordinates in which they are sampled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sievewalk.graph import Array
from sievewalk.regression.basis import Basis
from sievewalk.regression.priors import Laws, Prior, rounded
from sievewalk.supports import Interval, Real, Support

# A least-squares coefficient is never beyond spread * reach, so it lies within a tenth of the prior's sd.
_PRIOR_WIDTH = 10


class Coefficients:
    """The coefficients are `estimate + transform @ coordinates`, whose columns of the design are orthogonal.

    The coordinates come in up to three vectors. Those of `pooled` columns are the mean of a group term's
    effects (Gelfand, Sahu and Carlin 1995), and those whose priors have bounds come last.
    """

    def __init__(
        self, basis: Basis, labels: list[str], given: Mapping[str, Prior], pooled: Sequence[str], unit: float
    ) -> None:
        self.labels, self._basis = labels, basis
        self._given = {label: given[label] for label in labels if label in given}
        bounded = [label for label in self._given if is_bounded(given[label])]
        free = [label for label in labels if label not in bounded and label not in pooled]
        order = [labels.index(label) for label in [*pooled, *free, *bounded]]
        self.transform = unit * basis.coordinates(order, len(bounded))
        self.supports: dict[str, Support] = {
            name: Real(len(part), labels=part)
            for name, part in [("mean", pooled), ("coefficient", free)]
            if part
        }
        if bounded:
            rows = order[-len(bounded) :]
            ends = np.array([[given[label].low, given[label].high] for label in bounded]).T
            low, high = (ends - basis.estimate[rows]) / np.diag(self.transform[rows, -len(bounded) :])
            self.supports["bounded"] = Interval(low, high, labels=bounded)

    def set_defaults(self, level: float, spread: float) -> dict[str, str]:
        """Centre the intercept's prior on `level`, and the others on zero. Returns every prior as text."""
        self.defaults = {
            label: (rounded(level if label == "Intercept" else 0, width), rounded(width, width))
            for label, width in zip(self.labels, _PRIOR_WIDTH * spread * self._basis.reach, strict=True)
            if label not in self._given
        }
        texts = {label: f"norm({centre:.15g}, {width:g})" for label, (centre, width) in self.defaults.items()}
        return {label: texts.get(label) or self._given[label].text for label in self.labels}

    def coordinates(self, values: Mapping[str, Any]) -> Any:
        return np.concatenate([values[name] for name in self.supports], axis=-1)

    def log_prior(self, values: Mapping[str, Any], laws: Laws) -> Any:
        total, coordinates = 0.0, self.coordinates(values)
        if self.defaults:
            centres, widths = np.array(list(self.defaults.values())).T
            total = -0.5 * np.sum(((self._some(list(self.defaults), coordinates) - centres) / widths) ** 2)
        for prior in dict.fromkeys(self._given.values()):
            labels = [label for label, each in self._given.items() if each is prior]
            total = total + np.sum(prior.log_density(self._some(labels, coordinates), laws))
        return total

    def _some(self, labels: list[str], coordinates: Any) -> Any:
        rows = [self.labels.index(label) for label in labels]
        return self._basis.estimate[rows] + self.transform[rows] @ coordinates

    def report(self, draws: Mapping[str, Array]) -> dict[str, Array]:
        natural = np.tensordot(self.transform, self.coordinates(draws), (1, 2))
        return dict(zip(self.labels, natural + self._basis.estimate[:, None, None], strict=True))


def is_bounded(prior: Prior) -> bool:
    return bool(np.isfinite([prior.low, prior.high]).any())
