"""Quick estimates of effective size by batch means (Flegal and Jones 2010). They steer; they never judge."""

import numpy as np

from sievewalk.results.entries import BLOCK_SIZE, Array, series_blocks, standardise
from sievewalk.results.mixing import TAILS, effective_size, split_chains


def least_ess(draws: Array) -> Array:
    """A cheap effective size for the mean of each entry of (chain, draw, entry).

    Chains that disagree or drift get a small one. It is 0 for an entry that is constant or not finite,
    and for chains of fewer than 8 draws.
    """
    chains, length, entries = draws.shape
    if length < 8 or entries == 0:
        return np.zeros(entries)
    # Some 500 batch means in all give an error near 15%. Geyer's sum handles what correlation they keep.
    batch = max(1, length // max(64, 512 // chains))
    sizes = []
    for block in series_blocks(draws[:, length % batch :]):
        with np.errstate(invalid="ignore"):
            scaled, _ = standardise(block)
            means = (scaled.reshape(-1, batch) @ np.full(batch, 1 / batch)).reshape(len(block), chains, -1)
            variance = np.einsum("ecd,ecd->e", scaled, scaled) / scaled[0].size - means.mean(axis=(1, 2)) ** 2
            # Strict alternation leaves the batch means constant, and counts for nothing.
            worth = variance / np.maximum(means.var(axis=(1, 2)), 1e-300)
            sizes.append(np.nan_to_num(effective_size(split_chains(means)) * worth))
    size = chains * length
    return np.minimum(np.concatenate(sizes), size * np.log10(size))


def suspicion(draws: Array) -> Array:
    """Rank the entries of finite (chain, draw, entry) draws: the higher, the worse an entry seems to mix.

    It is the greatest autocorrelation time of three indicators: below the median, and below each tail's
    quantile. So it sees what the rank-based diagnostics see, at any scale, without sorting the draws.
    """
    chains, length, entries = draws.shape
    # Counts of up to 255 are summed as bytes, which is several times quicker.
    batch = min(255, max(1, length // 4))
    draws = draws[:, length % batch :]
    step = max(64, BLOCK_SIZE // (chains * length))
    times = np.zeros(entries)
    for start in range(0, entries, step):
        block = draws[:, :, start : start + step]
        width = block.shape[2]
        few = np.sort(block[:, :: max(1, chains * length // 128)].reshape(-1, width).T, axis=1)
        worst = times[start : start + step]
        for level in (0.5, *TAILS):
            below = block <= few[:, int(level * few.shape[1])].copy()
            counts = below.view(np.uint8).reshape(chains, -1, batch, width).sum(axis=2, dtype=np.uint8)
            shares = counts.reshape(-1, width) / batch
            share = shares.mean(axis=0)
            np.maximum(worst, batch * shares.var(axis=0) / np.maximum(share * (1 - share), 1e-300), out=worst)
    return times
