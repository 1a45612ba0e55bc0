"""Split groups: rows that must stay together in splits, folds, confidence intervals and leakage checks."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, factorize
from vqadata.core.hashing import hash_text, uniform
from vqadata.core.schema import (
    DUPLICATE_COLUMNS,
    REQUIRED_COLUMNS,
    ROW_REFERENCE_COLUMNS,
    SOURCE_IMAGE_ID,
    get_group_key,
    make_empty_frame,
)
from vqadata.errors import format_count

# Complementary-pair links are ignored where they would chain more than this many rows into one group.
LARGE_CHAIN_FRACTION = 0.02
LARGE_CHAIN_ROWS = 100


@dataclass(frozen=True)
class SplitGroups:
    """Groups of rows that must not be separated. Group indices are independent of row order."""

    row_to_group: Codes
    #: A hash that identifies each group, in ascending order.
    keys: NDArray[np.uint64]

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def sizes(self) -> NDArray[np.intp]:
        return np.bincount(self.row_to_group, minlength=len(self))

    def select_rows(self, mask: NDArray[np.bool_]) -> SplitGroups:
        """Return the groups of the rows in `mask`. Links through unselected rows still apply."""
        return _build_groups(self.keys, self.row_to_group[mask])

    def shuffle_groups(self, seed: int, purpose: str) -> Codes:
        """Return the group indices in a random order that `seed` and `purpose` determine."""
        return np.argsort(uniform(self.keys, seed, purpose), kind="stable")

    def assign_folds(self, count: int = 5, seed: int = 0) -> Codes:
        """Return each row's cross-validation fold. The `count` folds get equal numbers of whole groups."""
        group_to_fold = np.empty(len(self), np.intp)
        group_to_fold[self.shuffle_groups(seed, "folds")] = np.arange(len(self)) % count
        return group_to_fold[self.row_to_group]


def units(data: Dataset, *, by_image: bool = True, by_pair: bool = True) -> SplitGroups:
    """Group the rows that share an image, an original question, or the value of a group column.

    Args:
        by_image: Group by image, including its duplicates, aliases and masked versions. Pass False for
            splits that share images by design.
        by_pair: Also group complementary pairs, except where they chain much of the data into one group.
    """
    data = ensure_duplicates_marked(data) if by_image else data
    row_key = "question " + pl.col("question_id")
    codes, keys = factorize(
        data.select(pl.coalesce("image_id", row_key) if by_image else row_key).to_series()
    )
    groups = _build_groups(hash_text(keys), codes)
    groups = _merge_groups(groups, [*_iter_row_links(data), *(_iter_image_links(data) if by_image else ())])
    if not by_pair or "pair_id" not in data.columns:
        return groups
    pair_links = _build_links(data, pl.col("pair_id"))
    chains = _merge_groups(groups, [pair_links])
    groups_per_chain = np.bincount(chains.row_to_group, weights=1 / groups.sizes[groups.row_to_group])
    is_large = chains.sizes > min(len(data) / 3, max(LARGE_CHAIN_FRACTION * len(data), LARGE_CHAIN_ROWS))
    is_unlinked = (is_large & (groups_per_chain > 2.5))[chains.row_to_group]
    if not is_unlinked.any():
        return chains
    return _merge_groups(groups, [pair_links.filter(~is_unlinked[pair_links["row"].to_numpy()])])


def list_link_tables(data: Dataset) -> list[pl.DataFrame]:
    """Return the `row, link` tables behind `units`. Rows with an equal `link` in one table are linked."""
    columns = [name for name in ("image_id", "pair_id") if name in data.columns]
    direct_links = (_build_links(data, pl.col(name)) for name in columns)
    return [*direct_links, *_iter_row_links(data), *_iter_image_links(data)]


def get_duplicate_columns(data: Dataset) -> tuple[str, ...]:
    """Return the names of the image table's columns that link duplicates in this run."""
    return ("copy_of",) if data.metadata.exact_copies else DUPLICATE_COLUMNS


def ensure_duplicates_marked(data: Dataset) -> Dataset:
    """Add the duplicate columns that the image table lacks, if its files, bytes or checksums allow it."""
    columns = set(data.image_columns)
    has_pixels = bool(data.metadata.roots) or "bytes" in columns
    has_new_checksums = "sha256" in columns and "copy_of" not in columns
    if columns.issuperset(get_duplicate_columns(data)) or not (has_pixels or has_new_checksums):
        return data
    from vqadata.images.duplicates.detection import detect_duplicates  # imports Pillow

    return detect_duplicates(data)


def skip_duplicate_detection(data: Dataset) -> Dataset:
    """Add any absent duplicate column as null, so that grouping uses the known links and reads no image."""
    absent = (pl.lit(None, pl.String).alias(n) for n in DUPLICATE_COLUMNS if n not in data.image_columns)
    return replace(data, images=data.images.with_columns(absent))


def describe_moved_images(data: Dataset) -> str | None:
    """Return a message if image files are gone and the image table has no other evidence of duplicates."""
    columns = set(data.image_columns)
    has_copies = bool({"copy_of", "sha256"} & columns)
    has_evidence = has_copies and (data.metadata.exact_copies or "near_duplicate_of" in columns)
    if not data.metadata.roots or has_evidence or {"root", "path"} - columns:
        return None
    files = data.images.select("image_id", pl.col("root").replace(data.metadata.roots), "path").drop_nulls()
    if len(data):
        files = files.join(list_row_images(data).lazy(), on="image_id", how="semi")
    missing_paths = []
    for (root,), images in files.collect().group_by("root"):
        if not Path(root).is_file():  # an archive's members cannot move
            paths = f"{root}/" + images["path"]
            missing_paths += [path for path in paths if not os.path.exists(path)]  # noqa: PTH110 (faster)
    if not missing_paths:
        return None
    remedy = "drop those rows with `vqadata enrich images --drop`"
    if has_copies:
        remedy = "pass --exact-copies to use only the copies that are already recorded"
    return (
        f"Cannot detect duplicate images under other ids: {format_count(len(missing_paths), 'image file')} "
        f"no longer exist{'s' * (len(missing_paths) == 1)}, such as {min(missing_paths)}. Pass --images with "
        f"the new location, or {remedy}."
    )


def list_row_images(data: Dataset) -> pl.DataFrame:
    """Return `row, image_id` for every image of every row, where `row` is the row index."""
    links = _build_links(data, pl.col("image_id"))
    if "image_ids" in data.columns:
        links = pl.concat([links, _build_links(data, pl.col("image_ids"))]).unique(maintain_order=True)
    return links.rename({"link": "image_id"})


def list_row_images_with_sources(data: Dataset) -> pl.DataFrame:
    """Return `list_row_images(data)`, followed by the source image (`made_from`) of each masked image."""
    links = list_row_images(data)
    if "made_from" not in data.image_columns:
        return links
    sources = links.join(data.images.select("image_id", "made_from").drop_nulls().collect(), on="image_id")
    return pl.concat([links, sources.select("row", image_id="made_from")])


def cluster_images(data: Dataset) -> pl.DataFrame:
    """Return `image_id, cluster` in image table order. Duplicates and aliases share a cluster index."""
    keys = ["id " + pl.col("image_id")]
    keys += ["id " + pl.col(name) for name in get_duplicate_columns(data) if name in data.image_columns]
    if "aliases" in data.image_columns:
        keys.append(pl.col("aliases").fill_null([]))
        if "collection" in data.image_columns:
            keys.append(pl.col("collection") + ":" + SOURCE_IMAGE_ID)
    images = data.images.select("image_id", link=pl.concat_list(keys)).with_row_index("row").collect()
    singletons = SplitGroups(
        row_to_group=np.arange(len(images)), keys=np.arange(len(images), dtype=np.uint64)
    )
    clusters = _merge_groups(singletons, [images.select("row", "link").explode("link").drop_nulls()])
    return images.select("image_id", cluster=clusters.row_to_group)


def get_row_image_clusters(data: Dataset) -> Codes:
    """Return the cluster index of each row's first image. A row without an image gets a unique index.

    Only copies share a cluster, because a crop or mirror image can change an answer.
    """
    clusters = cluster_images(ensure_duplicates_marked(data.with_metadata(exact_copies=True)))
    rows = data.select("image_id").join(clusters, on="image_id", how="left", maintain_order="left")
    cluster = pl.col("cluster").fill_null(len(clusters) + pl.int_range(pl.len()))
    return rows.select(cluster).to_series().to_numpy()


def create_row_per_image(data: Dataset) -> Dataset:
    """Return a dataset with one unlabelled row per image, so that row-based code accepts an image pool."""
    split = pl.coalesce(pl.selectors.by_name("split", require_all=False), pl.lit("train"))
    rows = data.images.select("image_id", question_id="image_id", split=split)
    rows = pl.concat([make_empty_frame(REQUIRED_COLUMNS).lazy(), rows], how="diagonal")
    return Dataset(rows, data.images, metadata=data.metadata).with_metadata(groups=())


def _build_links(data: Dataset, key: pl.Expr) -> pl.DataFrame:
    """Return `row, link` for each non-null value of `key`. Rows with an equal `link` are in one group."""
    links = data.select(link=key).with_row_index("row")
    return (links.explode("link") if links["link"].dtype == pl.List else links).drop_nulls()


def _iter_row_links(data: Dataset) -> Iterator[pl.DataFrame]:
    if references := [name for name in ROW_REFERENCE_COLUMNS if name in data.columns]:
        yield _build_links(data, pl.concat_list("question_id", *references))
    data.validate_columns(*data.metadata.groups)
    for column in data.metadata.groups:
        yield _build_links(data, get_group_key(column))


def _iter_image_links(data: Dataset) -> Iterator[pl.DataFrame]:
    link_columns = {"aliases", "made_from", *DUPLICATE_COLUMNS}
    if "image_ids" not in data.columns and link_columns.isdisjoint(data.image_columns):
        return
    row_images = list_row_images_with_sources(data)
    # Cluster the images first: two ids may be connected only through an image that has no questions.
    yield row_images.join(cluster_images(data), on="image_id").select("row", link="cluster")
    if "made_from" in data.image_columns:  # an export may contain masked images without their source
        yield row_images.rename({"image_id": "link"})


def _merge_groups(groups: SplitGroups, link_tables: list[pl.DataFrame]) -> SplitGroups:
    """Return the connected components of `groups` under the links, each with its members' smallest key."""
    if not any(map(len, link_tables)):
        return groups
    edges = pl.concat(
        links.with_columns(source=pl.Series(groups.row_to_group[links["row"].to_numpy()])).select(
            "source", target=pl.col("source").min().over("link")
        )
        for links in link_tables
    ).filter(pl.col("source") != pl.col("target"))
    if not len(edges):
        return groups
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    endpoints = (edges["source"].to_numpy(), edges["target"].to_numpy())
    graph = coo_array((np.ones(len(edges), np.bool_), endpoints), shape=(len(groups), len(groups)))
    component_count, group_to_component = connected_components(graph, directed=False)
    keys = np.full(component_count, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(keys, group_to_component, groups.keys)
    return _build_groups(keys, group_to_component[groups.row_to_group].astype(np.intp))


def _build_groups(keys: NDArray[np.uint64], row_to_key: Codes) -> SplitGroups:
    """Drop the unused `keys`, and number the rest in ascending order."""
    used = np.flatnonzero(np.bincount(row_to_key, minlength=len(keys)))
    used = used[np.argsort(keys[used], kind="stable")]
    key_to_group = np.empty(len(keys), np.intp)
    key_to_group[used] = np.arange(len(used))
    return SplitGroups(row_to_group=key_to_group[row_to_key], keys=keys[used])
