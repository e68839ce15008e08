"""What is known of the target before any chain moves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sievewalk.graph import Array
from sievewalk.numerics.ellipsoid import WIDEST_DENSE, Ellipsoid, inverse_factor
from sievewalk.numerics.mixture import Mixture


@dataclass
class Mode:
    """A peak or, where the peak holds no mass, the point that stands best for the mass around it.

    `widths` are each coordinate's with the others fixed, and `precision` is in those units. There is none if the
    density is not smooth and concave there, or is too large to differentiate twice.
    """

    centre: Array
    widths: Array
    precision: Array | None
    log_mass: float

    def log_density(self, points: Array) -> Array:
        """Of its normal approximation at each row, but for a constant that all modes share."""
        offsets = (points - self.centre) / self.widths
        pulls = offsets if self.precision is None else offsets @ self.precision
        return np.asarray(-np.sum(offsets * pulls, axis=1) / 2 - self._log_volume)

    def is_beside(self, other: Mode) -> bool:
        """Whether the two are one mode, as when climbs stop at different points of a narrow ridge."""
        centres = np.array([self.centre, other.centre])
        return all(np.ptp(each.log_density(centres)) < 1 for each in (self, other))

    @cached_property
    def _log_volume(self) -> float:
        bend = 0 if self.precision is None else np.linalg.slogdet(self.precision)[1]
        return float(np.log(self.widths).sum() - bend / 2)

    def ellipsoid(self, numbers: Array) -> Ellipsoid:
        """The Laplace approximation for each row of coordinates, given all the others."""
        widths, width = self.widths[numbers], numbers.shape[1]
        if not 1 < width <= WIDEST_DENSE:
            return Ellipsoid(self.centre[numbers], widths)
        own = (
            np.eye(width) if self.precision is None else self.precision[numbers[:, :, None], numbers[:, None]]
        )
        return Ellipsoid(self.centre[numbers], widths[..., None] * inverse_factor(own))


@dataclass
class Survey:
    """The modes, heaviest first, each chain's start, and in words what the modes rest on.

    If they are not `complete`, jumps among them would make the chains agree on a wrong answer. `approximation` is a
    mixture that importance sampling has shown to cover the whole target, if one was found.
    """

    modes: list[Mode]
    starts: Array
    account: str = ""
    complete: bool = True
    symmetries: Array | None = None  # changes of sign and of labels that lead from one mode to another
    approximation: Mixture | None = None

    @property
    def needs_jumps(self) -> bool:
        return self.complete and len(self.modes) > 1

    def mixture(self, numbers: Array, *, tamed: bool) -> Mixture:
        """For one row of coordinates, a t at each mode."""
        modes = self.modes if self.complete else self.modes[:1]
        masses = np.array([mode.log_mass for mode in modes])
        shapes = [mode.ellipsoid(numbers) for mode in modes]
        return Mixture.at_modes(shapes, np.exp(masses - masses.max()), tamed=tamed)

    @staticmethod
    def from_record(modes: list[Any], approximation: Any, **others: Any) -> Survey:
        """The inverse of `dataclasses.asdict`."""
        if approximation:
            shapes = [Ellipsoid(**each) for each in approximation["components"]]
            approximation = Mixture(**approximation | {"components": shapes})
        return Survey([Mode(**each) for each in modes], approximation=approximation, **others)


def nearest_mode(modes: list[Mode], points: Array) -> tuple[Array, Array]:
    """For each row, the number of the mode that it is fewest widths from, and the square of that distance."""
    with np.errstate(over="ignore"):
        squares = np.array([np.sum(((points - mode.centre) / mode.widths) ** 2, axis=1) for mode in modes])
    return squares.argmin(axis=0), squares.min(axis=0)
