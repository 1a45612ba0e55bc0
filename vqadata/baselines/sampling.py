"""A sample of a large dataset, on which baselines are scored in a time that hardly depends on its size."""

from dataclasses import replace
from typing import override

import numpy as np
import polars as pl

from vqadata.baselines.context import BaselineContext, Fold
from vqadata.core.factorize import Mask

_TRAINING_ROWS, _SCORED_ROWS = 15_000, 10_000
_MIN_GROUPS = 20


class SampleContext(BaselineContext):
    """Whole split groups of a labelled `population`, selected by a seeded hash.

    The sample has rows of `split` to score, other rows of `split` to fit on, and rows of train.
    """

    def __init__(self, population: BaselineContext, split: str) -> None:
        groups, data, evaluation = population.units, population.data, population.mask_split(split)
        order = groups.shuffle_groups(population.seed, "blind score sample")

        def sample_groups(rows: Mask, row_count: int) -> Mask:
            """Return the mask of all rows in the first groups that hold `row_count` of `rows`."""
            sizes = np.bincount(groups.row_to_group[rows], minlength=len(groups))[order]
            is_selected = np.empty(len(groups), np.bool_)
            is_selected[order] = (sizes > 0) & (
                (sizes.cumsum() <= row_count) | ((sizes > 0).cumsum() <= _MIN_GROUPS)
            )
            return is_selected[groups.row_to_group]

        is_held_out = sample_groups(evaluation, _SCORED_ROWS)
        scored = evaluation & is_held_out
        within = evaluation & sample_groups(evaluation & ~scored, _TRAINING_ROWS)
        training = population.is_train if population.is_train.any() else population.labelled
        others = training & ~evaluation
        #: The mask of the sample in the population.
        self.is_sampled = scored | within | (others & sample_groups(others, _TRAINING_ROWS))
        super().__init__(
            replace(data, questions=data.where(pl.Series(self.is_sampled)).questions.collect().lazy()),
            seed=population.seed,
            units=groups.select_rows(self.is_sampled),
        )
        unsampled = data.select("question_type", "answer").filter(training & ~self.is_sampled)
        self.unsampled_counts = unsampled.group_by("question_type", "answer").len()
        # If `split` is too small to hold rows out, all its sampled rows are cross-validated.
        self._is_held_out = is_held_out[self.is_sampled] if 2 * within.sum() >= scored.sum() else None
        #: The mask of the rows to score in the sample.
        self.is_scored = (evaluation if self._is_held_out is None else scored)[self.is_sampled]

    @override
    def make_cv_folds(self, rows: Mask | None = None, seed: int | None = None) -> list[Fold]:
        """Return one fold that tests the scored rows, in place of five that test every row."""
        if self._is_held_out is None or rows is None:
            return super().make_cv_folds(rows, seed)
        return [Fold(rows & ~self._is_held_out, rows & self._is_held_out)]
