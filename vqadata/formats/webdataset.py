"""WebDataset tar shards: each sample is the members that share a name up to its first dot."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

import jiter
import msgspec
import polars as pl
from polars.io.plugins import register_io_source

from vqadata.core.image_file import MAX_IMAGE_BYTES, has_image_suffix
from vqadata.errors import InputError
from vqadata.formats.base import Reader, ReaderOutput, ReadOptions
from vqadata.formats.column_aliases import get_aliases, has_column, normalise_header
from vqadata.formats.conversations.records import CONVERSATION_KEYS
from vqadata.formats.lazy_image_bytes import attach_lazy_bytes
from vqadata.formats.parsers.json_records import convert_records_to_frame
from vqadata.formats.parsers.tabular import SourceTable
from vqadata.formats.source_splits import infer_split_from_path
from vqadata.sources.files import SourceFile
from vqadata.sources.tar_index import TarMember, split_member_name

_BATCH_SIZE = 128
_TEXT_EXTENSIONS = ("txt", "text", "cls")
type TableReader = Callable[[SourceTable, ReadOptions], ReaderOutput]
#: A shard, with each sample's image members.
type ShardImages = tuple[SourceFile, list[list[TarMember]]]


def _read_shards(
    read_table: TableReader, files: Sequence[SourceFile], options: ReadOptions
) -> Iterator[ReaderOutput]:
    """Read the shards of one directory and split as one table, whose columns then select its format."""
    shard_sets = defaultdict(list)
    for file in files:
        shard_sets[file.container.parent, infer_split_from_path(file)].append(file)
    for (_, split), shards in shard_sets.items():
        records: list[dict[str, Any]] = []
        images = [(shard, _read_samples(shard, records)) for shard in shards]
        fields = convert_records_to_frame(records)
        if not has_column(fields.columns, "question") and "caption" not in fields.columns:
            fields = fields.rename({"txt": "caption"}, strict=False)
        output = read_table(SourceTable(shards[0], _attach_images(fields, images), split), options)
        yield replace(output, format=None) if output.format == "table" else output


def _read_samples(shard: SourceFile, records: list[dict[str, Any]]) -> list[list[TarMember]]:
    """Append each sample's fields to `records`, and return each sample's image members."""
    samples: dict[str, tuple[dict[str, Any], list[TarMember]]] = defaultdict(lambda: ({}, []))
    with shard.open() as stream:
        for member in shard.tar_members:
            key, extension = split_member_name(member.name)
            field, _, kind = extension.rpartition(".")
            if member.size > MAX_IMAGE_BYTES:
                raise InputError(
                    f"{member.name} in {shard.name} exceeds the limit of {MAX_IMAGE_BYTES:,} bytes."
                )
            if has_image_suffix(member.name):
                if not any(word in field for word in ("mask", "depth", "seg")):
                    samples[key][1].append(member)
            elif kind == "json" or kind in _TEXT_EXTENSIONS:
                try:
                    samples[key][0].update(_decode_member(member.read(stream), field, kind))
                except ValueError as error:
                    raise InputError(f"{member.name} in {shard.name} cannot be read: {error}.") from error
    image_lists = []
    for key, (record, images) in samples.items():
        if record:
            records.append(record | {"sample_key": key})
            image_lists.append(sorted(images, key=lambda member: (len(member.name), member.name)))
    return image_lists


def _decode_member(content: bytes, field: str, kind: str) -> dict[str, Any]:
    """Return the fields in `KEY.json`, or the one field in a member such as `KEY.question.txt`."""
    if kind != "json":
        return {field or kind: content.decode("utf-8-sig").strip()}
    value = jiter.from_json(content.removeprefix(b"\xef\xbb\xbf"))
    fields = value if isinstance(value, dict) and not field else {field or "conversations": value}
    for key in fields.keys() & CONVERSATION_KEYS:  # polars would coerce content of mixed types
        fields[key] = msgspec.json.encode(fields[key]).decode()
    return fields


def _attach_images(fields: pl.DataFrame, shards: Sequence[ShardImages]) -> pl.LazyFrame:
    """Return `fields` with the column `image`, or `images`, which is read from the shards on demand."""
    has_lists = any(len(members) > 1 for _, image_lists in shards for members in image_lists)
    dtype = pl.List(pl.Binary) if has_lists else pl.Binary()

    def scan_batches(*_: object) -> Iterator[pl.DataFrame]:
        """`attach_lazy_bytes` reads every row, so polars has no filter or limit to pass."""
        for shard, image_lists in shards:
            with shard.open() as stream:
                for batch in batched(image_lists, _BATCH_SIZE, strict=False):
                    contents = [[member.read(stream) for member in members] for members in batch]
                    values = contents if has_lists else [next(iter(images), None) for images in contents]
                    yield pl.Series("bytes", values, dtype).to_frame()

    # A field that names the sample's image would be taken for a second image column.
    reserved = {*get_aliases("file_name"), *get_aliases("image_ids"), "bytes"}
    fields = fields.rename(lambda name: f"source_{name}" if normalise_header(name) in reserved else name)
    rows = attach_lazy_bytes(fields, register_io_source(scan_batches, schema={"bytes": dtype}))
    return rows.rename({"bytes": "images" if has_lists else "image"})


def create_webdataset_reader(read_table: TableReader) -> Reader:
    """Create the reader. `read_table` reads the samples' table in the format that its columns indicate."""
    return Reader(
        "webdataset",
        "WebDataset tar shards, with each sample's JSON or text and its images",
        recognises=lambda file: bool(file.tar_members),
        read=partial(_read_shards, read_table),
        order=10,
        first_version=2,
    )
