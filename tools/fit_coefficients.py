"""Writes src/sievewalk/native/coefficients.py, from nothing but each function's values in mpmath.

Fits are least squares at Chebyshev points, which is close to minimax. Ratios are linearised as in
Sanathanan and Koerner (1963), "Transfer function synthesis as a ratio of two complex polynomials".
"""

from pathlib import Path

import mpmath as mp

mp.mp.dps = 80
HALF_LOG_TWO = mp.log(2) / 2 + 1e-4
LARGE = 8  # where the asymptotic series of the gamma function take over


def exp_remainder(r):
    """(exp(r) - 1 - r) / r^2"""
    return mp.hyp1f1(1, 3, r) / 2


def log_remainder(z):
    """2 (atanh(s) - s) / s^3, in s^2"""
    return mp.hyp2f1(1, 1.5, 2.5, z) * 2 / 3


def sine_remainder(z):
    """(sin(r) - r) / r^3, in r^2"""
    return (mp.sinc(mp.sqrt(z)) - 1) / z


def arctan_remainder(z):
    """(arctan(t) - t) / t^3, in t^2"""
    return -mp.hyp2f1(1, 1.5, 2.5, -z) / 3


def erf_over_x(z):
    """erf(x) / x, in x^2"""
    return mp.erf(mp.sqrt(z)) / mp.sqrt(z)


def erfcx(x):
    """exp(x^2) erfc(x)"""
    return mp.exp(x * x) * mp.erfc(x)


def normal_quantile(w):
    """ndtri(p) / (p - 1/2), in -log(4 p (1 - p))"""
    root = mp.sqrt(-mp.expm1(-w))
    log_p = -w - mp.log(2 * (1 + root))
    return mp.findroot(lambda x: mp.log(mp.ncdf(-x)) - log_p, mp.sqrt(2 * w)) * 2 / root


def log_factorial(x):
    """log(gamma(1 + x)) / (x (x - 1))"""
    return mp.loggamma(1 + x) / (x * (x - 1))


def stirling_remainder(z):
    """x (log(gamma(x)) - (x - 1/2) log(x) + x - log(2 pi) / 2), in 1 / x^2"""
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def harmonic(x):
    """(psi(1 + x) - psi(1)) / x"""
    return mp.harmonic(x) / x


def psi_remainder(z):
    """x^2 (log(x) - 1 / (2 x) - psi(x)), in 1 / x^2"""
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 0.5 / x - mp.digamma(x)) / z


# name: function, interval, and the numbers of coefficients above and below the line
FITS = {
    "EXP": (exp_remainder, -HALF_LOG_TWO, HALF_LOG_TWO, 10, 1),
    "EXPM1": (exp_remainder, -HALF_LOG_TWO, HALF_LOG_TWO, 11, 1),
    "LOG": (log_remainder, 0, (3 - mp.sqrt(8)) ** 2, 7, 1),
    "LOG_TO_TWO": (log_remainder, 0, 1 / 9, 10, 1),
    "SINE": (sine_remainder, 0, (mp.pi / 2) ** 2, 8, 1),
    "ARCTAN": (arctan_remainder, 0, mp.tan(mp.pi / 8) ** 2, 11, 1),
    "ERF": (erf_over_x, 0, 1, 12, 1),
    "ERFCX": (erfcx, 0, mp.inf, 11, 12),
    "NDTRI": (normal_quantile, 0, 12, 12, 12),
    "LOG_FACTORIAL": (log_factorial, 0, LARGE, 10, 10),
    "STIRLING": (stirling_remainder, 0, LARGE**-2, 5, 1),
    "HARMONIC": (harmonic, 0, LARGE, 8, 9),
    "PSI": (psi_remainder, 0, LARGE**-2, 6, 1),
}


def fit(function, low, high, above, below):
    """The coefficients of numerator and denominator, and the largest relative error at the points."""
    count = 6 * (above + below)
    shares = [(1 - mp.cospi(mp.mpf(2 * k + 1) / (2 * count))) / 2 for k in range(count)]
    if below == 1:
        points = [low + (high - low) * share for share in shares]
    else:  # ratios change fastest near 0, so the points crowd there
        points = [3 * share / (1 + 3 / mp.mpf(high) - share) for share in shares]
    pairs = [(x, function(x)) for x in points]
    bottom = [1]
    for _ in range(1 if below == 1 else 5):
        rows, right = [], []
        for x, y in pairs:
            weight = 1 / (y * mp.polyval(bottom, x, asc=True))
            rows.append([weight * x**k for k in range(above)] + [-weight * y * x**k for k in range(1, below)])
            right.append(weight * y)
        design = mp.matrix(rows)
        with mp.workdps(300):
            solution = list(mp.lu_solve(design.T * design, design.T * mp.matrix(right)))
        top, bottom = solution[:above], [1, *solution[above:]]
    errors = [mp.polyval(top, x, asc=True) / mp.polyval(bottom, x, asc=True) / y - 1 for x, y in pairs]
    return top, bottom, max(map(abs, errors))


def listing(name, coefficients):
    numbers = [f"{float(each)!r}," for each in coefficients]
    return [
        f"{name} = (",
        *("    " + " ".join(numbers[at : at + 4]) for at in range(0, len(numbers), 4)),
        ")",
    ]


def main():
    lines = ['"""Polynomials, constant term first. Written by tools/fit_coefficients.py: do not edit."""', ""]
    lines.append("# fmt: off")
    for name, (function, low, high, above, below) in FITS.items():
        top, bottom, error = fit(function, low, high, above, below)
        lines.append(
            f"# {function.__doc__}, from {float(low):.4g} to {float(high):.4g}, within {float(error):.0e}"
        )
        lines += listing(name, top) + (listing(f"{name}_BELOW", bottom) if below > 1 else [])
    target = Path(__file__).parents[1] / "src/sievewalk/native/coefficients.py"
    target.write_text("\n".join([*lines, "# fmt: on", ""]))


if __name__ == "__main__":
    main()
