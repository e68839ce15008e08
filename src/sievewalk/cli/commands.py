"""The four commands. Each writes its result to `output`; whatever is printed goes to standard error."""

import gc
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import sievewalk as sw
from sievewalk.cli.formats import write_summary
from sievewalk.cli.user_code import EXPRESSION, blaming, read_log_density, read_model, read_prior

_LINES_AT_ONCE = 2**16
_SAMPLE_OPTIONS = ("ess", "draws", "warmup", "thin", "chains", "threads", "max_time", "checkpoint")
_SECONDS_TO_CONNECT = 10


def draw(arguments: Namespace, output: TextIO) -> None:
    _import("RejectionSampler")
    support = (sw.Integer if arguments.integer else sw.Interval)(arguments.low, arguments.high)
    with blaming(EXPRESSION):
        log_density = read_log_density(arguments.expression)
        sampler = sw.RejectionSampler(log_density, support, certify=not arguments.no_certify)
        draws = sampler.rvs(arguments.size, rng=arguments.seed)
    for start in range(0, len(draws), _LINES_AT_ONCE):
        print("\n".join(map(repr, draws[start : start + _LINES_AT_ONCE].tolist())), file=output)
    if len(draws):
        proof = "a proved" if sampler.certified else "an unproved"
        count = f"{len(draws):,} draw{'s' * (len(draws) > 1)}"
        print(f"{count} under {proof} envelope, with {sampler.acceptance_rate:.1%} accepted.")


def sample(arguments: Namespace, output: TextIO) -> None:
    _import("sample")
    with blaming(arguments.file):
        _run(lambda **options: sw.sample(*read_model(arguments.file), **options), arguments, output)


def regress(arguments: Namespace, output: TextIO) -> None:
    _import("regress")
    priors = {name: read_prior(text) for name, text in arguments.prior}
    options = {name: getattr(arguments, name) for name in ("family", "limits", "drop_missing", "decimal")}
    _run(partial(sw.regress, arguments.formula, arguments.file, priors=priors, **options), arguments, output)


def report(arguments: Namespace, output: TextIO) -> None:
    fit = sw.load(arguments.file)
    page = arguments.output or str(Path(arguments.file).with_suffix(".html"))
    _check_targets(arguments.file, [page])
    fit.report(page)
    print(f"Wrote {page}.")


COMMANDS = {"draw": draw, "sample": sample, "regress": regress, "report": report}


def _import(name: str) -> None:
    """Imports make many objects and no garbage. Searching them, now and at exit, takes a quarter of a short run."""
    gc.disable()
    try:
        getattr(sw, name)
    finally:
        gc.freeze()
        gc.enable()


def _run(job: Callable[..., sw.Fit], arguments: Namespace, output: TextIO) -> None:
    _check_targets(arguments.file, [arguments.save, arguments.report, arguments.checkpoint])
    options = {name: value for name in _SAMPLE_OPTIONS if (value := getattr(arguments, name)) is not None}
    try:
        with _cluster(arguments.scheduler) as executor:
            fit = job(rng=arguments.seed, **options, **executor)
    except BaseException as error:
        so_far = getattr(error, "fit", None)
        if so_far is not None and arguments.save:
            so_far.save(arguments.save)
            print(f"The draws so far are in {arguments.save}.")
        if isinstance(error, sw.ConvergenceError):
            if so_far is not None and arguments.report:
                so_far.report(arguments.report)
            advice = "" if arguments.save else " Use --save to keep the draws."
            message = str(error).replace(" The draws so far are in this error's .fit.", advice)
            raise sw.ConvergenceError(message) from None
        raise
    print(f"{fit!r}\nSeed: {fit.details['seed']}")
    try:
        write_summary(fit.summary(), arguments.format, output)
        output.flush()
    finally:  # a closed pipe must not cost the files, nor a full disk the summary
        if arguments.save:
            fit.save(arguments.save)
        if arguments.report:
            fit.report(arguments.report)


def _check_targets(source: str, targets: list[str | None]) -> None:
    """Before the run, so that a slip in a path costs no draws, and no data."""
    taken = {Path(source).expanduser().resolve()}
    for target in filter(None, targets):
        path = Path(target).expanduser().resolve()
        if path in taken:
            raise sw.ModelError(
                f"{target} is named twice, and would be overwritten. Give each file its own name."
            )
        if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise sw.ModelError(
                f"Cannot write {target}. Name a file in a folder that exists and is writable."
            )
        taken.add(path)


@contextmanager
def _cluster(address: str | None) -> Iterator[dict[str, Any]]:
    """The `executor` option for a Dask scheduler, if there is one."""
    if address is None:
        yield {}
        return
    try:
        from distributed import Client
    except ImportError:
        raise sw.ModelError(
            '--scheduler needs Dask. Install it with: pip install "sievewalk[dask]"'
        ) from None
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise sw.ModelError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Check the address."
        ) from None
    with client:
        if not client.nthreads():
            raise sw.ModelError(
                f"The Dask scheduler at {address} has no workers. Start one: dask worker {address}"
            )
        yield {"executor": client.get_executor()}
