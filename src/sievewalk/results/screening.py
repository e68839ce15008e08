"""Quick estimates of mixing by batch means (Flegal and Jones 2010). They steer; they never judge."""

from collections.abc import Iterator

import numpy as np

from sievewalk.results.entries import BLOCK_SIZE, Array, series_blocks
from sievewalk.results.mixing import TAILS, effective_size, split_chains

TINY = np.finfo(float).tiny


def least_ess(draws: Array) -> Array:
    """A cheap effective size for the mean of each entry of (chain, draw, entry), good to about 15%.

    Chains that disagree or drift get a small one. It is 0 for an entry that is constant or not finite,
    and for chains of fewer than 8 draws.
    """
    chains, length, entries = draws.shape
    if length < 8 or entries == 0:
        return np.zeros(entries)
    # A few hundred batch means are enough, since Geyer's sum allows for the correlation that they keep.
    batch = max(1, length // max(32, 512 // chains))
    size = chains * (length - length % batch)
    pieces, squares = [], np.zeros(entries)
    with np.errstate(invalid="ignore", over="ignore"):
        for tile in _tiles(draws, batch):
            # Measured from one draw, the squares keep their digits at any offset.
            moved = np.subtract(tile, draws[0, -1], dtype=float).reshape(-1, batch, entries)
            pieces.append(np.full(batch, 1 / batch) @ moved)
            squares += np.einsum("bde,bde->e", moved, moved)
        means = np.concatenate(pieces)
        variance = squares / size - means.mean(axis=0) ** 2
        blocks = series_blocks(means.reshape(chains, -1, entries))
        sizes = np.concatenate([effective_size(split_chains(block)) for block in blocks])
        # Centring each short half-chain on its own mean lowers its autocorrelation time by this share.
        sizes *= 1 - min(4 * chains / len(means), 1 / 8)
        sizes *= variance / np.maximum(means.var(axis=0), TINY)
    return np.asarray(np.clip(np.nan_to_num(sizes), 0, size * np.log10(size)))


def suspicion(draws: Array) -> Array:
    """Score the entries of finite (chain, draw, entry) draws: the higher, the worse an entry seems to mix.

    It is the greatest autocorrelation time of three indicators: below the median, and below each tail's
    quantile. So it sees what the rank-based diagnostics see, at any scale, without sorting the draws.
    """
    chains, length, entries = draws.shape
    few = draws[:, :: max(1, chains * length // 128)].reshape(-1, entries).T.copy()
    few.sort(axis=1)
    cuts = [few[:, int(level * few.shape[1])].copy() for level in (0.5, *TAILS)]
    # Counts of up to 255 are summed as bytes, which is several times quicker.
    batch = min(255, max(1, length // 8))
    counts = [
        [(tile <= cut).view(np.uint8).sum(axis=2, dtype=np.uint8).reshape(-1, entries) for cut in cuts]
        for tile in _tiles(draws, batch)
    ]
    shares = np.concatenate(counts, axis=1) / np.float32(batch)
    share = shares.mean(axis=1, dtype=float)
    times = batch * shares.var(axis=1) / np.maximum(share * (1 - share), TINY)
    # An entry that seems constant in this subset must move very rarely, so it comes first.
    return np.asarray(np.where((share == 1).all(axis=0), np.inf, times.max(axis=0)))


def _tiles(draws: Array, batch: int) -> Iterator[Array]:
    """Views of shape (chain, batch, draw, entry) that fit the cache, in order, less a few first draws."""
    chains, length, entries = draws.shape
    batches = draws[:, length % batch :].reshape(chains, -1, batch, entries)
    batch_step = max(1, BLOCK_SIZE // (4 * batch * entries))
    chain_step = max(1, batch_step // batches.shape[1])
    for chain in range(0, chains, chain_step):
        for start in range(0, batches.shape[1], batch_step):
            yield batches[chain : chain + chain_step, start : start + batch_step]
