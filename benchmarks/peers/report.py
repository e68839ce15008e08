"""Turns results into ratios, a Markdown page and a chart."""

import itertools
import math
import platform
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rows import Row, Score
from timing import MOST_DRAWS, MOST_NUMBERS, cores

PEERS = {"numpyro": "NumPyro", "nutpie": "nutpie", "blackjax": "BlackJAX", "emcee": "emcee"}
PEERS |= {"bayesm": "bayesm", "jags": "JAGS", "scipy": "SciPy"}
NAMES = {"sievewalk": "Sievewalk"} | PEERS
TARGET_ESS, RELIABLE_ESS = 4000, 400
# With exact standard errors, the 3,660 quantiles of the largest row would pass this by chance once in 100,000 runs.
MOST_ERRORS = 6

METHOD = """# Speed beside other samplers

Written by `python benchmarks/peers/run.py` on {cores} cores of {processor}, in float64.
Only ratios carry over to another machine. Versions: {versions}.

- A ratio above 1 is in Sievewalk's favour, and is against the best peer on that row. It uses the least bulk ESS
  over all parameters; the tail ratio uses the least tail ESS.
- Sievewalk runs as `sample(model, draws=...)`, or `sample(model)` where the aim is an ESS or few calls, and
  everything inside counts. Peers' warm-up counts, but not their compilation, except in a new process.
- Each contender has a process of its own and every core. A run for a rate lasts at least {seconds:g} s, and at
  least twice its warm-up. On the regressions, NumPyro, BlackJAX and emcee start from the Laplace approximation.
- ArviZ measures all ESS, outside the timing, on the first draws of every chain: at most {draws:,} draws and
  {numbers:,} numbers. The result is scaled to the whole run.
- Contenders agree if every parameter's 5%, 50% and 95% quantiles are within {errors} standard errors of each
  other. The tables give the largest gap.
"""


def figure(row: Row, result: dict, kind: str = "bulk") -> float:
    effective, seconds = result[kind] / result["share"], result["seconds"]
    match row.score:
        case Score.RATE:
            return effective / seconds
        case Score.PER_CALL:
            return effective / result["calls"]
        case Score.EXACT:
            return 1e9 * seconds / result["length"]
        case Score.TO_TARGET if "warmup_seconds" in result:  # the peer is credited with stopping just in time
            least, warmup = min(result["bulk"], result["tail"]) / result["share"], result["warmup_seconds"]
            return warmup + (seconds - warmup) * TARGET_ESS / least
    return seconds


def number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:#.3g}"


def progress(row: Row, result: dict) -> str:
    if "error" in result:
        return result["error"]
    run = f"{number(figure(row, result))} ({result['chains']} x {result['length']:,} in {result['seconds']:.2f} s)"
    return "\n    ".join([run, *result.get("plan", [])])


@dataclass
class Comparison:
    row: Row
    results: dict[str, dict]

    def __post_init__(self) -> None:
        self.finished = {name: each for name, each in self.results.items() if "error" not in each}
        self.is_rate = self.row.score in (Score.RATE, Score.PER_CALL)
        self.gap = max(
            itertools.starmap(gap, itertools.combinations(self.finished.values(), 2)), default=None
        )
        self.agree = self.gap is None or self.gap <= MOST_ERRORS
        self.sound = self.agree and len(self.finished) == len(self.results)
        self.ratio = self.ratio_for("bulk")

    def ratio_for(self, kind: str) -> float | None:
        figures = {name: figure(self.row, each, kind) for name, each in self.finished.items()}
        ours = figures.pop("sievewalk", None)
        if ours is None or not figures:
            return None
        return ours / max(figures.values()) if self.is_rate else min(figures.values()) / ours

    def cell(self, name: str) -> str:
        result = self.results[name]
        if "error" in result:
            return result["error"].partition(":")[0]
        value = figure(self.row, result)
        if self.row.score is Score.EXACT:
            return f"{number(value)} (set-up {result['set_up_seconds']:.2f} s)"
        if self.row.score is Score.TO_TARGET and "compile_seconds" in result:
            return f"{number(value)} ({number(value + result['compile_seconds'])} with compilation)"
        return number(value)

    def columns(self) -> dict[str, str]:
        def times(ratio: float | None) -> str:
            return "-" if ratio is None else f"{number(ratio)}x"

        goal, met = self.row.goal, self.agree and (self.ratio or 0) >= (self.row.goal or 0)
        columns = {
            "Workload": self.row.title,
            "Sievewalk": self.cell("sievewalk"),
            "Peers": "; ".join(f"{PEERS[name]} {self.cell(name)}" for name in self.results if name in PEERS),
            "Ratio": times(self.ratio),
            "Goal": f"{goal}x, {'met' if met else 'not met'}"
            if goal and self.ratio
            else f"{goal}x"
            if goal
            else "-",
            "Largest gap": "-"
            if self.gap is None
            else f"{self.gap:.1f}" + ", **disagree**" * (not self.agree),
        }
        return columns | ({"Tail ratio": times(self.ratio_for("tail"))} if self.is_rate else {})

    def notes(self) -> list[str]:
        notes = []
        for name, result in self.results.items():
            least = min(result.get("bulk", math.inf), result.get("tail", math.inf))
            note = result.get("error") or result.get("doubt")
            if not note and self.row.score is Score.NEW_PROCESS and least < TARGET_ESS:
                note = f"reached an ESS of only {least:,.0f}"
            if not note and least < RELIABLE_ESS:
                note = f"the figure is rough, resting on an ESS of {least:.0f}"
            notes += [f"- {self.row.title}, {NAMES[name]}: {note}"] * bool(note)
        return notes


def gap(one: dict, other: dict) -> float:
    """The largest difference between two contenders' quantiles, in standard errors."""
    gaps = abs(np.subtract(one["quantiles"], other["quantiles"])) / np.hypot(one["errors"], other["errors"])
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max())


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = facts.get("flags", "").split()
    vectors = " (AVX-512)" if "avx512f" in flags else " (AVX2 only)" if "avx2" in flags else ""
    return facts.get("model name", platform.machine()) + vectors


def chart(comparisons: list[Comparison]) -> Figure:
    picture = Figure(figsize=(9, 1.4 + 0.27 * len(comparisons)), layout="constrained")
    axes = picture.subplots()
    for place, each in enumerate(comparisons):
        ratio, goal = each.ratio if each.agree else None, each.row.goal
        if ratio:
            axes.barh(
                place, ratio - 1, left=1, height=0.65, color="#0072b2" if ratio >= (goal or 1) else "#e69f00"
            )
        text = f"{number(ratio)}x" if ratio else "no result" if each.agree else "disagree"
        axes.annotate(text, (1, place), (5, 0), ("axes fraction", "data"), "offset points", va="center")
    goals = [each.row.goal or np.nan for each in comparisons]
    axes.plot(goals, range(len(goals)), "k|", markersize=13, markeredgewidth=2)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.use_sticky_edges = False  # or the axis would start at 1, and hide the losses
    axes.set(xscale="log", ylim=(len(goals) - 0.4, -0.6))
    axes.set_xlabel("Times better than the best peer (black: the goal; orange: short of it, or a loss)")
    axes.xaxis.set_major_formatter("{x:,g}x")
    axes.xaxis.set_minor_formatter("")
    axes.set_yticks(range(len(goals)), [each.row.title for each in comparisons])
    axes.spines[["top", "right"]].set_visible(False)
    picture.suptitle(f"Sievewalk on {cores()} cores of {processor()}", fontsize=11)
    return picture


def write(comparisons: list[Comparison], folder: Path, seconds: float) -> str:
    versions = {
        NAMES[name]: result["version"] for each in comparisons for name, result in each.finished.items()
    }
    listed = ", ".join(f"{name} {version}" for name, version in versions.items()).replace("JAGS", "rjags")
    limits = {"seconds": seconds, "draws": MOST_DRAWS, "numbers": MOST_NUMBERS, "errors": MOST_ERRORS}
    lines = [METHOD.format(cores=cores(), processor=processor(), versions=listed, **limits)]
    lines.append("![Each ratio beside its goal](images/speed.png)")
    for score in Score:
        if group := [each for each in comparisons if each.row.score is score]:
            table = [list(group[0].columns()), ["---"] * len(group[0].columns())]
            table += [list(each.columns().values()) for each in group]
            lines += ["", f"## {score.value}", "", *(f"| {' | '.join(cells)} |" for cells in table)]
            if notes := [note for each in group for note in each.notes()]:
                lines += ["", *notes]
    (folder / "images").mkdir(parents=True, exist_ok=True)
    chart(comparisons).savefig(folder / "images" / "speed.png", dpi=110)
    (folder / "speed-results.md").write_text(page := "\n".join(lines) + "\n")
    return page
