"""The method by which a base dataset was split, and its application to the groups that are not pinned."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, Mask
from vqadata.core.manifest import StepRecord
from vqadata.steps.split._assignment import SPLIT_NAMES, TEST, TRAIN, SplitPool
from vqadata.steps.split.changing_prior.flat_search import FlatSearch
from vqadata.steps.split.changing_prior.problem import DROPPED, SplitProblem
from vqadata.steps.split.changing_prior.quotas import Floats, fill_quotas
from vqadata.steps.split.changing_prior.shift_search import ShiftSearch
from vqadata.steps.split.changing_prior.step import COVERAGE_BUDGET, COVERAGE_TOLERANCE, search_with_coverage
from vqadata.steps.split.extend.pinning import FREE, PinnedGroups

STEP_NAME = "split extend"
#: These steps add columns to the rows, and keep or draw splits at random.
_COLUMN_STEPS = ("split k-fold", "split head-tail", "split counterexamples")


@dataclass(frozen=True)
class BaseHistory:
    #: The last step that assigned splits, or None if they were imported.
    splitter: StepRecord | None
    #: The number of previous extensions.
    extension_count: int
    #: The targets of the previous extension, unless a step other than a cleaning step has run since.
    fractions: dict[str, float] | None

    @classmethod
    def from_records(cls, history: Sequence[StepRecord]) -> BaseHistory:
        is_resized = False
        for record in reversed(history):
            if record.name == STEP_NAME:
                base = cls.from_records(msgspec.convert(record.options["base"]["steps"], list[StepRecord]))
                fractions = None if is_resized else record.results["fractions"]
                return cls(base.splitter, base.extension_count + 1, fractions)
            if record.name.startswith("split ") and record.name not in _COLUMN_STEPS:
                return cls(record, 0, None)
            is_resized |= not record.name.startswith("clean ")
        return cls(None, 0, None)


def fill_deficits(order: Codes, sizes: Codes, group_to_label: Codes, fractions: Floats) -> Codes:
    """Give each `FREE` group, in `order`, the label that is most rows below its share of `fractions`."""
    is_pinned = group_to_label >= 0
    pinned_sizes = np.bincount(group_to_label[is_pinned], sizes[is_pinned], len(fractions))
    free_groups = order[group_to_label[order] == FREE]
    targets = fractions * (pinned_sizes.sum() + sizes[free_groups].sum())
    deficits = np.where(fractions > 0, targets - pinned_sizes, -np.inf).tolist()
    labels = group_to_label.copy()
    for group, size in zip(free_groups.tolist(), sizes[free_groups].tolist(), strict=True):
        labels[group] = label = deficits.index(max(deficits))
        deficits[label] -= size
    return labels


def assign_at_random(pins: PinnedGroups, is_counted: Mask, fractions: Floats, seed: int) -> Codes:
    """Return each row's label. Free groups bring the `is_counted` rows as near to `fractions` as they can."""
    groups = pins.groups
    sizes = np.bincount(groups.row_to_group[is_counted], minlength=len(groups))
    order = groups.shuffle_groups(seed, "extend")
    return fill_deficits(order, sizes, pins.group_to_label, fractions)[groups.row_to_group]


def assign_by_changing_prior(
    rows: Dataset, pins: PinnedGroups, is_old: Mask, splitter: StepRecord, fractions: Floats, seed: int
) -> Codes:
    """Return each row's index in `SPLIT_NAMES`, or `DROPPED`. The labels of `pins` are such indices too."""
    pool = SplitPool(rows, np.ones(len(is_old), np.bool_), rows, pins.groups, pins.groups)
    problem = _PinnedProblem(pool, splitter.options["by"], fractions, seed, pins.group_to_label, ~is_old)
    shift = splitter.options.get("shift")
    search: FlatSearch | ShiftSearch
    if shift == "flat":
        search = FlatSearch(problem, problem.random_coverage - COVERAGE_BUDGET)
    else:  # release 0.1.0 recorded null for the largest shift
        search = ShiftSearch(problem, "max" if shift is None else shift)
    # The few free groups are not spent on coverage that the base never had.
    base_coverage = problem.compute_coverage(np.where(is_old, pins.row_to_label, DROPPED))
    min_coverage = np.minimum(problem.random_coverage - COVERAGE_TOLERANCE, base_coverage)
    return search_with_coverage(problem, search, min_coverage)[0]


class _PinnedProblem(SplitProblem):
    """A `SplitProblem` in which only the `FREE` groups are assigned. The objective covers every row."""

    def __init__(
        self,
        pool: SplitPool,
        by: str,
        fractions: Floats,
        seed: int,
        group_to_split: Codes,
        is_droppable: Mask,
    ) -> None:
        super().__init__(pool, by, fractions, seed)
        self._group_to_split, self.is_droppable = group_to_split, is_droppable
        is_free, is_test = group_to_split == FREE, group_to_split == TEST
        self.selection_bounds = is_test, is_test | is_free

    def select_test_groups(self, scores: Floats, quota_counts: Floats, row_count: float) -> Mask:
        is_free, in_test = self._group_to_split == FREE, self._group_to_split == TEST
        deficits = self.compute_quotas(row_count) - quota_counts.sum(axis=1, where=in_test)
        if deficits.sum() > 0 and is_free.any():
            # Where the pinned rows exceed one quota, the others shrink, so that test keeps its size.
            quotas = np.maximum(deficits, 0)
            quotas *= deficits.sum() / quotas.sum()
            prices = np.zeros(len(quotas))
            in_test[is_free] = fill_quotas(scores[is_free], quota_counts[:, is_free], quotas, prices)
        return in_test

    def assign_remainder(self, in_test: Mask, scores: Floats, group_sizes: Codes) -> Codes:
        fractions = np.zeros(len(SPLIT_NAMES))
        fractions[TRAIN:TEST] = self.fractions[TRAIN:TEST] / self.fractions[TRAIN:TEST].sum()
        splits = np.where(in_test, TEST, self._group_to_split)
        splits = fill_deficits(self._group_order, group_sizes * ~in_test, splits, fractions)
        return splits[self.groups.row_to_group]
