"""VQA-Rephrasings (Shah et al. 2019): three paraphrases of one question per image."""

from functools import partial

import polars as pl

from vqadata.annotate.stage import FormField, Stage
from vqadata.annotate.task_engine import TaskEngine
from vqadata.annotate.workflows import rows
from vqadata.annotate.workflows.workflow import (
    REVIEWED_TEXT_SCHEMA,
    REVIEWED_TEXT_WORKER_KEYS,
    YES_NO_OPTIONS,
    AnnotationSubject,
    ResultRow,
    Workflow,
    WorkflowOutput,
    collect_accepted_texts,
    review_text,
)
from vqadata.core.dataset import Dataset
from vqadata.errors import format_count

_REPHRASING_COUNT = 3
_REJECTION_REASONS = {"meaning": "meaning changed", "grammar": "ungrammatical"}
# These columns depend on the original's wording or link it to other rows.
_NON_INHERITED_COLUMNS = (
    "original_question_id", "pair_id", "pair_ids", "pair_candidates", "rotation_of",
    "blind_score", "entailed", "question_tokens",
)  # fmt: skip

WRITE = Stage(
    name="write",
    heading="Ask the same question in other words",
    instructions=(
        "Each new question must mean the same as the original, so that it has the same answer.",
        "Use correct grammar and natural wording. Changing only capitals or punctuation does not count.",
        'Example: "What color is the bus?" can become "The bus is painted which color?"',
    ),
    input_labels={
        "question": "Original question",
        "answer": "Its answer",
        "earlier": "Already written (do not repeat these)",
        "needed": "New questions needed",
    },
    fields=tuple(
        FormField(f"rephrasing_{number}", f"New question {number}", required=number == 1)
        for number in range(1, _REPHRASING_COUNT + 1)
    ),
    has_correct_answer=False,
)
CHECK = Stage(
    name="check",
    heading="Check a reworded question",
    instructions=(
        "Someone was asked to put the original question in other words without changing its meaning.",
        "If you wrote this one yourself, skip it.",
    ),
    input_labels={"question": "Original question", "answer": "Its answer", "rephrasing": "Reworded question"},
    fields=(
        FormField("grammar", "Is the reworded question grammatical?", YES_NO_OPTIONS),
        FormField("meaning", "Does it mean the same as the original, with the same answer?", YES_NO_OPTIONS),
    ),
    worker_count=2,
)


def _list_subjects(data: Dataset) -> pl.DataFrame:
    subjects = rows.list_question_subjects(data)
    if "rephrasing_of" not in data.columns:
        return subjects
    original_ids = data.select("rephrasing_of").to_series()
    is_rephrased = original_ids.is_not_null() | subjects["id"].is_in(original_ids.implode())
    return rows.exclude_subjects(subjects, is_rephrased, "already rephrased")


def _process_subject(engine: TaskEngine, subject: AnnotationSubject) -> list[ResultRow] | None:
    review = partial(review_text, engine, subject, CHECK, "rephrasing", _REJECTION_REASONS)
    return collect_accepted_texts(
        engine,
        subject,
        WRITE,
        review,
        _REPHRASING_COUNT,
        existing_texts=[subject.question or "", subject.answer or ""],
    )


def _build_output(data: Dataset, subjects: pl.DataFrame, results: pl.DataFrame) -> WorkflowOutput:
    originals = rows.drop_unfinished_questions(data, subjects)
    new_rows = results.select(
        rows.generate_question_ids(data, results.select("subject", "text")),
        "written_by",
        "checked_by",
        rows.MODEL_STAGES_SELECTOR,
        question="text",
        rephrasing_of="subject",
        model_written=pl.col("written_by").str.starts_with("model:"),
    )
    inherited = originals.questions.drop(
        *_NON_INHERITED_COLUMNS, *new_rows.columns[1:], strict=False
    ).collect()
    new_rows = new_rows.join(
        inherited, left_on="rephrasing_of", right_on="question_id", maintain_order="left"
    )
    model_count = int(new_rows["model_written"].sum())
    summary = f"{format_count(len(new_rows), 'rephrasing')} of {format_count(len(originals), 'question')}"
    return WorkflowOutput(
        data=originals.concat(new_rows),
        statistics={"rephrasings": len(new_rows), "model_written": model_count},
        summary=[f"{summary}; {model_count:,} model-written." if model_count else f"{summary}."],
    )


WORKFLOW = Workflow(
    name="rephrasings",
    stages=(WRITE, CHECK),
    list_subjects=_list_subjects,
    process_subject=_process_subject,
    result_schema=REVIEWED_TEXT_SCHEMA,
    build_output=_build_output,
    worker_keys=REVIEWED_TEXT_WORKER_KEYS,
    one_subject_per_image=True,
    requires_images=False,
    supports_drafts=True,
)
