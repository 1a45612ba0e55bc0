"""How well a subset predicts the scores of models that had no part in drawing it."""

from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, Mask
from vqadata.core.hashing import uniform
from vqadata.metrics.base import ScoredRows
from vqadata.metrics.score import make_estimator
from vqadata.metrics.scorer import Scorer
from vqadata.steps.sample.representative.sampler import GroupSampler

_MAX_TRIALS = 50
# Fewer trials are run on a large dataset, to keep their total row count under this.
_MAX_TRIAL_ROWS = 500_000


class SubsetError(msgspec.Struct, frozen=True):
    #: Between a model's score on the subset and on all rows, in points.
    mean_absolute_error: float
    #: Between the two rankings of the held-out models. None if there is only one, or all are tied.
    kendall_tau: float | None


class HeldOutEvaluation(NamedTuple):
    trial_count: int
    held_out_count: int
    representative: SubsetError
    random: SubsetError


class SubsetScorer:
    """Computes the dataset's metric on a subset from stored row scores, one row of `scores` per model."""

    def __init__(self, data: Dataset, scores: NDArray[np.float64]) -> None:
        self._scorer, self._scores = Scorer(data), scores
        self._is_scored = pl.repeat(True, len(data), eager=True)

    def score_subset(self, is_selected: Mask, model_indices: Codes) -> NDArray[np.float64]:
        scores = self._scores[model_indices]
        if not self._scorer.definition.weight_rows:
            return np.asarray(100 * scores[:, is_selected].mean(axis=1), np.float64)
        return np.array([self._aggregate_scores(row, is_selected.astype(np.intp)) for row in scores])

    def _aggregate_scores(self, scores: NDArray[np.float64], group_codes: Codes) -> float:
        replies = pl.repeat(None, len(scores), dtype=pl.String, eager=True)  # weights depend only on scores
        rows = ScoredRows(
            context=self._scorer, replies=replies, predictions=replies, scores=scores,
            full_data=self._scorer.data, full_predictions=replies, is_scored=self._is_scored,
        )  # fmt: skip
        return make_estimator(self._scorer.definition, rows, np.zeros_like(group_codes))(group_codes)[1].value


def evaluate_on_held_out_models(
    sampler: GroupSampler,
    group_scores: NDArray[np.int64],
    row_to_group: Codes,
    scorer: SubsetScorer,
    seed: int,
) -> HeldOutEvaluation:
    """Repeatedly hold out a third of the models, draw both kinds of subset without them, and score them."""
    model_indices = np.arange(group_scores.shape[1])
    held_out_count = max(1, round(len(model_indices) / 3))
    trial_count = min(_MAX_TRIALS, max(3, _MAX_TRIAL_ROWS // len(row_to_group)))
    full_scores = scorer.score_subset(np.ones(len(row_to_group), np.bool_), model_indices)
    expected, representative, random = [], [], []
    for trial_seed in range(seed * _MAX_TRIALS, seed * _MAX_TRIALS + trial_count):
        order = np.argsort(uniform(model_indices.astype(np.uint64), trial_seed, "held-out models"))
        held_out, known = order[:held_out_count], order[held_out_count:]
        is_selected = sampler.draw_representative(group_scores[:, known], trial_seed)
        expected.append(full_scores[held_out])
        representative.append(scorer.score_subset(is_selected[row_to_group], held_out))
        random.append(scorer.score_subset(sampler.draw_random(trial_seed)[row_to_group], held_out))
    errors = (_measure_error(np.array(expected), np.array(each)) for each in (representative, random))
    return HeldOutEvaluation(trial_count, held_out_count, *errors)


def _measure_error(expected: NDArray[np.float64], actual: NDArray[np.float64]) -> SubsetError:
    """Both arrays have one row per trial. Kendall's tau-b pools the pairs of all trials."""
    first, second = (np.sign((each[:, :, None] - each[:, None, :]).round(9)) for each in (expected, actual))
    denominator = np.sqrt(np.abs(first).sum() * np.abs(second).sum())
    tau = round(float((first * second).sum() / denominator), 6) if denominator else None
    return SubsetError(round(float(np.abs(actual - expected).mean()), 6), tau)
