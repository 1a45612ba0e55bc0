"""Conversion of a batch of decoded conversation records to a frame of records and a frame of turns."""

from collections.abc import Mapping
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import jiter
import polars as pl

from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.errors import InputError, format_examples
from vqadata.formats.base import ReadOptions
from vqadata.formats.column_aliases import match_headers
from vqadata.formats.conversations.content import MediaCollector
from vqadata.formats.conversations.templates import IMAGES_SLOT, TURNS_SLOT, encode_template
from vqadata.formats.conversations.turns import Turn, split_turns
from vqadata.formats.invalid_rows import DROP_HINT
from vqadata.formats.parsers.json_records import convert_records_to_frame
from vqadata.formats.parsers.typed_json import build_frame

CONVERSATION_KEYS = ("conversations", "messages", "conversation", "texts")
#: A temporary record field with the ids of images that a table embeds in a column of their own.
EMBEDDED_IDS_KEY = "__embedded_ids"
#: A temporary column that gives a frame without other fields its height.
ROW_INDEX_COLUMN = "__row_index"
# Every turn lists the images before it, so memory grows with the product of the two counts.
MAX_IMAGES_PER_CONVERSATION = 10_000

_TURN_SCHEMA = {"question": TEXT, "answer": TEXT, "turn_template": TEXT, "image_count": pl.UInt32()}
_RECORD_SCHEMA = {
    "record_template": TEXT,
    "turn_count": pl.Int32(),
    "system_prompt": TEXT,
    "video": TEXT,
    "image_style": TEXT,
}


class RecordBatch(NamedTuple):
    #: The source's other fields, and `ROW_INDEX_COLUMN`, with one row per record.
    fields: pl.DataFrame
    #: `_RECORD_SCHEMA`, `images`, and `is_cumulative`: whether a turn has only the images shown so far.
    records: pl.DataFrame
    #: `_TURN_SCHEMA`, in order of record and turn.
    turns: pl.DataFrame


def convert_records(
    records: list[Any], first_number: int, media: MediaCollector, label: str, options: ReadOptions
) -> RecordBatch:
    """Convert `records`, which are modified. `label` and `first_number` locate an invalid record."""
    turns: list[Turn] = []
    summaries, image_lists, valid_records, column_mapping = [], [], [], tuple(options.columns.items())
    for number, record in enumerate(records, first_number):
        try:
            if not isinstance(record, dict):
                raise InputError(f"is {format_examples([record])}, not an object")
            conversation_key = _find_conversation_key(keys := tuple(record))
            image_key = find_image_key(keys, column_mapping)
            record_turns, system_prompt = split_turns(_decode_messages(record.get(conversation_key)), media)
            image_lists.append(_resolve_images(_list_record_images(record, image_key, media), media.images))
        except InputError as error:
            if options.dropped is None:
                raise InputError(f"record {number:,} {error}. Correct or remove it. {DROP_HINT}") from error
            options.dropped.add_row(f"{label}, record {number}", "the conversation is malformed")
            continue
        record[conversation_key] = TURNS_SLOT
        videos = media.videos or record.get("videos")
        video = str(videos[0]) if videos and isinstance(videos, list) else None
        summaries.append(
            (encode_template(record), len(record_turns), system_prompt, video, media.image_style)
        )
        turns += record_turns
        del record[conversation_key]
        record.pop(image_key or "images", None)
        valid_records.append(record)
    row_indices = pl.int_range(len(valid_records), eager=True).alias(ROW_INDEX_COLUMN)
    image_frame = build_frame(image_lists, {"images": TEXT_LIST, "is_cumulative": pl.Boolean})
    return RecordBatch(
        fields=pl.DataFrame([row_indices, *convert_records_to_frame(valid_records)]),
        records=_transpose(summaries, _RECORD_SCHEMA).hstack(image_frame),
        turns=_transpose(turns, _TURN_SCHEMA),
    )


@lru_cache(maxsize=1024)
def find_image_key(keys: tuple[str, ...], column_mapping: tuple[tuple[str, str], ...] = ()) -> str | None:
    """Return the record field that lists the images, or names the only one."""
    headers = match_headers(keys, dict(column_mapping), "it")
    return headers.get("image_ids") or headers.get("file_name")


@lru_cache(maxsize=1024)
def _find_conversation_key(keys: tuple[str, ...]) -> str:
    if (key := next((key for key in CONVERSATION_KEYS if key in keys), None)) is None:
        raise InputError("has no field 'conversations' or 'messages'")
    return key


def _decode_messages(messages: Any) -> list[Any]:
    """Return `messages` as a list. A table may store it as a JSON string."""
    if isinstance(messages, str):
        try:
            messages = jiter.from_json(messages.encode())
        except ValueError as error:
            raise InputError(f"has a conversation that is not valid JSON ({error})") from error
    return messages if isinstance(messages, list) else []


def _list_record_images(record: dict[str, Any], key: str | None, media: MediaCollector) -> list[str]:
    if embedded_ids := record.pop(EMBEDDED_IDS_KEY, None):
        record[key or "images"] = IMAGES_SLOT
        return list(embedded_ids)
    if key is None:
        return []
    if isinstance(images := record[key], list):
        return [name for index in range(len(images)) if (name := media.extract_image(images, index))]
    return [name] if (name := media.extract_image(record, key)) else []


def _resolve_images(record_images: list[str], shown_images: list[str | None]) -> dict[str, Any]:
    """Assign `record_images` to the placeholders in `shown_images`, or to every turn if the counts differ."""
    if max(len(record_images), len(shown_images)) > MAX_IMAGES_PER_CONVERSATION:
        raise InputError(f"has more than the limit of {MAX_IMAGES_PER_CONVERSATION:,} images")
    placeholder_count = shown_images.count(None)
    if placeholder_count == len(shown_images):
        return {"images": record_images, "is_cumulative": placeholder_count == len(record_images)}
    if placeholder_count == len(record_images) or shown_images == record_images:
        remaining = iter(record_images)
        return {"images": [name or next(remaining) for name in shown_images], "is_cumulative": True}
    return {"images": list(dict.fromkeys(filter(None, record_images + shown_images))), "is_cumulative": False}


def _transpose(rows: list[Any], schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    columns = (list(map(itemgetter(index), rows)) for index in range(len(schema)))
    return pl.DataFrame(list(map(pl.Series, schema, columns, schema.values(), strict=True)))
