"""Select the photo pairs to verify: those with several nearly equal descriptors, found by sorting."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.hashing import uniform
from vqadata.images.near_duplicates.keypoints import KEYPOINT_DTYPE
from vqadata.progress import report_progress

# Each hash table's key is `_KEY_BITS` of a descriptor's `_STABLE_BITS` lowest-frequency bits.
_TABLE_COUNT, _KEY_BITS, _STABLE_BITS = 8, 32, 52
_MAX_HAMMING_DISTANCE = 8
_MIN_VOTES = 3
# The most descriptors with an equal key that each is compared with, so a watermark costs linear time.
# Within one set, the duplicates of a photo need only form a chain.
_WINDOW_WITHIN, _WINDOW_BETWEEN = 4, 16
_BATCH_SIZE = 2**18
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LOW_BITS = np.uint64(2**32 - 1)


@dataclass(frozen=True)
class _Descriptors:
    values: NDArray[np.uint64]
    photo_indices: NDArray[np.uint32]

    @classmethod
    def from_keypoints(cls, keypoints: pl.Series) -> Self:
        batches = (b"".join(keypoints[start : start + 4096]) for start in range(0, len(keypoints) + 1, 4096))
        values = np.concatenate(
            [np.frombuffer(batch, KEYPOINT_DTYPE)["descriptor"].copy() for batch in batches]
        )
        counts = keypoints.bin.size().to_numpy() // KEYPOINT_DTYPE.itemsize
        return cls(values, np.arange(len(keypoints), dtype=np.uint32).repeat(counts))

    def build_table(self, mask: np.uint64) -> NDArray[np.uint64]:
        """Return sorted entries, each a 32-bit hash of a descriptor's `mask` bits and then its index."""
        table = self.values & mask
        table ^= table >> 29
        table *= _HASH_MULTIPLIER
        table &= ~_LOW_BITS
        table |= np.arange(len(table), dtype=np.uint32)
        table.sort()
        return table


def find_candidates(keypoints: pl.Series, other_keypoints: pl.Series | None = None) -> pl.DataFrame:
    """Return `first, second, votes` by descending `votes`, the number of matching descriptors.

    `first` indexes `keypoints`. `second` indexes `other_keypoints` or, if that is None, a later photo in
    `keypoints`.
    """
    queries = _Descriptors.from_keypoints(keypoints)
    references = queries if other_keypoints is None else _Descriptors.from_keypoints(other_keypoints)
    masks = [_choose_key_mask(table_index) for table_index in range(_TABLE_COUNT)]
    votes = pl.DataFrame(schema={"pair": pl.UInt64, "votes": pl.UInt32})
    with report_progress("Matching photos", _TABLE_COUNT) as advance:
        for table_index, mask in enumerate(masks):
            table_votes = _count_votes(queries, references, mask, masks[:table_index])
            votes = pl.concat([votes, *table_votes]).group_by("pair").sum()
            advance(1)
    return (
        votes.filter(pl.col("votes") >= _MIN_VOTES)
        .sort("votes", "pair", descending=[True, False])
        .select(
            first=(pl.col("pair") // 2**32).cast(pl.Int64),
            second=(pl.col("pair") % 2**32).cast(pl.Int64),
            votes="votes",
        )
    )


def _choose_key_mask(table_index: int) -> np.uint64:
    bits = np.arange(_STABLE_BITS, dtype=np.uint64)
    key_bits = bits[np.argsort(uniform(bits, table_index, "descriptor key"))[:_KEY_BITS]]
    return np.uint64(sum(1 << bit for bit in key_bits.tolist()))


def _count_votes(
    queries: _Descriptors, references: _Descriptors, mask: np.uint64, previous_masks: list[np.uint64]
) -> list[pl.DataFrame]:
    """Return `pair, votes` tables for the descriptors that are equal under `mask` and no previous mask."""
    is_within = queries is references
    table = references.build_table(mask)
    query_table = table if is_within else queries.build_table(mask)
    frames = []
    for start in range(0, len(query_table) if len(table) else 0, _BATCH_SIZE):
        entries = query_table[start : start + _BATCH_SIZE]
        positions = (
            start + 1 + np.arange(len(entries)) if is_within else table.searchsorted(entries & ~_LOW_BITS)
        )
        pairs = []
        for _ in range(_WINDOW_WITHIN if is_within else _WINDOW_BETWEEN):
            has_same_key = ((table.take(positions, mode="clip") ^ entries) <= _LOW_BITS) & (
                positions < len(table)
            )
            entries, positions = entries[has_same_key], positions[has_same_key]
            first, second = entries & _LOW_BITS, table[positions] & _LOW_BITS
            differing_bits = queries.values[first] ^ references.values[second]
            is_match = np.bitwise_count(differing_bits) <= _MAX_HAMMING_DISTANCE
            for previous_mask in previous_masks:
                is_match &= (differing_bits & previous_mask) != 0
            photos = queries.photo_indices[first[is_match]].astype(np.uint64)
            other_photos = references.photo_indices[second[is_match]]
            pairs.append((photos << 32 | other_photos)[(photos != other_photos) | (not is_within)])
            positions += 1
        frames.append(pl.Series("pair", np.concatenate(pairs)).value_counts(name="votes"))
    return frames
