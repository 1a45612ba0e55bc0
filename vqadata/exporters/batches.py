"""Writing a large table as text, in batches."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from vqadata.progress import report_progress
from vqadata.threads import map_in_threads

_BATCH_SIZE = 16_384


def iter_batches(rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Yield the non-empty batches of `rows`, and report progress."""
    with report_progress("Writing", unit=" rows") as advance:
        for batch in rows.collect_batches(chunk_size=_BATCH_SIZE):
            if len(batch):
                yield batch
                advance(len(batch))


def write_json_list(
    path: Path,
    rows: pl.LazyFrame,
    build_records: Callable[[pl.DataFrame], pl.DataFrame] = lambda batch: batch,
    *,
    header: Mapping[str, Any] | None = None,
    key: str | None = None,
) -> None:
    """Write `build_records(batch)` for each batch of `rows`, as `write_json_items` does.

    Null fields are omitted, as in VQA's own files.
    """

    def encode_batch(batch: pl.DataFrame) -> bytes:
        batch = build_records(batch)
        batch.write_ndjson(buffer := io.BytesIO())
        lines = buffer.getvalue()
        # Quotes inside strings are escaped, so only a key can match.
        for name in (column.name for column in batch if column.has_nulls()):
            lines = lines.replace(f',"{name}":null'.encode(), b"")
        return lines[:-1].replace(b"\n", b",\n")

    write_json_items(path, map_in_threads(encode_batch, iter_batches(rows)), header=header, key=key)


def write_json_items(
    path: Path, items: Iterable[bytes], *, header: Mapping[str, Any] | None = None, key: str | None = None
) -> None:
    """Write encoded `items` as a JSON list: at top level, or under `key` after the entries of `header`."""
    envelope = msgspec.json.encode({**(header or {}), key: []} if key else [])
    prefix, _, suffix = envelope.rpartition(b"]")
    with path.open("wb") as file:
        file.write(prefix)
        for index, item in enumerate(items):
            file.writelines([b",\n" if index else b"\n", item])
        file.write(b"\n]" + suffix + b"\n")


def encode_json(value: pl.Expr) -> pl.Expr:
    """Encode `value`, of any dtype, as a JSON string. Nulls stay null."""
    wrapped = pl.struct(v=value).struct.json_encode()
    return pl.when(value.is_not_null()).then(wrapped.str.strip_prefix('{"v":').str.strip_suffix("}"))
