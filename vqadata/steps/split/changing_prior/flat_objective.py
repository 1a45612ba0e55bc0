"""The objective of the flat search: how well a test split can be predicted from its questions.

If `count` of the `size` test rows with some feature have one answer, guessing by that feature earns
about `count ** 2 / size`. The objective sums this over question types, words and word pairs, so it is
smallest when every feature's answers are uniform in test.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from vqadata.baselines.context import BaselineContext
from vqadata.core.factorize import Codes, Mask
from vqadata.core.hashing import hash_text, uniform
from vqadata.steps.split._assignment import TEST
from vqadata.steps.split.changing_prior.problem import SplitProblem
from vqadata.steps.split.changing_prior.quotas import Floats
from vqadata.steps.split.changing_prior.relaxation import Penalty, TermMatrix

# Weights of the terms, in units of one row's score.
_TYPE_ANSWER_WEIGHT = 8.0
_BINARY_TYPE_ANSWER_WEIGHT = 0.8
_WORD_ANSWER_WEIGHT = 0.5
_TRAIN_PREDICTION_WEIGHT = 0.5
_TYPE_SIZE_WEIGHT = 0.5
_BINARY_BALANCE_WEIGHT = 5.0
_NOISE_WEIGHT = 0.02

#: Pseudo-counts added to a feature's size, so that a rare feature is not trusted.
_SMOOTHING = 3.0
#: The word weights are for questions with this many features, and are scaled down for longer ones.
_TYPICAL_FEATURE_COUNT = 12
#: No model predicts an answer that has less than this fraction of a feature's rows.
_MIN_ANSWER_FRACTION = 0.01
_PAIR_BUCKET_COUNT = 2**21


class FlatObjective:
    """The terms of the objective, over split groups.

    Row arrays here are in `row_order`, which is independent of the dataset's own row order. That keeps
    floating-point sums, and so the result, the same.
    """

    def __init__(self, problem: SplitProblem, context: BaselineContext) -> None:
        self._problem, self._context, self._test_fraction = problem, context, problem.fractions[TEST]
        self._group_count = len(problem.groups)
        by_id = np.argsort(hash_text(context.question_ids))
        self.row_order = by_id[np.argsort(problem.groups.row_to_group[by_id], kind="stable")]
        self.row_to_group = problem.groups.row_to_group[self.row_order]
        cells = problem.cells.row_to_cell[self.row_order]
        self._row_to_type = problem.cells.cell_to_group[cells]
        self._row_to_answer = problem.cells.cell_to_answer[cells]

    @cached_property
    def binary_labels(self) -> Floats:
        """+1 and -1 for the two most frequent answers of the yes/no rows, and 0 for every other row."""
        problem = self._problem
        is_yes_no = (problem.answer_types == "yes/no").fill_null(False).to_numpy()
        is_yes_no = is_yes_no[problem.row_to_answer_type[self.row_order]]
        counts = np.bincount(self._row_to_answer[is_yes_no], minlength=2)
        first, second = np.argsort(-counts, kind="stable")[:2]
        labels: Floats = np.select([self._row_to_answer == first, self._row_to_answer == second], [1.0, -1.0])
        return np.asarray(labels * is_yes_no)

    @cached_property
    def features(self) -> csr_array[np.float32]:
        """Rows x features: 1 for each word and each hashed pair of adjacent words."""
        words = self._problem.words
        starts = np.cumsum(np.bincount(words.row + 1, minlength=len(self.row_order) + 1))
        previous = np.roll(words.item, 1).astype(np.int64)
        previous[starts[:-1][np.diff(starts) > 0]] = words.item_count
        pairs = words.item_count + (previous * 1_000_003 + words.item) % _PAIR_BUCKET_COUNT
        columns = np.column_stack([words.item, pairs.astype(np.int32)]).ravel()
        is_repeated = np.bincount(columns) > 1  # a feature of one row predicts nothing
        is_kept = is_repeated[columns]
        indices = (np.cumsum(is_repeated, dtype=np.int32) - 1)[columns[is_kept]]
        kept_starts = np.cumulative_sum(is_kept, dtype=np.int32, include_initial=True)[2 * starts]
        entries = np.ones(len(indices), np.float32), indices, kept_starts
        matrix = csr_array(entries, shape=(len(self.row_order), is_repeated.sum()))[self.row_order]
        matrix.sum_duplicates()
        matrix.data[:] = 1
        return matrix

    def sum_by_group(self, row_values: Floats | Mask) -> Floats:
        return np.bincount(self.row_to_group, row_values, self._group_count).astype(np.float64)

    def build_terms(self) -> tuple[Floats, list[Penalty]]:
        """Return the linear cost of each group, and the quadratic penalties."""
        groups = self._problem.groups
        with ThreadPoolExecutor(1) as background:
            pending = background.submit(self._build_type_answer_penalty)
            word_penalty, costs = self._build_word_answer_terms()
        type_penalty = pending.result()
        for penalty in (type_penalty, word_penalty):  # a row does not predict itself
            costs -= penalty.matrix.power(2).T @ penalty.weights / 2
        costs += (
            _NOISE_WEIGHT * (uniform(groups.keys, self._problem.seed, "flat") - 0.5) * np.sqrt(groups.sizes)
        )
        return costs, [type_penalty, word_penalty, *self._build_type_penalties()]

    def _build_type_answer_penalty(self) -> Penalty:
        """Flatten each question type's soft scores: a guess also earns from annotators who dissented."""
        scores = self._context.targets.scores[self.row_order]
        matrix, _, types = self._count_cells(scores, self._row_to_type, slice(None))
        type_sizes = np.bincount(self._row_to_type)
        is_binary = np.bincount(self._row_to_type, self.binary_labels != 0) > type_sizes / 2
        weights = np.where(is_binary, _BINARY_TYPE_ANSWER_WEIGHT, _TYPE_ANSWER_WEIGHT)
        weights /= self._test_fraction * type_sizes + _SMOOTHING
        return Penalty(matrix, weights[types], np.zeros(len(types)))

    def _build_word_answer_terms(self) -> tuple[Penalty, Floats]:
        """Return the predictability of open-ended rows within test, and their predictability from train."""
        rows = np.flatnonzero(self.binary_labels == 0)
        features = self.features[rows]
        matrix, columns, _ = self._count_cells(features, self._row_to_answer, rows)
        sizes = np.bincount(features.indices, minlength=features.shape[1])[columns]
        leave_one_out = (matrix.sum(axis=1) - 1) / (sizes + _SMOOTHING)
        kept = np.flatnonzero(leave_one_out >= _MIN_ANSWER_FRACTION)
        scale = min(1, _TYPICAL_FEATURE_COUNT * len(rows) / max(1, features.nnz))
        weights = scale * _WORD_ANSWER_WEIGHT / (self._test_fraction * sizes[kept] + _SMOOTHING)
        penalty = Penalty(matrix[kept], weights, np.zeros(len(kept)))
        return penalty, scale * _TRAIN_PREDICTION_WEIGHT * (penalty.matrix.T @ leave_one_out[kept])

    def _build_type_penalties(self) -> tuple[Penalty, Penalty]:
        """Keep each question type near its fraction of the input, with as many "yes" rows as "no" rows."""
        indices, shape = (
            (self._row_to_type, self.row_to_group),
            (len(self._problem.cells.groups), self._group_count),
        )
        sizes = csr_array((np.ones(len(self.row_order)), indices), shape=shape)
        balances = csr_array((self.binary_labels, indices), shape=shape)
        balances.eliminate_zeros()
        targets = self._test_fraction * sizes.sum(axis=1)
        binary_targets = self._test_fraction * np.bincount(self._row_to_type, self.binary_labels != 0)
        return (
            Penalty(sizes, _TYPE_SIZE_WEIGHT / (targets + _SMOOTHING), targets),
            Penalty(balances, _BINARY_BALANCE_WEIGHT / (binary_targets + 20), np.zeros(shape[0])),
        )

    def _count_cells(
        self, values: csr_array[np.float32], row_keys: Codes, rows: Codes | slice
    ) -> tuple[TermMatrix, Codes, Codes]:
        """Sum `values` (`rows` x columns) by split group, within each (column, row key) cell.

        Returns the cells x groups matrix of the cells in several groups, and their columns and keys.
        """
        keys, groups = row_keys[rows], self.row_to_group[rows].astype(np.int32)
        order = np.argsort(keys, kind="stable")
        # The conversion is a counting sort, which leaves each column's rows in the order of their keys.
        by_column = values[order].tocsc()
        entry_keys = keys[order].astype(np.int32)[by_column.indices]
        is_start = np.ones(len(entry_keys) + 1, np.bool_)
        is_start[1:-1] = entry_keys[1:] != entry_keys[:-1]
        is_start[by_column.indptr] = True
        starts = np.flatnonzero(is_start).astype(np.int32)
        entries = by_column.data.astype(np.float64), groups[order][by_column.indices], starts
        matrix = csr_array(entries, shape=(len(starts) - 1, self._group_count), copy=True)
        matrix.sum_duplicates()
        kept = np.flatnonzero(np.diff(matrix.indptr) > 1)
        columns = np.searchsorted(by_column.indptr, starts[kept], side="right") - 1
        return matrix[kept], columns, entry_keys[starts[kept]].astype(np.intp)
