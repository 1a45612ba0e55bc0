"""Counterfactual questions, in which the word that a question-only model depends on most is masked."""

import polars as pl

from vqadata.baselines.models.question_model import QuestionModel
from vqadata.text.normalise import normalised
from vqadata.text.question_types import OTHER_QUESTION_TYPE, match_vqa_question_types

MASK = "[MASK]"

# The model would read the mask as the word "mask".
_UNKNOWN_WORD = "maskedword"
_WORD = r"[\w']+"
_FUNCTION_WORDS = """
    a an and any are at be been being by can did do does for from has have he her his how in is it its of on
    or she that the their there these they this those to was were what what's which who with you
"""
_CANDIDATES_PER_TYPE = 30
_MIN_VOTES = 3


def with_critical_word(rows: pl.DataFrame, model: QuestionModel) -> pl.DataFrame:
    """Return the rows with a content word after their prefix, with `masked, masked_question, complement`.

    The critical word is the one whose removal gives the correct answer its lowest score under `model`.
    `complement` is the question prefix followed by that word.
    """
    words = pl.col("question").str.extract_all(rf"{_WORD}|[^\w']+")
    token_index = pl.int_range(pl.len()).over("question_id")
    is_word = pl.col("masked").str.contains(_WORD)
    candidates = (
        rows.select("question_id", "answer", tokens=words, question_prefix=_get_question_prefixes(rows))
        .with_columns(masked="tokens")
        .explode("masked")
        .with_columns(token_index=token_index, number=is_word.cum_sum().over("question_id"))
        .filter(
            is_word,
            pl.col("number") > pl.col("question_prefix").str.count_matches(_WORD),
            ~pl.col("masked").str.to_lowercase().is_in(_FUNCTION_WORDS.split()),
        )
        .with_columns(
            before=pl.col("tokens").list.head("token_index").list.join(""),
            after=pl.col("tokens").list.slice(pl.col("token_index") + 1).list.join(""),
        )
    )
    remaining_score = model.estimate_scores(
        candidates["before"] + _UNKNOWN_WORD + candidates["after"], candidates["answer"]
    )
    critical = (
        candidates.with_columns(remaining_score=remaining_score.round(5))
        .sort("remaining_score", "token_index")
        .unique("question_id", keep="first")
    )
    critical = critical.select(
        "question_id",
        "masked",
        masked_question=pl.col("before") + MASK + pl.col("after"),
        complement=pl.col("question_prefix") + " " + pl.col("masked").str.to_lowercase(),
    )
    return rows.join(critical, on="question_id", maintain_order="left")


def list_frequent_answers(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `question_type, normalised_answer` for the most frequent answers of each type."""
    counts = rows.group_by("question_type", normalised_answer=normalised(rows["answer"])).len()
    ranked = counts.sort("len", "normalised_answer", descending=[True, False])
    return ranked.group_by("question_type").head(_CANDIDATES_PER_TYPE).drop("len")


def with_answers_reassigned(
    rows: pl.DataFrame, model: QuestionModel, frequent_answers: pl.DataFrame, top: int
) -> pl.DataFrame:
    """Move to `ruled_out` the references that are among the model's `top` answers to the complement."""
    key_columns = ["question_type", "complement"]
    candidates = rows.select(key_columns).unique().join(frequent_answers, on="question_type")
    candidates = candidates.with_columns(
        support=model.estimate_scores(candidates["complement"], candidates["normalised_answer"]).round(5)
    )
    # An answer with a score of 0 is never among the top answers, even if there are fewer than `top`.
    threshold = pl.col("support").sort(descending=True).get(top - 1, null_on_oob=True).fill_null(0)
    thresholds = candidates.group_by(key_columns).agg(threshold=threshold.clip(lower_bound=1e-5))
    references = rows.select("question_id", *key_columns, "answer", "answers").explode("answers")
    distinct_references = references.select(*key_columns, "answers").unique().join(thresholds, on=key_columns)
    support = pl.Series(
        model.estimate_scores(distinct_references["complement"], distinct_references["answers"]).round(5)
    )
    references = references.join(
        distinct_references.with_columns(is_ruled_out=support >= pl.col("threshold")),
        on=[*key_columns, "answers"],
        maintain_order="left",
    )
    # Otherwise a minority reference would become the row's answer.
    keeps_answer = ~(pl.col("is_ruled_out") & (pl.col("answers") == pl.col("answer"))).any().over(
        "question_id"
    )
    is_kept = ~pl.col("is_ruled_out") & (
        keeps_answer | (pl.len().over("question_id", "answers") >= _MIN_VOTES)
    )
    reassigned = (
        references.with_columns(is_kept=is_kept)
        .group_by("question_id")
        .agg(
            pl.col("answers").filter("is_kept"),
            ruled_out=pl.col("answers").filter("is_ruled_out").unique().sort(),
        )
    )
    return rows.drop("answers").join(reassigned, on="question_id", maintain_order="left")


def _get_question_prefixes(rows: pl.DataFrame) -> pl.Expr:
    """Return the question type if the question starts with it, else its VQA prefix."""
    question_type, prefix = pl.col("question_type"), pl.lit(match_vqa_question_types(rows["question"]))
    starts_with_type = pl.col("question").str.to_lowercase().str.starts_with(question_type + " ")
    return pl.when(starts_with_type).then(question_type).otherwise(prefix.replace(OTHER_QUESTION_TYPE, ""))
