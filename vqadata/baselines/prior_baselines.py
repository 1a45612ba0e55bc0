"""Baselines that count answers, overall or within each question type, and constant counts."""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vqadata.baselines.base import Baseline, Requirement
from vqadata.baselines.context import BaselineContext, Fold
from vqadata.baselines.models.arrays import find_group_argmax, find_row_maxima, gather_entries, lookup_indices
from vqadata.core.factorize import Codes
from vqadata.metrics.counting import is_counting_set
from vqadata.text.normalise import normalised

_OPPOSITES = [
    ("yes", "no"), ("true", "false"),
    ("是", "不是"), ("是", "否"), ("是的", "不是"), ("有", "没有"), ("对", "不对"),
]  # fmt: skip


class _TrainingPriors:
    """The consensus answers of a fold's training rows, counted by (question type, answer) cell."""

    def __init__(self, context: BaselineContext, fold: Fold) -> None:
        self._context, self._fold = context, fold
        unsampled_counts = context.get_shared(_count_unsampled_rows)  # also builds the index, on one thread
        self._index = index = context.answer_index
        self._row_to_type = index.cell_to_group[index.row_to_cell]
        self._cell_counts = index.count_rows(fold.train) + unsampled_counts
        self._answer_counts = np.bincount(index.cell_to_answer, self._cell_counts, len(index.answers))
        self._raw_answers = context.get_raw_answers(fold.train)

    def predict_majority(self) -> pl.Series:
        type_to_answer = np.full(len(self._index.groups), self._answer_counts.argmax())
        return self._predict(self._raw_answers.gather(type_to_answer), 0, 1)

    def predict_prior(self) -> pl.Series:
        type_to_answer = self._find_modes(self._cell_counts, self._answer_counts.argmax())
        return self._predict(self._raw_answers.gather(type_to_answer), 1, 1)

    def predict_inverted_prior(self) -> pl.Series:
        """Predict the opposite of each type's mode, else its under-labelled answer, else the runner-up."""
        index = self._index
        modes = self._find_modes(self._cell_counts, self._answer_counts.argmax())
        is_other = index.cell_to_answer != modes[index.cell_to_group]
        type_to_answer = self._find_modes(self._cell_counts * is_other, modes)
        has_opposite = np.zeros(len(modes), np.bool_)
        for first, second in lookup_indices(pl.Series(_OPPOSITES).explode(), index.answers).reshape(-1, 2):
            if min(first, second) >= 0 and self._answer_counts[first] and self._answer_counts[second]:
                type_to_answer[modes == first], type_to_answer[modes == second] = second, first
                has_opposite |= (modes == first) | (modes == second)
        under_labelled = self._find_under_labelled_answers().scatter(np.flatnonzero(has_opposite), None)
        return self._predict(under_labelled.fill_null(self._raw_answers.gather(type_to_answer)), -1, -1)

    def _find_under_labelled_answers(self) -> pl.Series:
        """Return each type's answer whose fraction of the references most exceeds its fraction of the labels.

        A split that moves an answer out of train leaves its minority votes behind. The result is null
        where no answer has such an excess, as with one reference per question.
        """
        targets, index, train = self._context.targets, self._index, self._fold.train
        cell_to_class = lookup_indices(index.answers, targets.classes)[index.cell_to_answer]
        known, type_count = cell_to_class >= 0, len(index.groups)
        excess = csr_array(
            (-1.0 * index.count_rows(train)[known], (index.cell_to_group[known], cell_to_class[known])),
            shape=(type_count, len(targets.classes)),
        )
        for rows, votes in targets.iter_votes():
            weights = train[rows] / targets.references.sizes[rows].clip(1)
            coordinates = (self._row_to_type[rows], np.arange(len(weights)))
            excess += csr_array((weights, coordinates), shape=(type_count, len(weights))) @ votes
        excess.data = excess.data.round(6)  # so that summation order cannot break a tie
        classes, maxima = find_row_maxima(excess.astype(np.float32))
        return targets.get_raw_answers(train).gather(classes).scatter(np.flatnonzero(maxima <= 0), None)

    def _find_modes(self, cell_counts: NDArray[np.float64], default: Codes | np.intp) -> Codes:
        """Return each type's answer of greatest count, or `default`. Ties go to the more frequent overall."""
        index = self._index
        best = find_group_argmax(index.cell_to_group, cell_counts, self._answer_counts[index.cell_to_answer])
        return np.where(cell_counts[best] > 0, index.cell_to_answer[best], default)

    def _predict(self, type_answers: pl.Series, cell_sign: int, overall_sign: int) -> pl.Series:
        """Return `type_answers` on open rows. Options are ranked by signed cell count, then overall count."""

        def score_options(indices: Codes) -> NDArray[np.float64]:
            index, options = self._index, self._context.scorer.options
            answers = lookup_indices(options.normalised_text.gather(indices), index.answers)
            counts = csr_array((cell_sign * self._cell_counts, (index.cell_to_group, index.cell_to_answer)))
            by_type = gather_entries(counts, self._row_to_type[options.row[indices]], answers)
            overall = (answers >= 0) * self._answer_counts[answers] / (self._answer_counts.sum() + 1)
            return np.asarray(by_type + overall_sign * overall, np.float64)

        open_answers = type_answers.gather(self._row_to_type[self._fold.test]).to_frame("prediction")
        return self._context.predict_rows(self._fold.test, lambda: open_answers, score_options)["prediction"]


def _count_unsampled_rows(context: BaselineContext) -> NDArray[np.float64]:
    """Return `context.unsampled_counts` by cell. Cells that the sample lacks are ignored."""
    index, counts = context.answer_index, context.unsampled_counts
    if counts is None:
        return np.zeros(len(index))
    types = lookup_indices(counts["question_type"], index.groups)
    answers = lookup_indices(normalised(counts["answer"]), index.answers)
    known = (types >= 0) & (answers >= 0)
    entries = counts["len"].to_numpy()[known].astype(np.float64), (types[known], answers[known])
    matrix = csr_array(entries, shape=(len(index.groups), len(index.answers)))
    return np.asarray(matrix[index.cell_to_group, index.cell_to_answer])


def _define_constant_count(answer: str) -> Baseline:
    return Baseline(
        f"always {answer}",
        lambda _, fold: pl.repeat(answer, int(fold.test.sum()), eager=True),
        requirement=_NEEDS_COUNTS,
        is_fitted=False,
        is_constant=True,
    )


_NEEDS_COUNTS = Requirement("counts", lambda context: is_counting_set(context.data), is_enforced=False)
COUNTING_BASELINES = {"guess-1": _define_constant_count("1"), "guess-2": _define_constant_count("2")}
PRIOR_BASELINES = {
    "majority": Baseline(
        "the most frequent answer",
        lambda context, fold: _TrainingPriors(context, fold).predict_majority(),
        is_constant=True,
    ),
    "prior": Baseline(
        "the most frequent answer for the question type",
        lambda context, fold: _TrainingPriors(context, fold).predict_prior(),
    ),
    "inverted-prior": Baseline(
        "the opposite of the question type's most frequent answer",
        lambda context, fold: _TrainingPriors(context, fold).predict_inverted_prior(),
        kind="trick",
    ),
}
