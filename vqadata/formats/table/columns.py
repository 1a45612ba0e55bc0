"""Conversion of a generic table's columns to the canonical names and list types."""

import re
from collections.abc import Mapping

import polars as pl

from vqadata.core.schema import QUESTION_COLUMNS, TEXT_LIST
from vqadata.formats.casting import cast_to_string, infer_lossless_dtype, nullify_empty_strings
from vqadata.formats.column_aliases import find_numbered_columns, is_group_column, normalise_header
from vqadata.formats.parsers.list_cells import LIST_START_PATTERN, parse_list_cells
from vqadata.formats.table.validation import reject_delimited_lists

_LIST_COLUMNS = [name for name, column in QUESTION_COLUMNS.items() if column.dtype == TEXT_LIST]


def map_columns(rows: pl.DataFrame, headers: Mapping[str, str], is_untyped: bool) -> pl.DataFrame:
    """Rename columns to the keys of `headers`, and merge numbered columns into lists.

    Other columns pass through, with a `source_` prefix if their name is reserved. With `is_untyped`,
    their types are inferred, unless they are ids.
    """
    columns = {"question": pl.Series(dtype=pl.String)} | {name: rows[h] for name, h in headers.items()}
    unmapped = [header for header in rows.columns if header not in headers.values()]
    for name in ("answers", "choices", "image_ids"):
        if name not in headers and (numbered := find_numbered_columns(name, unmapped)):
            unmapped = [header for header in unmapped if header not in numbered]
            if (
                name == "answers"
                and "answer" in headers
                and re.search(r"\D2$", normalise_header(numbered[0]))
            ):
                numbered.insert(0, columns.pop("answer").name)  # Answer, Answer 2, Answer 3
            columns[name] = _merge_into_list(rows, numbered, keep_gaps=name == "choices")
    for header in unmapped:
        is_id = is_group_column(header) or re.search(r"(?i:(?:^|[^a-z])ids?)$|I[dD]$", header)
        name = header
        while name in columns or name in QUESTION_COLUMNS or name == "file_name":
            name = f"source_{name}"
        columns[name] = infer_lossless_dtype(rows[header]) if is_untyped and not is_id else rows[header]
        if is_group_column(header) and rows[header].dtype.is_float():
            columns[name] = cast_to_string(rows[header])  # pandas' 7.0 must equal another file's 7
    return pl.DataFrame([column.alias(name) for name, column in columns.items()])


def parse_list_columns(rows: pl.DataFrame, headers: Mapping[str, str]) -> pl.DataFrame:
    """Parse the canonical list columns. An `answer` or `file_name` column of lists is renamed to one."""
    for scalar_name, list_name in (("answer", "answers"), ("file_name", "image_ids")):
        if scalar_name in rows.columns and list_name not in rows.columns and _has_lists(rows[scalar_name]):
            rows = rows.rename({scalar_name: list_name})
    if "choices" in rows.columns:
        rows = rows.with_columns(choices=_convert_choice_objects(rows["choices"]))
    for name in _LIST_COLUMNS:
        if rows.schema.get(name) == pl.String:
            if name in ("answers", "choices") and name in headers:
                reject_delimited_lists(rows[name], headers[name])
            rows = rows.with_columns(parse_list_cells(rows[name]))
    return rows


def replace_empty_with_null(rows: pl.DataFrame) -> pl.DataFrame:
    """Treat empty strings as missing, like empty cells. Many test sets are published with empty answers."""
    names = ("question_id", "image_id", "file_name", "question", "answer")
    rows = nullify_empty_strings(rows, names)
    if rows.schema.get("split") == pl.String:
        rows = rows.with_columns(pl.when(pl.col("split").str.strip_chars() != "").then("split"))
    if "split" in rows.columns and not rows["split"].count():
        rows = rows.drop("split")
    if rows.schema.get("answers") == TEXT_LIST and (rows["answers"].list.first() == "").any():
        return rows.with_columns(pl.when(pl.col("answers").list.join("") != "").then("answers"))
    return rows


def _merge_into_list(rows: pl.DataFrame, headers: list[str], keep_gaps: bool) -> pl.Series:
    """List each row's non-empty cells. `keep_gaps` keeps non-trailing empty ones, to preserve letters."""
    cells = [pl.lit(cast_to_string(rows[header])).replace("", None) for header in headers]
    if keep_gaps:
        cells = [
            pl.when(pl.coalesce(cells[index:]).is_not_null()).then(cell.fill_null(""))
            for index, cell in enumerate(cells)
        ]
    return pl.select(pl.concat_list(cells).list.drop_nulls()).to_series()


def _has_lists(column: pl.Series) -> bool:
    return column.dtype == pl.List or (
        column.dtype == pl.String and column.str.contains(LIST_START_PATTERN).any()
    )


def _convert_choice_objects(choices: pl.Series) -> pl.Series:
    """Convert `{"A": "cat", "B": "dog"}` or `{"text": [...]}` to lists. Other values are unchanged."""
    if choices.dtype == pl.String and choices.count() and choices.str.starts_with("{").all():
        choices = choices.str.json_decode(infer_schema_length=None)
    if choices.dtype != pl.Struct:
        return choices
    fields = choices.struct.unnest()
    if "text" in fields.columns:
        return fields["text"]
    return _merge_into_list(fields, sorted(fields.columns, key=lambda name: name.zfill(3)), keep_gaps=True)
