"""Removing answers and custom columns from an export."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import polars as pl

from vqadata.core.dataset import PYTHON_EDIT, Dataset
from vqadata.core.schema import QUESTION_COLUMNS, TEXT_LIST
from vqadata.errors import InputError, format_unknown_name
from vqadata.formats.column_aliases import find_header
from vqadata.metrics.registry import METRICS
from vqadata.progress import logger
from vqadata.text.question_types import OTHER_QUESTION_TYPE, UNKNOWN_ANSWER_TYPE

# An allowlist, so that any new or unknown column is masked.
_ANSWER_INDEPENDENT_COLUMNS = (
    "question_id", "image_id", "image_ids", "question", "choices", "split", "rephrasing_of", "rotation_of",
    "original_question_id", "original_split", "coco_split", "file_name", "turn",
)  # fmt: skip
_ANSWER_COLUMNS = ("answers", "answer", "correct_choice")
_IMAGE_STORAGE_COLUMNS = ("root", "path", "bytes")


def resolve_columns(data: Dataset, names: Sequence[str]) -> list[str]:
    """Return the question or image columns that `names` match. An entry may be a comma-separated list."""
    image_columns = (name for name in data.image_columns if name not in _IMAGE_STORAGE_COLUMNS)
    available = list(dict.fromkeys([*data.columns, *image_columns, "file_name"]))
    columns = []
    for entry in names:
        for name in [entry] if entry in available else entry.split(","):
            if (column := find_header(name.strip(), available)) is None:
                raise InputError(format_unknown_name("column", name, available))
            columns.append(column)
    return list(dict.fromkeys(columns))


def join_image_columns(data: Dataset, columns: Sequence[str]) -> Dataset:
    """Join the `columns` that only the image table has onto the question table."""
    names = [name for name in columns if name not in data.columns and name in data.image_columns]
    selectors = list(map(pl.selectors.by_name, names))
    return data.join(data.images.select("image_id", *selectors), on="image_id") if selectors else data


def list_private_groups(data: Dataset) -> list[str]:
    """Return the group columns that contain the user's own ids, such as `patient_id`."""
    return [name for name in data.metadata.groups if name not in QUESTION_COLUMNS]


def list_user_columns(data: Dataset) -> list[str]:
    """Return the custom columns from the user's sources or Python edits, except groups, slices and labels."""
    is_edited = _contains_python_edit(msgspec.to_builtins(data.history))
    standard_columns = {
        *QUESTION_COLUMNS,
        *data.metadata.groups,
        *data.metadata.slices,
        *_list_evaluation_columns(data),
    }
    return [
        name
        for name in data.columns
        if name not in standard_columns and (is_edited or name in data.metadata.carried)
    ]


def _list_evaluation_columns(data: Dataset) -> list[str]:
    """Return the columns that a prompt or the dataset's metric reads."""
    columns = ["hint", *(["relevance"] if data.metadata.metric == "visdial" else [])]
    if data.metadata.metric and data.metadata.metric in METRICS:
        metric = METRICS[data.metadata.metric]
        columns += metric.required_columns
        columns += metric.select_rows(data).meta.root_names() if metric.select_rows else []
    return columns


def _contains_python_edit(history: Any) -> bool:
    """Return whether `history`, or a history nested in it, has a Python edit that may add a column."""
    if not isinstance(history, dict):
        return isinstance(history, list | tuple) and any(map(_contains_python_edit, history))
    if history.get("name") == PYTHON_EDIT:
        return bool(history["options"].get("method") != "drop")
    return _contains_python_edit(list(history.values()))


def drop_columns(data: Dataset, columns: Collection[str]) -> Dataset:
    return replace(data, questions=data.questions.drop(pl.selectors.by_name(*columns))) if columns else data


def mask_answers(data: Dataset, splits: Sequence[str], visible_columns: Sequence[str]) -> Dataset:
    """Clear the answers in `splits`, and each column that may derive from them but `visible_columns`."""
    if not splits:
        return data
    if answer_columns := [name for name in visible_columns if name in _ANSWER_COLUMNS]:
        raise InputError(f"--show cannot name {answer_columns[0]!r}, which --hide-answers withholds.")
    # A question type that is not part of the question, such as TDIUC's `absurd`, can reveal the answer.
    is_type_in_question = (
        pl.col("question").str.to_lowercase().str.contains(pl.col("question_type"), literal=True)
    )
    placeholders = {
        "answers": pl.lit([], TEXT_LIST),
        "answer_type": pl.lit(UNKNOWN_ANSWER_TYPE),
        "question_type": pl.when(is_type_in_question)
        .then("question_type")
        .otherwise(pl.lit(OTHER_QUESTION_TYPE)),
    }
    unmasked_columns = {*_ANSWER_INDEPENDENT_COLUMNS, *list_private_groups(data), *visible_columns}
    masked_columns = [name for name in data.columns if name not in unmasked_columns]
    if custom_columns := [name for name in masked_columns if name not in QUESTION_COLUMNS]:
        logger.info(
            f"These columns may derive from answers, and are null in {', '.join(splits)}: "
            f"{', '.join(custom_columns)}. --show NAME keeps one."
        )
    is_visible = ~pl.col("split").is_in(splits)
    return data.with_columns(
        *(
            pl.when(is_visible)
            .then(pl.selectors.by_name(name).as_expr())
            .otherwise(placeholders.get(name))
            .alias(name)
            for name in masked_columns
        )
    )
