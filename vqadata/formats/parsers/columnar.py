"""Parquet and Arrow IPC files."""

from pathlib import Path

import msgspec
import polars as pl

from vqadata.formats.parsers.hugging_face import decode_class_labels
from vqadata.sources.files import SourceFile

_PARQUET_MAGIC = b"PAR1"
_ARROW_FILE_MAGIC = b"ARROW1"
_ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"


class ExportMetadata(msgspec.Struct):
    """The dataset metadata in a Parquet file that vqadata exported."""

    metric: str | None = None
    collection: str | None = None
    groups: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()


def is_columnar(file: SourceFile) -> bool:
    """Return whether `file` starts like a Parquet file, an Arrow IPC file or an Arrow IPC stream."""
    return file.head.startswith((_PARQUET_MAGIC, _ARROW_FILE_MAGIC, _ARROW_STREAM_MAGIC))


def scan_columnar(file: SourceFile) -> pl.LazyFrame:
    """Scan `file`, replacing Hugging Face `ClassLabel` integers with their names."""
    source = _get_path_or_bytes(file)
    if file.head.startswith(_PARQUET_MAGIC):
        rows = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        return decode_class_labels(rows, pl.read_parquet_metadata(source).get("huggingface"))
    import pyarrow as pa

    stream = pa.BufferReader(source) if isinstance(source, bytes) else pa.memory_map(str(source))
    open_ipc = pa.ipc.open_file if file.head.startswith(_ARROW_FILE_MAGIC) else pa.ipc.open_stream
    table = open_ipc(stream).read_all()
    table.validate(full=True)  # polars does not check buffer offsets
    return decode_class_labels(
        pl.DataFrame(pl.from_arrow(table, rechunk=False)).lazy(),
        (table.schema.metadata or {}).get(b"huggingface"),
    )


def read_export_metadata(file: SourceFile) -> ExportMetadata:
    """Return the metadata that vqadata stored in `file`, or the defaults if it has none."""
    metadata = (
        pl.read_parquet_metadata(_get_path_or_bytes(file)) if file.head.startswith(_PARQUET_MAGIC) else {}
    )
    return msgspec.json.decode(metadata.get("vqadata", "{}"), type=ExportMetadata)


def _get_path_or_bytes(file: SourceFile) -> Path | bytes:
    return file.read() if file.is_compressed else file.container.absolute()
