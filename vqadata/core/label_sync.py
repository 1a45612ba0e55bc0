"""Keeps a row's label columns consistent when only one of them is edited."""

from contextlib import suppress

import polars as pl

from vqadata.core.indexing import find_choice_index, scatter_values
from vqadata.core.schema import QUESTION_COLUMNS
from vqadata.errors import InputError, format_count, format_examples

LABEL_COLUMNS = ("answer", "answers", "choices", "correct_choice")

_ANSWER, _ANSWERS, _CHOICES, _CORRECT_INDEX = map(pl.col, LABEL_COLUMNS)
_OLD_ANSWER = pl.col("old_answer")
_CORRECT_TEXT = _CHOICES.list.get(_CORRECT_INDEX, null_on_oob=True)


def sync_labels(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    """Return the `LABEL_COLUMNS` of `after`, with each row's unchanged labels updated to match its edit.

    They must agree because metrics read `answers` and `correct_choice`, while priors count `answer`.
    """
    names = [name for name in LABEL_COLUMNS if name in before.columns and name in after.columns]
    rows = after.select(_cast_label_column(after[name]) for name in names)
    rows = rows.hstack(before.select(pl.col(names).name.prefix("old_")))
    is_reference = _ANSWERS.list.contains(_ANSWER).fill_null(False)
    is_stale_answer = _is_unchanged("answer") & ~_is_unchanged("answers") & ~is_reference
    if names == list(LABEL_COLUMNS):
        rows = _sync_correct_choice(rows)
        is_stale_answer &= _CORRECT_INDEX.is_null()
    most_frequent_reference = _ANSWERS.list.eval(pl.element().mode().min()).list.first()
    return rows.with_columns(
        answer=pl.when(is_stale_answer).then(most_frequent_reference).otherwise(_ANSWER),
        answers=_update_references(rows),
    ).select(names)


def _cast_label_column(column: pl.Series) -> pl.Series:
    dtype = QUESTION_COLUMNS[column.name].dtype
    with suppress(pl.exceptions.PolarsError):
        if column.dtype == pl.Null or column.dtype.is_nested() == dtype.is_nested():
            return column.cast(dtype)
    raise InputError(f"The column {column.name!r} must have type {dtype}, not {column.dtype}.")


def _is_unchanged(column: str) -> pl.Expr:
    return pl.col(column).eq_missing(pl.col(f"old_{column}"))


def _sync_correct_choice(rows: pl.DataFrame) -> pl.DataFrame:
    """Update `correct_choice` and `answer` so that `choices[correct_choice] == answer`, or raise."""
    choice_count = _CHOICES.list.len()
    is_out_of_range = (_CORRECT_INDEX < 0) | (choice_count <= _CORRECT_INDEX)
    if len(invalid := rows.filter(~_is_unchanged("correct_choice"), is_out_of_range)):
        raise InputError(
            f"correct_choice {format_examples(invalid['correct_choice'].unique().sort())} is out of range in "
            f"{format_count(len(invalid), 'row')}. It is a zero-based index into the row's choices."
        )
    had_correct_choice = pl.col("old_correct_choice").is_not_null()
    is_text_edited = ~(_is_unchanged("answer") & _is_unchanged("choices"))
    is_stale = _is_unchanged("correct_choice") & is_text_edited & _CORRECT_TEXT.ne_missing(_ANSWER)
    rows = rows.with_columns(
        correct_choice=pl.when(is_stale)
        .then(_find_answer_index(rows))
        .otherwise(_CORRECT_INDEX)
        .cast(pl.Int32),
        must_match=pl.when(is_stale)
        .then(had_correct_choice | _OLD_ANSWER.is_null())
        .otherwise(_CORRECT_INDEX.is_not_null()),
    ).with_columns(
        answer=pl.when(_is_unchanged("answer")).then(pl.coalesce(_CORRECT_TEXT, _ANSWER)).otherwise(_ANSWER)
    )
    is_mismatch = _ANSWER.is_not_null() & _CORRECT_TEXT.ne_missing(_ANSWER)
    if len(invalid := rows.filter("must_match", choice_count > 0, is_mismatch)):
        raise InputError(
            f"answer would differ from the correct choice in {format_count(len(invalid), 'row')}: "
            f"{format_examples(invalid['answer'], 3)}. Set correct_choice in the same edit, or change the "
            "text of the choices without reordering them."
        )
    return rows


def _find_answer_index(rows: pl.DataFrame) -> pl.Expr:
    """Return the index of the choice that equals `answer`.

    If only the choices were edited, fall back to a case-insensitive match, and then to the previous
    index, provided that the number of choices is unchanged and the choice at that index has new text.
    """

    def find_normalised(choices_column: str, texts: pl.Expr) -> pl.Expr:
        targets = rows.select(_normalise_text(texts)).to_series()
        return pl.lit(find_choice_index(rows[choices_column], targets, _normalise_text(_CHOICES)))

    has_same_length = _CHOICES.list.len() == pl.col("old_choices").list.len()
    has_new_text = find_normalised("old_choices", _CORRECT_TEXT).is_null()
    previous_index = pl.when(has_same_length, has_new_text).then(_CORRECT_INDEX)
    return pl.coalesce(
        find_choice_index(rows["choices"], rows["answer"]),
        pl.when(_is_unchanged("answer")).then(
            pl.coalesce(find_normalised("choices", _ANSWER), previous_index)
        ),
    )


def _normalise_text(texts: pl.Expr) -> pl.Expr:
    return texts.str.to_lowercase().str.strip_chars(" .")


def _update_references(rows: pl.DataFrame) -> pl.Expr:
    """Return `answers` with the old answer replaced by the new one, or empty where that is null."""
    is_edited = ~_is_unchanged("answer") & _is_unchanged("answers")
    edited_rows = rows.with_row_index().filter(is_edited, _ANSWER.is_not_null())
    references = edited_rows.explode("answers", empty_as_null=True)
    is_old_answer = _normalise_text(_ANSWERS).eq_missing(_normalise_text(_OLD_ANSWER))
    lists = references.group_by("index").agg(answers=pl.when(is_old_answer).then(_ANSWER).otherwise(_ANSWERS))
    updated = pl.coalesce(pl.lit(scatter_values(lists["answers"], lists["index"], len(rows))), _ANSWERS)
    return pl.when(is_edited, _ANSWER.is_null()).then(_ANSWERS.list.head(0)).otherwise(updated)
