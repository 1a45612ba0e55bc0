"""Parquet shards that `datasets` opens, with each image stored once in a row group."""

from collections.abc import Iterable, Iterator
from functools import partial
from hashlib import file_digest
from itertools import accumulate, chain
from pathlib import Path

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_128

from vqadata.core.arrow import to_standard_arrow
from vqadata.core.dataset import Dataset
from vqadata.exporters.image_files import ImageByteReader
from vqadata.exporters.prompts import select_image_ids
from vqadata.exporters.tables import build_parquet_metadata
from vqadata.progress import report_progress
from vqadata.threads import map_in_threads

SHARD_BYTES = 500 * 10**6
#: The stored size of a row group: about thirty photographs. Small groups are quick to write and preview.
GROUP_BYTES = 4 * 2**20
#: The size of a row group after a reader has expanded it to one copy of the image per row.
EXPANDED_GROUP_BYTES = 100 * 2**20
ROWS_IN_MEMORY = 262_144

_IMAGE = {"_type": "Image"}
_FEATURES = {"image": _IMAGE, "images": {"feature": _IMAGE, "_type": "List"}}
_IMAGE_LEAF_COLUMNS = ("image.bytes", "images.list.element.bytes")


def list_image_features(data: Dataset) -> list[str]:
    return ["image", "images"] if "image_ids" in data.columns else ["image"]


def write_shards(
    data: Dataset, directory: Path, image_bytes: ImageByteReader | None
) -> tuple[dict[str, list[str]], str]:
    """Write each split under `directory/data`. Return the files by split, and a digest of all of them."""
    (directory / "data").mkdir()
    features = {name: _FEATURES[name] for name in list_image_features(data)} if image_bytes else {}
    huggingface_metadata = msgspec.json.encode({"info": {"features": features}}).decode()
    metadata = build_parquet_metadata(data) | {"huggingface": huggingface_metadata}
    shards, digest = {}, xxh3_128()
    with report_progress("Writing", len(data), " rows") as advance:
        for split in data.splits:
            rows = data.questions.filter(pl.col("split") == split)
            if image_bytes:
                rows = rows.with_columns(__image_ids=select_image_ids(data))
                groups = (
                    group
                    for frame in _iter_batches_by_image(rows)
                    for group in _iter_image_row_groups(frame, image_bytes)
                )
                tables = map_in_threads(partial(_embed_images, image_bytes=image_bytes), groups)
            else:
                tables = map_in_threads(to_standard_arrow, _iter_text_row_groups(rows))
            paths: list[Path] = []
            for first_table in tables:
                paths.append(directory / "data" / f"{split}-{len(paths)}")
                with (
                    pa.OSFile(str(paths[-1]), "wb") as file,
                    _open_writer(file, first_table.schema) as writer,
                ):
                    writer.add_key_value_metadata(metadata)
                    for table in chain([first_table], tables):
                        writer.write_table(table)
                        advance(len(table))
                        if file.tell() >= SHARD_BYTES:
                            break
                with paths[-1].open("rb") as shard:
                    file_digest(shard, lambda: digest)
            shards[split] = [
                f"data/{split}-{index:05}-of-{len(paths):05}.parquet" for index in range(len(paths))
            ]
            for path, name in zip(paths, shards[split], strict=True):
                path.rename(directory / name)
    return shards, digest.hexdigest()


def _open_writer(file: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    """Open a writer that dictionary-encodes image bytes, without compression or statistics."""
    pq.write_metadata(schema, empty := pa.BufferOutputStream())
    columns = pq.read_metadata(pa.BufferReader(empty.getvalue())).schema
    other_columns = [column.path for column in columns if column.path not in _IMAGE_LEAF_COLUMNS]
    return pq.ParquetWriter(
        file,
        schema,
        compression=dict.fromkeys(other_columns, "zstd") | dict.fromkeys(_IMAGE_LEAF_COLUMNS, "none"),
        write_statistics=other_columns,
        write_page_index=True,
        # Past this limit the writer would fall back to a copy of the image for each row.
        dictionary_pagesize_limit=2**31 - 1,
        # Without the Arrow schema, the images read back as plain bytes, not as a dictionary.
        store_schema=False,
    )


def _iter_text_row_groups(rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    for frame in rows.collect_batches(chunk_size=32_768):
        if len(frame):
            yield from frame.iter_slices(max(1, int(GROUP_BYTES / _estimate_row_bytes(frame))))


def _estimate_row_bytes(frame: pl.DataFrame) -> float:
    return frame.estimated_size() / len(frame)


def _iter_batches_by_image(rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Yield `rows` in batches, in order, except that all rows of an image follow its first row."""
    row = pl.col("__row")
    first = pl.when(pl.col("image_id").is_null()).then(row).otherwise(row.min().over("image_id"))
    order = (
        rows.select("image_id").with_row_index("__row").select(row, first=first).sort("first", row).collect()
    )
    start = 0
    while start < len(order):
        last = order["first"][min(start + ROWS_IN_MEMORY, len(order)) - 1]
        row_indices = order["__row"][start : order["first"].search_sorted(last, "right")]
        sorted_indices = row_indices.sort()
        part = rows.with_row_index("__row").slice(
            sorted_indices[0], sorted_indices[-1] - sorted_indices[0] + 1
        )
        frame = part.filter(row.is_in(sorted_indices.implode())).drop("__row").collect(engine="streaming")
        yield (
            frame if row_indices.equals(sorted_indices) else frame[sorted_indices.search_sorted(row_indices)]
        )
        start += len(row_indices)


def _iter_image_row_groups(frame: pl.DataFrame, image_bytes: ImageByteReader) -> Iterator[pl.DataFrame]:
    """Split `frame` into row groups at image boundaries, or within an image whose rows expand too much."""
    row_bytes = _estimate_row_bytes(frame)
    start, stored_bytes, expanded_bytes = 0, 0.0, 0.0
    stored_ids: set[str] = set()
    for row_index, image_ids in enumerate(
        chain.from_iterable(part["__image_ids"].to_list() for part in frame.iter_slices())
    ):
        is_full = stored_bytes >= GROUP_BYTES or expanded_bytes >= EXPANDED_GROUP_BYTES
        if is_full and (stored_ids.isdisjoint(image_ids[:1]) or expanded_bytes >= 4 * EXPANDED_GROUP_BYTES):
            yield frame[start:row_index]
            start, stored_bytes, expanded_bytes, stored_ids = row_index, 0, 0, set()
        stored_bytes += row_bytes + sum(
            image_bytes.sizes[image_id] for image_id in image_ids if image_id not in stored_ids
        )
        expanded_bytes += row_bytes + sum(image_bytes.sizes[image_id] for image_id in image_ids)
        stored_ids.update(image_ids)
    yield frame[start:]


def _embed_images(group: pl.DataFrame, image_bytes: ImageByteReader) -> pa.Table:
    def build_image_array(image_ids: pl.Series) -> pa.StructArray:
        distinct = image_ids.drop_nulls().unique(maintain_order=True)
        codes = image_ids.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).rechunk().to_arrow()
        buffer = pa.BufferOutputStream()  # Arrow's memory pool avoids an allocation per group
        offsets = _compute_offsets(buffer.write(image_bytes.read(image_id)) for image_id in distinct)
        content = pa.Array.from_buffers(
            pa.binary(), len(distinct), [None, offsets.buffers()[1], buffer.getvalue()]
        )
        fields = [pa.DictionaryArray.from_arrays(codes, content), pa.nulls(len(codes), pa.string())]
        return pa.StructArray.from_arrays(fields, ["bytes", "path"], mask=pc.is_null(codes))

    image_ids = group["__image_ids"]
    table = to_standard_arrow(group.drop("__image_ids")).add_column(
        0, "image", build_image_array(image_ids.list.first())
    )
    if "image_ids" not in group.columns:
        return table
    offsets = _compute_offsets(image_ids.list.len())
    return table.add_column(
        1, "images", pa.ListArray.from_arrays(offsets, build_image_array(image_ids.explode().drop_nulls()))
    )


def _compute_offsets(lengths: Iterable[int]) -> pa.Array:
    """Return list offsets for `lengths`, without `pa.array`, whose import of pandas is slow."""
    return pl.Series(list(accumulate(lengths, initial=0)), dtype=pl.Int32).to_arrow()
