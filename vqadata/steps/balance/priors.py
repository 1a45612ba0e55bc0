import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.baselines.answer_index import GroupAnswerIndex
from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes
from vqadata.errors import InputError, format_count
from vqadata.steps._groups import compute_mean_entropy, parse_group_columns, regroup_cells
from vqadata.steps._labelled_rows import LabelledRows
from vqadata.steps.balance._downsampling import (
    DEFAULT_TAIL,
    downsample,
    find_frequent_answers,
    format_kept_rows,
)
from vqadata.steps.step import Fraction, step


class PriorsResults(Results, frozen=True):
    groups: int
    changed_groups: int
    single_answer_groups: int
    rows: int
    kept: int
    #: With weights, the effective sample size.
    effective_rows: float | None
    #: In bits within each group, weighted by the groups' sizes in the input.
    entropy_before: float
    entropy_after: float

    def summary(self) -> list[str]:
        outcome = f"kept {format_kept_rows(self.kept, self.rows)}"
        if self.effective_rows is not None:
            outcome = f"weighted {format_count(self.rows, 'row')} (effective size {self.effective_rows:,.0f})"
        lines = [f"Smoothed {self.changed_groups:,} of {format_count(self.groups, 'group')}, and {outcome}."]
        if self.single_answer_groups:
            lines.append(f"Skipped {format_count(self.single_answer_groups, 'group')} with only one answer.")
        entropy = f"Answer entropy within groups {self.entropy_before:.2f} -> {self.entropy_after:.2f} bits."
        return [*lines, entropy]


@step
def priors(
    data: Dataset,
    *,
    strength: Fraction = 0.5,
    by: str = "question_type",
    tail: Fraction = DEFAULT_TAIL,
    weights: bool = False,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Downsample each group's frequent answers, as GQA does, so that guessing them scores less.

    Every group that changes gains entropy. Below strength 1, an answer that had more rows than another
    still has more. Each split is smoothed separately. A question counts once with its rephrasings and
    rotations, and is kept or dropped with them. Rows outside complementary pairs are dropped first.

    Args:
        strength: From 0, no change, to 1, flat: the frequent answers get as many rows as the rarest of them.
        by: The column within whose values answers are smoothed. Join several with +.
        tail: An answer with under this fraction of the top answer's rows is rare, and is unchanged, so
            that an outlier cannot empty a yes/no group. The second most frequent answer is never rare.
        weights: Drop nothing, and write a `weight` column to the same effect. Each group keeps its total.
    """
    if weights and "weight" in data.metadata.carried:
        raise InputError("The source has its own column 'weight', which --weights would replace. Rename it.")
    labelled = LabelledRows.from_dataset(data, split)
    is_selected = labelled.is_selected
    keys = map(labelled.encode_column, parse_group_columns(by, data.columns))
    index = regroup_cells(labelled.cells, labelled.split_codes, *keys)
    counts = index.count_rows(labelled.is_counted)
    target_counts = _smooth_counts(index, counts, strength, tail)
    if not weights:
        target_counts = _round_counts(index, counts, target_counts, strength < 1).astype(np.float64)
    # Rounding to whole rows can cancel the gain in a very small group.
    gains_entropy = index.compute_entropy(target_counts) > index.compute_entropy(counts) + 1e-12
    target_counts = np.where(gains_entropy[index.cell_to_group], target_counts, counts)

    if weights:
        target_counts = (
            index.compute_fractions(target_counts) * index.sum_by_group(counts)[index.cell_to_group]
        )
        cell_weights = target_counts / np.maximum(counts, 1)
        row_weights = np.where(is_selected, cell_weights[index.row_to_cell[labelled.row_to_original]], 1)
        selected_weights = row_weights[is_selected]
        effective_rows = round(float(selected_weights.sum() ** 2 / (selected_weights**2).sum()), 3)
        result = data.with_columns(labelled.merge_column(pl.Series("weight", row_weights.round(12)), 1.0))
        is_kept = is_selected
    else:
        effective_rows = None
        is_kept = downsample(labelled, index, target_counts, seed)
        result = labelled.filter_dataset(is_kept, "its answer is too common in its group")
    answer_counts = index.sum_by_group((counts > 0).astype(np.intp))
    results = PriorsResults(
        groups=int((answer_counts > 0).sum()),
        changed_groups=int(gains_entropy.sum()),
        single_answer_groups=int((answer_counts == 1).sum()),
        rows=int(is_selected.sum()),
        kept=int(is_kept[is_selected].sum()),
        effective_rows=effective_rows,
        entropy_before=compute_mean_entropy(index, counts),
        entropy_after=compute_mean_entropy(index, target_counts, counts),
    )
    return result.reporting(results)


def _smooth_counts(
    index: GroupAnswerIndex, counts: Codes, strength: float, tail: float
) -> NDArray[np.float64]:
    """Shrink each count towards that of its group's rarest frequent answer, on a logarithmic scale."""
    is_frequent, _ = find_frequent_answers(index, counts, tail)
    levels = np.maximum(index.sum_by_group(counts), 1)
    np.minimum.at(levels, index.cell_to_group[is_frequent], counts[is_frequent])
    return np.asarray(counts / np.maximum(counts / levels[index.cell_to_group], 1) ** strength)


def _round_counts(
    index: GroupAnswerIndex, counts: Codes, target_counts: NDArray[np.float64], keep_ranking: bool
) -> Codes:
    """Round `target_counts`. With `keep_ranking`, a cell with a larger count keeps at least one more row."""
    rounded = np.floor(target_counts.round(6) + 0.5).astype(np.intp)
    if not keep_ranking:
        return rounded
    rank = pl.col("count").rank("dense").cast(pl.Int64)
    cells = pl.DataFrame({"group": index.cell_to_group, "count": counts, "target": rounded})
    cells = cells.with_row_index().sort("count")
    cells = cells.with_columns(((pl.col("target") - rank).cum_max() + rank).over("group"))
    return cells.sort("index")["target"].to_numpy()
