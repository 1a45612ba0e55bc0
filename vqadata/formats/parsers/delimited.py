"""Comma-, semicolon-, tab- and bar-separated text. Every cell is read as a string.

The `csv` module defines the result and the errors. polars, which is over ten times as fast, parses the
files on which the two agree. No faster parser can replace `csv`: polars rejects a quotation mark inside
an unquoted cell, pyarrow accepts an unclosed quotation mark, and DuckDB rejects mixed line endings.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched, islice
from typing import Any, NamedTuple

import polars as pl

from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.formula_escaping import unescape_formulas
from vqadata.formats.invalid_rows import DROP_HINT, DroppedRowLog
from vqadata.formats.limits import validate_column_count
from vqadata.formats.parsers.cell_grid import (
    HEADER_SEARCH_ROWS,
    HeaderHints,
    apply_headers,
    build_cell_frame,
    build_position_headers,
    score_header_row,
)
from vqadata.sources.files import SourceFile

#: A temporary column with the index of the file that each row came from.
FILE_INDEX_COLUMN = "__file_index"
_SEPARATORS = "\t,;|"
_FILES_PER_FRAME = 256
# Text after a closing quotation mark shows that the file was written without quoting.
_UNQUOTED_TSV = re.compile(r'(?m)(?:^|\t)"[^"\t\n]+" *[^"\s]')


class HeaderLine(NamedTuple):
    #: -1 if the file has no header row.
    line_index: int
    separator: str
    cells: list[str]


def detect_header(file: SourceFile, hints: HeaderHints) -> HeaderLine:
    """Return the leading line and the separator that give the most known headers. Ties go to the first."""
    if hints.max_position:
        return _detect_separator(file, hints.max_position)
    best_score, header = (-1, -1), HeaderLine(0, ",", [])
    for line_index, line in enumerate(file.head[: 2**16].splitlines()[:HEADER_SEARCH_ROWS]):
        score, separator, cells = _score_line(line, hints.known_headers)
        if score > best_score:
            best_score, header = score, HeaderLine(line_index, separator, list(cells))
        if len(cells) > 2 and score[0] == len(cells):  # every cell is a known header
            break
    if len(header.cells) != 1:
        return header
    # A single column does not reveal the separator, and an unquoted comma may be part of a question.
    return header._replace(separator="," if b'\n"' in file.head else "\t")


def read_delimited(file: SourceFile, hints: HeaderHints, dropped: DroppedRowLog | None) -> pl.DataFrame:
    """Read the rows below the header that `detect_header` finds. Empty cells become null."""
    header = detect_header(file, hints)
    validate_column_count(len(header.cells), file.name)
    cells = _parse_regular_file(file.read(), header)
    if cells is None:
        cells = build_cell_frame(_iter_rows(file, header, dropped), len(header.cells))
    return _finish_table(cells, header.cells, file.name, None)


def read_delimited_files(files: Sequence[SourceFile], hints: HeaderHints) -> pl.DataFrame:
    """Read small `files` that have the same header cells as one table, with `FILE_INDEX_COLUMN`."""
    header_cells = detect_header(files[0], hints).cells
    validate_column_count(len(header_cells), files[0].name)
    frames, file_indices = [], []
    for batch in batched(enumerate(files), _FILES_PER_FRAME, strict=False):
        rows: list[list[str]] = []
        for index, file in batch:
            file_rows = list(_iter_rows(file, detect_header(file, hints), None))
            rows += file_rows
            file_indices += [index] * len(file_rows)
        frames.append(build_cell_frame(rows, len(header_cells)))
    index_column = pl.Series(FILE_INDEX_COLUMN, file_indices, pl.UInt32)
    return _finish_table(pl.concat(frames), header_cells, files[0].name, index_column)


def _finish_table(
    cells: pl.DataFrame, header_cells: list[str], source_name: str, file_indices: pl.Series | None
) -> pl.DataFrame:
    names = pl.select(unescape_formulas(pl.lit(pl.Series(header_cells, dtype=pl.String)))).to_series()
    table = apply_headers(cells, names.to_list(), source_name, file_indices)
    file_indices = table.get_column(FILE_INDEX_COLUMN, default=None)
    return table.with_columns(
        _restore_values(column, file_indices) for column in table if column.dtype == pl.String
    )


@lru_cache(maxsize=64)  # the files of a directory usually have the same header line
def _score_line(line: bytes, known_headers: frozenset[str]) -> tuple[tuple[int, int], str, list[str]]:
    """Return the best header score of `line`, with its separator and cells. Ties go to the most frequent."""
    separators = sorted(_SEPARATORS, key=lambda separator: -line.count(separator.encode()))
    splits = ((separator, _split_line(line, separator)) for separator in separators)
    scored = ((score_header_row(cells, known_headers), separator, cells) for separator, cells in splits)
    return max(scored, key=lambda candidate: candidate[0])


def _detect_separator(file: SourceFile, min_column_count: int) -> HeaderLine:
    """Return position headers for the separator that gives the most rows the same number of cells."""
    text = file.head[: 2**16].decode(errors="replace")
    candidates = {}
    for separator in _SEPARATORS:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        cell_counts = Counter(len(row) for row in islice(rows, 100) if "".join(row).strip())
        for cell_count, row_count in cell_counts.most_common(1):
            if cell_count > 1:
                score = (cell_count >= min_column_count, row_count / cell_counts.total(), separator == "\t")
                candidates[separator] = score, build_position_headers(cell_count)
    best_score = max((score for score, _ in candidates.values()), default=None)
    separators = [separator for separator, (score, _) in candidates.items() if score == best_score]
    if len(separators) > 1 and (file.is_explicit or file.path.suffix.lower() == ".csv"):
        raise InputError(
            f"{file.name} has no header, and its separator could be any of {format_examples(separators)}. "
            "Add a header row."
        )
    if len(separators) != 1:
        return HeaderLine(-1, "\t", build_position_headers(1))
    return HeaderLine(-1, separators[0], candidates[separators[0]][1])


def _split_line(line: bytes, separator: str) -> list[str]:
    rows = csv.reader([line.decode(errors="replace")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(rows, [])]


def _restore_values(column: pl.Series, file_indices: pl.Series | None) -> pl.Series:
    """Undo formula escaping, and the `.0` that pandas adds to a file's integer column with an empty cell."""
    if column.str.ends_with(".0").any():
        cells = pl.DataFrame({"cell": column, "file": 0 if file_indices is None else file_indices})
        is_integer = pl.col("cell").str.contains(r"^-?[0-9]+\.0$").all().over("file")
        restored = pl.when(is_integer).then(pl.col("cell").str.strip_suffix(".0")).otherwise("cell")
        column = cells.select(restored.alias(column.name)).to_series()
    if column.str.starts_with("'").any():
        return pl.select(unescape_formulas(pl.lit(column))).to_series().alias(column.name)
    return column


def _parse_regular_file(data: bytes, header: HeaderLine) -> pl.DataFrame | None:
    """Return the cells below the header, or None if polars might parse `data` differently from `csv`."""
    separator, column_count = header.separator, len(header.cells)
    if header.line_index > 0 or re.match(rb"[^\n]*\r[^\n]", data):
        return None
    try:
        cells = pl.read_csv(data, separator=separator, has_header=False, infer_schema=False)
    except pl.exceptions.PolarsError:
        return None
    # polars treats a quotation mark after a space as literal text.
    if cells.width != column_count or any(column.str.starts_with(' "').any() for column in cells):
        return None
    if cells[:, -1].has_nulls():  # polars pads short rows silently, so count the separators
        quoted_counts = cells.select(pl.all().str.count_matches(separator, literal=True).cast(pl.Int64).sum())
        if data.count(separator.encode()) != sum(quoted_counts.row(0)) + (column_count - 1) * len(cells):
            return None
    return cells[header.line_index + 1 :]


def _iter_rows(file: SourceFile, header: HeaderLine, dropped: DroppedRowLog | None) -> Iterator[list[str]]:
    """Yield the rows below the header at the header's width. An invalid line is dropped or is an error."""

    def reject_line(line_number: int, reason: str, details: str) -> None:
        if dropped is None:
            raise InputError(f"{file.name}, line {line_number:,}, {details} {DROP_HINT}")
        dropped.add_row(f"{file.path}, line {line_number}", reason)

    column_count = len(header.cells)
    min_cell_count = max((number for number, name in enumerate(header.cells, 1) if name), default=0)
    for line_number, row in _parse_lines(file.read_text(), header):
        if isinstance(row, csv.Error):
            reject_line(
                line_number,
                "a quoted cell is not closed correctly",
                f"has a quoted cell that is not closed correctly ({row}). The file may be truncated. If not, "
                "double each quotation mark inside the cell.",
            )
        elif len(row) == column_count:
            yield row
        elif len(row) >= min_cell_count and not "".join(row[column_count:]).strip():
            yield (row + [""] * column_count)[:column_count]
        elif "".join(row).strip():
            remedy = (
                "The file may be truncated. If not, add the missing separators or remove the line."
                if len(row) < column_count
                else f"Put quotation marks around cells that contain {header.separator!r}."
            )
            reject_line(
                line_number,
                f"too {'few' if len(row) < column_count else 'many'} cells",
                f"has {format_count(len(row), 'cell')} where the table has {column_count} columns: "
                f"{format_examples(row)}. {remedy}",
            )


def _parse_lines(text: str, header: HeaderLine) -> Iterator[tuple[int, list[str] | csv.Error]]:
    """Yield the line number and cells of each row below the header. An error consumes one line."""
    lines = io.StringIO(text, newline="")
    is_unquoted = header.separator == "\t" and _UNQUOTED_TSV.search(text)
    quoting: Any = csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL
    csv.field_size_limit(2**31 - 1)  # a cell may contain a base64 image
    for _ in range(header.line_index + 1):
        lines.readline()
    line_number = header.line_index + 2
    while True:
        rows = csv.reader(
            lines, delimiter=header.separator, skipinitialspace=True, strict=True, quoting=quoting
        )
        first_line_number, offset = line_number, lines.tell()
        try:
            for row in rows:
                yield line_number, row
                line_number, offset = first_line_number + rows.line_num, lines.tell()
        except csv.Error as error:
            yield line_number, error
            lines.seek(offset)
            lines.readline()
            line_number += 1
        else:
            return
