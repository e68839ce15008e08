"""Installs the peers, runs them beside Sievewalk, checks that they agree, and writes the table and chart.

Run it on Linux, on a quiet machine, with the Python that has Sievewalk. A run of every row with the default peers
is written to docs/, and any other to plots/peers/. The exit status is 1 if anything failed, was missing or disagreed.
"""

import argparse
import compileall
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import install
import report
from rows import Row, rows

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
IN_PROJECT = ("sievewalk", "scipy")
LEAST_SECONDS, TIME_LIMIT = 2, 300


def parse() -> tuple[argparse.Namespace, dict[str, Row]]:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Workloads: {' '.join(rows(None))}")
    add = parser.add_argument
    add("--workloads", nargs="+", metavar="NAME", help="only these rows")
    add(
        "--peers",
        nargs="*",
        choices=[*report.PEERS, "all"],
        help="default: those that may be best on each row",
    )
    add(
        "--seconds",
        type=float,
        default=LEAST_SECONDS,
        help="the least length of a run (default: %(default)s)",
    )
    add("--venv", type=Path, default=PROJECT / ".venv-peers", help="where the Python peers are installed")
    add("--keep", type=Path, metavar="JSON", help="keep peers' results here, and reuse those that it holds")
    add(
        "--posteriordb",
        type=Path,
        metavar="DIR",
        help="add the cases in DIR/NAME.json and DIR/kernels/NAME.py",
    )
    options = parser.parse_args()
    if options.posteriordb and not any(options.posteriordb.glob("*.json")):
        parser.error(f"{options.posteriordb} holds no NAME.json")
    if not 0 < options.seconds < TIME_LIMIT:
        parser.error(f"--seconds must lie between 0 and {TIME_LIMIT}")
    table = rows(options.posteriordb)
    if unknown := set(options.workloads or []) - set(table):
        parser.error(f"no workload {', '.join(sorted(unknown))}; choose from {', '.join(table)}")
    return options, {name: table[name] for name in options.workloads or table}


def peers_for(row: Row, asked: list[str] | None) -> list[str]:
    if asked is None:
        return row.peers.split()
    return [peer for peer in f"{row.peers} {row.others}".split() if peer in asked or "all" in asked]


def measure(name: str, row: Row, contender: str, options: argparse.Namespace, peers_python: Path) -> dict:
    """Run one contender in a process of its own, and judge its draws in another."""
    python = sys.executable if contender in IN_PROJECT else peers_python
    if (version := install.version(contender, python)) is None:
        return {"error": "missing"}
    cores = sorted(os.sched_getaffinity(0))[: 1 if row.one_core else None]
    # Peers fill the cores with chains, and BLAS threads on top of those would slow them.
    environment = os.environ | ({} if contender in IN_PROJECT else {"OPENBLAS_NUM_THREADS": "1"})
    environment |= {"XLA_FLAGS": "--xla_cpu_max_isa=AVX2"} if row.avx2 else {}
    with tempfile.TemporaryDirectory() as scratch:
        command = [python, HERE / "worker.py", name, contender, str(options.seconds), scratch]
        worker = subprocess.Popen(
            command + [options.posteriordb] * bool(options.posteriordb),
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        limit = TIME_LIMIT + 3 * options.seconds * row.patience
        try:
            complaints = worker.communicate(timeout=limit)[1]
        except subprocess.TimeoutExpired:
            return {"error": f"did not finish in {limit:.0f} s"}
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)  # with any processes that it started
        if worker.returncode:
            print(complaints, file=sys.stderr)
            return {
                "error": f"failed: {(complaints.strip() or f'status {worker.returncode}').splitlines()[-1]}"
            }
        verdict = subprocess.check_output([peers_python, HERE / "judge.py", Path(scratch, "draws.npy")])
        return json.loads(Path(scratch, "run.json").read_text()) | json.loads(verdict) | {"version": version}


def main() -> int:
    options, table = parse()
    compileall.compile_dir(PROJECT / "src", quiet=1)  # as pip has for the peers
    peers_python = install.python_peers(options.venv.resolve())
    wanted = {peer for row in table.values() for peer in peers_for(row, options.peers)}
    if any(install.version(peer, peers_python) is None for peer in wanted & set(install.R_LIBRARIES)):
        install.r_peers()
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    results: dict[str, dict[str, dict]] = {name: {} for name in table}
    reused = False
    for name, row in table.items():
        for contender in ["sievewalk", *peers_for(row, options.peers)]:
            key = f"{name} {contender} {options.seconds:g}"
            reused |= key in kept
            result = kept.get(key) or measure(name, row, contender, options, peers_python)
            results[name][contender] = result
            print(f"{name}, {contender}: {report.progress(row, result)}", file=sys.stderr)
            if options.keep and contender != "sievewalk" and "error" not in result:
                options.keep.write_text(json.dumps(kept := kept | {key: result}))
    whole = not (options.workloads or reused) and options.peers in (None, ["all"])
    folder = PROJECT / ("docs" if whole and options.seconds >= LEAST_SECONDS else "plots/peers")
    comparisons = [report.Comparison(table[name], each) for name, each in results.items()]
    print(report.write(comparisons, folder, options.seconds))
    print(f"Written to {folder}", file=sys.stderr)
    return int(not all(each.sound for each in comparisons))


if __name__ == "__main__":
    sys.exit(main())
