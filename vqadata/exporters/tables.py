"""The question table as JSON Lines, CSV or Parquet."""

from pathlib import Path

import msgspec
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.exporters.base import ExportContext
from vqadata.exporters.batches import encode_json, iter_batches
from vqadata.formats.formula_escaping import escape_formulas

_ROW_GROUP_SIZE = 65_536


def write_jsonl(data: Dataset, path: Path, context: ExportContext) -> None:
    with path.open("wb") as file:
        for batch in iter_batches(_encode_binary(join_file_names(data))):
            batch.write_ndjson(file)


def write_csv(data: Dataset, path: Path, context: ExportContext) -> None:
    rows = to_csv_cells(join_file_names(data))
    with path.open("wb") as file:
        for index, batch in enumerate(iter_batches(rows)):
            batch.write_csv(file, include_header=not index)


def write_parquet(data: Dataset, path: Path, context: ExportContext) -> None:
    join_file_names(data).sink_parquet(
        path, row_group_size=_ROW_GROUP_SIZE, metadata=build_parquet_metadata(data)
    )


def build_parquet_metadata(data: Dataset) -> dict[str, str]:
    """Return the Parquet key-value metadata from which `load` restores the dataset's metadata."""
    metadata = {
        "metric": data.metadata.metric,
        "groups": data.metadata.groups,
        "slices": data.metadata.slices,
    }
    return {"vqadata": msgspec.json.encode(metadata | {"collection": get_single_collection(data)}).decode()}


def get_single_collection(data: Dataset) -> str | None:
    """Return the image collection, such as `coco`, if all images belong to the same one."""
    if "collection" not in data.image_columns:
        return None
    collections = data.images.select(pl.col("collection").unique()).collect().to_series()
    return collections[0] if len(collections) == 1 else None


def to_csv_cells(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Return `rows` with nested values as JSON, binary as base64, and spreadsheet formulas escaped."""
    nested_columns = [name for name, dtype in rows.collect_schema().items() if dtype.is_nested()]
    rows = _encode_binary(rows).with_columns(
        encode_json(pl.selectors.by_name(name).as_expr()).alias(name) for name in nested_columns
    )
    rows = rows.cast({pl.selectors.categorical() | pl.selectors.enum(): pl.String})
    headers = rows.collect_schema().names()
    escaped_headers = pl.select(escape_formulas(pl.lit(pl.Series(headers)))).to_series()
    rows = rows.with_columns(escape_formulas(pl.selectors.string().as_expr()).name.keep())
    return rows.rename(dict(zip(headers, escaped_headers, strict=True)))


def join_file_names(data: Dataset) -> pl.LazyFrame:
    if "file_name" not in data.image_columns or "file_name" in data.columns:
        return data.questions
    return data.join(data.images.select("image_id", "file_name"), on="image_id").questions


def _encode_binary(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.with_columns(pl.selectors.binary().bin.encode("base64"))
