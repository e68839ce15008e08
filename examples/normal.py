"""A standard normal by rejection from a logistic, and an M that looks right but is too small."""

from pathlib import Path

from scipy import stats

import sievewalk as sw

proposal = stats.logistic(scale=0.627)
sampler = sw.RejectionSampler(stats.norm.logpdf, proposal=proposal, M=1.1)
draws = sampler.rvs(1_000_000, rng=1)
print(f"Mean {draws.mean():.4f}, standard deviation {draws.std():.4f}.")
print(f"Acceptance {sampler.acceptance_rate:.4f}, against 1/M = {1 / 1.1:.4f}.")

# The two densities are equally high at 0, which suggests M = 1. Their ratio peaks elsewhere.
try:
    sw.RejectionSampler(stats.norm.logpdf, proposal=proposal, M=1.05)
except sw.EnvelopeError as error:
    print(f"With M = 1.05: {error}")
print(f"Left to itself, it finds M = {sw.RejectionSampler(stats.norm.logpdf, proposal=proposal).M:.4f}.")

Path("plots").mkdir(exist_ok=True)
sampler.plot().savefig("plots/normal.png")
