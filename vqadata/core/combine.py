"""The table operations behind `Dataset.join` and `Dataset.concat`."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from vqadata.core import schema
from vqadata.core.dropped_content import ROW_KEY_COLUMNS
from vqadata.core.factorize import find_repeated_values
from vqadata.core.image_file import select_available_images
from vqadata.core.manifest import DatasetMetadata
from vqadata.core.view import DatasetView
from vqadata.errors import InputError, format_examples


def join_columns(table: pl.LazyFrame, other: pl.LazyFrame, on: str, *, keep_unmatched: bool) -> pl.LazyFrame:
    """Left-join `other` to `table`, replacing columns of the same name.

    In a replaced column, rows without a match keep their value if `keep_unmatched`, else become null.
    """
    left_schema, right_schema = table.collect_schema(), other.collect_schema()
    if on not in right_schema:
        raise InputError(
            f"The table to join has no column {on!r}. It has {format_examples(right_schema, 10)}."
        )
    key = pl.selectors.by_name(on).as_expr()
    if right_schema[on].is_float() and left_schema[on] == pl.String:  # pandas casts ids with nulls to float
        key = key.cast(pl.String).str.strip_suffix(".0")
    other = other.with_columns(key.cast(left_schema[on]))
    if len(repeated_keys := find_repeated_values(other.select(on).drop_nulls().collect().to_series())):
        raise InputError(f"The table to join has several rows for {on} {format_examples(repeated_keys)}.")
    added = [name for name in right_schema if name != on]
    replaced = [name for name in added if name in left_schema]
    unmatched = table.select(on).join(other.select(on), on=on, how="anti")
    if keep_unmatched and replaced and len(unmatched.head(1).collect()):
        for name in replaced:
            old_type, new_type = left_schema[name], right_schema[name]
            if new_type != pl.Null and new_type.is_nested() != old_type.is_nested():
                raise InputError(
                    f"The column {name!r} has type {old_type}, and cannot take {new_type} values."
                )
        table = table.update(other.select(on, *replaced), on=on, include_nulls=True, maintain_order="left")
        other, replaced = other.drop(replaced), []
    joined = table.drop(replaced).join(other, on=on, how="left", maintain_order="left")
    return joined.select(pl.selectors.by_name(name) for name in dict.fromkeys([*left_schema, *added]))


def merge_metadata(left: DatasetMetadata, right: DatasetMetadata) -> dict[str, Any]:
    """Return the metadata fields of the concatenation of two datasets."""
    for name in left.roots.keys() & right.roots.keys():
        if left.roots[name] != right.roots[name]:
            raise InputError(
                f"Cannot concatenate: the image root {name!r} is a different directory in the two datasets. "
                "Use vqadata.load(a, b), which renames conflicting roots."
            )
    unions = {
        name: tuple(dict.fromkeys(getattr(left, name) + getattr(right, name)))
        for name in ("groups", "slices", "carried", "formats", "inputs")
    }
    return unions | {
        "roots": left.roots | right.roots,
        "synthetic": left.synthetic or right.synthetic,
        "word_lists": left.word_lists or right.word_lists,
    }


def validate_shared_image_ids(left: DatasetView, right: DatasetView) -> None:
    """Raise `InputError` if an `image_id` has different content in the two datasets."""
    if left.images is right.images:
        return

    def select_locations(data: DatasetView) -> pl.LazyFrame:
        return select_available_images(data.images, data.metadata.roots).with_columns(pl.col("bytes").hash())

    def hash_images(data: DatasetView, image_ids: Iterable[str]) -> set[tuple[str, int]]:
        return {(image.image_id, hash(image.read())) for image in data.pictures(image_ids)}

    differences = (pl.col(name).ne_missing(pl.col(f"{name}_right")) for name in ("root", "path", "bytes"))
    shared = select_locations(left).join(select_locations(right), on="image_id")
    image_ids = shared.filter(pl.any_horizontal(differences)).select("image_id").collect().to_series()
    if conflicting_ids := sorted(dict(hash_images(left, image_ids) - hash_images(right, image_ids))):
        raise InputError(
            f"Cannot concatenate: image_id {format_examples(conflicting_ids)} has different content in the "
            "two datasets. Use vqadata.load(a, b), which prefixes conflicting ids."
        )


def merge_dropped_rows(tables: Iterable[pl.DataFrame], questions: pl.LazyFrame) -> pl.DataFrame:
    """Return the distinct rows of the dropped-row `tables` that are absent from `questions`."""
    dropped = pl.concat([schema.DROPPED_SCHEMA.to_frame(), *tables]).unique(maintain_order=True)
    if not len(dropped):
        return dropped
    row_keys = questions.select(pl.col(ROW_KEY_COLUMNS).cast(pl.String)).collect()
    return dropped.join(row_keys, on=ROW_KEY_COLUMNS, how="anti", nulls_equal=True, maintain_order="left")
