"""Frequent itemsets, mined level by level on arrays.

Each occurrence of a frequent itemset is extended by the later items of its transaction that were also
frequent after the same prefix. One sort then counts the candidates and groups them for the next
level. Prefixes are processed in batches, depth first, so the arrays stay small.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vqadata.core.factorize import Codes
from vqadata.core.indexing import concat_ranges
from vqadata.threads import map_in_threads

Items = NDArray[np.int32]

_CANDIDATE_BATCH_SIZE = 2**17


class Transactions(NamedTuple):
    """Transaction `t` has the ascending `items[starts[t]:starts[t + 1]]`, and counts `weights[t]` times."""

    starts: Codes
    items: Items
    weights: Codes


class Itemsets(NamedTuple):
    """Itemsets of one length, one per row, with their support and that of their prefix."""

    items: Items
    support: Codes
    prefix_support: Codes


def mine_frequent_itemsets(
    transactions: Transactions, min_support: int, max_length: int, min_last_item: int = 0
) -> Iterator[Itemsets]:
    """Yield batches of all itemsets with at most `max_length` items and at least `min_support`.

    With `min_last_item`, yield only those whose last item is at least that; a transaction may contain
    one such item. Mining is fastest when rare items have the low numbers.
    """
    if not len(transactions.items):
        return
    miner = _Miner(int(transactions.items.max()) + 1, min_support, max_length, min_last_item)
    total = np.array([transactions.weights.sum()])
    empty = Itemsets(np.zeros((1, 0), np.int32), total, total)
    lengths = np.diff(transactions.starts)
    first_level = miner.count_candidates(
        empty, np.zeros(len(lengths), np.intp), transactions.weights, lengths, transactions.items
    )
    yield miner.filter_by_last_item(first_level.itemsets)
    for batches in map_in_threads(
        lambda span: list(miner.iter_extensions(first_level, span)), miner.iter_spans(first_level)
    ):
        yield from batches


def split_by_cost(costs: Codes | NDArray[np.float64], budget: int) -> Iterator[slice]:
    """Yield consecutive slices that each cost at most `budget`, or else have one element."""
    cumulative_costs, start = np.cumsum(costs), 0
    while start < len(costs):
        stop = max(
            start + 1,
            int(np.searchsorted(cumulative_costs, cumulative_costs[start] - costs[start] + budget, "right")),
        )
        yield slice(start, stop)
        start = stop


class _Level(NamedTuple):
    """Frequent itemsets and their occurrences. Those of one prefix in one transaction are adjacent."""

    itemsets: Itemsets
    item: Items
    weight: Codes
    #: For each occurrence, how many follow it with the same prefix and transaction.
    successor_counts: Codes
    #: The occurrences of itemset `i` are `by_itemset[bounds[i]:bounds[i + 1]]`.
    by_itemset: Codes
    bounds: Codes


@dataclass(frozen=True)
class _Miner:
    item_count: int
    min_support: int
    max_length: int
    min_last_item: int

    def filter_by_last_item(self, itemsets: Itemsets) -> Itemsets:
        keep = itemsets.items[:, -1] >= self.min_last_item
        return Itemsets(itemsets.items[keep], itemsets.support[keep], itemsets.prefix_support[keep])

    def iter_spans(self, level: _Level) -> Iterator[slice]:
        if level.itemsets.items.shape[1] < self.max_length and len(level.item):
            costs = np.add.reduceat(level.successor_counts[level.by_itemset] + 1, level.bounds[:-1])
            yield from split_by_cost(costs, _CANDIDATE_BATCH_SIZE)

    def iter_extensions(self, level: _Level, span: slice) -> Iterator[Itemsets]:
        """Yield every frequent itemset that extends one of the itemsets in `span`."""
        bounds = level.bounds[span.start : span.stop + 1]
        occurrences = level.by_itemset[bounds[0] : bounds[-1]]
        prefix = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        lengths, starts = level.successor_counts[occurrences], occurrences + 1
        if self.min_last_item and level.itemsets.items.shape[1] + 1 == self.max_length:
            lengths, starts = np.minimum(lengths, 1), occurrences + lengths
        if not lengths.any():
            return
        prefixes = Itemsets(
            level.itemsets.items[span], level.itemsets.support[span], level.itemsets.support[span]
        )
        next_level = self.count_candidates(
            prefixes, prefix, level.weight[occurrences], lengths, level.item[concat_ranges(starts, lengths)]
        )
        yield self.filter_by_last_item(next_level.itemsets)
        for inner_span in self.iter_spans(next_level):
            yield from self.iter_extensions(next_level, inner_span)

    def count_candidates(
        self, prefixes: Itemsets, prefix: Codes, weight: Codes, lengths: Codes, item: Items
    ) -> _Level:
        """Run `r` extends the itemset `prefix[r]` with each of the next `lengths[r]` entries of `item`."""
        run = np.repeat(np.arange(len(lengths)), lengths)
        # With its position in the low bits, a plain sort is stable and several times as fast as argsort.
        bits = len(item).bit_length()
        packed = np.sort(((prefix * self.item_count)[run] + item) << bits | np.arange(len(item)))
        order, key = packed & ((1 << bits) - 1), packed >> bits
        key_starts = np.flatnonzero(np.concatenate([[True], key[1:] != key[:-1]]))
        support = np.add.reduceat(weight[run[order]], key_starts)
        parent, last = np.divmod(key[key_starts], self.item_count)
        is_frequent = support >= self.min_support
        if self.min_last_item:  # prune prefixes that have no frequent last item
            has_frequent_ending = np.zeros(len(prefixes.support), np.bool_)
            has_frequent_ending[parent[is_frequent & (last >= self.min_last_item)]] = True
            is_frequent &= has_frequent_ending[parent]
        parent = parent[is_frequent]
        items = np.column_stack([prefixes.items[parent], last[is_frequent].astype(np.int32)])
        itemsets = Itemsets(items, support[is_frequent], prefixes.support[parent])
        if items.shape[1] == self.max_length:
            return _Level(itemsets, item[:0], run[:0], run[:0], run[:0], run[:0])

        sizes = np.diff(key_starts, append=len(key))
        order = order[np.repeat(is_frequent, sizes)]
        is_kept = np.zeros(len(item), np.bool_)
        is_kept[order] = True
        cumulative_kept, run = np.cumsum(is_kept), run[is_kept]
        successor_counts = cumulative_kept[np.cumsum(lengths)[run] - 1] - np.arange(1, len(run) + 1)
        bounds = np.concatenate([[0], np.cumsum(sizes[is_frequent])])
        return _Level(
            itemsets, item[is_kept], weight[run], successor_counts, cumulative_kept[order] - 1, bounds
        )
