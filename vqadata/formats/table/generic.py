"""The reader of generic question tables, whose columns are matched by alias or by `--column`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from vqadata.core.schema import QUESTION_COLUMNS, normalise_split_name
from vqadata.errors import InputError, format_count, format_examples, format_unknown_name
from vqadata.formats.base import Reader, ReaderOutput, ReadOptions, prefix_errors
from vqadata.formats.casting import unnest_answers
from vqadata.formats.column_aliases import (
    has_column,
    is_group_column,
    list_interpreted_headers,
    match_headers,
    normalise_header,
    resolve_column_name,
)
from vqadata.formats.parsers.column_selectors import add_selected_columns, can_select
from vqadata.formats.parsers.tabular import SourceTable, read_headers
from vqadata.formats.table import validation
from vqadata.formats.table.choices import (
    ANSWER_KEY_COLUMNS,
    extract_inline_choices,
    remove_nan_choices,
    resolve_correct_choice,
)
from vqadata.formats.table.columns import map_columns, parse_list_columns, replace_empty_with_null
from vqadata.formats.table.embedded_images import attach_embedded_images, extract_embedded_images
from vqadata.formats.table.file_batches import convert_files
from vqadata.formats.table.row_dropping import convert_valid_rows, run_deferred_checks
from vqadata.progress import logger
from vqadata.sources.files import SourceFile

# The normalised headers of a table that contains images and no questions.
_IMAGE_TABLE_HEADERS = {"id", "imageid", "image", "filename", "split"}


def read_generic_table(table: SourceTable, options: ReadOptions) -> ReaderOutput:
    """Read a table of questions, or a table that contains only embedded images."""
    return convert_valid_rows(table, options, lambda valid_rows: _convert_generic_table(valid_rows, options))


def _convert_generic_table(table: SourceTable, options: ReadOptions) -> ReaderOutput:
    with prefix_errors(table.name):
        rows, image_bytes = extract_embedded_images(table.rows)
    if image_bytes is None or not _is_image_table(table.rows.collect_schema().names()):
        output = convert_table(table, rows, image_bytes, options)
        _warn_about_unmapped_columns(output)
        return output
    rows = rows if "image_id" in rows.columns else rows.rename({"id": "image_id"}, strict=False)
    return replace(attach_embedded_images(ReaderOutput(table.source, rows), image_bytes), questions=None)


def convert_table(
    table: SourceTable, rows: pl.DataFrame, image_bytes: pl.LazyFrame | None, options: ReadOptions
) -> ReaderOutput:
    """Map `rows` to the canonical columns and validate them. Other columns pass through.

    `rows` and `image_bytes` are the result of `extract_embedded_images` on `table.rows`.
    """
    source_headers = tuple(table.rows.collect_schema())
    original_headers = rows.columns
    with prefix_errors(table.name):
        rows, object_headers = add_selected_columns(rows, options.columns)
    selected_headers = rows.columns[len(original_headers) :]
    candidates = [h for h in rows.columns if h not in object_headers or h in options.columns.values()]
    headers = match_headers(candidates, options.columns, table.name)
    explicit_headers = {resolve_column_name(name): header for name, header in options.columns.items()}
    if "question" not in headers and rows.width:
        if (header := explicit_headers.get("question")) is not None:
            raise InputError(f"{table.name}: {format_unknown_name('column', header, rows.columns)}")
        raise InputError(
            f"{table.name} has no question column among {format_examples(source_headers, 12)}. "
            "Pass --column question=HEADER."
        )
    inferred_headers = {name: header for name, header in headers.items() if name not in explicit_headers}
    with prefix_errors(table.name):
        if table.is_untyped and options.version > 1:
            checked_headers = [*headers.values(), *list_interpreted_headers(rows.columns)]
            validation.reject_error_cells(rows, checked_headers, explicit_headers)
        questions = map_columns(rows, headers, table.is_untyped)
        validation.reject_multiple_questions(rows.columns)
        validation.reject_object_cells(questions, inferred_headers, allow_some=options.version == 1)
        questions = replace_empty_with_null(unnest_answers(parse_list_columns(questions, headers)))
        validation.reject_rows_without_content(questions)
        if "split" in questions.columns and not options.as_split and options.version > 1:
            source_split = ReaderOutput(table.source, split=table.split).default_split
            validation.reject_blank_splits(
                questions["split"], headers["split"], source_split and normalise_split_name(source_split)
            )
        validation.reject_answers_outside_references(questions, inferred_headers)
        if questions.schema.get("answer") == pl.String and "answers" not in questions.columns:
            questions = extract_inline_choices(questions)
        if "choices" in questions.columns:
            key_header = next(
                (headers[n] for n in (*ANSWER_KEY_COLUMNS, "answers") if n in headers), "answers"
            )
            has_letter_labels = headers.get("choices") not in source_headers
            questions = resolve_correct_choice(questions, key_header, table.name, has_letter_labels)
            questions = remove_nan_choices(questions) if options.version > 1 else questions
    if options.dropped is not None:
        run_deferred_checks(
            questions.drop("split", strict=False) if options.as_split else questions, table.name
        )
    _warn_about_missing_values(questions, table.name)
    output = ReaderOutput(
        file=table.source,
        questions=questions,
        split=table.split,
        collection=table.metadata.collection,
        metric=table.metadata.metric,
        groups=tuple(name for name in table.metadata.groups if name in questions.columns),
        slices=tuple(name for name in table.metadata.slices if name in questions.columns),
        headers=(*source_headers, *selected_headers),
    )
    return output if image_bytes is None else attach_embedded_images(output, image_bytes)


def has_mapped_columns(file: SourceFile, options: ReadOptions) -> bool:
    """Return whether `file` has a question column and at least one header that `--column` names."""
    headers = read_headers(file, options)
    mapped_names = [name for name, selector in options.columns.items() if can_select(selector, headers)]
    return bool(mapped_names) and has_column([*mapped_names, *headers], "question")


def _warn_about_missing_values(questions: pl.DataFrame, source_name: str) -> None:
    for column in questions:
        is_checked = column.name == "question" or is_group_column(column.name)
        if is_checked and 0 < (null_count := column.null_count()) < len(column):
            logger.warning(
                f"In {source_name}, {column.name} is missing in {format_count(null_count, 'row')}, "
                f"such as record {column.is_null().arg_true()[0] + 1:,}."
            )


def _warn_about_unmapped_columns(output: ReaderOutput) -> None:
    """Warn if an unrecognised header may be the answer or image: rows would be unlabelled, or images leak."""
    assert output.questions is not None
    columns = output.questions.columns
    unmapped = [n for n in columns if n not in (*QUESTION_COLUMNS, "file_name") and not is_group_column(n)]
    roles = {"answer": (*ANSWER_KEY_COLUMNS, "answers"), "image": ("image_id", "image_ids", "file_name")}
    for role, names in roles.items():
        if unmapped and set(columns).isdisjoint(names):
            logger.warning(
                f"{output.name} has no {role} column. If it is among {format_examples(unmapped)}, "
                f"pass --column {role}=HEADER."
            )


def _is_image_table(headers: Sequence[str]) -> bool:
    return "image" in headers and set(map(normalise_header, headers)) <= _IMAGE_TABLE_HEADERS


def _is_generic_table(file: SourceFile) -> bool:
    headers = read_headers(file)
    return has_column(headers, "question") or (
        file.path.suffix in (".parquet", ".arrow") and _is_image_table(headers)
    )


def _read_files(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    return convert_files(files, options, read_generic_table)


TABLE_READER = Reader(
    name="table",
    description="Your own JSON, JSON Lines, CSV, TSV, xlsx, Parquet or Arrow table",
    recognises=_is_generic_table,
    read=_read_files,
    order=90,
    tested_on_real_files=True,
)
