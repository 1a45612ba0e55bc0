"""Raw annotations, and their append-only store in the work directory."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from vqadata.annotate.stage import MALFORMED, UnusableAnnotationError, clean_text
from vqadata.errors import InputError
from vqadata.storage.atomic import write_state_file

#: Precedes a model's name wherever a person would have a pseudonym.
MODEL_PREFIX = "model: "
_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)


class Annotation(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One line of annotations/*.jsonl."""

    id: str
    #: The task's key.
    task: str
    account: str
    #: A Unix timestamp.
    updated: float
    state: Literal["submitted", "skipped", "draft"] = "submitted"
    seconds: float | None = None
    #: Label Studio's `result`, unmodified.
    result: Any = None
    #: The values of a spreadsheet row or of a model's replies, by field name.
    cells: dict[str, str] | None = None
    #: The name of the model that made the annotation.
    model: str | None = None
    #: The model's replies, unmodified, by field name. `cells` is None if one of them is unusable.
    replies: dict[str, str] | None = None

    def extract_entries(self) -> dict[str, list[Any]]:
        """Return the raw values entered in each form field, by field name."""
        if self.cells is not None:
            return {name: [text] for name, text in self.cells.items()}
        if self.model is not None:
            raise UnusableAnnotationError(MALFORMED)
        entries: dict[str, list[Any]] = {}
        try:
            for item in self.result or ():
                value = item["value"]["choices" if "choices" in item["value"] else "text"]
                entries.setdefault(item["from_name"], []).extend(
                    value if isinstance(value, list) else [value]
                )
        except (TypeError, KeyError) as error:
            raise UnusableAnnotationError(MALFORMED) from error
        return entries


class _ExportedUser(msgspec.Struct):
    id: int | None = None
    email: str | None = None


class _ExportedAnnotation(msgspec.Struct):
    id: int | None = None
    unique_id: str | None = None
    completed_by: int | _ExportedUser | None = None
    user: str | int | None = None
    was_cancelled: bool = False
    lead_time: float | None = None
    updated_at: datetime = _UNIX_EPOCH
    result: Any = None
    #: For a draft: the id of the annotation that it edits.
    annotation: int | None = None


class _ExportedTaskData(msgspec.Struct):
    key: str


class ExportedTask(msgspec.Struct):
    """A task in Label Studio's JSON export."""

    data: _ExportedTaskData
    annotations: list[_ExportedAnnotation] = []
    drafts: list[_ExportedAnnotation | int] = []


def extract_annotations(
    tasks: Iterable[ExportedTask], emails: Mapping[int, str], worker: str | None = None
) -> Iterator[Annotation]:
    """Yield the annotations and drafts of `tasks`. If `worker` is set, attribute all to that account."""

    def resolve_account(user: int | str | _ExportedUser | None) -> str:
        if isinstance(user, _ExportedUser):
            user = user.email or user.id
        name = user if isinstance(user, str) else emails.get(user or 0, f"user {user}")
        return normalise_account(worker or name)

    for task in tasks:
        key = task.data.key
        for exported in sorted(task.annotations, key=lambda exported: exported.id or 0):
            account = resolve_account(exported.completed_by)
            yield Annotation(
                id=exported.unique_id or f"{key}/{account}/{exported.id}",
                task=key,
                account=account,
                updated=exported.updated_at.timestamp(),
                state="skipped" if exported.was_cancelled else "submitted",
                seconds=exported.lead_time,
                result=exported.result,
            )
        for draft in task.drafts:
            draft = _ExportedAnnotation(draft) if isinstance(draft, int) else draft
            if draft.annotation is None:
                yield Annotation(
                    id=f"{key}/draft/{draft.id}",
                    task=key,
                    account=resolve_account(draft.user),
                    updated=draft.updated_at.timestamp(),
                    state="draft",
                    result=draft.result,
                )


def normalise_account(name: str) -> str:
    return clean_text(name).casefold()


class AnnotationStore:
    """The latest version of every annotation in `directory`, in order of first arrival."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._latest: dict[str, Annotation] = {}
        paths = sorted(directory.glob("[0-9]*.jsonl"))
        self._last_file_number = int(paths[-1].stem) if paths else 0
        for path in paths:
            try:
                annotations = msgspec.json.Decoder(Annotation).decode_lines(path.read_bytes())
            except msgspec.MsgspecError as error:
                raise InputError(f"{path} is corrupt: {error}. Restore it from a backup.") from error
            self._latest.update((annotation.id, annotation) for annotation in annotations)

    def __iter__(self) -> Iterator[Annotation]:
        return iter(self._latest.values())

    def append(self, annotations: Iterable[Annotation]) -> None:
        """Write the new and edited `annotations` to a new file. An older version never replaces a newer."""
        changed: dict[str, Annotation] = {}
        for annotation in annotations:
            previous = changed.get(annotation.id) or self._latest.get(annotation.id)
            if previous is None or (
                annotation.updated >= previous.updated
                and annotation != msgspec.structs.replace(previous, updated=annotation.updated)
            ):
                changed[annotation.id] = annotation
        if changed:
            with write_state_file(self._directory / f"{self._last_file_number + 1:06}.jsonl") as path:
                path.write_bytes(msgspec.json.Encoder().encode_lines(changed.values()))
            self._last_file_number += 1
            self._latest.update(changed)
