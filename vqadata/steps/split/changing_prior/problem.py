"""What the flat search and the shift search share: quotas, coverage, and the way to a full assignment."""

from functools import cached_property

import numpy as np

from vqadata.baselines.answer_index import GroupAnswerIndex
from vqadata.core.factorize import Codes, Mask, factorize
from vqadata.steps._groups import build_group_keys
from vqadata.steps.split._assignment import TEST, TRAIN, VALIDATION, SplitPool, assign_splits
from vqadata.steps.split._coverage import ItemOccurrences
from vqadata.steps.split.changing_prior.quotas import Floats, fill_quotas

#: (word, answer) penalties for assigning a group to test when train needs it for coverage.
type CoverageWeights = tuple[float, float]

#: The split index of a dropped row.
DROPPED = 3
#: Less frequent answer types share one quota.
_MAX_QUOTAS = 12
_MAX_COVERAGE_GAIN = 20
#: From this size on, one random split estimates the mean coverage well enough.
_LARGE_ROW_COUNT = 50_000


class SplitProblem:
    """The rows of `pool`, indexed for a search that assigns whole split groups to test."""

    def __init__(self, pool: SplitPool, by: str, fractions: Floats, seed: int) -> None:
        self.pool, self.groups, self.fractions, self.seed = pool, pool.groups, fractions, seed
        keyed_rows = pool.rows.with_columns(build_group_keys(pool.rows, by).alias("group"))
        self.cells = GroupAnswerIndex.from_dataset(keyed_rows, "group")
        self.row_to_answer_type, self.answer_types = factorize(pool.rows.select("answer_type").to_series())
        self.words = ItemOccurrences.from_texts(pool.rows.select("question").to_series())
        self.answers = ItemOccurrences.from_codes(self.cells.cell_to_answer[self.cells.row_to_cell])
        size_rank = np.argsort(np.argsort(-np.bincount(self.row_to_answer_type), kind="stable"))
        self._row_to_quota = np.minimum(size_rank, _MAX_QUOTAS).astype(np.int8)[self.row_to_answer_type]
        self._quota_fractions = np.bincount(self._row_to_quota) / len(self._row_to_quota)
        self._prices = np.zeros(len(self._quota_fractions))
        self._group_order = self.groups.shuffle_groups(seed, "validation")
        self.quota_counts = self.count_rows_by_quota(slice(None))
        #: For each group, whether it must be in test, and whether it may be. `split extend` narrows these.
        self.selection_bounds: tuple[Mask, Mask] = (
            np.zeros(len(self.groups), np.bool_),
            np.ones(len(self.groups), np.bool_),
        )
        self.is_droppable: Mask = np.ones(len(self._row_to_quota), np.bool_)

    def compute_quotas(self, row_count: float) -> Floats:
        """Return test's number of rows of each answer type, out of `row_count` rows."""
        return np.asarray(self._quota_fractions * self.fractions[TEST] * row_count)

    def count_rows_by_quota(self, rows: Mask | slice) -> Floats:
        """Return a quotas x groups table that counts the selected `rows`."""
        shape = len(self._quota_fractions), len(self.groups)
        indices = self._row_to_quota[rows].astype(np.intp) * shape[1] + self.groups.row_to_group[rows]
        return np.bincount(indices, minlength=shape[0] * shape[1]).reshape(shape).astype(np.float64)

    def select_test_groups(self, scores: Floats, quota_counts: Floats, row_count: float) -> Mask:
        """Select the highest-scoring groups that hold test's fraction of `row_count` rows of each type."""
        return fill_quotas(scores, quota_counts, self.compute_quotas(row_count), self._prices)

    def assign_rows(self, scores: Floats) -> Codes:
        """Return each row's split index, with the highest-scoring groups in test and no row dropped."""
        in_test = self.select_test_groups(scores, self.quota_counts, len(self._row_to_quota))
        return self.assign_remainder(in_test, scores, self.groups.sizes)

    def assign_remainder(self, in_test: Mask, scores: Floats, group_sizes: Codes) -> Codes:
        """Return each row's split index. Validation is a random part of the rest, with train's priors."""
        if not in_test.any():
            in_test[np.argmax(scores)] = True
        while (~in_test).sum() < np.count_nonzero(self.fractions[:TEST]):
            in_test[np.argmin(np.where(in_test, scores, np.inf))] = False
        remainder = self._group_order[~in_test[self._group_order]]
        splits = assign_splits(remainder, np.maximum(group_sizes, 1), self.fractions[[TRAIN, VALIDATION]])
        return np.where(in_test, TEST, splits)[self.groups.row_to_group]

    def count_cells(self, row_to_split: Codes) -> tuple[Codes, Codes]:
        """Count the rows of each (question type, answer) cell in train and in test."""
        indices = row_to_split.astype(np.intp) * len(self.cells) + self.cells.row_to_cell
        counts = np.bincount(indices, minlength=(DROPPED + 1) * len(self.cells)).reshape(DROPPED + 1, -1)
        return counts[TRAIN], counts[TEST]

    def compute_coverage(self, row_to_split: Codes) -> Floats:
        """Return the fractions of test's words and of its answers that occur in train."""
        train, test = row_to_split == TRAIN, row_to_split == TEST
        return np.array([items.compute_coverage(train, test) for items in (self.words, self.answers)])

    @cached_property
    def random_coverage(self) -> Floats:
        """The mean of `compute_coverage` over random splits of the same sizes."""
        groups, coverages = self.groups, []
        for offset in range(8 if len(groups.row_to_group) < _LARGE_ROW_COUNT else 1):
            splits = assign_splits(
                groups.shuffle_groups(self.seed + offset, "iid"), groups.sizes, self.fractions
            )
            coverages.append(self.compute_coverage(splits[groups.row_to_group]))
        return np.asarray(np.mean(coverages, axis=0))

    def apply_coverage_penalty(self, scores: Floats, weights: CoverageWeights) -> Floats:
        """Lower the `scores` of the groups that train needs in order to cover rare words and answers."""
        if not any(weights):
            return scores
        word_gains, answer_gains = self._coverage_gains
        return scores - weights[0] * word_gains - weights[1] * answer_gains

    @cached_property
    def covering_groups(self) -> list[Codes]:
        """For each word, and for each answer, the index of one group that contains it."""
        row_ranks = np.argsort(self._group_order)[self.groups.row_to_group]
        return [self._group_order[items.find_first_ranks(row_ranks)] for items in (self.words, self.answers)]

    @cached_property
    def _coverage_gains(self) -> list[Floats]:
        """For each group, the word and answer occurrences that are covered if it stays in train."""
        gains = []
        for items, groups in zip((self.words, self.answers), self.covering_groups, strict=True):
            counts = np.minimum(np.bincount(items.item, minlength=items.item_count), _MAX_COVERAGE_GAIN)
            gains.append(np.bincount(groups, weights=counts, minlength=len(self.groups)).astype(np.float64))
        return gains
