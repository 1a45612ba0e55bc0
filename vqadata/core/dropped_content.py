"""The questions and answers of dropped rows, for `view`.

They are stored in an optional file that no manifest lists, so digests do not depend on it, a directory
without it is complete, and no export includes it.
"""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from vqadata.core.schema import QUESTION_COLUMNS
from vqadata.errors import InputError

CONTENT_FILENAME = "dropped-content.parquet"
#: The columns that identify a row in both the dropped-row table and its content.
ROW_KEY_COLUMNS = ["question_id", "image_id", "split"]

# `answers` is omitted, because it would triple the file's size and the time to write it.
_CONTENT_COLUMNS = (
    *ROW_KEY_COLUMNS, "question", "answer", "question_type", "answer_type",
    "image_ids", "choices", "correct_choice",
)  # fmt: skip


def select_content(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Return the columns of `rows` that are kept after they are dropped."""
    names = [name for name in _CONTENT_COLUMNS if name in rows.collect_schema()]
    return rows.select(pl.col(name).cast(QUESTION_COLUMNS[name].dtype, strict=False) for name in names)


def collect_content(dropped: pl.DataFrame, tables: Sequence[pl.LazyFrame]) -> pl.DataFrame:
    """Return the last content in the non-empty `tables` for each row of `dropped` that has any."""
    content = pl.concat(tables, how="diagonal")
    keys = dropped.lazy().select(pl.col(ROW_KEY_COLUMNS).cast(pl.String))
    content = content.join(keys, on=ROW_KEY_COLUMNS, how="semi", nulls_equal=True, maintain_order="left")
    return content.unique(ROW_KEY_COLUMNS, keep="last", maintain_order=True).collect()


def write_content(dropped: pl.DataFrame, tables: Sequence[pl.LazyFrame], directory: Path) -> None:
    if tables and len(dropped):
        content = pl.concat(tables, how="diagonal").collect()
        content.write_parquet(directory / CONTENT_FILENAME, compression="lz4", statistics=False)


def scan_content(directory: Path) -> tuple[pl.LazyFrame, ...]:
    """Scan the content file, if any, through a descriptor that stays valid if `directory` is replaced."""
    if not (path := directory / CONTENT_FILENAME).exists():
        return ()
    try:
        with path.open("rb") as file:
            return (select_content(pl.scan_parquet(file)),)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path} is corrupt: {error}. Delete it; only `view` reads it.") from error
