"""The command's grammar. argparse starts several times faster than the libraries built for the purpose."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

_EXAMPLES = """examples:
  sievewalk draw "1.5*log(x) - x" --low 0 -n 100000
  sievewalk sample model.py --save fit.nc
  sievewalk regress "CONS ~ Y" consumption.csv --report report.html
  sievewalk report fit.nc -o report.html

Results go to standard output, and messages to standard error.
Use `sievewalk COMMAND --help` for a command's options."""
_OPTION = re.compile(r"--.*|-h|-n\d*|-o|-")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"sievewalk {version('sievewalk')}")
        parser.exit()


def count(text: str) -> int:
    """A whole number from 0 up, which may be written as 1e6."""
    if text.isdecimal():
        return int(text)
    if not (float(text).is_integer() and float(text) >= 0):
        raise ValueError(text)
    return int(float(text))


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sievewalk",
        description="Fast, checked draws from any density known up to a constant.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary, add_arguments in [
        ("draw", "exact independent draws from a log density in x, one to a line", _draw),
        ("sample", "run Markov chains on the model in a Python file, and print the summary", _sample),
        ("regress", "fit a regression to a table, and print the summary", _regress),
        ("report", "write a saved fit as one HTML page", _report),
    ]:
        description = f"{summary[0].upper()}{summary[1:]}."
        add_arguments(commands.add_parser(name, help=summary, description=description))
    # A leading space keeps argparse from taking -x**2 or -1e3 for an option.
    return parser.parse_args(
        [
            f" {word}" if word.startswith("-") and not _OPTION.fullmatch(word) else word
            for word in words or ["-h"]
        ]
    )


def _draw(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("expression", help='Python, with the names of NumPy and scipy.special, as in "-x**2/2"')
    add("--low", type=float, default=-float("inf"), help="the lower end of the support (default: none)")
    add("--high", type=float, default=float("inf"), help="the upper end of the support (default: none)")
    add("--integer", action="store_true", help="x is a whole number, and the ends are included")
    add("-n", "--size", type=count, default=1000, metavar="N", help="the number of draws (default: 1000)")
    add("--seed", type=count, help="makes the draws repeatable")
    add("--no-certify", action="store_true", help="where no envelope can be proved, use a checked guess")


def _sample(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="MODEL.py", help="defines `model`, and may define `steps`")
    _run_options(parser)


def _regress(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("formula", help='such as "wage ~ age + I(age**2) + region + (1 | firm)"')
    add("file", metavar="TABLE", help="text with a header, separated by commas, semicolons, tabs or spaces")
    families = "normal (default), student_t, logit, probit, poisson, negative_binomial or tobit"
    add("--family", default="normal", help=families)
    prior = 'a SciPy distribution in place of a default, as in --prior Y "beta(5, 2)"; may be repeated'
    add("--prior", nargs=2, action="append", default=[], metavar=("NAME", "LAW"), help=prior)
    limits = "where a tobit is censored (default: 0 inf)"
    add("--limits", nargs=2, type=float, metavar=("LOW", "HIGH"), help=limits)
    add("--drop-missing", action="store_true", help="leave out rows with a missing value")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', where the table leaves it open")
    _run_options(parser)


def _report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FIT.nc", help="a fit written by --save or fit.save()")
    parser.add_argument("-o", "--output", metavar="FILE", help="the page to write (default: FIT.html)")


def _run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--format", choices=["table", "csv", "json"], default="table", help="of the summary (default: table)")
    add(
        "--save", metavar="FILE", help="write the draws as netCDF, also after Ctrl-C or a failure to converge"
    )
    add("--report", metavar="FILE", help="write an HTML report")
    add = parser.add_argument_group("sampling").add_argument
    add("--seed", type=count, help="makes the run repeatable")
    add(
        "--ess",
        type=float,
        metavar="N",
        help="run until every parameter has N effective draws (default: 4000)",
    )
    add("--draws", type=count, metavar="N", help="instead, keep exactly N draws in each chain")
    add("--warmup", type=count, metavar="N", help="sweeps for tuning (default: until the chains settle)")
    add("--thin", type=count, metavar="N", help="sweeps to a kept draw")
    add("--chains", type=count, metavar="N", help="the number of chains (default: 16)")
    add("--threads", type=count, metavar="N", help="the number of threads (default: one a core)")
    add("--max-time", type=float, metavar="SECONDS", help="give up after this long")
    add("--checkpoint", metavar="FILE", help="record progress here; the same command then resumes from it")
    add("--scheduler", metavar="ADDRESS", help="run the chains on this Dask cluster")
