"""A model as one more worker. Its annotations are stored and judged like a person's."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec
from xxhash import xxh3_64_hexdigest

from vqadata.annotate.annotations import MODEL_PREFIX, Annotation, normalise_account
from vqadata.annotate.model_prompts import build_field_message, list_model_fields, parse_field_reply
from vqadata.annotate.stage import FieldValues, FormField, UnusableAnnotationError
from vqadata.annotate.sync import sync_round
from vqadata.annotate.task_engine import AnnotationTask, TaskEngine
from vqadata.annotate.workspace import IMAGE_DIRECTORY, Workspace
from vqadata.errors import VqadataError, format_count
from vqadata.formats.load import Location
from vqadata.images.metadata import remove_image_metadata
from vqadata.inference.client import fetch_replies
from vqadata.inference.endpoint import Endpoint
from vqadata.inference.messages import ChatReply, ChatRequest, MessagePart, Usage, encode_image
from vqadata.text.redaction_patterns import HOME_PREFIX

# The number of times that a task is asked while the replies are malformed.
_MAX_TRY_COUNT = 3
# For writing, which must vary, and for a repeated try.
_SAMPLING_TEMPERATURE = 0.8
_ENCODED_IMAGE_COUNT = 32


@dataclass
class _TaskForm:
    """One try at `task`, filled in one field at a time."""

    task: AnnotationTask
    try_index: int
    values: FieldValues = field(default_factory=dict)
    #: The raw reply for each field that was asked.
    replies: dict[str, str] = field(default_factory=dict)
    #: `malformed`, `refused` or `failed`.
    problem: str | None = None

    def get_next_field(self) -> FormField | None:
        flag, fields = self.task.stage.flag, list_model_fields(self.task)
        if self.problem or (flag and flag.name in self.values) or len(self.replies) == len(fields):
            return None
        return fields[len(self.replies)]

    def add_reply(self, form_field: FormField, reply: ChatReply) -> None:
        self.replies[form_field.name] = reply.text or reply.error or ""
        if reply.status in ("refused", "failed"):
            self.problem = reply.status
            return
        try:
            self.values |= parse_field_reply(self.task, form_field, reply)
        except UnusableAnnotationError:
            self.problem = "malformed" if form_field.required else None


class ModelWorker:
    """Does the open tasks of the round in `directory`, or only those of `stage_name`."""

    def __init__(self, directory: Location, endpoint: Endpoint, stage_name: str | None) -> None:
        self._workspace, self._endpoint, self._stage_name = Workspace(directory), endpoint, stage_name
        # A local model's name may be a path, and the name is published in the rows.
        self._model_name = re.sub(HOME_PREFIX, "~/", endpoint.model.strip())
        self._account = normalise_account(MODEL_PREFIX + self._model_name)
        self._usage = Usage()
        self._completed_count = self._unusable_count = 0
        self._load_image = lru_cache(_ENCODED_IMAGE_COUNT)(self._read_image)

    def complete_open_tasks(self, *, offline: bool) -> list[str]:
        """Work until no task is left for this model, and return the lines of a summary.

        The work directory is not locked during requests, so other commands can run.
        """
        annotations: list[Annotation] = []
        tried_keys: set[str] = set()
        while True:
            with Workspace.open_locked(self._workspace.directory) as workspace:
                workspace.store.append(annotations)
                is_first_pass = not tried_keys
                state = (
                    sync_round(workspace, offline=offline, publish_tasks=False)
                    if is_first_pass
                    else workspace.compute_state()
                )
                answered_keys = {
                    annotation.task
                    for annotation in workspace.store
                    if annotation.account == self._account and annotation.cells is not None
                }
            worker = state.engine.get_worker(self._account)
            if worker and worker.block_reason:
                return [
                    *self._format_summary(),
                    f"The model is blocked ({worker.block_reason}), so its work is discarded.",
                ]
            if not (tasks := self._select_tasks(state.engine, tried_keys | answered_keys)):
                return self._format_summary()
            tried_keys.update(task.key for task in tasks)
            annotations = self._annotate_tasks(tasks)

    def _select_tasks(self, engine: TaskEngine, excluded_keys: set[str]) -> list[AnnotationTask]:
        """Return the gold tasks of the stages with work for this model if any remain, or else that work."""
        tasks = [
            task
            for key, task in engine.tasks.items()
            if key not in excluded_keys and self._stage_name in (None, task.stage.name)
        ]
        open_tasks = [task for task in tasks if task.missing_count and self._account not in task.authors]
        stage_names = {task.stage.name for task in open_tasks}
        return [task for task in tasks if task.is_gold and task.stage.name in stage_names] or open_tasks

    def _annotate_tasks(self, tasks: list[AnnotationTask]) -> list[Annotation]:
        annotations = []
        for try_index in range(_MAX_TRY_COUNT):
            self._fill_forms(forms := [_TaskForm(task, try_index) for task in tasks])
            annotations += [self._build_annotation(form) for form in forms if form.problem != "failed"]
            tasks = [form.task for form in forms if form.problem == "malformed"]
            self._completed_count += sum(form.problem is None for form in forms)
        self._unusable_count += len(tasks)
        if self._usage.status_counts.keys() == {"failed"}:
            raise VqadataError(f"Every request failed. The first error: {self._usage.first_error}")
        return annotations

    def _fill_forms(self, forms: list[_TaskForm]) -> None:
        while items := [(form, form_field) for form in forms if (form_field := form.get_next_field())]:
            replies = fetch_replies(self._endpoint, items, self._build_request, self._usage)
            for (form, form_field), reply in zip(items, replies, strict=True):
                form.add_reply(form_field, reply)

    def _build_request(self, item: tuple[_TaskForm, FormField]) -> ChatRequest:
        form, form_field = item
        load_image: Callable[[str], MessagePart] | None = (
            self._load_image if self._workspace.image_filenames else None
        )
        parts = build_field_message(form.task, form_field, form.values, load_image)
        if form.task.stage.has_correct_answer and not form.try_index:
            return ChatRequest(parts)
        return ChatRequest(parts, _SAMPLING_TEMPERATURE, f"{form.task.key}/{form.try_index}")

    def _read_image(self, image_id: str) -> MessagePart:
        path = self._workspace.directory / IMAGE_DIRECTORY / self._workspace.image_filenames[image_id]
        return encode_image(remove_image_metadata(path.read_bytes()))

    def _build_annotation(self, form: _TaskForm) -> Annotation:
        # The id depends on the replies, so a repeated run stores nothing new.
        digest = xxh3_64_hexdigest(msgspec.json.encode(form.replies))
        return Annotation(
            id=f"{form.task.key}/{self._account}/{digest}",
            task=form.task.key,
            account=self._account,
            updated=time.time(),
            state="skipped" if form.problem == "refused" else "submitted",
            cells=None if form.problem else form.values,
            model=self._model_name,
            replies=form.replies,
        )

    def _format_summary(self) -> list[str]:
        if not self._usage.status_counts:
            return [
                f"{self._model_name} did no task. A worker does a task once, and never checks its own work."
            ]
        lines = [f"{self._model_name} completed {format_count(self._completed_count, 'task')}."]
        if self._unusable_count:
            lines[0] += f" Left open after {_MAX_TRY_COUNT} malformed replies: {self._unusable_count:,}."
        return lines + self._usage.format_summary()
