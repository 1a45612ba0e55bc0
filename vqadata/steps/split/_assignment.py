"""Shared logic of the splitters: pooling rows, assigning groups to splits and reporting sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, Mask
from vqadata.core.indexing import scatter_values
from vqadata.core.schema import IS_LABELLED, UNLABELLED_SUFFIX
from vqadata.errors import InputError, format_count
from vqadata.images.units import SplitGroups, ensure_duplicates_marked, units
from vqadata.steps._columns import with_original_split
from vqadata.steps._labelled_rows import find_original_rows
from vqadata.steps.split._identity_checks import validate_image_identity

TRAIN, VALIDATION, TEST = 0, 1, 2
SPLIT_NAMES = ("train", "validation", "test")
DEFAULT_FRACTIONS = (0.60, 0.07, 0.33)

_LARGE_GROUP_FRACTION = 0.02
_MAX_ANSWER_TYPES_SHOWN = 6


@dataclass(frozen=True)
class SplitPool:
    """The rows that a splitter assigns: the labelled rows of `data`, or of one of its splits."""

    data: Dataset
    #: For each row of `data`, whether it is in `rows`.
    is_member: Mask
    rows: Dataset
    #: The split groups of `data`.
    all_groups: SplitGroups
    #: The split groups of `rows`.
    groups: SplitGroups

    @classmethod
    def from_dataset(
        cls,
        data: Dataset,
        split: str | None = None,
        *,
        group_by_image: bool = True,
        allow_unlabelled: bool = False,
    ) -> Self:
        """Pool the labelled rows of `split`, or of every split.

        Without `group_by_image`, an image's questions may go to different splits. With
        `allow_unlabelled`, the unlabelled rows are pooled if no row has a label.
        """
        is_member = data.select(data.in_split(split) & IS_LABELLED).to_series()
        if allow_unlabelled and not is_member.any():
            is_member = data.select(data.in_split(split)).to_series()
        if not is_member.any():
            raise InputError("There are no labelled questions to split. Pass the annotation files too.")
        if group_by_image:
            validate_image_identity(data)
        data = ensure_duplicates_marked(data)
        all_groups = units(data, by_image=group_by_image, by_pair=group_by_image)
        mask = is_member.to_numpy()
        if mask.all():
            return cls(data, mask, data, all_groups, all_groups)
        return cls(data, mask, data.where(is_member), all_groups, all_groups.select_rows(mask))

    @cached_property
    def row_to_original(self) -> Codes:
        """For each row, the index of the row that it is a variant of, or else its own index."""
        return find_original_rows(self.rows.with_columns(split=pl.lit("train")))

    def apply_splits(
        self, names: Sequence[str | None], row_to_split: Codes, drop_reasons: pl.Series | None = None
    ) -> Dataset:
        """Move each pooled row to `names[row_to_split]`, or drop it if it has a reason in `drop_reasons`.

        An unlabelled variant follows its original. Other rows stay out of the new splits.
        """
        row_indices, pool_indices = self._moved_rows
        splits = pl.Series("split", names, pl.String).gather(row_to_split[pool_indices])
        if len(row_indices) < len(self.data):
            new_splits = scatter_values(splits, row_indices, len(self.data))
            splits = self._assign_unpooled_rows(new_splits).scatter(row_indices, splits)
        if splits.has_nulls():  # dropped rows are recorded with their previous split
            splits = splits.fill_null(self.data.select("split").to_series())
        data = remove_separated_candidates(with_original_split(self.data).with_columns(splits))
        if drop_reasons is None or drop_reasons.null_count() == len(drop_reasons):
            return data
        return data.drop(self.scatter_to_dataset(drop_reasons))

    def scatter_to_dataset(self, values: pl.Series) -> pl.Series:
        """Expand `values` from `rows` to `data`. Unlabelled variants get their original's; others null."""
        row_indices, pool_indices = self._moved_rows
        return scatter_values(values[pool_indices], row_indices, len(self.data))

    def count_broken_pairs(self, row_to_split: Codes) -> int:
        """Count the complementary pairs whose questions are in different splits."""
        if "pair_id" not in self.rows.columns:
            return 0
        rows = self.rows.select("pair_id").with_columns(split=pl.Series(row_to_split)).drop_nulls()
        pairs = rows.group_by("pair_id").agg(is_broken=pl.col("split").min() != pl.col("split").max())
        return int(pairs["is_broken"].sum())

    def _assign_unpooled_rows(self, new_splits: pl.Series) -> pl.Series:
        """Return the split of each row outside the pool.

        A row whose group was assigned goes to a split such as `test_unlabelled`. Any other keeps its
        split, with a suffix if that name is in `new_splits`, so that it cannot leak into the new split.
        """
        group_split = pl.col("new_split").min().over("group", "split") + UNLABELLED_SUFFIX
        suffix = pl.when("is_labelled").then(pl.lit("_original")).otherwise(pl.lit(UNLABELLED_SUFFIX))
        name_conflicts = pl.col("split").is_in(new_splits.drop_nulls().unique().implode())
        previous_split = pl.when(name_conflicts).then(pl.col("split") + suffix).otherwise("split")
        rows = self.data.select("split", is_labelled=IS_LABELLED)
        rows = rows.with_columns(new_split=new_splits, group=self.all_groups.row_to_group)
        return rows.select(split=pl.coalesce(group_split, previous_split)).to_series()

    @cached_property
    def _moved_rows(self) -> tuple[Codes, Codes | slice]:
        """The indices in `data` of the rows to move, and the index in `rows` that each follows."""
        all_indices = np.arange(len(self.is_member))
        if self.is_member.all():
            return all_indices, slice(None)
        representatives = np.where(self.is_member, all_indices, find_original_rows(self.data))
        row_indices = np.flatnonzero(self.is_member[representatives])
        return row_indices, (np.cumsum(self.is_member) - 1)[representatives[row_indices]]


def remove_separated_candidates(data: Dataset) -> Dataset:
    """Keep only the `pair_candidates` that have a question in their row's split, so that no pair can leak."""
    if "pair_candidates" not in data.columns:
        return data
    rows = data.select("split", "image_id", "pair_candidates").with_row_index()
    candidates = rows.select("index", "split", image_id="pair_candidates").explode("image_id")
    kept = candidates.join(rows, on=["split", "image_id"], how="semi", maintain_order="left")
    lists = kept.group_by("index").agg(pair_candidates="image_id")
    return data.with_columns(
        scatter_values(lists["pair_candidates"], lists["index"], len(rows)).fill_null([])
    )


def count_leaking_groups(data: Dataset) -> int:
    """Count the split groups that have rows in more than one split."""
    groups = data.select("split").with_columns(group=units(data, by_pair=False).row_to_group).unique()
    return groups.filter(pl.col("group").is_duplicated())["group"].n_unique()


def resolve_fractions(
    train: float | None, validation: float | None, test: float | None
) -> NDArray[np.float64]:
    """Return the three split fractions, with defaults for those that are None.

    If `train` is None it takes the remainder. Otherwise the other missing fractions are scaled to it.
    """
    requested = np.array([train, validation, test], np.float64)
    is_missing = np.isnan(requested)
    fractions = np.where(is_missing, DEFAULT_FRACTIONS, requested)
    is_scaled = np.array([True, False, False]) if train is None else is_missing
    if is_scaled.any():
        fractions[is_scaled] *= max(0, 1 - fractions[~is_scaled].sum()) / fractions[is_scaled].sum()
    fractions = fractions.round(9)
    if fractions[TRAIN] <= 0 or abs(fractions.sum() - 1) > 1e-6:
        values = ", ".join(f"{name} {value:g}" for name, value in zip(SPLIT_NAMES, fractions, strict=True))
        raise InputError(f"The split fractions must add up to 1, with train above 0, but they are {values}.")
    return fractions


def assign_splits(
    order: Codes, sizes: NDArray[np.intp], fractions: Sequence[float] | NDArray[np.float64]
) -> Codes:
    """Return each group's split index, by cutting `order` into runs with `fractions` of the rows.

    Groups with over 2% of the rows are assigned first, each to the split with the most remaining
    capacity. Every split with a positive fraction gets a group. Groups outside `order` get -1.
    """
    target_sizes = np.asarray(fractions) / np.sum(fractions) * sizes[order].sum()
    required_splits = np.flatnonzero(target_sizes > 0)
    validate_group_count(len(order), len(required_splits), "split")
    group_to_split = np.full(len(sizes), -1, np.intp)
    is_large = sizes[order] > max(1, _LARGE_GROUP_FRACTION * target_sizes.sum())
    capacity = target_sizes.copy()
    for group in order[is_large][np.argsort(-sizes[order[is_large]], kind="stable")]:
        group_to_split[group] = required_splits[np.argmax(capacity[required_splits])]
        capacity[group_to_split[group]] -= sizes[group]
    small_groups = order[~is_large]
    if len(small_groups):
        ends, boundaries = np.cumsum(sizes[small_groups]), np.cumsum(np.maximum(capacity, 0))
        midpoints = ends - sizes[small_groups] / 2
        group_to_split[small_groups] = np.searchsorted(boundaries / boundaries[-1] * ends[-1], midpoints)
    for empty_split in np.setdiff1d(required_splits, group_to_split):
        donors = order[group_to_split[order] == np.argmax(np.bincount(group_to_split[order]))]
        group_to_split[donors[np.argmin(sizes[donors])]] = empty_split
    return group_to_split


def assign_random_splits(
    groups: SplitGroups, fractions: Sequence[float] | NDArray[np.float64], seed: int, purpose: str = "iid"
) -> Codes:
    """Return each row's split index in a random split. The default `purpose` reproduces `split iid`."""
    return assign_splits(groups.shuffle_groups(seed, purpose), groups.sizes, fractions)[groups.row_to_group]


def validate_group_count(group_count: int, required_count: int, noun: str) -> None:
    """Raise InputError if there are too few split groups for `required_count` splits or folds."""
    if group_count < required_count:
        raise InputError(
            f"The rows form only {format_count(group_count, 'group')} (by image, rephrasing or group "
            f"column), which is too few for {format_count(required_count, noun)}."
        )


def count_split_sizes(names: Sequence[str], row_to_split: Codes) -> dict[str, int]:
    """Return the row count of each non-empty split. Indices past `names` are ignored."""
    return {name: int(size) for name, size in zip(names, np.bincount(row_to_split), strict=False) if size}


def format_sizes(sizes: Mapping[str, int]) -> str:
    total = max(1, sum(sizes.values()))
    return ", ".join(f"{name} {size:,} ({size / total:.1%})" for name, size in sizes.items())


def compute_answer_type_mix(
    row_to_answer_type: Codes, names: pl.Series, in_test: Mask
) -> dict[str, tuple[float, float]]:
    """Return each answer type's fraction of all rows and its fraction of test."""
    input_fractions = np.bincount(row_to_answer_type) / len(row_to_answer_type)
    test_fractions = np.bincount(row_to_answer_type[in_test], minlength=len(names)) / max(
        1, int(in_test.sum())
    )
    fractions = zip(input_fractions.tolist(), test_fractions.tolist(), strict=True)
    return dict(zip(map(str, names), fractions, strict=True))


def format_answer_type_mix(mix: Mapping[str, tuple[float, float]]) -> str:
    largest = sorted(mix, key=lambda name: -mix[name][0])[:_MAX_ANSWER_TYPES_SHOWN]
    entries = ", ".join(f"{name} {mix[name][1]:.1%} ({mix[name][0]:.1%})" for name in largest)
    return f"Answer types in test (input): {entries}."
