"""Answer counts grouped by any combination of columns."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.baselines.answer_index import Counts, GroupAnswerIndex
from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, combine_codes
from vqadata.errors import InputError


def parse_group_columns(by: str, columns: list[str]) -> list[str]:
    """Split a `--by` value such as `question_type+keyword` at each +, unless it is one of `columns`."""
    return [by] if by in columns else [name.strip() for name in by.split("+")]


def get_group_column(data: Dataset, name: str) -> pl.Series:
    """Return the column `name`, or raise InputError if it has a list or struct type."""
    if (column := data.select(name).to_series()).dtype.is_nested():
        raise InputError(f"Cannot group by {name!r}, which holds several values for each row.")
    return column


def build_group_keys(data: Dataset, by: str) -> pl.Series:
    """Return a string key for each row, from the columns that `by` names."""
    keys, *others = (
        get_group_column(data, name).cast(pl.String) for name in parse_group_columns(by, data.columns)
    )
    for column in others:
        keys = keys.fill_null("") + "\x1f" + column.fill_null("")
    return keys


def regroup_cells(index: GroupAnswerIndex, *keys: Codes) -> GroupAnswerIndex:
    """Return an index of the same rows and answers, with a group for each combination of `keys`."""
    row_to_group, row_to_answer = combine_codes(*keys), index.cell_to_answer[index.row_to_cell]
    row_to_cell = combine_codes(row_to_group, row_to_answer)
    cell_to_group, cell_to_answer = np.empty((2, row_to_cell.max() + 1), np.intp)
    cell_to_group[row_to_cell], cell_to_answer[row_to_cell] = row_to_group, row_to_answer
    groups = pl.arange(int(row_to_group.max()) + 1, eager=True)
    return GroupAnswerIndex(row_to_cell, cell_to_group, cell_to_answer, groups, index.answers)


def compute_mean_entropy(
    index: GroupAnswerIndex, counts: Counts, weight_counts: Counts | None = None
) -> float:
    """Average the groups' answer entropy, in bits, by their totals in `weight_counts` or else `counts`."""
    weights = index.sum_by_group(counts if weight_counts is None else weight_counts)
    if not weights.any():
        return 0.0
    return float(np.average(index.compute_entropy(counts), weights=weights).round(9))


def rank_within_groups(row_to_group: Codes, sort_keys: NDArray[np.float64] | Codes) -> Codes:
    """Return each row's zero-based rank in its group, by ascending `sort_keys`."""
    rows = pl.DataFrame({"group": row_to_group, "key": sort_keys})
    ranks = rows.select(pl.col("key").rank("ordinal").over("group"))
    return (ranks.to_series() - 1).to_numpy().astype(np.intp)
