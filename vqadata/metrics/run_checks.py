"""Checks that a prediction file holds a model's replies to this dataset's questions."""

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.predictions import PREDICTION_COLUMN_OPTION, Predictions
from vqadata.metrics.choice import convert_letters

# Releases of a benchmark differ in the wording of some questions: 6% of MathVista's, 2% of POPE's.
_MAX_REWORDED_FRACTION = 0.1
_STATUS_NOTES = {
    "truncated": "Truncated replies: {:,}, scored on the text that they have.",
    "refused": "Refused requests: {:,}, scored as blank replies.",
    "failed": "Failed requests: {:,}, scored as blank replies. Run `predict` again to retry them.",
}
_NON_CONTENT = r"<image[^>]{0,5}>|[\W_]+"


def validate_answer_column(data: Dataset, predictions: Predictions, answers: pl.Series) -> None:
    """Raise `InputError` if the column that was taken for the predictions holds the references."""
    if not predictions.may_be_references:
        return
    rows = data.select("answer").with_columns(prediction=answers.str.strip_chars())
    is_reference = pl.col("prediction") == pl.col("answer").str.strip_chars()
    if "correct_choice" in data.columns:
        is_reference |= (convert_letters(answers) == data.select("correct_choice").to_series()).fill_null(
            False
        )
    if rows.select(is_reference.all()).item():
        header = predictions.answer_header
        others = [name for name in predictions.source_rows.columns if name != header]
        raise InputError(
            f"In {predictions.name}, the column {header!r} equals the true answer in every row, so it holds "
            f"the references. The other columns are {format_examples(others, 10)}. Name the model's column "
            f"with {PREDICTION_COLUMN_OPTION} answer=HEADER."
        )


def describe_answer_column(predictions: Predictions, answers: pl.Series) -> list[str]:
    """Return notes on which column was scored, if the file has others, and on blank predictions."""
    notes, header = [], predictions.answer_header
    if predictions.other_answer_headers:
        notes.append(
            f"The predictions are the column {header!r}. To score another, such as "
            f"{format_examples(predictions.other_answer_headers)}, pass "
            f"{PREDICTION_COLUMN_OPTION} answer=HEADER."
        )
    elif predictions.source_rows.width > predictions.rows.width and header.lower() != "answer":
        notes.append(f"The predictions are the column {header!r}.")
    if blank_count := (answers == "").sum():
        notes.append(f"Blank predictions: {blank_count:,}.")
    return notes


def count_incomplete_replies(predictions: Predictions, prediction_indices: pl.Series) -> dict[str, int]:
    """Count the predictions that the `status` column of `predict` marks as truncated, refused or failed."""
    if predictions.source_rows.schema.get("status") != pl.String:
        return {}
    statuses = predictions.source_rows["status"].gather(prediction_indices)
    return {status: count for status in _STATUS_NOTES if (count := int((statuses == status).sum()))}


def describe_incomplete_replies(counts: dict[str, int]) -> list[str]:
    return [_STATUS_NOTES[status].format(count) for status, count in counts.items()]


def validate_prompts(data: Dataset, predictions: Predictions, prediction_indices: pl.Series) -> list[str]:
    """Raise `InputError` if a prompt is another row's question, or if many differ from their questions.

    Return a note if a few are only reworded.
    """
    header = predictions.headers.get("question") or predictions.headers.get("prompt")
    if header is None or predictions.source_rows.schema[header] != pl.String:
        return []
    prompts = predictions.source_rows[header].gather(prediction_indices)
    rows = data.select("question_id", "question").with_columns(prompt=prompts).drop_nulls()
    question, prompt = pl.col("question"), pl.col("prompt")
    # A prompt adds instructions to its question, and may have options between the question's lines.
    lines = rows.with_row_index().filter(~prompt.str.contains(question, literal=True))
    lines = lines.filter(~_keep_content(question).str.contains(_keep_content(prompt), literal=True))
    lines = lines.select("index", _keep_content(prompt), line=question.str.split("\n")).explode("line")
    indices = lines.filter(~prompt.str.contains(_keep_content(pl.col("line")), literal=True))["index"]
    # One prompt for all questions is a template or a system prompt.
    if indices.is_empty() or rows["prompt"].n_unique() == 1 < rows["question"].n_unique():
        return []
    questions = data.select(_keep_content(question)).to_series().implode()
    first_line = prompt.str.extract(r"^(?:<image>\s*)?([^\n]*)")
    is_other_question = _keep_content(prompt).is_in(questions) | _keep_content(first_line).is_in(questions)
    mismatches = rows[indices.unique().sort()].sort(is_other_question, descending=True, maintain_order=True)
    question_id, *texts = mismatches.row(0)
    asked, prompted = (format_examples([text]) for text in texts)
    problem = (
        f"{format_count(len(mismatches), 'prediction')} whose {header!r} differs from the question with that "
        f"id: question {question_id} is {asked}, but the prompt is {prompted}."
    )
    if (
        len(mismatches) > _MAX_REWORDED_FRACTION * len(rows)
        or mismatches.select(is_other_question.any()).item()
    ):
        raise InputError(
            f"{predictions.name} has {problem} Check that the predictions are for this dataset. If the "
            "prompts were reworded on purpose, pass --ignore-prompts."
        )
    return [f"Found {problem}"]


def _keep_content(text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().str.replace_all(_NON_CONTENT, "")
