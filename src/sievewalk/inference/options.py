"""Checks the options of `sample`, and puts each in one form."""

import math
import numbers
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph.random import Seed, seed_sequence
from sievewalk.inference.starts import Init
from sievewalk.model import Model
from sievewalk.results.atomic import FilePath
from sievewalk.steps.base import Step

DEFAULT_ESS = 4000


@dataclass(frozen=True)
class Options:
    steps: list[Step]
    draws: int | None
    ess: float
    warmup: int | None
    thin: int | None
    chains: int | None
    init: Init
    keep: list[str]
    max_time: float | None
    seed: np.random.SeedSequence
    any_seed: bool
    threads: int | None
    executor: Executor | None
    checkpoint: FilePath | None
    progress: bool | None

    @staticmethod
    def checked(
        model: Model, steps: Sequence[Step] | None, *, ess: float = DEFAULT_ESS, **given: Any
    ) -> Options:
        """The other options of `sample` are None by default."""
        if unknown := given.keys() - {"rng", *Options.__annotations__}:
            raise TypeError(f"sample has no option {min(unknown)}")
        get: Callable[[str], Any] = given.get
        _require_kinds(model, get("executor"), get("checkpoint"))
        _require_positive("ess", ess)
        if get("max_time") is not None:
            _require_positive("max_time", given["max_time"])
        return Options(
            steps=_steps(steps),
            ess=ess,
            chains=_chains(get("chains"), get("init")),
            keep=_kept(get("keep"), model),
            seed=_seed(get("rng")),
            any_seed=get("rng") is None,
            warmup=_count("warmup", get("warmup"), least=0),
            draws=_count("draws", get("draws")),
            thin=_count("thin", get("thin")),
            threads=_count("threads", get("threads")),
            **{name: get(name) for name in ("init", "max_time", "executor", "checkpoint", "progress")},
        )


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _count(name: str, value: int | None, least: int = 1) -> int | None:
    """A float such as 1e6 will do."""
    if value is not None and not (_is_finite(value) and value >= least and value == int(value)):
        raise ModelError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return None if value is None else int(value)


def _require_positive(name: str, value: float) -> None:
    if not (_is_finite(value) and value > 0):
        raise ModelError(f"{name} must be a positive number, not {value!r}.")


def _require_kinds(model: object, executor: object, checkpoint: object) -> None:
    if not isinstance(model, Model):
        raise ModelError(f"sample takes a Model, as in sw.Model(log_kernel, x=sw.Real()), not {model!r}.")
    if not isinstance(executor, Executor | None):
        raise ModelError(
            f"executor must be a concurrent.futures.Executor, not {executor!r}. For Dask, give client.get_executor()."
        )
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise ModelError(f"checkpoint must be the path of a file, not {checkpoint!r}.")


def _chains(given: int | None, init: Init) -> int | None:
    """A list of starts implies their number."""
    given = _count("chains", given)
    if not isinstance(init, list | tuple):
        return given
    if not init or given not in (None, len(init)):
        raise ModelError(
            f"init lists {len(init)} starts for {given or 'the'} chains. Give one a chain, or one for all."
        )
    return len(init)


def _steps(given: Sequence[Step] | None) -> list[Step]:
    steps = [] if given is None else list(given) if isinstance(given, Iterable) else [given]
    if others := [each for each in steps if not isinstance(each, Step)]:
        raise ModelError(f"steps must be a list such as [sw.RandomWalk()], but it holds {others[0]!r}.")
    return steps


def _kept(keep: Sequence[str] | None, model: Model) -> list[str]:
    if keep is None:
        return list(model.supports)
    names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    if not names or not all(isinstance(name, str) and name in model.supports for name in names):
        raise ModelError(f"keep must list some of the parameters {', '.join(model.supports)}, not {keep!r}.")
    return list(dict.fromkeys(names))


def _seed(rng: Seed) -> np.random.SeedSequence:
    try:
        return seed_sequence(rng)
    except TypeError, ValueError:
        raise ModelError(
            f"rng must be an integer from 0 up, a SeedSequence, a Generator or None, not {rng!r}."
        ) from None
