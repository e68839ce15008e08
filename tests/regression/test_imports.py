"""A first regression does not wait for the parts of SciPy that it has no use for."""

import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
import sievewalk as sw

x = np.linspace(0, 1, 50)
data = {"x": x, "y": np.random.default_rng(1).normal(x**2, 0.1)}
print(sw.regress("y ~ x", data, rng=1).summary())
assert not {"scipy.interpolate", "scipy.sparse", "scipy.special", "scipy.stats"} & set(sys.modules)

curve = sw.regress("y ~ bs(x, df=4)", data, ess=400, rng=1).predict({"x": [0.5]}, rng=1)
assert abs(curve["mean"].mean() - 0.25) < 0.1

# The user's own formulae and SciPy are whole.
import formulae
from scipy import sparse

assert sparse.__file__ and sparse.issparse(formulae.design_matrices(
    "y ~ (1 | g)", sys.modules["pandas"].DataFrame(data).assign(g=["a", "b"] * 25)
).group.design_matrix)
"""


def test_scipy_is_imported_only_when_needed():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
