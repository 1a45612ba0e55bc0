"""A dataset's sizes and history, for its report."""

import re

import polars as pl

from vqadata.core.dataset import PYTHON_EDIT, Dataset
from vqadata.core.schema import IS_LABELLED
from vqadata.images.units import create_row_per_image
from vqadata.report.findings import HistoryEntry, SplitSize

_MAX_CLASSES = 30


def measure_split_sizes(data: Dataset) -> dict[str, SplitSize]:
    if not len(data):
        return {split: SplitSize(0, 0, images) for split, images in create_row_per_image(data).splits.items()}
    labelled = dict(data.questions.group_by("split").agg(IS_LABELLED.sum()).collect().iter_rows())
    images = dict(_list_split_images(data).unique().group_by("split").len().collect().iter_rows())
    return {
        split: SplitSize(rows, labelled[split], images.get(split, 0)) for split, rows in data.splits.items()
    }


def count_images(data: Dataset) -> int:
    images = _list_split_images(data) if len(data) else data.images
    return int(images.select(pl.col("image_id").n_unique()).collect().item())


def count_top_classes(data: Dataset) -> dict[str, int]:
    if "classes" not in data.image_columns:
        return {}
    classes = data.images.select(pl.col("classes").list.unique()).explode("classes").drop_nulls()
    counts = classes.group_by("classes").len().sort("len", "classes", descending=[True, False])
    return dict(counts.head(_MAX_CLASSES).collect().iter_rows())


def summarise_history(data: Dataset) -> list[HistoryEntry]:
    """Return the steps without options that could be paths, because reports are shared."""
    return [
        HistoryEntry(
            name=step.name,
            options={name: value for name, value in step.options.items() if _is_safe_to_show(value)},
            rows_in=step.rows_in,
            rows_out=step.rows_out,
            summary=step.summary,
            results=step.results,
        )
        for step in data.history
        if step.name != PYTHON_EDIT or step.results
    ]


def _is_safe_to_show(value: object) -> bool:
    return isinstance(value, int | float) or (
        isinstance(value, str) and bool(re.fullmatch(r"[\w -]+", value))
    )


def _list_split_images(data: Dataset) -> pl.LazyFrame:
    images = data.questions.select("split", "image_id")
    if "image_ids" in data.columns:
        images = pl.concat([images, data.questions.select("split", image_id="image_ids").explode("image_id")])
    return images.drop_nulls()
