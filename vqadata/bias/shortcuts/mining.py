"""Shortcuts from question words and objects to answers, and the rows that satisfy or violate them."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.bias.audit_context import AuditContext
from vqadata.bias.shortcuts.itemsets import Transactions, split_by_cost
from vqadata.bias.shortcuts.results import HELD_OUT, LABELS, Shortcuts
from vqadata.bias.shortcuts.rule_selection import select_strongest_rules
from vqadata.bias.shortcuts.rules import AssociationRules, PrefixTree, mine_rules
from vqadata.bias.shortcuts.transactions import ItemVocabulary, RowTransactions
from vqadata.core.factorize import Codes
from vqadata.core.indexing import scatter_values
from vqadata.errors import InputError
from vqadata.threads import map_in_threads

MIN_SUPPORT_FRACTION = 2.1e-5
MIN_SUPPORT_ROWS = 8
MAX_LENGTH = 5
MIN_CONFIDENCE = 0.3

# Long questions have very many subsets. These limit their number; an explicit `max_length` raises the limit.
_SUBSETS_PER_ROW, _MIN_SUBSET_BUDGET, _EXPLICIT_LENGTH_FACTOR = 1_000, 20_000_000, 20
_SUBSET_BATCH_SIZE = 500_000


def mine_shortcuts(
    context: AuditContext,
    *,
    min_support: int | None = None,
    max_length: int | None = None,
    min_confidence: float = MIN_CONFIDENCE,
    list_rules: bool = True,
) -> tuple[Shortcuts, pl.Series]:
    """Mine the reference split of labelled rows. Also return each row's label, null on training rows."""
    evaluation_splits = {split: context.mask_split(split) for split in context.other_splits}
    training = context.mask_split(context.reference_split)
    if not evaluation_splits and len(context.units) > 1:
        evaluation_splits = {HELD_OUT: context.units.assign_folds(5, context.seed) == 0}
        training = ~evaluation_splits[HELD_OUT]
    min_support = min_support or max(MIN_SUPPORT_ROWS, math.ceil(MIN_SUPPORT_FRACTION * training.sum()))
    vocabulary = ItemVocabulary(context, training, min_support)
    train, evaluation = vocabulary.encode_rows(training), vocabulary.encode_rows(~training)
    max_length = _choose_max_length([train.transactions, evaluation.transactions], max_length)
    rules = mine_rules(
        train.transactions, vocabulary.first_answer_item, min_support, max_length, min_confidence
    )

    labels = _label_rows(context, vocabulary, rules, evaluation)
    counts = {
        name: np.bincount(labels[rows[evaluation.rows]], minlength=3)
        for name, rows in evaluation_splits.items()
    }
    shortcuts = Shortcuts(
        mined_on=context.reference_split,
        min_support=min_support,
        max_length=max_length,
        min_confidence=min_confidence,
        rules=len(rules),
        labels={name: dict(zip(LABELS, rows.tolist(), strict=True)) for name, rows in counts.items()},
        strongest=select_strongest_rules(context, vocabulary, rules, train, evaluation, evaluation_splits)
        if list_rules
        else [],
    )
    return shortcuts, scatter_values(pl.Series(LABELS).gather(labels), evaluation.rows, len(context.data))


def _count_subsets(transactions: Transactions, size: int) -> NDArray[np.float64]:
    """Return the number of subsets of up to `size` items in each transaction, excluding its answer."""
    items = np.diff(transactions.starts) - 1
    table = [sum(math.comb(n, k) for k in range(size + 1)) for n in range(items.max(initial=0) + 1)]
    return np.array(table, np.float64).take(items)


def _choose_max_length(parts: list[Transactions], requested_length: int | None) -> int:
    rows = sum(int(transactions.weights.sum()) for transactions in parts)
    budget = max(_MIN_SUBSET_BUDGET, _SUBSETS_PER_ROW * rows) * (
        _EXPLICIT_LENGTH_FACTOR if requested_length else 1
    )
    length = requested_length or MAX_LENGTH
    while (
        length > 2 and sum(_count_subsets(transactions, length - 1).sum() for transactions in parts) > budget
    ):
        length -= 1
    if requested_length and length < requested_length:
        raise InputError(
            f"With --max-length {requested_length}, the words and objects of these rows form over "
            f"{budget:,} sets. Use --max-length {length}, or a higher --min-support."
        )
    return length


def _label_rows(
    context: AuditContext, vocabulary: ItemVocabulary, rules: AssociationRules, evaluation: RowTransactions
) -> Codes:
    """Label a row easy if a matching rule gives a reference, hard if none matches, else counterexample."""
    tree, transactions = PrefixTree(rules.antecedents), evaluation.transactions

    def propose_answers(span: slice) -> Codes:
        keys = [
            transaction << 32 | rules.answer[rule]
            for transaction, rule in tree.iter_matches(transactions, span)
        ]
        ordered = np.sort(np.concatenate(keys))
        return ordered[np.diff(ordered, prepend=-1) > 0]

    spans = split_by_cost(_count_subsets(transactions, rules.antecedents.shape[1]), _SUBSET_BATCH_SIZE)
    proposals = np.concatenate([np.zeros(0, np.intp), *map_in_threads(propose_answers, spans)])
    has_match = np.bincount(proposals >> 32, minlength=len(transactions.weights)) > 0
    labels = np.where(
        has_match[evaluation.row_to_transaction], LABELS.index("counterexample"), LABELS.index("hard")
    )
    position = np.full(len(context.data), -1)
    position[evaluation.rows] = np.arange(len(evaluation.rows))
    references = context.scorer.references
    for rows, raw_codes in references.iter_batches() if len(proposals) else ():
        positions, answers = (
            np.repeat(position[rows], references.sizes[rows]),
            context.raw_to_answer[raw_codes],
        )
        is_relevant = (positions >= 0) & (answers >= 0)
        positions = positions[is_relevant]
        keys = evaluation.row_to_transaction[positions] << 32 | (
            answers[is_relevant] + vocabulary.first_answer_item
        )
        nearest = np.minimum(np.searchsorted(proposals, keys), len(proposals) - 1)
        labels[positions[proposals[nearest] == keys]] = LABELS.index("easy")
    return labels
