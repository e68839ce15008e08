"""`sample`: from a model to a fit."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from sievewalk.adapt.base import Move
from sievewalk.errors import ConvergenceError, ConvergenceWarning, ModelError
from sievewalk.graph import Array
from sievewalk.graph.random import Seed, seed_sequence
from sievewalk.guards import tightened
from sievewalk.inference.angles import angles_of, circle_moves, with_windows_placed
from sievewalk.inference.candidates import candidates
from sievewalk.inference.drawing import Drawing
from sievewalk.inference.holding import explore_holding
from sievewalk.inference.improper_fields import require_identified_field, require_proper_scales
from sievewalk.inference.marginal import Marginal, at_marginal_mode
from sievewalk.inference.on_grid import warmed_on_grid
from sievewalk.inference.options import DEFAULT_ESS, Options
from sievewalk.inference.plan import assign, race
from sievewalk.inference.starts import Init, given_points
from sievewalk.inference.summing import suitable_survey, summed_targets
from sievewalk.inference.tails import require_identified, require_proper
from sievewalk.inference.warmup import Warmup
from sievewalk.kernel import Kernel
from sievewalk.model import Model
from sievewalk.results.atomic import FilePath
from sievewalk.results.fit import Fit, annotations
from sievewalk.runtime import fingerprint
from sievewalk.runtime.chains import Chains, Run
from sievewalk.runtime.checkpoint import Checkpoint
from sievewalk.runtime.evaluator import Evaluator
from sievewalk.runtime.limits import require_memory, require_size
from sievewalk.runtime.monitor import Monitor, OutOfTimeError
from sievewalk.runtime.remote import Remote
from sievewalk.runtime.workers import Workers, usable_cores
from sievewalk.steps.base import Step
from sievewalk.steps.independence import WIDEST_MIXTURE
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.summed import TruncationError, UnsuitedSumError
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target

# Sixteen chains fill two threads' registers. Python gains nothing from lanes, and each chain needs its own warm-up.
_CHAINS, _CHAINS_IN_PYTHON = 16, 4
_KEPT = " The draws so far are in this error's .fit."


def sample(
    model: Model,
    steps: Sequence[Step] | None = None,
    *,
    draws: int | None = None,
    ess: float = DEFAULT_ESS,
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
    fit = sample_quietly(
        model, steps, draws=draws, ess=ess, warmup=warmup, thin=thin, chains=chains, init=init, keep=keep,
        max_time=max_time, rng=rng, threads=threads, executor=executor, checkpoint=checkpoint, progress=progress,
    )  # fmt: skip
    if not fit.converged:
        warnings.warn(fit.verdict.message, ConvergenceWarning, stacklevel=2)
    return fit


def sample_quietly(model: Model, steps: Sequence[Step] | None = None, **given: Any) -> Fit:
    """`sample` without its warning, in five stages: analyse, explore, adapt, draw and check."""
    asked = Options.checked(model, steps, **given)
    require_size(model.supports, asked.chains or 1)  # before tracing, which allocates
    monitor, drawings = Monitor(asked.progress, asked.max_time), list[Drawing]()
    with closing(monitor), _keeping_draws(drawings, asked.max_time), ExitStack() as stack:
        whole = _analyse(monitor.within_limit(model.snapshot), asked.steps)
        assign(whole, asked.steps)  # which checks the steps' names
        chains = asked.chains or (_CHAINS if whole.kernel.compiled else _CHAINS_IN_PYTHON)
        begin = _open(whole, chains, asked, monitor, stack)
        given_to = functools.partial(given_points, supports=model.supports, init=asked.init, chains=chains)
        whole = with_windows_placed(whole, begin, asked.steps, given_to(whole))
        starts = given_to(whole)
        for target in summed_targets(whole, asked.steps):
            try:
                return _run(begin(target), starts[:, whole.numbers_of(target.supports)], asked, drawings)
            except TruncationError:
                drawings.clear()
            except (UnsuitedSumError, ConvergenceError) as error:
                if isinstance(error, ConvergenceError) and not target.cells.are_few:
                    raise
                drawings.clear()
                break
        return _run(begin(whole), starts, asked, drawings)


def _run(run: Run, given: Array, asked: Options, drawings: list[Drawing]) -> Fit:
    target = run.target
    run.monitor.restore_limit()  # which the last checks of an earlier attempt lifted
    assigned, left = assign(target, asked.steps)
    hierarchy = Hierarchy(target, left) if len(left) else None

    survey = _explore(run, given, hierarchy)

    run.monitor.begin("Warming up", None if hierarchy else asked.warmup)
    named = functools.partial(_named_moves, target, assigned, survey)
    losers: list[Warmup] = []
    if not hierarchy:
        warm = Warmup(Chains(run, named(), survey.starts), survey)
    elif not (assigned or angles_of(target)) and (on_grid := warmed_on_grid(run, hierarchy, survey)):
        warm = on_grid
    else:
        warm, *losers = race(run, survey, (named() + each for each in candidates(hierarchy, survey)))
    warm.run(asked.warmup)

    run.keeping, automatic = True, asked.thin is None and (asked.draws is None or not asked.steps)
    # Draws are left nearly independent, which loses few effective ones. It is odd, as some moves change sides.
    thin = int(len(given) * warm.sweeps_a_draw / 6) * 2 + 1 if automatic else asked.thin or 1
    tried = "; ".join(
        " with ".join(dict.fromkeys(move.sampler.method for move in each.chains.moves))
        for each in (warm, *losers)
    )
    details = {"seed": _describe(run.seed), "search": survey.account, "tried": tried}
    drawings.append(drawing := Drawing(warm.chains, survey, thin, details))
    fit = (
        drawing.exactly(asked.draws)
        if asked.draws
        else drawing.until(asked.ess, warm.sweeps_a_draw, may_thin=automatic)
    )
    if run.checkpoint:
        run.checkpoint.conclude(fit)
    return fit


def _analyse(kernel: Kernel, steps: Sequence[Step]) -> Target:
    """Bounds in the kernel's guards become supports, unless a step's options are in the user's own coordinates."""
    fixed = [step.names for step in steps if not step.self_tuning]
    narrower = {
        name: each
        for name, each in tightened(kernel).items()
        if all(names and name not in names for names in fixed)
    }
    return Target(kernel.within(narrower))


def _open(
    target: Target, chains: int, asked: Options, monitor: Monitor, stack: ExitStack
) -> Callable[[Target], Run]:
    """Returns what begins a run afresh, on this target or on a transform of it."""
    kernel, keep = target.kernel, asked.keep
    kernel.caller.may_spread &= asked.threads != 1 and asked.executor is None
    require_size(target.supports, chains)
    require_memory(
        {name: target.supports[name] for name in keep},
        chains * asked.draws if asked.draws else int(asked.ess),
    )
    workers = Workers(asked.threads or usable_cores(), chains, monitor, calls_python=not kernel.compiled)
    stack.callback(workers.close)
    seed, checkpoint = asked.seed, None
    remote = None if asked.executor is None else Remote(asked.executor, monitor, asked.threads)
    if asked.checkpoint is not None:
        fixed = {
            "steps": asked.steps,
            "warmup": asked.warmup,
            "thin": asked.thin,
            "chains": chains,
            "init": asked.init,
        }
        header = _header(target, asked, fixed | {"keep": keep, "choice of draws or ess": asked.draws is None})
        checkpoint = stack.enter_context(Checkpoint(asked.checkpoint, header, any_seed=asked.any_seed))
        seed = np.random.SeedSequence(**checkpoint.header["seed"])
    return lambda chosen: Run(
        chosen,
        Evaluator(chosen, workers, monitor),
        workers,
        monitor,
        seed_sequence(seed),
        keep,
        checkpoint,
        remote,
    )


def _explore(run: Run, given: Array, hierarchy: Hierarchy | None) -> Survey:
    evaluator, target, rng = run.evaluator, run.target, np.random.default_rng(run.seed.spawn(1)[0])
    structure = hierarchy or Hierarchy(target, np.setdiff1d(np.arange(target.size), target.integers))
    # A fitted proposal can seem good in the bulk of a hierarchy while it misses the neck of the funnel.
    hierarchical = structure.has_hyperparameters
    approximate = not hierarchical and bool(hierarchy and len(hierarchy.numbers) == target.size)

    def search() -> Survey:
        found = explore_holding(evaluator, given, rng, hierarchical=hierarchical, approximate=approximate)
        if target.kernel.compiled:  # far out, a solver may stall or raise
            blocks = structure.non_centred(found.modes[0].centre, structure.numbers) if hierarchical else []
            require_proper(evaluator, found.starts[0], blocks, np.arange(target.size))
            require_identified(evaluator, found.modes[0])
        are_peaks = len(found.modes) > 1 and all(mode.precision is not None for mode in found.modes)
        if hierarchy and not (found.approximation or are_peaks) and (field := hierarchy.field):
            (level,) = field.levels
            marginal = Marginal(evaluator, level.normals[0], found.modes[0])
            require_identified_field(marginal, found.modes[0])
            if len(top := field.above(level)) <= WIDEST_MIXTURE:
                if len(found.modes) == 1 and np.isnan(given).all():
                    found = at_marginal_mode(marginal, found, top, rng)
                require_proper_scales(marginal, found.modes[0], top)
        return found

    chosen = functools.partial(suitable_survey, search, evaluator)
    survey = run.checkpoint.survey(chosen, evaluator) if run.checkpoint else chosen()
    evaluator.verify(survey.starts[:4], evaluator.values(survey.starts[:4]))
    return survey


def _named_moves(target: Target, assigned: list[tuple[Step, Array]], survey: Survey) -> list[Move]:
    return circle_moves(target, survey) + [
        move for step, numbers in assigned for move in step.moves(target, numbers, survey)
    ]


def _describe(seed: np.random.SeedSequence) -> str:
    return f"{seed.entropy}, spawn key {seed.spawn_key}" if seed.spawn_key else str(seed.entropy)


def _header(target: Target, asked: Options, fixed: Mapping[str, object]) -> dict[str, object]:
    supports, words = target.supports, _describe(asked.seed)
    return {
        "origin": fingerprint.origin(),
        "identity": fingerprint.identity(target, {**fixed, "seed": f"{words} {asked.seed.pool_size}"}),
        "seed": asked.seed.state,
        "seed_in_words": words,
        **annotations({name: supports[name] for name in asked.keep}),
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
