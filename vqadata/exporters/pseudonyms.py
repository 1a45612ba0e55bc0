"""Pseudonyms for group ids, and for other ids that would reveal a group id or a local path."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import (
    DUPLICATE_COLUMNS,
    QUESTION_COLUMNS,
    TEXT_LIST,
    get_group_key,
    normalise_group_column,
)
from vqadata.core.secret_key import hash_with_key
from vqadata.exporters.column_filter import list_private_groups
from vqadata.text.redaction_patterns import (
    DISTINCTIVE_ID,
    HOME_DIRECTORY,
    PATIENT_ID,
    PRIVATE_DIRECTORY,
    PRIVATE_LOCATION,
    SIGNED_URL,
    build_user_name_pattern,
    strip_punctuation,
)

_IMAGE_REFERENCE_COLUMNS = (
    "image_id", "image_ids", "source_image_id", "pair_candidates", "made_from", *DUPLICATE_COLUMNS,
)  # fmt: skip
_ID_COLUMNS = ("question_id", "original_question_id", "image_id", "file_name", "pair_id", "source")


def compute_group_pseudonyms(data: Dataset, column: str) -> pl.Expr:
    """Select the pseudonym of each value of `column`. It depends only on the key, the name and the value."""
    value = get_group_key(column)
    originals = data.select(value.drop_nulls().unique()).to_series()
    prefix = re.sub(r"[\W_]+id$", "", column.lower()) or "group"
    pseudonyms = _build_pseudonyms(originals, prefix)
    return value.replace_strict(originals, pseudonyms, default=None, return_dtype=pl.String).alias(column)


def replace_image_ids(data: Dataset, image_ids: pl.Series) -> Dataset:
    """Replace `image_ids` by pseudonyms, and clear the other ids of those images."""
    other_ids = pl.selectors.by_name("original_image_id", "aliases", "collection", require_all=False)
    images = data.images.with_columns(pl.when(~pl.col("image_id").is_in(image_ids.implode())).then(other_ids))
    return _remap_image_ids(replace(data, images=images), image_ids, _build_pseudonyms(image_ids, "image"))


def select_image_references(data: Dataset) -> pl.LazyFrame:
    """Return the rows with every image's id in `image_id`, and every image's name in `file_name`."""
    ids = pl.concat_list(pl.selectors.by_name("image_id", "image_ids", require_all=False))
    has_several = "image_ids" in data.columns
    columns = {"image_id": ids.list.join(":")} if has_several else {}
    if "file_name" in data.image_columns:
        names = data.images.select("image_id", "file_name").collect().get_columns()
        columns["file_name"] = (
            ids.list.eval(pl.element().replace_strict(*names, default=None)).list.join(":")
            if has_several
            else pl.col("image_id").replace_strict(*names, default=None)
        )
    return data.questions.with_columns(**columns)


def find_private_id_columns(data: Dataset) -> set[str]:
    """Return the id columns that contain a local path, the user's name, or a group or patient id."""
    rows, groups = select_image_references(data), list_private_groups(data)
    checks = {
        name: pl.any_horizontal(_iter_leak_checks(name, groups))
        for name in _ID_COLUMNS
        if name in rows.collect_schema()
    }
    results = rows.select(**checks).collect(engine="streaming")
    return {name for name, has_leak in results.row(0, named=True).items() if has_leak}


def _iter_leak_checks(column: str, groups: Sequence[str]) -> Iterator[pl.Expr]:
    """Yield Boolean aggregates, each true if `column` reveals one kind of private value."""
    text = pl.col(column).cast(pl.String).str.to_lowercase()
    yield text.str.contains(f"{PRIVATE_LOCATION}|{PATIENT_ID}").any()
    # Sources, and the prefixes of ids, are named after the user's files.
    source_name = text if column == "source" else text.str.extract("^([^:]*):")
    yield source_name.str.contains(build_user_name_pattern()).any()
    for group in map(normalise_group_column, groups):
        contains_group = strip_punctuation(text).str.contains(strip_punctuation(group), literal=True)
        yield (contains_group.mean() > 0.5) | (contains_group & group.str.contains(DISTINCTIVE_ID)).any()


def strip_image_id_prefix(data: Dataset, pattern: str) -> Dataset:
    """Remove the directories that `pattern` matches from the image ids, if they stay distinct."""
    ids = list_image_ids(data)
    stripped = ids.str.replace(pattern, "")
    is_changed = stripped != ids
    if not is_changed.any() or stripped.n_unique() < len(ids):
        return data
    return _remap_image_ids(data, ids.filter(is_changed), stripped.filter(is_changed))


def strip_custom_column_directories(data: Dataset) -> Dataset:
    """Reduce private paths in custom columns to file names. Signed URLs become null."""

    def strip_directory(text: pl.Expr) -> pl.Expr:
        name = text.str.replace(rf"{PRIVATE_DIRECTORY}([^\\/]+\.\w{{1,5}})$", "${1}")
        return pl.when(~text.str.contains(SIGNED_URL)).then(name.str.replace(HOME_DIRECTORY, ""))

    columns = data.questions.collect_schema()
    custom_columns = {
        name: pl.selectors.by_name(name).as_expr() for name in columns if name not in QUESTION_COLUMNS
    }
    return data.with_columns(
        *(strip_directory(column) for name, column in custom_columns.items() if columns[name] == pl.String),
        *(
            column.list.eval(strip_directory(pl.element()))
            for name, column in custom_columns.items()
            if columns[name] == TEXT_LIST
        ),
    )


def list_image_ids(data: Dataset) -> pl.Series:
    return data.images.select("image_id").collect().to_series()


def _build_pseudonyms(values: pl.Series, prefix: str) -> pl.Series:
    hashes = hash_with_key(values, f"pseudonym of {prefix}").tolist()
    return pl.Series([f"{prefix}-{value:016x}" for value in hashes], dtype=pl.String)


def _remap_image_ids(data: Dataset, old_ids: pl.Series, new_ids: pl.Series) -> Dataset:
    def remap_columns(table: pl.LazyFrame) -> pl.LazyFrame:
        return table.with_columns(
            pl.col(name).list.eval(pl.element().replace(old_ids, new_ids))
            if dtype == TEXT_LIST
            else pl.col(name).replace(old_ids, new_ids)
            for name, dtype in table.collect_schema().items()
            if name in _IMAGE_REFERENCE_COLUMNS and dtype in (pl.String, TEXT_LIST)
        )

    return replace(data, questions=remap_columns(data.questions), images=remap_columns(data.images))
