"""VQA-X (Park et al. 2018): textual explanations of answers, one in train and three in other splits."""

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

WRITE = Stage(
    name="write",
    heading="Explain why the answer is right",
    instructions=(
        "Finish the sentence with what you see in the picture. Do not just repeat the question or answer.",
        'Example: "What sport is this?" The answer is "baseball" because "the player is holding a bat".',
    ),
    input_labels={
        "question": "Question",
        "answer": "Answer",
        "earlier": "Already written (do not repeat these)",
    },
    fields=(FormField("explanation", "This is the answer because ..."),),
    has_correct_answer=False,
)
CHECK = Stage(
    name="check",
    heading="Check an explanation",
    instructions=(
        "A good explanation points to something that is really in the picture, and that supports the answer.",
        "If you wrote this one yourself, skip it.",
    ),
    input_labels={
        "question": "Question",
        "answer": "Answer",
        "explanation": "This is the answer because ...",
    },
    fields=(FormField("explains", "Is this a good explanation?", YES_NO_OPTIONS),),
)


def _list_subjects(data: Dataset) -> pl.DataFrame:
    subjects = rows.list_question_subjects(data)
    if "explanations" not in data.columns:
        return subjects
    has_explanations = data.select(pl.col("explanations").list.len() > 0).to_series()
    return rows.exclude_subjects(subjects, has_explanations, "already explained")


def _process_subject(engine: TaskEngine, subject: AnnotationSubject) -> list[ResultRow] | None:
    review = partial(review_text, engine, subject, CHECK, "explanation", {"explains": "does not explain"})
    return collect_accepted_texts(
        engine,
        subject,
        WRITE,
        review,
        target_count=1 if subject.split == "train" else 3,
        existing_texts=[subject.question or "", subject.answer or ""],
    )


def _build_output(data: Dataset, subjects: pl.DataFrame, results: pl.DataFrame) -> WorkflowOutput:
    questions = results.group_by(question_id="subject").agg(
        rows.MODEL_STAGES_SELECTOR.explode().drop_nulls(), explanations="text", explained_by="written_by"
    )
    return WorkflowOutput(
        data=rows.drop_unfinished_questions(data, subjects).join(questions),
        statistics={"explanations": len(results)},
        summary=[
            f"{format_count(len(results), 'explanation')} for {format_count(len(questions), 'question')}."
        ],
    )


WORKFLOW = Workflow(
    name="explanations",
    stages=(WRITE, CHECK),
    list_subjects=_list_subjects,
    process_subject=_process_subject,
    result_schema=REVIEWED_TEXT_SCHEMA,
    build_output=_build_output,
    worker_keys=REVIEWED_TEXT_WORKER_KEYS,
    supports_drafts=True,
)
