"""An image table with its metadata in memory and its `bytes` column read on demand."""

from collections.abc import Iterator

import polars as pl
from polars.io.plugins import register_io_source

_BATCH_SIZE = 128


def attach_lazy_bytes(metadata: pl.DataFrame, image_bytes: pl.LazyFrame) -> pl.LazyFrame:
    """Return `metadata` with the `bytes` column of `image_bytes`, aligned by row index.

    A horizontal concatenation would read all the images into memory for every query.
    """

    def iter_batches_with_bytes() -> Iterator[pl.DataFrame]:
        offset = 0
        for batch in image_bytes.select("bytes").collect_batches(chunk_size=_BATCH_SIZE):
            yield metadata.slice(offset, len(batch)).hstack(batch)
            offset += len(batch)

    def scan_batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        predicate_columns = [] if predicate is None else predicate.meta.root_names()
        needs_bytes = columns is None or "bytes" in (*columns, *predicate_columns)
        remaining_count = len(metadata) if limit is None else limit
        for batch in iter_batches_with_bytes() if needs_bytes else [metadata]:
            rows = batch.head(remaining_count)
            remaining_count -= len(rows)
            rows = rows if predicate is None else rows.filter(predicate)
            yield rows if columns is None else rows[columns]
            if not remaining_count:
                break

    dtype = image_bytes.collect_schema()["bytes"]
    return register_io_source(scan_batches, schema={**metadata.schema, "bytes": dtype})
