from typing import Literal

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes, Mask, factorize
from vqadata.core.hashing import uniform
from vqadata.core.schema import sort_split_names
from vqadata.errors import InputError, format_count
from vqadata.steps.split._assignment import (
    DEFAULT_FRACTIONS,
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    SplitPool,
    assign_random_splits,
    assign_splits,
    count_split_sizes,
    format_sizes,
    resolve_fractions,
)
from vqadata.steps.split._counts import parse_answer_counts
from vqadata.steps.step import Fraction, FractionBelowOne, step

_RARE_COUNT_QUOTA = 10
_DROP_REASONS = (None, "thinned to shift the counts", "its picture is in a later split too")


class OddEvenResults(Results, frozen=True):
    sizes: dict[str, int]
    #: The fraction of odd counts in each split, before and after downsampling.
    odd_before: dict[str, float]
    odd: dict[str, float]
    #: The number of rows dropped by downsampling.
    thinned: int
    #: The number of rows of the source's train or validation whose image is also in a later split.
    leaking: int

    def summary(self) -> list[str]:
        fractions = ", ".join(
            f"{name} {fraction:.1%} (was {self.odd_before[name]:.1%})" for name, fraction in self.odd.items()
        )
        lines = [
            f"{format_sizes(self.sizes)}; downsampling dropped {format_count(self.thinned, 'question')}.",
            f"Odd counts: {fractions}.",
        ]
        if self.leaking:
            lines.append(
                f"Dropped {format_count(self.leaking, 'question')} whose image is also in a later split."
            )
        return lines


@step
def odd_even(
    data: Dataset,
    *,
    train_on: Literal["odd", "even"] = "odd",
    remove: Fraction = 0.9,
    validation: FractionBelowOne = 0.1,
    test: Fraction | None = None,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Shift the distribution of counts: train on mostly odd ones and test on mostly even ones.

    This is Modifying Count Distribution (Dancette et al.). Train and validation lose most questions with
    an even count, zero included, and test most with an odd one. Each count is downsampled separately,
    as are simple and complex questions. Where that would leave none, up to ten are kept. A question is
    kept or dropped with its rephrasings and rotations. Existing train and test splits are kept;
    otherwise the images are first split at random.

    Args:
        train_on: The counts that train and validation keep in full.
        remove: The fraction of the other counts to remove.
        validation: The fraction of train's images to hold out, if there is no validation split.
        test: Re-split the images, with this fraction for test. Without a test split, 0.33.
    """
    pool = SplitPool.from_dataset(data, split)
    counts = parse_answer_counts(pool.rows)
    names, row_to_split = _assign_initial_splits(pool, validation, test, seed)
    roles = [TEST if name.startswith("test") else TRAIN if name == "train" else VALIDATION for name in names]
    row_to_role = np.array(roles)[row_to_split]
    last_roles = np.zeros(len(pool.groups), np.intp)
    np.maximum.at(last_roles, pool.groups.row_to_group, row_to_role)
    is_leaking = row_to_role < last_roles[pool.groups.row_to_group]

    is_odd = counts % 2 == 1
    has_train_parity = is_odd == (train_on == "odd")
    strata = pl.DataFrame({"split": row_to_split, "count": counts, "is_leaking": is_leaking})
    is_surplus = _is_over_quota(pool, strata, remove, seed) & (has_train_parity == (row_to_role == TEST))
    is_downsampled = is_surplus[pool.row_to_original] & ~is_leaking
    is_kept = ~is_downsampled & ~is_leaking

    train_flags, test_flags = (has_train_parity[is_kept & (row_to_role == role)] for role in (TRAIN, TEST))
    if not len(train_flags) or not len(test_flags) or (remove and train_flags.mean() <= test_flags.mean()):
        raise InputError(
            f"The counts cannot be shifted: {train_flags.sum():,} of train's {len(train_flags):,} would be "
            f"{train_on}, and {test_flags.sum():,} of test's {len(test_flags):,}. Pass more questions, with "
            "both odd and even counts."
        )
    sizes = count_split_sizes(names, row_to_split[is_kept])
    sizes = {name: sizes[name] for name in sort_split_names(sizes)}
    odd_before, odd_after = (
        {name: float(is_odd[mask & (row_to_split == names.index(name))].mean()) for name in sizes}
        for mask in (~is_leaking, is_kept)
    )
    results = OddEvenResults(
        sizes=sizes,
        odd_before=odd_before,
        odd=odd_after,
        thinned=int(is_downsampled.sum()),
        leaking=int(is_leaking.sum()),
    )
    reasons = pl.Series(_DROP_REASONS).gather(is_downsampled + 2 * is_leaking)
    return pool.apply_splits(names, row_to_split, reasons).reporting(results)


def _is_over_quota(pool: SplitPool, strata: pl.DataFrame, remove: float, seed: int) -> Mask:
    """Mark a random fraction `remove` of each stratum. Variants and complexities form separate strata."""
    rows = pool.rows.select(pl.selectors.by_name("question_id", "is_simple", require_all=False))
    rows = rows.with_columns(*strata, is_variant=pool.row_to_original != np.arange(len(rows)))
    stratum_columns = rows.drop("question_id").columns
    quota = (pl.len() * (1 - remove) + 1e-9).floor()
    quota = pl.when(quota == 0).then(_RARE_COUNT_QUOTA if remove < 1 else 0).otherwise(quota)
    rows = rows.with_columns(draw=uniform(rows["question_id"], seed, "odd-even"))
    return rows.select((pl.col("draw").rank("ordinal") > quota).over(stratum_columns)).to_series().to_numpy()


def _assign_initial_splits(
    pool: SplitPool, validation: float, test: float | None, seed: int
) -> tuple[list[str], Codes]:
    """Return the split names and each row's index in them, reusing existing splits unless `test` is set."""
    row_to_split, existing_names = factorize(pool.rows.select("split").to_series())
    names, groups = existing_names.to_list(), pool.groups
    if test is not None or "train" not in names or not any(name.startswith("test") for name in names):
        test = DEFAULT_FRACTIONS[TEST] if test is None else test
        fractions = resolve_fractions(None, validation * (1 - test), test)
        return list(SPLIT_NAMES), assign_random_splits(groups, fractions, seed, "odd-even")
    if "validation" in names or not validation:
        return names, row_to_split
    in_train = row_to_split == names.index("train")
    order = groups.shuffle_groups(seed, "odd-even")
    order = order[np.isin(order, groups.row_to_group[in_train])]
    group_to_split = assign_splits(order, np.ones(len(groups), np.intp), [1 - validation, validation])
    is_held_out = in_train & (group_to_split[groups.row_to_group] == VALIDATION)
    return [*names, "validation"], np.where(is_held_out, len(names), row_to_split)
