"""Faults that can be planted in the library, to show that the checks find them."""

import contextlib
import warnings
from unittest import mock

import numpy as np
from calibration import counts, problems, simulation

import sievewalk as sw
from sievewalk.exact import blocks, sampler, strips
from sievewalk.exact.cells import make_cells
from sievewalk.graph import constant
from sievewalk.kernel import Kernel
from sievewalk.runtime import chains
from sievewalk.samplers.chain import Chain
from sievewalk.target.target import Target


def _wrapping(owner, name, wrapper):
    """Have `wrapper` called in its place, with the original as its first argument."""
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *arguments, **named: wrapper(original, *arguments, **named))


@contextlib.contextmanager
def dropped_jacobian():
    """The comparison with the user's function is taken away too, as it would stop the run before any draw."""

    def without(factors, target):
        with mock.patch.object(target, "log_jacobian", constant(0.0)):
            return factors(target)

    with _wrapping(Target, "_factors", without), mock.patch.object(Kernel, "verify"):
        yield


def missing_hastings_term():
    return _wrapping(
        Chain, "metropolis", lambda move, chain, block, values, *_, **__: move(chain, block, values)
    )


def stale_cached_density():
    def forgetful(move, chain, block, *rest, **named):
        old = chain.recall(block.parts)
        outcome = move(chain, block, *rest, **named)
        chain.remember(block.parts, old)
        return outcome

    return _wrapping(Chain, "metropolis", forgetful)


def chains_share_a_stream():
    return _wrapping(chains, "initial_words", lambda words, seeds: words([seeds[0]] * len(seeds)))


def blocks_share_a_stream():
    return mock.patch.object(
        blocks.Streams, "child", lambda streams, number: streams._replace(key=streams.key + b"/")
    )


def guarded_low_envelope():
    """Three percent too low above x = 1."""

    def lowered(envelope):
        low, high, level, slopes, thickness, *_ = envelope.cells
        cells = make_cells(low, high, level + np.log(0.97) * (low[:, 0] > 1), slopes, thickness)
        return strips.StripSource(envelope._replace(cells=cells))

    return mock.patch.object(sampler, "source_for", lowered)


@contextlib.contextmanager
def low_envelope():
    """Without the library's own guard against it."""

    def unguarded(kernel_under, envelope, points, ceiling):
        return kernel_under(envelope, points, np.inf)

    with guarded_low_envelope(), _wrapping(strips, "kernel_under", unguarded):
        yield


IN_CHAINS = [dropped_jacobian, missing_hastings_term, stale_cached_density, chains_share_a_stream]
IN_EXACT_DRAWS = [low_envelope, blocks_share_a_stream]


def of_chains(fault, runs):
    """The step is named, as the default plan could choose one that a fault does not touch."""
    with fault(), warnings.catch_warnings(action="ignore", category=sw.ConvergenceWarning):
        return simulation.calibrate(
            problems.regression, runs, steps=[sw.Independence()], warmup=200, draws=250
        )


def of_exact_draws(fault, size):
    with fault():
        return counts.p_values("normal", size)
