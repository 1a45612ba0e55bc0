"""Label review: workers check suspected rows, and their verdicts become a corrections file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from string import ascii_uppercase

import numpy as np
import polars as pl

from vqadata.annotate.annotations import MODEL_PREFIX
from vqadata.annotate.stage import FormField, Stage, clean_text
from vqadata.annotate.task_engine import AnnotationTask, TaskEngine
from vqadata.annotate.workflows import rows
from vqadata.annotate.workflows.workflow import (
    FLAG_FIELD,
    YES_NO_OPTIONS,
    AnnotationSubject,
    ResultRow,
    Workflow,
    WorkflowOutput,
)
from vqadata.core.dataset import Dataset
from vqadata.core.schema import IS_LABELLED, TEXT, TEXT_LIST
from vqadata.formats.corrections import write_corrections
from vqadata.progress import logger
from vqadata.text.normalise import normalise_answer

CORRECTIONS_FILE = "corrections.csv"
CONFIRMED, CORRECTED, UNDECIDED = "confirmed", "corrected", "undecided"
UNANSWERABLE, NO_AGREED_ANSWER = "unanswerable", "no agreed answer"

_OUTCOMES = (CONFIRMED, CORRECTED, UNANSWERABLE, NO_AGREED_ANSWER, UNDECIDED)
_RESULT_SCHEMA: dict[str, pl.DataType] = {
    "review_outcome": TEXT,
    "reviewed_answer": TEXT,
    "review_checked_by": TEXT_LIST,
    "review_answered_by": TEXT_LIST,
}
_FLAG = FormField(
    FLAG_FIELD,
    "Or, if the question is the problem",
    ("it cannot be answered from the picture",),
    required=False,
)

CHECK = Stage(
    name="check",
    heading="Check an answer",
    instructions=(
        "Look at the picture and decide whether the answer is correct.",
        "Accept it even if you would have used other words.",
    ),
    input_labels={"question": "Question", "answer": "Answer"},
    fields=(FormField("correct", "Is this answer correct?", YES_NO_OPTIONS),),
    flag=_FLAG,
    worker_count=3,
)
ANSWER = Stage(
    name="answer",
    heading="Answer a question",
    instructions=("Give a short answer, not a sentence. If there are options, give the letter of one.",),
    input_labels={"question": "Question"},
    fields=(FormField("reply", "Your answer"),),
    flag=_FLAG,
    worker_count=3,
)


def _list_subjects(data: Dataset) -> pl.DataFrame:
    subjects = rows.list_question_subjects(data)
    if "choices" in data.columns:
        subjects = subjects.hstack(data.select(pl.col("choices").fill_null([])))
    return rows.exclude_subjects(subjects, ~_mask_suspected_rows(data), "not suspected")


def _mask_suspected_rows(data: Dataset) -> pl.Series:
    """Return whether each row contradicts another, has low agreement, or is a likely label error."""
    from vqadata.bias.audit_context import AuditContext
    from vqadata.bias.defects import find_low_agreement_rows
    from vqadata.bias.duplicate_rows import find_duplicate_rows

    is_suspected = np.zeros(len(data), np.bool_)
    is_suspected[find_duplicate_rows(data).filter("is_contradicting")["row"].to_numpy()] = True
    if len(labelled_rows := data.select(IS_LABELLED).to_series().arg_true().to_numpy()):
        context = AuditContext(data.where(IS_LABELLED), metric="exact")
        is_suspected[labelled_rows[find_low_agreement_rows(context)]] = True
    if "likely_label_error" in data.columns:
        is_marked = pl.col("likely_label_error").cast(pl.String) == "true"
        is_suspected[data.select(pl.arg_where(is_marked)).to_series().to_numpy()] = True
    return pl.Series(is_suspected)


def _process_subject(engine: TaskEngine, subject: AnnotationSubject) -> list[ResultRow] | None:
    options = [
        f"({letter}) {option}" for letter, option in zip(ascii_uppercase, subject.choices, strict=False)
    ]
    inputs = subject.build_inputs(question="\n".join([subject.question or "", *options]))
    if (check := engine.request_task(CHECK, [subject.id], inputs)).missing_count:
        return None
    result: ResultRow = {"review_checked_by": check.workers, "review_answered_by": []}
    verdict = _find_majority(engine, check, [*check.get_values("correct"), *check.get_values(FLAG_FIELD)])
    if verdict != "no":
        outcome = {"yes": CONFIRMED, None: UNDECIDED}.get(verdict, UNANSWERABLE)
        return [result | {"review_outcome": outcome}]
    if (task := engine.request_task(ANSWER, [subject.id], inputs | {"answer": None})).missing_count:
        return None
    return [result | {"review_answered_by": task.workers} | _judge_answers(engine, task, subject)]


def _judge_answers(engine: TaskEngine, task: AnnotationTask, subject: AnnotationSubject) -> ResultRow:
    replies = task.get_values("reply")
    if subject.choices:
        keys = replies = [option for reply in replies if (option := _find_option(reply, subject.choices))]
        current_key = subject.answer or ""
    else:
        keys, current_key = list(map(_make_vote_key, replies)), _make_vote_key(subject.answer or "")
    flag_key = f"\0{FLAG_FIELD}"  # no reply has a control character
    key = _find_majority(engine, task, [*keys, *[flag_key] * len(task.get_values(FLAG_FIELD))])
    if outcome := {None: NO_AGREED_ANSWER, flag_key: UNANSWERABLE, current_key: CONFIRMED}.get(key):
        return {"review_outcome": outcome}
    spellings = [reply for reply, reply_key in zip(replies, keys, strict=True) if reply_key == key]
    spellings.sort(key=lambda text: (len(text), text.swapcase()))  # a tie prefers short, then lower case
    return {"review_outcome": CORRECTED, "reviewed_answer": mode(spellings)}


def _make_vote_key(text: str) -> str:
    return normalise_answer(text) or text.lower()  # normalisation empties the answer "A"


def _find_option(reply: str, choices: Sequence[str]) -> str | None:
    """Return the option that `reply` names: by its letter, as instructed, or else by its text."""
    by_name = {clean_text(option).lower(): option for option in choices if option}
    for letter, option in zip(ascii_uppercase.lower(), choices, strict=False):
        names = [letter, f"({letter})", f"({letter}) {clean_text(option or '').lower()}"]
        by_name |= dict.fromkeys(names, option)
    return by_name.get(reply.lower()) or by_name.get(reply.lower().rstrip(".)"))


def _find_majority(engine: TaskEngine, task: AnnotationTask, votes: list[str]) -> str | None:
    """Return the most frequent of `votes`, or None if it is tied or lacks the required agreement."""
    (vote, vote_count), (_, second_count), *_ = [*Counter(votes).most_common(), ("", 0), ("", 0)]
    return vote if vote_count > second_count and engine.has_agreement(vote_count, task) else None


def _build_output(data: Dataset, subjects: pl.DataFrame, results: pl.DataFrame) -> WorkflowOutput:
    counts = Counter(results["review_outcome"])
    unreviewed = data.with_columns(
        *(pl.lit(None, dtype).alias(name) for name, dtype in _RESULT_SCHEMA.items())
    )
    return WorkflowOutput(
        data=unreviewed.join(results.rename({"subject": "question_id"})),
        statistics={outcome: counts[outcome] for outcome in _OUTCOMES},
        summary=[f"Reviewed: {', '.join(f'{name} {counts[name]:,}' for name in _OUTCOMES if counts[name])}."],
    )


def _write_corrections_file(data: Dataset, directory: Path) -> None:
    outcome = pl.col("review_outcome")
    workers = pl.concat_list("review_checked_by", "review_answered_by")
    models = workers.list.filter(pl.element().str.starts_with(MODEL_PREFIX)).list.unique().list.sort()
    corrections = data.questions.filter(outcome.is_in([CORRECTED, UNANSWERABLE, NO_AGREED_ANSWER])).select(
        "question_id",
        answer="reviewed_answer",
        drop=outcome != CORRECTED,
        reason=pl.concat_list("review: " + outcome, models).list.join("; "),
        old_answer="answer",
        old_question="question",
    )
    write_corrections(corrections.collect(), path := directory / CORRECTIONS_FILE)
    logger.info(f"Wrote the corrections to {path}. Apply a copy with `vqadata clean corrections`.")


WORKFLOW = Workflow(
    name="review",
    stages=(CHECK, ANSWER),
    list_subjects=_list_subjects,
    process_subject=_process_subject,
    result_schema=_RESULT_SCHEMA,
    build_output=_build_output,
    worker_keys={"check": "review_checked_by", "answer": "review_answered_by"},
    write_files=_write_corrections_file,
)
