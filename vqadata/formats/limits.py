"""Input limits, set far above real use, so that one pathological record cannot stall later steps."""

from collections.abc import Iterable

import polars as pl

from vqadata.errors import InputError
from vqadata.formats.invalid_rows import InvalidRowsError
from vqadata.threads import map_in_threads

MAX_COLUMNS = 10_000  # a table of embeddings may have one column per dimension
MAX_NESTING = 16
MAX_FIELD_BYTES = 1_000_000


def validate_column_count(column_count: int, source_name: str) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"{source_name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.")


def validate_column_names(names: Iterable[str], source_name: str) -> None:
    """Reject names with a NUL character, and `*` and `^...$`, which polars interprets as patterns."""
    for name in names:
        if "\0" in name or name == "*" or (name.startswith("^") and name.endswith("$")):
            raise InputError(f"{source_name} has the unsupported column name {name!r}. Rename it.")


def validate_limits(rows: pl.DataFrame, source_name: str) -> None:
    """Validate the column count, column names, nesting depth and string sizes of `rows`."""
    validate_column_count(rows.width, source_name)
    validate_column_names(rows.columns, source_name)
    for column in rows:
        if _is_deeper_than(column.dtype, MAX_NESTING):
            raise InputError(
                f"In {source_name}, column {column.name!r} is nested more than {MAX_NESTING} levels deep. "
                "Flatten or remove it."
            )
    for column, byte_count in zip(rows, map_in_threads(_measure_longest_string, rows), strict=True):
        if byte_count > MAX_FIELD_BYTES:
            raise InvalidRowsError(
                f"In {source_name}, column {column.name!r} has a string of {byte_count:,} bytes, and the "
                f"limit is {MAX_FIELD_BYTES:,}. Check for an unclosed quotation mark, or shorten the string.",
                reason=f"{column.name} has a string of over {MAX_FIELD_BYTES:,} bytes",
                row_indices=_find_oversized_rows(column),
            )


def _is_deeper_than(dtype: object, depth: int) -> bool:
    if isinstance(dtype, pl.Struct):
        return not depth or any(_is_deeper_than(field.dtype, depth - 1) for field in dtype.fields)
    return isinstance(dtype, pl.List | pl.Array) and (not depth or _is_deeper_than(dtype.inner, depth - 1))


def _find_oversized_rows(column: pl.Series) -> pl.Series:
    cells = column.to_frame("cell").with_row_index()
    while cells["cell"].dtype == pl.List:
        cells = cells.explode("cell")
    return cells.filter(pl.col("cell").cast(pl.String).str.len_bytes() > MAX_FIELD_BYTES)["index"]


def _measure_longest_string(column: pl.Series) -> int:
    """Return the size in bytes of the longest string in `column` or in its lists."""
    if column.dtype == pl.List:
        return max((_measure_longest_string(chunk.explode()) for chunk in column.get_chunks()), default=0)
    if column.dtype not in (pl.String, pl.Categorical):
        return 0
    byte_count = (column.str if column.dtype == pl.String else column.cat).len_bytes().max()
    return byte_count if isinstance(byte_count, int) else 0
