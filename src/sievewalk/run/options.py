"""Checks the options of `sample`, and puts each in one form."""

import math
import numbers
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph.random import Seed, seed_sequence
from sievewalk.model import Model
from sievewalk.run.starts import Init
from sievewalk.steps.base import Step


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def count(name: str, value: int | None, least: int = 1) -> int | None:
    """A float such as 1e6 will do."""
    if value is not None and not (_is_finite(value) and value >= least and value == int(value)):
        raise ModelError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return None if value is None else int(value)


def require_positive(name: str, value: float) -> None:
    if not (_is_finite(value) and value > 0):
        raise ModelError(f"{name} must be a positive number, not {value!r}.")


def require_kinds(model: object, executor: object, checkpoint: object) -> None:
    if not isinstance(model, Model):
        raise ModelError(f"sample takes a Model, as in sw.Model(log_kernel, x=sw.Real()), not {model!r}.")
    if not isinstance(executor, Executor | None):
        raise ModelError(
            f"executor must be a concurrent.futures.Executor, not {executor!r}. For Dask, give client.get_executor()."
        )
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise ModelError(f"checkpoint must be the path of a file, not {checkpoint!r}.")


def chains(given: int | None, init: Init) -> int | None:
    """A list of starts implies their number."""
    given = count("chains", given)
    if not isinstance(init, list | tuple):
        return given
    if not init or given not in (None, len(init)):
        raise ModelError(
            f"init lists {len(init)} starts for {given or 'the'} chains. Give one a chain, or one for all."
        )
    return len(init)


def steps(given: Sequence[Step] | None) -> list[Step]:
    return [] if given is None else list(given) if isinstance(given, Iterable) else [given]


def kept(keep: Sequence[str] | None, model: Model) -> list[str]:
    if keep is None:
        return list(model.supports)
    names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    if not names or not all(isinstance(name, str) and name in model.supports for name in names):
        raise ModelError(f"keep must list some of the parameters {', '.join(model.supports)}, not {keep!r}.")
    return list(dict.fromkeys(names))


def seed(rng: Seed) -> np.random.SeedSequence:
    try:
        return seed_sequence(rng)
    except (TypeError, ValueError):
        raise ModelError(
            f"rng must be an integer from 0 up, a SeedSequence, a Generator or None, not {rng!r}."
        ) from None
