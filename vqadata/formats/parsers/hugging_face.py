"""Convert Hugging Face `datasets` objects, and the class labels in the files that it writes."""

import re
import sys
from typing import Any

import msgspec
import polars as pl


def read_dataset_splits(source: Any) -> list[tuple[str | None, pl.LazyFrame]] | None:
    """Return (split name, rows) for each split, or None if `source` is not a `datasets` object."""
    datasets = sys.modules.get("datasets")  # slow to import, and already loaded if `source` is its type
    if datasets and isinstance(source, datasets.DatasetDict | datasets.IterableDatasetDict):
        return [(str(name), _set_split(_to_lazy_frame(split), str(name))) for name, split in source.items()]
    if datasets and isinstance(source, datasets.Dataset | datasets.IterableDataset):
        match = re.fullmatch(r"(\w+)(?:\[[^]]*\])?", str(source.split or ""))  # as in train[:10%]
        return [(match[1] if match else None, _to_lazy_frame(source))]
    return None


def decode_class_labels(rows: pl.LazyFrame, metadata: str | bytes | None) -> pl.LazyFrame:
    """Replace each `ClassLabel` index with its name from the schema `metadata`. -1 becomes null."""
    try:
        features = msgspec.json.decode(metadata or "{}")["info"]["features"].items()
    except ValueError, LookupError, TypeError, AttributeError:
        return rows
    columns = rows.collect_schema()
    decoded = (
        _decode_feature(pl.selectors.by_name(name).as_expr(), columns[name], feature)
        for name, feature in features
        if name in columns
    )
    return rows.with_columns(column for column in decoded if column is not None)


def _decode_feature(values: pl.Expr, dtype: object, feature: Any) -> pl.Expr | None:
    """Return `values` with the class labels at any depth decoded, or None if `feature` has none."""
    if isinstance(feature, list) and feature:  # the notation for a list before `datasets` 4
        feature = {"feature": feature[0]}
    if not isinstance(feature, dict):
        return None
    if isinstance(dtype, pl.List | pl.Array):
        items = _decode_feature(pl.element(), dtype.inner, feature.get("feature", feature))
        lists = values.arr.to_list() if isinstance(dtype, pl.Array) else values
        return None if items is None else lists.list.eval(items)
    if isinstance(dtype, pl.Struct):  # a `Sequence` of a dict is stored as a struct of lists
        features = feature.get("feature", {}) if "_type" in feature else feature
        fields = []
        for name, field_dtype in dtype.to_schema().items() if isinstance(features, dict) else ():
            decoded = _decode_feature(values.struct.field(name), field_dtype, features.get(name))
            fields += [] if decoded is None else [decoded.alias(name)]
        return values.struct.with_fields(fields) if fields else None
    is_integer = isinstance(dtype, pl.DataType) and dtype.is_integer()
    if is_integer and feature.get("_type") == "ClassLabel" and feature.get("names"):
        return values.replace_strict(dict(enumerate(feature["names"])), default=None)
    return None


def _to_lazy_frame(split: Any) -> pl.LazyFrame:
    import pyarrow as pa

    # In Arrow format, images stay encoded and the table stays memory-mapped.
    batches = list(split.with_format("arrow").iter(batch_size=10_000))
    schema = split.features.arrow_schema if split.features else pa.schema([])
    table = pa.concat_tables(batches, promote_options="permissive") if batches else schema.empty_table()
    rows = pl.DataFrame(pl.from_arrow(table, rechunk=False)).lazy()
    return decode_class_labels(rows, (schema.metadata or {}).get(b"huggingface"))


def _set_split(rows: pl.LazyFrame, name: str) -> pl.LazyFrame:
    """Set `split` to `name`. A conflicting column, as `train_test_split` leaves, becomes `original_split`."""
    columns = rows.collect_schema()
    has_split_column = columns.get("split") == pl.String and "original_split" not in columns
    if has_split_column and not rows.select((pl.col("split") == name).all()).collect().item():
        rows = rows.rename({"split": "original_split"})
    return rows.with_columns(split=pl.lit(name))
