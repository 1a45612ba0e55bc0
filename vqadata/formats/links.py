"""The columns in which an export records its groups and duplicate images, and their import."""

from dataclasses import replace

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import DUPLICATE_COLUMNS, TEXT, TEXT_LIST
from vqadata.formats.casting import cast_to_string, cast_to_string_list
from vqadata.formats.parsers.list_cells import parse_list_cells

#: The column `group:clinic` declares that `clinic` is a group, and has its values.
GROUP_PREFIX = "group:"
#: `copy_of` describes a row's first image, and `copy_of_each` every entry of `image_ids`.
EACH_IMAGE_SUFFIX = "_each"


def restore_links(data: Dataset) -> Dataset:
    """Convert the link columns of an export to group columns and to links in the image table."""
    for column in data.metadata.carried:
        if column.startswith(GROUP_PREFIX) and not data.questions.collect_schema()[column].is_nested():
            data = _restore_group(data, column)
    for column in DUPLICATE_COLUMNS:
        names = [name for name in (column, column + EACH_IMAGE_SUFFIX) if name in data.metadata.carried]
        if names and (labels := _read_image_labels(data, names)) is not None:
            data = _drop_columns(_link_duplicates(data, column, labels), names)
    return data


def _restore_group(data: Dataset, column: str) -> Dataset:
    name = column.removeprefix(GROUP_PREFIX)
    values = pl.coalesce(pl.selectors.by_name(name, column, require_all=False))
    data = replace(data, questions=data.questions.with_columns(values.alias(name)))
    groups = dict.fromkeys(group for group in [*data.metadata.groups, name] if group != column)
    return _drop_columns(data, [column]).with_metadata(groups=tuple(groups))


def _link_duplicates(data: Dataset, column: str, labels: pl.DataFrame) -> Dataset:
    # Duplicate columns would suppress detection, and are discarded when images are added. Aliases persist.
    alias = pl.concat_list(f"{column}:" + pl.col("__label"))
    existing = pl.col("aliases") if "aliases" in data.image_columns else pl.lit(None, TEXT_LIST)
    aliases = pl.when(pl.col("__label").is_null()).then(existing)
    edits = {"aliases": aliases.otherwise(existing.fill_null([]).list.concat(alias))}
    if not data.metadata.roots and {"bytes", "sha256"}.isdisjoint(data.image_columns):
        edits[column] = pl.col("image_id").replace_strict(labels["image_id"], labels["first"], default=None)
    label = pl.col("image_id").replace_strict(labels["image_id"], labels["label"], default=None)
    images = data.images.with_columns(__label=label).with_columns(**edits).drop("__label")
    return replace(data, images=images)


def _read_image_labels(data: Dataset, columns: list[str]) -> pl.DataFrame | None:
    """Return `image_id, label, first`, or None if `columns` do not have one value for each image."""
    tables = []
    for values in data.select(*columns):
        if values.name.endswith(EACH_IMAGE_SUFFIX) and "image_ids" in data.columns:
            lists = parse_list_cells(values) if values.dtype == TEXT else cast_to_string_list(values)
            rows = data.select(image_id=pl.col("image_ids")).with_columns(label=lists)
            rows = rows.filter(pl.col("image_id").list.len() == pl.col("label").list.len())
            tables.append(rows.explode("image_id", "label"))
        elif values.dtype.is_nested():
            return None
        else:
            tables.append(data.select("image_id").with_columns(label=cast_to_string(values).cast(TEXT)))
    labels = pl.concat(tables).filter(pl.col("label") != "").unique()
    if labels["image_id"].has_nulls() or labels["image_id"].is_duplicated().any():
        return None
    return labels.with_columns(first=pl.col("image_id").min().over("label"))


def _drop_columns(data: Dataset, columns: list[str]) -> Dataset:
    carried = tuple(name for name in data.metadata.carried if name not in columns)
    questions = data.questions.drop(pl.selectors.by_name(*columns))
    return replace(data, questions=questions).with_metadata(carried=carried)
