"""Find 64-bit hashes within a small Hamming distance by sorting them under block permutations."""

from functools import partial
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from vqadata.threads import map_in_threads

type Hashes = NDArray[np.uint64]

MAX_HAMMING_DISTANCE = 6
# Six differing bits leave at least three of nine blocks equal, so some three-block prefix groups each match.
_BLOCK_COUNT, _BLOCK_BITS, _PREFIX_BLOCK_COUNT = 9, 7, 3
# Hashes with the same prefix are compared only within this distance in the sorted order.
_WINDOW_SIZE = 32
_BATCH_SIZE = 2**16


def find_hash_matches(hashes: Hashes) -> NDArray[np.intp]:
    """Return, for each hash, the index of another within `MAX_HAMMING_DISTANCE`, or -1 if none is found."""
    order = np.argsort(hashes, kind="stable")
    sorted_hashes = hashes[order]
    run_starts = np.flatnonzero(np.r_[True, sorted_hashes[1:] != sorted_hashes[:-1]][: len(hashes)])
    distinct, first_indices = sorted_hashes[run_starts], order[run_starts]
    matches = np.full(len(hashes), -1, np.intp)
    prefixes = combinations(range(_BLOCK_COUNT), _PREFIX_BLOCK_COUNT)
    for first, second in map_in_threads(partial(_match_by_prefix, distinct), prefixes):
        matches[first_indices[distinct.searchsorted(first)]] = first_indices[distinct.searchsorted(second)]
    repeats = np.flatnonzero(sorted_hashes[1:] == sorted_hashes[:-1])
    matches[order[repeats]] = order[repeats + 1]
    matches[order[repeats + 1]] = order[repeats]
    return matches


def _match_by_prefix(distinct: Hashes, prefix_blocks: tuple[int, ...]) -> tuple[Hashes, Hashes]:
    """Return (hashes, their matches) among neighbours after sorting by the blocks in `prefix_blocks`."""
    swaps = [(index, block) for index, block in enumerate(prefix_blocks) if index != block]
    table = _swap_blocks(distinct, swaps)
    table.sort()
    lowest_prefix_bit = np.uint64(1 << (64 - _PREFIX_BLOCK_COUNT * _BLOCK_BITS))
    firsts, seconds = [table[:0]], [table[:0]]
    for start in range(0, len(table), _BATCH_SIZE):
        batch = table[start : start + _BATCH_SIZE + _WINDOW_SIZE]
        match_offsets = np.zeros(len(batch), np.int8)
        for offset in range(1, min(_WINDOW_SIZE + 1, len(batch))):
            differing_bits = batch[offset:] ^ batch[:-offset]
            if differing_bits.min() >= lowest_prefix_bit:
                break
            matched = np.flatnonzero(np.bitwise_count(differing_bits) <= MAX_HAMMING_DISTANCE)
            match_offsets[matched], match_offsets[matched + offset] = offset, -offset
        matched = np.flatnonzero(match_offsets)
        firsts.append(batch[matched])
        seconds.append(batch[matched + match_offsets[matched]])
    return _swap_blocks(np.concatenate(firsts), swaps[::-1]), _swap_blocks(
        np.concatenate(seconds), swaps[::-1]
    )


def _swap_blocks(hashes: Hashes, swaps: list[tuple[int, int]]) -> Hashes:
    """Return a copy of `hashes` with each pair of blocks exchanged. Block 0 is the most significant."""
    result = hashes.copy()
    for start in range(0, len(result), _BATCH_SIZE):
        batch = result[start : start + _BATCH_SIZE]
        for high, low in swaps:
            shift = np.uint64((low - high) * _BLOCK_BITS)
            mask = np.uint64((2**_BLOCK_BITS - 1) << (64 - (low + 1) * _BLOCK_BITS))
            differing_bits = ((batch >> shift) ^ batch) & mask
            batch ^= differing_bits | (differing_bits << shift)
    return result
