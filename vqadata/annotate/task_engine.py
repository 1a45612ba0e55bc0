"""The task engine: a workflow requests a task, and receives it with its valid responses.

No engine state is stored. Every command replays the workflow over the raw annotations, so a changed
rule or an edited annotation takes effect everywhere, and a crash has no state to corrupt.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from vqadata.annotate.annotations import Annotation
from vqadata.annotate.settings import GoldTask, RoundSettings
from vqadata.annotate.stage import FieldValues, Stage, TaskInputs, UnusableAnnotationError
from vqadata.text.normalise import normalise_answer

# A worker is screened after completing this many gold tasks, or all gold tasks of one stage.
_MIN_GOLD_TASKS = 3


@dataclass(slots=True)
class WorkerCounts:
    pseudonym: str
    account: str
    submitted_count: int = 0
    skipped_count: int = 0
    #: Annotations that were empty, malformed or too quick, or all of them if the worker is blocked.
    unusable_count: int = 0
    #: Texts that the worker wrote, excluding surplus texts that were never reviewed.
    text_count: int = 0
    rejected_count: int = 0
    #: Gold tasks, by stage name.
    gold_correct: Counter[str] = field(default_factory=Counter)
    gold_completed: Counter[str] = field(default_factory=Counter)
    durations: list[float] = field(default_factory=list)
    block_reason: str | None = None


class TaskResponse(NamedTuple):
    #: A pseudonym.
    worker: str
    values: FieldValues


@dataclass(slots=True)
class AnnotationTask:
    key: str
    stage: Stage
    inputs: TaskInputs
    responses: list[TaskResponse]
    #: The number of valid responses still required.
    missing_count: int
    #: The number of submissions and skips, valid or not.
    received_count: int
    is_gold: bool = False
    #: The case-folded pseudonyms of the workers whose work the task checks, and who therefore cannot do it.
    authors: Collection[str] = ()

    def get_values(self, field_name: str) -> list[str]:
        return [response.values[field_name] for response in self.responses if field_name in response.values]

    @property
    def workers(self) -> list[str]:
        return [response.worker for response in self.responses]


class TaskEngine:
    def __init__(
        self, settings: RoundSettings, stages: Iterable[Stage], annotations: Iterable[Annotation]
    ) -> None:
        self.settings, self.rules = settings, settings.rules
        self.stages = {stage.name: stage for stage in stages}
        self.tasks: dict[str, AnnotationTask] = {}
        #: By pseudonym.
        self.workers: dict[str, WorkerCounts] = {}
        #: Discarded annotations, by stage name and then by reason.
        self.discard_counts: dict[str, Counter[str]] = defaultdict(Counter)
        #: Rejected texts, by reason.
        self.rejection_counts: Counter[str] = Counter()
        #: The subjects that ended with too few texts, because of the `model_attempts` rule.
        self.exhausted_subjects: set[str] = set()
        self._workers_by_account: dict[str, WorkerCounts] = {}
        self._unmatched_annotations: dict[str, list[Annotation]] = defaultdict(list)
        for annotation in annotations:
            self._unmatched_annotations[annotation.task].append(annotation)
            if annotation.state != "draft":
                self._count_annotation(annotation)
        self._gold_tasks = [self._score_gold_task(gold_task) for gold_task in settings.setup.gold_tasks]
        self._screen_workers()

    def request_task(
        self, stage: Stage, key_parts: Iterable[str], inputs: TaskInputs, authors: Collection[str] = ()
    ) -> AnnotationTask:
        """Return the task of `stage` that `key_parts` identifies, discarding responses from `authors`."""
        key = self._make_key(stage.name, key_parts)
        if key not in self.tasks:
            required_count = self.rules.workers[stage.name]
            annotations = self._unmatched_annotations.pop(key, [])
            authors = tuple(map(str.casefold, authors))
            responses = self._select_responses(stage, inputs, annotations, required_count, authors)
            self.tasks[key] = AnnotationTask(
                key=key,
                stage=stage,
                inputs=inputs,
                responses=responses,
                missing_count=required_count - len(responses),
                received_count=sum(annotation.state != "draft" for annotation in annotations),
                authors=authors,
            )
        return self.tasks[key]

    def get_worker(self, account: str) -> WorkerCounts | None:
        return self._workers_by_account.get(account)

    def has_agreement(self, vote_count: int, task: AnnotationTask) -> bool:
        """Return whether `vote_count` exceeds the `agreement` fraction of the responses to `task`."""
        return vote_count / len(task.responses) > self.rules.agreement

    def record_text(self, author: str, rejection_reason: str | None) -> None:
        """Count one text by `author`, a worker or a model. `rejection_reason` is None unless rejected."""
        if rejection_reason:
            self.rejection_counts[rejection_reason] += 1
        if worker := self.workers.get(author):
            worker.rejected_count += rejection_reason is not None
            worker.text_count += 1

    def finalize_tasks(self) -> None:
        """Prepend the gold tasks of each active stage, and count annotations that match no task."""
        active_stages = {task.stage.name for task in self.tasks.values()}
        gold_tasks = {task.key: task for task in self._gold_tasks if task.stage.name in active_stages}
        self.tasks = gold_tasks | self.tasks
        for key, annotations in self._unmatched_annotations.items():
            self.discard_counts[parse_stage_name(key)]["task no longer needed"] += len(annotations)

    def _make_key(self, stage_name: str, key_parts: Iterable[str]) -> str:
        digest = self.settings.hash_with_salt((stage_name, *key_parts), 16)
        return f"{stage_name}-{self.settings.round_id[:4]}{digest}"

    def _count_annotation(self, annotation: Annotation) -> None:
        if (worker := self._workers_by_account.get(annotation.account)) is None:
            worker = WorkerCounts(self.settings.make_pseudonym(annotation), annotation.account)
            self._workers_by_account[worker.account] = self.workers[worker.pseudonym] = worker
        if annotation.state == "skipped":
            worker.skipped_count += 1
            return
        worker.submitted_count += 1
        if annotation.seconds is not None:
            worker.durations.append(annotation.seconds)

    def _select_responses(
        self,
        stage: Stage,
        inputs: TaskInputs,
        annotations: list[Annotation],
        max_count: int,
        authors: Collection[str] = (),
    ) -> list[TaskResponse]:
        """Return the first `max_count` valid responses, and count the other annotations as discarded."""
        responses: dict[str, FieldValues] = {}
        for annotation in annotations:
            if annotation.state == "draft" and any(
                other.account == annotation.account and other.state != "draft" for other in annotations
            ):
                continue  # superseded by a submission
            try:
                if annotation.state != "submitted":
                    raise UnusableAnnotationError(annotation.state)
                worker = self._workers_by_account[annotation.account]
                values = self._parse_annotation(stage, inputs, annotation, worker)
                if worker.pseudonym.casefold() in authors:
                    raise UnusableAnnotationError("own work")
                if worker.pseudonym in responses:
                    raise UnusableAnnotationError("second from one worker")
                if len(responses) == max_count:
                    raise UnusableAnnotationError("surplus")
                responses[worker.pseudonym] = values
            except UnusableAnnotationError as error:
                self.discard_counts[stage.name][str(error)] += 1
        return [TaskResponse(worker, values) for worker, values in responses.items()]

    def _parse_annotation(
        self, stage: Stage, inputs: TaskInputs, annotation: Annotation, worker: WorkerCounts
    ) -> FieldValues:
        try:
            if worker.block_reason:
                raise UnusableAnnotationError(worker.block_reason)
            if annotation.seconds is not None and annotation.seconds < self.rules.min_seconds:
                raise UnusableAnnotationError("too quick")
            return stage.parse_response(annotation.extract_entries(), inputs)
        except UnusableAnnotationError:
            worker.unusable_count += 1
            raise

    def _score_gold_task(self, gold_task: GoldTask) -> AnnotationTask:
        """Add the responses to `gold_task` to their workers' gold counts, and return it as a task."""
        stage, inputs = self.stages[gold_task.stage], gold_task.inputs
        key = self._make_key(stage.name, ("known", repr(inputs)))
        annotations = self._unmatched_annotations.pop(key, [])
        for pseudonym, values in self._select_responses(stage, inputs, annotations, len(annotations)):
            worker = self.workers[pseudonym]
            worker.gold_completed[stage.name] += 1
            worker.gold_correct[stage.name] += all(
                name in values and normalise_answer(values[name]) in map(normalise_answer, correct_values)
                for name, correct_values in gold_task.expected.items()
            )
        return AnnotationTask(
            key, stage, inputs, responses=[], missing_count=0, received_count=len(annotations), is_gold=True
        )

    def _screen_workers(self) -> None:
        gold_counts = Counter(task.stage.name for task in self._gold_tasks)
        for worker in self.workers.values():
            completed_count = worker.gold_completed.total()
            has_completed_stage = worker.gold_completed.items() & gold_counts.items()
            is_screened = completed_count >= _MIN_GOLD_TASKS or has_completed_stage
            if worker.pseudonym in self.rules.excluded:
                worker.block_reason = "excluded worker"
            elif is_screened and worker.gold_correct.total() / completed_count < self.rules.min_known:
                worker.block_reason = "failed known answers"


def parse_stage_name(key: str) -> str:
    return key.rpartition("-")[0]


def is_round_key(key: str, settings: RoundSettings) -> bool:
    """Return whether the task `key` was generated by the round with these `settings`."""
    stage_name, _, digest = key.rpartition("-")
    return stage_name in settings.rules.workers and digest.startswith(settings.round_id[:4])
