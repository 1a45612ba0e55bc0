"""Parallel, chunked parsing of large arrays of records in JSON and JSON Lines files."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import batched, chain
from typing import Any, NamedTuple

import jiter
import msgspec
import polars as pl

from vqadata.errors import InputError
from vqadata.formats.base import get_first_record
from vqadata.formats.invalid_rows import DROP_HINT, DroppedRowLog
from vqadata.formats.parsers.json_records import parse_json_records
from vqadata.progress import report_progress
from vqadata.sources.files import SourceFile, make_json_error
from vqadata.threads import map_in_threads

# A block fits the CPU cache. Blocks are batched to amortise the overhead of each call to polars.
BLOCK_BYTES = 3 * 2**16
BLOCKS_PER_BATCH = 32
type BatchTransform = Callable[[pl.DataFrame], pl.DataFrame]


class JsonTable(NamedTuple):
    rows: pl.DataFrame
    #: The other members of the object that contains the array.
    header: dict[str, Any]


def read_json_table(
    file: SourceFile, key: str | None, transform: BatchTransform = lambda rows: rows
) -> JsonTable:
    """Read the records of a top-level array, or of the array under `key`, applying `transform` per batch.

    The array is cut into chunks wherever the text looks like a record boundary. A chunk that parses
    proves that its cut was correct. From the first that does not, the remainder is parsed as one
    document, so an incorrect cut costs time and never changes the result.
    """
    example = get_first_record(file, key or "")
    prefix = _get_array_prefix(file, key)
    blocks = file.iter_blocks(BLOCK_BYTES)
    buffered: list[bytes | memoryview] = [next(blocks, b"")[len(prefix) :]]
    pending_batches: deque[tuple[bytes, ...]] = deque()

    def iter_chunks() -> Iterator[bytes]:
        boundary_pattern = _compile_record_boundary(example)
        for block in blocks:
            if boundary := boundary_pattern.search(block):
                chunk = b"".join([*buffered, memoryview(block)[: boundary.start() + 1]])
                buffered[:] = [memoryview(block)[boundary.start("next") :]]
                yield chunk
            else:
                buffered.append(block)

    def iter_batches() -> Iterator[tuple[bytes, ...]]:
        for batch in batched(iter_chunks(), BLOCKS_PER_BATCH, strict=False):
            pending_batches.append(batch)
            yield batch

    def parse_batch(batch: tuple[bytes, ...]) -> pl.DataFrame | None:
        try:
            chunk_frames = [parse_json_records(chunk, example) for chunk in batch]
        except InputError:
            raise
        except ValueError:
            return None
        return transform(concat_frames(chunk_frames, file.name))

    frames = []
    with report_progress(f"Reading {file.path.name}", unit=" rows") as advance:
        for frame in map_in_threads(parse_batch, iter_batches()) if prefix and example else ():
            if frame is None:
                break
            pending_batches.popleft()
            frames.append(frame)
            advance(len(frame))
    unparsed_chunks = (chunk + b"," for batch in pending_batches for chunk in batch)
    remainder = b"".join([prefix, *unparsed_chunks, *buffered, *blocks])
    try:
        records, header = _split_document(remainder, key)
        frames.append(transform(parse_json_records(records, example)))
    except ValueError as error:
        if not frames or isinstance(error, InputError):
            raise make_json_error(file, error) from error
        cause = re.sub(r" at line \d+ column \d+$", "", str(error))  # relative to `remainder`
        raise make_json_error(file, ValueError(f"{cause}, after record {sum(map(len, frames)):,}")) from error
    return JsonTable(rows=_concat_and_rechunk(frames, file.name), header=header)


def read_json_lines(file: SourceFile, dropped: DroppedRowLog | None = None) -> pl.DataFrame:
    """Read a JSON Lines file. Blank lines are skipped. An invalid line is dropped or is an error."""

    def iter_batches() -> Iterator[tuple[int, list[bytes]]]:
        line_number, buffered = 1, []
        blocks = file.iter_blocks(4 * BLOCK_BYTES)
        if b"}\r{" in file.head:  # classic Mac OS line endings
            blocks = (block.replace(b"\r", b"\n") for block in blocks)
        for block in chain(blocks, [b"\n"]):
            buffered.append(block)
            if b"\n" in block:
                *lines, partial_line = b"".join(buffered).split(b"\n")
                yield line_number, lines
                line_number, buffered = line_number + len(lines), [partial_line]

    def parse_batch(batch: tuple[int, list[bytes]]) -> tuple[pl.DataFrame, list[int]]:
        """Return the rows of the valid lines, and the numbers of the invalid lines."""
        first_line_number, lines = batch
        with suppress(ValueError):
            return parse_json_records(
                b",".join([line for line in lines if line.strip()]), file.json_preview
            ), []
        numbered = {number: line for number, line in enumerate(lines, first_line_number) if line.strip()}
        valid = {number: line for number, line in numbered.items() if _is_json_object(line)}
        return parse_json_records(b",".join(valid.values()), file.json_preview), sorted(
            numbered.keys() - valid
        )

    frames = []
    for rows, invalid_line_numbers in map_in_threads(parse_batch, iter_batches()):
        frames.append(rows)
        for number in invalid_line_numbers:
            if dropped is None:
                raise InputError(
                    f"{file.name}, line {number}, is not a complete JSON object in UTF-8. The file may be "
                    f"truncated, or may need --encoding. {DROP_HINT}"
                )
            dropped.add_row(f"{file.path}, line {number}", "not a complete JSON object")
    return _concat_and_rechunk(frames, file.name)


def is_json_lines(file: SourceFile) -> bool:
    first_line, _, other_lines = file.head.lstrip().partition(b"\n")
    if file.path.suffix.lower() == ".jsonl":
        return first_line.startswith(b"{")
    return bool(other_lines.strip()) and _is_json_object(first_line)


def concat_frames(frames: list[pl.DataFrame], source_name: str) -> pl.DataFrame:
    """Concatenate `frames` over the union of their columns. Incompatible types raise `InputError`."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    with suppress(pl.exceptions.PolarsError):
        return pl.concat(frames, how="diagonal_relaxed")
    try:
        return pl.concat(map(_cast_empty_columns_to_null, frames), how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"A field of {source_name} has different types in different records: {error}"
        ) from error


def _cast_empty_columns_to_null(rows: pl.DataFrame) -> pl.DataFrame:
    """Give all-null columns the Null dtype. As strings, they could conflict with other files' types."""
    return rows.with_columns(
        pl.lit(None).alias(column.name) for column in rows if column.null_count() == len(rows)
    )


def _concat_and_rechunk(frames: list[pl.DataFrame], source_name: str) -> pl.DataFrame:
    """Concatenate and clear `frames`, rechunking a few columns at a time to bound peak memory."""
    columns = deque(concat_frames(frames, source_name))
    frames.clear()
    return pl.DataFrame(
        list(map_in_threads(pl.Series.rechunk, (columns.popleft() for _ in range(len(columns)))))
    )


def _is_json_object(text: bytes) -> bool:
    try:
        return isinstance(jiter.from_json(text), dict)
    except ValueError:
        return False


def _get_array_prefix(file: SourceFile, key: str | None) -> bytes:
    """Return the file's bytes up to and including the array's `[`, or b"" if that is not in `file.head`."""
    if top_level_match := re.match(rb"\s*\[", file.head):
        return top_level_match[0]
    key_match = re.search(re.escape(msgspec.json.encode(key)) + rb"\s*:\s*\[", file.head)
    prefix = file.head[: key_match.end()] if key_match else b""
    return prefix if _is_json_object(prefix + b"]}") else b""


def _compile_record_boundary(example: dict[str, Any]) -> re.Pattern[bytes]:
    """Match the gap before an object that starts with a field that only top-level records have."""
    nested_json = msgspec.json.encode(list(example.values()))
    fields = [field for field in map(msgspec.json.encode, example) if field + b":" not in nested_json]
    return re.compile(rb"\}\s*,\s*(?P<next>\{)\s*(?:" + b"|".join(map(re.escape, fields)) + rb")\s*:")


def _split_document(text: bytes, key: str | None) -> tuple[bytes, dict[str, Any]]:
    """Return the array's records as comma-separated JSON, and the document's other members."""
    document = jiter.from_json(text)
    header = document if isinstance(document, dict) else {}
    records = header.pop(key, None) if isinstance(document, dict) else document
    if not isinstance(records, list):
        raise ValueError(f"it has no list of {key or 'records'}")
    return msgspec.json.encode(records)[1:-1], header
