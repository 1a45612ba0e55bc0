"""The `is_simple` and `complexity_reason` columns of counting questions."""

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import map_distinct
from vqadata.errors import InputError, format_examples
from vqadata.text.counting import SIMPLE_REASON, describe_complexity
from vqadata.text.languages import get_lexicon

#: The `source` of questions generated from object annotations.
GENERATED_SOURCE = "generated"

_BOOLEAN_LITERALS = {"true": True, "1": True, "false": False, "0": False}


def with_complexity(data: Dataset) -> Dataset:
    """Fill the nulls of `is_simple` from English question text, and add `complexity_reason`."""
    questions = data.select(pl.col("question").fill_null("")).to_series()
    reasons = map_distinct(
        questions, lambda texts: pl.Series(list(map(describe_complexity, texts)), dtype=pl.String)
    )
    if lexicon := get_lexicon(data):
        reasons = reasons.set(lexicon.is_counting_question(questions), None)
    rows = pl.DataFrame(
        {"source_flag": parse_simple_flags(data), "reason": reasons, "rule_flag": reasons == SIMPLE_REASON}
    )
    labels = rows.select(
        is_simple=pl.coalesce("source_flag", "rule_flag"),
        complexity_reason=pl.when(
            pl.col("source_flag").is_not_null(), pl.col("source_flag").ne_missing(pl.col("rule_flag"))
        )
        .then(pl.lit("flagged so by its source"))
        .otherwise("reason"),
    )
    return data.with_slices(labels["is_simple"]).with_columns(labels["complexity_reason"])


def parse_simple_flags(data: Dataset) -> pl.Series:
    """Parse `is_simple`, which may hold text or numbers, as booleans. Missing values are null."""
    if "is_simple" not in data.columns:
        return pl.repeat(None, len(data), dtype=pl.Boolean, eager=True)
    texts = data.select(pl.col("is_simple").cast(pl.String).str.strip_chars().str.to_lowercase()).to_series()
    flags = texts.replace_strict(_BOOLEAN_LITERALS, default=None, return_dtype=pl.Boolean)
    if len(invalid := texts.filter(flags.is_null() & (texts != ""))):
        raise InputError(
            f"is_simple should be true or false, but is {format_examples(invalid.unique().sort())}."
        )
    return flags
