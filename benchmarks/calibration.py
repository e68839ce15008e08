"""The long form of the calibration tests: `python benchmarks/calibration.py`. Exits with 1 if any fails."""

import argparse
import sys
from pathlib import Path

from scipy import stats

# In place of this folder, where this script would hide the package of the same name.
sys.path.pop(0)
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from calibration import counts, faults, problems, simulation

FALSE_ALARM = 1e-4  # for each of the 23 p-values of sound code
FAULTY_RUNS = 60


def show(name, p_values, remark=""):
    """Returns whether all pass."""
    shown = "".join(f"{check:>11} {p:<9.2g}" for check, p in p_values.items())
    print(f"  {name:26}{shown}{remark}", flush=True)
    return all(p > FALSE_ALARM for p in p_values.values())


def default_sampler(name, runs, seed):
    replicates = [simulation.replicate(problems.PROBLEMS[name], (seed, number)) for number in range(runs)]
    worst, errors = max(simulation.errors_of(replicates).items(), key=lambda pair: abs(pair[1].mean()))
    failed = sum(not each.converged for each in replicates)
    remark = f"{failed} unconverged; {worst} is off by {errors.mean():.4f} +- {stats.sem(errors, None):.4f}"
    return show(name, simulation.p_values(replicates), remark)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="simulated data sets for each model")
    parser.add_argument("--draws", type=int, default=100_000_000, help="exact draws for each target")
    parser.add_argument("--seed", type=int, default=1, help="of the simulated data sets")
    options = parser.parse_args()
    print(f"The default sampler on {options.runs:,} data sets: p-values, and the largest bias")
    sound = [default_sampler(name, options.runs, options.seed) for name in problems.PROBLEMS]
    print(f"{options.draws:,} exact draws: p-values")
    sound += [show(name, counts.p_values(name, options.draws)) for name in counts.TARGETS]
    print("Planted faults, which must fail: p-values")
    missed = [show(each.__name__, faults.of_chains(each, FAULTY_RUNS)) for each in faults.IN_CHAINS]
    missed += [
        show(each.__name__, faults.of_exact_draws(each, options.draws)) for each in faults.IN_EXACT_DRAWS
    ]
    if not all(sound) or any(missed):
        sys.exit("FAILED")
    print("Passed")


if __name__ == "__main__":
    main()
