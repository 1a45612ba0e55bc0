"""Matching the questions of two datasets: on paired images, and between rows without an image."""

import polars as pl

from vqadata.core.factorize import factorize
from vqadata.text.normalise import normalised
from vqadata.text.question_matching import (
    OTHER_SENTENCE,
    WHOLE_PROMPT,
    compute_question_keys,
    list_shortened_signatures,
)

# A shorter text, such as "Why is that?", does not identify a question without its image.
_MIN_TEXT_ONLY_WORDS = 5
_MAX_ANSWER_BYTES = 100

_SCOPE, _OTHER_SCOPE = pl.col("scope"), pl.col("scope_right")


def match_questions(rows: pl.DataFrame, other_rows: pl.DataFrame) -> pl.DataFrame:
    """Return `row, image_id, other_image_id, other_question_id, other_split, is_paraphrase`.

    Args:
        rows: `row, question, answer, image_id, other_image_id`, for each pair of images of a row.
        other_rows: `question, answer, other_image_id, other_question_id, other_split`.
    """
    keys, other_keys = (_attach_keys(_normalise_answers(table)) for table in (rows, other_rows))
    # A question with one more word is a paraphrase only if it has the same answer.
    comparisons = [
        (keys, other_keys, ["text"]),
        (keys, other_keys, ["signature"]),
        (list_shortened_signatures(keys.drop_nulls("answer")), other_keys, ["signature", "answer"]),
        (keys, list_shortened_signatures(other_keys.drop_nulls("answer")), ["signature", "answer"]),
    ]
    return pl.concat(
        _join_keys(left, right, ["other_image_id", *columns])
        # Either side is a whole prompt, or both are questions: two templates may share any other sentence.
        .filter(_SCOPE + _OTHER_SCOPE <= OTHER_SENTENCE)
        .select(
            "row", "image_id", "other_image_id", "other_question_id", "other_split",
            is_paraphrase=columns != ["text"],
        )
        for left, right, columns in comparisons
    )  # fmt: skip


def match_text_only_questions(rows: pl.DataFrame, other_rows: pl.DataFrame) -> pl.DataFrame:
    """Return `row, other_question_id, other_split` for the same question with the same options, if any.

    Args:
        rows: `row, question, choices`.
        other_rows: `question, choices, other_question_id, other_split`.
    """
    options = pl.col("choices").list.eval(pl.element().str.to_lowercase().str.strip_chars(" .")).list.sort()
    keys, other_keys = (
        _attach_keys(table.with_columns(choices=options.list.join("\x1f").replace("", None))).filter(
            pl.col("text").str.count_matches(" ") + 1 >= _MIN_TEXT_ONLY_WORDS
        )
        for table in (rows, other_rows)
    )
    has_no_options = pl.col("choices").is_null()
    comparisons = [
        (keys, other_keys, ["text", "choices"]),
        (keys.filter(has_no_options), other_keys, ["text"]),
        (keys, other_keys.filter(has_no_options), ["text"]),
    ]
    return pl.concat(
        _join_keys(left, right, columns)
        .filter(pl.min_horizontal(_SCOPE, _OTHER_SCOPE) == WHOLE_PROMPT)
        .select("row", "other_question_id", "other_split")
        for left, right, columns in comparisons
    )


def _join_keys(keys: pl.DataFrame, other_keys: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Join on `columns`. Only the smallest id of equal `other_keys` is kept, so repeats do not multiply."""
    return keys.join(
        other_keys.group_by(*columns, "scope", "other_split").agg(pl.min("other_question_id")), on=columns
    )


def _attach_keys(rows: pl.DataFrame) -> pl.DataFrame:
    codes, prompts = factorize(rows["question"])
    rows = rows.drop("question").with_columns(prompt=pl.Series(codes, dtype=pl.UInt32))
    return rows.join(compute_question_keys(prompts), on="prompt").drop("prompt")


def _normalise_answers(rows: pl.DataFrame) -> pl.DataFrame:
    short_answers = rows.select(pl.when(pl.col("answer").str.len_bytes() <= _MAX_ANSWER_BYTES).then("answer"))
    return rows.with_columns(normalised(short_answers.to_series()))
