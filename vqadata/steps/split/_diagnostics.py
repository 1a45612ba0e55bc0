"""Whether a split is usable for evaluation: the width of its score interval, and its answer coverage."""

import math

import msgspec
import numpy as np

from vqadata.core.factorize import Codes
from vqadata.errors import format_count

#: How far answer coverage may fall below that of a random split.
ANSWER_COVERAGE_TOLERANCE = 0.05
#: The name under which `split k-fold` reports the interval of a score over all its folds.
ALL_FOLDS = "the union of the folds"

_MAX_UNSEEN_FRACTION = 0.2
# In points. These limits correspond to about 380 rows and to about 90 groups.
_MAX_ROW_MARGIN, _MAX_GROUP_MARGIN = 5.0, 10.0
_Z = 1.96


class ScoreInterval(msgspec.Struct, frozen=True):
    """The half-width, in points, of Wilson's 95% interval for a score of 50."""

    rows: int
    groups: int
    #: If rows are independent.
    row_margin: float
    #: If the rows of a split group are all right or all wrong.
    group_margin: float

    @property
    def is_too_wide(self) -> bool:
        return self.row_margin > _MAX_ROW_MARGIN or self.group_margin > _MAX_GROUP_MARGIN

    def format_warning(self, split: str) -> str:
        margins = dict.fromkeys(f"±{margin:.1f}" for margin in (self.row_margin, self.group_margin))
        return (
            f"Too small to choose models on: {split} has {format_count(self.rows, 'row')} in "
            f"{format_count(self.groups, 'group')}, so the 95% interval of a score near 50 is "
            f"{' to '.join(margins)} points."
        )


class SplitDiagnostics(msgspec.Struct, frozen=True):
    #: For each evaluation split.
    intervals: dict[str, ScoreInterval]
    #: The fraction of test's rows whose answer occurs in train. Null if it does not apply.
    answer_coverage: float | None = None
    #: The same for a random split of the same sizes. Null if the step itself enforces the tolerance.
    random_answer_coverage: float | None = None

    def format_warnings(self) -> list[str]:
        lines = [each.format_warning(split) for split, each in self.intervals.items() if each.is_too_wide]
        if lines and ALL_FOLDS not in self.intervals:
            lines.append("`vqadata split k-fold` makes cross-validation folds, which evaluate on every row.")
        coverage, random_coverage = self.answer_coverage, self.random_answer_coverage
        if coverage is None:
            return lines
        if random_coverage is not None and random_coverage - coverage > ANSWER_COVERAGE_TOLERANCE:
            lines.append(
                f"Answer coverage missed its tolerance of {100 * ANSWER_COVERAGE_TOLERANCE:.0f} points: "
                f"train covers {coverage:.1%} of test's answers, and {random_coverage:.1%} in a random split."
            )
        if 1 - coverage > _MAX_UNSEEN_FRACTION:
            lines.append(
                f"{1 - coverage:.1%} of test rows have an answer that never occurs in train, which a "
                "classifier over train's answers cannot predict."
            )
        return lines


def estimate_score_interval(row_to_group: Codes) -> ScoreInterval:
    """Return the interval for the rows whose split groups are `row_to_group`."""
    sizes = np.bincount(row_to_group)
    # Kish's effective sample size: the number of groups if they are equally large, and otherwise fewer.
    effective_size = len(row_to_group) ** 2 / int(sizes @ sizes)
    row_margin, group_margin = (
        round(50 * _Z / math.sqrt(size + _Z**2), 6) for size in (len(row_to_group), effective_size)
    )
    return ScoreInterval(len(row_to_group), int(np.count_nonzero(sizes)), row_margin, group_margin)
