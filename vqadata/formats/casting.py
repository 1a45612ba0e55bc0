"""Conversion of source column types to the types of the question table."""

from collections.abc import Iterable
from contextlib import suppress

import polars as pl

from vqadata.errors import InputError, format_examples

_FLAT_LIST_PATTERN = r'^\[(?:[^"\[{]|"(?:[^"\\]|\\.)*")*\]$'
_FLAT_LIST_DTYPES = [pl.List(dtype) for dtype in (pl.String, pl.Int64, pl.Float64)]
_ANSWER_FIELDS = ("answer", "text", "value")


def cast_to_string(column: pl.Series) -> pl.Series:
    """Cast a scalar column to strings. The float 2.0 becomes "2", and NaN becomes null."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise InputError(f"The column {column.name!r} must contain strings, but has type {column.dtype}.")
    return column.cast(pl.String)


def cast_to_string_list(column: pl.Series) -> pl.Series:
    """Cast lists of scalars to lists of strings. A non-null scalar becomes a one-element list."""
    if not isinstance(column.dtype, pl.List | pl.Array):
        strings = cast_to_string(column)
        lists = pl.when(strings.is_not_null()).then(pl.concat_list(strings))
        column = pl.select(lists.alias(column.name)).to_series()
    column = column.arr.to_list() if column.dtype == pl.Array else column
    assert isinstance(column.dtype, pl.List)
    if column.dtype.inner.is_nested():
        raise InputError(
            f"The column {column.name!r} must contain lists of strings, but has type {column.dtype}."
        )
    if column.dtype.inner.is_float():
        return column.list.eval(pl.element().fill_nan(None).cast(pl.String).str.strip_suffix(".0"))
    return column.cast(pl.List(pl.String))


def nullify_empty_strings(rows: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    """Replace "" with null in those of `names` that are string columns. Other columns are not copied."""
    schema = rows.schema
    columns = (rows[name] for name in names if schema.get(name) == pl.String)
    return rows.with_columns(column.replace("", None) for column in columns if (column == "").any())


def get_image_id_columns(rows: pl.DataFrame) -> list[pl.Series]:
    """Return the columns that can identify each row's image, as strings, in order of preference."""
    return [cast_to_string(rows[name]) for name in ("image_id", "file_name") if name in rows.columns]


def infer_lossless_dtype(column: pl.Series) -> pl.Series:
    """Parse strings as booleans, flat lists or numbers if every value round-trips, which `007` does not."""
    if column.dtype != pl.String or not len(values := column.drop_nulls()):
        return column
    if values[0].lower() in ("true", "false") and values.str.contains("(?i)^(?:true|false)$").all():
        return column.str.to_lowercase() == "true"
    if values[0].startswith("[") and values.str.contains(_FLAT_LIST_PATTERN).all():
        with suppress(pl.exceptions.PolarsError):
            lists = column.str.json_decode(infer_schema_length=None)
            return lists if lists.dtype in _FLAT_LIST_DTYPES else column
    for dtype in (pl.Int64, pl.Float64) if values[0][-1:].isdigit() else ():
        numbers = values.cast(dtype, strict=False)
        if (numbers.cast(pl.String).eq_missing(values) | cast_to_string(numbers).eq_missing(values)).all():
            return column.cast(dtype)
    return column


def unnest_answers(rows: pl.DataFrame) -> pl.DataFrame:
    """Convert VQA's list of answer objects to `answers`, plus one list column for each other field."""
    dtype = rows.schema.get("answers")
    if not (isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct)):
        return rows
    fields = [field.name for field in dtype.inner.fields if field.name != "answer_id"]
    text_field = next((field for field in _ANSWER_FIELDS if field in fields), None)
    if text_field is None:
        raise InputError(
            f"The objects in column 'answers' have the fields {format_examples(fields)}, but no 'answer'."
        )
    names = {field: field if "answer" in field else f"answer_{field}" for field in fields}
    names[text_field] = "answers"
    field_by_name = {name: field for field, name in names.items()}
    return rows.with_columns(
        rows["answers"].list.eval(pl.element().struct.field(field)).alias(name)
        for name, field in field_by_name.items()
    )


def encode_categoricals(rows: pl.DataFrame) -> pl.DataFrame:
    """Make low-cardinality columns categorical, for a quarter of the memory. `Dataset` exposes strings."""
    lists = pl.selectors.by_name("answers", "answer_confidence", require_all=False)
    scalars = pl.selectors.by_name("answer", "question_type", "answer_type", require_all=False)
    return rows.with_columns(
        (lists & pl.selectors.list(pl.selectors.string())).cast(pl.List(pl.Categorical)),
        (scalars & pl.selectors.string()).cast(pl.Categorical),
    )


def is_categorical(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is categorical or a list of categoricals."""
    return dtype in (pl.Categorical, pl.List(pl.Categorical))


def decode_categoricals(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Cast categorical columns, and lists of categoricals, to strings."""
    return rows.cast(
        {
            name: pl.List(pl.String) if dtype.is_nested() else pl.String
            for name, dtype in rows.collect_schema().items()
            if is_categorical(dtype)
        }
    )
