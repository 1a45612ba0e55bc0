"""Labelled rows as transactions of question words, objects and one answer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from vqadata.bias.audit_context import AuditContext
from vqadata.bias.shortcuts.itemsets import Items, Transactions
from vqadata.core.factorize import Codes, Mask, factorize


@dataclass(frozen=True)
class RowTransactions:
    """Row indices and their distinct transactions. The last item of a transaction is its answer."""

    rows: Codes
    row_to_transaction: Codes
    transactions: Transactions

    @cached_property
    def answer_items(self) -> Items:
        return self.transactions.items[self.transactions.starts[1:] - 1]


class ItemVocabulary:
    """Item ids for the words and objects with `min_support` in training, rarest first, then the answers."""

    def __init__(self, context: AuditContext, training: Mask, min_support: int) -> None:
        self._context = context
        tokens = context.token_index
        text_items = _build_incidence_matrix(tokens.starts, tokens.token_ids.copy(), len(tokens.vocabulary))
        self._row_to_image, image_items, objects = _index_objects(context)
        image_counts = np.bincount(self._row_to_image[training], minlength=image_items.shape[0])
        counts = np.concatenate([tokens.count_texts(training) @ text_items, image_counts @ image_items])
        order = np.argsort(counts, kind="stable")
        order = order[counts[order] >= min_support]
        self.names = pl.concat([tokens.vocabulary, objects]).gather(order)
        self.is_object = order >= len(tokens.vocabulary)
        # Skip one id, because a `min_last_item` of 0 would disable the miner's filter.
        self.first_answer_item = len(order) + 1
        self._item_count = self.first_answer_item + len(context.answer_index.answers)
        item_map = sparse.csr_array(
            (np.ones(len(order), np.bool_), (order, np.arange(len(order)))),
            shape=(len(counts), self._item_count),
        )
        self._text_items = text_items @ item_map[: len(tokens.vocabulary)]
        self._image_items = image_items @ item_map[len(tokens.vocabulary) :]

    def encode_rows(self, mask: Mask) -> RowTransactions:
        context, rows = self._context, np.flatnonzero(mask)
        text, image = context.token_index.row_to_text[rows], self._row_to_image[rows]
        answer = context.row_to_answer[rows] + self.first_answer_item
        _, row_to_input = np.unique(text * self._image_items.shape[0] + image, return_inverse=True)
        _, first_rows, row_to_transaction, weights = np.unique(
            row_to_input * self._item_count + answer,
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        answers = _build_incidence_matrix(
            np.arange(len(first_rows) + 1), answer[first_rows], self._item_count
        )
        matrix = sparse.csr_array(
            self._text_items[text[first_rows]] + self._image_items[image[first_rows]] + answers
        )
        matrix.sort_indices()
        transactions = Transactions(matrix.indptr.astype(np.intp), matrix.indices.astype(np.int32), weights)
        return RowTransactions(rows, row_to_transaction, transactions)


def _index_objects(context: AuditContext) -> tuple[Codes, sparse.csr_array[np.bool_], pl.Series]:
    """Return each row's image index, the images-by-objects matrix, and the object names. Image 0 is empty."""
    data = context.data
    sources = {
        "classes": pl.col("classes"),
        "objects": pl.col("objects").list.eval(pl.element().struct.field("name")),
    }
    lists = [names.fill_null([]) for column, names in sources.items() if column in data.image_columns]
    if not lists:
        empty = _build_incidence_matrix(np.zeros(2, np.intp), np.zeros(0, np.intp), 0)
        return np.zeros(len(data), np.intp), empty, pl.Series(dtype=pl.String)
    images = data.images.select("image_id", names=pl.concat_list(lists).list.drop_nulls()).collect()
    item, names = factorize(images["names"].explode().drop_nulls().str.to_lowercase())
    starts = np.concatenate([[0, 0], np.cumsum(images["names"].list.len().to_numpy(), dtype=np.intp)])
    image = pl.col("image_id").replace_strict(images["image_id"], np.arange(1, len(images) + 1), default=0)
    row_to_image = data.select(image.cast(pl.Int64)).to_series().to_numpy()
    return row_to_image, _build_incidence_matrix(starts, item.copy(), len(names)), names


def _build_incidence_matrix(starts: Codes, columns: Codes | Items, width: int) -> sparse.csr_array[np.bool_]:
    ones = np.ones(len(columns), np.bool_)
    matrix = sparse.csr_array((ones, columns, starts.copy()), shape=(len(starts) - 1, width))
    matrix.sum_duplicates()
    return matrix
