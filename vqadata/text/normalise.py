"""Answer normalisation: the official evaluators' rules, and vqadata's default."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import polars as pl

from vqadata.text.string_encoder import StringCodes, StringEncoder

_PUNCTUATION = frozenset(';/[]"{}()=+\\_-><@`,?!')
NUMBER_WORDS = "zero one two three four five six seven eight nine ten"
#: Letters that occur in no article or number word, so that normalisation never changes their counts.
STABLE_LETTERS = "pmb"
_CONTRACTIONS = """
    ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't
    haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am mightn't mightn't've
    might've mustn't must've needn't not've o'clock oughtn't 'ow's'at shan't she'd've should've
    shouldn't shouldn't've somebody'd've somebody'll somebody's someone'd someone'd've someone'll
    someone's something'd something'd've something'll that's there'd there'd've there're there's
    they'd they'd've they'll they're they've 'twas wasn't we'd've we've weren't what'll what're what's
    what've when's where'd where's where've who'd who'd've who'll who's who've why'll why're why's
    won't would've wouldn't wouldn't've y'all y'all'll y'all'd've you'd you'd've you'll you're you've
"""
# The official evaluator restores one missing apostrophe, and has one entry reversed.
_WORD_REPLACEMENTS = {
    **{
        word[:index] + word[index + 1 :]: word
        for word in _CONTRACTIONS.split()
        for index in range(len(word))
        if word[index] == "'"
    },
    "somebody'd": "somebodyd",
    **{word: str(number) for number, word in enumerate(NUMBER_WORDS.split())},
    "none": "0",
    **dict.fromkeys(["a", "an", "the"], ""),
}
_DIGIT_COMMA_DIGIT = re.compile(r"\d,\d")
_PERIOD = re.compile(r"\.(?!\d)")
_MAX_PERIOD_DELETIONS = 32  # the evaluator passes re.UNICODE where a count is expected
# Symbols that distinguish answers but that the official rules delete, with their surrounding spaces.
_SIGNIFICANT_SYMBOL = re.compile(
    r"""
      [ ]?(?<![a-z]{3})[<>]=?[ ]?(?=-?\.?\d) | [ ][<>]=?[ ]  # < 5 mm, but not a tag
    | (?<![\w-])-(?=\.?\d) | ^-[ ](?=\d)                     # -5 cm
    | (?<=\w)[ ]?\++[ ]? | (?<=\w)-(?![\w-])                 # 2x + 3, HER2+, HER2-
    | (?<=\d)/(?=\d)                                         # 1/2
    """,
    re.VERBOSE,
)
# Each match of `_SIGNIFICANT_SYMBOL` starts at one of these, or at the space before it.
_SYMBOL_CANDIDATE = re.compile(r"[<>+/-]")
_FINAL_LETTER_A = re.compile(r"(?<=\w )a(?=\.?$)")  # hepatitis A
# A comma between digits that does not group thousands, as in 4,2.
_LIST_COMMA = re.compile(r",(?<=\d,)(?=\d)(?!(?:\d\d,){0,3}\d{3}(?!\d))")
_FINAL_PUNCTUATION = "。\N{FULLWIDTH EXCLAMATION MARK}\N{DEVANAGARI DANDA}\N{ARABIC FULL STOP}"
# Non-ASCII digits, and invisible direction marks, zero-width spaces and soft hyphens.
_NON_ASCII_VARIANT = re.compile(
    r"[^\D0-9]|[\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)
# Private-use code points replace those symbols while the official rules run.
_TO_PLACEHOLDER = {ord(symbol): 0xE000 + index for index, symbol in enumerate("<>=-+/a")}
_FROM_PLACEHOLDER = {chr(placeholder): chr(symbol) for symbol, placeholder in _TO_PLACEHOLDER.items()}
_TRIM_CANDIDATE = r"^[^!-~]|[^!-~]$|[\n\t]"
_REPLACED_WORD = "|".join(word for word in _WORD_REPLACEMENTS if word.isalpha())
_NORMALISATION_CANDIDATE = rf"[^a-z0-9 ]|^ | $|  |(?:^| )(?:{_REPLACED_WORD})(?: |$)"


def trim_answer(answer: str) -> str:
    """Replace newlines and tabs with spaces, and strip outer whitespace."""
    return answer.replace("\n", " ").replace("\t", " ").strip()


def normalise_official(answer: str) -> str:
    """Apply the official VQA evaluator's punctuation rules, then its digit, article and contraction rules."""
    answer = cleaned = trim_answer(answer)
    has_digit_comma = "," in answer and _DIGIT_COMMA_DIGIT.search(answer)
    for mark in _PUNCTUATION.intersection(answer):
        should_delete = has_digit_comma or f"{mark} " in answer or f" {mark}" in answer
        cleaned = cleaned.replace(mark, "" if should_delete else " ")
    words = _PERIOD.sub("", cleaned, count=_MAX_PERIOD_DELETIONS).lower().split()
    return " ".join(filter(None, map(_WORD_REPLACEMENTS.get, words, words, strict=True)))


def normalise_evalai(answer: str) -> str:
    """Apply the rules of the EvalAI servers, which TextVQA, MMF and LLaVA use."""
    return normalise_official(answer.lower().replace(",", "").replace("?", "").replace("'s", " 's"))


def normalise_answer(answer: str) -> str:
    """Apply the official rules, except where they would merge different answers: `A`, `-5`, `HER2+`."""
    if not answer.isascii():
        answer = convert_digits_to_ascii(unicodedata.normalize("NFC", answer))
    lowered = trim_answer(answer).lower()
    stripped = lowered.rstrip(_FINAL_PUNCTUATION)
    escaped = _escape_symbols(stripped)
    result = normalise_official(_LIST_COMMA.sub(" ", escaped))
    if escaped != stripped:
        for placeholder, symbol in _FROM_PLACEHOLDER.items():
            result = result.replace(placeholder, symbol)
    return result or lowered.rstrip(".") or lowered


def convert_digits_to_ascii(text: str) -> str:
    """Convert the decimal digits of any script to ASCII, and delete invisible formatting characters."""
    return _NON_ASCII_VARIANT.sub(lambda match: str(unicodedata.decimal(match[0], "")), text)


def _escape_symbols(text: str) -> str:
    """Replace each significant symbol with its placeholder.

    The pattern is tried only at candidates, because a scan with it is slower than all the other rules.
    """
    if text.endswith((" a", " a.")):
        text = _FINAL_LETTER_A.sub(chr(_TO_PLACEHOLDER[ord("a")]), text)
    pieces: list[str] = []
    end = 0
    for candidate in _SYMBOL_CANDIDATE.finditer(text):
        start = candidate.start()
        if start >= end and (
            match := _SIGNIFICANT_SYMBOL.match(text, max(start - 1, end))
            or _SIGNIFICANT_SYMBOL.match(text, start)
        ):
            pieces += text[end : match.start()], match[0].strip().translate(_TO_PLACEHOLDER)
            end = match.end()
    return "".join(pieces) + text[end:]


def normalised(answers: pl.Series, form: Callable[[str], str] = normalise_answer) -> pl.Series:
    """Return `answers` normalised by `form`, one of this module's string functions. Nulls stay null."""
    codes, vocabulary = encode_normalised(answers, form)
    return vocabulary.append(pl.Series([None], dtype=pl.String)).gather(codes).alias(answers.name)


def encode_normalised(
    answers: pl.Series, form: Callable[[str], str] = normalise_answer
) -> tuple[StringCodes, pl.Series]:
    """Return `(codes, vocabulary)` such that `vocabulary[codes]` is the normalised answers. Null is -1."""
    encoder = StringEncoder()
    raw_codes = encoder(answers)
    raw_answers = encoder.get_vocabulary()
    indices, normalised_answers = normalise_affected(raw_answers, form)
    raw_to_normalised = np.concatenate([np.arange(len(raw_answers)), [-1]], dtype=np.int32)
    raw_to_normalised[indices.to_numpy()] = encoder(normalised_answers)
    return raw_to_normalised[raw_codes], encoder.get_vocabulary()


def normalise_affected(answers: pl.Series, form: Callable[[str], str]) -> tuple[pl.Series, pl.Series]:
    """Return the indices of the `answers` that `form` may change, and their normalised values.

    A regular expression selects them, so that `form`, a Python function, skips most answers.
    """
    indices = answers.str.contains(
        _TRIM_CANDIDATE if form is trim_answer else _NORMALISATION_CANDIDATE
    ).arg_true()
    return indices, pl.Series(list(map(form, answers.gather(indices).to_list())), dtype=pl.String)
