"""Refuses to split data in which one image could go unnoticed under two ids."""

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.image_file import select_available_images
from vqadata.core.schema import SOURCE_IMAGE_ID, TEXT_LIST
from vqadata.errors import InputError, format_count, format_examples
from vqadata.images.units import describe_moved_images

# The loader keeps the source's id in this column when it has to identify images by their file names.
_SHARED_ID_COLUMN = "source_image_id"


def validate_image_identity(data: Dataset) -> None:
    """Raise `InputError` if the rows that share an image cannot be determined."""
    if message := describe_moved_images(data):
        raise InputError(message)
    if len(shared_ids := _find_ids_with_several_files(data)):
        raise InputError(
            f"The image id {format_examples(shared_ids, 3)} has several files. If they belong together, as "
            f"views of one subject do, pass --group {_SHARED_ID_COLUMN}. If they are unrelated, load the "
            "source with --column image_id=HEADER, where HEADER is its column of file names."
        )
    if image_count := _count_unmatched_images(data):
        raise InputError(
            f"{format_count(image_count, 'Visual Genome image')} may be COCO images under other ids. Pass "
            "Visual Genome's image_data.json, or the images with --images, so that they can be matched."
        )


def _find_ids_with_several_files(data: Dataset) -> pl.Series:
    """Only files of one source and split count, because each split may number its images from 0."""
    has_shared_ids = _SHARED_ID_COLUMN in data.columns and "file_name" in data.image_columns
    if not has_shared_ids or _SHARED_ID_COLUMN in data.metadata.groups:
        return pl.Series(dtype=pl.String)
    shared_id = pl.col(_SHARED_ID_COLUMN).cast(pl.String)
    split = pl.coalesce(pl.selectors.by_name("original_split", require_all=False), "split").alias("split")
    rows = data.questions.drop_nulls([_SHARED_ID_COLUMN, "image_id"])
    files = rows.group_by(shared_id, split, pl.selectors.by_name("source", require_all=False)).agg(
        file_count=pl.col("image_id").n_unique()
    )
    return files.filter(pl.col("file_count") > 1).select(shared_id.unique().sort()).collect().to_series()


def _count_unmatched_images(data: Dataset) -> int:
    if "collection" not in data.image_columns:
        return 0
    images, in_genome = data.images, pl.col("collection") == "visual_genome"
    if "aliases" not in data.image_columns:
        if not images.select(in_genome.any()).collect().item():
            return 0
        images = images.with_columns(aliases=pl.lit(None, TEXT_LIST))
    alias_id = pl.col("aliases").list.join(" ").str.extract(r"\bvisual_genome:(\d+)")
    images = images.with_columns(genome_id=pl.when(in_genome).then(SOURCE_IMAGE_ID).otherwise(alias_id))
    referenced = images.join(data.questions.select("image_id"), on="image_id", how="semi")
    if not referenced.select((pl.col("collection") == "coco").any()).collect().item():
        return 0
    # image_data.json gives every image a non-null `aliases`, even if the list is empty.
    listed_ids = images.filter(in_genome, pl.col("aliases").is_not_null()).select("genome_id")
    unlisted = referenced.drop_nulls("genome_id").join(listed_ids, on="genome_id", how="anti")
    available = select_available_images(data.images, data.metadata.roots)
    return int(unlisted.join(available, on="image_id", how="anti").select(pl.len()).collect().item())
