"""The audit of models' predictions: how many blind models answer each row, and the gain from vision."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np
from scipy.special import bdtrc

from vqadata.baselines.chance import ChanceModel
from vqadata.baselines.context import BaselineContext
from vqadata.baselines.model_predictions import (
    MIN_CORRECT_SCORE,
    ModelPredictions,
    VisionGain,
    compute_vision_gains,
)
from vqadata.baselines.models.arrays import find_top_indices
from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, Mask, factorize
from vqadata.errors import InputError
from vqadata.metrics.model_runs import PredictionSources
from vqadata.metrics.score import get_slice_columns

_MAX_SLICE_VALUES = 100


class AnsweredFractions(msgspec.Struct, frozen=True):
    """In percent, the rows that at least 1, 2, ... n of the n blind models answer."""

    name: str
    questions: int
    at_least: list[float]
    #: The same if each model guessed independently.
    chance: list[float]


class ModelComparison(msgspec.Struct, frozen=True):
    """The blind models on one split."""

    answered: AnsweredFractions
    #: For the answer type and each slice column, its values, most frequent first.
    by_slice: dict[str, list[AnsweredFractions]]
    vision_gains: list[VisionGain]


@dataclass(frozen=True)
class AuditedModels:
    """The predictions passed to the audit, under names that no other row of its tables has."""

    blind: ModelPredictions | None = None
    sighted: ModelPredictions | None = None

    @classmethod
    def from_sources(
        cls,
        data: Dataset,
        blind: PredictionSources,
        sighted: PredictionSources,
        rows: Mask,
        reserved_names: Collection[str],
        **options: Any,
    ) -> Self:
        groups, used_names = {}, set(reserved_names)
        for label, sources in (("blind", blind), ("sighted", sighted)):
            if sources:
                models = ModelPredictions.from_sources(data, sources, rows, **options)
                names = {name: f"{name} ({label})" if name in used_names else name for name in models.scores}
                used_names.update(names.values())
                groups[label] = replace(
                    models,
                    answers={names[name]: answers for name, answers in models.answers.items()},
                    scores={names[name]: scores for name, scores in models.scores.items()},
                )
        return cls(**groups)

    def validate_coverage(self, is_evaluated: Mask) -> None:
        if any(each and not each.is_scored[is_evaluated].any() for each in (self.blind, self.sighted)):
            raise InputError(
                "The predictions are for the training split, and the audit scores the other splits. "
                "Select the training split with --split."
            )

    def compare_models(self, context: BaselineContext, splits: dict[str, Mask]) -> dict[str, ModelComparison]:
        """Return a comparison for each of `splits` that the blind models predict."""
        if not (blind := self.blind):
            return {}
        correct_counts = np.sum([scores >= MIN_CORRECT_SCORE for scores in blind.scores.values()], axis=0)
        chance = ChanceModel(context).compute_scores(context.labelled)
        chances, row_to_chance = np.unique(chance.round(4), return_inverse=True)
        model_count = len(blind.scores)
        tail_probabilities = bdtrc(np.arange(model_count), model_count, chances[:, None])

        def measure_rows(name: str, rows: Codes) -> AnsweredFractions:
            histogram = np.bincount(correct_counts[rows], minlength=model_count + 1)
            observed = histogram[::-1].cumsum()[::-1][1:]
            expected = np.bincount(row_to_chance[rows], minlength=len(chances)) @ tail_probabilities
            at_least, at_random = (
                (100 * each / len(rows)).round(6).tolist() for each in (observed, expected)
            )
            return AnsweredFractions(name, len(rows), at_least, at_random)

        def measure_slices(column: str, rows: Codes) -> list[AnsweredFractions]:
            codes, names = factorize(context.data.select(column).to_series().gather(rows))
            largest = find_top_indices(np.bincount(codes), _MAX_SLICE_VALUES).tolist()
            return [measure_rows(names[n], rows[codes == n]) for n in largest if names[n] is not None]

        comparisons = {}
        for split, mask in splits.items():
            if len(rows := np.flatnonzero(mask & blind.is_scored)):
                columns = dict.fromkeys([*get_slice_columns(context.data), "answer_type"])
                slices = {column: measure_slices(column, rows) for column in columns}
                comparisons[split] = ModelComparison(
                    answered=measure_rows("all", rows),
                    by_slice={column: values for column, values in slices.items() if len(values) > 1},
                    vision_gains=self._compute_gains(mask),
                )
        return comparisons

    def _compute_gains(self, rows: Mask) -> list[VisionGain]:
        if not (self.blind and self.sighted):
            return []
        rows = rows & self.blind.is_scored & self.sighted.is_scored
        return compute_vision_gains(self.blind.compute_means(rows), self.sighted.compute_means(rows))
