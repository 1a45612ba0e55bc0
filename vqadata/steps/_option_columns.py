"""Reorders multiple-choice options together with every other column that depends on their order."""

import re
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase
from typing import Self

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Mask
from vqadata.core.schema import ADDED_QUESTION_COLUMNS, QUESTION_COLUMNS
from vqadata.steps._multiple_choice import is_order_dependent

_GOLD, _CHOICES = pl.col("correct_choice"), pl.col("choices")
_GOLD_LETTER, _LOWER_GOLD_LETTER = (
    _GOLD.replace_strict(dict(enumerate(letters)), default=None, return_dtype=pl.String)
    for letters in (ascii_uppercase, ascii_lowercase)
)
_LABEL_TEMPLATES = ("{}", "({})", "{}.", "{})")
#: The ways in which a column can state the gold position.
_GOLD_FORMS = [
    _GOLD.cast(pl.String),
    (_GOLD + 1).cast(pl.String),
    *(pl.format(form, letter) for letter in (_GOLD_LETTER, _LOWER_GOLD_LETTER) for form in _LABEL_TEMPLATES),
    *(pl.format(form + " {}", _GOLD_LETTER, _CHOICES.list.get(_GOLD)) for form in _LABEL_TEMPLATES[1:]),
]
_ANSWER_HEADER = re.compile(r"(?i)answer|ans\b|label|gold|correct|truth|target|solution|key|letter|^gt|pred")
_OPTION_HEADER = re.compile(r"(?i)option|choice|^relevance$")
# A column with another header must equal the gold position in this many rows to rule out a coincidence.
_MIN_ROWS_WITHOUT_HEADER = 20
_MIN_MATCH_FRACTION = 0.9
_OPTION_LABEL = re.compile(r"(?<!\w)([A-Za-z]|\d\d?)[.):\]]\s*")
_LISTS_OPTIONS = r"(?s)\b[Aa1][.):\]].*\b[Bb2][.):\]]"
_NAMES_ANSWER_LETTER = r"(?i:answer|option|choice|答案)(?: is|是|为)?\W{0,4}[A-J]\b"
_NAMES_LETTER = rf"{_NAMES_ANSWER_LETTER}|\([A-J]\)|(?m:^[A-J][.)] )"


@dataclass(frozen=True)
class OptionColumns:
    """The columns of a table of multiple-choice rows that must change when its options are reordered."""

    #: The list columns that have one value for each option.
    list_columns: list[str]
    #: For each column that states the gold position, its value as a function of `correct_choice`.
    gold_columns: dict[str, pl.Expr]
    #: The text columns that list the options by label, as a prompt does.
    prompt_columns: list[str]
    #: Whether each row must keep its order, because its text depends on it in a way that cannot be updated.
    is_fixed: Mask

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        known_columns = {*QUESTION_COLUMNS, *ADDED_QUESTION_COLUMNS} - {"explanations"}
        names = [name for name in data.columns if name not in known_columns]
        rows = data.select("choices", "correct_choice", pl.selectors.by_name(names))
        list_columns, gold_columns, prompt_columns = ["choices"], {}, []
        is_fixed = is_order_dependent(data)
        for column in (rows[name] for name in names if rows[name].count()):
            if _has_value_per_option(column, rows["choices"]):
                list_columns.append(column.name)
            elif (gold_form := _find_gold_form(column, rows)) is not None:
                gold_columns[column.name] = gold_form
                is_fixed |= (
                    rows.select(gold_form != column.cast(pl.String)).to_series().fill_null(False).to_numpy()
                )
            elif (texts := _convert_to_text(column)) is not None:
                is_prompt = _find_option_lists(texts, rows["choices"]) & (column.dtype == pl.String)
                if is_prompt.any():
                    prompt_columns.append(column.name)
                is_fixed |= _refers_to_order(texts, is_prompt, rows["choices"])
        return cls(list_columns, gold_columns, prompt_columns, is_fixed)

    def reorder(self, rows: pl.DataFrame, permutations: pl.Series, new_gold: pl.Series) -> list[pl.Series]:
        """Return the changed columns of `rows`. `permutations` list old positions in the new order."""
        new_rows = pl.DataFrame([rows[name].list.gather(permutations) for name in self.list_columns])
        new_rows = new_rows.with_columns(correct_choice=new_gold.cast(pl.Int32))
        columns = new_rows.get_columns()
        for name, gold_form in self.gold_columns.items():
            is_current = rows.select(gold_form == rows[name].cast(pl.String)).to_series().fill_null(False)
            values = new_rows.select(gold_form.cast(rows[name].dtype).alias(name)).to_series()
            columns.append(values.zip_with(is_current, rows[name]))
        for name in self.prompt_columns:
            prompts = map(
                _replace_options,
                rows[name],
                rows["choices"].to_list(),
                new_rows["choices"].to_list(),
                strict=True,
            )
            columns.append(pl.Series(name, list(prompts), pl.String))
        return columns

    @property
    def input_columns(self) -> pl.Expr:
        """Selects the columns that `reorder` reads."""
        return pl.selectors.by_name(
            "correct_choice", *self.list_columns, *self.gold_columns, *self.prompt_columns
        )


def _has_value_per_option(column: pl.Series, choices: pl.Series) -> bool:
    if not isinstance(column.dtype, pl.List) or not (column.list.len() == choices.list.len()).all():
        return False
    if column.dtype == choices.dtype and (column == choices).all():
        return True
    is_labels = column.dtype.inner == pl.String and column.explode().str.contains(r"^\W*[A-Za-z]\W*$").all()
    return bool(_OPTION_HEADER.search(column.name)) and not is_labels


def _find_gold_form(column: pl.Series, rows: pl.DataFrame) -> pl.Expr | None:
    """Return the one of `_GOLD_FORMS` that nearly all values of `column` equal, if there is one."""
    if column.dtype != pl.String and not column.dtype.is_integer():
        return None
    sample = rows.select("choices", "correct_choice", value=column.cast(pl.String)).drop_nulls()
    if not _ANSWER_HEADER.search(column.name) and (
        len(sample) < _MIN_ROWS_WITHOUT_HEADER or sample["value"].n_unique() == 1
    ):
        return None
    sample = sample.filter(pl.col("value").str.contains(r"^\(?(?:[A-Za-z]|\d+)(?:$|[.)])"))
    for form in _GOLD_FORMS:
        if sample.select((form == pl.col("value")).sum()).item() >= _MIN_MATCH_FRACTION * column.count():
            return form
    return None


def _convert_to_text(column: pl.Series) -> pl.Series | None:
    if column.dtype.is_nested() and "Binary" not in str(column.dtype):
        encoded = pl.DataFrame({"": column}).to_struct(column.name).struct.json_encode()
        return encoded.str.replace_all("\\n", "\n", literal=True)
    return column.cast(pl.String) if column.dtype in (pl.String, pl.Categorical, pl.Enum) else None


def _find_option_lists(texts: pl.Series, choices: pl.Series) -> Mask:
    """Return whether each of `texts` lists its row's `choices` by label."""
    indices = texts.str.contains(_LISTS_OPTIONS).arg_true()
    has_list = np.zeros(len(texts), np.bool_)
    offsets = map(_locate_options, texts.gather(indices), choices.gather(indices).to_list(), strict=True)
    has_list[indices.to_numpy()] = list(map(bool, offsets))
    return has_list


def _refers_to_order(texts: pl.Series, is_prompt: Mask, choices: pl.Series) -> Mask:
    """Return whether each text names an option's letter, or lists the options in an unknown form."""
    text, options = pl.col("text"), pl.col("choices")
    is_letter = text.str.contains(r"^\W*[A-J]\W*$") & (_ANSWER_HEADER.search(texts.name) is not None)
    is_letter &= ~options.list.contains(text)
    lists_options = pl.any_horizontal(
        text.str.contains(options.list.join(separator), literal=True)
        for separator in (", ", ",", "\n", "\n- ", "; ", " | ", "|", " / ", '","', '", "', "', '")
    )
    refers_to_order = (
        pl.when(pl.lit(pl.Series(is_prompt)))
        .then(text.str.contains(r"(?i:answer) is\W{0,4}[A-J]\b"))
        .otherwise(text.str.contains(_NAMES_LETTER) | is_letter | lists_options)
    )
    rows = pl.DataFrame({"text": texts, "choices": choices})
    return rows.select(refers_to_order.fill_null(False)).to_series().to_numpy()


def _locate_options(text: str, options: list[str]) -> list[int]:
    """Return the offset in `text` of each option of every complete list such as `(A) cat (B) dog`."""
    offsets: list[int] = []
    partial_list: list[int] = []
    end = 0
    for match in _OPTION_LABEL.finditer(text):
        label = match[1].lower()
        index = int(label) - 1 if label.isdecimal() else ascii_lowercase.index(label)
        if match.start() < end or index not in (0, len(partial_list)):
            continue
        if (option := options[index].strip()) and text.startswith(option, match.end()):
            partial_list = [*partial_list[:index], match.end()]
            end = match.end() + len(option)
        if len(partial_list) == len(options):
            offsets, partial_list = offsets + partial_list, []
    return offsets


def _replace_options(text: str | None, options: list[str], new_options: list[str]) -> str | None:
    if text is None:
        return None
    for number, offset in reversed(list(enumerate(_locate_options(text, options)))):
        index = number % len(options)
        text = text[:offset] + new_options[index].strip() + text[offset + len(options[index].strip()) :]
    return text
