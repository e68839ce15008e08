import numpy as np
from scipy import integrate

import sievewalk as sw


def test_a_tiny_integral_is_checked_against_an_accurate_one():
    def kernel(centre):
        return np.log(integrate.quad(lambda x: 1e-20 * np.exp(-8 * (x - centre) ** 2), -9, 9)[0])

    points, exact = np.linspace(-1, 1, 4), np.log(1e-20 * np.sqrt(np.pi / 8))
    compiled = sw.Model(kernel, centre=sw.Real()).snapshot()
    assert abs(kernel(points[0]) - exact) > 1e-4
    np.testing.assert_allclose(compiled.evaluate({"centre": points}), exact, rtol=1e-10)
    compiled.verify({"centre": points})
