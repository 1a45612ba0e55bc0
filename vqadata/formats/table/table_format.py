"""Declarative definitions of published formats that are a single table."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import polars as pl

from vqadata.core.schema import IMAGE_COLUMNS, TEXT, TEXT_LIST
from vqadata.errors import InputError
from vqadata.formats.base import Reader, ReaderOutput, ReadOptions, prefix_errors
from vqadata.formats.casting import get_image_id_columns
from vqadata.formats.column_aliases import has_column, normalise_header
from vqadata.formats.invalid_rows import InvalidRowsError
from vqadata.formats.lazy_image_bytes import attach_lazy_bytes
from vqadata.formats.parsers.list_cells import parse_list_cells
from vqadata.formats.parsers.tabular import SourceTable, read_headers, read_tables
from vqadata.formats.table.embedded_images import extract_embedded_images
from vqadata.formats.table.generic import convert_table
from vqadata.formats.table.row_dropping import RECORD_INDEX_COLUMN, convert_valid_rows
from vqadata.sources.files import SourceFile

SAMPLE_ROW_COUNT = 100
_LABEL_COLUMNS = ("answer", "answers", "choices")


@dataclass(frozen=True)
class TableFormat:
    """How a published format differs from a generic table. It applies to every tabular container."""

    #: The space-separated fields that identify it. `a|b` matches either, and `-a` requires absence.
    #: `-question` excludes only a table that has both a question column and answers of its own.
    fields: str
    #: Maps its field names to canonical names, where they are not aliases already.
    column_mapping: Mapping[str, str] = field(default_factory=dict)
    #: Maps fields that describe the image to their names in the image table.
    image_columns: Mapping[str, str] = field(default_factory=dict)
    #: Applied to the rows before the generic conversion.
    preprocess: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
    #: Applied to the output after the generic conversion.
    postprocess: Callable[[ReaderOutput], ReaderOutput] = lambda output: output
    collection: str | None = None
    slices: tuple[str, ...] = ()
    #: True if an unlabelled question table could have `fields` too. The values then decide between the two.
    has_common_fields: bool = False

    def match_headers(self, headers: Iterable[str]) -> bool:
        return _match_fields(self.fields, frozenset(headers))

    def match_table(self, table: SourceTable) -> bool:
        if not self.match_headers(headers := table.rows.collect_schema().names()):
            return False
        return not self.has_common_fields or not any(
            self._is_question_column(table, header) for header in headers if has_column([header], "question")
        )

    def can_read(self, file: SourceFile) -> bool:
        if not self.match_headers(headers := read_headers(file)):
            return False
        is_ambiguous = self.has_common_fields and has_column(headers, "question")
        return not is_ambiguous or any(map(self.match_table, read_tables([file], ReadOptions())))

    def _is_question_column(self, table: SourceTable, header: str) -> bool:
        """Return whether `header`, an alias of `question`, has the questions and is not an extra field."""
        own_fields = (old for old, new in self.column_mapping.items() if new == "question")
        if any(_contains_questions(table, name) for name in own_fields):
            return header.lower() == "question" and _contains_questions(table, header)
        # `query` is as often the search term that retrieved the image.
        return normalise_header(header) != "query" or _contains_questions(table, header)

    def read(self, files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
        return (self.read_table(table, options) for table in read_tables(files, options))

    def read_table(self, table: SourceTable, options: ReadOptions) -> ReaderOutput:
        return convert_valid_rows(table, options, lambda valid_rows: self._convert(valid_rows, options))

    def _convert(self, table: SourceTable, options: ReadOptions) -> ReaderOutput:
        with prefix_errors(table.name):
            rows, image_bytes = extract_embedded_images(table.rows)
            if "question" in rows.columns and "-question" in self.fields.split():  # an extra field
                rows = rows.rename({"question": "source_question"})
            renames = {old: new for old, new in self.column_mapping.items() if new not in rows.columns}
            if options.dropped is not None and rows.width:
                rows = rows.with_row_index(RECORD_INDEX_COLUMN)
            rows = self.preprocess(rows.rename(renames, strict=False)) if rows.width else rows
        try:
            output = convert_table(table, rows.drop(RECORD_INDEX_COLUMN, strict=False), image_bytes, options)
        except InvalidRowsError as error:
            if RECORD_INDEX_COLUMN in rows.columns:
                error.row_indices = rows[RECORD_INDEX_COLUMN].gather(error.row_indices)
            elif options.dropped is not None:  # `preprocess` built new rows, whose records are unknown
                raise InputError(str(error)) from error
            raise
        assert output.questions is not None
        slices = tuple(name for name in self.slices if name in output.questions.columns)
        output = replace(
            output, collection=output.collection or self.collection, slices=output.slices or slices
        )
        return self.postprocess(move_to_image_table(output, self.image_columns))

    def create_reader(
        self, name: str, description: str, *, reads_frames: bool = True, **fields: Any
    ) -> Reader:
        """Create this format's reader. `fields` sets other `Reader` fields, or overrides its functions.

        Pass `reads_frames=False` if the field names are too common to identify a data frame's format.
        """
        fields = {"recognises": self.can_read, "read": self.read, **fields}
        if reads_frames:
            return TableFormatReader(name, description, table_format=self, **fields)
        return Reader(name, description, **fields)


@dataclass(frozen=True, kw_only=True)
class TableFormatReader(Reader):
    """A reader that also accepts its format as a data frame or a Hugging Face dataset."""

    table_format: TableFormat


def move_to_image_table(output: ReaderOutput, new_names: Mapping[str, str]) -> ReaderOutput:
    """Move the question columns that are keys of `new_names` to the image table, and rename them."""
    rows = output.questions
    if rows is None or not (columns := [name for name in new_names if name in rows.columns]):
        return output
    metadata = rows.select(
        *(_cast_image_column(rows[name].alias(new_names[name])) for name in columns),
        image_id=pl.coalesce(get_image_id_columns(rows)),
    )
    return add_image_metadata(replace(output, questions=rows.drop(columns)), metadata)


def add_image_metadata(output: ReaderOutput, metadata: pl.DataFrame) -> ReaderOutput:
    """Outer-join the first `metadata` row of each `image_id` to `output.images`."""
    metadata = metadata.drop_nulls("image_id").unique("image_id", keep="first", maintain_order=True)
    if output.images is None:
        return replace(output, images=metadata)
    images = output.images.lazy()
    existing = images.drop("bytes", strict=False).collect()
    joined = existing.join(metadata, on="image_id", how="left", maintain_order="left")
    new_rows = metadata.join(existing, on="image_id", how="anti", maintain_order="left")
    images = attach_lazy_bytes(joined, images) if "bytes" in images.collect_schema() else joined.lazy()
    return replace(output, images=pl.concat([images, new_rows.lazy()], how="diagonal"))


@lru_cache(maxsize=256)  # every format tests every file, and a directory's files have the same headers
def _match_fields(fields: str, headers: frozenset[str]) -> bool:
    if "-question" in (terms := fields.split()):
        terms.remove("-question")
        extra_headers = headers.difference("|".join(terms).split("|"))
        has_labels = any(has_column(extra_headers, name) for name in _LABEL_COLUMNS)
        if has_labels and has_column(extra_headers, "question"):
            return False
    return all(
        headers.isdisjoint(term.removeprefix("-").split("|")) == term.startswith("-") for term in terms
    )


def _contains_questions(table: SourceTable, header: str) -> bool:
    """Return whether any of the first values of the column `header` has a question mark."""
    texts = pl.selectors.by_name(header, require_all=False) & pl.selectors.string()
    matches = table.rows.head(SAMPLE_ROW_COUNT).select(texts.as_expr().str.contains("[?\uff1f\u061f]"))
    return any(column.any() for column in matches.collect())


def _cast_image_column(column: pl.Series) -> pl.Series:
    if column.name not in IMAGE_COLUMNS:
        return column
    dtype = IMAGE_COLUMNS[column.name].dtype
    return parse_list_cells(column) if (column.dtype, dtype) == (TEXT, TEXT_LIST) else column.cast(dtype)
