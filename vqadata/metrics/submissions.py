"""Predictions for a split that was published with `--hide-answers`."""

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.public_ids import MIN_GENERATED_ID, list_public_ids, with_public_ids
from vqadata.core.schema import SOURCE_ID
from vqadata.core.secret_key import KEY_VARIABLE, get_key_path, has_key
from vqadata.errors import InputError, format_examples
from vqadata.formats.predictions import PREDICTION_COLUMN_OPTION, Predictions

_OPTION_LABEL = r"(?-u:\b(?:[A-Za-z]|\d{1,2})\b)"


def match_public_ids(data: Dataset, predictions: Predictions) -> Dataset:
    """Give each row that `predictions` names by its public id that id and its published option order."""
    if "question_id" not in predictions.rows.columns:
        return data
    all_ids = predictions.rows["question_id"]
    ids = all_ids.filter(all_ids.cast(pl.Int32, strict=False) >= MIN_GENERATED_ID)
    if not len(ids):
        return data
    private_ids = pl.concat(data.select("question_id", source_id=SOURCE_ID).get_columns())
    if not len(ids := ids.filter(~ids.is_in(private_ids.implode()))):
        return data
    if has_key() and len(matches := list_public_ids(data).filter(pl.col("public_id").is_in(ids.implode()))):
        return with_public_ids(data, matches.sort("option_order").unique("question_id", keep="first"))
    if len(ids) < len(all_ids):
        return data  # `align_predictions` reports the unknown ids
    raise InputError(
        f"No id in {predictions.name}, such as {format_examples(ids, 3)}, is in the dataset. For an export "
        f"with --hide-answers, use the secret key that it was exported with: copy it to {get_key_path()}, "
        f"or set {KEY_VARIABLE}. For the integer ids of another export, score against that export."
    )


def validate_option_order(data: Dataset, predictions: Predictions, replies: pl.Series) -> None:
    """Raise `InputError` if `replies` may name options by their position in a published, shuffled order.

    Only a question id shows which order a model saw. Without a secret key, no split can have been shuffled.
    """
    key = predictions.key_columns[0]
    if key == "question_id" or predictions.has_explicit_key or "choices" not in data.columns or not has_key():
        return
    if data.metadata.metric == "visdial":  # its official result files have no question id
        return
    rows = data.select("choices").with_columns(reply=replies).filter(pl.col("choices").list.len() > 1)
    options = pl.col("choices").list.eval(pl.element().str.strip_chars().str.to_lowercase())
    is_option_text = options.list.contains(pl.col("reply").str.strip_chars().str.to_lowercase())
    if len(letters := rows.filter(~is_option_text, pl.col("reply").str.contains(_OPTION_LABEL))["reply"]):
        raise InputError(
            f"{predictions.name} has no question_id, and replies such as {format_examples(letters[:1])} name "
            "options by position, which --hide-answers shuffles. Add each question_id as it was published. "
            "If the model saw this dataset's own order, pass "
            f"{PREDICTION_COLUMN_OPTION} {key}={predictions.headers[key]}."
        )
