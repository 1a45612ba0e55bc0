"""SQL queries over a dataset, in a DuckDB connection without file or network access."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from vqadata.core import schema
from vqadata.core.dataset import Dataset
from vqadata.core.label_sync import LABEL_COLUMNS, sync_labels
from vqadata.errors import InputError, format_examples
from vqadata.formats.complete import cast_to_schema, completed, validate_unique_ids
from vqadata.steps.step import step

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SANDBOX_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}


def sql(data: Dataset, query: str) -> pl.DataFrame:
    """Run one SELECT over the tables `questions`, `images` and `dropped`, and one table for each split."""
    validate_query(query)
    splits = {name: data.questions.filter(pl.col("split") == name) for name in data.splits}
    tables = splits | {"questions": data.questions, "images": data.images, "dropped": data.dropped.lazy()}
    with _connect_sandboxed() as connection:
        for name, table in tables.items():
            if name in query.lower():
                connection.register(name, table)
        result = connection.sql(query).to_arrow_table()
    if repeated_names := [name for name, count in Counter(result.column_names).items() if count > 1]:
        raise InputError(
            f"The SQL returns several columns named {format_examples(repeated_names)}. Rename one with AS, "
            "or change a column with SELECT * REPLACE (... AS name)."
        )
    try:
        rows = pl.DataFrame(result)
    except pl.exceptions.ComputeError as error:
        raise InputError(
            "The SQL returns a type that polars does not support. Cast it to VARCHAR."
        ) from error
    return pl.DataFrame(list(map(_cast_decimal_column, rows)))


def _cast_decimal_column(column: pl.Series) -> pl.Series:
    """Cast a decimal column to Int64 or Float64 if its values fit.

    DuckDB returns decimals for sums and for literals such as 0.5, and JSON would encode them as strings.
    """
    if not isinstance(dtype := column.dtype, pl.Decimal):
        return column
    numbers = column.cast(pl.Float64 if dtype.scale else pl.Int64, strict=False)
    return numbers if numbers.null_count() == column.null_count() else column


def validate_query(query: str) -> None:
    """Raise `InputError` unless `query` is a single SELECT statement."""
    with _connect_sandboxed() as connection:
        statement_types = [statement.type.name for statement in connection.extract_statements(query)]
    if statement_types != ["SELECT"]:
        raise InputError(
            f"The SQL must be one SELECT, but it is {' then '.join(statement_types) or 'empty'}."
        )


def build_filter_query(condition: str) -> str:
    return f"SELECT question_id FROM questions WHERE (\n{condition}\n)"


@step
def filter_rows(data: Dataset, *, where: str) -> Dataset:
    """Keep the rows that meet an SQL condition, and record the others as dropped.

    Args:
        where: A condition on the question table's columns, such as `answer_type <> 'number'`.
    """
    kept_ids = sql(data, build_filter_query(where))["question_id"]
    return data.filter(pl.col("question_id").is_in(kept_ids.implode()), f"not ({' '.join(where.split())})")


@step
def rewrite_rows(data: Dataset, *, query: str) -> Dataset:
    """Replace the question table with the result of a SELECT, and record missing rows as dropped.

    Args:
        query: A SELECT over `questions` and `images` that returns `question_id`. Required columns that
            it omits keep their values.
    """
    rows = sql(data, query)
    if "question_id" not in rows.columns:
        raise InputError("The query must return the column question_id.")
    rows = rows.cast({"question_id": pl.String})
    validate_unique_ids(rows["question_id"], "the query's result")
    required_columns = dict.fromkeys([*schema.REQUIRED_COLUMNS, *data.metadata.groups])
    omitted_columns = [name for name in required_columns if name not in rows.columns]
    previous = data.select("question_id", *omitted_columns).with_row_index("__order")
    rows = rows.join(previous, on="question_id", how="left").sort("__order", "question_id", nulls_last=True)
    rows = completed(_sync_existing_labels(rows, data).drop("__order"), "the query's result")
    rows = pl.DataFrame([rows[name] for name in dict.fromkeys([*schema.REQUIRED_COLUMNS, *rows.columns])])
    filtered = data.filter(
        pl.col("question_id").is_in(rows["question_id"].implode()), "not in the query's result"
    )
    # A new column may be a renamed copy of a passthrough column, so it is treated as one.
    known_columns = {*data.columns, *schema.QUESTION_COLUMNS} - {*data.metadata.carried}
    return (
        replace(filtered, questions=rows.clear().lazy())
        .concat(rows)
        .with_metadata(
            slices=tuple(name for name in data.metadata.slices if name in rows.columns),
            carried=tuple(name for name in rows.columns if name not in known_columns),
        )
    )


def _sync_existing_labels(rows: pl.DataFrame, data: Dataset) -> pl.DataFrame:
    """Apply `sync_labels` to existing rows. `__order` is their index in `data`; new rows come last."""
    labels = data.select(pl.selectors.by_name(*LABEL_COLUMNS, require_all=False))
    rows = rows.with_columns(cast_to_schema(rows[name]) for name in LABEL_COLUMNS if name in rows.columns)
    existing_rows, new_rows = rows[: rows["__order"].count()], rows[rows["__order"].count() :]
    existing_rows = existing_rows.with_columns(sync_labels(labels[existing_rows["__order"]], existing_rows))
    return pl.concat([existing_rows, new_rows], how="vertical_relaxed")


@contextmanager
def _connect_sandboxed() -> Iterator[DuckDBPyConnection]:
    import duckdb

    try:
        with duckdb.connect(config=dict(_SANDBOX_CONFIG)) as connection:
            connection.execute("SET enable_external_access = false; SET lock_configuration = true")
            yield connection
    except duckdb.PermissionException as error:
        raise InputError("The SQL can read only the dataset's tables, not files or URLs.") from error
    except duckdb.Error as error:
        raise InputError(f"The SQL failed. {error}") from error
