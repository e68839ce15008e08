"""What NumPy's, SciPy's and Python's functions mean for traced values. Each module registers its rules."""

from sievewalk.trace.rules import (  # noqa: F401
    attributes,
    complex_arrays,
    complex_numbers,
    curves,
    fourier,
    indexing,
    integrals,
    linear,
    linear_maps,
    mapping,
    numerics,
    odes,
    python,
    reductions,
    roots,
    shapes,
    spectral,
    tables,
)
