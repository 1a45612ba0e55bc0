"""Write tasks to files and read results from files, as spreadsheets or as Label Studio JSON."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
import polars as pl

from vqadata.annotate.annotations import Annotation, ExportedTask, extract_annotations, normalise_account
from vqadata.annotate.input_tables import read_input_table
from vqadata.annotate.label_config import build_task_data, render_label_config
from vqadata.annotate.stage import CANDIDATES, IMAGE_ID, NOT_POSSIBLE, Stage, UnusableAnnotationError
from vqadata.annotate.task_engine import AnnotationTask, TaskEngine, is_round_key, parse_stage_name
from vqadata.annotate.workflows.pairs import MAX_CANDIDATES
from vqadata.annotate.workspace import IMAGE_DIRECTORY, Workspace
from vqadata.errors import InputError, format_examples
from vqadata.formats.casting import cast_to_string
from vqadata.formats.formula_escaping import escape_formulas
from vqadata.formats.load import Location
from vqadata.progress import logger
from vqadata.sources.files import SourceFile, list_source_files
from vqadata.sources.locate import resolve_local_path
from vqadata.storage.atomic import write_directory_atomically
from vqadata.storage.json_files import write_state_json

LOCAL_FILES_URL = "/data/local-files/?d="
# In each batch directory: the number of annotations that each task will have when the batch is complete.
_EXPECTED_COUNTS_FILE = ".expected.json"
_TASK_KEY_PATTERN = re.compile(r"\w+-[0-9a-f]{20}")
_MAX_REPORTED_ERRORS = 5


def write_batch(workspace: Workspace, engine: TaskEngine) -> Path | None:
    """Write the tasks that no previous batch covers, and return the new directory, if any.

    Existing batches are never rewritten, because workers edit their spreadsheets in place.
    """
    batches = _list_batches(workspace)
    expected_counts: dict[str, int] = {}
    for batch in batches:
        expected_counts |= workspace.read_json(batch / _EXPECTED_COUNTS_FILE, dict[str, int], {})
    final_counts = {key: task.received_count + task.missing_count for key, task in engine.tasks.items()}
    worker_counts = {
        key: min(task.missing_count, final_counts[key] - expected_counts.get(key, 0))
        for key, task in engine.tasks.items()
    }
    # Any batch may go to a new worker, so each includes the gold tasks of its stages.
    stage_names = {task.stage.name for key, task in engine.tasks.items() if worker_counts[key] > 0}
    worker_counts |= {
        key: engine.rules.workers[task.stage.name]
        for key, task in engine.tasks.items()
        if task.is_gold and task.stage.name in stage_names
    }
    open_tasks = [task for key, task in sorted(engine.tasks.items()) if worker_counts[key] > 0]
    if not open_tasks:
        return None
    batch_number = int(batches[-1].name) + 1 if batches else 1
    directory = workspace.directory / "tasks" / f"{batch_number:03}"
    base_url = workspace.settings.picture_url or f"{LOCAL_FILES_URL}{Path(IMAGE_DIRECTORY).name}/"
    image_urls = {image_id: base_url + name for image_id, name in workspace.image_filenames.items()}
    with write_directory_atomically(
        directory, overwrite=False, ownership=lambda directory: None
    ) as staging_directory:
        for stage in workspace.workflow.stages:
            if tasks := [task for task in open_tasks if task.stage is stage]:
                path = staging_directory / stage.name
                records = [{"data": build_task_data(task, image_urls)} for task in tasks]
                write_state_json(path.with_suffix(".json"), records)
                path.with_suffix(".xml").write_text(render_label_config(stage, bool(image_urls)), "utf-8")
                path.with_suffix(".txt").write_text(_format_instructions(stage), "utf-8")
                sheet = _build_sheet(workspace, stage, tasks, worker_counts, batch_number)
                sheet.write_csv(path.with_suffix(".csv"), include_bom=True)
        batch_counts = {task.key: final_counts[task.key] for task in open_tasks}
        write_state_json(staging_directory / _EXPECTED_COUNTS_FILE, batch_counts)
    return directory


def read_results(
    workspace: Workspace, locations: Iterable[Location], emails: Mapping[int, str], worker: str | None
) -> Iterator[Annotation]:
    """Yield annotations from the spreadsheets in batch directories, then from the files at `locations`."""
    for batch in _list_batches(workspace):
        for file in list_source_files(batch):
            if file.path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
                yield from _read_sheet(workspace, file, None)
    for location in locations:
        files = [
            file
            for file in list_source_files(resolve_local_path(location))
            if file.is_explicit or file.path.suffix.lower() not in (".txt", ".xml")
        ]
        if not files:
            raise InputError(f"{location} contains no Label Studio export and no spreadsheet.")
        for file in files:
            if file.head.lstrip().startswith((b"[", b"{")):
                yield from extract_annotations(_read_export(workspace, file), emails, worker)
            else:
                yield from _read_sheet(workspace, file, worker)


def _list_batches(workspace: Workspace) -> list[Path]:
    return sorted(path for path in workspace.directory.absolute().glob("tasks/*") if path.name.isdecimal())


def _build_sheet(
    workspace: Workspace,
    stage: Stage,
    tasks: list[AnnotationTask],
    worker_counts: Mapping[str, int],
    batch_number: int,
) -> pl.DataFrame:
    base_url = workspace.settings.picture_url or f"../../{IMAGE_DIRECTORY}/"

    def build_row(task: AnnotationTask) -> dict[str, str | None]:
        image_ids = {"picture": task.inputs[IMAGE_ID]} if workspace.image_filenames else {}
        image_ids |= {f"picture_{number}": id for number, id in enumerate(task.inputs.get(CANDIDATES, ()), 1)}
        return {
            "task": task.key,
            "batch": str(batch_number),
            "workers_needed": str(worker_counts[task.key]),
            **{name: task.inputs[name] for name in stage.input_labels},
            **{name: base_url + workspace.image_filenames[id] for name, id in image_ids.items()},
        }

    rows = pl.DataFrame(list(map(build_row, tasks)), infer_schema_length=None).cast(pl.String)
    empty_columns = [pl.lit(None, pl.String).alias(name) for name in ("worker", *stage.field_names)]
    return rows.select(escape_formulas(pl.all()).name.keep(), *empty_columns)


def _format_instructions(stage: Stage) -> str:
    lines = [
        stage.heading,
        "",
        *stage.instructions,
        "",
        f"Columns of {stage.name}.csv to read:",
        "  picture: The picture's file, if the task has one",
        *(f"  {name}: {label}" for name, label in stage.input_labels.items()),
        "",
        "Work in a copy of your own: workers_needed says how many people must do each task.",
        "Columns to fill in. Fill in all but the optional ones, or leave the row blank to skip it.",
        "  worker: Your name",
    ]
    for field in stage.all_fields:
        options = (f"the picture's number, or {NOT_POSSIBLE}",) if field.selects_image else field.options
        lines.append(f"  {field.name}: {field.prompt}" + (f" [{' / '.join(options)}]" if options else ""))
    return "\n".join(lines) + "\n"


def _read_export(workspace: Workspace, file: SourceFile) -> list[ExportedTask]:
    try:
        tasks = msgspec.convert(file.read_json(), list[ExportedTask])
    except msgspec.ValidationError as error:
        raise InputError(
            f"{file.name} is not an export of this round's tasks: {error}. In Label Studio, export as JSON."
        ) from error
    for record_number, task in enumerate(tasks, 1):
        _validate_task_key(workspace, file, record_number, task.data.key)
    return tasks


def _read_sheet(workspace: Workspace, file: SourceFile, default_worker: str | None) -> Iterator[Annotation]:
    """Yield an annotation for each completed row of `file`, and log a warning for invalid cells."""
    stages = {stage.name: stage for stage in workspace.workflow.stages}
    response_columns = {name for stage in stages.values() for name in stage.field_names}
    columns = {"task", "batch", "worker", *response_columns}
    table = read_input_table(file, "task", columns)
    sheet = pl.DataFrame([cast_to_string(column) for column in table if column.name in columns])
    sheet = sheet.select(pl.all().str.strip_chars().replace("", None))
    # Workers often enter their name only in the first row.
    accounts = set(map(normalise_account, sheet["worker"].drop_nulls())) if "worker" in sheet else set()
    default_worker = default_worker or (accounts.pop() if len(accounts) == 1 else None)
    modified_time, row_counts, errors = file.container.stat().st_mtime, Counter[str](), []
    for record_number, row in enumerate(sheet.iter_rows(named=True), 1):
        key = row["task"] or ""
        if not _TASK_KEY_PATTERN.fullmatch(key) and not any(map(row.get, response_columns)):
            continue  # a note or a total below the table
        _validate_task_key(workspace, file, record_number, key)
        stage = stages[parse_stage_name(key)]
        if stage.fields[0].name not in row:
            raise InputError(f"{file.name} has no column {stage.fields[0].name!r}. Restore that column.")
        if not (cells := {name: row[name] for name in stage.field_names if row.get(name)}):
            continue
        if not (account := normalise_account(row.get("worker") or default_worker or "")):
            raise InputError(
                f"{file.name}, record {record_number:,}: 'worker' is empty. Enter the worker's name."
            )
        # The id includes the batch, so that saving an older spreadsheet cannot replace a later response.
        row_counts[id_prefix := f"{key}/{account}/batch {row.get('batch')}"] += 1
        yield Annotation(f"{id_prefix}/row {row_counts[id_prefix]}", key, account, modified_time, cells=cells)
        errors += [f"record {record_number:,}: {error}" for error in _find_cell_errors(stage, cells)]
    if len(errors) > _MAX_REPORTED_ERRORS:
        errors[_MAX_REPORTED_ERRORS:] = [f"and {len(errors) - _MAX_REPORTED_ERRORS:,} more"]
    if errors:
        logger.warning(
            f"{file.name} has invalid responses: {'; '.join(errors)}. Correct the file and collect again."
        )


def _find_cell_errors(stage: Stage, cells: Mapping[str, str]) -> Iterator[str]:
    is_flagged = stage.flag is not None and stage.flag.name in cells
    for field in stage.all_fields:
        if field.name in cells:
            try:
                field.parse_value([cells[field.name]], {CANDIDATES: range(MAX_CANDIDATES)})
            except UnusableAnnotationError:
                expected = (
                    f"an image number from 1 to {MAX_CANDIDATES}"
                    if field.selects_image
                    else " / ".join(map(repr, field.options)) or "a short text"
                )
                yield f"{field.name} is {format_examples([cells[field.name]])}, but must be {expected}"
        elif field.required and not is_flagged:
            yield f"{field.name} is empty"


def _validate_task_key(workspace: Workspace, file: SourceFile, record_number: int, key: str) -> None:
    if not is_round_key(key, workspace.settings):
        raise InputError(
            f"{file.name}, record {record_number:,}: {format_examples([key])} is not a task of the round in "
            f"{workspace.directory}. Pass the file's own work directory, and do not edit task keys."
        )
