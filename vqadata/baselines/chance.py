"""The score that a random guess is expected to earn on each row."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vqadata.baselines.context import BaselineContext
from vqadata.baselines.models.arrays import lookup_indices
from vqadata.core.factorize import Codes, Mask, combine_codes, factorize

_BINARY_ANSWERS = ("yes", "no", "true", "false")
# A smaller question type has so few distinct answers that a guess among them would overstate chance.
_MIN_TYPE_ROWS = 20


class ChanceModel:
    """Guesses an option, yes or no, or else the answer of another row of the same split and type."""

    def __init__(self, context: BaselineContext) -> None:
        self._context = context
        index, answer_types = context.answer_index, context.data.select("answer_type").to_series()
        is_binary_answer = index.answers.is_in(_BINARY_ANSWERS).fill_null(False).to_numpy()
        is_binary = answer_types.eq_missing("yes/no").to_numpy() | is_binary_answer[context.row_to_answer]
        self._is_binary: Mask = is_binary & ~context.has_options
        sizes = context.scorer.options.sizes if context.has_options.any() else 0
        #: The number of possible answers of each row, or 0 if it is open-ended.
        self.option_counts: Codes = np.where(context.has_options, sizes, 2 * self._is_binary)
        kinds = np.select([context.has_options, self._is_binary], [0, 1], factorize(answer_types)[0] + 2)
        #: Codes for each split's multiple-choice rows, its yes/no rows, and its other rows by answer type.
        self.row_to_kind = combine_codes(context.row_to_split.astype(np.intp), kinds)
        types = combine_codes(self.row_to_kind, index.cell_to_group[index.row_to_cell])
        is_small = np.bincount(types)[types] < _MIN_TYPE_ROWS
        #: Codes for the question types within each kind. The small ones share a code.
        self.row_to_type = combine_codes(self.row_to_kind, np.where(is_small, 0, types + 1))
        self._row_to_class = lookup_indices(index.answers, context.targets.classes)[context.row_to_answer]

    def compute_scores(self, rows: Mask) -> NDArray[np.float64]:
        """Return each row's expected score, when open-ended guesses are drawn from the answers of `rows`."""
        scores, classes = self._context.targets.scores, self._row_to_class
        entry_to_row = np.repeat(np.arange(len(rows)), np.diff(scores.indptr))

        def sum_by_row(guess_counts: NDArray[np.number] | Mask) -> NDArray[np.float64]:
            weighted = scores.data.astype(np.float64) * guess_counts
            return np.bincount(entry_to_row, weighted, len(rows)).astype(np.float64)

        is_source = rows & (classes >= 0) & (self.option_counts == 0)
        source_types, shape = self.row_to_type[is_source], (self.row_to_type.max() + 1, scores.shape[1])
        counts = csr_array((np.ones(len(source_types)), (source_types, classes[is_source])), shape=shape)
        is_own_answer = is_source[entry_to_row] & (scores.indices == classes[entry_to_row])
        other_counts = counts[self.row_to_type[entry_to_row], scores.indices] - is_own_answer
        totals = np.bincount(source_types, minlength=shape[0])[self.row_to_type] - is_source
        # A type with one dominant answer is biased, not easy to guess, so it counts as having two.
        open_scores = np.minimum(sum_by_row(other_counts) / totals.clip(1), 0.5)
        # Under VQA accuracy, the minority's yes or no also earns a partial score.
        binary_scores = sum_by_row(np.isin(scores.indices, classes[self._is_binary])).clip(1, 2) / 2
        closed_scores = np.where(self._is_binary, binary_scores, 1 / self.option_counts.clip(1))
        return np.where(self.option_counts > 0, closed_scores, open_scores)
