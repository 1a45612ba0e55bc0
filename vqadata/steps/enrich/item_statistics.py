import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset, Results
from vqadata.core.indexing import scatter_values
from vqadata.errors import InputError, format_count
from vqadata.metrics.model_runs import ModelRuns, score_models
from vqadata.steps.step import step
from vqadata.text.normalise import normalised

_MIN_STRONG_MODELS = 3
_LETTER_LABEL = r"^\(?([A-Z])\)?$"
_DECIMALS = 6


class ItemStatisticsResults(Results, frozen=True):
    metric: str
    #: Each model's mean row score in percent, in the order of `model_scores`.
    models: dict[str, float]
    strong_models: list[str]
    questions: int
    solved_by_all: int
    solved_by_none: int
    negative_discrimination: int
    likely_label_errors: int
    notes: list[str]

    def summary(self) -> list[str]:
        return [
            f"Scored {format_count(self.questions, 'question')} for {len(self.models)} models "
            f"({self.metric}): {self.solved_by_all:,} solved by all, {self.solved_by_none:,} by none, and "
            f"{self.negative_discrimination:,} with negative discrimination.",
            f"Marked {format_count(self.likely_label_errors, 'likely label error')}, where the "
            f"{len(self.strong_models)} strongest models agree on another answer.",
            *self.notes,
        ]


@step
def item_statistics(
    data: Dataset,
    *,
    predictions: Sequence[Path],
    strong_models: Annotated[int, msgspec.Meta(ge=2)] | None = None,
    agreement: Annotated[float, msgspec.Meta(gt=0.5, le=1)] = 0.8,
    metric: str | None = None,
    split: str | None = None,
    subset: bool = False,
) -> Dataset:
    """Add each row's difficulty and discrimination from several models, and mark likely label errors.

    `difficulty` is 1 minus the models' mean score. `discrimination` is the correlation, across models, of
    the row's score with the score on the other rows; it is null if either is constant. `likely_label_error`
    is true where the strongest models agree on an answer that scores 0, which is in `suggested_answer`.
    `model_scores` lists each model's score, for `sample representative`. Unscored rows have nulls.

    Args:
        predictions: One file per model, or directories of them.
        strong_models: How many of the best models vote on label errors. By default a third, and at least 3.
        agreement: The fraction of those models that must give the same other answer.
        metric: By default, the dataset's metric.
        subset: Use the questions that every model predicts, even if others lack a prediction.
    """
    runs = score_models(data, predictions, metric=metric, split=split, subset=subset)
    scores, names = runs.scores, list(runs.models)
    if len(names) < max(2, strong_models or 0):
        raise InputError(
            f"--predictions has {format_count(len(names), 'model')}, and item statistics need at least "
            f"{max(2, strong_models or 0)}. Pass one file per model."
        )
    if not runs.scorer.definition.is_proportion:
        raise InputError(
            f"Difficulty needs row scores from 0 to 1, unlike {runs.scorer.metric}. Pass --metric."
        )
    totals = np.array([math.fsum(row) for row in scores.tolist()])  # exact, so independent of row order
    strong_count = strong_models or max(_MIN_STRONG_MODELS, math.ceil(len(names) / 3))
    strong_names = [names[index] for index in np.argsort(-totals, kind="stable")[:strong_count]]
    suggestions = _find_agreed_answers(runs, strong_names, agreement)
    statistics = pl.DataFrame(
        {
            "difficulty": (1 - scores.mean(axis=0)).round(_DECIMALS) + 0.0,
            "discrimination": pl.Series(_compute_discrimination(scores, totals), nan_to_null=True),
            "likely_label_error": suggestions.is_not_null(),
            "suggested_answer": suggestions,
            "model_scores": pl.Series(np.ascontiguousarray(scores.T, np.float32)).arr.to_list(),
        }
    )
    results = ItemStatisticsResults(
        metric=runs.scorer.metric,
        models=dict(zip(names, (100 * totals / len(statistics)).round(_DECIMALS).tolist(), strict=True)),
        strong_models=strong_names,
        questions=len(statistics),
        solved_by_all=int((statistics["difficulty"] == 0).sum()),
        solved_by_none=int((statistics["difficulty"] == 1).sum()),
        negative_discrimination=int((statistics["discrimination"] < 0).sum()),
        likely_label_errors=suggestions.count(),
        notes=runs.notes,
    )
    row_indices = runs.is_scored.arg_true()
    columns = (scatter_values(column, row_indices, len(data)) for column in statistics)
    return data.with_columns(*columns).reporting(results)


def _compute_discrimination(scores: NDArray[np.float64], totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each column's correlation with the sum of the other columns, or NaN where it is undefined."""
    item = scores - scores.mean(axis=0)
    rest = (totals - totals.mean())[:, None] - item
    item_norms, rest_norms = np.linalg.norm(item, axis=0), np.linalg.norm(rest, axis=0)
    denominators = np.where(np.minimum(item_norms, rest_norms) > 1e-9, item_norms * rest_norms, np.nan)
    correlations = (item * rest).sum(axis=0) / denominators
    return np.asarray(correlations.round(_DECIMALS) + 0.0, np.float64)


def _find_agreed_answers(runs: ModelRuns, names: Sequence[str], agreement: float) -> pl.Series:
    """Return, for each row, the answer with score 0 that at least `agreement` of `names` give, or null."""
    errors = pl.concat(
        pl.DataFrame({"answer": rows.predictions}).with_row_index("row").filter(rows.scores == 0)
        for rows in map(runs.models.__getitem__, names)
    ).filter(pl.col("answer").str.strip_chars() != "")
    # Normalisation removes articles, and so would empty the option letter A.
    keys = normalised(errors["answer"]).replace("", None).fill_null(errors["answer"])
    votes = errors.group_by("row", keys.alias("key")).agg(pl.len(), pl.col("answer").mode().min())
    agreed = votes.filter(pl.col("len") >= agreement * len(names) - 1e-9)
    labels = runs.scorer.data.select("answer").to_series().unique()
    if labels.str.contains(_LETTER_LABEL).all():
        # A letter that no row has, such as BLINK's (Z), marks a missing answer.
        spellings = dict(zip(labels.sort().str.extract(_LETTER_LABEL), labels.sort(), strict=True))
        label = pl.col("answer").str.extract(_LETTER_LABEL).replace_strict(spellings, default=None)
        agreed = agreed.with_columns(label.cast(pl.String))
    return scatter_values(agreed["answer"], agreed["row"], len(runs.scorer.data))
