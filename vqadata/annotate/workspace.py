"""The work directory, which stores everything about one round.

round.json       the setup and the acceptance rules
source/          the source dataset
subjects.arrow   its questions or images, each with a `reason` if it is excluded from the round
pictures/        the images that the server may serve; pictures.json maps image ids to filenames
annotations/     the raw annotations
tasks/           batches of task files, when there is no server
server/          the database of `annotate serve`
server.json      the server that has the tasks, and the task versions last pulled from it
dataset/         the dataset built so far
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import polars as pl
from filelock import FileLock

from vqadata.annotate.annotations import AnnotationStore
from vqadata.annotate.settings import WORKSPACE_FORMAT_VERSION, RoundSettings
from vqadata.annotate.task_engine import TaskEngine
from vqadata.annotate.workflows import get_workflow
from vqadata.annotate.workflows.workflow import AnnotationSubject, ResultRow
from vqadata.core.manifest import validate_format_version
from vqadata.errors import InputError
from vqadata.formats.load import Location
from vqadata.progress import report_progress
from vqadata.storage.json_files import write_state_json

SETTINGS_FILE = "round.json"
SUBJECTS_FILE = "subjects.arrow"
IMAGE_INDEX_FILE = "pictures.json"
# Label Studio serves files only from a subdirectory of its document root.
DOCUMENT_ROOT, IMAGE_DIRECTORY = "pictures", "pictures/round"


@dataclass(frozen=True)
class RoundState:
    """The outcome of replaying the workflow over the stored annotations."""

    engine: TaskEngine
    #: The result rows of each included subject, by id, or None while the subject has open tasks.
    results: dict[str, list[ResultRow] | None]


class Workspace:
    """An existing work directory."""

    def __init__(self, directory: Location) -> None:
        self.directory = Path(directory).expanduser()
        if not (self.directory / SETTINGS_FILE).is_file():
            raise InputError(
                f"{directory} is not a work directory. Create one with `vqadata annotate start`."
            )
        validate_format_version(
            self.read_json(SETTINGS_FILE, dict[str, Any]), WORKSPACE_FORMAT_VERSION, self.directory
        )
        self.settings = self.read_json(SETTINGS_FILE, RoundSettings)
        self.workflow = get_workflow(self.settings.setup.workflow)

    @classmethod
    @contextmanager
    def open_locked(cls, directory: Location) -> Iterator[Self]:
        """Wait for an exclusive lock on `directory`, then read its settings and yield the workspace."""
        with FileLock(cls(directory).directory / ".lock"):
            yield cls(directory)

    @cached_property
    def store(self) -> AnnotationStore:
        return AnnotationStore(self.directory / "annotations")

    @cached_property
    def subjects(self) -> pl.DataFrame:
        return pl.read_ipc((self.directory / SUBJECTS_FILE).read_bytes())

    @cached_property
    def image_filenames(self) -> dict[str, str]:
        """Filenames in `IMAGE_DIRECTORY`, by image id."""
        return self.read_json(IMAGE_INDEX_FILE, dict[str, str])

    def read_json[T](self, filename: str | Path, value_type: type[T], default: T | None = None) -> T:
        """Decode `filename` as `value_type`, or return `default` if it is set and the file is missing."""
        path = self.directory / filename
        if default is not None and not path.exists():
            return default
        try:
            return msgspec.json.decode(path.read_bytes(), type=value_type)
        except msgspec.MsgspecError as error:
            raise InputError(f"{path} is corrupt: {error}. Fix it or restore it from a backup.") from error

    def update_settings(self, **changes: Any) -> None:
        if (settings := msgspec.structs.replace(self.settings, **changes)) != self.settings:
            write_state_json(self.directory / SETTINGS_FILE, settings)
            self.settings = settings

    def compute_state(self) -> RoundState:
        """Replay the workflow over the stored annotations, under the current acceptance rules."""
        engine = TaskEngine(self.settings, self.workflow.stages, self.store)
        included = self.subjects.filter(pl.col("reason").is_null()).drop("reason")
        results = {}
        with report_progress("Applying acceptance rules", len(included), " subjects") as advance:
            for row in included.iter_rows(named=True):
                results[row["id"]] = self.workflow.process_subject(engine, AnnotationSubject(**row))
                advance(1)
        engine.finalize_tasks()
        return RoundState(engine, results)
