from typing import Literal

import numpy as np
import polars as pl

from vqadata.bias.random_reference import RandomReference, draw_random_splits, measure_random_shift
from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes
from vqadata.errors import InputError, format_count
from vqadata.steps.split._assignment import (
    SPLIT_NAMES,
    TEST,
    TRAIN,
    SplitPool,
    compute_answer_type_mix,
    count_split_sizes,
    format_answer_type_mix,
    format_sizes,
    resolve_fractions,
)
from vqadata.steps.split.changing_prior.flat_search import FlatSearch
from vqadata.steps.split.changing_prior.problem import DROPPED, SplitProblem
from vqadata.steps.split.changing_prior.quotas import Floats
from vqadata.steps.split.changing_prior.shift_search import ShiftSearch
from vqadata.steps.step import Fraction, step

SHIFT_TOLERANCE = 0.02
SHIFT_DROP_REASON = "its answer is on the wrong side of the shift"
MIX_TOLERANCE = 0.03
#: How far the coverage of test's words, and of its answers, may fall below a random split's.
COVERAGE_TOLERANCE = np.array([0.01, 0.05])
# Random splits differ among themselves, so the search uses only part of the tolerance.
COVERAGE_BUDGET = COVERAGE_TOLERANCE * np.array([0.5, 0.7])
_COVERAGE_WEIGHTS = (0.0, 0.03, 0.1, 0.2, 0.4, 1.0, 3.0, 10.0)


class ChangingPriorResults(Results, frozen=True, kw_only=True):
    sizes: dict[str, int]
    dropped: int
    shift: float
    #: The mean and the range of the shift over random splits of the same sizes.
    random_shift: float
    random_shift_range: tuple[float, float]
    #: Each answer type's fraction of the input and of test.
    answer_types: dict[str, tuple[float, float]]
    word_coverage: float
    random_word_coverage: float
    answer_coverage: float
    random_answer_coverage: float
    broken_pairs: int
    #: The constraints that the split groups were too few or too large to satisfy.
    missed: list[str]

    def summary(self) -> list[str]:
        dropped = f"{self.dropped:,} dropped" if self.dropped else "nothing dropped"
        low, high = self.random_shift_range
        lines = [
            f"Split with no image shared: {format_sizes(self.sizes)}; {dropped}.",
            f"Shift {self.shift:.3f}; random splits have {low:.3f} to {high:.3f}.",
            format_answer_type_mix(self.answer_types),
            f"Train has {self.word_coverage:.1%} of test's words and {self.answer_coverage:.1%} of its "
            f"answers (at random: {self.random_word_coverage:.1%} and {self.random_answer_coverage:.1%}).",
        ]
        if self.broken_pairs:
            cause = "or by dropping one question" if self.dropped else ""
            pairs = format_count(self.broken_pairs, "complementary pair")
            lines.append(f"Broke {pairs} to keep each image in one split {cause}".rstrip() + ".")
        return lines + [f"Missed, because the split groups are too few: {text}." for text in self.missed]


@step
def changing_prior(
    data: Dataset,
    *,
    shift: Fraction | Literal["flat", "max"] = "flat",
    by: str = "question_type",
    train: Fraction | None = None,
    validation: Fraction | None = None,
    test: Fraction | None = None,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Split so that test's answer priors differ from train's, with no image shared.

    By default nothing is dropped, and test is as flat and as unpredictable from the question as the
    data allows, so neither following nor inverting train's priors pays. Validation has train's priors.

    Images, their duplicates, rephrasings and groups stay in one split. So do complementary pairs, unless
    they chain much of the data together. Each answer type's fraction of test stays within 3 points of
    the input's. The fractions of test's words and answers that occur in train are at most 1 and 5 points
    below a random split's. Unlabelled rows stay out of the new splits.

    Args:
        shift: `flat` for a flat test split. `max` for the largest shift with nothing dropped, which rewards
            inverting the prior. Or a shift to reach within 0.02, dropping as few rows as possible: 0 is
            equal priors and 1 is no answer in common.
        by: The column within whose values the priors change. Join several with +.
        train: Train's fraction of the result. By default, the remainder.
        validation: Validation's fraction of the result: 0.07 by default, 0 for none.
        test: Test's fraction of the result: 0.33 by default.
    """
    fractions = resolve_fractions(train, validation, test)
    if not fractions[TEST]:
        raise InputError("A changing-prior split needs a --test fraction above 0.")
    problem = SplitProblem(SplitPool.from_dataset(data, split), by, fractions, seed)
    min_coverage = problem.random_coverage - COVERAGE_BUDGET
    search = FlatSearch(problem, min_coverage) if shift == "flat" else ShiftSearch(problem, shift)
    row_to_split, coverage = search_with_coverage(problem, search, min_coverage)
    measured_shift = problem.cells.compute_shift(*problem.count_cells(row_to_split))
    if not isinstance(shift, str) and abs(measured_shift - shift) > SHIFT_TOLERANCE:
        reason = (
            "Sampling noise alone gives more" if measured_shift > shift else "More would not be learnable"
        )
        raise InputError(
            f"--shift {shift} cannot be reached on this data; the nearest is {measured_shift:.2f}. "
            f"{reason}. Pass that value, or omit --shift."
        )
    mix = compute_answer_type_mix(problem.row_to_answer_type, problem.answer_types, row_to_split == TEST)
    draws = draw_random_splits(problem.groups, fractions, seed)
    reference = measure_random_shift(problem.cells, draws, TRAIN, TEST)
    reference = reference or RandomReference.from_values([measured_shift])
    results = ChangingPriorResults(
        sizes=count_split_sizes(SPLIT_NAMES, row_to_split),
        dropped=int((row_to_split == DROPPED).sum()),
        shift=measured_shift,
        random_shift=reference.mean,
        random_shift_range=(reference.low, reference.high),
        answer_types=mix,
        word_coverage=float(coverage[0]),
        random_word_coverage=float(problem.random_coverage[0]),
        answer_coverage=float(coverage[1]),
        random_answer_coverage=float(problem.random_coverage[1]),
        broken_pairs=problem.pool.count_broken_pairs(row_to_split),
        missed=_find_violations(mix, problem.random_coverage - coverage),
    )
    # A violation is an error, unless one split group alone exceeds the tolerance.
    sizes = problem.groups.sizes
    if results.missed and sizes.max() < MIX_TOLERANCE / 3 * fractions[TEST] * sizes.sum():
        remedy = "Use split iid" if isinstance(shift, str) else "Pass a smaller --shift"
        raise InputError(f"No split satisfies the constraints: {'; '.join(results.missed)}. {remedy}.")
    reasons = pl.Series([None] * DROPPED + [SHIFT_DROP_REASON])
    result = problem.pool.apply_splits([*SPLIT_NAMES, None], row_to_split, reasons.gather(row_to_split))
    return result.reporting(results)


def search_with_coverage(
    problem: SplitProblem, search: FlatSearch | ShiftSearch, min_coverage: Floats
) -> tuple[Codes, Floats]:
    """Raise the coverage weights until train covers `min_coverage` of test's words and answers."""
    levels = np.zeros(2, np.intp)
    while True:
        row_to_split = search.assign_rows((_COVERAGE_WEIGHTS[levels[0]], _COVERAGE_WEIGHTS[levels[1]]))
        coverage = problem.compute_coverage(row_to_split)
        next_levels = np.minimum(levels + (coverage < min_coverage), len(_COVERAGE_WEIGHTS) - 1)
        if (next_levels == levels).all():
            return row_to_split.astype(np.intp), coverage
        levels = next_levels


def _find_violations(mix: dict[str, tuple[float, float]], coverage_losses: Floats) -> list[str]:
    violations = [
        f"{name} is {test_fraction:.1%} of test but {input_fraction:.1%} of the input"
        for name, (input_fraction, test_fraction) in mix.items()
        if abs(test_fraction - input_fraction) > MIX_TOLERANCE
    ]
    return violations + [
        f"train covers {100 * loss:.1f} points fewer of test's {items} than in a random split"
        for items, loss, tolerance in zip(
            ("words", "answers"), coverage_losses, COVERAGE_TOLERANCE, strict=True
        )
        if loss > tolerance
    ]
