"""Conversion of a grid of string cells, from a delimited file or a worksheet, to a table."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import polars as pl

from vqadata.errors import InputError, format_examples
from vqadata.formats.casting import nullify_empty_strings
from vqadata.formats.column_aliases import normalise_header
from vqadata.formats.limits import validate_column_count, validate_column_names

#: The number of leading rows that are searched for the header. A title may precede it.
HEADER_SEARCH_ROWS = 20


class HeaderHints(NamedTuple):
    """What is known about a table's header before it is read. Names are normalised."""

    #: The names that identify the header row.
    known_headers: frozenset[str]
    #: The names that identify the table to read, in a file that has several.
    question_headers: frozenset[str]
    #: For a table without a header row, the highest column position that is mapped. Otherwise 0.
    max_position: int = 0


def format_position_header(position: int) -> str:
    """Return the name of the column at the 1-based `position` of a table without a header row."""
    return f"column_{position}"


def build_position_headers(column_count: int) -> list[str]:
    return [format_position_header(index + 1) for index in range(column_count)]


def score_header_row(cells: Sequence[str], known_headers: Collection[str]) -> tuple[int, int]:
    """Return a sort key for header candidates: known names first, then having two non-empty cells."""
    names = {normalise_header(cell) for cell in cells if len(cell) < 100}
    return len(names.intersection(known_headers)), min(2, sum(map(bool, cells)))


def build_cell_frame(rows: Iterable[Sequence[str]], column_count: int) -> pl.DataFrame:
    """Return `rows` as a frame of strings with placeholder column names."""
    schema = {str(index): pl.String for index in range(column_count)}
    return pl.DataFrame(list(rows), schema=schema, orient="row")


def apply_headers(
    cells: pl.DataFrame, headers: Sequence[str], source_name: str, extra_column: pl.Series | None = None
) -> pl.DataFrame:
    """Name the columns, strip the cells, and drop empty rows, empty unnamed columns and repeated headers.

    `extra_column` has a value for each row of `cells`, and is added to the rows that remain.
    """
    validate_column_count(len(headers), source_name)
    validate_column_names(headers, source_name)
    if duplicates := [header for header, count in Counter(headers).items() if header and count > 1]:
        raise InputError(
            f"{source_name} has several columns called {format_examples(duplicates)}. Make the names unique."
        )
    cells = nullify_empty_strings(cells.with_columns(pl.all().str.strip_chars()), cells.columns)
    cells = pl.DataFrame(
        column.alias(header or f"unnamed_{number}")
        for number, (header, column) in enumerate(zip(headers, cells, strict=True), 1)
        if header or column.null_count() < len(column)
    )
    if not cells.width:
        return cells
    is_header = pl.all_horizontal(pl.nth(index).eq_missing(name) for index, name in enumerate(cells.columns))
    is_kept = cells.select(pl.any_horizontal(pl.all().is_not_null()) & ~is_header).to_series()
    cells = cells if extra_column is None else cells.with_columns(extra_column)
    return cells if is_kept.all() else cells.filter(is_kept)
