"""Coverage: the fraction of test's words or answers that also occur in train."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.factorize import Codes, Mask
from vqadata.text.token_index import index_tokens


@dataclass(frozen=True)
class ItemOccurrences:
    """Parallel arrays: the item `item[i]`, such as a word or an answer, occurs in the row `row[i]`."""

    row: NDArray[np.integer]
    item: NDArray[np.integer]

    @classmethod
    def from_texts(cls, texts: pl.Series) -> Self:
        """Return the tokens of `texts`, in order, as indices in a sorted vocabulary."""
        starts, token_ids, _ = index_tokens(texts)
        return cls(np.repeat(np.arange(len(texts), dtype=np.uint32), np.diff(starts)), token_ids)

    @classmethod
    def from_codes(cls, codes: Codes) -> Self:
        """Return the occurrences of one item per row."""
        return cls(np.arange(len(codes), dtype=np.uint32), codes)

    @cached_property
    def item_count(self) -> int:
        return int(self.item.max(initial=0)) + 1

    def count_items(self, row_mask: Mask) -> NDArray[np.intp]:
        return np.bincount(self._select_items(row_mask), minlength=self.item_count)

    def compute_coverage(self, in_train: Mask, in_test: Mask) -> float:
        """Return the fraction of test's occurrences whose item also occurs in train."""
        is_train_item = np.zeros(self.item_count, np.bool_)
        is_train_item[self._select_items(in_train)] = True
        is_covered = is_train_item[self._select_items(in_test)]
        return float(is_covered.mean()) if len(is_covered) else 1.0

    def find_first_ranks(self, row_ranks: Codes) -> Codes:
        """Return for each item the lowest of `row_ranks` among the rows in which it occurs."""
        first_ranks = np.full(self.item_count, row_ranks.max(), np.int32)
        np.minimum.at(first_ranks, self.item, row_ranks.astype(np.int32)[self.row])
        return first_ranks.astype(np.intp)

    def _select_items(self, row_mask: Mask) -> NDArray[np.integer]:
        is_selected: Mask = row_mask[self.row]
        return self.item[is_selected]
