"""Read the tables that users supply to a round: model-written drafts and gold tasks."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import polars as pl

from vqadata.annotate.settings import GoldTask
from vqadata.annotate.stage import CANDIDATES, IMAGE_ID, Stage, UnusableAnnotationError, clean_text
from vqadata.annotate.workflows.workflow import Workflow
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.casting import cast_to_string, cast_to_string_list
from vqadata.formats.column_aliases import normalise_header
from vqadata.formats.load import Location
from vqadata.formats.parsers.tabular import read_rows
from vqadata.sources.files import SourceFile, get_single_file

_DRAFT_COLUMN_PATTERN = re.compile(r"(?:rephrasing|explanation|draft)s?(\d*)")


def read_input_table(
    file: SourceFile, required_column: str, optional_columns: Iterable[str] = ()
) -> pl.DataFrame:
    """Read `file`, renaming headers that match one of the column names up to case and punctuation."""
    canonical_names = {normalise_header(name): name for name in (required_column, *optional_columns)}
    rows = read_rows(file, [required_column])
    headers = [canonical_names.get(normalise_header(header), header) for header in rows.columns]
    if required_column not in headers:
        raise InputError(
            f"{file.name} has no column {required_column!r}. "
            f"Its columns: {format_examples(rows.columns, 10) or 'none'}."
        )
    if duplicates := [header for header, count in Counter(headers).items() if count > 1]:
        raise InputError(f"{file.name} has several columns named {format_examples(duplicates)}. Keep one.")
    return rows.rename(dict(zip(rows.columns, headers, strict=True)))


def read_drafts(location: Location, question_ids: pl.Series) -> pl.DataFrame:
    """Return each question's `id` and list of `drafts`, from rows, numbered columns or list cells."""
    file = get_single_file(location)
    rows = read_input_table(file, "question_id")
    column_numbers = {
        name: int(match[1] or 0)
        for name in rows.columns
        if (match := _DRAFT_COLUMN_PATTERN.fullmatch(normalise_header(name)))
    }
    if not column_numbers:
        raise InputError(
            f"{file.name} has no column 'rephrasing', 'explanation' or 'draft'. "
            f"Its columns: {format_examples(rows.columns, 10)}."
        )
    if not len(rows):
        raise InputError(f"{file.name} has no drafts. Add a row for each question.")
    ids = cast_to_string(rows["question_id"])
    if len(unknown_rows := (~ids.is_in(question_ids.implode())).fill_null(True).arg_true()):
        raise InputError(
            f"{file.name}, record {unknown_rows[0] + 1:,}: the source has no question_id "
            f"{ids[unknown_rows[0]]!r} ({format_count(len(unknown_rows), 'such record')}). "
            "Pass the source that the drafts were written for."
        )
    drafts = pl.concat(
        pl.DataFrame({"id": ids, "drafts": cast_to_string_list(rows[name]), "column_number": number})
        for name, number in column_numbers.items()
    )
    drafts = drafts.with_columns(list_index=pl.int_ranges(pl.col("drafts").list.len())).drop_nulls()
    drafts = drafts.explode("drafts", "list_index").with_columns(
        pl.col("drafts").map_elements(clean_text, return_dtype=pl.String).replace("", None)
    )
    # Priority is by column number, then list index. Row order and column order have no effect.
    by_priority = pl.col("drafts").sort_by("column_number", "list_index", "drafts")
    return drafts.drop_nulls().group_by("id").agg(by_priority)


def read_gold_tasks(
    location: Location, workflow: Workflow, available_ids: Collection[str]
) -> tuple[GoldTask, ...]:
    """Read one gold task per row: its `stage`, that stage's inputs, and the correct field values."""
    file = get_single_file(location)
    stages = {stage.name: stage for stage in workflow.stages if stage.has_correct_answer}
    columns = [name for stage in stages.values() for name in (*stage.input_labels, *stage.field_names)]
    rows = read_input_table(file, "stage", [IMAGE_ID, CANDIDATES, *columns])
    rows = pl.DataFrame([column if column.dtype.is_nested() else cast_to_string(column) for column in rows])
    tasks: dict[str, GoldTask] = {}
    for record_number, row in enumerate(rows.iter_rows(named=True), 1):
        try:
            if (stage_name := str(row["stage"]).lower()) not in stages:
                raise InputError(
                    f"stage is {row['stage']!r}, but only {format_examples(stages)} can have gold tasks"
                )
            task = _parse_gold_task(stages[stage_name], row, available_ids)
            if tasks.setdefault(repr((stage_name, task.inputs)), task) != task:
                raise InputError("a previous row has the same task with a different answer. Keep one")
        except InputError as error:
            raise InputError(f"{file.name}, record {record_number:,}: {error}.") from error
    if not tasks:
        raise InputError(f"{file.name} has no tasks. Add a row for each gold task.")
    return tuple(task for _, task in sorted(tasks.items()))


def _parse_gold_task(stage: Stage, row: dict[str, Any], available_ids: Collection[str]) -> GoldTask:
    def get_required(name: str) -> str:
        if row.get(name) is None:
            raise InputError(f"a task of stage {stage.name!r} requires a value for {name!r}")
        return clean_text(str(row[name]))

    inputs: dict[str, Any] = {name: get_required(name) for name in stage.input_labels}
    inputs[IMAGE_ID] = (row.get(IMAGE_ID) or get_required(IMAGE_ID)) if available_ids else None
    if stage.has_candidates:
        inputs[CANDIDATES] = _split_cell(row.get(CANDIDATES) or get_required(CANDIDATES))
    image_ids = (inputs[IMAGE_ID], *inputs.get(CANDIDATES, ()))
    if missing_ids := [id for id in image_ids if id and id not in available_ids]:
        raise InputError(f"image {format_examples(missing_ids)} is not available in the source")
    expected = {}
    for field in stage.all_fields:
        try:
            if values := [field.parse_value([entry], inputs) for entry in _split_cell(row.get(field.name))]:
                expected[field.name] = values
        except UnusableAnnotationError:
            options = format_examples(field.list_options(inputs), 30) or "a short text"
            raise InputError(
                f"{field.name} is {format_examples([row[field.name]])}, but must be {options}"
            ) from None
    if not expected:
        raise InputError(
            f"the correct answer is missing. Enter it under {format_examples(stage.field_names)}"
        )
    return GoldTask(stage=stage.name, inputs=inputs, expected=expected)


def _split_cell(cell: Any) -> list[str]:
    """Return the non-blank entries of `cell`, which is a list, a `|`-separated string or None."""
    entries = cell if isinstance(cell, list) else [] if cell is None else str(cell).split("|")
    return [text for entry in entries if (text := str(entry).strip())]
