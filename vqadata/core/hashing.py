"""Random numbers that depend only on a seed and an id.

Each number is SplitMix64(XXH3-64(id) xor XXH3-64("purpose:seed")). Both functions have a fixed
specification, so results are the same across row orders, processes and library versions.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

# Small enough that Python's allocator reuses the memory of the previous batch.
_BATCH_SIZE = 2048


def hash_text(texts: pl.Series) -> NDArray[np.uint64]:
    """Return the XXH3-64 of each string's UTF-8 bytes. Null hashes as the empty string."""
    encoded = texts.cast(pl.Binary).fill_null(b"")
    hashes = np.empty(len(texts), np.uint64)
    for start in range(0, len(texts), _BATCH_SIZE):
        batch = encoded.slice(start, _BATCH_SIZE).to_list()
        hashes[start : start + len(batch)] = np.fromiter(map(xxh3_64_intdigest, batch), np.uint64, len(batch))
    return hashes


def uniform(ids: pl.Series | NDArray[np.uint64], seed: int, purpose: str) -> NDArray[np.float64]:
    """Return one number in [0, 1) per id. Different values of `purpose` give independent streams."""
    hashes = hash_text(ids) if isinstance(ids, pl.Series) else ids
    salt = np.uint64(xxh3_64_intdigest(f"{purpose}:{seed}".encode()))
    state = (hashes ^ salt) + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray((state ^ (state >> np.uint64(31))) >> np.uint64(11), np.float64) / 2.0**53
