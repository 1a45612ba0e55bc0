"""Parsing and scoring answers that are counts."""

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import map_distinct
from vqadata.errors import InputError, format_count, format_examples
from vqadata.metrics.accuracy import Scores
from vqadata.text.normalise import normalised

# Normalisation converts the number words up to ten.
_WORDS_FROM_ELEVEN = "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty"
_COUNT_QUESTION = r"(?i)\b(?:how many|number of|count)\b"
_COUNT_PATTERN = r"^(\d{1,9})(?:\.0+)?$"


def parse_counts(answers: pl.Series) -> Scores:
    """Return each answer as a count, or NaN."""

    def parse_distinct(texts: pl.Series) -> pl.Series:
        digits = {word: str(number) for number, word in enumerate(_WORDS_FROM_ELEVEN.split(), 11)}
        return normalised(texts).replace(digits).str.extract(_COUNT_PATTERN).cast(pl.Float64)

    return map_distinct(answers, parse_distinct).fill_null(np.nan).to_numpy()


def is_counting_set(data: Dataset) -> bool:
    """Return whether every labelled row's answer is a count, and not a binary label of 0 or 1."""
    answers = data.questions.select(pl.col("answer").drop_nulls())
    samples = (rows.unique().collect().to_series() for rows in (answers.head(100), answers))
    for sample in samples:
        if not len(sample) or np.isnan(counts := parse_counts(sample)).any():
            return False
    return bool(
        counts.max() > 1 or data.select(pl.col("question").str.contains(_COUNT_QUESTION).any()).item()
    )


def compute_count_errors(data: Dataset, predictions: pl.Series) -> Scores:
    """Return predicted minus true count. A prediction without a count is taken as 0."""
    return np.nan_to_num(parse_counts(predictions)) - _parse_gold_counts(data)


def score_counts(data: Dataset, predictions: pl.Series) -> Scores:
    """Return 1 where the predicted count equals the true count, else 0."""
    return np.equal(parse_counts(predictions), _parse_gold_counts(data)).astype(np.float64)


def _parse_gold_counts(data: Dataset) -> Scores:
    answers = data.select("answer").to_series()
    counts = parse_counts(answers)
    if len(invalid := answers.filter(np.isnan(counts)).drop_nulls()):
        raise InputError(
            f"RMSE needs answers that are counts. Found {format_count(len(invalid), 'other answer')}: "
            f"{format_examples(invalid.unique().sort())}. Select the counting questions with "
            "`vqadata derive counting`."
        )
    return counts
