"""TallyQA's complex questions (Acharya et al. 2019), which count a subset of the objects of one class."""

from collections import Counter

import polars as pl

from vqadata.annotate.stage import FormField, Stage
from vqadata.annotate.task_engine import TaskEngine
from vqadata.annotate.workflows import rows
from vqadata.annotate.workflows.workflow import (
    FLAG_FIELD,
    AnnotationSubject,
    AuthoredText,
    ResultRow,
    ReviewResult,
    Workflow,
    WorkflowOutput,
    collect_accepted_texts,
)
from vqadata.core.dataset import Dataset
from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.errors import format_count
from vqadata.text.counting import is_simple

_MAX_COUNT = 15

WRITE = Stage(
    name="write",
    heading="Write a hard counting question",
    instructions=(
        f'Start with "How many". The answer must be a clear number from 0 to {_MAX_COUNT}.',
        "Ask about only some of the things of one kind: by their colour, position or what they are doing.",
        'Good: "How many dogs are lying on the sofa?" Too easy: "How many dogs are there?"',
    ),
    input_labels={"earlier": "Rejected earlier (do not repeat these)"},
    fields=(FormField("question", "Your question", placeholder="How many ...?"),),
    flag=FormField(FLAG_FIELD, "Or, if you cannot write one", ("there is nothing to count",), required=False),
    has_correct_answer=False,
)
COUNT = Stage(
    name="count",
    heading="Answer a counting question",
    instructions=(
        "Look at the picture and choose the number.",
        "If you wrote this question yourself, skip it.",
    ),
    input_labels={"question": "Question"},
    fields=(FormField("count", "Your answer", tuple(map(str, range(_MAX_COUNT + 1)))),),
    flag=FormField(
        FLAG_FIELD, "Or, if no number fits", ("it cannot be told", f"more than {_MAX_COUNT}"), required=False
    ),
    worker_count=3,
)


def _process_subject(engine: TaskEngine, subject: AnnotationSubject) -> list[ResultRow] | None:
    def review_question(question: AuthoredText) -> ReviewResult | None:
        if not question.text.lower().startswith("how many "):
            return ReviewResult("not a how-many question")
        if question.text.partition("?")[2].strip("? "):
            return ReviewResult("text after the question")
        if is_simple(question.text):
            return ReviewResult("too simple")
        inputs = subject.build_inputs(question=question.text)
        task = engine.request_task(COUNT, (subject.id, question.text), inputs, authors=[question.author])
        if task.missing_count:
            return None
        votes = Counter(task.get_values("count")).most_common()
        (answer, vote_count), (_, second_vote_count), *_ = [*votes, ("", 0), ("", 0)]
        if vote_count == second_vote_count or not engine.has_agreement(vote_count, task):
            return ReviewResult("no agreed count")
        return ReviewResult(columns={"answer": answer, "answered_by": task.workers})

    return collect_accepted_texts(engine, subject, WRITE, review_question, target_count=1)


def _build_output(data: Dataset, subjects: pl.DataFrame, results: pl.DataFrame) -> WorkflowOutput:
    questions = results.rename({"text": "question"}).with_columns(is_simple=False, reason=pl.lit(None, TEXT))
    empty_image_count = subjects["reason"].null_count() - len(questions)
    return WorkflowOutput(
        data=rows.build_question_dataset(data, subjects, questions, metric="exact"),
        statistics={"questions": len(questions), "nothing_to_count": empty_image_count},
        summary=[
            f"{format_count(len(questions), 'complex counting question')}; "
            f"{format_count(empty_image_count, 'image')} had nothing to count."
        ],
    )


WORKFLOW = Workflow(
    name="counting",
    stages=(WRITE, COUNT),
    list_subjects=rows.list_image_subjects,
    process_subject=_process_subject,
    result_schema={"text": TEXT, "answer": TEXT, "written_by": TEXT, "answered_by": TEXT_LIST},
    build_output=_build_output,
    worker_keys={"write": "written_by", "count": "answered_by"},
)
