"""Finding a group's frequent answers, and downsampling them to target counts."""

import numpy as np
import polars as pl

from vqadata.baselines.answer_index import Counts, GroupAnswerIndex
from vqadata.core.factorize import Codes, Mask
from vqadata.core.hashing import uniform
from vqadata.errors import format_count
from vqadata.steps._groups import rank_within_groups
from vqadata.steps._labelled_rows import LabelledRows

DEFAULT_TAIL = 0.1


def find_frequent_answers(index: GroupAnswerIndex, counts: Codes, tail: float) -> tuple[Mask, Mask]:
    """Return whether each cell is frequent, and whether it is its group's most frequent.

    A cell is frequent if it ranks second, or has at least `tail` times its group's top count.
    """
    ranks = rank_within_groups(index.cell_to_group, -counts)
    top_counts = index.sum_by_group(counts * (ranks == 0))[index.cell_to_group]
    return (counts > 0) & ((counts >= (tail * top_counts).round(9)) | (ranks == 1)), ranks == 0


def downsample(labelled: LabelledRows, index: GroupAnswerIndex, target_counts: Counts, seed: int) -> Mask:
    """Return the rows to keep so that each cell has `target_counts` originals. Unpaired rows drop first."""
    in_full_cell = (target_counts < index.count_rows(labelled.is_counted))[index.row_to_cell]
    is_candidate = labelled.is_counted & in_full_cell
    id_columns = pl.selectors.by_name("question_id", "pair_id", require_all=False)
    rows = labelled.rows.select(id_columns).filter(is_candidate)
    sort_keys = uniform(rows["question_id"], seed, "thinning")
    if "pair_id" in rows.columns:
        # Both questions of a pair get nearly the same key, so they tend to be kept or dropped together.
        pair_keys = uniform(rows["pair_id"], seed, "thinning") + sort_keys / 2**20
        sort_keys = np.where(rows["pair_id"].is_null().to_numpy(), 2 + sort_keys, pair_keys)
    is_kept, cells = np.ones(len(labelled), np.bool_), index.row_to_cell[is_candidate]
    is_kept[is_candidate] = rank_within_groups(cells, sort_keys) < target_counts[cells]
    return is_kept[labelled.row_to_original]


def format_kept_rows(kept_count: int, row_count: int) -> str:
    return f"{kept_count:,} of {format_count(row_count, 'row')} ({kept_count / row_count:.1%})"
