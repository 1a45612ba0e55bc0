"""Link the photos within one feature table, or between two. Every link is verified on the pixels."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.images.executor import Executor, map_pairs
from vqadata.images.near_duplicates.candidates import find_candidates
from vqadata.images.near_duplicates.features import (
    FEATURE_CACHE,
    FEATURE_SCHEMA,
    PhotoFeatures,
    disable_opencv_threads,
)
from vqadata.images.near_duplicates.verification import is_same_photo

# Increment the number whenever `is_same_photo` changes.
_VERDICT_CACHE = f"{FEATURE_CACHE}-verdicts-1"
# The most candidates that are verified for each photo.
_MAX_CANDIDATES_WITHIN, _MAX_CANDIDATES_BETWEEN = 6, 16


def cluster_photos(
    features: pl.DataFrame, clusters: pl.DataFrame, executor: Executor = "local"
) -> pl.DataFrame:
    """Return `clusters`, a table of `image_id, cluster`, after merging those that show the same photo.

    `features` is a result of `get_features`. In each round, every photo verifies its best remaining candidate
    in another cluster, so a group of n duplicates takes about n verifications.
    """
    labels = clusters["cluster"].rank("dense").cast(pl.Int64).to_numpy()
    photos = _select_photos(features.join(clusters.select("image_id").with_row_index("row"), on="image_id"))
    rows = photos["row"].to_numpy()
    candidates = find_candidates(photos["keypoints"]).select("first", "second").to_numpy()
    for _ in range(_MAX_CANDIDATES_WITHIN):
        candidate_labels = labels[rows[candidates]]
        candidates = candidates[candidate_labels[:, 0] != candidate_labels[:, 1]]
        if not len(candidates):
            break
        best = np.unique(np.unique(candidates, return_index=True)[1] // 2)
        links = candidates[best][_verify_pairs(photos, photos, candidates[best], executor)]
        labels = _merge_labels(labels, labels[rows[links]])
        candidates = np.delete(candidates, best, axis=0)
    return clusters.select("image_id", cluster=labels)


def match_photos(
    features: pl.DataFrame, other_features: pl.DataFrame, executor: Executor = "local"
) -> pl.DataFrame:
    """Return `sha256, other_sha256` for the contents of the two tables that show the same photo."""
    photos, other_photos = _select_photos(features), _select_photos(other_features)
    candidates = find_candidates(photos["keypoints"], other_photos["keypoints"])
    candidates = candidates.filter(pl.int_range(pl.len()).over("first") < _MAX_CANDIDATES_BETWEEN)
    pairs = candidates.select("first", "second").to_numpy()
    first, second = pairs[_verify_pairs(photos, other_photos, pairs, executor)].T
    return pl.DataFrame({"sha256": photos["sha256"][first], "other_sha256": other_photos["sha256"][second]})


def _select_photos(features: pl.DataFrame) -> pl.DataFrame:
    """Return one row per distinct photo, in an order that is independent of the ids."""
    return features.drop_nulls("keypoints").unique("sha256").sort("sha256")


@disable_opencv_threads()
def _verify_pairs(
    photos: pl.DataFrame, other_photos: pl.DataFrame, pairs: NDArray[np.int64], executor: Executor
) -> NDArray[np.bool_]:
    def load_pairs(indices: pl.Series) -> list[tuple[PhotoFeatures, PhotoFeatures]]:
        first, second = (
            [PhotoFeatures(*row) for row in table.select(*FEATURE_SCHEMA)[rows].iter_rows()]
            for table, rows in zip((photos, other_photos), pairs[indices.to_numpy()].T, strict=True)
        )
        return list(zip(first, second, strict=True))

    distances = map_pairs(
        _compute_distance, photos["sha256"][pairs[:, 0]], other_photos["sha256"][pairs[:, 1]], load_pairs,
        cache=_VERDICT_CACHE, executor=executor, description="Comparing photos",
    )  # fmt: skip
    return np.isfinite(distances)


def _compute_distance(first: PhotoFeatures, second: PhotoFeatures) -> float | None:
    return 0.0 if is_same_photo(first, second) else None


def _merge_labels(labels: NDArray[np.int64], links: NDArray[np.int64]) -> NDArray[np.int64]:
    """Relabel so that the two labels in each row of `links` become equal."""
    if not len(links):
        return labels
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    label_count = int(labels.max()) + 1
    graph = coo_array((np.ones(len(links), np.bool_), (links[:, 0], links[:, 1])), (label_count, label_count))
    return np.asarray(connected_components(graph, directed=False)[1][labels], np.int64)
