"""Run the sampler on targets of known answer, and report wrong answers, refusals, errors and work.

z is an estimate's error over the MCSE that Sievewalk reports. Its root mean square (rms) and its mean (bias) are
given for means/variances/tails, where tails include the weights of modes. Honest error bars give 1 and 0, but for
a bias near -0.1 in rare events. A converged fit is wrong if its target is improper, or if a deviate, which is |z|
corrected for skew, passes 5.5. With honest error bars, that befalls about 1 full run in 1,000.
Sweeps are those of one chain, with warm-up. Calls are those of a Python kernel that get past its guards.
Every third target of each kind is held out, to test a sampler that was tuned on the others.
"""

import argparse
import contextlib
import functools
import io
import json
import multiprocessing
import os
import sys
import textwrap
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import scoring
from targets import HELD_OUT, KINDS, TARGETS, python

import sievewalk as sw


def attempt(name, wanted, steps, max_time, seed):
    """One run. Its outcome is "right", "wrong", or the type of the error that refused it."""
    target, calls, start = TARGETS[name](), python.calls(), time.perf_counter()
    record = {"seed": seed, "scores": []}
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # the notice that a kernel runs as Python
            model = sw.Model(target.kernel, **target.supports)
            named = [getattr(sw, step)() for step in steps.split(",")] if steps else None
            fit = sw.sample(model, named, rng=seed, threads=1, max_time=max_time)
    except Exception as error:  # a crash is a finding too, and must not end the other runs
        fit, is_right = None, target.answer is None and isinstance(error, sw.ImproperError)
        record |= {"outcome": "right" if is_right else type(error).__name__, "message": str(error)}
    record["seconds"] = time.perf_counter() - start
    if TARGETS[name] in KINDS["python"]:
        record["calls"] = python.calls() - calls
    if fit is None:
        return record
    if wanted:
        draws = scoring.quantities(fit, target.derived, {each.quantity for each in wanted})
        record["scores"] = scoring.score(draws, wanted, fit.verdict.least_ess)
    return record | {
        "outcome": "wrong" if target.answer is None or scoring.is_wrong(record["scores"]) else "right",
        "chains": fit.shape[0],
        "sweeps": fit.details["warmup"] + fit.details["thin"] * fit.shape[1],
        "plan": list(fit.plan),
    }


HEADER = (
    f"{'target':<22}{'runs':>5}{'wrong':>6}{'refused':>8}{'rms z':>18}{'bias':>19}"
    f"{'seconds':>13}{'sweeps':>15}{'calls':>15}  worst statistic\n{'(work is median/worst)':>121}"
)


def row(name, records):
    scores = [each | {"seed": record["seed"]} for record in records for each in record["scores"]]
    groups = [np.array([each["z"] for each in scores if each["group"] == group]) for group in scoring.GROUPS]
    rms = "/".join(f"{np.sqrt(np.mean(z**2)):.2f}" if z.size else "-" for z in groups)
    bias = "/".join(f"{z.mean():+.2f}" if z.size else "-" for z in groups)
    outcomes = Counter(record["outcome"] for record in records)
    refused = len(records) - outcomes["right"] - outcomes["wrong"]
    text = f"{name:<22}{len(records):>5}{outcomes['wrong']:>6}{refused:>8} {rms:>17} {bias:>18}"
    for key, width, digits in (("seconds", 12, 1), ("sweeps", 14, 0), ("calls", 14, 0)):
        work = [record[key] for record in records if key in record]
        text += " " + (f"{np.median(work):.{digits}f}/{max(work):.{digits}f}" if work else "-").rjust(width)
    if scores:
        worst = max(scores, key=lambda each: each["deviate"])
        text += "  {name}: z {z:+.1f}, deviate {deviate:.1f}, seed {seed}".format(**worst)
    return text


def methods(plan):
    """A plan without its parameters and tuning, from lines such as "x, y: slice sampling, tuned width 2"."""
    return " + ".join(dict.fromkeys(line.split(": ", 1)[-1].split(",")[0] for line in plan))


def notes(records):
    """The commonest plan, and the seeds and first message of each kind of failure."""
    plans = Counter(methods(record["plan"]) for record in records if "plan" in record)
    lines = [f"plan x{count}: {plan}" for plan, count in plans.most_common(1)]
    for outcome in sorted({record["outcome"] for record in records} - {"right"}):
        failed = [record for record in records if record["outcome"] == outcome]
        seeds = ",".join(str(record["seed"]) for record in failed)
        lines.append(f"{outcome} x{len(failed)} (seeds {seeds}) {failed[0].get('message', '')}")
    return ["    " + textwrap.shorten(line, 200, placeholder=" ...") for line in lines]


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="targets; by default, all that the other options allow")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--held-out", action="store_true", help="only the targets that are held out")
    which.add_argument("--all", action="store_true", help="those and the rest")
    parser.add_argument("--kind", choices=KINDS)
    parser.add_argument("--steps", help="steps to name, such as HMC or Slice,HMC")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--max-time", type=float, default=60, help="seconds for each run")
    parser.add_argument("--json", type=Path, help="a file for every run and score")
    options = parser.parse_args()
    allowed = [
        name
        for name, build in TARGETS.items()
        if (options.all or (name in HELD_OUT) == options.held_out)
        and (options.kind is None or build in KINDS[options.kind])
    ]
    if unknown := set(options.names) - set(allowed):
        parser.error(
            f"these options do not allow {', '.join(sorted(unknown))}. Choose from: {' '.join(allowed)}"
        )
    if min(options.seeds, options.processes) < 1:
        parser.error("--seeds and --processes must be at least 1")
    if options.steps and not all(hasattr(sw, step) for step in options.steps.split(",")):
        parser.error(f"--steps takes names of Sievewalk's steps, not {options.steps}")
    options.names = options.names or allowed
    return options


def main():
    options, results = parse(), {}
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # so that each worker keeps to one core
    print(HEADER, flush=True)
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        for name in options.names:
            answer = TARGETS[name]().answer
            wanted = scoring.statistics(answer()) if answer else []
            run = functools.partial(attempt, name, wanted, options.steps, options.max_time)
            results[name] = list(pool.map(run, seeds))
            print(row(name, results[name]), *notes(results[name]), sep="\n", flush=True)
            if options.json:
                options.json.write_text(json.dumps(results), encoding="utf-8")
    records = [record for each in results.values() for record in each]
    outcomes = Counter(record["outcome"] for record in records)
    print(row("total", records))
    print("    " + ", ".join(f"{outcome} x{count}" for outcome, count in outcomes.most_common()))
    return int(outcomes["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
