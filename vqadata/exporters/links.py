"""Columns that record which rows belong together, so that a split of the export does not leak."""

from dataclasses import replace

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import DUPLICATE_COLUMNS, ROW_REFERENCE_COLUMNS
from vqadata.exporters.column_filter import list_private_groups
from vqadata.exporters.pseudonyms import compute_group_pseudonyms
from vqadata.formats.column_aliases import is_group_column
from vqadata.formats.links import EACH_IMAGE_SUFFIX, GROUP_PREFIX
from vqadata.images.units import cluster_images

IMAGE_LINK_COLUMNS = (*DUPLICATE_COLUMNS, "made_from")


def mark_aliases_as_duplicates(data: Dataset) -> Dataset:
    """Record in `near_duplicate_of` the images that aliases link, since no format stores aliases."""
    if "aliases" not in data.image_columns:
        return data
    clusters = cluster_images(data)
    cluster = clusters.columns[1]
    clusters = clusters.filter(pl.len().over(cluster) > 1)
    labels = clusters.select("image_id", near_duplicate_of=pl.col("image_id").min().over(cluster))
    return data.with_image_columns(labels)


def add_link_columns(data: Dataset, *, is_table: bool, has_pseudonyms: bool) -> tuple[Dataset, list[str]]:
    """Add the columns that `restore_links` reads. Return the names of all columns that link rows.

    A format that is not a table has no group columns of its own, so it gets pseudonyms and not real ids.
    """
    columns = _select_image_links(data)
    for name in data.metadata.groups:
        if is_table and is_group_column(name):
            continue  # `load` recognises it
        is_private = name in list_private_groups(data) and not is_table and not has_pseudonyms
        values = compute_group_pseudonyms(data, name) if is_private else pl.selectors.by_name(name)
        columns[GROUP_PREFIX + name] = values
    references = [name for name in (*ROW_REFERENCE_COLUMNS, "pair_id") if name in data.columns]
    return replace(data, questions=data.questions.with_columns(**columns)), [*columns, *references]


def _select_image_links(data: Dataset) -> dict[str, pl.Expr]:
    columns = {}
    for name in (name for name in IMAGE_LINK_COLUMNS if name in data.image_columns):
        image_ids, labels = data.images.select("image_id", name).drop_nulls().collect()
        if not len(labels):
            continue
        columns[name] = pl.col("image_id").replace_strict(image_ids, labels, default=None)
        if "image_ids" in data.columns and name in DUPLICATE_COLUMNS:
            label = pl.element().replace_strict(image_ids, labels, default="")
            columns[name + EACH_IMAGE_SUFFIX] = pl.col("image_ids").list.eval(label)
    return columns
