"""Conversations as reader version 1 converted them, so that the histories it recorded can be rebuilt."""

from dataclasses import replace

import polars as pl

from vqadata.core.schema import TEXT
from vqadata.errors import InputError, format_examples
from vqadata.formats.base import ReaderOutput
from vqadata.formats.image_names import resolve_image_collections
from vqadata.formats.question_ids import keep_id_if_unique
from vqadata.formats.table.choices import extract_inline_choices
from vqadata.formats.table.table_format import TableFormat

_ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}


def _extract_turns(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `row, question, answer` for each user turn. `answer` is the assistant's reply, if any."""
    conversations = rows[
        next((name for name in ("messages", "texts") if name in rows.columns), "conversations")
    ]
    if conversations.dtype == TEXT:
        conversations = conversations.str.json_decode(infer_schema_length=None)
    turns = conversations.to_frame("turn").with_row_index("row").explode("turn").drop_nulls().unnest("turn")
    if {"user", "assistant"} <= set(turns.columns):
        return turns.select("row", question="user", answer=pl.col("assistant").cast(TEXT))
    turns = turns.rename({"role": "from", "content": "value"}, strict=False)
    if turns["value"].dtype == pl.List:  # content parts, each text or an image
        text = pl.col("value").list.eval(pl.element().struct.field("text")).list.join("\n")
        turns = turns.with_columns(value=text)
    turns = turns.with_columns(role=pl.col("from").str.to_lowercase().replace_strict(_ROLES, default=None))
    if len(unknown := turns.filter(pl.col("role").is_null())):
        raise InputError(
            f"record {unknown['row'][0] + 1:,} has a turn from {format_examples(unknown['from'], 1)}, "
            f"but the role must be one of {format_examples(_ROLES)}."
        )
    turns = turns.filter(pl.col("role") != "system")
    same_row = pl.col("row") == pl.col("row").shift(-1)
    reply = pl.when(same_row & (pl.col("role").shift(-1) == "assistant")).then(
        pl.col("value").shift(-1).cast(TEXT)
    )
    return turns.with_columns(answer=reply).filter(role="user").select("row", "answer", question="value")


def _explode_turns(rows: pl.DataFrame) -> pl.DataFrame:
    """Convert one row per conversation to one row per user turn."""
    turns = _extract_turns(rows)
    if turns["row"].n_unique() < len(rows):
        empty_rows = (
            ~pl.int_range(len(rows), eager=True).is_in(turns["row"].cast(pl.Int64).implode())
        ).arg_true()
        raise InputError(f"record {empty_rows[0] + 1:,} has no user turn. Add one or remove the record.")
    rows = keep_id_if_unique(rows.drop("conversations", "messages", "texts", strict=False), "id")
    question = pl.col("question").str.replace_all(r"<image>\n?|\n?<image>$", "")
    rows = rows[turns["row"]].with_columns(turns.select(question, "answer"))
    if turns["row"].is_duplicated().any():
        turn_numbers = turns.select(
            turn=pl.int_range(1, pl.len() + 1).over("row"), is_multi_turn=pl.len().over("row") > 1
        )
        rows = rows.with_columns(turn_numbers["turn"])
        if "id" in rows.columns:
            turn_id = (
                pl.when(turn_numbers["is_multi_turn"]).then(pl.format("{}-{}", "id", "turn")).otherwise("id")
            )
            rows = rows.with_columns(question_id=turn_id).rename({"id": "conversation_id"})
    rows = extract_inline_choices(rows)
    # An open-ended reply is a single answer, even if it parses as a list.
    is_open_ended = pl.col("choices").is_null() if "choices" in rows.columns else pl.lit(True)
    return rows.with_columns(answers=pl.when(is_open_ended).then(pl.concat_list("answer")))


def _group_by_conversation(output: ReaderOutput) -> ReaderOutput:
    is_multi_turn = output.questions is not None and "conversation_id" in output.questions.columns
    return resolve_image_collections(replace(output, groups=("conversation_id",) if is_multi_turn else ()))


VERSION_1_FORMAT = TableFormat(
    "conversations|messages|texts", preprocess=_explode_turns, postprocess=_group_by_conversation
)
