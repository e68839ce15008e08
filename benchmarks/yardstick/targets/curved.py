"""Bananas, ridges and nonlinear fits."""

import numpy as np
from answers import Target, exact, grid, log_of, normals, points, rotation
from scipy import stats

import sievewalk as sw


def banana():
    def kernel(x, y):
        return -(x**2) / 2 - 2 * (y - x**2) ** 2

    def answer():
        x, noise = normals(2)
        return {"x": points(x), "y": points(x**2 + noise / 2), "across": points(noise / 2)}

    return Target(
        kernel, {"x": sw.Real(), "y": sw.Real()}, answer, {"across": lambda f: f["y"] - f["x"] ** 2}
    )


def rosenbrock():
    def kernel(x):
        return -4 * (x[0] - 0.8) ** 2 - 50 * np.sum((x[1:] - x[:-1] ** 2) ** 2)

    def answer():
        z = normals(3)
        first = 0.8 + z[0] / np.sqrt(8)
        second = first**2 + z[1] / 10
        return {
            "x[0]": points(first),
            "x[1]": points(second),
            "x[2]": points(second**2 + z[2] / 10, moments=1),
        }

    return Target(kernel, {"x": sw.Real(3)}, answer)


def wave():
    def kernel(x, y):
        return stats.norm.logpdf(x, 0, 2) + stats.norm.logpdf(y, np.sin(2 * x), 0.15)

    def answer():
        x, noise = normals(2)
        return {"x": points(2 * x), "y": points(np.sin(4 * x) + 0.15 * noise)}

    return Target(kernel, {"x": sw.Real(), "y": sw.Real()}, answer)


def ring():
    def kernel(x, y):
        return -0.5 * ((np.hypot(x, y) - 3) / 0.1) ** 2 + 0.3 * x

    return Target(
        kernel, {"x": sw.Real(), "y": sw.Real()}, lambda: grid(kernel, x=(-4, 4, 800), y=(-4, 4, 800))
    )


def product_ridge():
    y = np.random.default_rng(1).normal(2, 0.5, 25)

    def kernel(a, b):
        return stats.norm.logpdf(y, a * b, 0.5).sum() - a - b

    def log_density(a, b):
        return -50 * (y.mean() - np.exp(a + b)) ** 2 - np.exp(a) - np.exp(b) + a + b

    return Target(
        kernel,
        {"a": sw.Positive(), "b": sw.Positive()},
        lambda: grid(log_density, log_a=(-4, 4, 600), log_b=(-4, 4, 600)),
        log_of("a", "b"),
    )


def decay():
    t = np.linspace(0, 3, 15)
    y = 1 + 2 * np.exp(-0.8 * t) + np.random.default_rng(2).normal(0, 0.12, 15)

    def kernel(floor, height, rate):
        misfit = np.sum((y - floor - height * np.exp(-rate * t)) ** 2) / 0.12**2
        return -0.5 * (misfit + floor**2 + (height - 2) ** 2 + (rate - 1) ** 2)

    def log_density(floor, height, rate):
        misfit = sum((v - floor - height * np.exp(-rate * u)) ** 2 for u, v in zip(t, y, strict=True))
        return -0.5 * (misfit / 0.12**2 + floor**2 + (height - 2) ** 2 + (rate - 1) ** 2)

    return Target(
        kernel,
        {"floor": sw.Real(), "height": sw.Real(), "rate": sw.Positive()},
        lambda: grid(log_density, floor=(-3.5, 2, 170), height=(1, 6.5, 170), rate=(0, 2.6, 120)),
    )


def saturation():
    dose = np.linspace(0.2, 4, 14)
    y = 5 * dose / (3 + dose) + np.random.default_rng(3).normal(0, 0.2, 14)

    def kernel(top, half, sigma):
        prior = stats.lognorm.logpdf(top, 1, scale=4) + stats.lognorm.logpdf(half, 1, scale=2) - np.log(sigma)
        return prior + stats.norm.logpdf(y, top * dose / (half + dose), sigma).sum()

    def log_density(top, half, sigma):
        misfit = sum((v - np.exp(top) * u / (np.exp(half) + u)) ** 2 for u, v in zip(dose, y, strict=True))
        prior = -((top - np.log(4)) ** 2 + (half - np.log(2)) ** 2) / 2
        return prior - 14 * sigma - misfit * np.exp(-2 * sigma) / 2

    return Target(
        kernel,
        {"top": sw.Positive(), "half": sw.Positive(), "sigma": sw.Positive()},
        lambda: grid(log_density, log_top=(0, 5, 250), log_half=(-2, 5.5, 250), log_sigma=(-3, 1, 90)),
        log_of("top", "half", "sigma"),
    )


def rotated_bananas():
    turn = rotation(12, 4)

    def kernel(x):
        u = turn @ x
        return -0.5 * np.sum(u[:6] ** 2) - 2 * np.sum((u[6:] - 0.5 * u[:6] ** 2) ** 2)

    def answer():
        u = normals(12)
        u[6:] = (u[6:] + u[:6] ** 2) / 2
        return {"x[0]": points(turn[:, 0] @ u), "along": exact(stats.norm()), "bent": points(u[6])}

    derived = {"along": lambda f: f["x"] @ turn[0], "bent": lambda f: f["x"] @ turn[6]}
    return Target(kernel, {"x": sw.Real(12)}, answer, derived)


TARGETS = [banana, rosenbrock, wave, ring, product_ridge, decay, saturation, rotated_bananas]
