"""One score per row, under any metric."""

import threading

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_count
from vqadata.metrics.accuracy import Scores
from vqadata.metrics.base import Metric
from vqadata.metrics.boxes import DEFAULT_BOX_CONVENTION, BoxConvention
from vqadata.metrics.context import ScoringContext
from vqadata.metrics.registry import METRICS

#: The official metrics that are replaced by `exact` where a result must not require WordNet.
WUPS_METRICS = ("wups-0.0", "wups-0.9")


def get_default_metric(data: Dataset) -> str:
    """Return the dataset's official metric, or else `choice`, `vqa` or `exact`, depending on its rows.

    VQA accuracy is never the default for a row with fewer than four votes. If the rows need different
    metrics, the result is `mixed`.
    """
    return Scorer(data).metric


def score_rows(data: Dataset, predictions: pl.Series, metric: str | None = None) -> Scores:
    """Score one reply per row of `data`: 0 to 1, or 0 to 10 for CIDEr. A null reply scores 0."""
    scorer, replies = Scorer(data, metric), predictions.cast(pl.String)
    return scorer.score_answers(replies, scorer.extract_answers(replies))


def validate_metric(data: Dataset, name: str) -> Metric:
    """Return the metric `name`. Raise `InputError` if it is unknown or `data` lacks a required column."""
    definition = METRICS.find(name)
    for column in definition.required_columns:
        if column not in data.columns:
            raise InputError(f"The metric {name} needs the column {column!r}, which this dataset lacks.")
    return definition


class Scorer(ScoringContext):
    """`score_rows` for many sets of predictions. The references are read and normalised once."""

    def __init__(
        self, data: Dataset, metric: str | None = None, box_convention: BoxConvention = DEFAULT_BOX_CONVENTION
    ) -> None:
        super().__init__(data, metric, box_convention)
        self.definition = validate_metric(data, self.metric)
        self._lock = threading.Lock()

    def __call__(self, predictions: pl.Series) -> Scores:
        """Score `predictions` as written. For a model's free text, see `extract_answers`."""
        self._validate_length(predictions)
        with self._lock:  # scoring adds the predictions to the references' encoder
            return self.definition.score_rows(self, predictions.cast(pl.String))

    def extract_answers(self, replies: pl.Series) -> pl.Series:
        """Return the final answer of each of `replies`, or null if it is unreadable."""
        self._validate_length(replies)
        if self.definition.extract_answers is None:
            return replies
        with self._lock:
            return self.definition.extract_answers(self, replies)

    def score_answers(self, replies: pl.Series, answers: pl.Series) -> Scores:
        """Score the `answers` that were extracted from `replies`. A blank reply matches no reference."""
        is_blank = ~replies.str.contains(r"\S").fill_null(False).to_numpy()
        scores = np.where(is_blank, 0.0, self(answers))
        if self.definition.score_guesses is None:
            return scores
        is_unreadable = (answers.is_null() & replies.is_not_null()).to_numpy()
        return np.where(is_unreadable, self.definition.score_guesses(self), scores)

    def _validate_length(self, predictions: pl.Series) -> None:
        if len(predictions) != len(self.data):
            raise InputError(
                f"Expected one prediction for each of {format_count(len(self.data), 'row')}, "
                f"but got {len(predictions):,}."
            )

    def get_mean_metric(self) -> str:
        """Return the name under which to report a mean of row scores, or raise `InputError`."""
        name = self.definition.mean_metric if self.definition.aggregate else self.metric
        if name is None:
            raise InputError(
                f"The metric {self.metric} is not a mean of row scores. For captions, use --metric cider."
            )
        return name
