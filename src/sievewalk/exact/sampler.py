"""Independent draws from a kernel of one value."""

import functools
import inspect
import math
import numbers
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from sievewalk.errors import EnvelopeError, ModelError
from sievewalk.exact import blocks
from sievewalk.exact.bound import check_bound, find_bound, guess_bound
from sievewalk.exact.boxes import BoxSource
from sievewalk.exact.envelope import (
    CellEnvelope,
    UnprovedError,
    probed_envelope,
    proved_envelope,
    require_few_dimensions,
    require_resolution,
)
from sievewalk.exact.flat_kernel import FlatKernel
from sievewalk.exact.strips import StripSource
from sievewalk.graph import Array
from sievewalk.graph.random import Seed
from sievewalk.kernel import Kernel
from sievewalk.model import Model
from sievewalk.supports import Box, Real, Support

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sievewalk.exact.proposal import ScipyProposal

_REAL = Real()
_VERIFIED_DRAWS = 16
# If more candidates than this miss the table's rectangles, the table is no help.
_MOST_MISSED = 0.1
_WAYS_OUT = (
    "Give a proposal and M, or pass certify=False to use a guess against which every candidate is checked."
)


def source_for(envelope: CellEnvelope) -> blocks.Source:
    """The quickest way to draw under the envelope, once the user's function has confirmed the kernel."""
    target, boxes = envelope.region.target, BoxSource(envelope)
    target.verify(boxes.batch(_VERIFIED_DRAWS, blocks.streams_of(0))[0])
    is_box = all(isinstance(support, Box) for support in target.kernel.supports.values())
    if target.dimension == 1 and envelope.certified and is_box:
        strips = StripSource(envelope)
        return strips if strips.missed < _MOST_MISSED else boxes
    return boxes


def draw_under(
    target: FlatKernel, source: blocks.Source, count: int, rng: Seed, threads: int | None
) -> tuple[dict[str, Array], int]:
    """Each parameter's draws from a built envelope's source, and the number of candidates."""
    points = np.empty((count, target.dimension), target.dtype)
    tried = blocks.fill(source, points, rng, threads)
    return target.values(points), tried


class RejectionSampler:
    """Exact draws from the density proportional to `exp(log_kernel(x))` on `support`.

    Without a `proposal`, an envelope is built and proved. With one (a SciPy distribution), `M` or `log_M`
    bounds kernel / proposal density: it is proved or refuted if given, and found if not. `certify=False`
    allows a guess where nothing can be proved. The kernel's data are read once, here.

    `certified` says whether the envelope was proved. For a built one, `M` is its area.
    """

    def __init__(
        self,
        log_kernel: Callable[[Any], Any],
        support: Support = _REAL,
        *,
        proposal: Any = None,
        M: float | None = None,
        log_M: float | None = None,
        certify: bool = True,
    ) -> None:
        _check_takes_one_value(log_kernel)
        given = _log_bound(M, log_M)
        if proposal is None and given is not None:
            raise ModelError(
                "M bounds kernel / proposal density, so it needs a proposal. Give both or neither."
            )
        self.support = support
        self._rebuild = functools.partial(
            type(self), log_kernel, support, proposal=proposal, log_M=given, certify=certify
        )
        self._kernel = Model(lambda x: log_kernel(x), x=support).snapshot()
        self._envelope: CellEnvelope | None = None
        self._proposal: ScipyProposal | None = None
        self._lock, self._accepted, self._tried = threading.Lock(), 0, 0
        if proposal is None:
            self._envelope = _build(self._kernel, certify=certify)
            self.log_M, self.certified = self._envelope.log_normalizer[1], self._envelope.certified
            self._source = source_for(self._envelope)
        else:
            self._source = self._from_proposal(proposal, given, certify=certify)

    def _from_proposal(self, distribution: Any, given: float | None, *, certify: bool) -> blocks.Source:
        from sievewalk.exact.proposal import ProposalSource, ScipyProposal

        self._proposal = proposal = ScipyProposal(distribution, self._kernel)
        try:
            bound = find_bound(proposal) if given is None else check_bound(proposal, given)
        except UnprovedError as error:
            if certify:
                raise EnvelopeError(f"{error} {_WAYS_OUT}") from None
            bound = guess_bound(proposal)
        self.log_M, self.certified = bound
        require_resolution(self.log_M)
        source = ProposalSource(proposal, self.log_M)
        if self._kernel.compiled:
            trial = proposal.draw(4 * _VERIFIED_DRAWS, np.random.default_rng(0))
            trial = trial[proposal.log_ratios(trial) > -np.inf][:_VERIFIED_DRAWS]
            if len(trial):
                self._kernel.verify({"x": trial})
        return source

    def rvs(self, size: int, *, rng: Seed = None, threads: int | None = None) -> Array:
        """An array of shape `(size, *support.shape)`. It depends on `rng` and `size`, not on `threads`."""
        return self._draw(blocks.checked_count(size, "size", 0), rng, threads)[0]

    def _draw(self, count: int, rng: Seed, threads: int | None) -> tuple[Array, int]:
        if self._envelope is None:
            out: Array = np.empty((count, *self.support.shape), self.support.dtype)
            tried = blocks.fill(self._source, out, rng, threads)
        else:
            drawn, tried = draw_under(self._envelope.region.target, self._source, count, rng, threads)
            out = drawn["x"]
        with self._lock:
            self._accepted, self._tried = self._accepted + count, self._tried + tried
        return out, tried

    @property
    def acceptance_rate(self) -> float:
        """The share of candidates accepted so far. NaN before the first draw."""
        with self._lock:
            return self._accepted / self._tried if self._tried else math.nan

    @property
    def M(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_M))

    @property
    def log_normalizer(self) -> tuple[float, float]:
        """Proved bounds on the log of the kernel's integral. They are infinite where nothing is proved."""
        if self._envelope is not None and self.certified:
            return self._envelope.log_normalizer
        return -math.inf, self.log_M if self.certified else math.inf

    def plot(self, size: int = 20_000, *, rng: Seed = 0) -> Figure:
        """The kernel, the envelope and a histogram of `size` new draws; for a vector, the draws alone."""
        from sievewalk.exact.plot import plot

        draws, tried = self._draw(blocks.checked_count(size, "size", 100), rng, None)
        log_total = self.log_M + math.log(size / tried)
        return plot(draws, self._kernel, self._envelope, self._proposal, self.log_M, log_total)

    def __reduce__(self) -> tuple[Callable[[], RejectionSampler], tuple[()]]:
        """Machine code cannot travel, so a copy builds its own envelope from the kernel as it is then."""
        return self._rebuild, ()

    def __repr__(self) -> str:
        if self._envelope is None:
            from sievewalk.exact.proposal import format_bound

            envelope = f"a proposal with {format_bound(self.log_M)}"
        else:
            envelope = f"{len(self._envelope.cells.low):,} boxes"
        proof = "proved" if self.certified else "not proved, so every candidate is checked"
        lines = [f"RejectionSampler on {self.support}", f"envelope: {envelope}, {proof}"]
        if math.isfinite(self.log_normalizer[0]):
            lines.append(f"log_normalizer: {_format_bracket(*self.log_normalizer)}")
        if self._tried:
            lines.append(f"acceptance: {self.acceptance_rate:.4g} over {self._accepted:,} draws")
        return "\n  ".join(lines)


def _format_bracket(low: float, high: float) -> str:
    """Rounded outwards, to two digits of its width."""
    digits = max(0, 1 - math.floor(math.log10(high - low)))
    unit = 10.0**-digits
    return f"{math.floor(low / unit) * unit:.{digits}f} to {math.ceil(high / unit) * unit:.{digits}f}"


def _check_takes_one_value(log_kernel: Callable[[Any], Any]) -> None:
    if not callable(log_kernel):
        raise ModelError(f"log_kernel must be a function such as stats.norm().logpdf, not {log_kernel!r}.")
    try:
        inspect.signature(log_kernel, follow_wrapped=False).bind(0.0)
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError as error:
        raise ModelError(
            f"log_kernel must take one value ({error}). Bind data with functools.partial. For several "
            "parameters, give the support a shape, or pass a Model to sw.sample_exact."
        ) from None


def _log_bound(M: float | None, log_M: float | None) -> float | None:
    if M is not None and log_M is not None:
        raise ModelError("Give M or log_M, not both.")
    if M is not None and not (isinstance(M, numbers.Real) and 0 < M < math.inf):
        raise ModelError(f"M must be a positive finite number, not {M!r}. For an extreme one, give log_M.")
    if log_M is not None and not (isinstance(log_M, numbers.Real) and math.isfinite(log_M)):
        raise ModelError(f"log_M must be a finite number, not {log_M!r}.")
    return math.log(M) if M is not None else None if log_M is None else float(log_M)


def _build(kernel: Kernel, *, certify: bool) -> CellEnvelope:
    require_few_dimensions(kernel)
    target = FlatKernel(kernel)
    try:
        return proved_envelope(target)
    except UnprovedError as error:
        if certify:
            raise EnvelopeError(f"{error} {_WAYS_OUT}") from None
    return probed_envelope(target)
