"""Exact nearest neighbours by cosine similarity, in bounded memory.

The similarity matrix is symmetric, so each block is computed once and used for both its rows and its
columns. That halves the arithmetic of a search that treats queries and the index as separate sets.
"""

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from vqadata.progress import report_progress

type Vectors = NDArray[np.float32]

_BLOCK_SIZE = 2048
# float32 can reorder near ties, so this many extra candidates are kept and reranked in float64.
_EXTRA_CANDIDATES = 8
_RERANK_BATCH_SIZE = 64


def normalise_rows(vectors: NDArray[np.floating]) -> Vectors:
    """Scale each row to unit L2 norm. A zero row is unchanged."""
    normalised = np.empty(vectors.shape, np.float32)
    np.divide(vectors, _compute_norms(vectors)[:, None], out=normalised)
    return normalised


def find_nearest_neighbours(
    vectors: Vectors, count: int, *, block_size: int = _BLOCK_SIZE
) -> NDArray[np.intp]:
    """Return the indices of the `count` most similar other rows for each row, most similar first.

    Ties go to the lower index. `count` is capped at the number of other rows.
    """
    count = min(count, len(vectors) - 1)
    if count < 1:
        return np.empty((len(vectors), 0), np.intp)
    # Equal vectors are searched once, so that rounding error cannot break their ties.
    hashes = np.fromiter((xxh3_64_intdigest(row.tobytes()) for row in vectors), np.uint64, len(vectors))
    _, first_rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    if len(first_rows) == len(vectors):
        return _search_blocks(vectors, count, block_size)
    distinct_rows = np.sort(first_rows)
    neighbours = _search_blocks(vectors[distinct_rows], min(count, len(distinct_rows) - 1), block_size)
    return _expand_to_rows(neighbours, np.searchsorted(distinct_rows, first_rows[inverse]), count)


def _expand_to_rows(
    neighbours: NDArray[np.intp], row_to_vector: NDArray[np.intp], count: int
) -> NDArray[np.intp]:
    """Convert the `neighbours` of each distinct vector to `count` neighbours of each row."""
    rows_by_vector, sizes = np.argsort(row_to_vector, kind="stable"), np.bincount(row_to_vector)
    ranked_vectors = np.column_stack([np.arange(len(neighbours)), neighbours])
    cumulative_counts = np.minimum(np.cumsum(sizes[ranked_vectors], axis=1), count + 1)
    row_counts = np.diff(cumulative_counts, axis=1, prepend=0).ravel()
    offsets = (np.cumsum(sizes) - sizes)[ranked_vectors.ravel()] - (np.cumsum(row_counts) - row_counts)
    ranked_rows = rows_by_vector[np.repeat(offsets, row_counts) + np.arange(row_counts.sum())]
    ranked_rows = ranked_rows.reshape(-1, count + 1)[row_to_vector]
    # Drop the row itself or, if it is not listed, the last neighbour.
    is_kept = ranked_rows != np.arange(len(row_to_vector))[:, None]
    is_kept[is_kept.all(axis=1), -1] = False
    return np.asarray(ranked_rows[is_kept]).reshape(-1, count)


def _search_blocks(vectors: Vectors, count: int, block_size: int) -> NDArray[np.intp]:
    if count < 1:
        return np.empty((len(vectors), 0), np.intp)
    normalised = normalise_rows(vectors)
    blocks = np.split(normalised, range(block_size, len(vectors), block_size))
    top_k = [_TopK(len(block), min(count + _EXTRA_CANDIDATES, len(vectors) - 1)) for block in blocks]
    buffer = np.empty(len(blocks[0]) ** 2, np.float32)
    with report_progress("Finding neighbours", len(blocks) * (len(blocks) + 1) // 2) as advance:
        for row_block, rows in enumerate(blocks):
            for column_block, columns in enumerate(blocks[: row_block + 1]):
                scores = buffer[: len(rows) * len(columns)].reshape(len(rows), len(columns))
                np.matmul(rows, columns.T, out=scores)
                if column_block == row_block:
                    np.fill_diagonal(scores, -np.inf)
                else:
                    top_k[column_block].update(scores.T, row_block * block_size)
                top_k[row_block].update(scores, column_block * block_size)
                advance(1)
    return _rank_in_float64(vectors, np.concatenate([block.indices for block in top_k]))[:, :count]


class _TopK:
    """The `k` highest scores so far, and their candidate indices, for each row of a block."""

    def __init__(self, row_count: int, k: int) -> None:
        self.scores = np.full((row_count, k), -np.inf, np.float32)
        self.indices = np.zeros((row_count, k), np.int32)

    def update(self, scores: Vectors, offset: int) -> None:
        """Merge `scores`, whose first column is candidate `offset`. Calls must be in ascending `offset`."""
        k = self.scores.shape[1]
        thresholds = self.scores[:, -1].copy()
        if offset == 0 and scores.shape[1] > k:
            thresholds = np.nextafter(np.partition(scores, -k, axis=1)[:, -k], np.float32(-np.inf))
        rows, columns = _find_nonzero(scores > thresholds[:, None])
        if not len(rows):
            return
        changed, starts, counts = np.unique(rows, return_index=True, return_counts=True)
        slots = (
            np.repeat(np.arange(len(changed)), counts),
            k + np.arange(len(rows)) - np.repeat(starts, counts),
        )
        merged_scores = np.full((len(changed), k + counts.max()), -np.inf, np.float32)
        merged_indices = np.zeros(merged_scores.shape, np.int32)
        merged_scores[:, :k], merged_indices[:, :k] = self.scores[changed], self.indices[changed]
        merged_scores[slots], merged_indices[slots] = scores[rows, columns], columns + offset
        order = np.argsort(-merged_scores, axis=1, kind="stable")[:, :k]
        self.scores[changed] = np.take_along_axis(merged_scores, order, axis=1)
        self.indices[changed] = np.take_along_axis(merged_indices, order, axis=1)


def _find_nonzero(mask: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return `np.nonzero(mask)`, many times faster for a sparse mask because it scans in memory order."""
    if mask.flags.c_contiguous:
        rows, columns = np.divmod(np.flatnonzero(mask), mask.shape[1])
        return rows, columns
    columns, rows = np.divmod(np.flatnonzero(mask.T), mask.shape[0])
    order = np.argsort(rows, kind="stable")
    return rows[order], columns[order]


def _rank_in_float64(vectors: Vectors, candidates: NDArray[np.int32]) -> NDArray[np.intp]:
    """Sort each row of `candidates` by descending cosine similarity, then by index."""
    norms = _compute_norms(vectors)
    ranked = np.sort(candidates, axis=1).astype(np.intp)
    for start in range(0, len(vectors), _RERANK_BATCH_SIZE):
        batch = ranked[start : start + _RERANK_BATCH_SIZE]
        queries = vectors[start : start + _RERANK_BATCH_SIZE]
        scores = np.einsum("rkd,rd->rk", vectors[batch], queries, dtype=np.float64) / norms[batch]
        batch[:] = np.take_along_axis(batch, np.argsort(-scores, axis=1, kind="stable"), axis=1)
    return ranked


def _compute_norms(vectors: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return each row's L2 norm, with 1 for a zero row so that it is a safe divisor."""
    norms = np.sqrt(np.einsum("rd,rd->r", vectors, vectors, dtype=np.float64))
    return np.asarray(np.where(norms > 0, norms, 1.0))
