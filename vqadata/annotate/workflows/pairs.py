"""VQA v2's complementary pairs (Goyal et al. 2017): one question, two similar images, different answers."""

from collections import Counter

import polars as pl

from vqadata.annotate.stage import IMAGE_ID, NOT_POSSIBLE, FormField, Stage
from vqadata.annotate.task_engine import TaskEngine
from vqadata.annotate.workflows import rows
from vqadata.annotate.workflows.workflow import AnnotationSubject, ResultRow, Workflow, WorkflowOutput
from vqadata.baselines.answer_index import GroupAnswerIndex
from vqadata.baselines.context import BaselineContext
from vqadata.core.dataset import Dataset
from vqadata.core.image_file import select_available_images
from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.errors import InputError, format_count
from vqadata.formats.complete import completed
from vqadata.steps._groups import compute_mean_entropy
from vqadata.text.normalise import normalised

MAX_CANDIDATES = 24

PICK = Stage(
    name="pick",
    heading="Find a picture where the answer is different",
    instructions=(
        "Choose one of the small pictures for which the question still makes sense, but has another answer.",
        'The question must fit: "What is the man holding?" needs a man who is holding something.',
        f'If there is no such picture, choose "{NOT_POSSIBLE}" at the end.',
    ),
    input_labels={"question": "Question", "answer": "Its answer for the large picture"},
    fields=(FormField("choice", "For which picture is the answer different?", selects_image=True),),
)
ANSWER = Stage(
    name="answer",
    heading="Answer a question about this picture",
    instructions=(
        'Give the short answer that most people would give, such as "yes", "2" or "red kite". No sentences.',
        "If you chose this picture for this question yourself, skip it.",
    ),
    input_labels={"question": "Question"},
    fields=(
        FormField("reply", "Your answer"),
        FormField(
            "confidence",
            "Are you confident that it is right?",
            ("yes", "maybe", "no"),
            affects_agreement=False,
        ),
    ),
    worker_count=10,
)


def _list_subjects(data: Dataset) -> pl.DataFrame:
    if "pair_candidates" not in data.columns:
        raise InputError(
            "The pairs workflow requires the column pair_candidates. "
            "Run `vqadata enrich embeddings` and then `vqadata derive pair-candidates` first."
        )
    subjects = rows.list_question_subjects(data)
    for column, reason in {"pair_id": "already paired", "choices": "multiple choice"}.items():
        if column in data.columns:
            subjects = rows.exclude_subjects(subjects, data.select(column).to_series().is_not_null(), reason)
    # A candidate from another split would cause leakage, and one that already has the question adds nothing.
    candidates = (
        data.select("split", "question", id=pl.col("question_id"), image_id=pl.col("pair_candidates"))
        .lazy()
        .explode("image_id")
        .join(
            rows.list_image_splits(data).lazy(), on=["image_id", "split"], how="semi", maintain_order="left"
        )
        .join(
            select_available_images(data.images, data.metadata.roots),
            on="image_id",
            how="semi",
            maintain_order="left",
        )
        .join(data.questions, on=["image_id", "question"], how="anti", maintain_order="left")
        .group_by("id")
        .agg(candidates=pl.col("image_id").head(MAX_CANDIDATES))
        .collect()
    )
    subjects = subjects.join(candidates, on="id", how="left", maintain_order="left")
    return rows.exclude_subjects(subjects, pl.col("candidates").is_null(), "no candidate picture at hand")


def _process_subject(engine: TaskEngine, subject: AnnotationSubject) -> list[ResultRow] | None:
    pick_task = engine.request_task(PICK, [subject.id], subject.build_inputs(candidates=subject.candidates))
    if pick_task.missing_count:
        return None
    votes = Counter(choice for choice in pick_task.get_values("choice") if choice != NOT_POSSIBLE)
    if not engine.has_agreement(votes.total(), pick_task):
        return []
    choice = min(votes, key=lambda choice: (-votes[choice], int(choice)))
    inputs = {IMAGE_ID: subject.candidates[int(choice) - 1], "question": subject.question}
    answer_task = engine.request_task(ANSWER, (subject.id, choice), inputs, authors=pick_task.workers)
    if answer_task.missing_count:
        return None
    return [
        {
            "image_id": inputs[IMAGE_ID],
            "answers": answer_task.get_values("reply"),
            "answer_confidence": answer_task.get_values("confidence"),
            "picked_by": [worker for worker, values in pick_task.responses if values["choice"] == choice],
            "answered_by": answer_task.workers,
        }
    ]


def _build_output(data: Dataset, subjects: pl.DataFrame, results: pl.DataFrame) -> WorkflowOutput:
    finished = subjects.filter(pl.col("reason").is_null()).select(subject="id")
    originals = data.select(
        "question", "question_type", "split", original_answer=pl.col("answer"), subject=pl.col("question_id")
    )
    new_rows = (
        results.with_columns(_match_source_spelling(data, results["answers"]))
        .join(originals, on="subject", maintain_order="left")
        .join(rows.list_image_splits(data), on=["image_id", "split"], maintain_order="left")
    )
    new_ids = rows.generate_question_ids(data, new_rows.select("subject", "image_id"))
    member_ids = ("subject", "question_id")
    new_rows = completed(new_rows.with_columns(new_ids), "the annotations").with_columns(
        pair_id=pl.min_horizontal(member_ids) + "+" + pl.max_horizontal(member_ids)
    )
    pair_id = pl.col("question_id").replace_strict(
        new_rows["subject"], new_rows["pair_id"], default=None, return_dtype=TEXT
    )
    paired = data.with_columns(
        pair_id=pl.coalesce(pl.selectors.by_name("pair_id", require_all=False), pair_id)
    ).concat(new_rows.drop("subject", "original_answer"))

    unchanged_count = int((normalised(new_rows["answer"]) == normalised(new_rows["original_answer"])).sum())
    entropy_before = _compute_entropy(paired, finished["subject"])
    entropy_after = _compute_entropy(paired, pl.concat([finished["subject"], new_ids]))
    statistics = {
        "pairs": len(new_rows),
        "not_possible_share": 1 - len(new_rows) / len(finished) if len(finished) else None,
        "unchanged_share": unchanged_count / len(new_rows) if len(new_rows) else None,
        "entropy_before": entropy_before,
        "entropy_after": entropy_after,
        "entropy_gain": entropy_after / entropy_before - 1 if entropy_before else None,
    }
    summary = [
        f"{format_count(len(new_rows), 'pair')}. "
        f"Not possible: {statistics['not_possible_share'] or 0:.1%} of the finished questions."
    ]
    if len(new_rows):
        gain = f" ({statistics['entropy_gain']:+.1%})" if entropy_before else ""
        summary += [
            f"The answer did not change in {statistics['unchanged_share']:.1%} of the pairs.",
            f"Answer entropy within question types: {entropy_before:.2f} -> {entropy_after:.2f} bits{gain}.",
        ]
    return WorkflowOutput(data=paired, statistics=statistics, summary=summary)


def _match_source_spelling(data: Dataset, answers: pl.Series) -> pl.Series:
    """Replace each of `answers` with its equivalent in `data`, or lowercase it if there is none.

    This matters because VQA accuracy can be case-sensitive.
    """
    source = BaselineContext(data)
    source_answers = dict(
        zip(source.answer_index.answers, source.get_raw_answers(source.labelled), strict=True)
    )
    raw_answers = answers.explode().drop_nulls().unique()
    replacements = [
        source_answers.get(normalised_answer) or raw_answer.lower().removesuffix(".")
        for raw_answer, normalised_answer in zip(raw_answers, normalised(raw_answers), strict=True)
    ]
    return answers.list.eval(pl.element().replace(raw_answers, pl.Series(replacements, dtype=TEXT)))


def _compute_entropy(data: Dataset, question_ids: pl.Series) -> float:
    """Return the mean answer entropy within question types, in bits, over the rows with `question_ids`."""
    if not len(question_ids):
        return 0.0
    index = GroupAnswerIndex.from_dataset(data.where(pl.col("question_id").is_in(question_ids.implode())))
    return compute_mean_entropy(index, index.count_rows())


WORKFLOW = Workflow(
    name="pairs",
    stages=(PICK, ANSWER),
    list_subjects=_list_subjects,
    process_subject=_process_subject,
    result_schema={
        "image_id": TEXT,
        "answers": TEXT_LIST,
        "answer_confidence": TEXT_LIST,
        "picked_by": TEXT_LIST,
        "answered_by": TEXT_LIST,
    },
    build_output=_build_output,
    worker_keys={"pick": "picked_by", "answer": "answered_by"},
)
