"""The definition of a metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes
from vqadata.metrics.accuracy import Scores
from vqadata.metrics.context import ScoringContext
from vqadata.metrics.intervals import Estimate


@dataclass(frozen=True, kw_only=True)
class ScoredRows:
    """The rows of `context.data`, with one reply, one extracted answer and one score each."""

    context: ScoringContext
    #: The model's text, as written.
    replies: pl.Series
    #: What was scored: the answer extracted from each reply, or null if the reply is unreadable.
    predictions: pl.Series
    scores: Scores
    #: The whole dataset, its replies (null where absent), and the mask that selects `context.data`.
    full_data: Dataset
    full_predictions: pl.Series
    is_scored: pl.Series


class WeightedValues(NamedTuple):
    values: Scores
    weights: Scores


class ExtraMetrics(NamedTuple):
    """Entries for `Score.figures` and `Score.notes`."""

    values: dict[str, float]
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Metric:
    """Everything that `score`, the audit and the exporters need to know about one metric."""

    description: str
    #: From one prediction per row to one score per row. A null prediction scores 0.
    score_rows: Callable[[ScoringContext, pl.Series], Scores]
    #: From replies to predictions, with null for an unreadable reply. None scores replies as written.
    extract_answers: Callable[[ScoringContext, pl.Series], pl.Series] | None = None
    #: Each row's score for an unreadable reply, if the official evaluator guesses an option for it.
    score_guesses: Callable[[ScoringContext], Scores] | None = None
    required_columns: Sequence[str] = ()
    #: Whether row scores are between 0 and 1, so that their mean has a Wilson interval.
    is_proportion: bool = True
    higher_is_better: bool = True
    #: From `(rows, cluster_codes, group_codes)` to each group's value. None takes the mean of the row scores.
    aggregate: Callable[[ScoredRows, Codes, Codes], dict[int, Estimate]] | None = None
    #: If `aggregate` is a weighted mean: from `(rows, group_codes)` to each row's value and weight.
    weight_rows: Callable[[ScoredRows, Codes], WeightedValues] | None = None
    #: With `aggregate`: the metric under whose name the audit reports the mean of the row scores.
    mean_metric: str | None = None
    extra_metrics: Sequence[Callable[[ScoredRows], ExtraMetrics]] = ()
    #: Builds the mask of the rows that `score` counts. None counts every labelled row.
    select_rows: Callable[[Dataset], pl.Expr] | None = None
