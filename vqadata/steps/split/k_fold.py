from typing import Annotated

import msgspec
import numpy as np
import polars as pl

from vqadata.baselines.answer_index import GroupAnswerIndex
from vqadata.baselines.strongest import MAX_EXACT_ROWS, measure_blind_score
from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes, combine_codes, factorize
from vqadata.core.hashing import uniform
from vqadata.errors import InputError, format_count
from vqadata.images.units import SplitGroups
from vqadata.steps._blind_score import BlindScore, compare_blind_scores
from vqadata.steps.split._assignment import SplitPool, validate_group_count
from vqadata.steps.split._diagnostics import ALL_FOLDS, SplitDiagnostics, estimate_score_interval
from vqadata.steps.step import step

COLUMN = "fold"
# The greedy pass is a Python loop. This many groups are enough to correct the imbalance of all others.
_MAX_GREEDY_GROUPS = 20_000
# Costs are integers, so that ties resolve in the same way on every processor.
_COST_SCALE = 2**30
_SIZE_WEIGHT = 10


class KFoldResults(Results, frozen=True):
    #: The row count of each fold.
    fold_sizes: list[int]
    groups: int
    #: The largest difference between an answer's fraction of one fold and its fraction of all folds.
    max_answer_gap: float
    broken_pairs: int
    blind_score: BlindScore
    diagnostics: SplitDiagnostics

    def summary(self) -> list[str]:
        smallest, largest = min(self.fold_sizes), max(self.fold_sizes)
        sizes = format_count(largest, "row")
        if smallest < largest:
            sizes = f"{smallest:,} to {sizes}"
        lines = [
            f"Assigned {self.groups:,} groups to {len(self.fold_sizes)} folds of {sizes}.",
            f"Each answer's frequency in a fold is within {100 * self.max_answer_gap:.2f} points of overall.",
        ]
        if self.broken_pairs:
            lines.append(f"Separated {format_count(self.broken_pairs, 'complementary pair')}.")
        return [*lines, self.blind_score.format_summary(), *self.diagnostics.format_warnings()]


@step
def k_fold(
    data: Dataset,
    *,
    folds: Annotated[int, msgspec.Meta(ge=2, le=100)] = 5,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Add the column `fold` for cross-validation, with no leakage between folds.

    No image, duplicate image, rephrasing or group is in two folds. Folds are numbered from 0, and are
    balanced in size, answers and answer types as far as the groups allow. No row changes its split.
    `fold` is null for unlabelled rows, except that a rephrasing follows its original.

    Args:
        folds: The number of folds, from 2 to 100.
        split: Assign folds in this split only, such as train. By default, in all labelled rows.
    """
    if COLUMN in data.metadata.carried:
        raise InputError(f"The source has its own column {COLUMN!r}, which k-fold would replace. Rename it.")
    pool = SplitPool.from_dataset(data, split)
    validate_group_count(len(pool.groups), folds, "fold")
    index = GroupAnswerIndex.from_dataset(pool.rows)
    row_to_answer = index.cell_to_answer[index.row_to_cell]
    row_to_answer_type, _ = factorize(pool.rows.select("answer_type").to_series())
    row_to_fold = _assign_stratified_folds(pool.groups, [row_to_answer, row_to_answer_type], folds, seed)
    results = KFoldResults(
        fold_sizes=np.bincount(row_to_fold).tolist(),
        groups=len(pool.groups),
        max_answer_gap=_compute_max_answer_gap(row_to_answer, row_to_fold),
        broken_pairs=pool.count_broken_pairs(row_to_fold),
        blind_score=_score_folds(pool, row_to_fold, seed),
        diagnostics=SplitDiagnostics(
            intervals={ALL_FOLDS: estimate_score_interval(pool.groups.row_to_group)},
            answer_coverage=_compute_fold_coverage(row_to_answer, row_to_fold),
            random_answer_coverage=_compute_fold_coverage(
                row_to_answer, pool.groups.assign_folds(folds, seed)
            ),
        ),
    )
    column = pool.scatter_to_dataset(pl.Series(COLUMN, row_to_fold, pl.Int32))
    return pool.data.with_slices(column).reporting(results)


def _assign_stratified_folds(groups: SplitGroups, strata: list[Codes], fold_count: int, seed: int) -> Codes:
    """Return each row's fold, balancing the fold sizes and the classes of each array in `strata`.

    Groups are visited from the largest. Each goes to the fold, among those with capacity, where it adds
    least to the chi-squared statistic of the fold-by-class table. Groups past `_MAX_GREEDY_GROUPS` are
    assigned round-robin beforehand.
    """
    from scipy.sparse import csr_array, hstack  # slow to import

    row_count = len(groups.row_to_group)
    ones = np.ones(row_count, np.int64)
    # Class 0 holds every row, so it stands for the size.
    class_counts = hstack(
        [csr_array((ones, (groups.row_to_group, codes))) for codes in (0 * ones, *strata)], format="csr"
    )
    weights = _COST_SCALE // class_counts.sum(axis=0)
    weights[0] *= _SIZE_WEIGHT

    order = groups.shuffle_groups(seed, "k-fold")
    order = order[np.argsort(-groups.sizes[order], kind="stable")]
    greedy_groups, other_groups = order[:_MAX_GREEDY_GROUPS], order[_MAX_GREEDY_GROUPS:]
    group_to_fold = np.empty(len(groups), np.intp)
    group_to_fold[other_groups] = np.arange(len(other_groups)) % fold_count
    totals = np.array(
        [class_counts[other_groups[fold::fold_count]].sum(axis=0) for fold in range(fold_count)]
    )
    fold_sizes, capacity = totals[:, 0], -(-row_count // fold_count)
    for group in greedy_groups.tolist():
        entries = slice(class_counts.indptr[group], class_counts.indptr[group + 1])
        classes, counts = class_counts.indices[entries], class_counts.data[entries]
        overflow = np.maximum(fold_sizes + groups.sizes[group] - capacity, 0)
        fold = np.lexsort((totals[:, classes] @ (counts * weights[classes]), overflow))[0]
        group_to_fold[group] = fold
        totals[fold, classes] += counts
    return group_to_fold[groups.row_to_group]


def _compute_max_answer_gap(row_to_answer: Codes, row_to_fold: Codes) -> float:
    overall = np.bincount(row_to_answer) / len(row_to_answer)
    gaps = (
        np.abs(np.bincount(row_to_answer[row_to_fold == fold], minlength=len(overall)) / size - overall).max()
        for fold, size in enumerate(np.bincount(row_to_fold))
    )
    return float(max(gaps))


def _compute_fold_coverage(row_to_answer: Codes, row_to_fold: Codes) -> float:
    """Return the fraction of rows whose answer occurs in another fold."""
    row_to_cell = combine_codes(row_to_answer, row_to_fold)
    return float(np.mean(np.bincount(row_to_answer)[row_to_answer] > np.bincount(row_to_cell)[row_to_cell]))


def _score_folds(pool: SplitPool, row_to_fold: Codes, seed: int) -> BlindScore:
    """Cross-validate the baselines on random folds, and then with each fold as one split group."""
    sample_fraction = 0.9 * MAX_EXACT_ROWS / len(row_to_fold) if len(row_to_fold) > MAX_EXACT_ROWS else 1
    is_sampled = (uniform(pool.groups.keys, seed, "k-fold sample") < sample_fraction)[
        pool.groups.row_to_group
    ]
    rows = pool.rows.where(pl.Series(is_sampled)).with_columns(split=pl.lit("train"))
    fold_groups = SplitGroups(row_to_fold, np.arange(row_to_fold.max() + 1, dtype=np.uint64))
    before, after = (
        measure_blind_score(rows, seed=seed, groups=groups.select_rows(is_sampled))
        for groups in (pool.groups, fold_groups)
    )
    scope = "random folds -> these folds" if is_sampled.all() else "random folds -> these folds, on a sample"
    return compare_blind_scores(before, after, scope)
