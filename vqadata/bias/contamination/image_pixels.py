"""Matching the images of one dataset with those of several others by content and as near-duplicates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.image_file import select_available_images
from vqadata.core.schema import TEXT
from vqadata.images.executor import Executor

if TYPE_CHECKING:
    from vqadata.images.index import ImageIndex

_PAIR_SCHEMA = pl.Schema({"image_id": TEXT, "other_image_id": TEXT, "identical": pl.Boolean()})
_NO_IDS = pl.Series("image_id", [], TEXT)


class PixelMatches(NamedTuple):
    #: `image_id, other_image_id, identical`.
    pairs: pl.DataFrame = _PAIR_SCHEMA.to_frame()
    #: The images of each dataset whose pixels were compared.
    compared_ids: pl.Series = _NO_IDS
    other_compared_ids: pl.Series = _NO_IDS


def match_benchmark_pixels(
    data: Dataset, benchmarks: Sequence[Dataset], *, persist: bool = False, executor: Executor = "local"
) -> list[PixelMatches]:
    """Index `benchmarks`, and search all of them in one pass over the images of `data`."""
    can_match = _has_files(data) or "sha256" in data.image_columns
    if not can_match and not (persist and any(map(_has_files, benchmarks))):
        return [PixelMatches()] * len(benchmarks)
    from vqadata.images.index import ImageIndex  # imports OpenCV

    indices = [ImageIndex.from_dataset(each, persist=persist, executor=executor) for each in benchmarks]
    if not can_match or not any(
        len(each.features) or "sha256" in each.data.image_columns for each in indices
    ):
        return [PixelMatches(other_compared_ids=index.features["image_id"]) for index in indices]
    pairs = _concat_indices(indices).match(data, executor)
    compared_ids, other_id = _list_decodable_ids(data, executor), pl.col("other_image_id").str
    return [
        PixelMatches(
            pairs.filter(other_id.starts_with(f"{number}:")).with_columns(
                other_id.strip_prefix(f"{number}:")
            ),
            compared_ids,
            # Copies are compared on the files, so cached features do not suffice for them.
            _list_decodable_ids(index.data, executor)
            if data.metadata.exact_copies
            else index.features["image_id"],
        )
        for number, index in enumerate(indices)
    ]


def match_pixels(data: Dataset, other: Dataset) -> PixelMatches:
    """Match two datasets, of which either may be a large training set: the smaller one is indexed."""
    image_count, other_count = (each.images.select(pl.len()).collect().item() for each in (data, other))
    if other_count <= image_count:
        return match_benchmark_pixels(data, [other])[0]
    (matches,) = match_benchmark_pixels(other.with_metadata(exact_copies=data.metadata.exact_copies), [data])
    pairs = matches.pairs.select(image_id="other_image_id", other_image_id="image_id", identical="identical")
    return PixelMatches(pairs, matches.other_compared_ids, matches.compared_ids)


def _has_files(data: Dataset) -> bool:
    return next(data.pictures(), None) is not None


def _list_decodable_ids(data: Dataset, executor: Executor) -> pl.Series:
    from vqadata.images.duplicates.fingerprint import get_fingerprints

    return get_fingerprints(data, executor=executor).filter(pl.col("problem").is_null())["image_id"]


def _concat_indices(indices: Sequence[ImageIndex]) -> ImageIndex:
    """Return one index, in which each image id has the prefix `N:` for its position in `indices`."""
    images, features = [], []
    roots: dict[str, str] = {}
    for number, index in enumerate(indices):
        data, image_id = index.data, f"{number}:" + pl.col("image_id")
        digests = data.images.select(pl.selectors.by_name("image_id", "sha256", require_all=False))
        files = select_available_images(data.images, data.metadata.roots)
        table = files.join(digests, on="image_id", how="full", coalesce=True, maintain_order="left_right")
        images.append(table.with_columns(image_id=image_id))
        features.append(index.features.with_columns(image_id=image_id))
        roots |= {path: path for path in data.metadata.roots.values()}
    combined = Dataset(indices[0].data.questions.clear(), pl.concat(images, how="diagonal_relaxed"))
    return replace(
        indices[0], data=combined.with_metadata(roots=roots), features=pl.concat(features, how="diagonal")
    )
