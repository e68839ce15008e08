"""What NumPy's, SciPy's and Python's functions mean for traced values. Each module registers its rules."""

from sievewalk.trace.rules import attributes, indexing, linear, numerics, python, reductions, shapes

__all__ = ["attributes", "indexing", "linear", "numerics", "python", "reductions", "shapes"]
