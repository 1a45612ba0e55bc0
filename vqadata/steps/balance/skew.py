from dataclasses import replace

import numpy as np

from vqadata.core.dataset import Dataset, Results
from vqadata.errors import InputError
from vqadata.steps._groups import parse_group_columns, regroup_cells
from vqadata.steps._labelled_rows import LabelledRows
from vqadata.steps.balance._downsampling import (
    DEFAULT_TAIL,
    downsample,
    find_frequent_answers,
    format_kept_rows,
)
from vqadata.steps.step import Fraction, step


class SkewResults(Results, frozen=True):
    rows: int
    kept: int

    def summary(self) -> list[str]:
        return [f"Kept {format_kept_rows(self.kept, self.rows)}."]


@step
def skew(
    data: Dataset,
    *,
    rivals: Fraction = 0.5,
    by: str = "question_type",
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Strengthen the priors of train and validation, to expose a model that relies on them.

    In each group, the most frequent answer keeps its rows and the other frequent answers are
    downsampled. Rare answers are unchanged, and every answer keeps at least one row in each split.
    Both splits favour the same answers.

    Args:
        rivals: The fraction of their rows that the other frequent answers keep. 0.5 turns 50:50 into 67:33.
        by: The column within whose values one answer is favoured. Join several with +.
    """
    labelled = LabelledRows.from_dataset(data, split)
    if split is None:
        is_selected = labelled.get_column("split").is_in(["train", "validation"]).to_numpy()
        labelled = replace(labelled, is_selected=is_selected)
    if not labelled.is_selected.any():
        raise InputError("There are no labelled rows in train or validation. Name a split with --split.")
    keys = [labelled.encode_column(name) for name in parse_group_columns(by, data.columns)]
    pooled_index = regroup_cells(labelled.cells, *keys)
    pooled_counts = pooled_index.count_rows(labelled.is_counted)
    is_frequent, is_top = find_frequent_answers(pooled_index, pooled_counts, DEFAULT_TAIL)
    index = regroup_cells(labelled.cells, labelled.split_codes, *keys)
    kept_fractions = np.ones(len(index))
    kept_fractions[index.row_to_cell[(is_frequent & ~is_top)[pooled_index.row_to_cell]]] = rivals
    target_counts = np.maximum(np.floor(kept_fractions * index.count_rows(labelled.is_counted) + 0.5), 1)
    is_kept = downsample(labelled, index, target_counts, seed)
    results = SkewResults(rows=int(labelled.is_selected.sum()), kept=int(is_kept[labelled.is_selected].sum()))
    return labelled.filter_dataset(is_kept, "it rivals the favoured answer of its group").reporting(results)
