"""Question-table columns that several steps write."""

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes
from vqadata.core.indexing import scatter_values


def with_values(data: Dataset, row_indices: Codes | pl.Series, *columns: pl.Series) -> Dataset:
    """Set `columns` at `row_indices`. Other rows keep their existing value, or get null."""
    scattered = (scatter_values(column, row_indices, len(data)) for column in columns)
    return data.with_columns(
        *(
            column.fill_null(data.select(column.name).to_series()) if column.name in data.columns else column
            for column in scattered
        )
    )


def with_original_split(data: Dataset) -> Dataset:
    """Copy `split` to `original_split`, except where a previous step has set it."""
    previous = pl.selectors.by_name("original_split", require_all=False)
    return data.with_columns(original_split=pl.coalesce(previous, "split"))
