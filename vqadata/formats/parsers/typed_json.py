"""Decoding of nested JSON files, validated against a declared type."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import polars as pl

from vqadata.errors import InputError
from vqadata.progress import report_progress
from vqadata.sources.files import SourceFile, make_json_error

type JsonId = int | str

_BATCH_SIZE = 5_000


class JsonRecord(msgspec.Struct, gc=False, kw_only=True):
    """Base class of declared record types. Undeclared fields are skipped without being decoded."""


def decode_json_file[Decoded](file: SourceFile, expected_type: type[Decoded]) -> Decoded:
    """Decode `file` as `expected_type`, or raise `InputError` with the path of the invalid value."""
    try:
        with report_progress(f"Reading {file.path.name}"):
            return msgspec.json.decode(file.read(), type=expected_type)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{file.name} has a record that its format does not allow: {error}. Correct or remove it."
        ) from error
    except (ValueError, RecursionError) as error:
        raise make_json_error(file, error) from error


def build_frame(records: Sequence[Any], schema: Mapping[str, Any]) -> pl.DataFrame:
    """Build a frame from the `schema` fields of structs or dicts.

    Records are re-encoded as JSON, which is the fastest way to build nested lists in polars.
    """
    starts = range(0, max(1, len(records)), _BATCH_SIZE)
    batches = (msgspec.json.encode(records[start : start + _BATCH_SIZE]) for start in starts)
    return pl.concat([pl.read_json(batch, schema=dict(schema)) for batch in batches])


def pop_raw_json(records: Sequence[JsonRecord], field: str) -> pl.Series:
    """Return the `msgspec.Raw` `field` of `records` as text, and null it so that `build_frame` skips it."""
    texts = pl.Series([bytes(getattr(record, field)) for record in records], dtype=pl.Binary)
    for record in records:
        setattr(record, field, None)
    return texts.cast(pl.String)
