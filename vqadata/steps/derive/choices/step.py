from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes
from vqadata.core.hashing import uniform
from vqadata.core.schema import IS_LABELLED, REQUIRED_COLUMNS, TEXT_LIST
from vqadata.errors import InputError, format_count
from vqadata.images.units import units
from vqadata.progress import report_progress
from vqadata.steps._columns import with_values
from vqadata.steps.derive.choices.distractors import DistractorMatcher
from vqadata.steps.step import PositiveInt, step
from vqadata.text.normalise import normalised
from vqadata.threads import map_in_threads

FOLD_COLUMN = "choice_fold"

_DEFAULT_FOLD_COUNT, _MIN_ROWS_FOR_FOLDS = 10, 2000
_BUCKET_SIZE = 1000
# Question types with fewer rows per option than this are matched together in one bucket.
_MIN_ROWS_PER_OPTION = 25


class ChoiceResults(Results, frozen=True):
    questions: int
    count: int
    folds: int
    closed: int
    unmatched: int

    def summary(self) -> list[str]:
        lines = [
            f"Gave {self.count} choices to {format_count(self.questions, 'question')}. "
            f"Each set of choices is used {self.count} times, with each choice correct once.",
            f"Dropped {format_count(self.closed, 'yes/no or either-or question')}, "
            f"and {self.unmatched:,} whose answer is too frequent to balance with distractors.",
        ]
        if self.folds > 1:
            lines.append(
                f"Matched within {self.folds} folds, which later splits keep whole ({FOLD_COLUMN}). "
                "For finer splits, split first."
            )
        return lines


@step
def choices(
    data: Dataset,
    *,
    count: Annotated[int, msgspec.Meta(ge=2, le=26)] = 4,
    folds: PositiveInt | None = None,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Convert open-ended questions into multiple choice by adversarial matching, after VCR.

    Similar questions of one split are matched into sets that use each other's answers as choices. Each
    choice is correct once and incorrect `count - 1` times, so the choices alone are uninformative. No
    distractor is one of the question's references, a part or plural of the answer, or an answer that
    annotators often give instead. Yes/no and either-or questions, and those that fit no set, are
    dropped. Rows that are unlabelled or already have choices are unchanged.

    Args:
        count: The number of choices per question.
        folds: Match within this many folds, which later splits keep whole, because a set that spans
            two splits leaks its answers. By default 10 if there is one split of at least 2,000 open
            questions, else 1.
    """
    rows = _select_rows_without_choices(data, split)
    is_closed = _is_closed(rows)
    closed, rows = rows.filter(is_closed)["row"], rows.filter(~is_closed)
    if folds is None:
        one_split = data.select(pl.col("split").filter(IS_LABELLED).n_unique()).item() == 1
        folds = _DEFAULT_FOLD_COUNT if one_split and len(rows) >= _MIN_ROWS_FOR_FOLDS else 1
    fold = units(data).assign_folds(folds, seed) if folds > 1 else np.zeros(len(data), np.intp)
    rows = rows.with_columns(
        fold=fold[rows["row"].to_numpy()], draw=uniform(rows["question_id"], seed, "choices")
    )
    sets = _match_sets(rows, count, seed)
    if not len(sets):
        raise InputError(
            f"Found no {count} different answers that are incorrect for each other in "
            f"{format_count(len(rows), 'open question')}. Yes/no questions are not used. "
            "Add questions, or lower --count."
        )
    matched_rows = rows["row"].gather(sets.ravel())
    choice_lists = (
        rows["answer"].gather(np.repeat(sets, count, axis=0).ravel()).reshape((-1, count)).cast(TEXT_LIST)
    )
    correct = pl.Series("correct_choice", np.tile(np.arange(count), len(sets)), pl.Int32)
    data = with_values(data, matched_rows, choice_lists.alias("choices"), correct)
    if folds > 1:
        names = rows.select(pl.format("{}-{}", "split", "fold").alias(FOLD_COLUMN)).to_series()
        data = with_values(data, matched_rows, names.gather(sets.ravel()))
        data = data.with_metadata(groups=tuple(dict.fromkeys([*data.metadata.groups, FOLD_COLUMN])))
    reasons = pl.repeat(None, len(data), dtype=pl.String, eager=True)
    reasons.scatter(rows["row"], "no set of choices has room for its answer").scatter(matched_rows, None)
    reasons.scatter(closed, "a yes/no or either-or question has no distractors")
    results = ChoiceResults(
        questions=len(matched_rows),
        count=count,
        folds=folds,
        closed=len(closed),
        unmatched=len(rows) - len(matched_rows),
    )
    return data.drop(reasons).with_metadata(metric=None).reporting(results)


def _select_rows_without_choices(data: Dataset, split: str | None) -> pl.DataFrame:
    is_selected = data.in_split(split) & IS_LABELLED & pl.col("question").is_not_null()
    if "choices" in data.columns:
        is_selected &= pl.col("choices").list.len().fill_null(0) == 0
    rows = data.select(*REQUIRED_COLUMNS, is_selected=is_selected).with_row_index("row").filter("is_selected")
    if not len(rows):
        raise InputError("No question has an answer and lacks choices. Add questions with their annotations.")
    return rows


def _is_closed(rows: pl.DataFrame) -> pl.Series:
    """Return whether each question is yes/no or lists its possible answers."""
    question, answer = pl.col("question").str.to_lowercase(), pl.lit(normalised(rows["answer"]))
    contains_answer = question.str.contains(" or ", literal=True) & question.str.contains(
        answer, literal=True
    )
    return rows.select(
        answer.is_in(["yes", "no"]) | (pl.col("answer_type") == "yes/no") | contains_answer
    ).to_series()


def _match_sets(rows: pl.DataFrame, count: int, seed: int) -> Codes:
    """Return sets of `count` indices into `rows`, each in the order of its choices."""
    matched_sets = [np.empty((0, count), np.intp)]
    if len(rows) >= count:
        matcher = DistractorMatcher.from_rows(rows)
        with report_progress("Matching", len(rows), " rows") as advance:
            for sets, row_count in map_in_threads(
                lambda indices: (matcher.match_sets(indices, count), len(indices)), _iter_buckets(rows, count)
            ):
                matched_sets.append(sets)
                advance(row_count)
    sets = np.concatenate(matched_sets)
    sort_keys = uniform(rows["question_id"], seed, "choice order")[sets]
    return np.take_along_axis(sets, np.argsort(sort_keys, axis=1), axis=1)


def _iter_buckets(rows: pl.DataFrame, count: int) -> Iterator[Codes]:
    partition_columns = ["split", "fold", "answer_type"]
    is_frequent = pl.len().over(*partition_columns, "question_type") >= _MIN_ROWS_PER_OPTION * count
    keys = rows.select(
        *partition_columns, "question_type", "draw", kind=pl.when(is_frequent).then("question_type")
    )
    for bucket in (
        keys.with_row_index().sort("question_type", "draw").partition_by(*partition_columns, "kind")
    ):
        yield from np.array_split(bucket["index"].to_numpy().astype(np.intp), -(-len(bucket) // _BUCKET_SIZE))
