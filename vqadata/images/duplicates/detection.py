"""Find images that are stored under several ids, including resized and recompressed versions.

Files with equal bytes are duplicates. For the rest, a 64-bit perceptual hash selects candidates, thumbnails
pair them, and a pixel comparison decides each pair. Every stage is cached. `near_duplicates` then adds the
cropped and edited photos.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset
from vqadata.core.image_file import ImageFile, select_available_images
from vqadata.images.cache import ResultCache
from vqadata.images.duplicates import pixel_comparison
from vqadata.images.duplicates.candidate_pairs import find_candidate_pairs
from vqadata.images.duplicates.fingerprint import get_fingerprints
from vqadata.images.duplicates.hash_search import find_hash_matches
from vqadata.images.executor import Executor, map_pairs, map_pictures
from vqadata.progress import report_progress

# Each candidate is compared with `_COMPARISON_BUDGET / candidate count` neighbours, within these bounds.
_MIN_NEIGHBOURS, _MAX_NEIGHBOURS, _COMPARISON_BUDGET = 2, 16, 4000
# Increment the number in a cache name whenever that stage's output changes.
_THUMBNAIL_CACHE, _DISTANCE_CACHE, _CLUSTER_CACHE = "thumbnails-1", "verdicts-2", "clusters-2"


def detect_duplicates(data: Dataset) -> Dataset:
    """Add the duplicate columns that the image table lacks, from the available images and any `sha256`."""
    if "copy_of" in data.image_columns:
        links = _add_near_duplicates(data, data.images.select("image_id", "copy_of").collect(), "local")
        return data.with_image_columns(links) if "near_duplicate_of" in links.columns else data
    fingerprints = _add_unavailable_images(get_fingerprints(data), {"": data})
    return data.with_image_columns(find_duplicates_within(data, fingerprints)) if len(fingerprints) else data


def find_duplicates_within(
    data: Dataset, fingerprints: pl.DataFrame, executor: Executor = "local"
) -> pl.DataFrame:
    """Return `image_id, copy_of, near_duplicate_of` for the images in `fingerprints`.

    `near_duplicate_of` is omitted if the run is restricted to exact copies, or no image is available.
    """
    copies = _select_smallest_ids(_cluster_duplicates(data, fingerprints, executor), "copy_of")
    return _add_near_duplicates(data, copies, executor)


def _add_near_duplicates(data: Dataset, copies: pl.DataFrame, executor: Executor) -> pl.DataFrame:
    """Add `near_duplicate_of` to `copies`. Its clusters are unions of those of `copy_of`."""
    if data.metadata.exact_copies or next(data.pictures(), None) is None:
        return copies
    from vqadata.images.near_duplicates.features import get_features  # imports OpenCV
    from vqadata.images.near_duplicates.matching import cluster_photos

    clusters = copies.select("image_id", cluster=pl.coalesce("copy_of", "image_id"))
    clusters = cluster_photos(get_features(data, executor=executor), clusters, executor)
    return copies.with_columns(_select_smallest_ids(clusters, "near_duplicate_of")["near_duplicate_of"])


def _select_smallest_ids(clusters: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return `image_id` and, as `name`, the smallest id in its `cluster`, or null if it is alone there."""
    smallest_id = pl.when(pl.len().over("cluster") > 1).then(pl.col("image_id").min().over("cluster"))
    return clusters.select("image_id", smallest_id.alias(name))


def find_copy_pairs(data: Dataset, other: Dataset, executor: Executor = "local") -> pl.DataFrame:
    """Return `image_id, other_image_id, identical` for every pair of copies between `data` and `other`."""
    datasets = {"a": data, "b": other}  # keyed by an id prefix, because their ids may collide
    tables = [
        select_available_images(dataset.images, dataset.metadata.roots).with_columns(
            image_id=prefix + pl.col("image_id")
        )
        for prefix, dataset in datasets.items()
    ]
    roots = {path: path for dataset in datasets.values() for path in dataset.metadata.roots.values()}
    combined = Dataset(data.questions.clear(), pl.concat(tables)).with_metadata(roots=roots)
    fingerprints = _add_unavailable_images(get_fingerprints(combined, executor=executor), datasets)
    clusters = _cluster_duplicates(combined, fingerprints, executor)
    image_id = pl.col("image_id")
    images, other_images = (
        clusters.filter(image_id.str.starts_with(prefix)).with_columns(image_id.str.slice(1))
        for prefix in datasets
    )
    return images.join(other_images, on="cluster").select(
        "image_id", other_image_id="image_id_right", identical=pl.col("sha256") == pl.col("sha256_right")
    )


def _add_unavailable_images(fingerprints: pl.DataFrame, datasets: dict[str, Dataset]) -> pl.DataFrame:
    """Append the unavailable images of `datasets`, keyed by id prefix, with their recorded `sha256`."""
    checksums = [
        dataset.images.select("sha256", image_id=prefix + pl.col("image_id")).collect()
        for prefix, dataset in datasets.items()
        if "sha256" in dataset.image_columns
    ]
    if not checksums:
        return fingerprints
    fingerprints = fingerprints.drop_nulls("sha256")
    unavailable = (
        table.join(fingerprints, on="image_id", how="anti", maintain_order="left")
        .cast(pl.String)
        .with_columns(problem=pl.lit("missing"))
        for table in checksums
    )
    return pl.concat([fingerprints, *unavailable], how="diagonal")


def _cluster_duplicates(data: Dataset, fingerprints: pl.DataFrame, executor: Executor) -> pl.DataFrame:
    """Return `image_id, sha256, cluster`. Corrupt files match only equal bytes; empty files are omitted."""
    non_empty = fingerprints.filter(pl.col("sha256") != hashlib.sha256().hexdigest())
    contents = non_empty.filter(pl.col("problem").is_null()).unique("sha256")
    # Sort by descending quality, because the first image of a cluster becomes its representative.
    contents = contents.sort(
        -pl.col("width").cast(pl.Int64) * pl.col("height"), pl.col("format") == "JPEG", "sha256"
    )
    cache_key = pl.Series(
        "contents", [hashlib.sha256(contents["sha256"].str.join().item().encode()).digest()]
    )
    with ResultCache(_CLUSTER_CACHE, "contents") as cache:
        if not len(entry := cache.get(cache_key)):
            representatives = _find_representatives(data, contents, executor)
            duplicates = np.flatnonzero(representatives != np.arange(len(contents)))
            entry = pl.select(
                cache_key,
                duplicate=pl.Series(duplicates).implode(),
                representative=pl.Series(representatives[duplicates]).implode(),
            )
            cache.add(entry)
    old, new = (contents["sha256"].gather(entry[name][0]) for name in ("duplicate", "representative"))
    return non_empty.select("image_id", "sha256", cluster=pl.col("sha256").replace(old, new))


def _find_representatives(data: Dataset, contents: pl.DataFrame, executor: Executor) -> NDArray[np.intp]:
    """Return, for each row of `contents`, the index of the first row in its cluster of copies."""
    with report_progress("Matching hashes"):
        hash_matches = find_hash_matches(contents["phash"].to_numpy())
    representatives = np.arange(len(contents))
    candidates = contents.with_row_index().filter(hash_matches >= 0)
    if not len(candidates):
        return representatives
    thumbnails = map_pictures(
        pixel_comparison.compute_thumbnails, data, image_ids=candidates["image_id"], cache=_THUMBNAIL_CACHE,
        executor=executor, description="Computing thumbnails",
    ).filter(pl.col("problem").is_null())  # fmt: skip
    if not len(thumbnails):
        return representatives
    thumbnails = thumbnails.filter(~pixel_comparison.is_blank(thumbnails["thumbnail"].to_numpy()))
    candidates = candidates.join(thumbnails.drop("sha256", "problem"), on="image_id", maintain_order="left")
    neighbour_count = min(
        _MAX_NEIGHBOURS, max(_MIN_NEIGHBOURS, _COMPARISON_BUDGET // max(1, len(candidates)))
    )
    lossless_size = pl.col("lossless") * (pl.col("width").cast(pl.Int64) * 2**31 + pl.col("height"))
    # Many duplicates of one image can first form several clusters, so repeat on the representatives.
    while len(candidates) > 1:
        indices = candidates["index"].to_numpy().astype(np.intp)
        with_match = np.flatnonzero(np.isin(hash_matches[indices], indices))
        pairs = find_candidate_pairs(
            candidates["thumbnail"].to_numpy(),
            lossless_sizes=candidates.select(lossless_size).to_series().to_numpy(),
            hash_pairs=np.c_[with_match, indices.searchsorted(hash_matches[indices[with_match]])],
            neighbour_count=neighbour_count,
        )
        distances = _get_pair_distances(data, candidates, pairs, executor)
        # An image joins only its closest higher-quality duplicate, so a blurred one cannot link two others.
        confirmed = pairs[np.argsort(distances, kind="stable")[: np.isfinite(distances).sum()]]
        duplicates, closest_pairs = np.unique(confirmed[:, 1], return_index=True)
        representatives[indices[duplicates]] = indices[confirmed[closest_pairs, 0]]
        candidates = candidates[np.setdiff1d(confirmed[:, 0], duplicates)]
    while not np.array_equal(representatives, representatives[representatives]):
        representatives = representatives[representatives]
    return representatives


def _get_pair_distances(
    data: Dataset, candidates: pl.DataFrame, pairs: NDArray[np.intp], executor: Executor
) -> NDArray[np.float64]:
    """Return the cached or computed distance of each pair of `candidates`; NaN if they are not duplicates."""
    first, second = (candidates.select("image_id", "sha256")[indices] for indices in pairs.T)

    def load_pairs(indices: pl.Series) -> Iterator[tuple[ImageFile, ImageFile]]:
        first_ids, second_ids = first["image_id"][indices], second["image_id"][indices]
        files = {file.image_id: file for file in data.pictures([*first_ids, *second_ids])}
        return ((files[a], files[b]) for a, b in zip(first_ids, second_ids, strict=True))

    return map_pairs(
        _compare_files, first["sha256"], second["sha256"], load_pairs, cache=_DISTANCE_CACHE,
        executor=executor, description="Comparing pixels",
    )  # fmt: skip


def _compare_files(first: ImageFile, second: ImageFile) -> float | None:
    return pixel_comparison.compute_duplicate_distance(first.read(), second.read())
