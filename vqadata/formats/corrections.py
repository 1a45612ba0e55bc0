"""The corrections file: a table of changed answers, changed questions and drops, by `question_id`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from vqadata.errors import InputError, format_examples
from vqadata.formats.base import prefix_errors
from vqadata.formats.casting import cast_to_string
from vqadata.formats.column_aliases import get_aliases, normalise_header
from vqadata.formats.formula_escaping import escape_formulas
from vqadata.formats.parsers.tabular import read_rows
from vqadata.progress import logger
from vqadata.sources.files import get_single_file
from vqadata.storage.atomic import write_state_file

#: A null means no change, or no stated old value.
CORRECTIONS_SCHEMA = pl.Schema(
    {
        "question_id": pl.String,
        "answer": pl.String,
        "question": pl.String,
        "drop": pl.Boolean,
        "reason": pl.String,
        "old_answer": pl.String,
        "old_question": pl.String,
    }
)
EDITABLE_COLUMNS = ("answer", "question")

_DROP_VALUES = dict.fromkeys(["true", "yes", "y", "x", "1", "1.0", "drop"], True) | dict.fromkeys(
    ["false", "no", "n", "0", "0.0", "keep"], False
)


def read_corrections(location: str | os.PathLike[str]) -> pl.DataFrame:
    """Return one row per `question_id`, with the columns of `CORRECTIONS_SCHEMA` and its `record` number."""
    file = get_single_file(location)
    table = read_rows(file, get_aliases("question_id"))
    with prefix_errors(file.name):
        headers = _match_headers(table.columns)
        if ignored := [header for header in table.columns if header not in headers.values()]:
            logger.info(f"Ignored the columns {format_examples(ignored, 10)} of {file.name}.")
        rows = pl.DataFrame([cast_to_string(table[header]).alias(name) for name, header in headers.items()])
        rows = _add_missing_columns(rows).select(pl.all().str.strip_chars().replace("", None))
        rows = rows.with_row_index("record", 1).filter(pl.any_horizontal(pl.exclude("record").is_not_null()))
        if len(invalid := rows.filter(pl.col("question_id").is_null())):
            raise InputError(
                f"record {invalid['record'][0]:,} has no question_id. Enter it, or delete the row."
            )
        return _merge_repeated_ids(_parse_drop_column(rows))


def write_corrections(rows: pl.DataFrame | Sequence[Mapping[str, Any]], path: str | os.PathLike[str]) -> None:
    """Write `rows` as CSV, atomically. An existing file is replaced only if it has no other columns."""
    if Path(path).suffix.lower() != ".csv":
        raise InputError(f"Corrections are written as CSV, so {path} must end in .csv.")
    if Path(path).is_file() and Path(path).stat().st_size:
        headers = read_rows(get_single_file(path), get_aliases("question_id")).columns
        if unknown := [header for header in headers if normalise_header(header) not in _list_known_headers()]:
            raise InputError(
                f"{path} would lose its columns {format_examples(unknown)}. Choose another file."
            )
    table = rows if isinstance(rows, pl.DataFrame) else pl.DataFrame(rows, CORRECTIONS_SCHEMA)
    table = _add_missing_columns(table).cast(CORRECTIONS_SCHEMA).sort("question_id")
    table = table.with_columns(
        escape_formulas(pl.col(name)).alias(name) for name in table.columns if name != "drop"
    )
    with write_state_file(path) as staging_path:
        table.write_csv(staging_path)


def _list_known_headers() -> set[str]:
    return set(map(normalise_header, CORRECTIONS_SCHEMA))


def _add_missing_columns(rows: pl.DataFrame) -> pl.DataFrame:
    missing = (pl.lit(None, pl.String).alias(name) for name in CORRECTIONS_SCHEMA if name not in rows.columns)
    return rows.with_columns(missing).select(CORRECTIONS_SCHEMA.names())


def _match_headers(headers: Sequence[str]) -> dict[str, str]:
    """Map column names to `headers`. Next to `new_answer`, a column `answer` holds the old value."""

    def find_header(*aliases: str) -> str | None:
        for alias in map(normalise_header, aliases):
            if len(candidates := [header for header in headers if normalise_header(header) == alias]) > 1:
                raise InputError(f"the columns {format_examples(candidates)} have the same name. Keep one.")
            if candidates:
                return candidates[0]
        return None

    matches = {name: find_header(name) for name in ("drop", "reason")}
    matches["question_id"] = find_header(*get_aliases("question_id"))
    for name in EDITABLE_COLUMNS:
        new, plain = find_header(f"new_{name}", f"corrected_{name}"), find_header(name)
        matches[name] = new or plain
        matches[f"old_{name}"] = find_header(f"old_{name}") or (plain if new else None)
    if not matches["question_id"] or not any(matches[name] for name in (*EDITABLE_COLUMNS, "drop")):
        raise InputError(
            "a corrections file needs the column question_id, and one of answer, question and drop. "
            f"Its columns: {format_examples(headers, 10) or 'none'}."
        )
    return {name: header for name, header in matches.items() if header is not None}


def _parse_drop_column(rows: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("drop").str.to_lowercase()
    if len(invalid := rows.filter(~text.is_in(_DROP_VALUES.keys()))):
        raise InputError(
            f"record {invalid['record'][0]:,} has drop {format_examples(invalid['drop'][:1])}. Enter true, "
            "false or nothing, and put any explanation in the column reason."
        )
    return rows.with_columns(text.replace_strict(_DROP_VALUES, default=None, return_dtype=pl.Boolean))


def _merge_repeated_ids(rows: pl.DataFrame) -> pl.DataFrame:
    """Merge the records of each id. Raise `InputError` if two of them have different values in a column."""
    repeated = rows.filter(pl.col("question_id").is_duplicated())
    for name in sorted(CORRECTIONS_SCHEMA.keys() - {"question_id", "reason"}):
        conflicts = repeated.drop_nulls(name).filter(pl.col(name).n_unique().over("question_id") > 1)
        if len(conflicts):
            first = conflicts.filter(question_id=conflicts["question_id"][0]).unique(
                name, maintain_order=True
            )
            raise InputError(
                f"records {first['record'][0]:,} and {first['record'][1]:,} give question_id "
                f"{first['question_id'][0]!r} the {name} values {format_examples(first[name][:2])}. Keep one."
            )
    if len(repeated):
        rows = rows.group_by("question_id", maintain_order=True).agg(pl.all().drop_nulls().first())
    return rows.with_columns(pl.col("drop").fill_null(False)).select(*CORRECTIONS_SCHEMA, "record")
