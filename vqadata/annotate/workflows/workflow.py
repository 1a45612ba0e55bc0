"""The `Workflow` definition, and the write-and-review loop that several workflows use."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from vqadata.annotate.annotations import MODEL_PREFIX
from vqadata.annotate.stage import IMAGE_ID, Stage
from vqadata.annotate.task_engine import TaskEngine
from vqadata.core.dataset import Dataset
from vqadata.core.schema import TEXT, TEXT_LIST

YES_NO_OPTIONS = ("yes", "no")
FLAG_FIELD = "problem"
# The result columns of `collect_accepted_texts` when it reviews with `review_text`.
REVIEWED_TEXT_SCHEMA = {"text": TEXT, "written_by": TEXT, "checked_by": TEXT_LIST}
REVIEWED_TEXT_WORKER_KEYS = {"write": "written_by", "check": "checked_by"}

type ResultRow = dict[str, Any]


class AnnotationSubject(NamedTuple):
    """The question or image that one sequence of tasks annotates."""

    id: str
    image_id: str | None
    split: str
    question: str | None = None
    answer: str | None = None
    candidates: Sequence[str] = ()
    drafts: Sequence[str] = ()
    choices: Sequence[str] = ()

    def build_inputs(self, **overrides: Any) -> dict[str, Any]:
        return {IMAGE_ID: self.image_id, "question": self.question, "answer": self.answer} | overrides


class WorkflowOutput(NamedTuple):
    data: Dataset
    statistics: dict[str, float | None]
    #: Lines to print. They are ignored until a subject is finished.
    summary: list[str]


@dataclass(frozen=True)
class Workflow:
    name: str
    stages: tuple[Stage, ...]
    #: Returns a frame with the fields of `AnnotationSubject`, and a `reason` for each ineligible subject.
    list_subjects: Callable[[Dataset], pl.DataFrame]
    #: Requests a subject's tasks. Returns its result rows, or None while any of those tasks is open.
    process_subject: Callable[[TaskEngine, AnnotationSubject], list[ResultRow] | None]
    #: The column types of the result rows.
    result_schema: dict[str, Any]
    #: Takes the source, the subjects (`reason` is null if finished), and the result rows plus `subject`.
    build_output: Callable[[Dataset, pl.DataFrame, pl.DataFrame], WorkflowOutput]
    #: By stage name, the key under which a result row has that stage's worker or list of workers.
    worker_keys: Mapping[str, str] = field(default_factory=dict)
    #: Takes the output and the work directory, and writes other files there. A rebuild does not call it.
    write_files: Callable[[Dataset, Path], None] = lambda data, directory: None
    one_subject_per_image: bool = False
    requires_images: bool = True
    supports_drafts: bool = False


class AuthoredText(NamedTuple):
    text: str
    #: A worker's pseudonym, or "model: NAME".
    author: str


class ReviewResult(NamedTuple):
    rejection_reason: str | None = None
    #: Columns to add to the result row of an accepted text.
    columns: ResultRow | None = None


def collect_accepted_texts(
    engine: TaskEngine,
    subject: AnnotationSubject,
    write_stage: Stage,
    review: Callable[[AuthoredText], ReviewResult | None],
    target_count: int,
    existing_texts: Iterable[str] = (),
) -> list[ResultRow] | None:
    """Request texts from `write_stage` until `review` accepts `target_count`. Return None while pending.

    The subject's drafts are used first. A duplicate of `existing_texts` or of a previous text is rejected
    without review. Fewer rows are returned only if the writers flag the task as impossible, or if
    models reach the `model_attempts` limit.
    """
    seen_keys = set(map(make_duplicate_key, existing_texts))
    accepted: list[ResultRow] = []
    previous_texts: list[str] = []
    pending_count = model_attempt_count = 0
    candidates = [
        AuthoredText(text, f"{MODEL_PREFIX}{engine.settings.setup.drafts_by}") for text in subject.drafts
    ]
    for attempt in count():
        for candidate in candidates:
            if not (key := make_duplicate_key(candidate.text)) or key in seen_keys:
                engine.record_text(candidate.author, "copy" if key else "no words")
                continue
            seen_keys.add(key)
            previous_texts.append(candidate.text)
            result = review(candidate)
            engine.record_text(candidate.author, result.rejection_reason if result else None)
            if result is None:
                pending_count += 1
            elif not result.rejection_reason:
                accepted.append(
                    {"text": candidate.text, "written_by": candidate.author, **(result.columns or {})}
                )
            if len(accepted) + pending_count == target_count:
                break  # the remaining candidates are reviewed only if one of these is rejected
        if pending_count:
            return None
        if len(accepted) == target_count:
            break
        if model_attempt_count == engine.rules.model_attempts:
            engine.exhausted_subjects.add(subject.id)
            break
        inputs = subject.build_inputs(
            needed=str(target_count - len(accepted)), earlier="\n".join(previous_texts) or "(none)"
        )
        if (task := engine.request_task(write_stage, (subject.id, str(attempt)), inputs)).missing_count:
            return None
        model_attempt_count += all(worker.startswith(MODEL_PREFIX) for worker in task.workers)
        candidates = [
            AuthoredText(values[form_field.name], worker)
            for worker, values in task.responses
            for form_field in write_stage.fields
            if form_field.name in values
        ]
        if not candidates:
            break
    return accepted


def review_text(
    engine: TaskEngine,
    subject: AnnotationSubject,
    stage: Stage,
    input_name: str,
    rejection_reasons: Mapping[str, str],
    candidate: AuthoredText,
) -> ReviewResult | None:
    """Request a review of `candidate`, displayed as `input_name`. Return None while that task is open.

    `rejection_reasons` maps each yes/no field of `stage` to the reason used if too few answer yes.
    """
    inputs = subject.build_inputs(**{input_name: candidate.text})
    task = engine.request_task(stage, (subject.id, candidate.text), inputs, authors=[candidate.author])
    if task.missing_count:
        return None
    for field_name, reason in rejection_reasons.items():
        if not engine.has_agreement(task.get_values(field_name).count("yes"), task):
            return ReviewResult(reason)
    return ReviewResult(columns={"checked_by": task.workers})


def make_duplicate_key(text: str) -> str:
    """Return `text` case-folded, without whitespace or punctuation."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(character for character in folded if unicodedata.category(character)[0] in "LMN")
