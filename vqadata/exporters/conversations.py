"""LLaVA's conversations and chat `messages`. Rows that were read from a conversation return to it."""

import base64
import re
from pathlib import Path

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import ROW_REFERENCE_COLUMNS, TEXT
from vqadata.errors import InputError, format_count, format_examples
from vqadata.exporters.base import ExportContext
from vqadata.exporters.batches import iter_batches
from vqadata.exporters.conversation_templates import (
    LLAVA,
    MESSAGES,
    Dialect,
    build_record_templates,
    build_turn_templates,
)
from vqadata.exporters.prompts import (
    CAPTION_PROMPT,
    get_option_letters,
    select_gold_letter,
    select_image_names,
    select_option,
)
from vqadata.formats.conversations.templates import compute_turn_digests, fill_slot
from vqadata.formats.links import GROUP_PREFIX
from vqadata.images.metadata import remove_image_metadata
from vqadata.threads import map_in_threads

_OPTIONAL_COLUMNS = {
    **dict.fromkeys(("conversation_id", "record_template", "turn_template", "turn_digest"), TEXT),
    **dict.fromkeys(("system_prompt", "video", "image_style"), TEXT),
    **dict.fromkeys(("turn", "turn_count"), pl.Int32()),
}
_BASE64_SLOT = re.compile(r"\$\{base64:(\w+)\}")
_IS_FIRST, _IS_LAST = pl.col("is_first"), pl.col("is_last")


def write_conversations(data: Dataset, path: Path, context: ExportContext) -> None:
    """Write one record per conversation, as a JSON list or, for a `.jsonl` output, as JSON Lines."""
    _validate_splits(list(data.splits))
    dialect = _get_dialect(context)
    # `load` finds a record's own `conversation_id` and `video` groups without a declaration.
    link_columns = [
        name for name in context.link_columns if name.removeprefix(GROUP_PREFIX) not in _OPTIONAL_COLUMNS
    ]
    rows = _order_turns(_select_rows(data, link_columns), dialect)
    if context.format == "llava":
        _validate_single_images(rows)
    rows = build_record_templates(build_turn_templates(rows, dialect), dialect, link_columns)
    is_json_lines = (context.file_suffix or path.suffix) == ".jsonl"
    separator = "\n" if is_json_lines else ",\n"

    def encode_batch(batch: pl.DataFrame) -> bytes:
        return str(_fill_templates(_embed_images(batch, data), separator).str.join("").item()).encode()

    with path.open("wb") as file:
        file.write(b"" if is_json_lines else b"[\n")
        file.writelines(map_in_threads(encode_batch, iter_batches(rows.with_row_index("position").lazy())))
        file.write(b"\n" if is_json_lines else b"\n]\n")


def list_inline_images(data: Dataset, context: ExportContext) -> pl.Series:
    """Return the ids of the images that every record which shows them embeds as base64."""
    if "record_template" not in data.columns:
        return pl.Series("image_id", [], TEXT)
    dialect = _get_dialect(context)
    rows = _order_turns(_select_rows(data, []), dialect)
    is_rebuilt = build_turn_templates(rows, dialect)["is_rebuilt"]
    inline_ids = _list_slot_images(rows.filter(~is_rebuilt))
    return inline_ids.filter(~inline_ids.is_in(rows["names"].filter(is_rebuilt).explode().implode()))


def select_is_derived(data: Dataset) -> pl.Expr:
    """Select whether a step derived each row from another."""
    references = (pl.col(name).is_not_null() for name in ROW_REFERENCE_COLUMNS if name in data.columns)
    return pl.any_horizontal(False, *references)


def _get_dialect(context: ExportContext) -> Dialect:
    return MESSAGES if context.format == "messages" else LLAVA


def _validate_splits(splits: list[str]) -> None:
    if len({split.startswith("train") for split in splits}) > 1:
        raise InputError(
            f"One file would contain the splits {format_examples(splits)}, and a trainer would train on them "
            "all. Pass --split NAME, or export to a directory, which gets a file for each split."
        )


def _validate_single_images(rows: pl.DataFrame) -> None:
    if len(ids := rows.filter(pl.col("names").list.len() > 1, ~pl.col("is_own_form"))["question_id"]):
        raise InputError(
            f"LLaVA's trainer takes one image per record, and there are several in "
            f"{format_count(len(ids), 'row')}: {format_examples(ids, 3)}. Export to llava-next or messages."
        )


def _select_rows(data: Dataset, link_columns: list[str]) -> pl.DataFrame:
    """Return `_OPTIONAL_COLUMNS` and `link_columns`, with each row's prompt, reply and images."""
    letters, dtypes = get_option_letters(data), data.questions.collect_schema()
    options = (f"\n{letter}. " + select_option(letter) for letter in letters)
    # A table's own `turn` or `conversation_id` column does not describe a source conversation.
    available = (
        dtypes
        if "record_template" in dtypes
        else [name for name in ("system_prompt", "video") if dtypes.get(name) == TEXT]
    )
    rows = data.questions.select(
        pl.selectors.by_name("question_id", "image_id", "split", *link_columns),
        *(
            (pl.col(name) if name in available else pl.lit(None)).cast(dtype, strict=False).alias(name)
            for name, dtype in _OPTIONAL_COLUMNS.items()
        ),
        prompt=pl.concat_str(pl.col("question").fill_null(CAPTION_PROMPT), *options, ignore_nulls=True),
        reply=pl.coalesce(select_gold_letter(letters), "answer"),
        names=select_image_names(data),
        is_derived=select_is_derived(data),
    ).collect()
    has_slots = pl.col("turn_template").str.contains("${question}", literal=True)
    has_answer_slot = pl.col("turn_template").str.contains("${answer}", literal=True)
    is_current = has_slots & (has_answer_slot == pl.col("reply").is_not_null())
    if rows["turn_digest"].count():
        labels = data.select(
            pl.selectors.by_name("question", "answer", "choices", "correct_choice", require_all=False)
        )
        is_current |= pl.col("turn_digest") == compute_turn_digests(labels)
    return rows.with_columns(is_current=is_current.fill_null(False))


def _order_turns(rows: pl.DataFrame, dialect: Dialect) -> pl.DataFrame:
    """Make each conversation's rows adjacent and ordered, and compare each with the turn before it.

    A row that a step derived from a turn is a conversation of its own.
    """
    is_source_turn = ~pl.col("is_derived") & pl.col("record_template").is_not_null()
    rows = rows.with_row_index("conversation").with_columns(
        pl.when(is_source_turn).then(pl.col("record_template", "turn_template", "turn", "turn_count")),
        conversation_id=pl.when(is_source_turn).then("conversation_id"),
    )
    if rows["conversation_id"].count():
        is_member = (
            pl.col("conversation_id").is_not_null() & pl.struct("conversation_id", "turn").is_first_distinct()
        )
        first_row = pl.col("conversation").min().over("conversation_id")
        rows = rows.with_columns(conversation=pl.when(is_member).then(first_row).otherwise("conversation"))
        rows = rows.sort("conversation", "turn")
    conversation, image_count = pl.col("conversation"), pl.col("names").list.len().cast(pl.Int32)
    own_key = f'"{dialect.conversation_key}":"${{turns}}"'
    rows = rows.with_columns(
        pl.col("turn", "turn_count").fill_null(1),
        is_first=conversation.ne_missing(conversation.shift()),
        is_last=conversation.ne_missing(conversation.shift(-1)),
        is_own_form=pl.col("record_template").str.contains(own_key, literal=True).fill_null(False),
    )

    def select_previous(column: pl.Expr) -> pl.Expr:
        return pl.when(_IS_FIRST).then(0).otherwise(column.shift())

    return rows.with_columns(
        new_image_count=(image_count - select_previous(image_count)).clip(0),
        follows_gap=pl.col("turn") != select_previous(pl.col("turn")) + 1,
    )


def _list_slot_images(rows: pl.DataFrame) -> pl.Series:
    """Return the ids of the images that have a base64 slot in the templates of `rows`."""
    templates = rows.select("record_template", "turn_template")
    slots = pl.concat([column.str.extract_all(_BASE64_SLOT.pattern).explode() for column in templates])
    return slots.drop_nulls().unique().str.extract(_BASE64_SLOT.pattern)


def _embed_images(rows: pl.DataFrame, data: Dataset) -> pl.DataFrame:
    """Restore the base64 data of the images that the source embedded in its records."""
    if not len(image_ids := _list_slot_images(rows)):
        return rows
    encoded = {
        image.image_id: base64.b64encode(remove_image_metadata(image.read())).decode()
        for image in data.pictures(image_ids)
    }
    if missing_ids := sorted(set(image_ids) - encoded.keys()):
        raise InputError(f"The embedded images {format_examples(missing_ids, 3)} are not in this dataset.")

    def fill_slots(template: str | None) -> str | None:
        return template and _BASE64_SLOT.sub(lambda slot: encoded[slot[1]], template)

    templates = rows.select("record_template", "turn_template")
    return rows.with_columns(pl.Series(column.name, map(fill_slots, column), TEXT) for column in templates)


def _fill_templates(rows: pl.DataFrame, separator: str) -> pl.Series:
    """Return each row's part of the output: its messages, and its record's start or end."""
    rows = rows.with_columns(
        # The answer is filled first. Its slot is the later one, so no inserted text is searched for a slot.
        turn_template=fill_slot(pl.col("turn_template"), "answer", pl.col("reply")),
        record=pl.col("record_template").str.splitn('"${turns}"', 2),
    )
    record = pl.col("record").struct
    return rows.select(
        pl.concat_str(
            pl.when(_IS_FIRST, pl.col("position") > 0).then(pl.lit(separator)),
            pl.when(_IS_FIRST).then(record.field("field_0") + "[").otherwise(pl.lit(",")),
            fill_slot(pl.col("turn_template"), "question", pl.col("prompt")),
            pl.when(_IS_LAST).then("]" + record.field("field_1")),
            ignore_nulls=True,
        )
    ).to_series()
