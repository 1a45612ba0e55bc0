"""Answer counts within groups of rows, and the entropy and shift of those distributions."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, Mask, factorize
from vqadata.text.normalise import normalised

Counts = NDArray[np.intp] | NDArray[np.float64]


@dataclass(frozen=True)
class GroupAnswerIndex:
    """Maps each row to a cell: a (group, normalised answer) pair. Cells are numbered in sorted order."""

    row_to_cell: Codes
    #: For each cell, its index in `groups` and in `answers`.
    cell_to_group: Codes
    cell_to_answer: Codes
    groups: pl.Series
    answers: pl.Series

    @classmethod
    def from_dataset(cls, labelled: Dataset, by: str = "question_type") -> GroupAnswerIndex:
        rows = labelled.select(*dict.fromkeys([by, "answer"]))
        row_to_group, groups = factorize(rows[by])
        row_to_raw, raw_answers = factorize(rows["answer"])
        raw_to_answer, answers = factorize(normalised(raw_answers))
        keys = pl.Series(row_to_group * len(answers) + raw_to_answer[row_to_raw])
        cell_keys = keys.unique().sort()
        row_to_cell = keys.replace_strict(cell_keys, np.arange(len(cell_keys)), return_dtype=pl.Int64)
        cell_to_group, cell_to_answer = np.divmod(cell_keys.to_numpy(), max(1, len(answers)))
        return cls(row_to_cell.to_numpy(), cell_to_group, cell_to_answer, groups, answers)

    def __len__(self) -> int:
        return len(self.cell_to_group)

    def count_rows(self, rows: Mask | slice = slice(None)) -> NDArray[np.intp]:
        """Return the number of `rows` in each cell."""
        return np.bincount(self.row_to_cell[rows], minlength=len(self))

    def sum_by_group(self, per_cell: Counts) -> NDArray[np.float64]:
        return np.bincount(self.cell_to_group, per_cell, len(self.groups)).astype(np.float64)

    def compute_fractions(self, counts: Counts) -> NDArray[np.float64]:
        """Return each cell's count as a fraction of its group's total."""
        return counts / np.maximum(self.sum_by_group(counts), 1e-12)[self.cell_to_group]

    def compute_entropy(self, counts: Counts) -> NDArray[np.float64]:
        """Return each group's answer entropy, in bits."""
        fractions = self.compute_fractions(counts)
        return self.sum_by_group(fractions * np.log2(1 / np.where(counts, fractions, 1)))

    def compute_group_shifts(self, first: Counts, second: Counts) -> NDArray[np.float64]:
        """Return the total variation distance within each group; 1 where either side lacks the group."""
        overlap = np.minimum(self.compute_fractions(first), self.compute_fractions(second))
        return 1 - self.sum_by_group(overlap)

    def compute_shift(self, first: Counts, second: Counts) -> float:
        """Return the mean of `compute_group_shifts`, weighted by each group's count in `second`."""
        weights = self.sum_by_group(second)
        return float((self.compute_group_shifts(first, second) * weights).sum() / max(weights.sum(), 1e-12))
