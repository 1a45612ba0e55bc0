"""LLaVA conversations and chat `messages`, in JSON or in any other table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

import jiter
import msgspec
import polars as pl

from vqadata.core.schema import TEXT, normalise_split_name
from vqadata.errors import InputError
from vqadata.formats.base import ReaderOutput, ReadOptions, get_first_record, prefix_errors
from vqadata.formats.column_aliases import has_column
from vqadata.formats.conversations.content import MediaCollector
from vqadata.formats.conversations.records import (
    CONVERSATION_KEYS,
    EMBEDDED_IDS_KEY,
    ROW_INDEX_COLUMN,
    convert_records,
)
from vqadata.formats.conversations.rows import build_question_rows
from vqadata.formats.conversations.version_1 import VERSION_1_FORMAT
from vqadata.formats.image_names import resolve_image_collections
from vqadata.formats.parsers.json_tables import concat_frames, is_json_lines
from vqadata.formats.parsers.tabular import SourceTable, read_headers, read_tables
from vqadata.formats.table.embedded_images import attach_embedded_images, extract_embedded_images
from vqadata.formats.table.table_format import TableFormat
from vqadata.formats.table.validation import reject_blank_splits
from vqadata.progress import report_progress
from vqadata.sources.files import SourceFile

_BATCH_SIZE = 4096


@dataclass(frozen=True)
class _ConversationFormat(TableFormat):
    def match_headers(self, headers: Iterable[str]) -> bool:
        """A table with its own question and answers keeps any conversation as a passthrough column."""
        names = set(headers)
        has_labels = any(has_column(names, name) for name in ("answer", "answers", "choices"))
        if has_column(names, "question") and (has_labels or names.isdisjoint(CONVERSATION_KEYS[:2])):
            return False
        return not names.isdisjoint(CONVERSATION_KEYS)

    def can_read(self, file: SourceFile) -> bool:
        if not self.match_headers(read_headers(file)):
            return False
        preview = file.json_preview
        fields = get_first_record(file)
        if isinstance(preview, dict):
            arrays = [key for key in preview if key not in CONVERSATION_KEYS]
            records = [get_first_record(file, key) for key in arrays]
            fields = next((record for record in records if record.keys() & CONVERSATION_KEYS), preview)
        # An extra field called `messages` or `texts`, with other content, does not make a conversation.
        values = [fields[key] for key in CONVERSATION_KEYS if fields.get(key)]
        return not values or any(map(_is_message_list, values))

    def read(self, files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
        if options.version == 1:
            yield from VERSION_1_FORMAT.read(files, options)
            return
        # polars would coerce content that is a string in one message and a list in another.
        json_files = [file for file in files if is_json_lines(file) or _is_json_records(file)]
        for file in json_files:
            yield _convert_batches(ReaderOutput(file), _iter_json_batches(file, options), options)
        for table in read_tables([file for file in files if file not in json_files], options):
            yield self.read_table(table, options)

    def read_table(self, table: SourceTable, options: ReadOptions) -> ReaderOutput:
        with prefix_errors(table.name):
            rows, image_bytes = extract_embedded_images(table.rows)
        output = ReaderOutput(table.source, rows, split=table.split)
        if image_bytes is not None:
            output = attach_embedded_images(output, image_bytes)
            assert output.questions is not None
            id_lists = pl.selectors.by_name("image_ids", require_all=False)
            ids = pl.coalesce(id_lists, pl.concat_list("image_id").list.drop_nulls())
            rows = output.questions.with_columns(ids.alias(EMBEDDED_IDS_KEY))
            rows = rows.drop("image_id", "image_ids", strict=False)
        batches = (list(map(_drop_nulls, batch.to_dicts())) for batch in rows.iter_slices(_BATCH_SIZE))
        return _convert_batches(output, batches, options)


def _is_message_list(value: Any) -> bool:
    if isinstance(value, str):
        return value.lstrip().startswith("[")
    return isinstance(value, list) and isinstance(value[0], dict)


def _is_json_records(file: SourceFile) -> bool:
    preview = file.json_preview
    if isinstance(preview, dict):
        values = (preview[key] for key in CONVERSATION_KEYS if key in preview)
        first = next((value[0] for value in values if value and isinstance(value, list)), None)
        return isinstance(first, dict) and first.keys().isdisjoint(CONVERSATION_KEYS)
    return isinstance(preview, list)


def _iter_json_batches(file: SourceFile, options: ReadOptions) -> Iterator[list[Any]]:
    """Yield the decoded records in batches, because all of them would take several times the file's size."""
    content = file.read()
    if is_json_lines(file):
        numbered_lines = (item for item in enumerate(content.splitlines(), 1) if item[1].strip())
        for lines in batched(numbered_lines, _BATCH_SIZE, strict=False):
            yield list(_decode_lines(lines, file, options))
        return
    try:
        records = msgspec.json.decode(content, type=list[msgspec.Raw])
    except ValueError, RecursionError:  # a single record, or Python's NaN; else this raises the error
        document = file.read_json()
        yield document if isinstance(document, list) else [document]
        return
    for batch in batched(records, _BATCH_SIZE, strict=False):
        try:
            yield jiter.from_json(msgspec.json.encode(batch), cache_mode="keys")
        except ValueError as error:
            raise InputError(f"it is not valid JSON in UTF-8: {error}. Check --encoding.") from error


def _decode_lines(
    lines: Iterable[tuple[int, bytes]], file: SourceFile, options: ReadOptions
) -> Iterator[Any]:
    for number, line in lines:
        try:
            yield jiter.from_json(line, cache_mode="keys")
        except ValueError as error:
            if options.dropped is None:
                raise InputError(
                    f"line {number:,} is not a complete JSON object in UTF-8. The file may be truncated."
                ) from error
            options.dropped.add_row(f"{file.path}, line {number}", "the line is not valid JSON")


def _drop_nulls(value: Any) -> Any:
    """Remove the null fields that a table adds to give all of its objects one type."""
    if isinstance(value, dict):
        return {key: _drop_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_drop_nulls, value)) if isinstance(value, list) else value


def _convert_batches(
    output: ReaderOutput, batches: Iterable[list[Any]], options: ReadOptions
) -> ReaderOutput:
    """Return `output` with the turns of `batches` as its questions."""
    media, converted, record_count = MediaCollector(), [], 0
    headers: dict[str, None] = {}
    with prefix_errors(output.name), report_progress("Reading conversations", unit=" records") as advance:
        for records in batches:
            headers |= dict.fromkeys(records[0] if records and isinstance(records[0], dict) else ())
            batch = convert_records(records, record_count + 1, media, output.label, options)
            converted.append(batch)
            record_count += len(records)
            advance(len(records))
        if not record_count:
            return replace(output, questions=pl.DataFrame(schema={"question": TEXT}))
        if not any(len(batch.turns) for batch in converted):
            raise InputError("no record is a valid conversation, so nothing was dropped.")
    fields, summaries, turns = (
        concat_frames(list(frames), output.name) for frames in zip(*converted, strict=True)
    )
    fields = fields.drop(ROW_INDEX_COLUMN)
    rows = build_question_rows(fields, summaries, turns, output.name, options)
    if "split" in rows.columns and rows["split"].count() and not options.as_split:
        splits = rows["split"].filter(rows["turn"] == 1) if "turn" in rows.columns else rows["split"]
        with prefix_errors(output.name):
            reject_blank_splits(
                splits, "split", output.default_split and normalise_split_name(output.default_split)
            )
    groups = ("conversation_id",) if "conversation_id" in rows.columns else ()
    output = replace(output, questions=rows, groups=groups, headers=(*headers, *fields.columns))
    return _attach_images(output, media.embedded)


def _attach_images(output: ReaderOutput, embedded: dict[str, bytes]) -> ReaderOutput:
    if not embedded and output.images is None:
        return resolve_image_collections(output)
    assert output.questions is not None
    tables = [
        pl.LazyFrame(
            {"image_id": list(embedded), "bytes": list(embedded.values())},
            {"image_id": TEXT, "bytes": pl.Binary},
        )
    ]
    images = pl.concat([*tables, *([] if output.images is None else [output.images.lazy()])], how="diagonal")
    is_embedded = pl.col("file_name").is_in(images.select("image_id").collect().to_series().implode())
    rows = output.questions.with_columns(
        image_id=pl.when(is_embedded)
        .then("file_name")
        .otherwise(pl.coalesce(pl.selectors.by_name("image_id", "file_name", require_all=False))),
        file_name=pl.when(~is_embedded).then("file_name"),
    )
    return replace(output, questions=rows, images=images)


READERS = [
    _ConversationFormat("|".join(CONVERSATION_KEYS)).create_reader(
        "llava", "LLaVA conversations and chat messages, with one row per user turn"
    )
]
