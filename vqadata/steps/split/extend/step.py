from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from vqadata.baselines.context import is_training_split
from vqadata.baselines.strongest import measure_blind_score
from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes, Mask
from vqadata.core.manifest import StepRecord
from vqadata.core.schema import IS_LABELLED, UNLABELLED_SUFFIX
from vqadata.errors import InputError, format_count, format_examples
from vqadata.steps._blind_score import BlindScore, compare_blind_scores
from vqadata.steps.split._assignment import (
    SPLIT_NAMES,
    format_sizes,
    remove_separated_candidates,
)
from vqadata.steps.split._diagnostics import SplitDiagnostics, estimate_score_interval
from vqadata.steps.split.changing_prior.problem import DROPPED
from vqadata.steps.split.changing_prior.step import SHIFT_DROP_REASON
from vqadata.steps.split.extend.merging import append_rows, drop_new_rows, find_known_rows, mark_duplicates
from vqadata.steps.split.extend.pinning import CONFLICT, FREE, PinnedGroups, pin_groups
from vqadata.steps.split.extend.placement import BaseHistory, assign_at_random, assign_by_changing_prior
from vqadata.steps.split.k_fold import COLUMN as FOLD_COLUMN
from vqadata.steps.step import is_evaluation_enabled, step

_CHANGING_PRIOR, _IID = "split changing-prior", "split iid"


class ExtendResults(Results, frozen=True, kw_only=True):
    #: How the rows without a link to the base were assigned.
    method: str
    #: The number of new rows in each split, and the size of each split.
    added: dict[str, int]
    sizes: dict[str, int]
    #: The target fraction of each split that takes new groups.
    fractions: dict[str, float]
    #: The new rows that followed an image, a duplicate, an original question or a group of the base.
    followed: int
    #: The number of new rows that were dropped, by reason.
    dropped: dict[str, int]
    #: The base's slice columns that are null in the new rows.
    missing_slices: list[str]
    blind_score: BlindScore
    diagnostics: SplitDiagnostics

    def summary(self) -> list[str]:
        added_count = sum(self.added.values())
        sizes = ", ".join(f"{name} {count:,}" for name, count in self.added.items())
        lines = [
            f"Added {format_count(added_count, 'row')}{f' ({sizes})' if sizes else ''}, and moved none.",
            f"{self.followed:,} followed an image or group of the base, and {added_count - self.followed:,} "
            f"were assigned by `{self.method}`.",
            *(
                f"Dropped {format_count(count, 'new row')}: {reason}."
                for reason, count in self.dropped.items()
            ),
            f"Sizes: {format_sizes(self.sizes)}.",
            self.blind_score.format_summary(),
            *self.diagnostics.format_warnings(),
        ]
        if self.missing_slices:
            lines.append(
                f"The new rows have no values for the slices {format_examples(self.missing_slices)}."
            )
        return lines


@step
def extend(
    data: Dataset, *, base: Dataset, method: Literal["base", "iid"] = "base", seed: int = 0
) -> Dataset:
    """Add new rows to a split dataset, and move none of its own.

    SOURCE holds the new rows. One that shares an image, a duplicate image, an original question or a
    group with the base takes that split, and one that would join two splits is dropped. The others are
    assigned by the base's method, in the base's proportions. Rows that the base has, or has dropped, are
    not added again. Folds from `split k-fold` are extended in the same way.

    Args:
        base: The previous version.
        method: `base` continues `split changing-prior` or `split iid`, and extends imported splits at
            random. `iid` extends any base at random.
    """
    if not len(base):
        raise InputError("--base has no questions. To split the new rows alone, use another split method.")
    history = BaseHistory.from_records(base.history)
    splitter = _choose_splitter(base, history, method)
    combined = append_rows(base, data, f"v{history.extension_count + 2}")
    old_reasons = pl.repeat(None, len(base), dtype=pl.String, eager=True)
    combined = mark_duplicates(combined.drop(old_reasons.append(find_known_rows(base, data))), base)

    names = [name for name in base.splits if _get_parent_split(name, base) == name]
    fractions = _choose_fractions(base, history, names)
    indices = {name: names.index(_get_parent_split(name, base)) for name in base.splits}
    old_splits = base.select(pl.col("split").replace_strict(indices, return_dtype=pl.Int64)).to_series()
    combined, pins = _pin_new_rows(combined, base, old_splits, "splits")
    if FOLD_COLUMN in base.metadata.slices and FOLD_COLUMN not in base.metadata.carried:
        combined, fold_pins = _pin_new_rows(combined, base, base.select(FOLD_COLUMN).to_series(), "folds")
        pins = _pin_new_rows(combined, base, old_splits, "splits")[1]
    else:
        fold_pins = None

    row_to_split, is_dropped = _assign_splits(combined, base, pins, names, fractions, splitter, seed)
    combined = _set_new_splits(combined, base, pl.Series("split", names).gather(row_to_split))
    if fold_pins:
        combined = _set_new_folds(combined, base, fold_pins, seed)
    combined = combined.filter(~is_dropped, SHIFT_DROP_REASON)
    combined = remove_separated_candidates(combined)
    new_rows = replace(combined, questions=combined.questions.slice(len(base)))
    pins = pins.select_rows(~is_dropped)
    reasons = combined.dropped[len(data.dropped) + len(base.dropped) :]["reason"]
    results = ExtendResults(
        method=splitter.name if splitter else _IID,
        added=new_rows.splits,
        sizes=combined.splits,
        fractions=fractions,
        followed=int((pins.row_to_label[len(base) :] != FREE).sum()),
        dropped=dict(reasons.value_counts().sort("reason").iter_rows()),
        missing_slices=[
            name for name in base.metadata.slices if len(new_rows) and not new_rows.select(name)[name].count()
        ],
        blind_score=_score_versions(base, combined, seed),
        diagnostics=_estimate_intervals(combined, pins),
    )
    return combined.reporting(results)


def _choose_splitter(base: Dataset, history: BaseHistory, method: str) -> StepRecord | None:
    """Return the record of the changing-prior split to continue, or None to assign at random."""
    if method == "iid" or history.splitter is None or history.splitter.name == _IID:
        return None
    if history.splitter.name != _CHANGING_PRIOR:
        problem = f"The base was made by `{history.splitter.name}`, whose rule cannot be extended"
    elif not {"train", "test"} <= base.splits.keys():
        problem = f"The base was made by `{_CHANGING_PRIOR}`, but no longer has the splits train and test"
    else:
        return history.splitter
    raise InputError(f"{problem}. Pass --method iid to assign them at random, or split all rows again.")


def _get_parent_split(name: str, base: Dataset) -> str:
    """Return `test` for `test_unlabelled`, which holds the unlabelled rows of its groups."""
    return parent if (parent := name.removesuffix(UNLABELLED_SUFFIX)) in base.splits else name


def _choose_fractions(base: Dataset, history: BaseHistory, names: list[str]) -> dict[str, float]:
    """Return the fraction of each split that takes new groups: the labelled splits that the splitter made."""
    if history.fractions and history.fractions.keys() <= set(names):
        return history.fractions
    sizes = {name: size for name, size in base.where(IS_LABELLED).splits.items() if name in names}
    sizes = sizes or {name: base.splits[name] for name in names}
    if history.splitter and (assigned := history.splitter.results.get("sizes", {})).keys() <= sizes.keys():
        sizes = {name: sizes[name] for name in assigned} or sizes
    return {name: size / sum(sizes.values()) for name, size in sizes.items()}


def _pin_new_rows(
    data: Dataset, base: Dataset, old_labels: pl.Series, noun: str
) -> tuple[Dataset, PinnedGroups]:
    """Drop the new rows that would join two of `old_labels`. Return the rest, and their pinned groups."""
    labels = np.full(len(data), FREE, np.intp)
    labels[: len(base)] = old_labels.fill_null(FREE)
    pins = pin_groups(data, labels)
    is_kept = (pins.row_to_label != CONFLICT) | (np.arange(len(data)) < len(base))
    if is_kept.all():
        return data, pins
    reasons = pl.Series([f"it would join two {noun}", None]).gather(is_kept.astype(np.uint32))
    return drop_new_rows(data, base, reasons), pins.select_rows(is_kept)


def _assign_splits(
    data: Dataset,
    base: Dataset,
    pins: PinnedGroups,
    names: list[str],
    fractions: dict[str, float],
    splitter: StepRecord | None,
    seed: int,
) -> tuple[Codes, Mask]:
    """Return each row's index in `names`, and whether it is dropped to keep a requested shift."""
    is_labelled = data.select(IS_LABELLED | ~IS_LABELLED.any()).to_series().to_numpy()
    targets = np.array([fractions.get(name, 0) for name in names])
    is_pooled = is_labelled & ((pins.row_to_label == FREE) | (targets[pins.row_to_label] > 0))
    is_dropped = np.zeros(len(data), np.bool_)
    is_old = np.arange(len(data)) < len(base)
    if splitter and (is_pooled & ~is_old).any():
        # These map between indices in `names` and in `SPLIT_NAMES`. The last entry maps `FREE` to itself.
        to_standard = np.array(
            [SPLIT_NAMES.index(n) if n in SPLIT_NAMES else DROPPED for n in names] + [FREE]
        )
        from_standard = np.array([names.index(n) if n in names else FREE for n in SPLIT_NAMES] + [FREE])
        is_pooled &= to_standard[pins.row_to_label] != DROPPED
        pooled = PinnedGroups(pins.groups, to_standard[pins.row_to_label]).select_rows(is_pooled)
        standard_fractions = np.array([fractions.get(name, 0) for name in SPLIT_NAMES])
        splits = assign_by_changing_prior(
            data.where(pl.Series(is_pooled)), pooled, is_old[is_pooled], splitter,
            standard_fractions / standard_fractions.sum(), seed,
        )  # fmt: skip
        is_dropped[is_pooled] = splits == DROPPED
        group_to_label = pins.group_to_label
        group_to_label[pins.groups.row_to_group[is_pooled & ~is_dropped]] = from_standard[
            splits[splits != DROPPED]
        ]
        pins = PinnedGroups(pins.groups, group_to_label[pins.groups.row_to_group])
    is_counted = is_pooled & ~is_dropped
    if not is_counted[pins.row_to_label == FREE].any():  # unlabelled groups are spread by their own sizes
        is_counted = pins.row_to_label == FREE
    return assign_at_random(pins, is_counted, targets, seed), is_dropped


def _set_new_splits(data: Dataset, base: Dataset, splits: pl.Series) -> Dataset:
    """Write `splits` to the new rows. An unlabelled row stays out of a split that has labels."""
    labelled_splits = list(base.where(IS_LABELLED).splits)
    new_split = pl.when(~IS_LABELLED & splits.is_in(labelled_splits)).then(splits + UNLABELLED_SUFFIX)
    is_old = pl.int_range(pl.len()) < len(base)
    return data.with_columns(
        data.select(pl.when(is_old).then("split").otherwise(new_split.otherwise(splits)))["split"]
    )


def _set_new_folds(data: Dataset, base: Dataset, pins: PinnedGroups, seed: int) -> Dataset:
    """Give a fold to each new labelled row in a split that has folds."""
    old_rows = base.select("split", FOLD_COLUMN).drop_nulls()
    if not len(old_rows):
        return data
    is_new = pl.int_range(pl.len()) >= len(base)
    needs_fold = IS_LABELLED & pl.col("split").is_in(old_rows["split"].unique().implode())
    is_counted = data.select(needs_fold).to_series().to_numpy()
    fold_count = int(old_rows[FOLD_COLUMN].to_numpy().max()) + 1
    folds = assign_at_random(pins, is_counted, np.full(fold_count, 1 / fold_count), seed)
    new_fold = pl.when(needs_fold).then(pl.Series(folds, dtype=pl.Int32))
    fold = pl.when(is_new).then(new_fold).otherwise(FOLD_COLUMN).alias(FOLD_COLUMN)
    return data.with_columns(data.select(fold).to_series())


def _score_versions(base: Dataset, extended: Dataset, seed: int) -> BlindScore:
    if not is_evaluation_enabled():
        return compare_blind_scores(None, None)
    before, after = (measure_blind_score(data, seed=seed) for data in (base, extended))
    return compare_blind_scores(before, after, "on {split}, base -> extended")


def _estimate_intervals(data: Dataset, pins: PinnedGroups) -> SplitDiagnostics:
    rows = data.select(pl.when(IS_LABELLED).then("split")).with_columns(group=pins.groups.row_to_group)
    groups = rows.drop_nulls().partition_by("split", as_dict=True)
    return SplitDiagnostics(
        {
            name: estimate_score_interval(groups[name,]["group"].to_numpy())
            for name in data.splits
            if (name,) in groups and not is_training_split(name)
        }
    )
