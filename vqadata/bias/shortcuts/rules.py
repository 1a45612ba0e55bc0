"""Association rules from items to answers, selected as in VQA-CE (Dancette et al. 2021)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vqadata.bias.shortcuts.itemsets import Items, Transactions, mine_frequent_itemsets
from vqadata.core.factorize import Codes
from vqadata.core.indexing import concat_ranges

NO_ITEM = -1


@dataclass(frozen=True)
class AssociationRules:
    """Rules, best first: by confidence, then support, then fewest items."""

    #: A row of ascending items for each rule, padded with `NO_ITEM`.
    antecedents: Items
    answer: Items
    #: The number of rows that contain the antecedent, and of those that also have the answer.
    support: Codes
    hits: Codes

    def __len__(self) -> int:
        return len(self.answer)

    @property
    def confidence(self) -> NDArray[np.float64]:
        return self.hits / self.support

    def select(self, selection: Codes | NDArray[np.bool_]) -> AssociationRules:
        return AssociationRules(
            self.antecedents[selection], self.answer[selection], self.support[selection], self.hits[selection]
        )


def mine_rules(
    transactions: Transactions, first_answer: int, min_support: int, max_length: int, min_confidence: float
) -> AssociationRules:
    """Mine the non-redundant rules. Items from `first_answer` up are answers, which `max_length` counts."""
    width = max_length - 1
    parts = [(np.zeros((0, width), np.int32), np.zeros(0, np.int32), *np.zeros((2, 0), np.intp))]
    for items, hits, support in mine_frequent_itemsets(transactions, min_support, max_length, first_answer):
        # A less confident rule can neither be kept nor displace one that is.
        indices = np.flatnonzero(hits / support >= min_confidence)
        antecedents = np.full((len(indices), width), NO_ITEM, np.int32)
        antecedents[:, : items.shape[1] - 1] = items[indices, :-1]
        parts.append((antecedents, items[indices, -1], support[indices], hits[indices]))
    rules = AssociationRules(*map(np.concatenate, zip(*parts, strict=True)))

    rules = rules.select(np.lexsort((-rules.answer, rules.hits)))
    tree = PrefixTree(rules.antecedents)  # of several rules with one antecedent it keeps the last
    is_kept = tree.find(rules.antecedents) == np.arange(len(rules))
    for position in range(width):
        indices = np.flatnonzero(is_kept & (rules.antecedents[:, position] != NO_ITEM))
        shorter = tree.find(np.delete(rules.antecedents[indices], position, axis=1))
        indices, shorter = indices[shorter >= 0], shorter[shorter >= 0]
        is_redundant = (
            rules.hits[indices] * rules.support[shorter] <= rules.hits[shorter] * rules.support[indices]
        )
        is_kept[indices[is_redundant & (rules.answer[indices] == rules.answer[shorter])]] = False
    rules = rules.select(is_kept)
    lengths = (rules.antecedents != NO_ITEM).sum(axis=1)
    return rules.select(np.lexsort((*rules.antecedents.T, lengths, -rules.support, -rules.confidence)))


class PrefixTree:
    """A prefix tree of itemsets, as one sorted array of (parent, item) keys for each depth."""

    def __init__(self, itemsets: Items) -> None:
        self._keys: list[Codes] = []
        #: For each depth from 0, the last itemset that ends at each node, or -1.
        self._node_itemsets: list[Codes] = []
        indices, node, node_count = np.arange(len(itemsets)), np.zeros(len(itemsets), np.intp), 1
        for column in [*itemsets.T, np.full(len(itemsets), NO_ITEM)]:
            is_longer = column[indices] != NO_ITEM
            self._node_itemsets.append(np.full(node_count, -1))
            np.maximum.at(self._node_itemsets[-1], node[~is_longer], indices[~is_longer])
            if not is_longer.any():
                break
            indices = indices[is_longer]
            keys, node = np.unique(node[is_longer] << 32 | column[indices], return_inverse=True)
            self._keys.append(keys)
            node_count = len(keys)

    def find(self, itemsets: Items) -> Codes:
        """Return the index of each of `itemsets` among those in the tree, or -1."""
        positions = np.full(len(itemsets), -1)
        indices, node = np.arange(len(itemsets)), np.zeros(len(itemsets), np.intp)
        for depth, column in enumerate([*itemsets.T, np.full(len(itemsets), NO_ITEM)]):
            is_longer = column[indices] != NO_ITEM
            positions[indices[~is_longer]] = self._node_itemsets[depth][node[~is_longer]]
            if depth == len(self._keys):
                break
            indices = indices[is_longer]
            is_present, node = self._find_children(depth, node[is_longer], column[indices])
            indices = indices[is_present]
        return positions

    def iter_matches(self, transactions: Transactions, span: slice) -> Iterator[tuple[Codes, Codes]]:
        """Yield batches of (transaction, itemset) indices, for each itemset in a transaction of `span`."""
        transaction = np.arange(span.start, span.stop)
        node, position = np.zeros(len(transaction), np.intp), transactions.starts[transaction]
        for depth, node_itemsets in enumerate(self._node_itemsets):
            itemset = node_itemsets[node]
            yield transaction[itemset >= 0], itemset[itemset >= 0]
            if depth == len(self._keys):
                return
            keys = self._keys[depth]
            has_children = keys[np.minimum(np.searchsorted(keys, node << 32), len(keys) - 1)] >> 32 == node
            lengths = (transactions.starts[transaction + 1] - position) * has_children
            position = concat_ranges(position, lengths)
            is_present, node = self._find_children(
                depth, np.repeat(node, lengths), transactions.items[position]
            )
            transaction, position = np.repeat(transaction, lengths)[is_present], position[is_present] + 1

    def _find_children(self, depth: int, node: Codes, item: Items) -> tuple[NDArray[np.bool_], Codes]:
        keys, queries = self._keys[depth], node << 32 | item
        child = np.minimum(np.searchsorted(keys, queries), len(keys) - 1)
        is_present = keys[child] == queries
        return is_present, child[is_present]
