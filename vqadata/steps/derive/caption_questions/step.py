import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes
from vqadata.core.hashing import uniform
from vqadata.errors import InputError, format_count
from vqadata.progress import report_progress
from vqadata.steps.derive._captions import collect_captions, replace_captions
from vqadata.steps.derive._new_rows import exclude_existing_questions
from vqadata.steps.derive.caption_questions.grammar import generate_caption_questions
from vqadata.steps.step import Fraction, PositiveInt, step
from vqadata.text.inflect import to_singular

# The cap on an answer's count is never lower, so that a small dataset keeps its questions.
_MIN_ANSWER_CAP = 10


class CaptionQuestionResults(Results, frozen=True):
    captions: int
    by_type: dict[str, int]
    disputed: int
    repeats: int

    def summary(self) -> list[str]:
        type_counts = ", ".join(f"{kind} {rows:,}" for kind, rows in self.by_type.items())
        return [
            f"Generated {format_count(sum(self.by_type.values()), 'question')} from "
            f"{format_count(self.captions, 'caption')}: {type_counts}.",
            f"Excluded {self.disputed:,} on which captions disagree, and "
            f"{format_count(self.repeats, 'repeat')}.",
        ]


@step
def caption_questions(
    data: Dataset,
    *,
    max_repeats: PositiveInt = 10,
    max_share: Fraction = 0.4,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Convert English captions into COCO-QA style object, number, color and location questions.

    Only simple captions in a closed vocabulary are used. A question is excluded if two captions of its
    image answer it differently. Each new row keeps its `caption`, and the caption rows are dropped.

    Args:
        max_repeats: The maximum count of one question with one answer, in a split.
        max_share: The maximum fraction of a question type that has one answer, in a split. Ten
            occurrences are always allowed.
    """
    captions = collect_captions(data, split)
    candidates = exclude_existing_questions(data, _generate_candidates(captions))
    is_consistent = pl.col("normalised_answer").n_unique().over("image_id", "question") == 1
    rows = candidates.filter(is_consistent).unique(
        ["image_id", "question"], keep="first", maintain_order=True
    )
    if not len(rows):
        raise InputError(
            f"Found no new question in {format_count(len(captions), 'caption')}. "
            "Captions must be simple English "
            "descriptions, such as 'A cat sitting on a red chair'."
        )
    draws = uniform(rows["image_id"] + " " + rows["question"], seed, "caption questions")
    kept = _limit_frequent_answers(rows[np.argsort(draws, kind="stable")], max_repeats, max_share).sort(
        "image_id", "question"
    )
    results = CaptionQuestionResults(
        captions=len(captions),
        by_type=dict(kept.group_by("question_type").len().sort("question_type").iter_rows()),
        disputed=candidates.filter(~is_consistent).n_unique(["image_id", "question"]),
        repeats=len(rows) - len(kept),
    )
    return replace_captions(data, kept.drop("normalised_answer"), split).reporting(results)


def _generate_candidates(captions: pl.DataFrame) -> pl.DataFrame:
    distinct, records = captions["caption"].unique(), []
    with report_progress("Reading captions", len(distinct), " captions") as advance:
        for caption in distinct:
            records += [
                (caption, *question, to_singular(question.answer))
                for question in generate_caption_questions(caption)
            ]
            advance(1)
    columns = dict.fromkeys(
        ["caption", "question_type", "question", "answer", "normalised_answer"], pl.String
    )
    questions = pl.DataFrame(records, columns, orient="row")
    return captions.join(questions, on="caption").sort("image_id", "question", "caption")


def _limit_frequent_answers(shuffled: pl.DataFrame, max_repeats: int, max_share: float) -> pl.DataFrame:
    occurrence_index = pl.int_range(pl.len())
    rows = shuffled.filter(occurrence_index.over("split", "question", "normalised_answer") < max_repeats)
    return pl.concat(
        partition.filter(
            occurrence_index.over("normalised_answer")
            < _compute_answer_cap(partition["normalised_answer"].unique_counts().to_numpy(), max_share)
        )
        for partition in rows.partition_by("split", "question_type")
    )


def _compute_answer_cap(counts: Codes, max_fraction: float) -> int:
    """Return the highest cap on `counts` at which none exceeds `max_fraction` of their sum."""
    cap = int(counts.max())
    while cap > (allowed := max(_MIN_ANSWER_CAP, int(max_fraction * np.minimum(counts, cap).sum()))):
        cap = allowed
    return cap
