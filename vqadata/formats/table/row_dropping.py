"""`--drop-invalid` for tables: conversion is repeated without the rows that each check rejects."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import polars as pl

from vqadata.core.digest import hash_rows
from vqadata.errors import InputError
from vqadata.formats.base import ReaderOutput, ReadOptions
from vqadata.formats.casting import cast_to_string
from vqadata.formats.column_aliases import match_headers
from vqadata.formats.complete import fill_ids_and_answers
from vqadata.formats.invalid_rows import DROP_HINT, InvalidRowsError
from vqadata.formats.limits import validate_limits
from vqadata.formats.parsers.column_selectors import add_selected_columns
from vqadata.formats.parsers.tabular import SourceTable

#: A temporary column with the index of each row's record, for formats in which a record has several rows.
RECORD_INDEX_COLUMN = "__record_index"


def convert_valid_rows(
    table: SourceTable, options: ReadOptions, convert: Callable[[SourceTable], ReaderOutput]
) -> ReaderOutput:
    """Return `convert(table)`. With `options.dropped`, invalid records are logged there and left out."""
    if options.dropped is None:
        try:
            return convert(table)
        except InvalidRowsError as error:
            raise InputError(f"{error} {DROP_HINT}") from error
    record_numbers = pl.int_range(1, table.rows.select(pl.len()).collect().item() + 1, eager=True)
    while True:
        try:
            return convert(table)
        except InvalidRowsError as error:
            indices = error.row_indices.unique().sort()
            is_invalid = pl.int_range(pl.len()).is_in(indices.cast(pl.Int64).implode())
            keys = _select_keys(table.rows.filter(is_invalid).collect(), options)
            for number, (question_id, image_id) in zip(record_numbers.gather(indices), keys, strict=True):
                location = f"{table.relative_name}, record {number}"
                options.dropped.add_row(question_id or location, error.reason, image_id)
            table = replace(table, rows=table.rows.filter(~is_invalid))
            record_numbers = record_numbers.to_frame().filter(~is_invalid).to_series()
            if not len(record_numbers):
                return ReaderOutput(table.source, headers=tuple(options.columns.values()))


def run_deferred_checks(questions: pl.DataFrame, source_name: str) -> None:
    """Run the row checks that otherwise follow reading, when the rows could no longer be dropped."""
    validate_limits(questions, source_name)
    rows = fill_ids_and_answers(questions, source_name, "train")
    key = pl.struct("question_id", "split")
    if rows.select(key.is_unique().all()).item():
        return
    # Keeping the first of several different rows would make the result depend on row order.
    rows = rows.select("question_id", "split", content=pl.Series(hash_rows(rows)))
    conditions = {
        "different rows have its question_id": pl.col("content").n_unique().over(key) > 1,
        "it repeats another row": ~key.is_first_distinct(),
    }
    for reason, is_invalid in conditions.items():
        if len(indices := rows.select(is_invalid).to_series().arg_true()):
            message = f"record {indices[0] + 1:,} has the duplicate id {rows['question_id'][indices[0]]!r}."
            raise InvalidRowsError(message, reason=reason, row_indices=indices)


def _select_keys(rows: pl.DataFrame, options: ReadOptions) -> list[tuple[str | None, str | None]]:
    """Return each row's question id and image id, where the source has readable ones."""
    with suppress(InputError):
        rows, _ = add_selected_columns(rows, options.columns)
    headers = match_headers(rows.columns, options.columns, "The table")

    def select_first(*names: str) -> list[str | None]:
        for name in filter(headers.__contains__, names):
            if not (column := rows[headers[name]]).dtype.is_nested() and column.dtype != pl.Binary:
                return [cell if cell and len(cell) < 1000 else None for cell in cast_to_string(column)]
        return [None] * len(rows)

    return list(zip(select_first("question_id"), select_first("image_id", "file_name"), strict=True))
