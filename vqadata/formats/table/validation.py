"""Rejection of tables that have more than one interpretation. Each error names the remedy.

`inferred_headers` maps canonical names to the headers that were matched by alias, not by `--column`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from vqadata.core.schema import normalise_split_name
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.casting import cast_to_string, cast_to_string_list
from vqadata.formats.column_aliases import has_column, normalise_header
from vqadata.formats.invalid_rows import InvalidRowsError
from vqadata.formats.parsers.list_cells import LIST_PREFIX_PATTERN
from vqadata.formats.table.embedded_images import IMAGE_DIGESTS_COLUMN

_OBJECT_PATTERN = r"""^\{\s*["'][^"']*["']\s*:"""
_SPREADSHEET_ERRORS = [
    "#N/A",
    "#DIV/0!",
    "#NAME?",
    "#NULL!",
    "#NUM!",
    "#REF!",
    "#VALUE!",
    "#SPILL!",
    "#CALC!",
]
_SAMPLE_ROW_COUNT = 10_000


def reject_multiple_questions(headers: Sequence[str]) -> None:
    """Reject `question 2` with `answer 2`, which would be read as a second reference for question 1."""
    normalised = {normalise_header(header): header for header in headers}
    for name, header in normalised.items():
        if re.fullmatch(r"question[2-9]", name) and f"answer{name[-1]}" in normalised:
            raise InputError(
                f"{header!r} is an additional question in the row. Put each question in its own row."
            )


def reject_delimited_lists(cells: pl.Series, header: str) -> None:
    """Reject `answers` such as `red; blue`, which may be one answer or two, and any non-list `choices`."""
    if cells.str.starts_with("[").all():
        return
    invalid = cells.filter(~cells.str.contains(LIST_PREFIX_PATTERN) & (cells != ""))
    alternative = ""
    if cells.name == "answers":
        is_comma_separated = invalid.str.contains(r"[,\n]").sum() > cells.count() / 2
        invalid = invalid.filter(invalid.str.contains(r"[|;,\n]" if is_comma_separated else r"[|;]"))
        alternative = f" If each cell is one answer, pass --column answer={header}."
    if len(invalid):
        raise InputError(
            f"the cells in column {header!r}, such as {format_examples(invalid.head(1))}, are not lists, and "
            'splitting them would be ambiguous. Write each as ["first", "second"], or use one column per '
            f"item.{alternative}"
        )


def reject_object_cells(rows: pl.DataFrame, inferred_headers: Mapping[str, str], allow_some: bool) -> None:
    """Reject JSON objects as the question, image or answer. With `allow_some`, only if every cell is one."""
    for name in ("question", "file_name", "answers" if "answers" in rows.columns else "answer"):
        if name not in inferred_headers or rows.schema.get(name) != pl.String:
            continue
        cells, header = rows[name], inferred_headers[name]
        indices = cells.str.starts_with("{").arg_true()
        indices = indices.filter(
            cells[indices].str.contains(_OBJECT_PATTERN) & cells[indices].str.ends_with("}")
        )
        if len(indices) and (len(indices) == cells.count() or not allow_some):
            raise InvalidRowsError(
                f"cells in column {header!r}, such as {format_examples([cells[indices[0]]])} in record "
                f"{indices[0] + 1:,}, are objects. Pass --column {name}={header}.FIELD for one field, or "
                f"--column {name.removesuffix('s')}={header} to read them as strings.",
                reason=f"{name} is an object",
                row_indices=indices,
            )


def reject_error_cells(
    rows: pl.DataFrame, headers: Iterable[str], explicit_headers: Mapping[str, str]
) -> None:
    """Reject a spreadsheet's error values, such as `#REF!`, in `headers`."""
    for header in headers:
        if rows.schema[header] != pl.String or header == explicit_headers.get("answer"):
            continue
        if len(indices := rows[header].is_in(_SPREADSHEET_ERRORS).arg_true()):
            remedy = "Correct the formula or replace it with its value."
            if has_column([header], "answer"):
                remedy += f" If it is the intended answer, pass --column answer={header}."
            elif has_column([header], "file_name"):
                remedy += " If the cell holds an image, use Place over Cells, or give its file name."
            raise InvalidRowsError(
                f"record {indices[0] + 1:,} has the spreadsheet error {rows[header][indices[0]]} in column "
                f"{header!r}. {remedy}",
                reason=f"{header} is a spreadsheet error",
                row_indices=indices,
            )


def reject_blank_splits(splits: pl.Series, header: str, source_split: str | None) -> None:
    """Reject blank cells among `splits`, unless all other rows are in `source_split`."""
    if not len(indices := splits.is_null().arg_true()):
        return
    if set(map(normalise_split_name, cast_to_string(splits.drop_nulls().unique()))) != {source_split}:
        raise InvalidRowsError(
            f"column {header!r} is blank in {format_count(len(indices), 'row')}, such as record "
            f"{indices[0] + 1:,}, so their split is unknown. Fill in each cell, or put all rows in one split "
            "with `import --as-split NAME`.",
            reason="the split is blank",
            row_indices=indices,
        )


def reject_rows_without_content(rows: pl.DataFrame) -> None:
    """Reject a row with no question and no image, such as a total or a footnote. A caption has an image."""
    names = ("question", "image_id", "file_name", "image_ids", IMAGE_DIGESTS_COLUMN)
    is_empty = pl.all_horizontal(pl.col(name).is_null() for name in names if name in rows.columns)
    if len(indices := rows.select(is_empty).to_series().arg_true()):
        values = format_examples(cell for cell in rows.row(indices[0]) if cell is not None)
        raise InvalidRowsError(
            f"record {indices[0] + 1:,} has neither a question nor an image, only "
            f"{values or 'empty fields'}. Remove it if it is a note or a total, or else complete it.",
            reason="neither a question nor an image",
            row_indices=indices,
        )


def reject_answers_outside_references(rows: pl.DataFrame, inferred_headers: Mapping[str, str]) -> None:
    """Reject an `answer` that is mostly absent from `answers`: it may be a class or an answer key."""
    if (
        "answer" not in inferred_headers
        or "choices" in rows
        or not {"answer", "answers"} <= set(rows.columns)
    ):
        return
    header, head = inferred_headers["answer"], rows.head(_SAMPLE_ROW_COUNT)
    sample = pl.DataFrame([cast_to_string(head["answer"]), cast_to_string_list(head["answers"])]).drop_nulls()
    sample = sample.filter(pl.col("answers").list.len() > 0)
    references = pl.col("answers").list.eval(pl.element().str.to_lowercase())
    mismatches = sample.filter(~references.list.contains(pl.col("answer").str.to_lowercase()))
    may_be_key = (
        not normalise_header(header).endswith("answer") or sample["answer"].str.contains(r"^\w$").all()
    )
    if may_be_key and len(mismatches) > len(sample) / 2:
        answer, answers = mismatches.row(0)
        raise InputError(
            f"most values in column {header!r} are not among their row's answers: "
            f"{format_examples([answer])} is not in {format_examples(answers)}. If those are choices, name "
            f"their column choices, or their columns option_1, option_2 and so on. If {header!r} is the "
            f"consensus answer, pass --column answer={header}. Otherwise rename it."
        )
