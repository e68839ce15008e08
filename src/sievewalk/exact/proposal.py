"""Rejection from the user's proposal (von Neumann 1951, "Various techniques used in connection with
random digits"), with every candidate checked against M."""

import math
from typing import Any

import numpy as np

from sievewalk.distributions import from_scipy, proposals
from sievewalk.errors import EnvelopeError
from sievewalk.exact.blocks import HOPELESS, Candidates, Streams
from sievewalk.exact.boxes import TOLERANCE
from sievewalk.exact.flat_kernel import describe, entry_names
from sievewalk.graph import Array, Node, arrays, loops, ops, variable
from sievewalk.graph.random import Stream, Words
from sievewalk.graph.rewrite import substitute
from sievewalk.kernel import Kernel
from sievewalk.native.program import Program
from sievewalk.supports import Box

_LANES = 8
_TAIL_SHARES, _STEPS_BEYOND, _MOST_PROBED_ENTRIES = 10.0 ** -np.arange(3, 13, 3), (1e-3, 0.1, 1, 10), 8
_BATCH_ENTRIES, _ENTRIES_A_STREAM = 2**16, 2**7


def format_bound(log_bound: float) -> str:
    """M, rounded up so that it can be pasted back in, or its log where M itself is out of range."""
    if abs(log_bound) > 600:
        return f"log_M = {log_bound + 1e-9 * abs(log_bound):.10g}"
    nearest = f"{math.exp(log_bound):.7g}"
    enough = math.log(float(nearest)) > log_bound - TOLERANCE
    return (
        f"M = {nearest}"
        if enough
        else f"M = {math.exp(log_bound) + 5e-7 * 10 ** math.floor(log_bound / math.log(10)):.7g}"
    )


def refutation(place: str, log_ratio: float, log_bound: float) -> EnvelopeError:
    if log_ratio == math.inf:
        return EnvelopeError(
            f"The proposal's support is too small: it has no density at {place}, where the kernel has. "
            "No M is large enough. Use a wider proposal, or narrow the support."
        )
    remedy = "Raise M, or leave it out to have it found."
    if log_ratio > log_bound - math.log(HOPELESS):
        remedy = "The proposal's tails are too light, or it misses a peak. Change it, or leave it out."
    needed, given = format_bound(log_ratio), format_bound(log_bound)
    if needed == given:
        given = f"less, by a share of {log_ratio - log_bound:.1g}"
    return EnvelopeError(
        f"The kernel is above the envelope at {place}, which needs {needed} but has {given}. {remedy}"
    )


class ScipyProposal:
    """A SciPy distribution for the kernel's one parameter. `node` is its log density, if it can be traced."""

    def __init__(self, distribution: Any, kernel: Kernel) -> None:
        self.distribution, self.kernel = distribution, kernel
        ((self.name, self.support),), (self.variable,) = kernel.supports.items(), kernel.variables.values()
        shape, dtype = self.support.shape, self.support.dtype
        with proposals.trial("The proposal", shape, dtype):
            self._size, _ = proposals.try_out(distribution, shape, dtype)
            self.log_densities(self.draw(3, np.random.default_rng(0)))  # it must take batches too
        self.native = from_scipy(distribution)
        self.node = None if self.native is None else arrays.total(self.native.log_density(self.variable))

    def draw(self, count: int, generator: np.random.Generator) -> Array:
        drawn: Array = np.asarray(proposals.draw(self.distribution, (count, *self._size), generator))
        return drawn.reshape(count, *self.support.shape).astype(self.support.dtype)

    def log_densities(self, values: Array) -> Array:
        log_density = getattr(self.distribution, proposals.density_method(self.support.dtype))
        # SciPy's Dirichlet and Wishart densities take their batch last.
        batch_last = type(self.distribution).__name__.startswith(("dirichlet_f", "wishart", "invwishart"))
        with np.errstate(all="ignore"):
            logs = np.asarray(log_density(np.moveaxis(values, 0, -1) if batch_last else values), float)
        totals: Array = logs.reshape(len(values), -1).sum(1)
        return totals

    def outskirts(self) -> Array:
        """Values with one entry far in a tail of the proposal, or beyond an end of its support."""
        shape, generator = self.support.shape, np.random.default_rng(0)
        quantile = getattr(self.distribution, "ppf", None) or getattr(self.distribution, "icdf", None)
        if quantile is None:
            return np.empty((0, *shape), self.support.dtype)
        levels = np.concatenate([_TAIL_SHARES, 1 - _TAIL_SHARES, [0.25, 0.75]])
        *far, first, last = quantile(levels.reshape(-1, *[1] * len(shape)))
        low, high = self.distribution.support()
        steps = [np.maximum((last - first) * each, self.support.dtype is int) for each in _STEPS_BEYOND]
        places = [*far, *(low - step for step in steps), *(high + step for step in steps)]
        entries = min(math.prod(shape), _MOST_PROBED_ENTRIES)
        values = self.draw(len(places) * entries, generator).reshape(len(places), entries, -1)
        for row, place in zip(values, places, strict=True):
            moved = np.broadcast_to(place, shape).ravel()[:entries]
            np.fill_diagonal(row, np.where(np.isfinite(moved), moved, row.diagonal()))
        return values.reshape(-1, *shape)

    def describe(self, value: Array) -> str:
        return describe(entry_names(self.name, self.support.shape), value)

    def log_ratios(self, values: Array) -> Array:
        """log(kernel / proposal density), by way of SciPy. The kernel is not called outside its support."""
        if isinstance(self.support, Box):
            margin = 0.5 if self.support.dtype is int else 0.0
            within = (values > self.support.low - margin) & (values < self.support.high + margin)
            inside = within.reshape(len(values), -1).all(1)
        else:
            inside = np.array([self.support.contains(ops.cast(each, float)).value.all() for each in values])
        ratios = np.full(len(values), -np.inf)
        if inside.any():
            with np.errstate(invalid="ignore"):
                found = self.kernel.evaluate({self.name: values[inside]}) - self.log_densities(values[inside])
            ratios[inside] = np.fmax(found, -np.inf)
        return ratios


class ProposalSource(Candidates):
    """Compiled together with the kernel where both can be traced, and otherwise drawn through SciPy."""

    def __init__(self, proposal: ScipyProposal, log_bound: float) -> None:
        self.proposal, self.log_bound = proposal, log_bound
        entries = math.prod(proposal.support.shape)
        self.largest_batch, self.block = max(1, _BATCH_ENTRIES // entries), max(16, 2**17 // entries)
        self._steps = max(1, _ENTRIES_A_STREAM // entries)
        self.parallel = proposal.kernel.compiled and proposal.node is not None
        self._program = self._compiled() if self.parallel else None
        if not proposal.kernel.compiled:
            self.smallest_batch, self.patience = 2, 2**17
        elif not self.parallel:
            self.patience = 2**21

    def _compiled(self) -> Program:
        proposal, state = self.proposal, variable((4,), int)
        native, support = proposal.native, proposal.support
        assert native is not None and proposal.node is not None
        ratio = proposal.kernel.node - proposal.node
        ratio = ops.where(arrays.all_true(support.contains(proposal.variable)), ratio, -np.inf)

        def candidate(counter: Node, words: Words) -> tuple[Words, tuple[Node, Node, Node]]:
            stream = Stream(words)
            drawn = native.draw(stream, support.shape[: len(support.shape) - len(native.event_shape)])
            value = ops.cast(arrays.reshape(drawn, support.shape), support.dtype)
            (log_ratio,) = substitute([ratio], {proposal.variable: value})
            accepted = self.log_bound - stream.exponential() < log_ratio
            return stream.words, (value, log_ratio, accepted)

        return Program([state], loops.scan(candidate, tuple(state), self._steps)[1], lanes=_LANES)

    def advice(self) -> str:
        return f"{format_bound(self.log_bound)} is far too large, or the proposal misses the kernel's mass."

    def batch(self, count: int, streams: Streams) -> tuple[Array, Array]:
        proposal = self.proposal
        if self._program is None:
            generator = streams.generator()
            values = proposal.draw(count, generator)
            ratios = proposal.log_ratios(values)
            accepted = self.log_bound - generator.standard_exponential(count) < ratios
        else:
            chains = _LANES * -(-count // (_LANES * self._steps))
            stacks = self._program(streams.words(chains).reshape(chains, 4))
            values, ratios, accepted = (each.reshape(-1, *each.shape[2:]) for each in stacks)
        above = ratios > self.log_bound + TOLERANCE
        if above.any():
            worst = int(np.nanargmax(ratios))
            proposal.kernel.verify({proposal.name: values[[worst]]})
            raise refutation(proposal.describe(values[worst]), float(ratios[worst]), self.log_bound)
        return values, accepted
