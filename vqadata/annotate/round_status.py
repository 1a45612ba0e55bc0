"""A round's status: progress and agreement per stage, and statistics per worker."""

from collections import Counter
from functools import lru_cache
from statistics import median

import msgspec

from vqadata.annotate.stage import Stage
from vqadata.annotate.task_engine import AnnotationTask, TaskEngine, WorkerCounts
from vqadata.annotate.workspace import RoundState
from vqadata.text.normalise import normalise_answer
from vqadata.text.tables import format_text_table

_normalise_cached = lru_cache(maxsize=2**16)(normalise_answer)
_STAGE_HEADERS = ["stage", "workers", "tasks done", "responses", "still needed", "agreement"]
_WORKER_HEADERS = [
    "worker",
    "account",
    "submitted",
    "skipped",
    "unusable",
    "rejected",
    "gold",
    "median",
    "total",
]


class StageStatus(msgspec.Struct, frozen=True):
    """The progress of one stage. Gold tasks are not counted."""

    name: str
    #: The number of workers per task.
    workers: int
    tasks: int
    done: int
    #: The number of valid responses.
    used: int
    #: The number of responses that the open tasks still require.
    needed: int
    #: The fraction of pairs of responses to one task that are equal.
    agreement: float | None
    #: Discarded annotations, by reason.
    left_out: dict[str, int]


class WorkerStatus(msgspec.Struct, frozen=True):
    """The statistics of one worker."""

    pseudonym: str
    account: str
    submitted: int
    skipped: int
    #: Annotations that were empty, malformed or too quick, or all of them if the worker is blocked.
    unusable: int
    #: The fraction of the worker's texts that were rejected.
    rejection_rate: float | None
    #: Gold tasks answered correctly.
    known_right: int
    #: Gold tasks completed.
    known_done: int
    median_seconds: float | None
    total_seconds: float
    #: The reason that the worker is blocked, if any.
    barred: str | None


class Status(msgspec.Struct, frozen=True):
    """The progress of a round. `str()` formats it as tables."""

    workflow: str
    #: The number of questions or images in the round.
    subjects: int
    #: The number of subjects that have no open task.
    finished: int
    stages: list[StageStatus]
    #: Rejected texts, by reason.
    rejected: dict[str, int]
    workers: list[WorkerStatus]
    #: The number of finished subjects that have too few texts, because of the `model_attempts` rule.
    exhausted: int

    @property
    def is_finished(self) -> bool:
        """Whether no subject has an open task."""
        return self.finished == self.subjects

    def format_summary(self) -> list[str]:
        """Return the lines of the stage table and the discard counts. They contain no account names."""
        lines = [
            f"{self.workflow}: {self.finished:,} of {self.subjects:,} finished.",
            *format_text_table([_STAGE_HEADERS, *map(_format_stage_row, self.stages)]),
            *(
                f"Discarded in {stage.name}: {_format_reason_counts(stage.left_out)}."
                for stage in self.stages
                if stage.left_out
            ),
        ]
        if self.exhausted:
            lines.append(
                f"Finished with too few texts, at the limit of --model-attempts: {self.exhausted:,}."
            )
        return [*lines, f"Rejected: {_format_reason_counts(self.rejected)}."] if self.rejected else lines

    def __str__(self) -> str:
        lines = self.format_summary()
        if self.workers:
            lines += [
                "",
                *format_text_table(
                    [_WORKER_HEADERS, *map(_format_worker_row, self.workers)], text_column_count=2
                ),
            ]
        lines += [
            f"Blocked: {worker.pseudonym} ({worker.barred})." for worker in self.workers if worker.barred
        ]
        return "\n".join(lines)


def summarise_round(state: RoundState) -> Status:
    engine = state.engine
    return Status(
        workflow=engine.settings.setup.workflow,
        subjects=len(state.results),
        finished=sum(rows is not None for rows in state.results.values()),
        stages=[_summarise_stage(engine, stage) for stage in engine.stages.values()],
        rejected=dict(sorted(engine.rejection_counts.items())),
        workers=sorted(map(_summarise_worker, engine.workers.values()), key=lambda worker: worker.account),
        exhausted=len(engine.exhausted_subjects),
    )


def _summarise_stage(engine: TaskEngine, stage: Stage) -> StageStatus:
    tasks = [task for task in engine.tasks.values() if task.stage is stage and not task.is_gold]
    return StageStatus(
        name=stage.name,
        workers=engine.rules.workers[stage.name],
        tasks=len(tasks),
        done=sum(not task.missing_count for task in tasks),
        used=sum(len(task.responses) for task in tasks),
        needed=sum(task.missing_count for task in tasks),
        agreement=_compute_agreement(stage, tasks) if stage.has_correct_answer else None,
        left_out=dict(sorted(engine.discard_counts[stage.name].items())),
    )


def _compute_agreement(stage: Stage, tasks: list[AnnotationTask]) -> float | None:
    field_names = [field.name for field in stage.all_fields if field.affects_agreement]
    equal_pair_count = pair_count = 0
    for task in tasks:
        if len(task.responses) > 1:
            response_counts = Counter(
                tuple(_normalise_cached(response.values.get(name, "")) for name in field_names)
                for response in task.responses
            )
            equal_pair_count += sum(count * (count - 1) for count in response_counts.values())
            pair_count += len(task.responses) * (len(task.responses) - 1)
    return equal_pair_count / pair_count if pair_count else None


def _summarise_worker(worker: WorkerCounts) -> WorkerStatus:
    return WorkerStatus(
        pseudonym=worker.pseudonym,
        account=worker.account,
        submitted=worker.submitted_count,
        skipped=worker.skipped_count,
        unusable=worker.unusable_count,
        rejection_rate=worker.rejected_count / worker.text_count if worker.text_count else None,
        known_right=worker.gold_correct.total(),
        known_done=worker.gold_completed.total(),
        median_seconds=median(worker.durations) if worker.durations else None,
        total_seconds=sum(worker.durations),
        barred=worker.block_reason,
    )


def _format_stage_row(stage: StageStatus) -> list[str]:
    return [
        stage.name,
        str(stage.workers),
        f"{stage.done:,}/{stage.tasks:,}",
        f"{stage.used:,}",
        f"{stage.needed:,}",
        _format_fraction(stage.agreement),
    ]


def _format_worker_row(worker: WorkerStatus) -> list[str]:
    return [
        worker.pseudonym,
        worker.account,
        f"{worker.submitted:,}",
        f"{worker.skipped:,}",
        f"{worker.unusable:,}",
        _format_fraction(worker.rejection_rate),
        f"{worker.known_right}/{worker.known_done}" if worker.known_done else "-",
        "-" if worker.median_seconds is None else f"{worker.median_seconds:.1f} s",
        f"{worker.total_seconds / 60:,.0f} min" if worker.total_seconds else "-",
    ]


def _format_fraction(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.0%}"


def _format_reason_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{reason} {count:,}" for reason, count in counts.items())
