"""Excel workbooks. Every cell is read as a string."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import polars as pl

from vqadata.errors import InputError, format_count
from vqadata.formats.base import ReadOptions
from vqadata.formats.column_aliases import has_column, list_interpreted_headers, normalise_header
from vqadata.formats.invalid_rows import DROP_HINT
from vqadata.formats.limits import validate_column_count
from vqadata.formats.parsers.cell_grid import (
    HEADER_SEARCH_ROWS,
    HeaderHints,
    apply_headers,
    build_cell_frame,
    build_position_headers,
    score_header_row,
)
from vqadata.formats.parsers.cell_text import UnreadableCell, format_cell
from vqadata.formats.parsers.sheet_layout import SheetImage, read_sheet_images, read_sheet_layout
from vqadata.progress import logger
from vqadata.sources.files import SourceFile, validate_compression_ratio

_MAX_EXCEL_ROWS = 2**20
_IMAGE_LIST = pl.List(pl.Struct({"bytes": pl.Binary, "path": pl.String}))


class _Sheet(NamedTuple):
    title: str
    #: The non-empty rows, by row index.
    rows: dict[int, list[str]]
    images: list[SheetImage]


def is_workbook(file: SourceFile) -> bool:
    """Return whether `file` is a zip archive. Those that are not workbooks were expanded already."""
    return file.head.startswith(b"PK\x03\x04")


def read_sheet_headers(file: SourceFile, hints: HeaderHints) -> list[str]:
    """Return the leading row, of any sheet, that has the most known headers."""
    sheets = _iter_sheets(file, HEADER_SEARCH_ROWS, values_only=True)
    candidates = [row for sheet in sheets for row in sheet.rows.values()]
    if hints.max_position:
        return build_position_headers(max(map(len, candidates), default=0))
    return max(candidates, key=lambda row: score_header_row(row, hints.known_headers), default=[])


def read_sheets(file: SourceFile, hints: HeaderHints, options: ReadOptions) -> dict[str, pl.DataFrame]:
    """Return each non-empty sheet by title. Rows above its header are skipped."""
    sheets = _iter_sheets(file, _MAX_EXCEL_ROWS, values_only=options.version == 1)
    return {sheet.title: _convert_sheet(sheet, file, hints, options) for sheet in sheets if sheet.rows}


def _convert_sheet(sheet: _Sheet, file: SourceFile, hints: HeaderHints, options: ReadOptions) -> pl.DataFrame:
    name = f"{file.name}, sheet {sheet.title!r},"
    header_index, headers = -1, build_position_headers(max(map(len, sheet.rows.values())))
    if not hints.max_position:
        header_index, headers = max(
            islice(sheet.rows.items(), HEADER_SEARCH_ROWS),
            key=lambda entry: score_header_row(entry[1], hints.known_headers),
        )
    rows = {index: row for index, row in sheet.rows.items() if index > header_index}
    column_count = max(map(len, [headers, *rows.values()]))
    validate_column_count(column_count, file.name)
    for row in (headers, *rows.values()):
        row += [""] * (column_count - len(row))
    is_question_sheet = not hints.question_headers.isdisjoint(map(normalise_header, headers))
    if is_question_sheet and options.version > 1:
        interpreted = list_interpreted_headers(headers, hints.known_headers)
        for index, (header, cell) in _find_unreadable_cells(rows, headers, interpreted).items():
            if options.dropped is None:
                raise InputError(
                    f"{name} row {index + 1:,}, has {cell.reason} in column {header!r}: {cell[:80]}. "
                    f"{cell.remedy} {DROP_HINT}"
                )
            location = f"{file.path}, sheet {sheet.title}, row {index + 1}"
            options.dropped.add_row(location, f"{header} is {cell.reason}")
            del rows[index]
    images = [image for image in sheet.images if image.row_index > header_index and is_question_sheet]
    image_lists = _collect_row_images(images, sheet, list(rows), headers, name)
    return apply_headers(build_cell_frame(rows.values(), column_count), headers, name, image_lists)


def _find_unreadable_cells(
    rows: dict[int, list[str]], headers: list[str], checked_headers: list[str]
) -> dict[int, tuple[str, UnreadableCell]]:
    """Return the header and value of an unreadable cell under `checked_headers`, by row index."""
    columns = {headers.index(header): header for header in checked_headers}
    return {
        row_index: (header, cell)
        for row_index, row in rows.items()
        for column_index, header in columns.items()
        if isinstance(cell := row[column_index], UnreadableCell)
    }


def _collect_row_images(
    images: list[SheetImage], sheet: _Sheet, row_indices: list[int], headers: list[str], sheet_name: str
) -> pl.Series | None:
    """Return the images of each of `row_indices`, or None if the images are decoration, like a logo."""
    image_columns = {
        index
        for index, header in enumerate(headers)
        if has_column([header], "file_name") or has_column([header], "image_ids")
    }
    if not images:
        return None
    is_in_image_column = any(image.column_index in image_columns for image in images)
    if not is_in_image_column and len({image.row_index for image in images}) <= len(row_indices) / 2:
        logger.warning(
            f"{sheet_name} has {format_count(len(images), 'image')} outside a column called image, which "
            "no row uses."
        )
        return None
    images_by_row = defaultdict(list)
    for image in images:
        if image.row_index not in sheet.rows:
            raise InputError(
                f"{sheet_name} has an image in the empty row {image.row_index + 1:,}. Move its top edge into "
                "the row of its question."
            )
        images_by_row[image.row_index].append({"bytes": image.content, "path": None})
    return pl.Series("sheet_images", [images_by_row[index] for index in row_indices], _IMAGE_LIST)


def _iter_sheets(file: SourceFile, max_rows: int, values_only: bool) -> Iterator[_Sheet]:
    """Yield the first `max_rows` of each worksheet. `values_only` ignores images and uncached formulas."""
    from openpyxl.reader.excel import ExcelReader

    data = file.read()
    try:
        # Outside read-only mode openpyxl allocates every cell of a sheet's bounding box, even if empty.
        reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=True)
        archive = reader.archive
        validate_compression_ratio(file.name, len(data), sum(entry.file_size for entry in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about unsupported styles and extensions
            reader.read()
            xml_paths = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
            workbook_xml = archive.read(reader.parser.workbook_part_name)
            is_recalculated = re.search(rb"fullCalcOnLoad=.(?:1|true)", workbook_xml) is not None
            for sheet in reader.wb.worksheets:
                sheet.reset_dimensions()  # some programs record incorrect dimensions
                rows = [list(map(format_cell, row)) for row in islice(sheet.rows, max_rows)]
                layout, images = read_sheet_layout(archive, xml_paths[sheet.title], is_recalculated), []
                if not values_only:
                    _mark_uncached_formulas(rows, layout.uncached_formulas)
                    images = read_sheet_images(archive, xml_paths[sheet.title], layout)
                images = _fill_merged_cells(rows, images, layout.merged_ranges)
                yield _Sheet(sheet.title, {index: row for index, row in enumerate(rows) if any(row)}, images)
    except InputError:
        raise
    except Exception as error:  # openpyxl has no base exception class
        raise InputError(f"{file.name} cannot be read as a workbook: {error}. Save it again.") from error


def _mark_uncached_formulas(rows: list[list[str]], formulas: dict[tuple[int, int], str]) -> None:
    for (row_index, column_index), formula in formulas.items():
        rows[row_index][column_index] = UnreadableCell(
            formula,
            reason="a formula without a calculated value",
            remedy="Open the workbook in a spreadsheet program and save it, or store the cell as text.",
        )


def _fill_merged_cells(
    rows: list[list[str]], images: list[SheetImage], ranges: list[str]
) -> list[SheetImage]:
    """Copy merged values, in place, to the non-empty rows that they span. Return `images` likewise."""
    from openpyxl.worksheet.cell_range import CellRange

    contents_by_cell = defaultdict(list)
    for image in images:
        contents_by_cell[image.row_index, image.column_index].append(image.content)
    for cell_range in map(CellRange, ranges):
        column = cell_range.min_col - 1
        span = range(cell_range.min_row - 1, min(cell_range.max_row, len(rows)))
        value = "".join(rows[span[0]][column : column + 1]) if span else ""
        contents = [content for index in span for content in contents_by_cell.pop((index, column), ())]
        for index in span:
            if any(row := rows[index]):
                row += [""] * (column + 1 - len(row))
                row[column] = rows[span[0]][column] if value else ""
                if contents:
                    contents_by_cell[index, column] = contents
    cells = sorted(contents_by_cell.items())
    return [SheetImage(*cell, content) for cell, contents in cells for content in contents]
