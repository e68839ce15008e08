import csv
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sievewalk as sw
from sievewalk.cli.main import main
from sievewalk.inference.drawing import Drawing

MODEL = """
import sievewalk as sw
print("chatter")
model = sw.Model(lambda x: -((x - 3) ** 2) / 2, x=sw.Real())
steps = [sw.Slice("x")]
if __name__ == "__main__":
    raise RuntimeError
"""
REGRESS = "regress 'CONS ~ Y' data.csv --seed 1"
PYTHON = [sys.executable, "-m", "sievewalk"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parents[2] / "examples/consumption.csv", tmp_path / "data.csv")
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.fixture
def run(capsys):
    """The standard output and error of a command that ends with this status."""

    def command(line, status=0):
        try:
            found = main(shlex.split(line))
        except SystemExit as stop:
            found = stop.code
        captured = capsys.readouterr()
        assert found == status, captured.err
        return captured

    return command


@pytest.mark.parametrize(
    "words, law",
    [
        ("-x**2/2", stats.norm()),
        ("'1.5*log(x) - x' --low 0", stats.gamma(2.5)),
        ("'x if x < 0 else -x'", stats.laplace()),
        ("'t.logpdf(x, 3)'", stats.t(3)),
        ("0 --low -1e3 --high -1", stats.uniform(-1000, 999)),
    ],
)
def test_draws_follow_the_expression(run, words, law):
    """A false alarm once in 10^5 runs of each."""
    draws = np.array(run(f"draw {words} -n 7e4 --seed 1").out.split(), float)
    assert len(draws) == 70_000 and stats.kstest(draws, law.cdf).pvalue > 1e-5


def test_integer_draws_are_repeatable(run):
    line = "draw 'x*ln(3) - lgamma(x + 1)' --integer --low 0 --high 99 -n 10000 --seed 1"
    out, err = run(line)
    assert np.mean([int(word) for word in out.split()]) == pytest.approx(3, abs=5 * 0.0174)
    assert "proved envelope" in err and run(line).out == out


def test_sample_uses_the_files_steps_and_keeps_its_chatter_apart(run):
    out, err = run("sample model.py --seed 1 --format json --save fit.nc")
    assert json.loads(out)["x"]["mean"] == pytest.approx(3, abs=0.08)
    assert "chatter" in err and "Converged" in err and "slice" in str(sw.load("fit.nc").plan)


def test_every_format_holds_the_librarys_summary(run):
    summary = sw.regress("CONS ~ Y", "data.csv", rng=1).summary()
    out, err = run(REGRESS)
    assert out.split() == summary.formatted().to_string().split()
    assert "Y         ~ norm(0, 8.99)" in err and "Seed: 1" in err
    as_csv = pd.read_csv(io.StringIO(run(f"{REGRESS} --format csv").out), index_col=0)
    as_json = pd.DataFrame(json.loads(run(f"{REGRESS} --format json").out)).T
    for table in (as_csv, as_json):
        assert np.allclose(table.loc[summary.index, summary.columns], summary, rtol=1e-12)


def test_a_short_run_warns_and_gives_valid_json(run):
    out, err = run(f"{REGRESS} --draws 2 --format json")
    assert json.loads(out)["Y"]["r_hat"] is None and "warning: Not converged" in err


def test_regression_options(run):
    Path("data.csv").write_text(Path("data.csv").read_text().replace("733.2", "NA"))
    _, err = run(f"{REGRESS} --family tobit --limits -inf 9999 --drop-missing --prior Y 'beta(5, 2)'")
    assert "censored at -inf and 9999; 35 rows; 1 more dropped" in err and "~ beta(5, 2)" in err


def test_report_of_a_saved_fit(run):
    run(f"{REGRESS} --save fit.nc")
    run("report fit.nc")
    page = Path("fit.html").read_text(encoding="utf-8")
    assert "Fit of CONS ~ Y" in page and "norm(0, 8.99)" in page


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(run):
    names = ["=1+1", "+x", "-x", "@x", 'a,"b"', "\x1b[31mred"]
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(50, 7)), columns=["y", *names])
    table.to_csv("data.csv")
    line = "regress " + shlex.quote("y ~ " + " + ".join(f"`{name}`" for name in names)) + " data.csv"
    cells = [row[0] for row in csv.reader(io.StringIO(run(f"{line} --format csv").out))]
    assert cells[2:7] == ["'=1+1", "'+x", "'-x", "'@x", 'a,"b"']
    out, err = run(line)
    assert "\x1b" not in out + err and r"\x1b[31mred" in out


def test_an_interrupted_run_saves_its_draws_and_resumes(run, monkeypatch):
    line, extend = f"{REGRESS} --ess 20000 --format csv", Drawing.extend

    def interrupted(drawing, *arguments, **options):
        extend(drawing, *arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Drawing, "extend", interrupted)
        out, err = run(f"{line} --checkpoint run.checkpoint --save part.nc", status=130)
    assert not out and "part.nc" in err
    assert sw.load("part.nc")["Y"].mean() == pytest.approx(0.898, abs=0.003)
    assert run(f"{line} --checkpoint run.checkpoint").out == run(line).out
    assert "checkpoint" in run(line.replace("~ Y", "~ year") + " --checkpoint run.checkpoint", status=1).err


def test_a_scheduler_gives_the_same_draws(run):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "protocol": "tcp", "processes": False, "dashboard_address": None}
    with LocalCluster(n_workers=0, **options) as cluster:
        line = f"{REGRESS} --format csv --scheduler {cluster.scheduler_address}"
        assert "no workers" in run(line, status=1).err
        cluster.scale(1)
        cluster.wait_for_workers(1)
        assert run(line).out == run(f"{REGRESS} --format csv").out
        assert sum(worker.state.executed_count for worker in cluster.workers.values()) > 0


@pytest.mark.parametrize(
    "line, cause",
    [
        ("draw x^2", "Write **"),
        ("draw 2x", "Write Python"),
        ("draw -y**2", "y is not defined"),
        ("draw 'exp(-x**2)'", "instead of its log"),
        ("draw x --low 1 --high 0", "low < high"),
        ("sample absent.py", "no file absent.py"),
        ("sample data.csv", "data.csv, line 1: NameError"),
        ("sample model.py --chains 0", "chains must be"),
        ("sample model.py --max-time 1e-9", "max_time"),
        ("regress 'CONS ~ Income' data.csv", "no column Income"),
        ("regress 'CONS ~ Y' absent.csv", "Cannot open absent.csv"),
        (f"{REGRESS} --prior Y 'normal(0, 1)'", "normal is not defined"),
        (f"{REGRESS} --prior Y 'norm(0, 1, 2)'", "TypeError"),
        (f"{REGRESS} --save data.csv", "would be overwritten"),
        (f"{REGRESS} --report absent/page.html", "Cannot write"),
        (f"{REGRESS} --checkpoint model.py", "not a checkpoint"),
        ("report data.csv", "not a saved fit"),
    ],
)
def test_a_mistake_costs_one_line_and_no_file(run, line, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, err = run(line, status=1)
    assert not out and cause in err.splitlines()[-1] and "Traceback" not in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "code, cause",
    [
        ("x = 1", "must define `model`"),
        ("def broken(:", "line 1"),
        ("raise SystemExit", "exits when it is run"),
        ("import sievewalk as sw\nmodel = sw.Model(lambda x: -x * y, x=sw.Real())", "line 2"),
    ],
)
def test_a_mistake_in_the_model_file(run, code, cause):
    Path("model.py").write_text(code)
    assert cause in run("sample model.py", status=1).err


@pytest.mark.parametrize("line", ["fit", "draw", "draw x -n 1.5", f"{REGRESS} --format xml"])
def test_wrong_usage(run, line):
    assert "usage:" in run(line, status=2).err


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *PYTHON[1:]], capture_output=True, text=True)
    assert done.returncode == 0 and "examples:" in done.stdout and "numpy" not in done.stderr


def test_a_new_process_in_an_ascii_locale():
    Path("data.csv").write_text("y,k\n1,é\n2,é\n4,a\n6,a\n3,a\n2.5,é\n", encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *PYTHON[1:], "regress", "y ~ k", "data.csv"],
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert done.returncode == 0 and rb"k[\xe9]" in done.stdout
    assert not any(name in done.stderr for name in (b"scipy.stats\n", b"matplotlib", b"xarray", b"\r"))


def test_a_closed_pipe_ends_quietly():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*PYTHON, "draw", "-x**2", "-n", "1e6"], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(60) == 141 and not process.stderr.read()
