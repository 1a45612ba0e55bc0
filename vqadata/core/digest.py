"""A digest of a table's contents that is independent of row order, column order and sharding."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.hashing import hash_text
from vqadata.core.schema import TEXT_LIST

# Image locations differ between machines, so the digest excludes them.
_LOCATION_COLUMNS = frozenset({"root", "path"})
_NULL_MARKER, _ITEM_SEPARATOR, _COLUMN_SEPARATOR = "\x00", "\x1f", "\x1e"


def hash_rows(frame: pl.DataFrame) -> NDArray[np.uint64]:
    """Return the XXH3-64 of each row, serialised with its columns sorted by name."""
    texts = [serialise_column(frame[name]).fill_null(_NULL_MARKER) for name in _sort_columns(frame.columns)]
    rows = pl.DataFrame(texts).select(pl.concat_str(pl.all(), separator=_COLUMN_SEPARATOR))
    return hash_text(rows.to_series())


def combine_row_hashes(columns: Iterable[str], hashes: Sequence[NDArray[np.uint64]]) -> str:
    """Return the SHA-256 of the column names and the sorted row hashes."""
    header = _COLUMN_SEPARATOR.join(_sort_columns(columns)).encode()
    sorted_hashes = np.sort(np.concatenate([np.empty(0, np.uint64), *hashes])).astype("<u8")
    return hashlib.sha256(header + sorted_hashes.tobytes()).hexdigest()


def compute_table_digest(table: pl.LazyFrame) -> str:
    return combine_row_hashes(table.collect_schema(), [hash_rows(batch) for batch in table.collect_batches()])


def _sort_columns(columns: Iterable[str]) -> list[str]:
    """Return the names that the digest covers, sorted."""
    return sorted(set(columns) - _LOCATION_COLUMNS)


def serialise_column(column: pl.Series) -> pl.Series:
    if column.dtype == TEXT_LIST:
        return column.list.join(_ITEM_SEPARATOR)
    if column.dtype == pl.Binary:
        return pl.Series(column.name, hash_text(column)).cast(pl.String)
    if column.dtype.is_nested():
        return pl.DataFrame({"value": column}).to_struct(column.name).struct.json_encode()
    return column.to_physical().cast(pl.String) if column.dtype.is_temporal() else column.cast(pl.String)
