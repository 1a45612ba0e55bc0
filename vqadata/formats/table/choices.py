"""Multiple-choice rows: resolution of the answer key, and extraction of choices from question text."""

import re
from string import ascii_lowercase, ascii_uppercase

import polars as pl

from vqadata.core.indexing import find_choice_index
from vqadata.core.schema import TEXT_LIST
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.casting import cast_to_string, cast_to_string_list
from vqadata.formats.invalid_rows import InvalidRowsError
from vqadata.progress import logger

#: The columns that can hold the answer key, in order of priority.
ANSWER_KEY_COLUMNS = ("choice_number", "correct_choice", "answer")
_LETTER_INDICES = {letter: index for index, letter in enumerate(ascii_lowercase)}
# Placeholders that benchmarks use for a withheld answer.
_WITHHELD_KEYS = ("?", "-1", "hidden", "")
_FIRST_CHOICE_PATTERN = r"(?:\n|[\n ](?:Options|Choices):[\n ])\(?A[.):] "
_INSTRUCTION_LINE = re.compile(r"\n(?:Please|Answer|Select|Choose|Respond|Reply|Give|Only|Hint|The best)\b")

_CHOICE_TEXT = pl.col("choices").cast(pl.String).str.strip_chars()
_CHOICE_COUNT = pl.col("choices").list.len().cast(pl.Int64)
_KEY = pl.col("key")
_KEY_AS_NUMBER = _KEY.str.strip_suffix(".0").cast(pl.Int64, strict=False)


def resolve_correct_choice(
    rows: pl.DataFrame, key_header: str, source_name: str, has_letter_labels: bool
) -> pl.DataFrame:
    """Set `correct_choice` from an answer key that is a choice's text, letter or number.

    One interpretation applies to the whole column, so a choice that is itself a letter or number is
    not mistaken for a label.

    Args:
        rows: Questions with a `choices` column.
        key_header: The source's header for the answer key, for messages.
        source_name: The source's name, for messages.
        has_letter_labels: Whether the choices came from separate columns or from the question text.
    """
    choices = cast_to_string_list(rows["choices"])
    rows = rows.with_columns(choices=pl.when(choices.list.len() > 0).then(choices))
    if set(rows.columns).isdisjoint(ANSWER_KEY_COLUMNS):
        if "answers" not in rows.columns:
            return rows
        rows = _extract_keys_from_references(rows)
    key_column = next(name for name in ANSWER_KEY_COLUMNS if name in rows.columns)
    keys = pl.DataFrame(
        {"choices": rows["choices"], "key": cast_to_string(rows[key_column]).str.strip_chars()}
    )
    keys = keys.with_columns(
        text_index=find_choice_index(keys["choices"], keys["key"], _CHOICE_TEXT),
        key=pl.when(_CHOICE_COUNT > 0).then(_KEY),
    ).with_columns(key=pl.when(~_KEY.is_in(_WITHHELD_KEYS) | pl.col("text_index").is_not_null()).then(_KEY))
    key_to_index = _infer_key_encoding(keys.drop_nulls("key"), key_column, key_header, has_letter_labels)
    keys = keys.with_columns(choice_index=_match_key_text(keys) if key_to_index is None else key_to_index)
    is_invalid = _KEY.is_not_null() & ~pl.col("choice_index").is_between(0, _CHOICE_COUNT - 1).fill_null(
        False
    )
    if len(invalid := keys.with_row_index().filter(is_invalid)):
        key = format_examples(invalid["key"], 1)[:80]
        example = f"record {invalid['index'][0] + 1:,} has {key} in column {key_header!r}"
        if key_to_index is not None or key_column != "answer":
            raise InvalidRowsError(
                f"{example}, which matches none of its {format_count(len(invalid['choices'][0]), 'choice')}. "
                f"Correct it, or pass --column choice_number={key_header} if the keys start at 1.",
                reason="the answer key matches none of the choices",
                row_indices=invalid["index"],
            )
        logger.warning(
            f"In {source_name}, the answer is not among the choices in {format_count(len(invalid), 'row')}: "
            f"{example}."
        )
    rows = rows.drop("choice_number", strict=False).with_columns(
        correct_choice=keys["choice_index"].cast(pl.Int32)
    )
    if key_column != "answer":
        return rows
    # Resolved keys are nulled here, and `fill_ids_and_answers` replaces them with the choice's text.
    is_open_ended = keys.select(_CHOICE_COUNT.is_null() | is_invalid).to_series()
    return rows.with_columns(answer=pl.when(is_open_ended).then(cast_to_string(rows["answer"])))


def remove_nan_choices(rows: pl.DataFrame) -> pl.DataFrame:
    """Remove trailing `nan` choices, which pandas writes for absent ones, unless one is correct."""
    if not (rows["choices"].list.last() == "nan").any():
        return rows
    last_present = pl.col("choices").list.eval((pl.element() != "nan").arg_true()).list.max()
    correct_choice = pl.selectors.by_name("correct_choice", require_all=False)
    choice_count = pl.max_horizontal(last_present.cast(pl.Int32), correct_choice) + 1
    return rows.with_columns(
        choices=pl.when(choice_count > 0).then(pl.col("choices").list.head(choice_count))
    )


def _extract_keys_from_references(rows: pl.DataFrame) -> pl.DataFrame:
    """Move the single reference of each multiple-choice row from `answers` to `answer`."""
    references = pl.lit(cast_to_string_list(rows["answers"]))
    are_letters = references.list.eval(pl.element().str.contains("^[A-H]$")).list.all()
    match_no_choice = references.list.set_intersection("choices").list.len() == 0
    has_multiple_keys = are_letters & match_no_choice & (references.list.n_unique() > 1)
    if len(indices := rows.select(has_multiple_keys).to_series().arg_true()):
        raise InvalidRowsError(
            f"record {indices[0] + 1:,} has several correct choices, and a row can have only one. "
            "List each combination as a choice, or remove such rows.",
            reason="several choices are correct",
            row_indices=indices,
        )
    is_key = (references.list.len() == 1) & _CHOICE_COUNT.is_not_null()
    return rows.with_columns(
        answer=pl.when(is_key).then(references.list.first()), answers=pl.when(~is_key).then(references)
    )


def _infer_key_encoding(
    keys: pl.DataFrame, key_column: str, key_header: str, has_letter_labels: bool
) -> pl.Expr | None:
    """Return an expression from letter or number keys to choice indices, or None if the keys are texts."""
    numbers, letters = keys.select(number=_KEY_AS_NUMBER, letter=parse_letter_index(_KEY))
    are_choice_texts = not keys["text_index"].has_nulls()
    if not letters.has_nulls() and (has_letter_labels or not are_choice_texts):
        return parse_letter_index(_KEY)
    is_index_header = re.search(r"(?i)idx|index", key_header)
    if numbers.has_nulls() or (are_choice_texts and key_column == "answer" and not is_index_header):
        return None
    if key_column != "answer":
        return _KEY_AS_NUMBER - int(key_column == "choice_number")
    fits_zero_based, fits_one_based = (
        keys.select(_KEY_AS_NUMBER.is_between(base, _CHOICE_COUNT - 1 + base).all()).item() for base in (0, 1)
    )
    if fits_zero_based and fits_one_based:
        raise InputError(
            f"the keys in column {key_header!r}, such as {format_examples(keys['key'], 3)}, could be 0-based "
            f"or 1-based. Pass --column correct_choice={key_header} if 0 is the first choice, or "
            f"--column choice_number={key_header} if 1 is."
        )
    are_indices = fits_zero_based or fits_one_based or keys["text_index"].count() < len(keys) / 2
    return _KEY_AS_NUMBER - int(fits_one_based) if are_indices else None


def parse_letter_index(key: pl.Expr) -> pl.Expr:
    """Return the 0-based index of a key such as `B`, `(b)` or `Option B`, or else null."""
    letter = key.str.to_lowercase().str.extract(r"^(?:option |choice )?\(?([a-z])[).:]?$")
    return letter.replace_strict(_LETTER_INDICES, default=None, return_dtype=pl.Int64)


def _match_key_text(keys: pl.DataFrame) -> pl.Expr:
    """Match keys to choices exactly, then ignoring case, then unlabelled (`B. a dog`), then as letters."""
    lower_keys, lower_choice = keys["key"].str.to_lowercase(), _CHOICE_TEXT.str.to_lowercase()
    unlabelled_keys = lower_keys.str.extract(r"^\(?[a-z][).:]\s+(.+)")
    letter_index = parse_letter_index(_KEY)
    return pl.coalesce(
        "text_index",
        *(find_choice_index(keys["choices"], texts, lower_choice) for texts in (lower_keys, unlabelled_keys)),
        pl.when(letter_index < _CHOICE_COUNT).then(letter_index),
    )


def extract_inline_choices(rows: pl.DataFrame) -> pl.DataFrame:
    """Move lettered choices from `question` to `choices`, in rows whose answer is a letter or null."""
    if "choices" in rows.columns or rows.schema.get("question") != pl.String:
        return rows
    key = pl.col("answer") if rows.schema.get("answer") == pl.String else pl.lit(None, pl.String)
    is_candidate = pl.col("question").str.contains(_FIRST_CHOICE_PATTERN) & (
        key.is_null() | parse_letter_index(key).is_not_null()
    )
    row_indices = rows.select(is_candidate.fill_null(False)).to_series().arg_true()
    parsed_rows = [
        (index, *parsed)
        for index, text in zip(row_indices, rows["question"].gather(row_indices), strict=True)
        if (parsed := _split_question_and_choices(text))
    ]
    if not parsed_rows:
        return rows
    schema = pl.Schema({"__row": pl.UInt32(), "question": pl.String(), "choices": TEXT_LIST})
    rows = rows.with_columns(choices=pl.lit(None, TEXT_LIST)).with_row_index("__row")
    return rows.update(pl.DataFrame(parsed_rows, schema, orient="row"), on="__row").drop("__row")


def _split_question_and_choices(text: str) -> tuple[str, list[str]] | None:
    """Return the question, with any trailing instruction, and its choices. None if there are under two."""
    first_label = re.search(_FIRST_CHOICE_PATTERN, text)
    if first_label is None:
        return None
    remainder, choices = text[first_label.end() :], []
    for letter in ascii_uppercase[1:]:
        pattern = rf"\(?{letter}[.):] "
        label = re.search(rf"\n{pattern}", remainder) or re.search(
            rf",? {pattern}", remainder.partition("\n")[0]
        )
        if label is None:
            break
        choices.append(remainder[: label.start()])
        remainder = remainder[label.end() :]
    last_choice, newline, instruction = remainder.partition("\n")
    if any("\n" in choice.strip() for choice in choices):  # the last choice may have several lines too
        match = _INSTRUCTION_LINE.search(remainder)
        end = match.start() if match else len(remainder)
        last_choice, newline, instruction = remainder[:end], remainder[end : end + 1], remainder[end + 1 :]
    return (text[: first_label.start()] + newline + instruction, [*choices, last_choice]) if choices else None
