import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes
from vqadata.errors import InputError, format_count
from vqadata.steps._complexity import with_complexity
from vqadata.steps.split._assignment import (
    TEST,
    SplitPool,
    assign_splits,
    count_leaking_groups,
    count_split_sizes,
    format_sizes,
    resolve_fractions,
)
from vqadata.steps.split._counts import parse_answer_counts
from vqadata.steps.step import Fraction, step

_SPLITS = ("train", "validation", "test_simple", "test_complex")
_SIMPLE, _COMPLEX, _DROPPED = 2, 3, 4
_UNASSIGNED = -1
_DROP_REASON = "its picture is in the other kind's test split"


class CountingSplitResults(Results, frozen=True):
    sizes: dict[str, int]
    #: Simple questions on an image of test_complex, and the reverse.
    dropped: int
    #: The number of split groups that are in two splits.
    shared: int

    def summary(self) -> list[str]:
        lines = [f"{format_sizes(self.sizes)}; {format_count(self.shared, 'image')} shared between splits."]
        if self.dropped:
            lines.append(
                f"Dropped {format_count(self.dropped, 'question')} whose image is in the other test split."
            )
        return lines


@step
def counting(
    data: Dataset,
    *,
    train: Fraction | None = None,
    validation: Fraction | None = None,
    test: Fraction | None = None,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Split counting questions into train, validation, test_simple and test_complex, as TallyQA does.

    No two splits share an image, even where Visual Genome and COCO give it different ids. Each test
    split is filled from images whose questions all have its complexity. If those run out, images with
    both complexities are used, and their other questions are dropped.

    Args:
        train: Train's fraction of the rows. By default, the remainder.
        validation: Validation's fraction of the rows: 0.07 by default, 0 for none.
        test: The fraction of the simple questions, and of the complex ones, to test on: 0.33 by default.
    """
    fractions = resolve_fractions(train, validation, test)
    pool = SplitPool.from_dataset(with_complexity(data), split)
    parse_answer_counts(pool.rows)  # raises unless every answer is a count
    if unlabelled_count := pool.rows.select("is_simple").to_series().null_count():
        raise InputError(
            f"is_simple is unknown for {unlabelled_count:,} of the questions, because they are not in "
            "English. Add an is_simple column, or use `split iid` or `split odd-even`."
        )
    is_simple, groups = pool.rows.select("is_simple").to_series().to_numpy(), pool.groups
    order = groups.shuffle_groups(seed, "counting")
    group_to_split = np.full(len(groups), _UNASSIGNED, np.intp)
    # The rarer complexity is filled first.
    test_masks = sorted([(_SIMPLE, is_simple), (_COMPLEX, ~is_simple)], key=lambda entry: entry[1].sum())
    for test_split, mask in test_masks:
        matching_counts = np.bincount(groups.row_to_group[mask], minlength=len(groups))
        candidates = order[(group_to_split[order] == _UNASSIGNED) & (matching_counts[order] > 0)]
        if fractions[TEST] and len(candidates):
            target_size = fractions[TEST] * mask.sum()
            group_to_split[_select_groups(candidates, matching_counts, groups.sizes, target_size)] = (
                test_split
            )
    remaining = order[group_to_split[order] == _UNASSIGNED]
    if len(remaining) < np.count_nonzero(fractions[:TEST]):
        raise InputError(
            f"The questions form only {format_count(len(groups), 'group')}, which leaves too few for train "
            "and validation. Pass more images, or lower --test and --validation."
        )
    group_to_split[remaining] = assign_splits(remaining, groups.sizes, fractions[:TEST])[remaining]
    row_to_split = group_to_split[groups.row_to_group]
    is_dropped = row_to_split == np.where(is_simple, _COMPLEX, _SIMPLE)
    row_to_split[is_dropped] = _DROPPED
    reasons = pl.Series([None, _DROP_REASON]).gather(is_dropped.astype(np.intp))
    result = pool.apply_splits((*_SPLITS, None), row_to_split, reasons)
    sizes = count_split_sizes(_SPLITS, row_to_split)
    shared_count = count_leaking_groups(result.where(pl.col("split").is_in(list(sizes))))
    return result.reporting(
        CountingSplitResults(sizes=sizes, dropped=int(is_dropped.sum()), shared=shared_count)
    )


def _select_groups(candidates: Codes, matching_counts: Codes, sizes: Codes, target_size: float) -> Codes:
    """Take `candidates` until their `matching_counts` sum to about `target_size`, pure groups first."""
    fitting = candidates[matching_counts[candidates] <= target_size]
    if not len(fitting):
        other_counts = sizes - matching_counts
        return candidates[np.lexsort((matching_counts[candidates], other_counts[candidates]))[:1]]
    ordered = fitting[np.argsort(matching_counts[fitting] < sizes[fitting], kind="stable")]
    return ordered[np.cumsum(matching_counts[ordered]) - matching_counts[ordered] / 2 <= target_size]
