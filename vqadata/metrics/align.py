"""Matching predictions to a dataset's rows by id, with errors that name the cause of a mismatch."""

import re
from dataclasses import dataclass

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import find_repeated_values
from vqadata.core.indexing import make_index_mask
from vqadata.core.schema import IS_LABELLED, sort_split_names
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.predictions import PREDICTION_COLUMN_OPTION, Predictions
from vqadata.metrics.run_checks import (
    count_incomplete_replies,
    describe_answer_column,
    describe_incomplete_replies,
    validate_answer_column,
    validate_prompts,
)
from vqadata.metrics.submissions import validate_option_order

# A column is reported as the source of the ids if it contains this fraction of them.
_MIN_ID_OVERLAP = 0.9
_KEY_HEADER = re.compile(r"(?:_id|category)$")
_FILE_STEM = r"([^/\\]+?)(?:\.[A-Za-z]{3,4})?$"


@dataclass(frozen=True)
class AlignedPredictions:
    #: The prediction for each row of the dataset, or null for a row that is not scored.
    answers: pl.Series
    notes: list[str]
    #: For each row of the dataset, the index of that prediction in its source.
    indices: pl.Series
    #: The number of truncated, refused and failed replies among `answers`, by status.
    status_counts: dict[str, int]


def align_predictions(
    data: Dataset,
    predictions: Predictions,
    *,
    split: str | None,
    subset: bool,
    is_required: pl.Expr,
    check_prompts: bool = True,
) -> AlignedPredictions:
    """Align `predictions` with the rows of `split`, or else of each labelled split that has a prediction.

    Each row of those splits where `is_required` holds needs one prediction, and each prediction must have
    the id of a question. With `subset`, mismatches are counted in `notes` instead of raising `InputError`.
    """
    rows = data.select("split", in_split=data.in_split(split), labelled=IS_LABELLED, required=is_required)
    _validate_labels(rows.filter("in_split"))
    prediction_ids = predictions.rows.select(_build_key(*predictions.key_columns)).to_series()
    row_ids, indices = _match_ids(data, predictions, prediction_ids, rows["in_split"])
    rows = rows.with_columns(id=row_ids, prediction_index=indices)
    unmatched_ids = prediction_ids.filter(~make_index_mask(indices.drop_nulls(), len(prediction_ids)))
    is_dropped = unmatched_ids.is_in(data.dropped["question_id"].implode())
    unknown_ids = unmatched_ids.filter(~is_dropped)

    has_prediction = pl.col("prediction_index").is_not_null()
    predicted_rows = rows.filter("in_split", has_prediction)
    if len(predicted_rows) and not len(unknown_ids):
        _validate_labels(predicted_rows)
    splits = predicted_rows.filter("labelled")["split"].unique()
    in_scored_split = pl.col("split").is_in(splits.implode()) | splits.is_empty()
    is_scored = pl.col("in_split") & pl.col("labelled") & in_scored_split
    missing_ids = rows.filter(is_scored, "required", ~has_prediction)["id"]
    mismatches = "; ".join(
        f"{format_count(len(ids), noun)} with {problem} ({format_examples(ids.sort())})"
        for ids, noun, problem in (
            (missing_ids, "question", "no prediction"),
            (unknown_ids, "prediction", "an unknown id"),
        )
        if len(ids)
    )
    if mismatches and (not subset or splits.is_empty()):
        remedy = "To score only the questions that match, pass --subset."
        if splits.is_empty():
            remedy = "Check that the predictions are for this dataset and split."
        if len(unknown_ids):
            remedy = _diagnose_id_column(data, predictions, prediction_ids, row_ids) or remedy
        raise InputError(f"{predictions.name} does not match the dataset: {mismatches}. {remedy}")

    scored_indices = rows.select(pl.when(is_scored).then("prediction_index")).to_series()
    notes = [f"Only a subset is scored: {mismatches}."] if mismatches else []
    if ignored_count := indices.count() - scored_indices.count() + int(is_dropped.sum()):
        ignored = format_count(ignored_count, "prediction")
        notes.append(f"Ignored {ignored} for other splits, unlabelled rows or dropped rows.")
    if unscored_splits := set(rows.filter("in_split", "labelled")["split"].unique()) - {*splits, "train"}:
        notes.append(f"There are no predictions for {' or '.join(sort_split_names(unscored_splits))}.")
    answers = predictions.rows["answer"].gather(scored_indices)
    validate_answer_column(data, predictions, answers)
    validate_option_order(data, predictions, answers)
    if check_prompts:
        notes += validate_prompts(data, predictions, scored_indices)
    status_counts = count_incomplete_replies(predictions, scored_indices)
    notes += describe_answer_column(predictions, answers) + describe_incomplete_replies(status_counts)
    return AlignedPredictions(answers, notes, scored_indices, status_counts)


def _validate_labels(rows: pl.DataFrame) -> None:
    if not len(rows):
        raise InputError("The dataset has no questions to score.")
    if not rows["labelled"].any():
        splits = " and ".join(sort_split_names(rows["split"].unique()))
        raise InputError(
            f"There are no answers for the {format_count(len(rows), 'question')} of {splits}. Load the "
            "annotation file too. If the answers are not public, only the benchmark's server can score them."
        )


def _match_ids(
    data: Dataset, predictions: Predictions, prediction_ids: pl.Series, in_split: pl.Series
) -> tuple[pl.Series, pl.Series]:
    """Return each row's id of the kind that the predictions use, and the index of its prediction or null."""
    indexed_ids = prediction_ids.rename("id").to_frame().with_row_index("prediction_index")

    def join_on(row_id: pl.Expr) -> pl.DataFrame:
        return data.select("split", id=row_id).join(indexed_ids, on="id", how="left", maintain_order="left")

    id_candidates = _list_id_candidates(data, predictions)
    if "question_id" in predictions.rows.columns:
        rows = join_on(id_candidates[0])
        if len(rows) == len(in_split) and rows["prediction_index"].count() == len(prediction_ids):
            return rows["id"], rows["prediction_index"]
    repeated_ids = find_repeated_values(prediction_ids)
    lacks_usable_ids = len(repeated_ids) or "question_id" not in predictions.rows.columns
    if lacks_usable_ids and (indices := _match_content(data, predictions, in_split)) is not None:
        return data.select("question_id").to_series(), indices
    if len(repeated_ids):
        row_ids = data.select(id_candidates[0]).to_series()
        remedy = _diagnose_id_column(data, predictions, prediction_ids, row_ids)
        raise InputError(
            f"{predictions.name} has {format_count(len(repeated_ids), 'repeated id')}: "
            f"{format_examples(repeated_ids)}. {remedy or 'Give each question one prediction.'}"
        )
    rows = max(map(join_on, id_candidates), key=lambda rows: rows["prediction_index"].drop_nulls().n_unique())
    return rows["id"], _resolve_ambiguous_ids(rows.with_columns(in_split=in_split), predictions.name)


def _match_content(data: Dataset, predictions: Predictions, in_split: pl.Series) -> pl.Series | None:
    """Match by question, image and any other shared id column. Return None unless all predictions match.

    Results without usable ids repeat these fields. Identical rows are paired in order.
    """
    headers, source_rows = predictions.headers, predictions.source_rows
    if "question" not in headers:
        return None
    pairs = [("question", headers["question"])] + [
        (name, name)
        for name, dtype in source_rows.schema.items()
        if name in data.metadata.carried or name in data.metadata.slices
        if name in data.columns and name != predictions.answer_header and _KEY_HEADER.search(name)
        if not dtype.is_nested()
    ]
    row_keys = [pl.col(name).cast(pl.String).str.strip_chars() for name, _ in pairs]
    source_keys = [pl.col(header).cast(pl.String).str.strip_chars() for _, header in pairs]
    if "image_id" in headers and not source_rows.schema[headers["image_id"]].is_nested():
        row_keys.append(pl.col("image_id").str.extract(_FILE_STEM))
        source_keys.append(pl.col(headers["image_id"]).cast(pl.String).str.extract(_FILE_STEM))

    def number_repeats(keys: pl.DataFrame) -> pl.DataFrame:
        return keys.with_columns(occurrence=pl.int_range(pl.len()).over("key"))

    def join_keys(keys: list[pl.Expr]) -> pl.Expr:
        return pl.concat_str(keys, separator="\n", ignore_nulls=True).alias("key")

    rows = number_repeats(data.select(pl.when(in_split).then(join_keys(row_keys))))
    indexed_keys = number_repeats(source_rows.select(join_keys(source_keys))).with_row_index()
    rows = rows.join(indexed_keys, on=["key", "occurrence"], how="left", maintain_order="left")
    # A key that is predicted for only some of its rows is ambiguous.
    is_partial = pl.col("index").count().over("key").is_between(1, pl.len().over("key") - 1)
    is_complete = rows["index"].count() == len(source_rows) and not rows.select(is_partial.any()).item()
    return rows["index"] if is_complete else None


def _list_id_candidates(data: Dataset, predictions: Predictions) -> list[pl.Expr]:
    """Return the row ids that the predictions may be using: the dataset's, then the source's."""
    if "question_id" not in predictions.rows.columns:
        data.validate_columns(*predictions.key_columns)
        return [_build_key(*predictions.key_columns)]
    if "original_question_id" in data.columns:
        return [pl.col("question_id"), pl.coalesce("original_question_id", "question_id")]
    return [pl.col("question_id")]


def _build_key(*columns: str) -> pl.Expr:
    return pl.concat_str(columns, separator=" / ") if len(columns) > 1 else pl.col(columns[0])


def _resolve_ambiguous_ids(rows: pl.DataFrame, source_name: str) -> pl.Series:
    """Return `prediction_index`, with each prediction assigned to one row.

    An id that matches several rows goes to the row in the requested split, or else to the row in the only
    split whose ids equal the predictions' ids.
    """
    index, in_split = pl.col("prediction_index"), pl.col("in_split")
    rows = rows.with_columns(pl.when(in_split | ~in_split.any().over("prediction_index")).then(index))
    if not len(ambiguous := rows.filter(in_split & index.is_not_null() & index.is_duplicated())):
        return rows["prediction_index"]
    id_count = rows["prediction_index"].drop_nulls().n_unique()
    is_exact = (index.count() == id_count) & (index.n_unique() == id_count) & (pl.len() == id_count)
    if len(exact_splits := rows.group_by("split").agg(is_exact=is_exact).filter("is_exact")) == 1:
        return rows.select(pl.when(pl.col("split") == exact_splits["split"][0]).then(index)).to_series()
    repeats_within_split = ambiguous.select("split", "id").is_duplicated().any()
    remedy = "Use the dataset's question_id." if repeats_within_split else "Select the split with --split."
    ids = ambiguous["id"].unique().sort()
    raise InputError(
        f"{source_name} has {format_count(len(ids), 'id')} matching several questions: "
        f"{format_examples(ids)}. {remedy}"
    )


def _diagnose_id_column(
    data: Dataset, predictions: Predictions, prediction_ids: pl.Series, row_ids: pl.Series
) -> str | None:
    """Return a remedy if the ids were taken from the wrong column, of the dataset or of the predictions."""
    if _contains_most(row_ids, prediction_ids):
        return None
    option = f"{PREDICTION_COLUMN_OPTION} question_id"
    for column in predictions.source_rows:
        if _contains_most(row_ids, column) and column.n_unique() == len(column):
            return f"Its column {column.name!r} contains the question ids: pass {option}={column.name}."
    for name, dtype in data.questions.collect_schema().items():
        if dtype.is_nested():
            continue
        if _contains_most(data.select(pl.selectors.by_name(name)).to_series(), prediction_ids):
            if name == "question_id":
                return f"Its {predictions.key_columns[0]} contains question ids: pass {option}=HEADER."
            return f"Its ids are the dataset's {name}, not its question_id. Write the question ids instead."
    if _contains_most(pl.int_range(len(data) + 1, eager=True), prediction_ids) and len(prediction_ids) > 1:
        return "Its ids look like row numbers. Write the question ids instead."
    return None


def _contains_most(column: pl.Series, values: pl.Series) -> bool:
    """Return whether `column` contains at least `_MIN_ID_OVERLAP` of the distinct `values`."""
    if not (column.dtype.is_integer() or column.dtype == pl.String) or values.dtype.is_nested():
        return False
    distinct = values.cast(pl.String, strict=False).unique()
    return bool(distinct.is_in(column.cast(pl.String).implode()).sum() >= _MIN_ID_OVERLAP * len(distinct))
