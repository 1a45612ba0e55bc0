"""Selecting the most informative rules for the report, and describing them."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from vqadata.bias.audit_context import AuditContext
from vqadata.bias.shortcuts.itemsets import Items
from vqadata.bias.shortcuts.results import RuleStatistics, Shortcut
from vqadata.bias.shortcuts.rules import NO_ITEM, AssociationRules
from vqadata.bias.shortcuts.transactions import ItemVocabulary, RowTransactions
from vqadata.core.factorize import Codes, Mask
from vqadata.core.indexing import make_index_mask

_MAX_WORD_RULES, _MAX_OBJECT_RULES = 50, 25

_MAX_CANDIDATES = 5_000
# Examples rotate through this many rows, so that overlapping rules show different ones.
_EXAMPLE_ROTATION = 6


def select_strongest_rules(
    context: AuditContext,
    vocabulary: ItemVocabulary,
    rules: AssociationRules,
    train: RowTransactions,
    evaluation: RowTransactions,
    evaluation_splits: dict[str, Mask],
) -> list[Shortcut]:
    """Return the strongest rules of words alone, then the strongest that include an object."""
    train_index = _InvertedIndex(train)
    describer = _RuleDescriber(
        context, vocabulary, rules, train_index, _InvertedIndex(evaluation), evaluation_splits
    )
    uses_objects = np.isin(rules.antecedents, np.flatnonzero(vocabulary.is_object)).sum(axis=1) > 0
    return [
        describer(rule, rank) for rank, rule in enumerate(_select_greedily(rules, train_index, uses_objects))
    ]


@dataclass(frozen=True)
class _InvertedIndex:
    """Finds the transactions that contain given items."""

    encoded: RowTransactions

    @cached_property
    def _by_item(self) -> sparse.csc_array[np.bool_]:
        starts, items, weights = self.encoded.transactions
        shape = (len(weights), int(items.max(initial=0)) + 1)
        return sparse.csr_array((np.ones(len(items), np.bool_), items, starts), shape=shape).tocsc()

    def find_transactions(self, items: Items) -> Codes:
        matrix, items = self._by_item, items[items != NO_ITEM]
        if (items >= matrix.shape[1]).any():
            return np.zeros(0, np.intp)
        postings = sorted((matrix.indices[matrix.indptr[i] : matrix.indptr[i + 1]] for i in items), key=len)
        matches = postings[0] if postings else np.arange(matrix.shape[0])
        for other in postings[1:]:
            matches = matches[other[np.minimum(np.searchsorted(other, matches), len(other) - 1)] == matches]
        return matches.astype(np.intp)

    def find_rows(self, transactions: Codes) -> Codes:
        is_selected = make_index_mask(transactions, len(self.encoded.answer_items))
        return self.encoded.rows[is_selected[self.encoded.row_to_transaction]]


def _select_greedily(rules: AssociationRules, train: _InvertedIndex, uses_objects: Mask) -> Iterator[int]:
    """Yield rules in order of marginal utility, so that variants of one shortcut are listed once.

    A rule's utility on a row that it answers correctly is its confidence to the eighth power, times the
    log2 of its lift. This favours confident and informative rules over "is" for "yes". Two misses are
    added to each rule's support, to penalise rules that a few rows confirm by chance.
    """
    weights, answer = train.encoded.transactions.weights, train.encoded.answer_items
    frequency = np.bincount(answer, weights=weights) / weights.sum()
    utility = (rules.hits / (rules.support + 2)) ** 8 * np.log2(rules.confidence / frequency[rules.answer])
    covered_utility, bounds = np.zeros(len(answer)), rules.hits * utility
    by_bound = np.argsort(-bounds, kind="stable")
    find_hits = cache(
        lambda rule: train.find_transactions(np.append(rules.antecedents[rule], rules.answer[rule]))
    )
    # Words come first, so that an uninformative object cannot hide a shortcut that needs no image.
    for candidates, remaining_count in ((~uses_objects, _MAX_WORD_RULES), (uses_objects, _MAX_OBJECT_RULES)):
        heap = [(-bounds[rule], rule) for rule in by_bound[candidates[by_bound]][:_MAX_CANDIDATES].tolist()]
        while heap and remaining_count:
            _, rule = heapq.heappop(heap)
            gain = math.fsum(
                weights[find_hits(rule)] * np.maximum(utility[rule] - covered_utility[find_hits(rule)], 0)
            )
            if gain <= max(0, bounds[rule] / 2):  # mostly covered by earlier rules
                continue
            if heap and gain < -heap[0][0]:
                heapq.heappush(heap, (-gain, rule))
                continue
            covered_utility[find_hits(rule)] = np.maximum(covered_utility[find_hits(rule)], utility[rule])
            remaining_count -= 1
            yield rule


@dataclass(frozen=True)
class _RuleDescriber:
    context: AuditContext
    vocabulary: ItemVocabulary
    rules: AssociationRules
    train: _InvertedIndex
    evaluation: _InvertedIndex
    evaluation_splits: dict[str, Mask]

    def __call__(self, rule: int, rank: int) -> Shortcut:
        context, vocabulary, rules = self.context, self.vocabulary, self.rules
        items = rules.antecedents[rule][rules.antecedents[rule] != NO_ITEM]
        answer = int(rules.answer[rule]) - vocabulary.first_answer_item
        matched = self.evaluation.find_rows(self.evaluation.find_transactions(items))
        is_correct = context.row_to_answer[matched] == answer
        statistics = {}
        for name, rows in self.evaluation_splits.items():
            outcomes = is_correct[rows[matched]]
            statistics[name] = RuleStatistics(
                len(outcomes), float(outcomes.mean()) if len(outcomes) else None
            )
        satisfying = self.train.find_rows(self.train.find_transactions(np.append(items, rules.answer[rule])))
        example_count = rank % _EXAMPLE_ROTATION + 1
        example = context.select_example_rows(satisfying, example_count)[-1]
        question_tokens = context.token_index.get_row_tokens(example)
        return Shortcut(
            words=sorted(
                vocabulary.names.gather(items[~vocabulary.is_object[items]]), key=question_tokens.index
            ),
            objects=sorted(vocabulary.names.gather(items[vocabulary.is_object[items]])),
            answer=context.answer_names[answer],
            train=RuleStatistics(int(rules.support[rule]), float(rules.confidence[rule])),
            evaluated=statistics,
            example=context.question_ids[example],
            counterexample=next(
                reversed(context.select_example_ids(matched[~is_correct], example_count)), None
            ),
        )
