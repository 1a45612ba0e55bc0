"""Rows that several sources share, as `all.csv` and `reviewed.csv` do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from vqadata.core.schema import CONTEXT_COLUMNS, DROPPED_SCHEMA, QUESTION_COLUMNS, SOURCE_ID, TEXT
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.base import ReaderOutput
from vqadata.formats.casting import decode_categoricals
from vqadata.formats.column_aliases import is_group_column
from vqadata.formats.complete import IS_DERIVED_ID
from vqadata.formats.parsers.json_tables import concat_frames
from vqadata.progress import logger

# The columns that say what is asked. Other passthrough columns, such as a review status, may differ.
_KEY_COLUMNS = ("split", "image_id", "image_ids", "question", "choices")
_ID_COLUMNS = ("question_id", "original_question_id", "conversation_id", "turn")
_KEY, _SOURCE, _LABEL = pl.col("key"), pl.col("source"), pl.col("label")


def remove_overlap(outputs: Sequence[ReaderOutput]) -> tuple[list[ReaderOutput], pl.DataFrame]:
    """Keep one of each row that several sources have in one split. Also return the dropped rows.

    Rows that ask the same question are one row if they have the same id, or if most of one source's rows
    are in another. A conversation is compared whole. Raises `InputError` if such rows' answers differ.
    """
    outputs, no_rows = list(outputs), pl.DataFrame(schema=DROPPED_SCHEMA)
    frames = {index: output.questions for index, output in enumerate(outputs) if output.questions is not None}
    if len(frames) < 2 or not len(candidates := _find_shared_rows(frames)):
        return outputs, no_rows
    # The larger source is preferred, and then the first by name, whatever the order of the arguments.
    order = sorted(frames, key=lambda index: (-len(frames[index]), outputs[index].name))
    candidates = candidates.sort(_LABEL.is_null(), _SOURCE.replace_strict(order, range(len(order))), "row")
    _validate_labels(candidates, outputs)
    candidates = candidates.with_columns(kept_source=_SOURCE.first().over("key"))
    duplicates = candidates.filter(~_KEY.is_first_distinct())
    names = {index: output.label for index, output in enumerate(outputs)}
    dropped = [no_rows]
    for (index,), rows in sorted(duplicates.partition_by("source", as_dict=True).items()):
        reason = "duplicate of a row in " + rows["kept_source"].replace_strict(names, return_dtype=TEXT)
        question_id = f"{names[index]}:" + pl.col("question_id")
        dropped.append(
            frames[index][rows["row"]].select(
                question_id.alias("question_id"), "image_id", "split", step=pl.lit("import"), reason=reason
            )
        )
        is_kept = ~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(rows["row"].implode())
        outputs[index] = replace(outputs[index], questions=frames[index].filter(is_kept))
        logger.warning(
            f"Dropped {format_count(len(rows), 'row')} of {outputs[index].name} that another source has."
        )
    return outputs, pl.concat(dropped)


def _find_shared_rows(frames: dict[int, pl.DataFrame]) -> pl.DataFrame:
    """Return `source, row, key, label` for the rows that are in several `frames` under one `key`."""
    split_counts = Counter(split for rows in frames.values() for split in rows["split"].unique())
    if max(split_counts.values(), default=0) < 2:
        return pl.DataFrame()
    common_columns = set.intersection(*(set(rows.columns) for rows in frames.values()))
    passthrough = sorted(common_columns - {*QUESTION_COLUMNS, "conversation_id", "turn", "record_template"})
    rows = _concat_rows(frames, {*_KEY_COLUMNS, *_ID_COLUMNS, *passthrough, "answers"})
    keys = _compute_keys(rows, passthrough)
    if not keys["key"].is_duplicated().any():
        return pl.DataFrame()
    keys = keys.with_columns(is_shared=_SOURCE.min().over("key") != _SOURCE.max().over("key"))
    keys = keys.with_columns(is_subset=pl.col("is_shared").mean().over("source") > 0.5).filter("is_shared")
    # Outside a subset, the sources' ids must match too or, without ids, the answers.
    tie_breaker = pl.when(~pl.col("is_subset").any().over("key")).then(pl.coalesce("id", _LABEL.cast(TEXT)))
    keys = keys.with_columns(key=pl.struct("key", tie_breaker).hash()).sort("label", "id")
    # Each repetition of a question within a source matches one row of another source.
    is_exact = (_SOURCE.min() != _SOURCE.max()).over("key", "label")
    keys = keys.with_columns(key=pl.struct("key", pl.when(is_exact).then("label")).hash())
    occurrence = pl.int_range(pl.len()).over("key", "source")
    keys = keys.with_columns(key=pl.struct("key", occurrence=occurrence).hash())
    return keys.filter(_KEY.is_duplicated()).select("source", "row", "key", "label")


def _concat_rows(frames: dict[int, pl.DataFrame], columns: set[str]) -> pl.DataFrame:
    selected = [
        decode_categoricals(rows.lazy()).select(
            pl.selectors.by_name(*columns.intersection(rows.columns)),
            __source=index,
            __row=pl.int_range(pl.len(), dtype=pl.UInt32),
            __is_turn="turn_template" in rows.columns,
        )
        for index, rows in frames.items()
    ]
    return concat_frames(pl.collect_all(selected), "the sources")


def _compute_keys(rows: pl.DataFrame, passthrough: Sequence[str]) -> pl.DataFrame:
    """Return `source, row, id`, a hash of what each row asks as `key`, and one of its answers as `label`."""

    def hash_columns(*names: str) -> pl.Expr:
        return pl.struct(pl.selectors.by_name(*names, require_all=False)).hash()

    context = [name for name in passthrough if name in CONTEXT_COLUMNS or is_group_column(name)]
    source_id = pl.when(~IS_DERIVED_ID).then(SOURCE_ID)
    # Without an image, the id or any other column may be what the question is about.
    all_columns = pl.struct(columns=hash_columns(*_KEY_COLUMNS, *passthrough), id=source_id).hash()
    text_only_key = pl.when(pl.col("image_id").is_null()).then(all_columns)
    rows = rows.with_columns(
        __key=text_only_key.otherwise(hash_columns(*_KEY_COLUMNS, *context)),
        __label=pl.when(pl.col("answers").list.len() > 0).then(pl.col("answers").list.sort().hash()),
    )
    key: pl.Expr = pl.col("__key")
    if rows["__is_turn"].any():
        # Training mixes give one prompt and image different replies, so the replies are part of the key.
        turn_key = hash_columns("__key", "__label", "turn")
        if "conversation_id" in rows.columns:
            conversation = pl.coalesce(pl.col("conversation_id").cast(TEXT), "question_id")
            turn_key = pl.struct(turn_key, whole=turn_key.bitwise_xor().over("__source", conversation)).hash()
        key = pl.when("__is_turn").then(turn_key).otherwise(key)
    return rows.select(source="__source", row="__row", id=source_id, key=key, label="__label")


def _validate_labels(candidates: pl.DataFrame, outputs: Sequence[ReaderOutput]) -> None:
    conflicts = candidates.drop_nulls("label").filter(_LABEL.min().over("key") != _LABEL.max().over("key"))
    if not len(conflicts):
        return
    examples = []
    for index, row_index in (
        conflicts.filter(key=conflicts["key"][0])
        .unique("label", maintain_order=True)
        .select("source", "row")
        .head(2)
        .rows()
    ):
        rows = outputs[index].questions
        assert rows is not None
        row = rows.row(row_index, named=True)
        examples.append(f"{format_examples(row['answers'], 3)} in {outputs[index].name}")
    question_count = format_count(conflicts["key"].n_unique(), "question")
    raise InputError(
        f"The sources overlap, and give different answers to {question_count}: "
        f"{format_examples([row['question']])} has {' and '.join(examples)}. Pass only one of the files, and "
        "apply the other's answers with `vqadata clean corrections`."
    )
