"""A persistent cache of per-image results, stored as append-only Arrow files in the cache directory."""

import os
import re
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import polars as pl
from filelock import FileLock

from vqadata.progress import logger
from vqadata.storage.atomic import write_state_file
from vqadata.storage.paths import get_cache_directory

SAVE_INTERVAL_SECONDS = 10.0
_MAX_SMALL_FILES = 32
_SMALL_FILE_BYTES = 2**24


class ResultCache:
    """A table keyed by `key_column`. As a context manager, it flushes on exit, even after an interrupt."""

    def __init__(self, name: str, key_column: str) -> None:
        self._directory = get_cache_root() / re.sub(r"[^\w.-]+", "-", name).strip(".")
        self._directory.mkdir(exist_ok=True)
        self._key_column = key_column
        self._pending: list[pl.DataFrame] = []
        self._last_flush_time = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._flush()

    def read_keys(self) -> pl.Series:
        return self._read(pl.lit(True), pl.col(self._key_column)).to_series()

    def get(self, keys: pl.Series) -> pl.DataFrame:
        """Return the stored rows whose key is in `keys`."""
        return self._read(pl.col(self._key_column).is_in(keys.drop_nulls().implode()), pl.all())

    def add(self, rows: pl.DataFrame) -> None:
        """Buffer `rows`, and flush if `SAVE_INTERVAL_SECONDS` have passed since the last flush."""
        if len(rows):
            self._pending.append(rows)
        if time.monotonic() - self._last_flush_time > SAVE_INTERVAL_SECONDS:
            self._flush()

    def _read(self, predicate: pl.Expr, columns: pl.Expr) -> pl.DataFrame:
        with FileLock(self._directory / ".lock"):
            tables = [_read_file(file, predicate, columns) for file in self._list_files()]
        empty = pl.DataFrame(schema={self._key_column: pl.Binary})
        return pl.concat([empty, *tables], how="diagonal_relaxed").unique(self._key_column)

    def _list_files(self) -> list[Path]:
        return sorted(self._directory.glob("*.arrow"))

    def _flush(self) -> None:
        """Write the buffered rows to a new file, compacting the small files into it if there are too many."""
        self._last_flush_time = time.monotonic()
        if not self._pending:
            return
        with FileLock(self._directory / ".lock"):
            small_files = [file for file in self._list_files() if file.stat().st_size < _SMALL_FILE_BYTES]
            compacted = small_files if len(small_files) > _MAX_SMALL_FILES else []
            tables = [*self._pending, *(_read_file(file, pl.lit(True), pl.all()) for file in compacted)]
            with write_state_file(self._directory / f"{uuid.uuid4().hex}.arrow") as path:
                pl.concat(tables, how="diagonal_relaxed", rechunk=True).write_ipc(path)
            for file in compacted:
                file.unlink(missing_ok=True)
        self._pending = []


def get_cache_root() -> Path:
    """Return the image cache directory, or a per-process temporary directory if it is not writable."""
    with suppress(OSError):
        if os.access(directory := get_cache_directory("pictures"), os.W_OK):
            return directory
    return Path(_get_temporary_directory().name)


@cache
def _get_temporary_directory() -> TemporaryDirectory[str]:
    logger.warning("The cache directory is not writable, so image results are not saved. Set VQADATA_CACHE.")
    return TemporaryDirectory(prefix="vqadata-")


def _read_file(file: Path, predicate: pl.Expr, columns: pl.Expr) -> pl.DataFrame:
    try:
        return pl.scan_ipc(file, glob=False).filter(predicate).select(columns).collect()
    except OSError, pl.exceptions.PolarsError:  # truncated by a crash; its rows will be recomputed
        file.unlink(missing_ok=True)
        return pl.DataFrame()
