"""Appending generated questions to a dataset."""

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.formats.complete import completed
from vqadata.images.units import list_row_images

_QUESTION_KEY = ["image_id", "question"]


def exclude_existing_questions(data: Dataset, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.join(data.select(*_QUESTION_KEY), on=_QUESTION_KEY, how="anti", maintain_order="left")


def append_questions(data: Dataset, rows: pl.DataFrame) -> Dataset:
    """Append `rows`, deriving their ids and missing columns. Each row takes the group values of its image."""
    if groups := [name for name in data.metadata.groups if name not in rows.columns]:
        links = list_row_images(data)
        row_groups = data.select(*groups)[links["row"]].with_columns(links["image_id"])
        image_groups = row_groups.group_by("image_id").max()  # an empty value sorts first
        rows = rows.join(image_groups, on="image_id", how="left", maintain_order="left")
    return data.concat(completed(rows, "the new questions"))
