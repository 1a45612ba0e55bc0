from pathlib import Path
from string import ascii_lowercase

import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.indexing import find_choice_index, scatter_values
from vqadata.core.label_sync import LABEL_COLUMNS, sync_labels
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.base import prefix_errors
from vqadata.formats.corrections import EDITABLE_COLUMNS, read_corrections
from vqadata.steps.step import step
from vqadata.text.languages import get_lexicon
from vqadata.text.question_types import (
    OTHER_QUESTION_TYPE,
    infer_answer_types,
    match_question_types,
    refine_answer_types,
)

_DEFAULT_REASON = "dropped by a correction"
#: The columns of a correction that also apply to a row's variants, by the variant's reference column.
_INHERITED_COLUMNS = {"rephrasing_of": ("answer",), "rotation_of": ("answer", "question")}
_LETTER_INDICES = {letter: index for index, letter in enumerate(ascii_lowercase)}


class CorrectionsResults(Results, frozen=True):
    answers: int
    questions: int
    dropped: int
    #: The records that change nothing, such as those that were applied before.
    unchanged: int
    #: The rephrasings and rotations that followed their original. The first three counts include them.
    variants: int

    def summary(self) -> list[str]:
        answers, questions = format_count(self.answers, "answer"), format_count(self.questions, "question")
        lines = [f"Corrected {answers} and {questions}, and dropped {format_count(self.dropped, 'row')}."]
        if self.variants:
            variants = format_count(self.variants, "rephrasing or rotation", "rephrasings or rotations")
            lines.append(f"This includes {variants} of the listed questions.")
        if self.unchanged:
            lines.append(f"{format_count(self.unchanged, 'record')} changed nothing.")
        return lines


@step
def corrections(data: Dataset, *, corrections: Path) -> Dataset:
    """Apply changed answers, changed questions and drops from a table.

    No row changes its id or split. A new answer replaces the old one among the references too, and
    selects the correct choice. Rephrasings and rotations follow their original. An unknown id is an
    error, and so is an `old_answer` or `old_question` that the dataset does not have.

    Args:
        corrections: A table with `question_id`, and any of `answer`, `question`, `drop`, `reason`,
            `old_answer` and `old_question`. An empty cell changes nothing.
    """
    records = read_corrections(corrections)
    names = ["question_id", "question", "question_type", "answer_type", *LABEL_COLUMNS, *_INHERITED_COLUMNS]
    rows = data.select(pl.selectors.by_name(*names, require_all=False)).with_row_index("row")
    with prefix_errors(corrections.name):
        edits = _match_records(records, rows)
    variant_edits = _list_variant_edits(edits, rows)
    all_edits = pl.concat([edits, variant_edits], how="diagonal")
    answers, questions = (all_edits.filter(~pl.col("drop")).drop_nulls(name) for name in EDITABLE_COLUMNS)
    drops = all_edits.filter("drop")
    data = _set_rows(data, questions["row"], _correct_questions(rows, questions))
    with prefix_errors(corrections.name):
        data = _set_rows(data, answers["row"], _correct_answers(data, rows, answers))
    results = CorrectionsResults(
        answers=len(answers),
        questions=len(questions),
        dropped=len(drops),
        unchanged=len(records) - len(edits),
        variants=len(variant_edits),
    )
    reasons = scatter_values(drops["reason"].fill_null(_DEFAULT_REASON), drops["row"], len(rows))
    return data.drop(reasons).reporting(results)


def _fold_text(name: str) -> pl.Expr:
    return pl.col(name).str.strip_chars().str.to_lowercase()


def _match_records(records: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `records` that change a row, with its index `row`, and null for each unchanged value."""
    current = rows.select("question_id", "row", pl.col(EDITABLE_COLUMNS).name.prefix("current_"))
    edits = records.join(current, on="question_id", how="left", maintain_order="left")
    if len(unknown := edits.filter(pl.col("row").is_null())):
        raise InputError(
            f"record {unknown['record'][0]:,}: the dataset has no question_id "
            f"{format_examples(unknown['question_id'])} ({format_count(len(unknown), 'such record')}). "
            "Correct the ids, or pass the version that the corrections were written for."
        )
    for name in EDITABLE_COLUMNS:
        is_stale = _fold_text(f"old_{name}") != _fold_text(f"current_{name}").fill_null("")
        if len(stale := edits.filter(is_stale)):
            expected, actual = (
                format_examples(stale[f"{prefix}_{name}"][:1]) for prefix in ("old", "current")
            )
            raise InputError(
                f"record {stale['record'][0]:,}: old_{name} is {expected}, but question_id "
                f"{stale['question_id'][0]!r} now has {actual} ({format_count(len(stale), 'such record')}). "
                f"Review the correction, and update or delete its old_{name}."
            )
    if "choices" in rows.columns:
        edits = edits.with_columns(_resolve_choices(edits, rows["choices"].gather(edits["row"])))
    edits = edits.with_columns(
        pl.when(pl.col(name).ne_missing(pl.col(f"current_{name}").str.strip_chars())).then(name)
        for name in EDITABLE_COLUMNS
    )
    return edits.filter(pl.col("drop") | pl.any_horizontal(pl.col(EDITABLE_COLUMNS).is_not_null()))


def _resolve_choices(edits: pl.DataFrame, choices: pl.Series) -> pl.Series:
    """Return `answer`, as the text of the option that it names where the row has options."""
    folded = edits.select(_fold_text("answer")).to_series()
    index = pl.coalesce(
        find_choice_index(choices, edits["answer"]),
        find_choice_index(choices, folded, _fold_text("choices")),
        folded.str.strip_chars("().").replace_strict(_LETTER_INDICES, default=None, return_dtype=pl.Int64),
    )
    edits = edits.with_columns(choices).with_columns(
        option=pl.col("choices").list.get(index, null_on_oob=True)
    )
    is_new = pl.col("answer").is_not_null() & _fold_text("answer").ne_missing(_fold_text("current_answer"))
    is_invalid = is_new & ~pl.col("drop") & (pl.col("choices").list.len() > 0) & pl.col("option").is_null()
    if len(invalid := edits.filter(is_invalid)):
        raise InputError(
            f"record {invalid['record'][0]:,}: the answer {format_examples(invalid['answer'][:1])} is not an "
            f"option of question_id {invalid['question_id'][0]!r}. Enter the text or letter of one of "
            f"{format_examples(invalid['choices'][0], 10)}."
        )
    return edits.select(answer=pl.coalesce("option", "answer")).to_series()


def _list_variant_edits(edits: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Return edits for the variants that have none of their own, where they share the corrected value."""
    tables = [edits.select("row", "record", "drop", "reason", *EDITABLE_COLUMNS).clear()]
    for reference in (name for name in _INHERITED_COLUMNS if name in rows.columns):
        variants = rows.select("row", pl.col(EDITABLE_COLUMNS).name.prefix("own_"), question_id=reference)
        variants = variants.join(edits, on="row", how="anti").join(edits.drop("row"), on="question_id")
        inherited = (
            pl.when(pl.col(f"own_{name}") == pl.col(f"current_{name}")).then(name)
            for name in _INHERITED_COLUMNS[reference]
        )
        tables.append(variants.select("row", "record", "drop", "reason", *inherited))
    variant_edits = pl.concat(tables, how="diagonal").sort("row", "record").unique("row", keep="first")
    return variant_edits.filter(pl.col("drop") | pl.any_horizontal(pl.col(EDITABLE_COLUMNS).is_not_null()))


def _correct_questions(rows: pl.DataFrame, edits: pl.DataFrame) -> pl.DataFrame:
    """Return the new `question` and `question_type`. A type that is not a question prefix is kept."""
    before, types = rows[edits["row"]], rows["question_type"]
    old_prefix, new_prefix = (
        match_question_types(table["question"], types).fill_null(OTHER_QUESTION_TYPE)
        for table in (before, edits)
    )
    question_type = pl.when(pl.col("question_type") == old_prefix).then(new_prefix).otherwise("question_type")
    return before.select(edits["question"], question_type=question_type)


def _correct_answers(data: Dataset, rows: pl.DataFrame, edits: pl.DataFrame) -> pl.DataFrame:
    """Return the new label columns and `answer_type`. A type from the source's own taxonomy is kept."""
    before = rows[edits["row"]]
    if not len(before):
        return pl.DataFrame()
    labels = sync_labels(before, before.with_columns(edits["answer"]))
    is_reference = pl.col("answers").list.contains(pl.col("answer"))
    labels = labels.with_columns(pl.when(is_reference).then("answers").otherwise(pl.concat_list("answer")))
    lexicon = get_lexicon(data)

    def infer_types(answers: pl.Series) -> pl.Series:
        table = pl.DataFrame([before["question"], answers])
        references = table.select(pl.concat_list("answer").list.drop_nulls()).to_series()
        return refine_answer_types(table.with_columns(answer_type=infer_answer_types(references)), lexicon)

    was_inferred = before["answer_type"].eq_missing(infer_types(before["answer"]))
    answer_types = infer_types(labels["answer"]).zip_with(was_inferred, before["answer_type"])
    return labels.with_columns(answer_type=answer_types)


def _set_rows(data: Dataset, row_indices: pl.Series, values: pl.DataFrame) -> Dataset:
    if not len(values):
        return data
    columns = (scatter_values(column, row_indices, len(data)) for column in values)
    return data.with_columns(*(pl.coalesce(column, column.name) for column in columns))
