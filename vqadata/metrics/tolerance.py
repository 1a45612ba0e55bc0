"""Open answers whose numbers need not be exact: the rules of ChartQA, MMMU and MathVista."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from vqadata.metrics.accuracy import Scores
from vqadata.metrics.context import ScoringContext
from vqadata.text.normalise import normalise_answer

_RELAXED_TOLERANCE = 0.05
_MMMU_DECIMAL_COUNT = 2


def score_relaxed(context: ScoringContext, predictions: pl.Series) -> Scores:
    return context.references.score_best_match(predictions, partial(_compare_pairs, _is_relaxed_match))


def score_mmmu(context: ScoringContext, predictions: pl.Series) -> Scores:
    """Return 1 for a number that is equal at two decimals, or for text that contains a reference."""
    return context.references.score_best_match(predictions, partial(_compare_pairs, _is_mmmu_match))


def score_mathvista(context: ScoringContext, predictions: pl.Series) -> Scores:
    """Return 1 for an exact match, or a number that matches when rounded to the row's `precision`.

    Where `precision` is null and the answer is an integer, the official evaluator truncates the prediction.
    """
    scores = context.matcher.score_exact(predictions)
    precision = pl.col("precision").cast(pl.Float64) if "precision" in context.data.columns else pl.lit(None)
    rows = context.data.select("answer", precision=precision).with_columns(prediction=predictions)
    rows = rows.with_row_index().filter(pl.Series(scores == 0), pl.col("prediction").is_not_null())
    for index, answer, decimal_count, prediction in rows.drop_nulls("answer").iter_rows():
        for expected in _list_values(answer):
            values = _list_values(prediction)[:1]
            rounded = (
                math.trunc(value) if decimal_count is None else round(value, int(decimal_count))
                for value in values
            )
            scores[index] = expected in rounded
    return scores


def _compare_pairs(
    is_match: Callable[[str, str], bool], predictions: pl.Series, references: pl.Series
) -> Scores:
    return np.array(list(map(is_match, predictions, references, strict=True)), np.float64)


def _list_values(text: str) -> list[float]:
    """Return the values that `text` may denote: none, one, or two for a percentage."""
    from vqadata.metrics.extraction.expressions import parse_quantity

    return quantity.list_values() if (quantity := parse_quantity(text.strip())) else []


def _is_relaxed_match(prediction: str, reference: str) -> bool:
    """Apply ChartQA's rule exactly: `45%` is 0.45, and a reference of 0 is compared as text."""
    value, expected = _parse_percentage(prediction), _parse_percentage(reference)
    if value is not None and expected:
        return abs(value - expected) / abs(expected) <= _RELAXED_TOLERANCE
    return prediction.strip().lower() == reference.strip().lower()


def _parse_percentage(text: str) -> float | None:
    try:
        return float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        return None


def _is_mmmu_match(prediction: str, reference: str) -> bool:
    expected, values = (
        {round(value, _MMMU_DECIMAL_COUNT) for value in _list_values(text)}
        for text in (reference, prediction)
    )
    if expected and values:
        return not expected.isdisjoint(values)
    predicted_words, reference_words = normalise_answer(prediction), normalise_answer(reference)
    if expected:
        return predicted_words == reference_words
    if len(reference_words) == 1:  # the label of a part of the image, as in "step B"
        return predicted_words.split()[-1:] == [reference_words] and len(prediction.split()) <= 2
    return f" {reference_words} " in f" {predicted_words} "
