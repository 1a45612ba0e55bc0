"""Extraction of COCO and Visual Genome image ids from file names."""

from dataclasses import replace

import polars as pl

from vqadata.formats.base import ReaderOutput
from vqadata.formats.table.table_format import add_image_metadata


def extract_coco_id(name: pl.Expr) -> pl.Expr:
    """Return the id in `COCO_val2014_000000000042.jpg` or `val2017/000000000042.jpg`, or else null."""
    pattern = r"(?:COCO_[a-z]+20\d\d_|(?:train|val|test|unlabeled)2017/)0*(\d+)(?:\.jpg)?$"
    return name.cast(pl.String).str.extract(pattern)


def extract_visual_genome_id(name: pl.Expr) -> pl.Expr:
    """Return the id in `VG_100K/42.jpg` or `VG_100K_2/42.jpg`, or else null."""
    return name.cast(pl.String).str.extract(r"VG_100K(?:_2)?/(\d+)\.jpg$")


def resolve_image_collections(output: ReaderOutput) -> ReaderOutput:
    """Give images with COCO file names their COCO ids, so that they join other sources' metadata.

    Visual Genome ids overlap COCO ids, so its images keep their ids and get an alias.
    """
    rows = output.questions
    if rows is None or output.images is not None or "image_ids" in rows.columns:
        return output
    if not (columns := [name for name in ("file_name", "image_id") if name in rows.columns]):
        return output
    file_name = pl.coalesce(columns).cast(pl.String)
    source_id = pl.coalesce(reversed(columns)).cast(pl.String)
    coco_id = extract_coco_id(file_name)
    alias = "visual_genome:" + extract_visual_genome_id(file_name)
    metadata = rows.select(
        image_id=pl.coalesce(coco_id, source_id),
        collection=pl.when(coco_id.is_not_null()).then(pl.lit("coco")),
        aliases=pl.when(alias.is_not_null()).then(pl.concat_list(alias)),
    )
    metadata = metadata.select(column for column in metadata if column.null_count() < len(metadata))
    if metadata.width < 2:
        return output
    return add_image_metadata(replace(output, questions=rows.with_columns(metadata["image_id"])), metadata)
