"""Lookups and maxima in dense and sparse arrays."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vqadata.core.factorize import Codes


def lookup_indices(texts: pl.Series, vocabulary: pl.Series) -> Codes:
    """Return the index of each of `texts` in `vocabulary`, or -1."""
    indices = np.arange(len(vocabulary))
    return texts.replace_strict(vocabulary, indices, default=-1, return_dtype=pl.Int64).to_numpy()


def find_top_indices(values: NDArray[np.integer] | NDArray[np.floating], count: int) -> Codes:
    """Return the indices of the `count` greatest positive values, greatest first. Ties go to the lower."""
    positive = np.flatnonzero(values > 0)
    return positive[np.argsort(-values[positive], kind="stable")[:count]]


def find_group_argmax(groups: Codes, *keys: NDArray[np.number]) -> Codes:
    """Return the index of each group's greatest element, comparing `keys` in turn. Ties go to the lower."""
    order = np.lexsort((*(-key for key in reversed(keys)), groups))
    return order[np.diff(groups[order], prepend=-1) > 0]


def gather_entries(matrix: csr_array[Any], rows: Codes, columns: Codes) -> NDArray[np.float32]:
    """Return `matrix[rows, columns]`, with zero where the column is -1."""
    values = np.zeros(len(rows), np.float32)
    if (is_valid := columns >= 0).any():
        values[is_valid] = matrix[rows[is_valid], columns[is_valid]]
    return values


def find_row_maxima(matrix: csr_array[np.float32]) -> tuple[Codes, NDArray[np.float32]]:
    """Return the lowest column and the value of each row's greatest stored entry; -1 and -inf if empty."""
    sizes = np.diff(matrix.indptr)
    columns, maxima = np.full(len(sizes), -1, np.intp), np.full(len(sizes), -np.inf, np.float32)
    starts = matrix.indptr[:-1][sizes > 0]
    maxima[sizes > 0] = np.maximum.reduceat(matrix.data, starts)
    candidates = np.where(matrix.data == np.repeat(maxima, sizes), matrix.indices, matrix.shape[1])
    columns[sizes > 0] = np.minimum.reduceat(candidates, starts)
    return columns, maxima
