"""The greedy split of VQA-CP and C-VQA: test gets whole groups, and train covers their concepts."""

import heapq

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.factorize import Codes, Mask, factorize


def select_test_groups(
    concepts: pl.Series,
    row_to_group: Codes,
    row_to_answer_type: Codes,
    priorities: NDArray[np.float64],
    test_fraction: float,
) -> Mask:
    """Return whether each group goes to test. `concepts` and `priorities` have one value per group.

    Groups are visited by ascending priority. After one goes to test, train gets the unassigned group
    that covers most of the test concepts that train lacks, with ties going to the lower index. Each
    answer type has a quota in both splits: without it, all the large yes/no groups end up in train.
    """
    size_array = np.bincount(row_to_group, minlength=len(concepts))
    type_array = _find_main_answer_types(row_to_group, row_to_answer_type, len(concepts))
    type_totals = np.bincount(type_array, weights=size_array)
    test_capacity = (type_totals * test_fraction).tolist()
    train_capacity = (type_totals * (1 - test_fraction)).tolist()
    sizes, types = size_array.tolist(), type_array.tolist()
    queue = _CoverageQueue(concepts)
    is_unassigned, in_test = [True] * len(sizes), np.zeros(len(sizes), np.bool_)
    order = np.argsort(priorities, kind="stable")

    for group in order.tolist():
        if not is_unassigned[group] or sizes[group] > test_capacity[types[group]]:
            continue
        is_unassigned[group], in_test[group] = False, True
        test_capacity[types[group]] -= sizes[group]
        queue.require_concepts(group)
        while (best := queue.pop_best_group()) is not None:
            if is_unassigned[best] and sizes[best] <= train_capacity[types[best]]:
                is_unassigned[best] = False
                train_capacity[types[best]] -= sizes[best]
                queue.mark_covered(best)
                break

    # Round the quotas that no unassigned group fits exactly, first by answer type and then overall.
    for group in order[np.array(is_unassigned)[order]].tolist():
        if sizes[group] < 2 * test_capacity[types[group]]:
            in_test[group], is_unassigned[group] = True, False
            test_capacity[types[group]] -= sizes[group]
    capacity = sum(test_capacity)
    for group in order[(in_test if capacity < 0 else np.array(is_unassigned))[order]].tolist():
        if sizes[group] < 2 * abs(capacity) and in_test[group] == (capacity < 0):
            capacity += sizes[group] if in_test[group] else -sizes[group]
            in_test[group] = not in_test[group]
    if len(order) > 1 and in_test.all() == in_test.any():
        in_test[order[np.argmin(size_array[order])]] ^= True
    return in_test


def _find_main_answer_types(row_to_group: Codes, row_to_answer_type: Codes, group_count: int) -> Codes:
    """Return each group's most frequent answer type."""
    counts = pl.DataFrame({"group": row_to_group, "type": row_to_answer_type}).group_by("group", "type").len()
    most_frequent = counts.sort("len", "type").unique("group", keep="last")
    types = np.zeros(group_count, np.intp)
    types[most_frequent["group"].to_numpy()] = most_frequent["type"].to_numpy()
    return types


class _CoverageQueue:
    """A priority queue of groups, by their gain: the number of required, uncovered concepts that they have.

    A concept is required at most once and covered at most once, so the total work is linear.
    """

    def __init__(self, concepts: pl.Series) -> None:
        pairs = concepts.list.unique().rename("concept").to_frame().with_row_index("group")
        pairs = pairs.explode("concept").drop_nulls()
        codes, vocabulary = factorize(pairs["concept"])
        groups = pairs["group"].to_numpy()
        self._concepts: list[int] = codes.tolist()
        self._concept_offsets: list[int] = np.searchsorted(groups, np.arange(len(concepts) + 1)).tolist()
        concept_order = np.argsort(codes, kind="stable")
        self._groups = groups[concept_order]
        self._group_offsets = np.searchsorted(codes[concept_order], np.arange(len(vocabulary) + 1))
        self._gains = [0] * len(concepts)
        self._uncovered: set[int] = set()
        self._covered: set[int] = set()
        self._heap: list[tuple[int, int]] = []

    def require_concepts(self, test_group: int) -> None:
        for concept in self._get_concepts(test_group):
            if concept not in self._covered and concept not in self._uncovered:
                self._uncovered.add(concept)
                for group in self._get_groups(concept):
                    self._gains[group] += 1
                    heapq.heappush(self._heap, (-self._gains[group], group))

    def mark_covered(self, train_group: int) -> None:
        for concept in self._get_concepts(train_group):
            self._covered.add(concept)
            if concept in self._uncovered:
                self._uncovered.remove(concept)
                for group in self._get_groups(concept):
                    self._gains[group] -= 1

    def pop_best_group(self) -> int | None:
        """Pop the group with the greatest gain. Its heap entries for smaller gains remain."""
        if not self._uncovered:
            self._heap.clear()
        while self._heap:
            negative_gain, group = heapq.heappop(self._heap)
            if self._gains[group] == -negative_gain:
                return group
        return None

    def _get_concepts(self, group: int) -> list[int]:
        return self._concepts[self._concept_offsets[group] : self._concept_offsets[group + 1]]

    def _get_groups(self, concept: int) -> list[int]:
        start, stop = self._group_offsets[concept], self._group_offsets[concept + 1]
        groups: list[int] = self._groups[start:stop].tolist()
        return groups
