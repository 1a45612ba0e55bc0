"""Adversarial filtering against the cross-validated question-only model alone."""

from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from vqadata.baselines.context import BaselineContext
from vqadata.baselines.question_only import QuestionOnlyBaseline
from vqadata.core.dataset import Results
from vqadata.core.factorize import Codes, Mask, combine_codes, factorize
from vqadata.core.hashing import uniform
from vqadata.errors import format_count
from vqadata.progress import report_progress
from vqadata.steps._blind_score import compute_accuracy
from vqadata.steps._groups import rank_within_groups, regroup_cells
from vqadata.steps._labelled_rows import LabelledRows
from vqadata.steps.balance._downsampling import format_kept_rows

# A question type with two rows has at most two answers, which overstates chance. Small types are pooled.
_MIN_TYPE_ROWS = 20
_MAX_TYPES_SHOWN = 8
_MIN_ROWS_SHOWN = 20


class AnswerTypeAccuracy(msgspec.Struct, frozen=True):
    """The filtering model's exact match on one answer type, in percent."""

    rows: int
    before: float | None
    after: float | None
    chance: float | None


class QuestionFilterResults(Results, frozen=True):
    rows: int
    kept: int
    rounds: int
    #: Whether every answer type of every split ended within a standard error of chance, or below.
    at_chance: bool
    #: The part of the budget set by `keep` that was not used.
    rows_left_to_drop: int
    answer_types: dict[str, AnswerTypeAccuracy]

    def summary(self) -> list[str]:
        status = "The filtering model is at chance."
        if not self.at_chance:
            remedy = "More --rounds" if self.rows_left_to_drop else "A lower --keep"
            status = f"The filtering model is still above chance. {remedy} would reduce it."
        return [
            f"Kept {format_kept_rows(self.kept, self.rows)} after {format_count(self.rounds, 'round')}.",
            status,
            *(
                f"  {name}: exact match {score.before:.1f} -> {score.after:.1f}, chance {score.chance:.1f}."
                for name, score in list(self.answer_types.items())[:_MAX_TYPES_SHOWN]
                if score.after is not None and score.rows >= _MIN_ROWS_SHOWN
            ),
        ]


def filter_by_question_model(
    labelled: LabelledRows, budget: int, rounds: int, seed: int
) -> tuple[Mask, QuestionFilterResults]:
    """Return the rows to keep, after dropping at most `budget` of them, and the results."""
    adversary = _Adversary(labelled, seed)
    variant_counts = np.bincount(labelled.row_to_original, minlength=len(labelled))
    is_kept = np.ones(len(labelled), np.bool_)
    with report_progress("Filtering", rounds + 1, " fits") as advance:
        is_correct, confidences = adversary.predict_first_round(seed)
        was_correct, round_count = is_correct, 0
        advance(1)
        while round_count < rounds:
            candidates = adversary.rank_surplus_rows(is_kept, is_correct, confidences)
            total_costs = np.cumsum(variant_counts[candidates])
            # Early rounds drop the most, which leaves the later ones for what the refits uncover.
            round_budget = 2 * budget / (rounds - round_count + 1)
            is_affordable = (total_costs - variant_counts[candidates] < round_budget) & (
                total_costs <= budget
            )
            if not len(dropped := candidates[is_affordable]):
                break
            budget -= int(total_costs[len(dropped) - 1])
            is_kept[dropped] = False
            is_kept, round_count = is_kept[labelled.row_to_original], round_count + 1
            is_correct, confidences = adversary.predict(is_kept, seed + round_count)
            advance(1)

    results = QuestionFilterResults(
        rows=int(labelled.is_selected.sum()),
        kept=int(is_kept[labelled.is_selected].sum()),
        rounds=round_count,
        at_chance=not len(adversary.rank_surplus_rows(is_kept, is_correct, confidences)),
        rows_left_to_drop=budget,
        answer_types=_score_answer_types(adversary, labelled.is_selected, is_kept, was_correct, is_correct),
    )
    return is_kept, results


def _score_answer_types(
    adversary: _Adversary, is_selected: Mask, is_kept: Mask, was_correct: Mask, is_correct: Mask
) -> dict[str, AnswerTypeAccuracy]:
    """Return the accuracy on each answer type before and after filtering, largest type first."""
    chances, row_to_type = adversary.compute_chance(is_kept), adversary.row_to_answer_type
    accuracies = {}
    for code in np.argsort(-np.bincount(row_to_type[is_selected]), kind="stable").tolist():
        if (mask := is_selected & (row_to_type == code)).any():
            accuracies[adversary.answer_types[code]] = AnswerTypeAccuracy(
                rows=int(mask.sum()),
                before=compute_accuracy(was_correct, mask),
                after=compute_accuracy(is_correct, mask & is_kept),
                chance=compute_accuracy(chances, mask & is_kept),
            )
    return accuracies


class _Adversary:
    """Cross-validates the question-only model, and ranks the correct answers that exceed chance.

    A coarse stratum is a split's answer type, and a fine stratum is a question type within that.
    """

    def __init__(self, labelled: LabelledRows, seed: int) -> None:
        self._labelled = labelled
        self._context = BaselineContext(labelled.rows, seed=seed)
        self._model = QuestionOnlyBaseline(self._context)
        self._gold_classes = self._context.targets.lookup_classes(labelled.get_column("answer"))
        self._draws = uniform(labelled.get_column("question_id"), seed, "balance blind")
        #: The row masks within which the model is cross-validated.
        self._pools = [np.ones(len(labelled), np.bool_)]
        self.row_to_answer_type, self.answer_types = factorize(labelled.get_column("answer_type"))
        self._coarse_strata = combine_codes(labelled.split_codes, self.row_to_answer_type)
        types = combine_codes(self._coarse_strata, labelled.encode_column("question_type"))
        types = np.where(np.bincount(types)[types] < _MIN_TYPE_ROWS, 0, types + 1)
        self._index = regroup_cells(labelled.cells, self._coarse_strata, types)
        self._fine_strata = self._index.cell_to_group[self._index.row_to_cell]

    def predict_first_round(self, seed: int) -> tuple[Mask, NDArray[np.float64]]:
        """Predict all rows, with the splits pooled and separately, and keep the more accurate method.

        Pooling hides the bias if the splits have different priors.
        """
        splits, is_selected = self._labelled.split_codes, self._labelled.is_selected
        (all_rows,) = self._pools
        self._context.make_cv_folds()  # raises if the data cannot be cross-validated
        pooled = self.predict(all_rows, seed)
        if splits.any():
            self._pools = [splits == code for code in np.unique(splits[is_selected])]
            separate = self.predict(all_rows, seed)
            if separate[0][is_selected].sum() > pooled[0][is_selected].sum():
                return separate
            self._pools = [all_rows]
        return pooled

    def predict(self, is_kept: Mask, seed: int) -> tuple[Mask, NDArray[np.float64]]:
        """Return whether each kept row's out-of-fold prediction is correct, and its confidence."""
        context = self._context
        pools = [is_kept & pool for pool in self._pools if len(context.units.select_rows(is_kept & pool)) > 1]
        if not pools:
            return np.zeros_like(is_kept), np.zeros(len(is_kept))
        output = self._model.predict([fold for pool in pools for fold in context.make_cv_folds(pool, seed)])
        is_correct = is_kept & (context.targets.lookup_classes(output["prediction"]) == self._gold_classes)
        return is_correct, output["confidence"].fill_null(0).to_numpy()

    def compute_chance(self, is_kept: Mask) -> NDArray[np.float64]:
        """Return one over each row's option count, or else over the perplexity of its fine stratum."""
        perplexities = np.maximum(2, 2 ** self._index.compute_entropy(self._index.count_rows(is_kept)))
        option_counts = self._option_counts
        return np.asarray(1 / np.where(option_counts > 0, option_counts, perplexities[self._fine_strata]))

    def rank_surplus_rows(self, is_kept: Mask, is_correct: Mask, confidences: NDArray[np.float64]) -> Codes:
        """Return the correct rows in excess of chance, ordered so that any prefix is stratified."""
        is_counted = is_kept & self._labelled.is_counted
        chances = self.compute_chance(is_kept) * is_counted
        surpluses = (is_correct & is_counted) - chances
        standard_errors = np.sqrt(np.bincount(self._coarse_strata, chances * (1 - chances)))
        rows = np.flatnonzero(is_correct & is_counted)
        rows = rows[np.argsort(self._draws[rows])]  # so that row order breaks no tie below
        # Confidence weights the draw. Sorting by it would push one kind of question below chance.
        weights = np.maximum(1 - chances[rows] / np.maximum(confidences[rows], 1e-9), 1e-3)
        sort_keys = self._draws[rows] / weights
        for strata, margins in ((self._fine_strata, 0), (self._coarse_strata, standard_errors)):
            quotas = (np.bincount(strata, surpluses) - margins).round(6)[strata[rows]]
            sort_keys = (rank_within_groups(strata[rows], sort_keys) + 0.5) / np.maximum(quotas, 1e-9)
            rows, sort_keys = rows[sort_keys < 1], sort_keys[sort_keys < 1]
        return rows[np.argsort(sort_keys, kind="stable")]

    @cached_property
    def _option_counts(self) -> Codes:
        """The number of possible answers of each row, or 0 if it is open-ended."""
        context = self._context
        is_yes_no = (self._labelled.get_column("answer_type") == "yes/no").to_numpy()
        sizes = context.scorer.options.sizes if context.has_options.any() else 0
        return np.where(context.has_options, sizes, 2 * is_yes_no)
