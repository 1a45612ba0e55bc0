"""Metrics by name: built in, defined with `@metric`, or under the entry point group `vqadata.metrics`."""

import inspect
from collections import ChainMap
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from vqadata.core.registry import Registry
from vqadata.errors import InputError, format_count
from vqadata.metrics.accuracy import Scores
from vqadata.metrics.base import Metric
from vqadata.metrics.builtin import BUILT_IN_METRICS
from vqadata.metrics.context import ScoringContext

type RowScoreFunction = Callable[[ScoringContext, pl.Series], ArrayLike]

_ROUNDING_TOLERANCE = 1e-9
_USER_METRICS: dict[str, Metric] = {}

METRICS = Registry[Metric]("metric", "vqadata.metrics", ChainMap(_USER_METRICS, BUILT_IN_METRICS))


def metric(name: str, **fields: Any) -> Callable[[RowScoreFunction], Metric]:
    """Define a metric from a function `(context, predictions)` that returns one score per row.

    `context.data` is the dataset. A null prediction, a null score and NaN all count as 0. The first line
    of the function's docstring is the metric's description.

    Args:
        name: The value of `--metric` that selects it. It cannot be a built-in metric's name.
        fields: Other fields of `Metric`, such as `required_columns` or `is_proportion`.
    """
    if not isinstance(name, str):
        raise InputError('@vqadata.metric needs a name, as in @vqadata.metric("token-f1").')
    if name in BUILT_IN_METRICS:
        raise InputError(f"{name!r} is a built-in metric. Choose another name.")

    def register_function(function: RowScoreFunction) -> Metric:
        def score_rows(context: ScoringContext, predictions: pl.Series) -> Scores:
            scores = np.asarray(function(context, predictions), np.float64)
            if scores.shape != (len(predictions),):
                raise InputError(
                    f"The metric {name} returned shape {scores.shape} for "
                    f"{format_count(len(predictions), 'row')}. It must return one score per row."
                )
            scores = np.where(np.isnan(scores) | predictions.is_null().to_numpy(), 0, scores)
            is_out_of_range = (scores < 0) | (scores > 1 + _ROUNDING_TOLERANCE)
            if definition.is_proportion and is_out_of_range.any():
                raise InputError(
                    f"The metric {name} returned {scores[is_out_of_range][0]:g}, which is outside 0 to 1. "
                    "Define it with is_proportion=False."
                )
            return scores

        description = (inspect.getdoc(function) or name).splitlines()[0].removesuffix(".")
        definition = _USER_METRICS[name] = Metric(description, score_rows, **fields)
        return definition

    return register_function
