"""The layouts of a table in JSON: arrays of records, objects keyed by id or split, and pandas' orients."""

from collections.abc import Callable, Iterable
from typing import Any

import jiter
import polars as pl

from vqadata.errors import InputError
from vqadata.formats.column_aliases import has_column
from vqadata.formats.invalid_rows import DroppedRowLog
from vqadata.formats.parsers.cell_grid import build_position_headers
from vqadata.formats.parsers.json_records import convert_records_to_frame
from vqadata.formats.parsers.json_tables import is_json_lines, read_json_lines, read_json_table
from vqadata.sources.files import SourceFile, make_json_error

#: Tests whether field names are those of the records to read.
type FieldPredicate = Callable[[Iterable[str]], bool]
type JsonObject = dict[str, Any]


def read_json_headers(file: SourceFile, is_target: FieldPredicate) -> list[str]:
    """Return the records' field names that appear in `file.json_preview`."""
    document = file.json_preview
    if isinstance(document, dict) and not is_json_lines(file):
        if _is_pandas_split_orient(document):
            return list(map(str, document["columns"]))
        if not _is_column_oriented(document, is_target) and not _is_single_record(document, is_target):
            key = _find_records_key(document, is_target)
            document = document[key] if key is not None else list(document.values())[:1]
    if isinstance(document, list) and document and isinstance(document[0], list):
        return build_position_headers(len(document[0]))
    if isinstance(document, list):
        records = (record for record in document[:100] if isinstance(record, dict))
        return list(dict.fromkeys(name for record in records for name in record))
    return list(document) if isinstance(document, dict) else []


def read_json_arrays(file: SourceFile) -> pl.DataFrame:
    """Read a JSON array whose rows are arrays, as pandas' `values` orient, under position headers."""
    rows = file.read_json()
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise InputError(f"{file.name} is not an array of arrays, so --no-header does not apply to it.")
    return convert_records_to_frame(
        [dict(zip(build_position_headers(len(row)), row, strict=True)) for row in rows]
    )


def read_json_tables(
    file: SourceFile, is_target: FieldPredicate, dropped: DroppedRowLog | None
) -> dict[str, pl.DataFrame]:
    """Return each table in `file` by its top-level key, which is "" if the whole file is one table."""
    preview = file.json_preview
    if is_json_lines(file):
        return {"": read_json_lines(file, dropped)}
    if not isinstance(preview, dict):
        return {"": _read_record_array(file, dropped)}
    try:
        key = None if _is_single_record(preview, is_target) else _find_records_key(preview, is_target)
        if key is None or not is_target(preview[key][0]) or _is_column_oriented(preview, is_target):
            document = jiter.from_json(file.read_text().encode(), catch_duplicate_keys=True)
            return _convert_document(document, is_target)
        rows, other_members = read_json_table(file, key)
        return {key: rows} | _convert_record_arrays(other_members, is_target)
    except InputError:
        raise
    except ValueError as error:
        raise make_json_error(file, error) from error


def _read_record_array(file: SourceFile, dropped: DroppedRowLog | None) -> pl.DataFrame:
    """Read a top-level array. An item that is not an object is dropped or is an error."""
    try:
        return read_json_table(file, None).rows
    except InputError:
        if dropped is None or not isinstance(items := file.read_json(), list):
            raise
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            dropped.add_row(f"{file.path}, item {number}", "not a JSON object")
    return convert_records_to_frame([item for item in items if isinstance(item, dict)])


def _convert_document(document: JsonObject, is_target: FieldPredicate) -> dict[str, pl.DataFrame]:
    if _is_pandas_split_orient(document):
        names = list(map(str, document["columns"]))
        return {
            "": convert_records_to_frame([dict(zip(names, row, strict=True)) for row in document["data"]])
        }
    if _is_single_record(document, is_target):
        return {"": convert_records_to_frame([document])}
    if _is_column_oriented(document, is_target):
        return {"": convert_records_to_frame(_convert_columns_to_records(document))}
    if tables := _convert_record_arrays(document, is_target):
        return tables
    if (key := _find_records_key(document, is_target)) is not None:
        return {key: convert_records_to_frame(document[key])}
    if members := {key: value for key, value in document.items() if _is_keyed_by_id(value, is_target)}:
        return {key: _convert_keyed_records(records) for key, records in members.items()}
    is_keyed = all(isinstance(record, dict) for record in document.values())
    return {"": _convert_keyed_records(document) if is_keyed else convert_records_to_frame([document])}


def _convert_keyed_records(records: JsonObject) -> pl.DataFrame:
    """Convert records keyed by id. The keys become `file_name` or `question_id`, if that is missing."""
    rows = convert_records_to_frame(list(records.values()))
    keys = pl.Series(list(records), dtype=pl.String)
    if not rows.width:
        return rows
    if keys.str.contains(r"(?i)\.(?:jpe?g|png|webp)$").all() and not has_column(rows.columns, "file_name"):
        return rows.with_columns(file_name=keys)
    return rows if has_column(rows.columns, "question_id") else rows.with_columns(question_id=keys)


def _convert_columns_to_records(columns: JsonObject) -> list[JsonObject]:
    if len({len(cells) for cells in columns.values() if isinstance(cells, list)}) > 1:
        raise ValueError("its columns differ in length")
    records: dict[Any, JsonObject] = {}
    for name, cells in columns.items():
        if isinstance(cells, dict | list):
            for row_key, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
                records.setdefault(row_key, {})[name] = cell
    return list(records.values())


def _convert_record_arrays(document: JsonObject, is_target: FieldPredicate) -> dict[str, pl.DataFrame]:
    arrays = _select_record_arrays(document)
    return {
        key: convert_records_to_frame(records) for key, records in arrays.items() if is_target(records[0])
    }


def _is_pandas_split_orient(document: JsonObject) -> bool:
    return isinstance(document.get("columns"), list) and document.keys() <= {"columns", "index", "data"}


def _is_single_record(document: JsonObject, is_target: FieldPredicate) -> bool:
    return is_target(name for name, value in document.items() if isinstance(value, str))


def _is_column_oriented(document: JsonObject, is_target: FieldPredicate) -> bool:
    return is_target(name for name, cells in document.items() if isinstance(_get_first_non_null(cells), str))


def _is_keyed_by_id(value: Any, is_target: FieldPredicate) -> bool:
    record = _get_first_non_null(value) if isinstance(value, dict) else None
    return isinstance(record, dict) and is_target(record)


def _get_first_non_null(container: Any) -> Any:
    values = (
        container.values()
        if isinstance(container, dict)
        else container
        if isinstance(container, list)
        else ()
    )
    return next((value for value in values if value is not None), None)


def _select_record_arrays(document: JsonObject) -> dict[str, list[Any]]:
    return {
        key: value
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }


def _find_records_key(document: JsonObject, is_target: FieldPredicate) -> str | None:
    """Return the key of the longest array of records, preferring arrays that satisfy `is_target`."""
    arrays = _select_record_arrays(document)
    return max(arrays, key=lambda key: (is_target(arrays[key][0]), len(arrays[key])), default=None)
