"""`sample`: from a model to a fit."""

import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from sievewalk.errors import ConvergenceError, ConvergenceWarning, ModelError
from sievewalk.graph.random import Seed
from sievewalk.lost_mass import require_mass_kept
from sievewalk.model import Model
from sievewalk.results.atomic import FilePath
from sievewalk.results.fit import Fit
from sievewalk.run import fingerprint, options
from sievewalk.run.chains import Run
from sievewalk.run.checkpoint import Checkpoint
from sievewalk.run.drawing import Drawing
from sievewalk.run.evaluator import Evaluator
from sievewalk.run.hierarchy import Hierarchy
from sievewalk.run.limits import require_memory, require_size
from sievewalk.run.monitor import Monitor, OutOfTimeError
from sievewalk.run.planner import Planner, assign
from sievewalk.run.plateaus import require_falling_tails
from sievewalk.run.remote import Remote
from sievewalk.run.starts import Init, survey
from sievewalk.run.workers import Workers, usable_cores
from sievewalk.steps.base import Step
from sievewalk.steps.geometry import Survey
from sievewalk.steps.posterior import Posterior

_CHAINS, _CHAINS_IN_PYTHON = 16, 4
_VERIFIED_STARTS = 4
_KEPT = " The draws so far are in this error's .fit."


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
        warmup: The sweeps for tuning, which are discarded. By default, until the chains settle. The trials of
            candidates for parameters that no step names come on top.
        thin: The sweeps to a kept draw. By default 1 for given steps and `draws`, and otherwise enough to
            leave the draws nearly independent.
        chains: 16 by default, or 4 if the kernel does not compile.
        init: Starting values by name, or a list of them, one a chain. By default, chains start around the modes.
        keep: The parameters to store and judge. All by default.
        max_time: Seconds after which to raise `ConvergenceError`.
        rng: The seed, which alone decides the draws.
        threads: By default, one for each core. With 1, a kernel that does not compile stays in this process.
            With `executor`, the number of tasks that the chains are split into.
        executor: Runs the sweeps, as `distributed.Client.get_executor()` does on a cluster. The draws are the same.
        checkpoint: A file that records the run. The same call resumes from it, and a higher `draws` or `ess`
            extends it. `load` reads the draws that it holds.
        progress: By default, a long run shows a bar on a terminal or in a notebook.

    An error or interrupt that ends the run carries the draws so far as its `.fit`, or None.
    """
    options.require_kinds(model, executor, checkpoint)
    options.require_positive("ess", ess)
    if max_time is not None:
        options.require_positive("max_time", max_time)
    draws, thin = options.count("draws", draws), options.count("thin", thin)
    warmup, threads = options.count("warmup", warmup, least=0), options.count("threads", threads)
    steps, chains, keep = options.steps(steps), options.chains(chains, init), options.kept(keep, model)
    seed, monitor = options.seed(rng), Monitor(progress, max_time)
    require_size(model.supports, chains or 1)  # before tracing, which allocates

    drawings: list[Drawing] = []
    with closing(monitor), _keeping_draws(drawings, max_time), ExitStack() as stack:
        posterior = Posterior(monitor.within_limit(model.snapshot))
        kernel, (assigned, left) = posterior.kernel, assign(posterior, steps)
        kernel.caller.may_spread &= threads != 1 and executor is None
        chains = chains or (_CHAINS if kernel.compiled else _CHAINS_IN_PYTHON)
        require_size(model.supports, chains)
        require_memory({name: model.supports[name] for name in keep}, chains * draws if draws else int(ess))

        workers = Workers(threads or usable_cores(), chains, monitor, calls_python=not kernel.compiled)
        stack.callback(workers.close)
        run = Run(posterior, Evaluator(posterior, workers, monitor), workers, monitor, seed, keep)
        run.remote = None if executor is None else Remote(executor, monitor, threads)
        if checkpoint is not None:
            fixed = {"steps": steps, "warmup": warmup, "thin": thin, "chains": chains, "init": init}
            header = _header(run, fixed | {"keep": keep, "choice of draws or ess": draws is None})
            run.checkpoint = stack.enter_context(Checkpoint(checkpoint, header, any_seed=rng is None))
            run.seed = np.random.SeedSequence(**run.checkpoint.header["seed"])

        found = _survey(run, left, init, chains)
        monitor.begin("Warming up", None if left else warmup)
        planner = Planner(run, found, assigned, left)
        automatic, fit = thin is None and (draws is None or not steps), None
        while fit is None:
            tuning = planner.choose()
            tuning.run(warmup)
            run.keeping, details = True, {"seed": _describe(run.seed)}
            drawings[:] = [
                drawing := Drawing(tuning.chains, tuning.thin if automatic else thin or 1, details)
            ]
            promised = planner.take_promise(tuning) if warmup is None else 0
            fit = drawing.exactly(draws) if draws else drawing.until(ess, promised, may_thin=automatic)
            if fit is None:
                run.keeping = False
                monitor.begin("Warming up again")
                tuning.extend(max(2 * tuning.window, drawing.sweeps))
        if fit.converged:
            require_falling_tails(run.evaluator, tuning.chains.points)
        seen = drawing.draws
        if len(keep) < len(model.supports):
            seen = {name: each[None] for name, each in run.evaluator.natural(tuning.chains.points)[0].items()}
        require_mass_kept(kernel, seen, run.evaluator.unchecked_values)
        if run.checkpoint:
            run.checkpoint.conclude(fit)
    if not fit.converged:
        warnings.warn(fit.verdict.message, ConvergenceWarning, stacklevel=2)
    return fit


def _survey(run: Run, left: Hierarchy | None, init: Init, chains: int) -> Survey:
    evaluator, rng = run.evaluator, np.random.default_rng(run.seed.spawn(1)[0])
    search = functools.partial(survey, evaluator, left, init, chains, rng)
    found = run.checkpoint.survey(search, evaluator) if run.checkpoint else search()
    some = found.starts[:_VERIFIED_STARTS]
    evaluator.verify(some, evaluator.values(some))
    return found


def _describe(seed: np.random.SeedSequence) -> str:
    return f"{seed.entropy}, spawn key {seed.spawn_key}" if seed.spawn_key else str(seed.entropy)


def _header(run: Run, fixed: Mapping[str, object]) -> dict[str, object]:
    supports, words = run.posterior.supports, _describe(run.seed)
    return {
        "origin": fingerprint.origin(),
        "identity": fingerprint.identity(run.posterior, {**fixed, "seed": f"{words} {run.seed.pool_size}"}),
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
        state = _KEPT if fit else " No draws had been kept yet."
        raise ConvergenceError(
            f"The run reached max_time ({max_time:g} s).{state} Allow more time, or ask for less.", fit
        ) from None
    except MemoryError as error:
        fit = so_far()
        refusal = ModelError(
            f"Memory ran out ({error}). Ask for fewer draws with a larger thin, or leave out latent variables "
            f"with keep.{_KEPT * bool(fit)}"
        )
        vars(refusal)["fit"] = fit
        raise refusal from None
    except BaseException as error:
        if getattr(error, "fit", None) is None:
            vars(error)["fit"] = fit = so_far()
            if fit:
                error.add_note("The draws so far are this exception's .fit: at a prompt, sys.last_value.fit.")
        raise
