"""Select the image pairs for pixel comparison, by approximate nearest-neighbour search on thumbnails."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from vqadata.core.hashing import uniform
from vqadata.images.duplicates import pixel_comparison

_LEAF_SIZE = 512
_TREE_COUNT = 3
_BATCH_SIZE = 4096


def find_candidate_pairs(
    thumbnails: NDArray[np.uint8],
    lossless_sizes: NDArray[np.int64],
    hash_pairs: NDArray[np.intp],
    neighbour_count: int,
) -> NDArray[np.intp]:
    """Return (lower index, higher index) rows pairing each thumbnail with up to `neighbour_count` others.

    Neighbours come from the leaves of a few random projection trees, and from `hash_pairs`. Lossless files of
    equal size have the same positive value in `lossless_sizes`, and get a stricter threshold. All sums are of
    integers, so the result does not depend on the BLAS library.
    """
    all_indices = np.arange(len(thumbnails))
    pair_arrays = [hash_pairs]
    for tree_index in range(_TREE_COUNT if len(all_indices) > _LEAF_SIZE else 1):
        for leaf in _iter_leaves(thumbnails, all_indices, tree_index):
            values = thumbnails[leaf].astype(np.float64)
            products = values @ values.T
            distances = products.diagonal() + products.diagonal()[:, None] - 2 * products  # squared
            np.fill_diagonal(distances, np.inf)
            distances[distances > _get_max_distances(lossless_sizes[leaf], lossless_sizes[leaf, None])] = (
                np.inf
            )
            for neighbours in np.argsort(distances, axis=1, kind="stable")[:, :neighbour_count].T:
                is_close = np.isfinite(distances[np.arange(len(leaf)), neighbours])
                pair_arrays.append(np.c_[leaf[is_close], leaf[neighbours[is_close]]])
    pairs = np.unique(np.concatenate(pair_arrays), axis=0)
    distances, is_close = np.empty(len(pairs)), np.empty(len(pairs), np.bool_)
    for start in range(0, len(pairs), _BATCH_SIZE):
        first, second = pairs[batch := slice(start, start + _BATCH_SIZE)].T
        differences = np.abs(thumbnails[first].astype(np.int32) - thumbnails[second])
        distances[batch] = (differences * differences).sum(axis=1)
        is_close[batch] = differences.max(axis=1) <= pixel_comparison.MAX_THUMBNAIL_DIFFERENCE
    is_close &= distances <= _get_max_distances(*lossless_sizes[pairs.T])
    pairs = pairs[is_close][np.lexsort((distances[is_close], pairs[is_close, 0]))]
    ranks = np.arange(len(pairs)) - pairs[:, 0].searchsorted(pairs[:, 0])
    return np.unique(np.sort(pairs[ranks < neighbour_count], axis=1), axis=0)


def _get_max_distances(sizes: NDArray[np.int64], other_sizes: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the maximum squared thumbnail distance for each pair of `lossless_sizes` values."""
    is_strict = (sizes == other_sizes) & (sizes > 0)
    max_mse = np.where(is_strict, pixel_comparison.MAX_LOSSLESS_MSE, pixel_comparison.MAX_THUMBNAIL_MSE)
    return max_mse * pixel_comparison.THUMBNAIL_LENGTH


def _iter_leaves(
    thumbnails: NDArray[np.uint8], indices: NDArray[np.intp], seed: int
) -> Iterator[NDArray[np.intp]]:
    """Bisect `indices` along the direction between two random members, recursively, down to `_LEAF_SIZE`."""
    if len(indices) <= _LEAF_SIZE:
        yield indices
        return
    first, second = indices[np.argsort(uniform(indices.astype(np.uint64), seed, f"halve {len(indices)}"))[:2]]
    direction = thumbnails[first].astype(np.float64) - thumbnails[second]
    batches = np.split(indices, range(_BATCH_SIZE, len(indices), _BATCH_SIZE))
    projections = np.concatenate([thumbnails[batch] @ direction for batch in batches])
    for half in np.array_split(indices[np.argsort(projections, kind="stable")], 2):
        yield from _iter_leaves(thumbnails, half, seed)
