"""Tables as Arrow IPC shards of bounded size."""

import hashlib
import io
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from vqadata.core.arrow import to_standard_arrow
from vqadata.core.digest import combine_row_hashes, hash_rows
from vqadata.core.manifest import StoredTable
from vqadata.errors import InputError

SHARD_BYTES = 128 * 2**20
# A polars scan prefetches dozens of record batches, so batches of image bytes are kept small.
_IMAGE_BATCH_BYTES = 4 * 2**20


class HashedBatch(NamedTuple):
    table: pa.Table
    row_hashes: NDArray[np.uint64]

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> HashedBatch:
        return cls(table=to_standard_arrow(frame), row_hashes=hash_rows(frame))


class _HashingWriter(io.BufferedWriter):
    """A file that hashes each buffer as it is written, while the buffer is still in the CPU cache."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "w"))
        self.path, self.sha256 = path, hashlib.sha256()

    def write(self, content: Any, /) -> int:
        self.sha256.update(content)
        return super().write(content)


class ShardWriter:
    """Writes batches to `<directory>/<prefix>-00000-of-00002.arrow` and subsequent shards."""

    def __init__(self, directory: Path, prefix: str, schema: pa.Schema) -> None:
        self._directory, self._prefix, self._schema = directory, prefix, schema
        self._row_hashes: list[NDArray[np.uint64]] = []
        self._files: list[_HashingWriter] = []
        (directory / prefix).parent.mkdir(exist_ok=True)
        self._open_shard()

    def write(self, batch: HashedBatch) -> None:
        if self._row_hashes and self._files[-1].tell() + batch.table.nbytes > SHARD_BYTES:
            self._close_shard()
            self._open_shard()
        max_row_count = None
        if "bytes" in self._schema.names and batch.table.nbytes:
            max_row_count = max(1, len(batch.table) * _IMAGE_BATCH_BYTES // batch.table.nbytes)
        self._writer.write_table(batch.table, max_row_count)
        self._row_hashes.append(batch.row_hashes)

    def finish(self) -> StoredTable:
        """Close the last shard, give all shards their final names, and return the manifest entry."""
        self._close_shard()
        shards = {}
        for index, file in enumerate(self._files):
            name = f"{self._prefix}-{index:05}-of-{len(self._files):05}.arrow"
            shards[name] = file.sha256.hexdigest()
            file.path.rename(self._directory / name)
        return StoredTable(
            rows=sum(map(len, self._row_hashes)),
            digest=combine_row_hashes(self._schema.names, self._row_hashes),
            shards=shards,
        )

    def close(self) -> None:
        """Release the open file, whether or not `finish` was called."""
        self._files[-1].close()

    def _open_shard(self) -> None:
        self._files.append(_HashingWriter(self._directory / f"{self._prefix}-{len(self._files)}"))
        self._writer = pa.ipc.new_file(self._files[-1], self._schema)

    def _close_shard(self) -> None:
        self._writer.close()
        self.close()


def scan_shards(directory: Path, names: Iterable[str]) -> pl.LazyFrame:
    """Scan shards through file descriptors, which stay valid if `directory` is moved or overwritten."""
    try:
        with ExitStack() as stack:  # polars duplicates each descriptor, and closes its copy with the frame
            files: list[IO[bytes]] = [stack.enter_context((directory / name).open("rb")) for name in names]
            table = pl.scan_ipc(files)
        table.select(pl.len()).collect()
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"{directory} is corrupt: {error}. Run `vqadata verify` on it for details."
        ) from error
    return table
