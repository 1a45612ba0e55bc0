"""Lossless conversion of JSON objects to a data frame."""

import re
from contextlib import suppress
from typing import Any

import jiter
import msgspec
import polars as pl

from vqadata.errors import InputError
from vqadata.formats.limits import validate_column_count

_MAX_SPARSE_FIELDS = 1000
# Ids and answers are strings even if a file writes them as numbers.
_STRING_FIELD = re.compile(r"(?i)(?:^|[_ ])(?:q?id|answer)$")


def parse_json_records(records: bytes, example: Any) -> pl.DataFrame:
    """Parse comma-separated JSON objects, or raise `ValueError`. `example` is one of them, decoded.

    Nested objects, and fields whose type varies between records, become JSON strings.
    """
    with suppress(pl.exceptions.PolarsError):
        if (template := _build_string_template(example)) is not None:
            # A first record of strings makes polars read numbers as strings and reject unknown fields,
            # at twice the speed of inferring the schema from every record.
            array = b"".join([b"[", msgspec.json.encode(template), b",", records, b"]"])
            return pl.read_json(array, infer_schema_length=1).slice(1)
    array = b"".join([b"[", records, b"]"])
    with suppress(pl.exceptions.PolarsError):
        if isinstance(example, dict) and example and not any(isinstance(v, dict) for v in example.values()):
            frame = _parse_with_inferred_schema(array)
            if not any(_is_inference_lossy(name, dtype) for name, dtype in frame.schema.items()):
                return _cast_string_fields(frame)
    return convert_records_to_frame(jiter.from_json(array))


def convert_records_to_frame(records: list[Any]) -> pl.DataFrame:
    """Convert decoded records to the frame that `parse_json_records` would return for them."""
    for record in records:
        if not isinstance(record, dict):
            raise ValueError(f"found {str(record)[:40]} where a record was expected")
    names = dict.fromkeys(name for record in records for name in record)
    validate_column_count(len(names), "A JSON file")
    if len(names) > _MAX_SPARSE_FIELDS and len(names) * len(records) > 100 * sum(map(len, records)):
        raise InputError(
            f"A JSON file's records have {len(names):,} distinct fields, each in under 1% of the records. "
            f"The limit is {_MAX_SPARSE_FIELDS:,} such fields. Store the names as values, or nest the fields."
        )
    columns = [build_column(name, [record.get(name) for record in records]) for name in names]
    return _cast_string_fields(pl.DataFrame(columns))


def _parse_with_inferred_schema(array: bytes) -> pl.DataFrame:
    # polars gives each key a column, so keys that differ between records would take quadratic time.
    key_count = pl.Series([array]).cast(pl.String).str.extract_all(r'"[^"]*"\s*:').list.n_unique().item()
    if key_count > _MAX_SPARSE_FIELDS:
        raise pl.exceptions.SchemaError("too many distinct keys")
    frame = pl.read_json(array, infer_schema_length=None)
    if "Int128" in str(frame.schema):
        raise pl.exceptions.SchemaError("Arrow has no 128-bit integers")
    return frame


def _build_string_template(example: Any) -> dict[str, Any] | None:
    """Return `example` with ids as strings, or None unless it has only ids, strings and lists of answers."""
    if not isinstance(example, dict) or not example:
        return None
    template: dict[str, Any] = {}
    for name, value in example.items():
        item = value[0] if isinstance(value, list) and value else None
        if isinstance(value, str) or (isinstance(value, int) and _STRING_FIELD.search(name)):
            template[name] = ""
        elif isinstance(item, str):
            template[name] = [""]
        elif isinstance(item, dict) and all(isinstance(v, str) or k == "answer_id" for k, v in item.items()):
            template[name] = [item]
        else:
            return None
    return template


def _is_inference_lossy(name: str, dtype: pl.DataType) -> bool:
    """Return whether polars may have coerced `true` among integers to 1, or `1` among floats to 1.0."""
    return dtype == pl.Struct or (dtype.is_float() and bool(_STRING_FIELD.search(name)))


def build_column(name: str, values: list[Any]) -> pl.Series:
    """Convert decoded JSON `values` to a column. Objects and mixed types become strings."""
    value_types = set(map(type, values)) - {type(None)}
    is_string_field = bool(_STRING_FIELD.search(name)) and list not in value_types
    if (
        values
        and dict not in value_types
        and not is_string_field
        and (list not in value_types or len(value_types) == 1)
    ):
        with suppress(pl.exceptions.PolarsError):
            array = b'[{"value":' + b'},{"value":'.join(map(msgspec.json.encode, values)) + b"}]"
            return _parse_with_inferred_schema(array).to_series().alias(name)
    return pl.Series(name, list(map(_format_value, values)), pl.String)


def _format_value(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        return None if value != value else str(value).removesuffix(".0")
    return msgspec.json.encode(value).decode()


def _cast_string_fields(frame: pl.DataFrame) -> pl.DataFrame:
    scalar_columns = [name for name, dtype in frame.schema.items() if not dtype.is_nested()]
    return frame.cast({name: pl.String for name in scalar_columns if _STRING_FIELD.search(name)})
