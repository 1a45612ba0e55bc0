"""Declarative definitions of benchmarks: table formats whose rows are for evaluation."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Any

import polars as pl

from vqadata.core.schema import TEXT
from vqadata.errors import format_examples
from vqadata.formats.base import Reader, ReaderOutput, ReadOptions, infer_split_from_name
from vqadata.formats.column_aliases import find_header
from vqadata.formats.invalid_rows import InvalidRowsError
from vqadata.formats.parsers.columnar import is_columnar
from vqadata.formats.parsers.tabular import SourceTable, read_tables
from vqadata.formats.table.table_format import SAMPLE_ROW_COUNT, TableFormat
from vqadata.sources.files import SourceFile

#: The order is below that of the generic readers that match the same fields.
READER_DEFAULTS: dict[str, Any] = {"order": 45, "first_version": 2}
# vqadata's exports have these beside a benchmark's passthrough columns, and are already converted.
_EXPORTED_HEADERS = {"question_id", "image_id", "answers", "answer_type", "split"}
_LETTER_INDICES = {letter: index for index, letter in enumerate(ascii_uppercase)}


@dataclass(frozen=True)
class BenchmarkFormat(TableFormat):
    """A `TableFormat` whose default split is `test`, and which still applies when `--column` is passed."""

    #: If `fields` are too common to identify it: a predicate that at least half of the first rows satisfy.
    content: pl.Expr | None = None
    #: A pattern at the start of every text file in this format. It spares other files the `content` test.
    marker: bytes = b""
    groups: tuple[str, ...] = ()

    def match_headers(self, headers: Iterable[str]) -> bool:
        headers = set(headers)
        renames = self.find_case_variants(headers)
        is_match = super().match_headers(renames.get(header, header) for header in headers)
        return is_match and not headers >= _EXPORTED_HEADERS

    def find_case_variants(self, headers: Collection[str]) -> dict[str, str]:
        """Map each header that differs only in case from a field of this format to that field."""
        terms = (term for term in self.fields.split() if not term.startswith("-"))
        fields = [*"|".join(terms).split("|"), *self.column_mapping, *self.slices]
        by_lower_case = {field.lower(): field for field in ("answer", *fields) if field not in headers}
        variants = {by_lower_case.get(header.lower()): header for header in headers if header not in fields}
        return {header: field for field, header in variants.items() if field}

    def get_default_split(self, table: SourceTable, options: ReadOptions) -> str | None:
        return "test"

    def match_table(self, table: SourceTable) -> bool:
        if not super().match_table(table):
            return False
        if self.content is None:
            return True
        rows = table.rows.rename(self.find_case_variants(table.rows.collect_schema().names()))
        try:
            matches = rows.head(SAMPLE_ROW_COUNT).select(self.content).collect().to_series()
        except pl.exceptions.PolarsError:  # a field has another type than the benchmark's
            return False
        return bool(matches.any() and matches.sum() >= matches.count() / 2)

    def can_read(self, file: SourceFile) -> bool:
        is_text = not file.head.startswith(b"PK") and not is_columnar(file)
        if not super().can_read(file) or (is_text and not re.search(self.marker, file.head)):
            return False
        return self.content is None or any(map(self.match_table, read_tables([file], ReadOptions())))

    def read_table(self, table: SourceTable, options: ReadOptions) -> ReaderOutput:
        table = replace(
            table, rows=table.rows.rename(self.find_case_variants(table.rows.collect_schema().names()))
        )
        headers = tuple(table.rows.collect_schema())
        # A mapping that the format already makes is dropped. Any other takes priority over the format's.
        columns = {
            name: header
            for name, header in options.columns.items()
            if self.column_mapping.get(find_header(header, headers) or "") != name
        }
        overridden = {find_header(header, headers) for header in columns.values()}
        mapping = {old: new for old, new in self.column_mapping.items() if old not in overridden}
        output = TableFormat.read_table(
            replace(self, column_mapping=mapping), table, replace(options, columns=columns)
        )
        assert output.questions is not None
        groups = (name for name in self.groups if name in output.questions.columns)
        return replace(
            output,
            split=output.split
            or infer_split_from_name(output.file)
            or self.get_default_split(table, options),
            groups=(*output.groups, *groups),
            headers=headers,
        )

    def create_reader(self, name: str, description: str, **fields: Any) -> Reader:
        return super().create_reader(name, description, **READER_DEFAULTS | fields)


def select_text(name: str) -> pl.Expr:
    """Select the column `name` as strings, or null if the table has no such column."""
    return pl.coalesce(pl.selectors.by_name(name, require_all=False).cast(TEXT), pl.lit(None, TEXT))


def convert_letter_keys(rows: pl.DataFrame, is_multiple_choice: pl.Expr) -> pl.DataFrame:
    """Move an `answer` such as `B` or `(B)` to `correct_choice`, even if the options are letters too."""
    if "answer" not in rows.columns:
        return rows
    answer = select_text("answer").replace(["?", "hidden"], None)
    letter = answer.str.strip_chars().str.to_uppercase().str.extract(r"^\(?([A-Z])\)?$")
    index = pl.when(is_multiple_choice).then(
        letter.replace_strict(_LETTER_INDICES, default=None, return_dtype=pl.Int32)
    )
    is_invalid = is_multiple_choice & (answer != "") & index.is_null()
    if len(invalid := rows.select(is_invalid.fill_null(False)).to_series().arg_true()):
        raise InvalidRowsError(
            f"record {invalid[0] + 1:,} has the answer {format_examples([rows['answer'][invalid[0]]])}, "
            "which is not an option's letter. Correct it.",
            reason="the answer is not an option's letter",
            row_indices=invalid,
        )
    return rows.with_columns(correct_choice=index, answer=pl.when(index.is_null()).then(answer))


def convert_binary_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """Convert an `answer` of 1 or true to `yes`, and of 0 or false to `no`."""
    if "answer" not in rows.columns:
        return rows
    label = select_text("answer").str.strip_chars().str.to_lowercase().str.strip_suffix(".0")
    return rows.with_columns(answer=label.replace({"1": "yes", "true": "yes", "0": "no", "false": "no"}))


def convert_explanation(rows: pl.DataFrame, header: str) -> pl.DataFrame:
    """Move the string column `header` to `explanations`. Benchmarks write a missing one as "" or "?"."""
    if header not in rows.columns:
        return rows
    text = select_text(header).replace(["", "?"], None)
    return rows.with_columns(explanations=pl.when(text.is_not_null()).then(pl.concat_list(text))).drop(header)


def add_category_from_name(output: ReaderOutput, pattern: str) -> ReaderOutput:
    """Fill the slice `category`, if the rows have none, from the group of `pattern` in the file name."""
    rows = output.questions
    assert rows is not None
    category = pl.Series([output.label.lower()]).str.extract(pattern).item()
    if "category" in rows.columns or category is None:
        return output
    rows = rows.with_columns(category=pl.lit(category))
    return replace(output, questions=rows, slices=(*output.slices, "category"))


def prefix_ids_by_category(outputs: Iterable[ReaderOutput]) -> list[ReaderOutput]:
    """Prefix ids with `category` if there are several subsets, because each file numbers its own rows."""
    tables = [(output, output.questions) for output in outputs if output.questions is not None]
    if len(tables) < 2 or not all({"category", "question_id"} <= set(rows.columns) for _, rows in tables):
        return [output for output, _ in tables]
    prefixed_id = pl.concat_str("category", "question_id", separator=":")
    columns = {"question_id": prefixed_id, "original_question_id": select_text("question_id")}
    return [replace(output, questions=rows.with_columns(**columns)) for output, rows in tables]
