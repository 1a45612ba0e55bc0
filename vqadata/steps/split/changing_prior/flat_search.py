"""The search for a test split that is as unpredictable from the question as whole split groups allow."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from vqadata.baselines.context import BaselineContext
from vqadata.baselines.upper_bounds import compute_human_scores
from vqadata.core.factorize import Codes
from vqadata.steps.split._assignment import TEST, TRAIN
from vqadata.steps.split._coverage import ItemOccurrences
from vqadata.steps.split.changing_prior.calibration import FOLD_COUNT, build_calibration_constraints
from vqadata.steps.split.changing_prior.flat_objective import FlatObjective
from vqadata.steps.split.changing_prior.problem import CoverageWeights, SplitProblem
from vqadata.steps.split.changing_prior.quotas import Floats
from vqadata.steps.split.changing_prior.relaxation import Constraint, RelaxedSelection

#: Iterations per stage, and each stage's push towards 0 or 1. Coverage is re-estimated between stages.
_SCHEDULE = 40, (0.0, 0.01, 0.03, 0.05, 0.06, 0.06)
#: Rounding errors average out over many groups, so a shorter schedule gives large data the same quality.
_LARGE_SCHEDULE = 15, (0.0, 0.06, 0.12)
_LARGE_GROUP_COUNT = 80_000
#: How far the mean human score may fall. Rows that annotators dispute are hard to guess, and of little use.
_MAX_HUMAN_SCORE_LOSS = 0.02
#: Scales the human-score constraint to the magnitude of the others.
_HUMAN_SCORE_SCALE = 3.0
#: The fraction of the coverage error that is corrected after each stage.
_COVERAGE_CORRECTION = 0.7


class FlatSearch:
    """Ranks split groups by minimising `FlatObjective`.

    The constraints keep test's mix of answer types, its human score, and the coverage of its words and
    answers at `min_coverage`, and hold yes/no models at chance.
    """

    def __init__(self, problem: SplitProblem, min_coverage: Floats) -> None:
        self._problem, self._min_coverage = problem, min_coverage
        self._test_fraction = problem.fractions[TEST]
        self._context = BaselineContext(problem.pool.rows, metric="exact")
        self._objective = FlatObjective(problem, self._context)
        self._scores = self._score_groups()

    def assign_rows(self, coverage_weights: CoverageWeights) -> Codes:
        """Return each row's split index. No row is dropped."""
        return self._problem.assign_rows(self._problem.apply_coverage_penalty(self._scores, coverage_weights))

    def _score_groups(self) -> Floats:
        problem = self._problem
        terms = self._objective.build_terms()
        # The audit's folds are drawn with `seed`. Other folds keep its score an independent check.
        folds = problem.groups.assign_folds(FOLD_COUNT, problem.seed + 1)
        occurrences = problem.words, problem.answers
        with ThreadPoolExecutor(1) as background:
            calibration = background.submit(build_calibration_constraints, self._objective, folds)
            human_score = background.submit(self._build_human_score_constraint)
            solver = RelaxedSelection(*terms, self._test_fraction, problem.selection_bounds)
            coverage = list(
                map(self._build_coverage_constraint, occurrences, self._min_coverage, strict=True)
            )
        quotas = [Constraint(counts, self._test_fraction * counts.sum()) for counts in problem.quota_counts]
        constraints = [*quotas, *coverage, human_score.result(), *calibration.result()]
        iteration_count, roundings = (
            _SCHEDULE if len(problem.groups) < _LARGE_GROUP_COUNT else _LARGE_SCHEDULE
        )
        for stage, rounding in enumerate(roundings, 1):
            solver.solve(constraints, iteration_count, rounding)
            # The gradient breaks ties, so that any later correction moves the cheapest groups.
            gradient = solver.gradient.astype(np.float64)
            scores = solver.selection - 0.5 - 0.1 * gradient / (1 + np.abs(gradient))
            if stage == len(roundings):
                break
            surpluses = problem.compute_coverage(problem.assign_rows(scores)) - self._min_coverage
            for constraint, items, surplus in zip(coverage, occurrences, surpluses, strict=True):
                correction = _COVERAGE_CORRECTION * surplus * self._test_fraction * len(items.item)
                constraint.bound = (constraint.coefficients * solver.selection).sum() + correction
        return np.asarray(scores)

    def _build_coverage_constraint(self, items: ItemOccurrences, min_coverage: float) -> Constraint:
        """Bound the expected number of test's occurrences whose item is absent from train."""
        row_count = len(self._objective.row_order)
        # An item is uncovered when each of its other occurrences is outside train too.
        probabilities = (1 - self._problem.fractions[TRAIN]) ** np.maximum(np.bincount(items.item) - 1, 0)
        probabilities = probabilities.round(6)  # the last digits of a power depend on the processor
        excess = np.bincount(items.row, (probabilities - (1 - min_coverage))[items.item], row_count)
        return Constraint(
            self._objective.sum_by_group(excess[self._objective.row_order]), is_upper_bound=True
        )

    def _build_human_score_constraint(self) -> Constraint:
        scores = compute_human_scores(self._context)[self._objective.row_order]
        mean = np.nansum(scores) / max(1, int(np.isfinite(scores).sum()))
        losses = _HUMAN_SCORE_SCALE * np.nan_to_num(mean - _MAX_HUMAN_SCORE_LOSS - scores)
        return Constraint(self._objective.sum_by_group(losses), is_upper_bound=True)
