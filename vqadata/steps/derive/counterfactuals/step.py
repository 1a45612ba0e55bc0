from dataclasses import replace
from typing import Literal

import polars as pl

from vqadata.baselines import question_only
from vqadata.core.dataset import Dataset, Results
from vqadata.core.hashing import uniform
from vqadata.core.schema import IS_LABELLED, TEXT_LIST
from vqadata.errors import InputError, format_count
from vqadata.progress import report_progress
from vqadata.steps.derive._new_rows import append_questions
from vqadata.steps.derive.counterfactuals.masked_objects import render_masked_images, with_named_objects
from vqadata.steps.derive.counterfactuals.masked_words import (
    list_frequent_answers,
    with_answers_reassigned,
    with_critical_word,
)
from vqadata.steps.step import PositiveInt, step
from vqadata.threads import map_in_threads

ORIGINAL_COLUMN = "counterfactual_of"

_BATCH_SIZE = 50_000


class CounterfactualResults(Results, frozen=True):
    originals: int
    masked_words: int
    masked_objects: int
    pictures: int
    without_answer: int

    def summary(self) -> list[str]:
        return [
            f"Of {format_count(self.originals, 'question')}, masked a word in {self.masked_words:,} "
            f"and objects for {self.masked_objects:,} ({format_count(self.pictures, 'new image')}).",
            f"New rows with no answer left: {self.without_answer:,}. See their ruled_out answers.",
        ]


@step
def counterfactuals(
    data: Dataset,
    *,
    mask: Literal["either", "word", "objects"] = "either",
    top: PositiveInt = 5,
    max_pictures: PositiveInt = 10_000,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Add CSS-style counterfactual samples by masking a question's critical word or the objects it names.

    The critical word is the word after the question prefix on which the question-only model's score for
    the answer depends most. References that the model predicts from the prefix and that word alone move
    from `answers` to `ruled_out`. Masking objects rules out the answer; a question about their count or
    existence gets "0" or "no" if the annotation is exhaustive. A new row has its original's id in
    `counterfactual_of`, and stays with it in later splits.

    Args:
        mask: `either` chooses at random where both are possible.
        top: The number of the model's top answers that are ruled out when a word is masked.
        max_pictures: The maximum number of masked images. They are held in memory and stored in the dataset.
        split: Work on this split only. By default train, if there is one.
    """
    split = split or ("train" if "train" in data.splits else None)
    source = data.where(
        data.in_split(split) & IS_LABELLED & pl.col("question").is_not_null() & _has_no_counterfactual(data)
    )
    if not len(source):
        raise InputError(
            "There are no labelled questions that lack a counterfactual. Pass the annotations too."
        )
    inherited = ["question_type", "answer_type", "split", *data.metadata.groups]
    if "image_ids" in data.columns:
        inherited.append("image_ids")
    rows = source.select(
        *dict.fromkeys(["question_id", "image_id", "question", "answer", "answers", *inherited])
    )
    rows = rows.with_columns(draw=uniform(rows["question_id"], seed, "counterfactuals"))
    frames, images = [], pl.DataFrame(schema={"image_id": pl.String})
    if mask != "word":
        chosen = rows.filter(pl.col("draw") < 0.5) if mask == "either" else rows
        masked_rows, images = _with_objects_masked(chosen, data, max_pictures)
        frames.append(masked_rows)
        rows = rows.join(masked_rows, on="question_id", how="anti", maintain_order="left")
    if mask != "objects" and len(rows):
        frames += _with_words_masked(rows, source, top)
    new_rows = pl.concat(frames, how="diagonal_relaxed").sort("question_id")
    if not len(new_rows):
        raise InputError(
            "Nothing can be masked. A word must follow the question prefix; objects need boxes, and "
            "their image files (--images)."
        )
    new_rows = new_rows.drop("draw", "answer").with_columns(
        pl.col("question_id").alias(ORIGINAL_COLUMN),
        question_id=pl.col("question_id") + ":masked-" + pl.col("mask"),
    )
    masked_word_count = int((new_rows["mask"] == "word").sum())
    unanswered_count = int((new_rows["answers"].list.len() == 0).sum())
    results = CounterfactualResults(
        originals=len(source),
        masked_words=masked_word_count,
        masked_objects=len(new_rows) - masked_word_count,
        pictures=len(images),
        without_answer=unanswered_count,
    )
    images = images.join(
        data.images.select("image_id").collect(), on="image_id", how="anti", maintain_order="left"
    )
    data = replace(data, images=pl.concat([data.images, images.lazy()], how="diagonal_relaxed"))
    return append_questions(data, new_rows).reporting(results)


def _has_no_counterfactual(data: Dataset) -> pl.Expr:
    """Select the rows that are neither a counterfactual nor the original of one."""
    if ORIGINAL_COLUMN not in data.columns:
        return pl.lit(True)
    original_ids = data.select(ORIGINAL_COLUMN).to_series().drop_nulls()
    return pl.col(ORIGINAL_COLUMN).is_null() & ~pl.col("question_id").is_in(original_ids.implode())


def _with_objects_masked(
    rows: pl.DataFrame, data: Dataset, max_images: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    if "image_ids" in rows.columns:  # the objects of a question about several images could be in any
        rows = rows.filter(pl.col("image_ids").list.len().fill_null(0) < 2).drop("image_ids")
    rows = with_named_objects(rows, data).with_columns(
        new_image_id=pl.format("{}:masked-{}", "image_id", "masked")
    )
    requests = rows.sort("draw").unique("new_image_id", keep="first", maintain_order=True).head(max_images)
    images = render_masked_images(data, requests.select("image_id", "new_image_id", "masked_boxes")).sort(
        "image_id"
    )
    rows = rows.with_columns(image_id="new_image_id").join(images, on="image_id", how="semi")
    answers = pl.concat_list("new_answer").list.drop_nulls()
    rows = rows.with_columns(answers=answers, ruled_out=pl.concat_list("answer"), mask=pl.lit("objects"))
    return rows.drop("new_image_id", "new_answer"), images


def _with_words_masked(rows: pl.DataFrame, source: Dataset, top: int) -> list[pl.DataFrame]:
    model, frequent_answers = (
        question_only.fit_question_model(source),
        list_frequent_answers(source.select("question_type", "answer")),
    )

    def with_word_masked(batch: pl.DataFrame) -> pl.DataFrame:
        masked = with_answers_reassigned(with_critical_word(batch, model), model, frequent_answers, top)
        return masked.with_columns(question="masked_question", mask=pl.lit("word"))

    frames = []
    with report_progress("Masking", len(rows), " questions") as advance:
        for masked in map_in_threads(
            with_word_masked, rows.cast({"answers": TEXT_LIST}).iter_slices(_BATCH_SIZE)
        ):
            frames.append(masked.drop("masked_question", "complement"))
            advance(len(masked))
    return frames
