"""Independent draws from a model of a few parameters, and bounds on its evidence."""

from sievewalk.errors import EnvelopeError, ModelError
from sievewalk.exact import blocks
from sievewalk.exact.envelope import UnprovedError, proved_envelope, require_few_dimensions
from sievewalk.exact.flat_kernel import FlatKernel
from sievewalk.exact.sampler import draw_under, source_for
from sievewalk.graph.random import Seed
from sievewalk.lost_mass import require_mass_kept
from sievewalk.model import Model
from sievewalk.results.fit import Fit, annotations


def sample_exact(model: Model, draws: int, *, rng: Seed = None, threads: int | None = None) -> Fit:
    """A `Fit` with one chain of independent draws, under an envelope that is proved.

    Its `log_evidence` brackets the log integral of the kernel as written, constants and all.
    """
    if not isinstance(model, Model):
        raise ModelError(
            f"sample_exact takes a Model, not {model!r}. For a bare kernel use RejectionSampler."
        )
    count, kernel = blocks.checked_count(draws, "draws", 1), model.snapshot()
    require_few_dimensions(kernel)
    target = FlatKernel(kernel)
    try:
        envelope = proved_envelope(target)
    except UnprovedError as error:
        raise EnvelopeError(f"{error} sw.sample needs no envelope.") from None
    drawn, tried = draw_under(target, source_for(envelope), count, rng, threads)
    chain = {name: values[None] for name, values in drawn.items()}
    require_mass_kept(kernel, chain)
    step = f"Exact rejection from {len(envelope.cells.low):,} boxes"
    return Fit(
        chain,
        **annotations(kernel.supports),
        plan=[step],
        acceptance={step: count / tried},
        log_evidence=envelope.log_normalizer,
        independent=True,
    )
