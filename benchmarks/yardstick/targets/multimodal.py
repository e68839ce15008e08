"""Separate modes, whose weights are scored too."""

import numpy as np
from answers import Target, chance, either, grid, linear_normal, mixture, points, refined, rotation
from scipy import special, stats

import sievewalk as sw


def normal_modes(size, weights, widths, distance, seed):
    """Round modes in random directions, far enough apart that the nearest one names a draw's own."""
    weights, widths = np.array(weights), np.array(widths)
    centres = np.random.default_rng(seed).normal(size=(len(weights), size))
    centres *= distance / np.sqrt(np.mean(np.sum(centres**2, axis=1)))

    def terms(x):
        squares = np.sum((x[..., None, :] - centres) ** 2, axis=-1)
        return np.log(weights) - size * np.log(widths) - squares / (2 * widths**2)

    def kernel(x):
        return special.logsumexp(terms(x))

    def answer():
        laws = {f"x[{i}]": mixture(weights, stats.norm(centres[:, i], widths)) for i in (0, size - 1)}
        return laws | {name: chance(weight) for name, weight in zip(derived, weights[1:], strict=True)}

    derived = {f"mode{k}": lambda f, k=k: terms(f["x"]).argmax(axis=-1) == k for k in range(1, len(weights))}
    return Target(kernel, {"x": sw.Real(size)}, answer, derived)


def unequal_widths():
    return normal_modes(5, [0.7, 0.3], [1, 0.25], 8, 11)


def transit():
    t = np.linspace(0, 20, 500)

    def dip(time, centre, width):
        return np.exp(-0.5 * ((time - centre) / width) ** 2)

    flux = 1 - 0.01 * dip(t, 13.37, 0.08) + np.random.default_rng(12).normal(0, 0.0015, 500)

    def kernel(centre, width, depth):
        return stats.norm.logpdf(flux, 1 - depth * dip(t, centre, width), 0.0015).sum()

    def log_density(centre, width, depth):
        shape = dip(t, centre[..., None], width[..., None])
        return (depth * (shape @ (1 - flux)) - depth**2 * np.sum(shape**2, axis=-1) / 2) / 0.0015**2

    # The dip is worth some 80 nats, so the rest of the prior holds no mass.
    return Target(
        kernel,
        {"centre": sw.Interval(0, 20), "width": sw.Interval(0.02, 1), "depth": sw.Interval(0, 0.05)},
        lambda: grid(log_density, centre=(13.25, 13.5, 100), width=(0.02, 0.2, 100), depth=(0, 0.02, 120)),
    )


def three_modes():
    return normal_modes(10, [0.55, 0.35, 0.1], [1, 0.5, 1.5], 14, 13)


def label_switching():
    rng = np.random.default_rng(14)
    y = np.r_[rng.normal(-2, 1, 24), rng.normal(3, 1, 16)]

    def kernel(mu, w):
        terms = np.log(w) + stats.norm.logpdf(y, mu[0]), np.log1p(-w) + stats.norm.logpdf(y, mu[1])
        return np.logaddexp(*terms).sum() - mu @ mu / 50

    def log_density(low, high, w):
        each = (np.log(w * stats.norm.pdf(v, low) + (1 - w) * stats.norm.pdf(v, high)) for v in y)
        return sum(each) - (low**2 + high**2) / 50

    def answer():
        low, high, w = grid(log_density, low=(-3.6, -0.4, 90), high=(1, 5, 90), w=(0.1, 1, 80)).values()
        w = refined(w)  # or its cells would straddle those of its mirror image
        return {
            "mu[0]": either(low, high),
            "w": either(w, points(1 - w.values, w.weights)),
            "swapped": chance(0.5),
        }

    derived = {"swapped": lambda f: f["mu"][..., 0] > f["mu"][..., 1]}
    return Target(kernel, {"mu": sw.Real(2), "w": sw.Interval(0, 1)}, answer, derived)


def factor_sign():
    loadings = np.array([2.0, -1.2, 0.7])
    observed = np.outer(loadings, loadings) + np.random.default_rng(15).normal(0, 0.3, (3, 3))

    def kernel(w):
        return -np.sum((observed - np.outer(w, w)) ** 2) / 0.18 - w @ w / 8

    def log_density(*w):
        misfit = sum((observed[i, j] - w[i] * w[j]) ** 2 for i, j in np.ndindex(3, 3))
        return -misfit / 0.18 - sum(each**2 for each in w) / 8

    def answer():
        half = grid(log_density, a=(1.3, 2.7, 100), b=(-2, -0.4, 100), c=(-0.2, 1.6, 100)).values()
        laws = {f"w[{i}]": either(law, points(-law.values, law.weights)) for i, law in enumerate(half)}
        return laws | {"positive": chance(0.5)}

    return Target(kernel, {"w": sw.Real(3)}, answer, {"positive": lambda f: f["w"][..., 0] > 0})


def _sinusoids(t, frequencies):
    angles = 2 * np.pi * np.outer(t, frequencies)
    return np.hstack([np.sin(angles), np.cos(angles)])


def nightly_aliases():
    rng = np.random.default_rng(16)
    t = np.arange(-10, 10) + rng.normal(0, 0.015, 20)
    y = np.sin(2 * np.pi * 0.31 * t + 1) + rng.normal(0, 0.35, 20)

    def kernel(frequency, a):
        return -np.sum((y - _sinusoids(t, frequency) @ a) ** 2) / (2 * 0.35**2) - a @ a / 2

    def given(frequency):
        return _sinusoids(t, frequency), np.eye(2), 0.35**2, 0

    def answer():
        laws = linear_normal(y, given, {"a[0]": 0}, ["frequency"], frequency=(0, 2, 1500))
        return laws | {"lowest": points(laws["frequency"].values < 0.5, laws["frequency"].weights)}

    derived = {"lowest": lambda f: f["frequency"] < 0.5}
    return Target(kernel, {"frequency": sw.Interval(0, 2), "a": sw.Real(2)}, answer, derived)


def two_tones():
    rng = np.random.default_rng(17)
    t = rng.uniform(-10, 10, 60)
    y = _sinusoids(t, [0.43, 1.21]) @ [0.9, -0.3, 0.4, 0.6] + rng.normal(0, 0.3, 60)

    def kernel(frequency, a):
        return -np.sum((y - _sinusoids(t, frequency) @ a) ** 2) / 0.18 - a @ a / 2

    def given(*frequencies):
        return _sinusoids(t, frequencies), np.eye(4), 0.09, 0

    def answer():  # the weaker tone is worth some 60 nats, so only the two labellings hold mass
        laws = linear_normal(y, given, {"a": 0, "b": 1}, low=(0.415, 0.445, 30), high=(1.19, 1.23, 30))
        frequency, amplitude = either(laws["low"], laws["high"]), either(laws["a"], laws["b"])
        return {"frequency[0]": frequency, "a[0]": amplitude, "higher": laws["high"], "swapped": chance(0.5)}

    derived = {
        "higher": lambda f: f["frequency"].max(axis=-1),
        "swapped": lambda f: f["frequency"][..., 0] > f["frequency"][..., 1],
    }
    return Target(kernel, {"frequency": sw.Interval(0, 2, 2), "a": sw.Real(4)}, answer, derived)


def scattered_modes():
    return normal_modes(2, [0.3, 0.25, 0.2, 0.12, 0.1, 0.03], [1, 0.2, 0.5, 0.1, 0.8, 0.3], 30, 18)


def double_wells():
    turn, tilt = rotation(3, 19), np.array([0.1, -0.3, 0.5])

    def kernel(x):
        u = turn @ x
        return np.sum(tilt * u - (u**2 - 4) ** 2)

    def answer():
        laws = {}
        for i in range(3):
            law = laws[f"u{i}"] = grid(lambda u, i=i: tilt[i] * u - (u**2 - 4) ** 2, u=(-4, 4, 4000))["u"]
            laws[f"right{i}"] = points(law.values > 0, law.weights)
        return laws

    derived = {f"u{i}": lambda f, i=i: f["x"] @ turn[i] for i in range(3)}
    derived |= {f"right{i}": lambda f, i=i: f["x"] @ turn[i] > 0 for i in range(3)}
    return Target(kernel, {"x": sw.Real(3)}, answer, derived)


def two_modes_in_twenty():
    return normal_modes(20, [0.2, 0.8], [1, 0.6], 10, 20)


TARGETS = [
    unequal_widths,
    transit,
    three_modes,
    label_switching,
    factor_sign,
    nightly_aliases,
    two_tones,
    scattered_modes,
    double_wells,
    two_modes_in_twenty,
]
