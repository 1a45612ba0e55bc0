"""The rows that repeat or contradict another row, for the audit, the viewer and `clean duplicates`."""

import numpy as np
import polars as pl

from vqadata.bias.audit_context import AuditContext
from vqadata.bias.duplicate_keys import DuplicateKeys
from vqadata.core.dataset import Dataset
from vqadata.core.schema import CONTEXT_COLUMNS, IS_LABELLED, ROW_REFERENCE_COLUMNS
from vqadata.images.units import ensure_duplicates_marked

# Two longer answers, such as descriptions, can differ and both be correct.
_MAX_CONTRADICTING_WORDS = 8

_SCHEMA = pl.Schema(
    {
        "row": pl.UInt32(),
        "question_id": pl.String(),
        "group": pl.String(),
        "answer": pl.String(),
        "votes": pl.Int32(),
        "repeat_of": pl.String(),
        "is_contradicting": pl.Boolean(),
    }
)


def find_duplicate_rows(data: Dataset) -> pl.DataFrame:
    """Return every labelled row that repeats, is repeated by or contradicts another, sorted by group.

    The columns are:

    - `row` and `question_id`: the row's index in `data`, and its id.
    - `group`: the smallest id among the rows with this question, options and context on copies of this image.
    - `answer` and `votes`: the normalised answer, and the number of the row's references that give it.
    - `repeat_of`: the preferred row of the group with this answer; null for that row itself.
    - `is_contradicting`: whether the group has another answer.
    """
    row_indices = data.select(IS_LABELLED).to_series().arg_true()
    if not len(row_indices):
        return _SCHEMA.to_frame()
    labelled = ensure_duplicates_marked(data.where(IS_LABELLED).with_metadata(exact_copies=True))
    context = AuditContext(labelled, metric="exact")
    rows = list_duplicate_rows(context, DuplicateKeys(context))
    return rows.with_columns(row=row_indices.gather(rows["row"]))


def list_duplicate_rows(context: AuditContext, keys: DuplicateKeys) -> pl.DataFrame:
    """Return `find_duplicate_rows` for a context of labelled rows."""
    data, candidates = context.data, keys.restrict_to_copies().question_keys
    if not len(candidates):
        return _SCHEMA.to_frame()
    indices = candidates["row"].to_numpy()
    has_turns = {"conversation_id", "turn"} <= set(data.columns)
    references = [pl.col(name).is_not_null() for name in ROW_REFERENCE_COLUMNS if name in data.columns]
    context_columns = [pl.col(name) for name in (*CONTEXT_COLUMNS, "video") if name in data.columns]
    # Without an image, a group such as a study or a video is what the question is about.
    context_columns += [
        pl.when(pl.col("image_id").is_null()).then(name)
        for name in data.metadata.groups
        if name != "conversation_id"
    ]
    contexts = {f"context_{number}": column for number, column in enumerate(context_columns)}
    rows = data.select(
        "question_id",
        is_training=pl.col("split").str.starts_with("train"),
        is_variant=pl.any_horizontal(False, *references),
        conversation=pl.coalesce(["conversation_id"] * has_turns + ["question_id"]),
        turn=pl.col("turn") if has_turns else pl.lit(1),
        **contexts,
    ).with_columns(turn_count=pl.len().over("conversation"))[indices]
    rows = rows.hstack(candidates).with_columns(
        answer=context.answer_index.answers.gather(context.row_to_answer[indices]),
        votes=np.maximum(context.votes[0][indices], 1),
    )
    rows = _add_dialogue_keys(rows.with_columns(key=pl.col("row").min().over("key", *contexts)))
    # An evaluation row is preferred, so that dropping its repeats also removes the leak.
    rows = rows.sort("is_training", "is_variant", "conversation", "question_id")
    question_id, answer, group = pl.col("question_id"), pl.col("answer"), ("key", "dialogue")
    preferred_id = question_id.first().over(*group, "answer")
    is_short = answer.str.count_matches(" ") < _MAX_CONTRADICTING_WORDS
    rows = rows.with_columns(
        group=question_id.min().over(group),
        repeat_of=pl.when(preferred_id != question_id).then(preferred_id),
        is_contradicting=is_short & (answer.filter(is_short).n_unique().over(group) > 1),
    )
    rows = rows.filter(pl.col("is_contradicting") | (pl.len().over(*group, "answer") > 1))
    return rows.select(*_SCHEMA).cast(_SCHEMA).sort("group", "question_id")


def _add_dialogue_keys(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `dialogue`, which for one of several turns identifies its position and its whole conversation.

    A turn depends on the others, so it is a duplicate only if its whole conversation is.
    """
    rows = rows.filter(pl.len().over("conversation") == pl.col("turn_count"))
    turns = rows.filter(pl.col("turn_count") > 1).sort("turn", "question_id")
    content = pl.format("{}:{}", "key", "answer").str.join("\x1e")
    conversations = (
        turns.group_by("conversation").agg(content=content).with_columns(pl.col("content").rank("dense"))
    )
    rows = rows.join(conversations, on="conversation", how="left")
    return rows.with_columns(dialogue=pl.format("{}:{}", "content", pl.col("turn").fill_null(0)))
