"""Independent draws by rejection, under envelopes that are proved."""

from sievewalk.exact.ends import require_proper
from sievewalk.exact.posterior import sample_exact
from sievewalk.exact.sampler import RejectionSampler

__all__ = ["RejectionSampler", "require_proper", "sample_exact"]
