"""The split that each image belongs to, for steps that sample images or generate questions about them."""

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import normalise_split_name, sort_split_names
from vqadata.errors import InputError, format_count, format_examples
from vqadata.images.units import cluster_images, ensure_duplicates_marked, list_row_images
from vqadata.progress import logger

#: Whether an image's object annotations are complete.
EXHAUSTIVE = pl.coalesce(pl.selectors.by_name("exhaustive", require_all=False), False).alias("exhaustive")


def select_images_with(
    data: Dataset,
    column: str,
    remedy: str,
    split: str | None,
    *extra_columns: pl.Expr,
    group_duplicates: bool = True,
) -> pl.DataFrame:
    """Return `image_id`, `column`, `extra_columns` and `split` for images whose list `column` is not empty.

    Raises InputError, ending in `remedy`, if `split` has no such image.
    """
    if column not in data.image_columns:
        raise InputError(f"The images have no {column}. {remedy}")
    images = (
        data.images.filter(pl.col(column).list.len() > 0)
        .select("image_id", column, *extra_columns)
        .join(resolve_image_splits(data, group_duplicates).lazy(), on="image_id", maintain_order="left")
        .filter(pl.col("split") == normalise_split_name(split) if split else True)
        .collect()
    )
    if not len(images):
        scope = f" in the split {split!r}" if split else ""
        raise InputError(f"No image{scope} has {column}. {remedy}")
    return images


def resolve_image_splits(data: Dataset, group_duplicates: bool = True) -> pl.DataFrame:
    """Return `image_id, split`: the earliest split of the image's questions, or else the image table's.

    With `group_duplicates`, an image without questions takes the split of its duplicates and aliases.
    """
    default_split = next(iter(data.splits)) if len(data.splits) == 1 else "train"
    table_split = pl.coalesce(pl.selectors.by_name("split", require_all=False), pl.lit(None, pl.String))
    images = data.images.select("image_id", table_split=table_split).collect()
    split_names = {default_split, *data.splits, *images["table_split"].drop_nulls().unique()}
    split_dtype = pl.Enum(sort_split_names(split_names))
    links = list_row_images(data)
    row_splits = data.select("split").to_series().cast(split_dtype)
    links = links.with_columns(question_split=row_splits.gather(links["row"]))
    question_splits = links.group_by("image_id").agg(pl.col("question_split").min())
    images = images.cast({"table_split": split_dtype})
    images = images.join(question_splits, "image_id", "left", maintain_order="left")
    candidates = [pl.col("question_split"), pl.col("table_split")]
    if group_duplicates and len(split_names) > 1:
        images = images.with_columns(cluster_images(ensure_duplicates_marked(data))["cluster"])
        candidates[1:] = [candidate.min().over("cluster") for candidate in candidates]
    if data.metadata.groups:
        images = _exclude_images_without_group(images, data)
    return images.select("image_id", split=pl.coalesce(candidates).cast(pl.String).fill_null(default_split))


def _exclude_images_without_group(images: pl.DataFrame, data: Dataset) -> pl.DataFrame:
    """Exclude images whose questions were all dropped: their group is unknown, so any split could leak."""
    was_dropped = pl.col("image_id").is_in(data.dropped["image_id"].implode())
    has_no_group = pl.col("question_split").is_null() & was_dropped
    if image_count := len(images.filter(has_no_group)):
        logger.warning(
            f"Excluded {format_count(image_count, 'image')} whose questions were all dropped, which leaves "
            f"{format_examples(data.metadata.groups)} unknown."
        )
    return images.filter(~has_no_group)
