"""An index of one dataset's images, in which another dataset's copies and near-duplicates are looked up."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.digest import compute_table_digest
from vqadata.core.image_file import select_available_images
from vqadata.images.cache import ResultCache, get_cache_root
from vqadata.images.duplicates.detection import find_copy_pairs
from vqadata.images.executor import Executor, map_pictures
from vqadata.images.near_duplicates.features import FEATURE_CACHE, FEATURE_SCHEMA, get_features
from vqadata.images.near_duplicates.matching import match_photos
from vqadata.storage.atomic import write_state_file

_FILE_CACHE = "graphics-1"
# The number of query images whose features are in memory at once.
_QUERY_BATCH_SIZE = 100_000
_DIGEST_SCHEMA = pl.Schema({"image_id": pl.String, "sha256": pl.String})


@dataclass(frozen=True)
class ImageIndex:
    """The features of a dataset's images. They are cached by content, so the files are needed only once."""

    #: The indexed dataset. Its image table has the `sha256`, and any cached `bytes`, of unavailable files.
    data: Dataset
    #: `image_id, sha256` and `FEATURE_SCHEMA`, for each image that is decodable now or was when indexed.
    features: pl.DataFrame
    #: The images for which at most identical files can be found, because their pixels are unknown.
    missing_ids: pl.Series

    @classmethod
    def from_dataset(cls, data: Dataset, *, persist: bool = False, executor: Executor = "local") -> Self:
        """Index the available images of `data`, and take the others from the cache.

        Args:
            persist: Prepare for a run in which the files are unavailable: cache each image's digest, and the
                files of graphics, which are compared at full size.
        """
        features = get_features(data, executor=executor).filter(pl.col("problem").is_null()).drop("problem")
        known = _read_known_digests(data).join(features, on="image_id", how="anti")
        if persist and len(features):
            graphic_ids = features.filter(pl.col("keypoints").is_null())["image_id"]
            map_pictures(_copy_files, data, image_ids=graphic_ids, cache=_FILE_CACHE, executor=executor)
            with write_state_file(_get_digest_path(data)) as path:
                pl.concat([features.select(*_DIGEST_SCHEMA), known]).write_ipc(path)
        cached = _read_cached(FEATURE_CACHE, known, FEATURE_SCHEMA).drop_nulls("keypoints")
        files = _read_cached(_FILE_CACHE, known, pl.Schema({"bytes": pl.Binary})).drop_nulls("bytes")
        features = pl.concat([features, cached, files.drop("bytes")], how="diagonal")
        image_ids = data.images.select("image_id").collect()
        missing_ids = image_ids.join(features, on="image_id", how="anti", maintain_order="left").to_series()
        return cls(_attach_cached_files(data, known, files), features, missing_ids)

    def match(self, data: Dataset, executor: Executor = "local") -> pl.DataFrame:
        """Return `image_id, other_image_id, identical` for each image of `data` and each match in the index.

        `identical` means equal bytes. If `data` is restricted to exact copies, graphics are matched as usual,
        but photos only while the indexed files are available.
        """
        pairs = [find_copy_pairs(data, self.data, executor)]
        image_ids = select_available_images(data.images, data.metadata.roots).select("image_id").collect()
        if not data.metadata.exact_copies and self.features["keypoints"].count():
            indexed = self.features.select(other_image_id="image_id", other_sha256="sha256")
            for batch in image_ids.iter_slices(_QUERY_BATCH_SIZE):
                features = get_features(data, batch["image_id"], executor)
                matches = match_photos(features, self.features, executor).join(indexed, on="other_sha256")
                matches = matches.join(features.select(*_DIGEST_SCHEMA), on="sha256")
                is_identical = pl.col("sha256") == pl.col("other_sha256")
                pairs.append(matches.select("image_id", "other_image_id", identical=is_identical))
        return pl.concat(pairs).unique().sort("image_id", "other_image_id")


def _copy_files(contents: Sequence[bytes]) -> pl.DataFrame:
    return pl.DataFrame({"bytes": contents})


def _get_digest_path(data: Dataset) -> Path:
    """Return a cache path that depends on the input files and image ids, and not on the images' location.

    Ids such as 1.jpg recur in many datasets, so the questions identify one that has no input files.
    """
    image_ids = data.images.select(pl.col("image_id").sort().str.join("\0")).collect().item()
    inputs = sorted(file.sha256 for file in data.metadata.inputs) or [compute_table_digest(data.questions)]
    key = "\0".join([*inputs, image_ids])
    return get_cache_root() / f"index-{hashlib.sha256(key.encode()).hexdigest()}.arrow"


def _read_known_digests(data: Dataset) -> pl.DataFrame:
    """Return `image_id, sha256` from the image table or else from a persisted index."""
    tables = [_DIGEST_SCHEMA.to_frame()]
    if "sha256" in data.image_columns:
        tables.append(data.images.select(*_DIGEST_SCHEMA).cast(pl.String).drop_nulls().collect())
    if (path := _get_digest_path(data)).exists():
        tables.append(pl.read_ipc(path.read_bytes()))
    return pl.concat(tables).unique("image_id", keep="first")


def _read_cached(cache_name: str, digests: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Return the rows of `digests` that are in the cache, with the columns of `schema`."""
    keys = digests["sha256"].str.decode("hex", strict=False)
    rows = pl.concat([ResultCache(cache_name, "sha256").get(keys), schema.to_frame()], how="diagonal")
    return digests.join(rows.select(pl.col("sha256").bin.encode("hex"), *schema), on="sha256")


def _attach_cached_files(data: Dataset, digests: pl.DataFrame, files: pl.DataFrame) -> Dataset:
    if not len(digests):
        return data
    dtypes = {"sha256": pl.String, "bytes": pl.Binary}
    images = data.images.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in dtypes.items() if name not in data.image_columns
    )
    cached = digests.join(files.drop("sha256"), on="image_id", how="left")
    return replace(data, images=images.update(cached.lazy(), on="image_id"))
