"""Integer codes for the distinct values of a column, so that string work runs once per distinct value."""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

Codes = NDArray[np.intp]
Mask = NDArray[np.bool_]


def factorize(values: pl.Series) -> tuple[Codes, pl.Series]:
    """Return `(codes, uniques)` such that `uniques[codes]` equals `values` cast to strings.

    `uniques` is sorted, with null last. Codes are thus independent of row order, and can break ties.
    """
    texts = values.cast(pl.String)
    uniques = texts.unique().sort(nulls_last=True)
    codes = texts.cast(pl.Enum(uniques.drop_nulls())).to_physical().cast(pl.Int64)
    return codes.fill_null(len(uniques) - 1).to_numpy(), uniques


def map_distinct(values: pl.Series, transform: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Return `transform(values)`, evaluating the element-wise `transform` on the distinct values only."""
    codes, uniques = factorize(values)
    return transform(uniques).gather(codes).alias(values.name)


def combine_codes(*keys: Codes) -> Codes:
    """Return dense codes for the tuples of `keys` that occur, in lexicographic order."""
    codes = np.zeros(len(keys[0]), np.intp)
    for key in keys:
        codes *= key.max(initial=0) + 1
        codes += key
        if codes.max(initial=0) < 4 * len(codes):  # counting is faster than sorting in a small range
            codes = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
        else:
            codes = np.unique(codes, return_inverse=True)[1]
    return codes


def find_repeated_values(values: pl.Series) -> pl.Series:
    """Return the distinct values that occur more than once, sorted."""
    return values.filter(values.is_duplicated()).unique().sort()
