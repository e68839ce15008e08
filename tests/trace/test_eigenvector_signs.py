import numpy as np
import pytest

import sievewalk as sw


def test_a_kernel_that_depends_on_the_signs_of_eigenvectors_runs_as_python():
    def kernel(rho, z):
        values, vectors = np.linalg.eigh(np.array([[1, rho], [rho, 2]]))
        return -np.sum((vectors @ (np.sqrt(values) * z) - [1, 2]) ** 2)

    model = sw.Model(kernel, rho=sw.Interval(0, 1), z=sw.Real(2))
    assert "line 9, in kernel: the result depends on the arbitrary signs" in model.explain()
    assert model.log_density(rho=0.3, z=[1, 2]) == pytest.approx(kernel(0.3, np.array([1, 2])))
