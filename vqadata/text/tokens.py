"""Tokenisers for questions, answers and captions."""

import polars as pl

from vqadata.text.chinese import QUESTION_WORDS

# These scripts put no spaces between words, so each character is a token.
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_LETTERS = rf"[\w&&[^{_UNSPACED_SCRIPTS}]]+"
_WORD = rf"{QUESTION_WORDS}|[{_UNSPACED_SCRIPTS}]|{_LETTERS}(?:'[a-z]+)?"


def tokenise(text: pl.Expr) -> pl.Expr:
    """Return each text's lower-case words, without punctuation. Null gives an empty list."""
    return text.fill_null("").str.to_lowercase().str.extract_all(_WORD)


_TREEBANK_WORD = "|".join(
    [
        rf"[{_UNSPACED_SCRIPTS}]",
        r"(?:[a-z]\.){2,}",
        r"(?:mr|mrs|ms|dr|st|jr|mt|ave|blvd|rd|inc|co|corp|ltd|etc|vs|ft)\.",
        r"\d+(?:[.,:]\d+)+",
        r"n't\b|'(?:s|re|m|ve|d|ll|em|\d0s)\b|'n'",
        rf"(?:[odl]')?{_LETTERS}(?:[-/]{_LETTERS}|\.[a-z]+)*",
        r"[^\w\s'\"`.?!,:;\-\p{P}]|[()\[\]{}&#%*/@\\]",
    ]
)


def tokenise_captions(captions: pl.Series) -> pl.Series:
    """Return the tokens of the COCO caption evaluator's Penn Treebank tokeniser, except in rare cases."""
    text = captions.fill_null("").str.to_lowercase().str.replace_all("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return text.str.replace_all(r"(\w)(n't)\b|\b(can)(not)\b", "$1$3 $2$4").str.extract_all(_TREEBANK_WORD)
