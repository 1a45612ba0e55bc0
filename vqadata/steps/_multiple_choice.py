"""Shared logic of the steps that reorder multiple-choice options."""

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, Mask, combine_codes, map_distinct
from vqadata.errors import InputError, format_count
from vqadata.steps._labelled_rows import LabelledRows

POSITION_BASELINE = "always the best position"

_LETTER = r"\(?[A-J]\)?"
_CONJUNCTION = r"\s*(?:,\s*(?:and|or)\b|,|&|\+|/|\band\b|\bor\b|\bnor\b|、|和|与|或)\s*"
_LETTERS = rf"{_LETTER}(?:{_CONJUNCTION}{_LETTER})+"
_QUANTIFIER = r"\b(?:all|none|both|neither|any|either|one|two|more)"
_OPTION = r"(?:options?|choices?|answers?)"
_REFERS_TO_OTHERS = "|".join(
    [
        rf"(?i:{_QUANTIFIER} (?:of )?(?:the )?(?:above|below|previous|preceding|others?|rest)\W*$)",
        rf"(?i:{_QUANTIFIER} (?:of )?(?:the )?(?:\w+ )?(?:above|below) (?:is|are)\b)",
        rf"(?i:{_QUANTIFIER} (?:of )?(?:the |these )?(?:\w+ )?{_OPTION}\b|{_OPTION} (?:above|below)\b)",
        rf"(?i:{_QUANTIFIER} of (?:these|those|them)\W*$)",
        rf"(?i:^\W*(?:(?:both|either|neither|only) )?{_LETTERS}(?: only| both| (?:are|is) \w+)?\W*$)",
        rf"\b(?i:both|either|neither) {_LETTERS}(?:\W|$)",
        rf"\b(?i:{_OPTION}|same as) {_LETTER}(?:\W*$|{_CONJUNCTION}|\s(?:is|but|only)\b)",
        rf"^{_LETTERS}[都均]|以上.{{0,4}}[都均全皆]|上述",
    ]
)
_BARE_LABEL = r"^\s*(?:[A-J][.)]?|\([A-Ja-j]\)|[a-e][.)]?)\s*$"
_NAMED_LABEL = r"^(?:\w+ )*?\(?([A-Ja-j])(?:[.):] |\W*$)"
_LISTED_IN_QUESTION = r"(?s)(?:^|\s)\(?A[.):]\s*\S.*\s\(?B[.):]\s*\S"


def select_multiple_choice_rows(data: Dataset, split: str | None) -> LabelledRows:
    """Return a view of the rows that have a gold option."""
    if "choices" not in data.columns:
        raise InputError("This step is for multiple-choice questions, and there is no column 'choices'.")
    has_gold_option = pl.col("correct_choice").is_not_null() & pl.col("answer").is_not_null()
    return LabelledRows.from_dataset(data, split, has_gold_option)


def is_order_dependent(rows: Dataset) -> Mask:
    """Return whether each row has an option such as "both A and B", has labels as options, or lists them."""
    table = rows.select(
        "choices", lists_options=pl.col("question").str.contains(_LISTED_IN_QUESTION).fill_null(False)
    )
    options = table.select("choices").with_row_index("row").explode("choices")
    refers_to_others = map_distinct(options["choices"], lambda texts: texts.str.contains(_REFERS_TO_OTHERS))
    mask: Mask = table["lists_options"].to_numpy(writable=True)
    mask[options["row"].filter(refers_to_others).to_numpy()] = True
    mask[_find_rows_with_label_options(options)] = True
    return mask


def _find_rows_with_label_options(options: pl.DataFrame) -> Codes:
    """Return each `row` in which two or more options are labels: `B`, `(b)`, or in order, `Point B`."""
    letters = map_distinct(
        options["choices"], lambda texts: texts.str.extract(_NAMED_LABEL).str.to_lowercase()
    )
    is_bare = map_distinct(options["choices"], lambda texts: texts.str.contains(_BARE_LABEL))
    positions = letters.replace_strict(
        list("abcdefghij"), list(range(10)), default=None, return_dtype=pl.Int64
    )
    is_in_position = options.select(pl.int_range(pl.len()).over("row")).to_series() == positions
    rows = options["row"].filter(is_bare | is_in_position).to_numpy()
    return np.flatnonzero(np.bincount(rows) > 1)


def format_order_dependent_lines(question_count: int) -> list[str]:
    if not question_count:
        return []
    return [f"Skipped {format_count(question_count, 'question')} whose text depends on the option order."]


def is_in_rotation(data: Dataset) -> pl.Expr:
    """Return an expression that is true for rotations and for their originals."""
    if "rotation_of" not in data.columns:
        return pl.repeat(False, pl.len())
    original_id = pl.col("rotation_of")
    return original_id.is_not_null() | pl.col("question_id").is_in(original_id.drop_nulls().implode())


def is_at_most_frequent_position(labelled: LabelledRows, option_counts: Codes, gold: Codes) -> Mask:
    """Return whether each `gold` position is the most frequent one for its split and option count."""
    row_to_group = combine_codes(labelled.split_codes, option_counts)
    row_to_cell = combine_codes(row_to_group, gold)
    scores = np.bincount(row_to_cell)[row_to_cell] * (gold.max() + 1) - gold
    best_scores = np.zeros(row_to_group.max() + 1, np.intp)
    np.maximum.at(best_scores, row_to_group, scores)
    return np.asarray(scores == best_scores[row_to_group])


def get_option_counts_and_gold(rows: Dataset) -> tuple[Codes, Codes]:
    """Return each row's number of options and its gold position."""
    table = rows.select(pl.col("choices").list.len(), "correct_choice").cast(pl.Int64)
    return table["choices"].to_numpy(), table["correct_choice"].to_numpy()
