"""`diff`: the rows that differ between two versions of a dataset, and whether their scores are comparable."""

from collections.abc import Iterable
from functools import reduce
from operator import xor

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.digest import serialise_column
from vqadata.core.schema import sort_split_names
from vqadata.formats.load import Source, load
from vqadata.report.diff_result import Diff, SplitChanges, collect_ids

#: The pseudo-column for the content of a row's image, where both versions record it.
IMAGE_CONTENT = "image"
#: What a model is shown or scored against. A change in another column leaves scores comparable.
_SCORED_COLUMNS = frozenset(
    {"question", "image_id", "image_ids", IMAGE_CONTENT, "answer", "answers", "choices", "correct_choice"}
    | {"hint", "context", "system_prompt", "box"}
)
_SHOWN_COLUMNS = ("question_id", "split", "image_id", "question", "answer")
_ID, _OLD_SPLIT, _NEW_SPLIT = pl.col("question_id"), pl.col("old_split"), pl.col("new_split")


def diff(old: Source, new: Source) -> Diff:
    """List the rows that were added, removed, changed or moved between two versions of a dataset.

    A row is changed if it differs in a column that both versions have, or in the content of its image where
    both embed it or record its `sha256`. A row can be both changed and moved.

    Args:
        old: A dataset, or anything that `load` accepts.
        new: The same, for the later version.
    """
    old, new = (each if isinstance(each, Dataset) else load(each) for each in (old, new))
    names = _list_compared_columns(old, new)
    old_keys, old_hashes = _hash_rows(old, names, "old")
    new_keys, new_hashes = _hash_rows(new, names, "new")
    rows = old_keys.join(new_keys, on="id_hash", how="full", coalesce=True)
    # Values are read again only in the rows and columns whose hashes differ.
    pairs = rows.filter(pl.col("old_hash") != pl.col("new_hash"))
    old_hashes, new_hashes = old_hashes[pairs["old_row"]], new_hashes[pairs["new_row"]]
    changes = _find_changes(old, new, pairs, [n for n in names if not old_hashes[n].equals(new_hashes[n])])
    if len(images := _find_changed_images(old, new, rows)):
        changes[IMAGE_CONTENT] = images
    moves = rows.filter(_OLD_SPLIT != _NEW_SPLIT)
    old_splits = _select_rows(old, moves["old_row"], ["question_id", "split"]).rename({"split": "old_split"})
    new_splits = _select_rows(new, moves["new_row"], ["question_id", "split"])["split"]
    added_columns = [name for name in new.columns if name not in old.columns]
    removed_columns = [name for name in old.columns if name not in new.columns]
    metrics = old.metadata.metric, new.metadata.metric
    return Diff(
        added_rows=_select_rows(new, rows.filter(_OLD_SPLIT.is_null())["new_row"], _SHOWN_COLUMNS),
        removed_rows=_select_rows(old, rows.filter(_NEW_SPLIT.is_null())["old_row"], _SHOWN_COLUMNS),
        moved_rows=old_splits.with_columns(new_split=new_splits),
        changes={
            name: table for name, table in changes.items() if name not in added_columns + removed_columns
        },
        added_columns=added_columns,
        removed_columns=removed_columns,
        splits=_count_by_split(rows, changes, has_same_metric=None in metrics or metrics[0] == metrics[1]),
        metrics=metrics,
    )


def _list_compared_columns(old: Dataset, new: Dataset) -> list[str]:
    return [
        name
        for name in dict.fromkeys([*new.columns, *old.columns])
        if name not in ("question_id", "split", "original_split")
        and (name in _SCORED_COLUMNS or (name in old.columns and name in new.columns))
    ]


def _select_column(data: Dataset, name: str) -> pl.Expr:
    """Return the column `name`, or null if `data` lacks it."""
    return (
        pl.selectors.by_name(name).as_expr() if name in data.columns else pl.lit(None, pl.String).alias(name)
    )


def _hash_rows(data: Dataset, names: list[str], side: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each row's keys, which but for `id_hash` have the prefix `side`, and its hash in each column."""
    keys = [
        _ID.hash(),
        pl.col("split").cast(pl.Categorical),
        _hash_values(pl.col("image_id")).alias("__image"),
    ]
    hashes = (_select_column(data, name).hash(seed) for seed, name in enumerate(names))
    table = data.questions.select(*keys, *hashes).collect(engine="streaming")
    columns = {
        "row": pl.int_range(len(table), dtype=pl.UInt32, eager=True),
        "split": table["split"],
        "image": table["__image"],
        "hash": reduce(xor, (table[name] for name in names)),
    }
    prefixed = {f"{side}_{name}": column for name, column in columns.items()}
    return pl.DataFrame({"id_hash": table["question_id"], **prefixed}), table


def _hash_values(values: pl.Expr) -> pl.Expr:
    return pl.when(values.is_not_null()).then(values.hash())


def _select_rows(data: Dataset, row_indices: pl.Series, names: Iterable[str]) -> pl.DataFrame:
    """Return the columns `names` of the rows at `row_indices`, sorted by `question_id`."""
    table = data.questions.select(_select_column(data, name) for name in names)
    if not len(row_indices):
        return table.clear().collect()
    selected = table.with_row_index("__row").filter(pl.col("__row").is_in(row_indices.implode()))
    return selected.drop("__row").collect(engine="streaming").sort(_ID)


def _find_changes(
    old: Dataset, new: Dataset, pairs: pl.DataFrame, names: list[str]
) -> dict[str, pl.DataFrame]:
    """Return `question_id, old, new` for each of `names` in which some of the matched rows `pairs` differ."""
    old_rows = _select_rows(old, pairs["old_row"], ["question_id", *names])
    new_rows = _select_rows(new, pairs["new_row"], ["question_id", *names])
    changes = {}
    for name in names:
        table = pl.DataFrame(
            {"question_id": new_rows["question_id"], "old": old_rows[name], "new": new_rows[name]}
        )
        if (differs := _compare_values(table["old"], table["new"])).any():
            changes[name] = table.filter(differs)
    return changes


def _compare_values(old: pl.Series, new: pl.Series) -> pl.Series:
    """Return whether each value differs. The number 7 equals the string "7", which is how a CSV stores it."""
    if old.dtype == new.dtype and not old.dtype.is_nested():
        return old.ne_missing(new)
    if old.dtype.is_numeric() and new.dtype.is_numeric():
        return old.cast(pl.Float64).ne_missing(new.cast(pl.Float64))
    return serialise_column(old).ne_missing(serialise_column(new))


def _find_changed_images(old: Dataset, new: Dataset, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return `question_id, old, new`, with digests, for the rows whose `image_id` has other content."""
    digests = {"sha256": pl.col("sha256"), "bytes": _hash_values(pl.col("bytes"))}
    column = next((name for name in digests if name in old.image_columns and name in new.image_columns), None)
    if column is None:
        return pl.DataFrame()
    old_images, new_images = (
        data.images.select("image_id", digests[column].cast(pl.String).alias(side))
        for side, data in (("old", old), ("new", new))
    )
    images = old_images.join(new_images, on="image_id").filter(pl.col("old") != pl.col("new"))
    changed = images.collect(engine="streaming")
    pairs = pairs.filter(pl.col("old_image") == pl.col("new_image"))
    pairs = pairs.filter(pl.col("new_image").is_in(changed["image_id"].hash().implode()))
    rows = _select_rows(new, pairs["new_row"], ["question_id", "image_id"])
    return rows.join(changed, on="image_id", maintain_order="left").drop("image_id")


def _count_by_split(
    rows: pl.DataFrame, changes: dict[str, pl.DataFrame], has_same_metric: bool
) -> dict[str, SplitChanges]:
    scored_ids = collect_ids(table for name, table in changes.items() if name in _SCORED_COLUMNS)
    was_in_train = _OLD_SPLIT.cat.starts_with("train")
    train_images = pl.col("old_image").filter(was_in_train).unique().implode()
    flows = (
        rows.with_columns(was_seen=was_in_train | pl.col("new_image").is_in(train_images))
        .group_by(_OLD_SPLIT, _NEW_SPLIT)
        .agg(
            pl.len(),
            pl.sum("was_seen"),
            changed=pl.col("id_hash").is_in(collect_ids(changes.values()).hash().implode()).sum(),
            common=(~pl.col("id_hash").is_in(scored_ids.hash().implode())).sum(),
        )
    )

    def count_rows(*conditions: pl.Expr, column: str = "len") -> int:
        return int(flows.filter(*conditions)[column].sum())

    splits = {}
    for name in sort_split_names({*flows["old_split"].drop_nulls(), *flows["new_split"].drop_nulls()}):
        was_member, is_member = _OLD_SPLIT.eq(name), _NEW_SPLIT.eq(name)
        old_size, new_size = count_rows(was_member), count_rows(is_member)
        common_count = count_rows(was_member, is_member, column="common")
        splits[name] = SplitChanges(
            old_size=old_size,
            new_size=new_size,
            added=count_rows(is_member, _OLD_SPLIT.is_null()),
            removed=count_rows(was_member, _NEW_SPLIT.is_null()),
            moved_in=count_rows(is_member, ~was_member),
            moved_out=count_rows(was_member, ~is_member),
            changed=count_rows(was_member, is_member, column="changed"),
            common=common_count,
            in_old_train=0 if name.startswith("train") else count_rows(is_member, column="was_seen"),
            comparable=has_same_metric and old_size == new_size == common_count,
        )
    return splits
