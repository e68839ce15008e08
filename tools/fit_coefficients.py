"""Writes src/sievewalk/native/coefficients.py: Chebyshev interpolants, which are close to minimax."""

from pathlib import Path

import mpmath as mp

mp.mp.dps = 50
HALF_LOG_TWO = mp.log(2) / 2 + 1e-4


def exp_remainder(r):
    return mp.hyp1f1(1, 3, r) / 2


def log_remainder(z):
    return mp.hyp2f1(1, 1.5, 2.5, z) * 2 / 3


# name: (what it approximates, function, interval, number of coefficients)
FITS = {
    "EXP": ("(exp(r) - 1 - r) / r^2", exp_remainder, (-HALF_LOG_TWO, HALF_LOG_TWO), 10),
    "EXPM1": ("(exp(r) - 1 - r) / r^2", exp_remainder, (-HALF_LOG_TWO, HALF_LOG_TWO), 11),
    "LOG": ("2 (atanh(s) - s) / s^3 in s^2", log_remainder, (0, (3 - mp.sqrt(8)) ** 2), 7),
    "LOG_TO_TWO": ("2 (atanh(s) - s) / s^3 in s^2", log_remainder, (0, mp.mpf(1) / 9), 10),
}


def main():
    lines = ['"""Polynomials, constant term first. Written by tools/fit_coefficients.py: do not edit."""', ""]
    lines.append("# fmt: off")
    for name, (meaning, function, interval, count) in FITS.items():
        fitted, error = mp.chebyfit(function, interval, count, error=True, asc=True)
        low, high = map(float, interval)
        lines += [f"# {meaning}, from {low:.4g} to {high:.4g}, within {float(error):.0e}", f"{name} = ("]
        numbers = [f"{float(each)!r}," for each in fitted]
        lines += ["    " + " ".join(numbers[start : start + 4]) for start in range(0, count, 4)] + [")"]
    target = Path(__file__).parents[1] / "src/sievewalk/native/coefficients.py"
    target.write_text("\n".join([*lines, "# fmt: on", ""]))


if __name__ == "__main__":
    main()
