"""`sample`: from a model to a fit."""

import functools
import numbers
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from sievewalk.errors import ConvergenceError, ConvergenceWarning, ModelError
from sievewalk.graph.random import Seed, seed_sequence
from sievewalk.model import Model
from sievewalk.results.atomic import FilePath
from sievewalk.results.fit import Fit
from sievewalk.run import fingerprint
from sievewalk.run.chains import Run
from sievewalk.run.checkpoint import Checkpoint
from sievewalk.run.drawing import Drawing
from sievewalk.run.evaluator import Evaluator
from sievewalk.run.limits import require_memory, require_size
from sievewalk.run.monitor import Monitor, OutOfTimeError
from sievewalk.run.planner import assign, plan
from sievewalk.run.remote import Remote
from sievewalk.run.starts import Init, survey
from sievewalk.run.workers import Workers, usable_cores
from sievewalk.steps.base import Step
from sievewalk.steps.posterior import Posterior

_CHAINS, _CHAINS_IN_PYTHON = 16, 4


def sample(
    model: Model,
    steps: Sequence[Step] | None = None,
    *,
    draws: int | None = None,
    ess: float = 4000,
    warmup: int | None = None,
    thin: int | None = None,
    chains: int | None = None,
    init: Init = None,
    keep: Sequence[str] | None = None,
    max_time: float | None = None,
    rng: Seed = None,
    threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
) -> Fit:
    """Draw from the model with Markov chains.

    Args:
        model: The density.
        steps: Run in order, once a sweep. Parameters that no step names get the best of several that are tried.
        draws: The draws that each chain keeps. Warns with `ConvergenceWarning` if they have not converged.
        ess: Without `draws`, run until every parameter has this many effective draws and the chains agree, or
            raise `ConvergenceError`.
        warmup: The sweeps for tuning, which are discarded. By default, until the chains settle.
        thin: The sweeps to a kept draw. By default 1 for given steps and `draws`, and otherwise enough to
            leave the draws nearly independent.
        chains: 16 by default, or 4 if the kernel does not compile.
        init: Starting values by name, or a list of them, one a chain. By default, chains start around the modes.
        keep: The parameters to store and judge. All by default.
        max_time: Seconds after which to raise `ConvergenceError`.
        rng: The seed, which alone decides the draws.
        threads: By default, one for each core. With `executor`, the number of tasks that the chains are split into.
        executor: Runs the sweeps, as `distributed.Client.get_executor()` does on a cluster. The draws are the same.
        checkpoint: A file that records the run. The same call resumes from it, and a higher `draws` or `ess`
            extends it. `load` reads the draws that it holds.
        progress: By default, a long run shows a bar on a terminal or in a notebook.

    An error or interrupt that ends the run carries the draws so far as its `.fit`, or None.
    """
    draws, thin, chains = _count("draws", draws), _count("thin", thin), _count("chains", chains)
    warmup, threads = _count("warmup", warmup, least=0), _count("threads", threads)
    for name, value in [("ess", ess), ("max_time", 1 if max_time is None else max_time)]:
        if not (isinstance(value, numbers.Real) and 0 < value < np.inf):
            raise ModelError(f"{name} must be a positive number, not {value!r}.")
    if not isinstance(model, Model):
        raise ModelError(f"sample takes a Model, as in sw.Model(log_kernel, x=sw.Real()), not {model!r}.")
    kept = (
        list(model.supports)
        if keep is None
        else [keep]
        if isinstance(keep, str)
        else list(dict.fromkeys(keep))
    )
    if not kept or not set(kept) <= set(model.supports):
        raise ModelError(f"keep must list some of the parameters {', '.join(model.supports)}, not {keep!r}.")
    if executor is not None and not isinstance(executor, Executor):
        raise ModelError(
            f"executor must be a concurrent.futures.Executor, not {executor!r}. For Dask, give client.get_executor()."
        )
    if checkpoint is not None and not isinstance(checkpoint, str | os.PathLike):
        raise ModelError(f"checkpoint must be the path of a file, not {checkpoint!r}.")
    require_size(model.supports, chains or 1)
    seed, monitor = _seed(rng), Monitor(progress, max_time)
    posterior = Posterior(model.snapshot())
    assigned, left = assign(posterior, [steps] if isinstance(steps, Step) else list(steps or []))
    if (isinstance(init, Sequence) and (chains := chains or len(init)) != len(init)) or chains == 0:
        raise ModelError(
            f"init lists {len(init or [])} starts for {chains} chains. Give one a chain, or one for all."
        )
    chains = chains or (_CHAINS if posterior.kernel.compiled else _CHAINS_IN_PYTHON)
    require_size(model.supports, chains)
    require_memory({name: model.supports[name] for name in kept}, chains * draws if draws else int(ess))
    workers = Workers(threads or usable_cores(), chains, monitor, calls_python=not posterior.kernel.compiled)
    drawings: list[Drawing] = []
    with closing(monitor), closing(workers), _keeping_draws(drawings, max_time), ExitStack() as stack:
        run = Run(posterior, Evaluator(posterior, workers, monitor), workers, monitor, seed, kept)
        run.remote = None if executor is None else Remote(executor, monitor, threads)
        if checkpoint is not None:
            options: dict[str, object] = {
                "steps": [step for step, _ in assigned],
                "warmup": warmup,
                "thin": thin,
                "chains": chains,
            }
            options |= {"init": init, "keep": kept, "choice of draws or ess": draws is None}
            run.checkpoint = Checkpoint(checkpoint, _header(run, options), any_seed=rng is None)
            stack.callback(run.checkpoint.close)
            run.seed = seed = np.random.SeedSequence(**run.checkpoint.header["seed"]) if rng is None else seed
        search = functools.partial(
            survey, run.evaluator, init, chains, np.random.default_rng(seed.spawn(1)[0])
        )
        found = run.checkpoint.survey(search, run.evaluator) if run.checkpoint else search()
        run.evaluator.verify(found.starts[:4], run.evaluator.values(found.starts[:4]))
        monitor.begin("Warming up", None if left else warmup)
        tuning = plan(run, found, assigned, left)
        tuning.run(warmup)
        run.keeping = True
        automatic = thin is None and (draws is None or not assigned)
        drawings.append(
            Drawing(tuning.chains, tuning.thin if automatic else thin or 1, {"seed": _describe(seed)})
        )
        fit = drawings[0].exactly(draws) if draws else drawings[0].until(ess, may_thin=automatic)
    if not fit.converged:
        warnings.warn(fit.verdict.message, ConvergenceWarning, stacklevel=2)
    return fit


def _count(name: str, value: object, least: int = 1) -> int | None:
    if value is None:
        return None
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not float(value).is_integer()
        or value < least
    ):
        raise ModelError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(float(value))


def _seed(rng: Seed) -> np.random.SeedSequence:
    try:
        return seed_sequence(rng)
    except (TypeError, ValueError):
        raise ModelError(
            f"rng must be an integer from 0 up, a SeedSequence, a Generator or None, not {rng!r}."
        ) from None


def _describe(seed: np.random.SeedSequence) -> str:
    return f"{seed.entropy}, spawn key {seed.spawn_key}" if seed.spawn_key else str(seed.entropy)


def _header(run: Run, options: dict[str, object]) -> dict[str, object]:
    supports, words = run.posterior.supports, _describe(run.seed)
    return {
        "origin": fingerprint.origin(),
        "identity": fingerprint.identity(run.posterior, options | {"seed": f"{words} {run.seed.pool_size}"}),
        "seed": run.seed.state,
        "seed_in_words": words,
        "labels": {name: supports[name].labels for name in run.keep if supports[name].labels},
    }


@contextmanager
def _keeping_draws(drawings: list[Drawing], max_time: float | None) -> Iterator[None]:
    def so_far() -> Fit | None:
        return drawings[0].fit() if drawings and drawings[0].count else None

    try:
        yield
    except OutOfTimeError:
        fit = so_far()
        state = "The draws so far are in this error's .fit." if fit else "No draws had been kept yet."
        raise ConvergenceError(
            f"The run reached max_time ({max_time:g} s). {state} Allow more time, or ask for less.", fit
        ) from None
    except BaseException as error:
        if getattr(error, "fit", None) is None:
            error.fit = fit = so_far()  # type: ignore[attr-defined]
            if fit:
                error.add_note("The draws so far are this exception's .fit: at a prompt, sys.last_value.fit.")
        raise
