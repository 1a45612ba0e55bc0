"""Conversion of polars frames to the standard Arrow types that every reader supports."""

import polars as pl
import pyarrow as pa


def to_standard_arrow(frame: pl.DataFrame) -> pa.Table:
    """Convert `frame`, with `string`, `binary` and `list` instead of polars' large and dictionary types."""
    table = pl.DataFrame(list(map(_trim_list_buffer, frame))).to_arrow(compat_level=pl.CompatLevel.oldest())
    return table.cast(pa.schema([(field.name, _to_standard_type(field.type)) for field in table.schema]))


def _trim_list_buffer(column: pl.Series) -> pl.Series:
    """A sliced list column references its parent's whole value buffer, and polars would convert it all."""
    return column.list.eval(pl.element()) if column.dtype == pl.List else column


def _to_standard_type(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(dtype):
        return _to_standard_type(dtype.value_type)
    if pa.types.is_large_list(dtype):
        return pa.list_(_to_standard_type(dtype.value_type))
    if pa.types.is_struct(dtype):
        return pa.struct([(field.name, _to_standard_type(field.type)) for field in dtype])
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(dtype, dtype)
