"""TextVQA (Singh et al. 2019): questions that require reading text in the image."""

from statistics import mode

import polars as pl

from vqadata.annotate.stage import FormField, Stage
from vqadata.annotate.task_engine import TaskEngine, TaskResponse
from vqadata.annotate.workflows import rows
from vqadata.annotate.workflows.workflow import (
    FLAG_FIELD,
    YES_NO_OPTIONS,
    AnnotationSubject,
    AuthoredText,
    ResultRow,
    Workflow,
    WorkflowOutput,
    make_duplicate_key,
)
from vqadata.core.dataset import Dataset
from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.errors import format_count
from vqadata.text.normalise import normalise_answer

_BLANK_VALUES = ("", "-", "n/a", "na", "none")

SCREEN = Stage(
    name="screen",
    heading="Is there text in this picture?",
    instructions=(
        "Look for words or numbers that you can read: on signs, labels, screens, clothes and so on.",
    ),
    input_labels={},
    fields=(FormField("has_text", "Can you read any text in the picture?", YES_NO_OPTIONS),),
)
WRITE = Stage(
    name="write",
    heading="Ask about the text in this picture",
    instructions=(
        "Write a question that cannot be answered without reading text in the picture, and give its answer.",
        "If you can, write a second one. It must have a different answer.",
        'Example: "What is the name of the shop on the left?"',
    ),
    input_labels={},
    fields=(
        FormField("question_1", "First question"),
        FormField("answer_1", "Its answer"),
        FormField("question_2", "Second question (optional)", required=False),
        FormField("answer_2", "Its answer (needed with a second question)", required=False),
    ),
    has_correct_answer=False,
)
ANSWER = Stage(
    name="answer",
    heading="Answer by reading the picture",
    instructions=(
        "Give a short answer, not a sentence. Copy text exactly as it is spelled in the picture.",
        "If you wrote this question yourself, skip it.",
    ),
    input_labels={"question": "Question"},
    fields=(FormField("reply", "Your answer"),),
    flag=FormField(
        FLAG_FIELD,
        "Or, if something is wrong",
        (
            "the picture has no text",
            "this is not a question",
            "no reading is needed",
            "it cannot be answered",
        ),
        required=False,
    ),
    worker_count=10,
)


def _process_subject(engine: TaskEngine, subject: AnnotationSubject) -> list[ResultRow] | None:
    if (screen_task := engine.request_task(SCREEN, [subject.id], subject.build_inputs())).missing_count:
        return None
    if not engine.has_agreement(screen_task.get_values("has_text").count("yes"), screen_task):
        return []
    if (write_task := engine.request_task(WRITE, [subject.id], subject.build_inputs())).missing_count:
        return None
    questions = _select_questions(engine, write_task.responses)
    results = [_collect_answers(engine, subject, question) for question in questions]
    return None if None in results else [row | {"screened_by": screen_task.workers} for row in results if row]


def _select_questions(engine: TaskEngine, responses: list[TaskResponse]) -> list[AuthoredText]:
    """Return the complete questions with distinct texts and answers, and record the others as rejected."""
    questions: dict[str, AuthoredText] = {}
    answers: set[str] = set()
    for worker, values in responses:
        for number in "12":
            if (question := values.get(f"question_{number}", "")).lower() in _BLANK_VALUES:
                continue
            key, answer = make_duplicate_key(question), normalise_answer(values.get(f"answer_{number}", ""))
            if not answer or not key:
                engine.record_text(worker, "incomplete")
            elif key in questions:
                engine.record_text(worker, "copy")
            elif answer in answers:
                engine.record_text(worker, "same answer as another question")
            else:
                questions[key] = AuthoredText(question, worker)
                answers.add(answer)
    return list(questions.values())


def _collect_answers(
    engine: TaskEngine, subject: AnnotationSubject, question: AuthoredText
) -> ResultRow | None:
    """Request answers to `question`, and return its result row, or None while that task is open."""
    inputs = subject.build_inputs(question=question.text)
    task = engine.request_task(ANSWER, (subject.id, question.text), inputs, authors=[question.author])
    if task.missing_count:
        engine.record_text(question.author, None)
        return None
    answers, flags = task.get_values("reply"), sorted(task.get_values(FLAG_FIELD))
    is_dropped = not answers or len(answers) / len(task.responses) < engine.rules.agreement
    reason = f"flagged: {mode(flags)}" if is_dropped else None
    engine.record_text(question.author, reason)
    return {
        "question": question.text,
        "answers": [answer.lower() for answer in answers],  # TextVQA's answers are lowercase
        "flags": flags,
        "written_by": question.author,
        "answered_by": [worker for worker, values in task.responses if "reply" in values],
        "reviewed_by": task.workers,
        "reason": reason,
    }


def _build_output(data: Dataset, subjects: pl.DataFrame, results: pl.DataFrame) -> WorkflowOutput:
    output = rows.build_question_dataset(data, subjects, results, metric="evalai")
    no_text_count = subjects["reason"].null_count() - results["subject"].n_unique()
    flagged_count = len(results) - len(output)
    return WorkflowOutput(
        data=output,
        statistics={"questions": len(output), "flagged": flagged_count, "without_text": no_text_count},
        summary=[
            f"{format_count(len(output), 'question')} kept and {flagged_count:,} flagged; "
            f"{format_count(no_text_count, 'image')} had no text."
        ],
    )


WORKFLOW = Workflow(
    name="text-questions",
    stages=(SCREEN, WRITE, ANSWER),
    list_subjects=rows.list_image_subjects,
    process_subject=_process_subject,
    result_schema={
        "question": TEXT,
        "answers": TEXT_LIST,
        "flags": TEXT_LIST,
        "written_by": TEXT,
        "answered_by": TEXT_LIST,
        "reason": TEXT,
    },
    build_output=_build_output,
    worker_keys={"screen": "screened_by", "write": "written_by", "answer": "reviewed_by"},
)
