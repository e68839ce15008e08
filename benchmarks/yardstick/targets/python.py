"""Kernels that cannot be compiled, as when they call a C library. Their calls are counted."""

import numpy as np
from answers import Target, exact, grid
from scipy import stats

import sievewalk as sw
from targets import curved, multimodal, scaled

_calls = [0]


def calls():
    return _calls[0]


def opaque(value):
    """The same numbers, by way of their bytes, which no tracer can follow."""
    plain = np.frombuffer(np.asarray(value).tobytes()).reshape(np.shape(value))
    _calls[0] += 1
    return plain


def python_regression():
    rng = np.random.default_rng(32)
    x = np.column_stack([np.ones(40), rng.normal(5, 1, (40, 3))])
    y = x @ [10, 1, -2, 0.5] + rng.normal(0, 0.5, 40)

    def kernel(beta, sigma):
        return -41 * np.log(sigma) - np.sum((y - x @ opaque(beta)) ** 2) / (2 * sigma**2)

    return scaled.regression(x, y)._replace(kernel=kernel)


def python_banana():
    target = curved.banana()
    return target._replace(kernel=lambda x, y: target.kernel(opaque(x), y))


def python_skewed():
    shape = np.array([1.0, 2, 4, 8])

    def kernel(x):
        gaps = np.diff(opaque(x), prepend=0)
        return np.sum((shape - 1) * np.log(gaps) - gaps)

    return Target(
        kernel,
        {"x": sw.Ordered(4, 0)},
        lambda: {"x[0]": exact(stats.expon()), "x[3]": exact(stats.gamma(15))},
    )


def python_guarded():
    t = np.linspace(0, 400, 12)
    y = 250 * np.exp(-0.004 * t) + np.random.default_rng(33).normal(0, 25, 12)

    def kernel(amount, rate):
        if not (100 < amount < 260 and 0 < rate < 0.02):
            return -np.inf
        return -np.sum((y - amount * np.exp(-opaque(rate) * t)) ** 2) / 1250

    def log_density(amount, rate):
        return -np.sum((y - amount[..., None] * np.exp(-rate[..., None] * t)) ** 2, axis=-1) / 1250

    return Target(
        kernel,
        {"amount": sw.Real(), "rate": sw.Real()},
        lambda: grid(log_density, ["amount", "rate"], amount=(100, 260, 600), rate=(0, 0.02, 300)),
    )


def python_two_modes():
    target = multimodal.normal_modes(3, [0.65, 0.35], [1, 0.5], 7, 34)
    return target._replace(kernel=lambda x: target.kernel(opaque(x)))


def python_student():
    def kernel(x):
        return -3 * np.sum(np.log1p((np.cumsum(opaque(x)) - 2) ** 2 / 5))

    def answer():
        return dict.fromkeys(["x[0]", "total"], exact(stats.t(5, 2), 1))

    return Target(kernel, {"x": sw.Real(3)}, answer, {"total": lambda f: f["x"].sum(axis=-1)})


TARGETS = [python_regression, python_banana, python_skewed, python_guarded, python_two_modes, python_student]
