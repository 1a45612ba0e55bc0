"""Columns and masks built from row indices."""

import numpy as np
import polars as pl

from vqadata.core.factorize import Codes, Mask

_CHOICE_TEXT = pl.col("choices").cast(pl.String)


def scatter_values(values: pl.Series, row_indices: Codes | pl.Series, row_count: int) -> pl.Series:
    """Return a Series of `row_count` rows with `values` at `row_indices` and null elsewhere."""
    value_indices = pl.repeat(None, row_count, dtype=pl.UInt32, eager=True)
    return values.gather(value_indices.scatter(row_indices, np.arange(len(row_indices))))


def make_index_mask(row_indices: Codes | pl.Series, row_count: int) -> Mask:
    """Return a boolean array of length `row_count` that is true at `row_indices`."""
    mask = np.zeros(row_count, np.bool_)
    mask[np.asarray(row_indices, np.intp)] = True
    return mask


def concat_ranges(starts: Codes, lengths: Codes) -> Codes:
    """Return the concatenation of `arange(start, start + length)` for each start and length."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def find_choice_index(choices: pl.Series, texts: pl.Series, choice_key: pl.Expr = _CHOICE_TEXT) -> pl.Series:
    """Return, per row, the index of the first choice whose `choice_key` equals the row's text, or null."""
    rows = pl.DataFrame({"choices": choices, "text": texts}).with_columns(
        choice_index=pl.int_ranges(pl.col("choices").list.len().cast(pl.Int64).fill_null(0))
    )
    candidates = rows.with_row_index().drop_nulls().explode("choices", "choice_index")
    matches = candidates.filter(choice_key == pl.col("text")).group_by("index").agg(pl.min("choice_index"))
    return scatter_values(matches["choice_index"], matches["index"], len(choices))
