"""Yes/no answers, number words and counting phrases in languages other than English.

A word list applies only to data in its language: `elf` is 11 in German and `on` is 10 in Turkish.
"""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import msgspec
import polars as pl

from vqadata.core.factorize import map_distinct
from vqadata.core.manifest import WordLists
from vqadata.core.view import DatasetView
from vqadata.errors import InputError
from vqadata.text.normalise import normalise_answer

MAX_NUMBER = 100
MAX_WORD_LIST_BYTES = 2**17
#: A language is detected if this fraction of the rows have one of its question words, or its yes or no.
MIN_LANGUAGE_FRACTION = 0.01
_SAMPLE_SIZE = 2_000
_ENGLISH_QUESTION = r"(?i-u:\b(?:what|which|how|who|where|why|the|this|that|these|there|are|does)\b)"
# These scripts attach a counter or a particle to a word without a space.
_UNSPACED_SCRIPT_PREFIXES = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "HANGUL", "LAO", "KHMER", "MYANMAR")


class _Language(WordLists, frozen=True):
    markers: tuple[str, ...] = ()
    script: str | None = None


@dataclass(frozen=True)
class Lexicon:
    """The non-English words of a dataset, keyed by `normalise_answer`. It is empty for English data.

    A word can be in both mappings: Vietnamese `không` is "no", and 0 in reply to a counting question.
    """

    #: Maps a word to "yes" or "no".
    yes_no: dict[str, str] = field(default_factory=dict)
    numbers: dict[str, int] = field(default_factory=dict)
    how_many: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.yes_no or self.numbers or self.how_many)

    def is_counting_question(self, questions: pl.Series) -> pl.Series:
        """Return whether each question is not in English and contains one of the `how_many` phrases."""
        has_phrase = _fold_case(questions).str.contains(build_phrase_pattern(self.how_many))
        return has_phrase & ~is_english(questions)

    def parse_leading_number(self, normalised_answers: pl.Series) -> pl.Series:
        """Return the value of the number word that starts each answer, as in `dos perros`, or null."""
        prefixes = {word if _is_unspaced(word) else f"{word} ": value for word, value in self.numbers.items()}
        pattern = "|".join(map(pl.escape_regex, sorted(prefixes, key=len, reverse=True)))
        matches = (normalised_answers + " ").str.extract(f"^({pattern})")
        return matches.replace_strict(prefixes, default=None, return_dtype=pl.Int64)


def get_lexicon(data: DatasetView) -> Lexicon:
    """Return the words of the languages of `data`, together with the word lists that it was loaded with."""
    rows = data.select("question", "answer")
    return detect_lexicon(rows["question"], rows["answer"], data.metadata.word_lists)


def detect_lexicon(questions: pl.Series, answers: pl.Series, user_lists: WordLists | None = None) -> Lexicon:
    """Return the words of the languages of `questions` and `answers`. `user_lists` take precedence."""
    lists = [_load_word_lists(code) for code in detect_languages(questions, answers)]
    lists += [user_lists] if user_lists else []
    return Lexicon(
        yes_no={
            normalise_answer(word): meaning
            for each in lists
            for meaning, words in (("yes", each.yes), ("no", each.no))
            for word in words
        },
        numbers={normalise_answer(word): value for each in lists for word, value in each.numbers.items()},
        how_many=tuple(phrase for each in lists for phrase in each.how_many),
    )


def detect_languages(questions: pl.Series, answers: pl.Series) -> list[str]:
    """Return the codes of the bundled languages that `questions` or the yes/no `answers` are written in."""
    min_row_count = max(1, MIN_LANGUAGE_FRACTION * len(questions))
    other_questions = questions.filter(~is_english(questions)).cast(pl.String).drop_nulls()
    stride = max(1, len(other_questions) // _SAMPLE_SIZE)
    sample = _fold_case(other_questions.sort().gather_every(stride))
    answer_counts = _count_yes_no_words(answers)

    def is_in_questions(language: _Language) -> bool:
        if stride * len(sample) < min_row_count:
            return False
        phrases = build_phrase_pattern([*language.markers, *language.how_many])
        pattern = rf"\p{{{language.script}}}" if language.script else phrases
        return stride * int(sample.str.contains(pattern).sum()) >= min_row_count

    def is_in_answers(language: _Language) -> bool:
        yes_count, no_count = (
            sum(answer_counts.get(word, 0) for word in words) for words in (language.yes, language.no)
        )
        return min(yes_count, no_count) >= min_row_count

    return [code for code, each in _load_languages().items() if is_in_questions(each) or is_in_answers(each)]


def is_english(questions: pl.Series) -> pl.Series:
    """Return whether each question contains an English question word or determiner."""
    return questions.cast(pl.String).str.contains(_ENGLISH_QUESTION).fill_null(False)


def build_phrase_pattern(phrases: Iterable[str]) -> str:
    """Return a polars regular expression for the longest of `phrases`, in lower case, as whole words."""
    patterns = []
    for phrase in sorted(filter(None, phrases), key=lambda phrase: (-len(phrase), phrase)):
        escaped = pl.escape_regex(unicodedata.normalize("NFC", phrase.lower()))
        patterns.append(escaped if _is_unspaced(phrase) else rf"\b{escaped}\b")
    return "|".join(patterns) or r"[^\s\S]"


def read_word_lists(path: Path) -> WordLists:
    """Read a TOML file with any of the keys `yes`, `no`, `how_many` and `numbers`."""
    if path.stat().st_size > MAX_WORD_LIST_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_WORD_LIST_BYTES:,} bytes for word lists.")
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=WordLists)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(
            f'{path}: {error}. Word lists are UTF-8 TOML, such as: yes = ["bai"], no = ["ez"], '
            'how_many = ["zenbat"] and numbers = { "bi" = 2 }, each on its own line.'
        ) from error


def _is_unspaced(phrase: str) -> bool:
    return any(unicodedata.name(last, "").startswith(_UNSPACED_SCRIPT_PREFIXES) for last in phrase[-1:])


def _fold_case(texts: pl.Series) -> pl.Series:
    return map_distinct(
        texts.cast(pl.String).fill_null(""), lambda uniques: uniques.str.normalize("NFC").str.to_lowercase()
    )


def _count_yes_no_words(answers: pl.Series) -> dict[str, int]:
    words = [word for each in _load_languages().values() for word in (*each.yes, *each.no)]
    counts = answers.rename("answer").value_counts().cast({"answer": pl.String})
    word = pl.col("answer").str.to_lowercase().str.strip_chars(" .!")
    return dict(counts.filter(word.is_in(words)).group_by(word).agg(pl.sum("count")).iter_rows())


@cache
def _load_languages() -> dict[str, _Language]:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=dict[str, _Language])


@cache
def _load_word_lists(code: str) -> WordLists:
    """Return the bundled lists for `code`, with every cardinal form of 0 to `MAX_NUMBER` in CLDR."""
    from unicode_rbnf import RbnfEngine

    language = _load_languages()[code]
    if code not in RbnfEngine.get_supported_languages():
        return language
    engine = RbnfEngine.for_language(code)
    numbers = {
        word.replace("\N{ZERO WIDTH SPACE}", ""): value
        for value in range(MAX_NUMBER + 1)
        for word in engine.format_number(value).text_by_ruleset.values()
    }
    return msgspec.structs.replace(language, numbers=numbers | language.numbers)
