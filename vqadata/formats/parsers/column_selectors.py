"""The values of `--column` that are not a plain header: positions, `a+b`, and nested `metadata.task`."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from vqadata.errors import InputError, format_examples
from vqadata.formats.casting import cast_to_string
from vqadata.formats.column_aliases import find_header, resolve_column_name
from vqadata.formats.invalid_rows import InvalidRowsError
from vqadata.formats.parsers.cell_grid import format_position_header
from vqadata.formats.parsers.json_records import build_column
from vqadata.formats.parsers.list_cells import parse_literal

#: The columns that may be composite, and the text that joins their parts.
_PART_SEPARATORS = {"question_id": "_", "image_id": "_", "pair_id": "_", "file_name": "/"}


def replace_positions(name: str, selector: str) -> str:
    """Replace each 1-based position in `selector` with the header that `--no-header` gives that column."""
    if not re.fullmatch(r"[1-9]\d{0,3}(?:\.[^+]+)?(?:\+[1-9]\d{0,3}(?:\.[^+]+)?)*", selector):
        raise InputError(f"--column {name}={selector}: with --no-header, give a position, starting at 1.")
    return re.sub(r"(?<![^+])\d+", lambda match: format_position_header(int(match[0])), selector)


def list_selector_roots(selector: str) -> list[str]:
    """Return every header that `selector` may refer to: itself, its parts, and their top-level fields."""
    parts = selector.split("+")
    return [selector, *parts, *(part.partition(".")[0] for part in parts)]


def can_select(selector: str, headers: Collection[str]) -> bool:
    """Return whether `headers` has the header `selector`, or the top-level field of each of its parts."""
    return find_header(selector, headers) is not None or all(
        _split_path(part, headers) for part in selector.split("+")
    )


def split_column_mapping(columns: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Separate the canonical names in `columns` from new names for nested fields. Others are errors."""
    canonical, nested = {}, {}
    for name, selector in columns.items():
        try:
            resolve_column_name(name)
            canonical[name] = selector
        except InputError:
            if "." not in selector or not name:
                raise
            nested[name] = selector
    return canonical, nested


def add_selected_columns(rows: pl.DataFrame, columns: Mapping[str, str]) -> tuple[pl.DataFrame, set[str]]:
    """Add a column, named like the selector, for each composite or nested selector in `columns`.

    Returns:
        The rows, and the headers of the objects from which a nested field was selected.
    """
    object_headers = set()
    for name, selector in columns.items():
        paths = [_split_path(part, rows.columns) for part in selector.split("+")]
        if selector in rows.columns or not all(paths) or (len(paths) == 1 and len(paths[0]) == 1):
            continue
        object_headers |= {path[0] for path in paths if len(path) > 1}
        parts = [_select_field(rows[header], keys) for header, *keys in paths]
        column = parts[0] if len(parts) == 1 else _join_parts(parts, name, selector)
        if column.count() or len(parts) > 1:  # a field that no record has is a missing column
            rows = rows.with_columns(column.alias(selector))
    return rows, object_headers


def select_nested_field(table: pl.LazyFrame, selector: str) -> pl.Series | None:
    """Return the nested field `selector` of `table`, or None if no row has it."""
    if not (path := _split_path(selector, table.collect_schema().names())):
        return None
    field = _select_field(table.select(pl.selectors.by_name(path[0])).collect().to_series(), path[1:])
    return field if field.count() else None


def _split_path(path: str, headers: Collection[str]) -> list[str]:
    """Return the header and the keys below it, or [] if there is no such header. A header may have dots."""
    if (header := find_header(path, headers)) is not None:
        return [header]
    root, *keys = path.split(".")
    return [] if (header := find_header(root, headers)) is None else [header, *keys]


def _select_field(column: pl.Series, keys: list[str]) -> pl.Series:
    """Follow `keys` through structs, lists, and objects that are stored as text."""
    if not keys:
        return column
    if column.dtype == pl.Struct and keys[0] in column.struct.fields:
        return _select_field(column.struct.field(keys[0]), keys[1:])
    if column.dtype != pl.String:
        return build_column(keys[-1], [_get_value(cell, keys) for cell in column.to_list()])
    values = {cell: _get_value(parse_literal(cell), keys) for cell in column.drop_nulls().unique()}
    return build_column(keys[-1], list(map(values.get, column)))


def _get_value(value: Any, keys: list[str]) -> Any:
    """Return the value at `keys`, or None. In a list, a number is an index; a name applies to each item."""
    if not keys:
        return value
    key, *other_keys = keys
    if isinstance(value, dict):
        return _get_value(value.get(key), other_keys)
    if not isinstance(value, list):
        return None
    if key.isdecimal():
        return _get_value(value[int(key)], other_keys) if int(key) < len(value) else None
    items = [_get_value(item, keys) for item in value]
    return items if any(item is not None for item in items) else None


def _join_parts(parts: list[pl.Series], name: str, selector: str) -> pl.Series:
    if (separator := _PART_SEPARATORS.get(resolve_column_name(name))) is None:
        raise InputError(f"--column {name}={selector}: only an id or an image path can have several parts.")
    texts = pl.DataFrame(
        cast_to_string(part).replace("", None).alias(str(index)) for index, part in enumerate(parts)
    )
    joined, has_any_part = texts.select(
        joined=pl.concat_str(pl.all(), separator=separator), any=pl.any_horizontal(pl.all().is_not_null())
    )
    if len(indices := (has_any_part & joined.is_null()).arg_true()):
        raise InvalidRowsError(
            f"record {indices[0] + 1:,} lacks a part of {selector}. Fill it in.",
            reason=f"a part of {selector} is missing",
            row_indices=indices,
        )
    distinct = joined.filter(texts.select(pl.struct(pl.all()).is_first_distinct()).to_series())
    if len(collisions := distinct.filter(distinct.is_duplicated())):
        raise InputError(
            f"different values of {selector} give the same {name}, {format_examples(collisions, 1)}, because "
            f"they contain {separator!r}. Add a column that has the ids."
        )
    return joined
