"""Keys that match spelling variants of the same answer."""

import re
import string

import polars as pl

from vqadata.core.factorize import map_distinct
from vqadata.text.inflect import to_singular
from vqadata.text.normalise import normalise_answer, normalise_evalai, normalise_official, normalised

_VARIANTS = {
    "aeroplane": "airplane", "aluminium": "aluminum", "blonde": "blond", "catsup": "ketchup",
    "doughnut": "donut", "grey": "gray", "moustache": "mustache", "omelette": "omelet", "pyjama": "pajama",
    "racquet": "racket", "tyre": "tire", "yoghurt": "yogurt", "barbeque": "barbecue", "bbq": "barbecue",
    "tv": "television", "disk": "disc", "kerb": "curb", "plough": "plow", "jewellery": "jewelry",
}  # fmt: skip
_BRITISH_SPELLING = re.compile(r"(?<=\w{3})our|(?<=\w[tb])re\b|(?<=\w{3})is(?=e[sd]?\b|ation|ing)")
_AMERICAN_SPELLINGS = {"our": "or", "re": "er", "is": "iz"}
_DOUBLE_LETTERS = {2 * letter: letter for letter in string.ascii_lowercase}


def compute_spelling_keys(answers: pl.Series) -> pl.DataFrame:
    """Return rows of `answer`, an index into `answers`, and `key`. Spelling variants share a key.

    Keys ignore case, punctuation, spaces, number words, plurals, doubled letters, word order and
    British spelling, so `grey T-shirts` and `gray tshirt` share one. So do any two answers that an
    evaluator treats as equal. False matches are preferred to missed ones.
    """
    all_answers = answers.alias("form").to_frame().with_row_index("answer")
    # The three normalisers can disagree only on these answers.
    irregular = all_answers.filter(pl.col("form").str.contains("[^a-z0-9 ]|^(?:an?|the| )*$"))
    inputs = {normalise_answer: all_answers, normalise_official: irregular, normalise_evalai: irregular}
    forms = pl.concat(
        rows.with_columns(normalised(rows["form"], form)) for form, rows in inputs.items()
    ).unique()
    words = forms["form"].str.replace_all("'", "", literal=True).str.split(" ")
    canonical_words = map_distinct(
        words.explode(), lambda uniques: pl.Series(list(map(normalise_word, uniques)), dtype=pl.String)
    )
    rows = forms.with_row_index("row").select(pl.col("row", "answer").repeat_by(words.list.len()).explode())
    lists = rows.with_columns(word=canonical_words).group_by("row", "answer").agg("word")
    keys = (pl.col("word").list.join(""), pl.col("word").list.sort().list.join(""))
    return pl.concat(
        lists.select("answer", key=key.str.replace_many(_DOUBLE_LETTERS)) for key in keys
    ).unique()


def normalise_word(word: str) -> str:
    """Return `word` in the singular and in American spelling, or "" for a conjunction."""
    word = "" if word in ("and", "&") else to_singular(word)
    return _BRITISH_SPELLING.sub(lambda match: _AMERICAN_SPELLINGS[match[0]], _VARIANTS.get(word, word))
