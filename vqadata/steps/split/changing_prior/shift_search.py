"""The search for a test split with a requested shift.

Within each question type, the answers are partitioned into a test side and a train side. Split groups
are ranked by how many of their answers are on the test side, and the best fill test's quota of each
answer type. Every sum is over integers or in a fixed order, so the result is independent of row order.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from vqadata.core.factorize import Codes, Mask
from vqadata.core.hashing import uniform
from vqadata.core.schema import ROW_REFERENCE_COLUMNS
from vqadata.steps.split._assignment import TEST
from vqadata.steps.split.changing_prior.answer_partition import AnswerPartitioner
from vqadata.steps.split.changing_prior.problem import DROPPED, CoverageWeights, SplitProblem
from vqadata.steps.split.changing_prior.quotas import Floats

_REFINEMENT_COUNT = 3
_PRECISION = 0.003
#: Row scores are rounded to multiples of its inverse, so that their sums are exact.
_SCORE_RESOLUTION = 1024


@dataclass(frozen=True)
class SearchParameters:
    #: For each cell, whether it belongs in test.
    test_side: Mask
    coverage_weights: CoverageWeights
    #: 0 ranks groups at random, and 1 by their answers alone.
    strength: float = 1.0
    #: Up to 1, the fraction of test's wrong-side rows that is dropped. Above 1, train's are dropped too.
    drop_level: float = 0.0


@dataclass(frozen=True)
class SplitCandidate:
    parameters: SearchParameters
    row_to_split: Codes
    train_counts: Codes
    test_counts: Codes
    shift: float


class ShiftSearch:
    def __init__(self, problem: SplitProblem, shift: float | Literal["max"]) -> None:
        self._problem, self._shift = problem, shift
        self._groups, self._cells = problem.groups, problem.cells
        self._cell_counts = problem.cells.count_rows()
        self._partitioner = AnswerPartitioner(problem.pool, problem.cells, problem.seed)
        self._noise = uniform(problem.groups.keys, problem.seed, "ranking") - 0.5

    def assign_rows(self, coverage_weights: CoverageWeights) -> Codes:
        """Return each row's split index: nearest to the requested shift, with the fewest rows dropped.

        Single-row groups can be sorted perfectly, so the test side should be as large as test. With
        larger groups, or with rows to drop, equal sides give more shift. Both are tried.
        """
        side_fractions = self._problem.fractions[TEST], 0.5
        starts = [self._maximise_shift(coverage_weights, fraction) for fraction in side_fractions]
        maximal, shift = max(starts, key=lambda candidate: candidate.shift), self._shift
        if shift == "max" or 0 < shift - maximal.shift < _PRECISION:
            return maximal.row_to_split
        if shift <= maximal.shift:
            return self._reduce_shift(shift, maximal).row_to_split
        candidates = [self._increase_shift_by_dropping(shift, starts[1], 1.0)]
        if candidates[0].shift < shift - _PRECISION or self._groups.sizes.mean() <= 2:
            candidates.append(self._increase_shift_by_dropping(shift, starts[0], 1.0))
            candidates += [self._increase_shift_by_dropping(shift, start, 2.0) for start in starts]

        def rank_candidate(candidate: SplitCandidate) -> tuple[float, np.intp]:
            return max(abs(candidate.shift - shift), 3 * _PRECISION), (
                candidate.row_to_split == DROPPED
            ).sum()

        return min(candidates, key=rank_candidate).row_to_split

    def _maximise_shift(self, coverage_weights: CoverageWeights, side_fraction: float) -> SplitCandidate:
        """Find the largest shift with no row dropped. Small cells change sides to suit the groups."""
        is_singleton, compute_fractions = self._cell_counts == 1, self._cells.compute_fractions
        test_side = self._partitioner.partition(side_fraction) | is_singleton
        best = latest = self._build_candidate(SearchParameters(test_side, coverage_weights))
        for _ in range(_REFINEMENT_COUNT):
            test_side = compute_fractions(latest.test_counts) > compute_fractions(latest.train_counts)
            latest = self._build_candidate(latest.parameters, test_side=test_side | is_singleton)
            best = max(best, latest, key=lambda candidate: candidate.shift)
        return best

    def _reduce_shift(self, shift: float, maximal: SplitCandidate) -> SplitCandidate:
        def build(strength: float) -> SplitCandidate:
            return self._build_candidate(maximal.parameters, strength=strength)

        return _solve_for_shift(build, shift, (0, build(0)), (1, maximal))

    def _increase_shift_by_dropping(
        self, shift: float, maximal: SplitCandidate, max_level: float
    ) -> SplitCandidate:
        """Drop rows, from test first: it is smaller, so each row dropped there adds more shift."""

        def build(drop_level: float) -> SplitCandidate:
            return self._build_candidate(maximal.parameters, drop_level=drop_level)

        low = max_level - 1, build(1) if max_level > 1 else maximal
        return _solve_for_shift(build, shift, low, (max_level, build(max_level)))

    def _build_candidate(self, parameters: SearchParameters, **changes: Any) -> SplitCandidate:
        parameters = replace(parameters, **changes)
        scores = self._score_groups(parameters)
        if parameters.drop_level:
            row_to_split = self._assign_with_drops(parameters, scores)
        else:
            row_to_split = self._problem.assign_rows(scores)
        counts = self._problem.count_cells(row_to_split)
        shift = self._cells.compute_shift(*counts)
        return SplitCandidate(parameters, row_to_split.astype(np.int8), *counts, shift)

    def _assign_with_drops(self, parameters: SearchParameters, scores: Floats) -> Codes:
        problem, row_to_group = self._problem, self._groups.row_to_group
        dropped_in_test, dropped_in_train = self._select_rows_to_drop(parameters)
        test_counts = problem.count_rows_by_quota(~dropped_in_test)
        train_sizes = np.bincount(row_to_group[~dropped_in_train], minlength=len(self._groups))
        # Test's fraction is of the kept rows, whose number depends on the groups that test takes.
        kept_count = float(train_sizes.sum())
        for _ in range(8):
            in_test = problem.select_test_groups(scores, test_counts, kept_count)
            previous_count, kept_count = (
                kept_count,
                test_counts.sum(where=in_test) + train_sizes[~in_test].sum(),
            )
            if abs(kept_count - previous_count) < 0.005 * len(row_to_group):
                break
        row_to_split = problem.assign_remainder(in_test, scores, train_sizes)
        row_to_split[np.where(row_to_split == TEST, dropped_in_test, dropped_in_train)] = DROPPED
        return row_to_split

    def _score_groups(self, parameters: SearchParameters) -> Floats:
        cells, counts, groups = self._cells, self._cell_counts, self._groups
        test_side, strength = parameters.test_side, parameters.strength
        # Most question types are centred on the overall mean, so that test draws on all of them. A type
        # that is nearly all on one side is centred nearer its own mean, or all of it would go there.
        side_fractions = cells.sum_by_group(cells.compute_fractions(counts) * test_side)
        overall_fraction = counts[test_side].sum() / counts.sum()
        centres = side_fractions - np.clip(side_fractions - overall_fraction, -0.2, 0.2)
        row_scores = np.round((test_side - centres[cells.cell_to_group]) * _SCORE_RESOLUTION)[
            cells.row_to_cell
        ]
        group_scores = np.bincount(groups.row_to_group, row_scores, len(groups)) / _SCORE_RESOLUTION
        scores = strength * group_scores + (1.02 - strength) * self._noise * np.sqrt(groups.sizes)
        return self._problem.apply_coverage_penalty(scores, parameters.coverage_weights)

    @cached_property
    def _drop_draws(self) -> Floats:
        pool = self._problem.pool
        question_ids = pool.rows.select("question_id").to_series()
        return uniform(question_ids, self._problem.seed, "dropping")[pool.row_to_original]

    def _select_rows_to_drop(self, parameters: SearchParameters) -> tuple[Mask, Mask]:
        """Return the rows to drop if their group goes to test, and those to drop if it does not."""
        problem, test_side = self._problem, parameters.test_side[self._cells.row_to_cell]
        covers_answer = problem.covering_groups[1][problem.answers.item] == self._groups.row_to_group
        in_test = ~test_side & (self._drop_draws < parameters.drop_level)
        in_train = test_side & (self._drop_draws < parameters.drop_level - 1) & ~covers_answer
        in_test, in_train = in_test & problem.is_droppable, in_train & problem.is_droppable
        if set(ROW_REFERENCE_COLUMNS).isdisjoint(problem.pool.rows.columns):
            return in_test, in_train
        # A question is dropped with all its variants, or not at all.
        original = problem.pool.row_to_original
        return np.bincount(original, ~in_test)[original] == 0, np.bincount(original, ~in_train)[original] == 0


def _solve_for_shift(
    build: Callable[[float], SplitCandidate],
    shift: float,
    low: tuple[float, SplitCandidate],
    high: tuple[float, SplitCandidate],
) -> SplitCandidate:
    """Find the candidate nearest to `shift` by false position. Shift rises with `build`'s argument."""

    def compute_error(candidate: SplitCandidate) -> float:
        return abs(candidate.shift - shift)

    best = min(low[1], high[1], key=compute_error)
    for _ in range(16):
        if compute_error(best) <= _PRECISION or not low[1].shift < shift < high[1].shift:
            break
        fraction = np.clip((shift - low[1].shift) / (high[1].shift - low[1].shift), 0.1, 0.9)
        argument = low[0] + float(fraction) * (high[0] - low[0])
        candidate = build(argument)
        best = min(best, candidate, key=compute_error)
        low, high = ((argument, candidate), high) if candidate.shift < shift else (low, (argument, candidate))
    return best
