"""Search, filters and sorting over a table of rows, in DuckDB."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

#: A filter with more values than this is a text box, which suggests the most frequent ones.
MAX_FILTER_VALUES = 200
SORT_COLUMNS = ("blind_score", "difficulty", "discrimination")

_MAX_SEARCH_TERMS = 32


class RowQuery(NamedTuple):
    search: str = ""
    #: Pairs of a column name and its required value.
    filters: tuple[tuple[str, str], ...] = ()
    sort_column: str | None = None
    descending: bool = False


class RowIndex:
    """Queries over `rows`. No column name or value of the dataset is ever part of the SQL text."""

    def __init__(self, rows: pl.DataFrame, filter_columns: Sequence[str]) -> None:
        self.rows = rows
        self._aliases = {name: f"filter_{index}" for index, name in enumerate(filter_columns)}
        self._lock = threading.Lock()

    @cached_property
    def filter_values(self) -> dict[str, list[tuple[str, int]]]:
        """Each filter column's most frequent values with their counts, up to `MAX_FILTER_VALUES` plus 1."""
        counts = (
            self.rows.lazy()
            .select(value=_select_text(name))
            .group_by("value")
            .len()
            .drop_nulls()
            .sort("len", "value", descending=[True, False])
            .head(MAX_FILTER_VALUES + 1)
            for name in self._aliases
        )
        return dict(zip(self._aliases, (table.rows() for table in pl.collect_all(counts)), strict=True))

    def prepare_in_background(self) -> None:
        """Load the table into DuckDB with a trial query, while the user reads the first page."""
        if "_connection" not in vars(self):
            threading.Thread(target=self.find_rows, args=[RowQuery(search="?")], daemon=False).start()

    def find_rows(
        self, query: RowQuery, subset: pl.DataFrame | None = None, whole_groups: bool = False
    ) -> pl.DataFrame:
        """Return the `row` index of each match, in display order.

        Args:
            subset: The candidate rows. With the columns `group` and `title`, a group's rows are adjacent.
            whole_groups: Return every row of a group in which any row matches.
        """
        if query == RowQuery() and subset is None:
            return pl.select(row=pl.int_range(len(self.rows)))
        condition, parameters = self._build_condition(query)
        is_grouped = subset is not None and "group" in subset.columns
        order = ['"group"', "row"] if is_grouped else ["row"]
        if query.sort_column:
            assert query.sort_column in SORT_COLUMNS
            direction, aggregate = ("DESC", "max") if query.descending else ("ASC", "min")
            if whole_groups:
                key = f'{aggregate}({query.sort_column}) OVER (PARTITION BY "group")'
                order.insert(0, f"{key} {direction} NULLS LAST")
            else:
                order.insert(-1, f"{query.sort_column} {direction} NULLS LAST")
        if whole_groups and parameters:
            condition = f'"group" IN (SELECT "group" FROM subset JOIN rows USING (row) WHERE {condition})'
        source = "row FROM rows" if subset is None else "subset.* FROM subset JOIN rows USING (row)"
        statement = f"SELECT {source} WHERE {condition}"
        if subset is not None or query.sort_column:  # otherwise DuckDB keeps the table's order
            statement += f" ORDER BY {', '.join(order)}"
        with self._lock:
            if subset is not None:
                self._connection.register("subset", subset.to_arrow())
            return pl.DataFrame(self._connection.sql(statement, params=parameters).to_arrow_table())

    def _build_condition(self, query: RowQuery) -> tuple[str, list[str]]:
        conditions, parameters = ["true"], []
        if terms := _split_terms(query.search):
            has_terms = " AND ".join(["contains(text, ?)"] * len(terms))
            conditions.append(f"({has_terms} OR question_id = ? OR image_id = ?)")
            parameters += [*terms, query.search.strip(), query.search.strip()]
        for name, value in query.filters:
            conditions.append(f"{self._aliases[name]} = ?")
            parameters.append(value.lower() if name == "answer" else value)
        return " AND ".join(conditions), parameters

    @cached_property
    def _connection(self) -> DuckDBPyConnection:
        import duckdb

        options = [pl.col("choices").list.join("\n")] if "choices" in self.rows.columns else []
        text = pl.concat_str("question", "answer", *options, separator="\n", ignore_nulls=True)
        table = self.rows.select(
            "question_id",
            "image_id",
            *(pl.col(name).cast(pl.Float64).fill_nan(None) for name in list_sort_columns(self.rows)),
            *(_select_text(name).alias(alias) for name, alias in self._aliases.items()),
            text=text.str.to_lowercase(),
        ).with_row_index("row")
        connection = duckdb.connect(config={"temp_directory": ""})
        connection.from_arrow(table.to_arrow()).create("rows")
        return connection


def list_sort_columns(rows: pl.DataFrame) -> list[str]:
    return [name for name in SORT_COLUMNS if name in rows.columns and rows[name].dtype.is_numeric()]


def _select_text(name: str) -> pl.Expr:
    text = pl.selectors.by_name(name).as_expr().cast(pl.String)
    return text.str.to_lowercase() if name == "answer" else text


def _split_terms(search: str) -> list[str]:
    """Return the lower-case words of `search`. Text in double quotes is one term."""
    parts = search.lower().split('"')
    terms = [*(word for part in parts[::2] for word in part.split()), *filter(None, parts[1::2])]
    if len(terms) > _MAX_SEARCH_TERMS:  # pasted text, which is searched for as it is
        return [search.lower().strip()]
    return terms
