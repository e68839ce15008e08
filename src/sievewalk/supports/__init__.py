"""Where each parameter lives, and the map to it from the free coordinates in which chains move.

The maps and their Jacobians are those of the Stan Reference Manual, "Constraint Transforms", except that
the simplex uses Aitchison's additive log-ratio, and the circle a window on the line.
"""

from sievewalk.supports.base import Support
from sievewalk.supports.boxes import LARGEST_INTEGER, Box, Integer, Interval, Positive, Real
from sievewalk.supports.circular import Circular
from sievewalk.supports.matrices import Correlation, Covariance
from sievewalk.supports.vectors import Ordered, Simplex

__all__ = [
    "LARGEST_INTEGER",
    "Box",
    "Circular",
    "Correlation",
    "Covariance",
    "Integer",
    "Interval",
    "Ordered",
    "Positive",
    "Real",
    "Simplex",
    "Support",
]
