"""Captions as the input of steps that generate questions."""

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import IS_LABELLED
from vqadata.steps._image_splits import select_images_with
from vqadata.steps.derive._new_rows import append_questions

_IS_CAPTION = pl.col("question").is_null() & IS_LABELLED


def collect_captions(data: Dataset, split: str | None) -> pl.DataFrame:
    """Return `image_id, split, caption`, from caption rows and from the image table."""
    sources = [data.questions.filter(_IS_CAPTION).select("image_id", captions="answers")]
    if "captions" in data.image_columns:
        sources.append(data.images.select("image_id", "captions"))
    captions = (
        pl.concat(sources).explode("captions").drop_nulls().unique().group_by("image_id").agg("captions")
    )
    remedy = "Pass a caption file, such as COCO's captions or a Karpathy split."
    images = select_images_with(data.with_image_columns(captions.collect()), "captions", remedy, split)
    return images.explode("captions").rename({"captions": "caption"}).sort("image_id", "caption")


def replace_captions(data: Dataset, rows: pl.DataFrame, split: str | None) -> Dataset:
    """Append `rows` and drop the caption rows of `split`, which need a different metric from questions."""
    data = append_questions(data, rows)
    is_replaced = _IS_CAPTION & data.in_split(split)
    if not data.select(is_replaced.any()).item():
        return data
    return data.drop(pl.when(is_replaced).then(pl.lit("a caption, not a question"))).with_metadata(
        metric=None
    )
