"""Multiple-choice baselines that read the options and never the question."""

from functools import partial

import numpy as np
import polars as pl

from vqadata.baselines.base import Baseline, Requirement
from vqadata.baselines.context import BaselineContext, Fold
from vqadata.baselines.models.option_model import OptionFeatures


def _predict_random_option(context: BaselineContext, fold: Fold) -> pl.Series:
    return context.select_best_options(fold.test, lambda indices: np.zeros(len(indices)))["prediction"]


def _predict_by_length(sign: int, context: BaselineContext, fold: Fold) -> pl.DataFrame:
    """Select the longest option if `sign` is 1, or the shortest if it is -1."""
    options = context.scorer.options
    lengths = options.text.str.len_chars().cast(pl.Float64).to_numpy()
    mean_lengths = np.bincount(options.row, lengths)[options.row] / options.sizes[options.row]
    deviations = sign * (lengths - mean_lengths)
    scores = deviations / (np.abs(deviations) + 1)  # increasing and below 1, so it serves as the confidence
    return context.select_best_options(fold.test, scores.take)


def _predict_gold_position(context: BaselineContext, fold: Fold) -> pl.Series:
    options = context.scorer.options
    is_training_gold = (options.position == options.gold[options.row]) & fold.train[options.row]
    counts = np.bincount(options.position, is_training_gold)
    scores = counts - np.arange(len(counts)) / len(counts)  # ties go to the lower position
    return context.select_best_options(fold.test, scores[options.position].take)["prediction"]


def _predict_from_options(penalty: float, context: BaselineContext, fold: Fold) -> pl.DataFrame:
    scores = context.get_shared(_build_option_features).fit_and_score(fold.train, penalty)
    return context.select_best_options(fold.test, scores.take)


def _build_option_features(context: BaselineContext) -> OptionFeatures:
    return OptionFeatures.from_options(context.scorer.options)


NEEDS_OPTIONS = Requirement(
    "multiple-choice questions",
    lambda context: "choices" in context.data.columns and bool(context.scorer.options.sizes.any()),
)
CHOICE_BASELINES = {
    "choices-only": Baseline(
        "a model of the options alone", partial(_predict_from_options, 0.5), requirement=NEEDS_OPTIONS
    ),
    # Filtering against the first model alone leaves broad cues, offset by rare ones that only it learns.
    "choices-regularised": Baseline(
        "choices-only, regularised so that only frequent cues count",
        partial(_predict_from_options, 20),
        requirement=NEEDS_OPTIONS,
    ),
    "gold-position": Baseline(
        "the most frequent gold position", _predict_gold_position, requirement=NEEDS_OPTIONS
    ),
    "longest-option": Baseline(
        "the longest option", partial(_predict_by_length, 1), requirement=NEEDS_OPTIONS, is_fitted=False
    ),
    "shortest-option": Baseline(
        "the shortest option", partial(_predict_by_length, -1), requirement=NEEDS_OPTIONS, is_fitted=False
    ),
    "random-option": Baseline(
        "a random option", _predict_random_option, requirement=NEEDS_OPTIONS, is_fitted=False, is_random=True
    ),
}
