"""Derives question types from question prefixes, and answer types from reference answers."""

import math

import numpy as np
import polars as pl

from vqadata.core.factorize import map_distinct
from vqadata.text import chinese
from vqadata.text.languages import Lexicon, is_english
from vqadata.text.normalise import NUMBER_WORDS, normalised
from vqadata.text.string_encoder import StringEncoder

OTHER_QUESTION_TYPE = "none of the above"
UNKNOWN_ANSWER_TYPE = "unknown"

# VQA's 64 prefixes, grouped by first word.
_PREFIX_CONTINUATIONS = {
    "are": ["", "the", "there", "there any", "these", "they"],
    "can": ["you"],
    "could": [""],
    "do": ["", "you"],
    "does": ["the", "this"],
    "has": [""],
    "how": ["", "many", "many people are", "many people are in"],
    "is": ["", "he", "it", "that a", "the", "the man", "the person", "the woman", "there", "there a",
           "this", "this a", "this an", "this person"],
    "was": [""],
    "what": ["", "animal is", "are", "are the", "brand", "color", "color are the", "color is",
             "color is the", "does the", "is", "is in the", "is on the", "is the", "is the color of the",
             "is the man", "is the name", "is the person", "is the woman", "is this", "kind of",
             "number is", "room is", "sport is", "time", "type of"],
    "where": ["are the", "is the"],
    "which": [""],
    "who": ["is"],
    "why": ["", "is the"],
}  # fmt: skip
VQA_PREFIXES = tuple(
    f"{first} {rest}".strip() for first, rests in _PREFIX_CONTINUATIONS.items() for rest in rests
)

_FUNCTION_WORDS = (
    "what|what's|which|who|whose|where|when|why|how|is|are|was|were|do|does|did|can|could|has|have|will|"
    "would|a|an|the|this|that|these|those|there|it|he|she|they|you|any|of|in|on|at|for|to|from|with|kind|type"
)
_MAX_PREFIX_WORDS = 6
_CONTENT_PREFIX = rf"^((?:(?:{_FUNCTION_WORDS}) ){{0,5}}[^ ]+)"
# Every other answer has the type "other". That includes "none", which is often a finding, not a count.
_YES_NO_OR_NUMBER_CANDIDATE = (
    r"(?i)\p{Han}|^\W*(?:(?:an?|the)\W+)*"
    rf"(?:\d|(?:yes|no|true|false)\W*$|(?:{'|'.join(NUMBER_WORDS.split())})\b)"
)


def match_vqa_question_types(questions: pl.Series) -> pl.Series:
    """Return the longest VQA prefix that matches each question's first words."""
    return map_distinct(
        questions,
        lambda uniques: _extract_vqa_prefix(_normalise_questions(uniques)).fill_null(OTHER_QUESTION_TYPE),
    )


def match_question_types(questions: pl.Series, types: pl.Series) -> pl.Series:
    """Return the longest of `types` that consists of each question's first words, or else null."""
    known_types = types.drop_nulls().unique().implode()
    words = _normalise_questions(questions).str.split(" ")
    prefixes = (
        words.list.head(count).list.join(" ").str.strip_chars_end(",.:;!")
        for count in range(_MAX_PREFIX_WORDS, 0, -1)
    )
    matches = pl.coalesce(pl.when(prefix.is_in(known_types)).then(prefix) for prefix in prefixes)
    return pl.select(question_type=matches).to_series()


def infer_question_types(questions: pl.Series) -> pl.Series:
    """Return types learned from frequent prefixes, so that "what organ" is distinct from "what".

    A content prefix ends at the first content word. It is a type if at least max(2, sqrt(rows) / 2)
    questions share it. Other questions get their VQA prefix, or else their first word if it is as frequent.
    Chinese questions get their question word, together with its noun if that pair is as frequent.
    """
    encoder = StringEncoder()
    codes = encoder(questions.fill_null(""))
    texts = _normalise_questions(encoder.get_vocabulary())
    candidates = chinese.extract_question_markers(texts).with_columns(
        content_prefix=texts.str.extract(_CONTENT_PREFIX).str.strip_chars_end(",.:;!"),
        vqa_prefix=_extract_vqa_prefix(texts),
        first_word=texts.str.extract(r"^([^ ]+) "),
        row_count=pl.Series(np.bincount(codes, minlength=len(texts))),
    )
    min_row_count = max(2, math.sqrt(len(questions)) / 2)

    def select_if_frequent(column: str, *conditions: pl.Expr) -> pl.Expr:
        return pl.when(pl.sum("row_count").over(column) >= min_row_count, *conditions).then(column)

    is_longer = pl.col("content_prefix").str.len_bytes() > pl.col("vqa_prefix").str.len_bytes().fill_null(0)
    types = candidates.select(
        question_type=pl.coalesce(
            select_if_frequent("content_prefix", is_longer, pl.col("marker").is_null()),
            "vqa_prefix",
            select_if_frequent("topic"),
            "marker",
            select_if_frequent("first_word"),
            pl.lit(OTHER_QUESTION_TYPE),
        )
    )
    return types.to_series().gather(codes)


def infer_answer_types(references: pl.Series) -> pl.Series:
    """Return each row's most frequent reference type: `yes/no`, `number`, `other`, or `unknown` if empty."""
    lists = references.fill_null([])
    encoder = StringEncoder()
    codes, raw_answers = encoder(lists.explode()), encoder.get_vocabulary()
    indices = raw_answers.str.contains(_YES_NO_OR_NUMBER_CANDIDATE).arg_true().to_numpy()
    candidates = normalised(raw_answers.gather(indices))
    is_yes_no = candidates.is_in(["yes", "no", "true", "false", *chinese.YES_OR_NO]).to_numpy()
    is_number = candidates.str.contains(rf"^[-<>=$£€]*\d|^{chinese.COUNT}$").to_numpy()
    yes_no, number, other, unknown = range(4)
    code_to_type = np.full(len(raw_answers) + 1, other, np.int32)
    code_to_type[-1] = unknown  # null has the code -1
    code_to_type[indices] = np.select([is_yes_no, is_number], [yes_no, number], other)
    row_offsets = np.repeat(np.arange(0, 4 * len(lists), 4), lists.list.len().to_numpy())
    votes = np.bincount(row_offsets + code_to_type[codes], minlength=4 * len(lists)).reshape(-1, 4)[
        :, :unknown
    ]
    row_types = np.where(votes.any(axis=1), votes.argmax(axis=1), unknown)
    return pl.Series(["yes/no", "number", "other", UNKNOWN_ANSWER_TYPE]).gather(row_types)


def refine_answer_types(rows: pl.DataFrame, lexicon: Lexicon) -> pl.Series:
    """Return the `answer_type` of `rows`, with "other" replaced where `lexicon` has the `answer`.

    A number word may have a noun or a counter after it only in reply to a counting question, since many
    languages use "one" as an article.
    """
    if not lexicon:
        return rows["answer_type"]
    answers, answer_type = normalised(rows["answer"].cast(pl.String)), pl.col("answer_type").cast(pl.String)
    has_number = map_distinct(answers, lexicon.parse_leading_number).is_not_null()
    return rows.select(
        answer_type=pl.when(answer_type != "other").then(answer_type)
        .when(has_number & lexicon.is_counting_question(rows["question"])).then(pl.lit("number"))
        .when(answers.is_in([*lexicon.yes_no])).then(pl.lit("yes/no"))
        .when(answers.is_in([*lexicon.numbers]) & ~is_english(rows["question"])).then(pl.lit("number"))
        .otherwise(answer_type)
    ).to_series()  # fmt: skip


def _normalise_questions(questions: pl.Series) -> pl.Series:
    """Return `questions` in lower case, without question marks and with single spaces."""
    lowered = questions.str.to_lowercase().str.replace_all("?", "", literal=True)
    return lowered.str.replace_all(r"\s\s+|[^\S ]", " ").str.strip_chars()


def _extract_vqa_prefix(questions: pl.Series) -> pl.Series:
    return questions.str.extract(f"^({'|'.join(sorted(VQA_PREFIXES, key=len, reverse=True))})(?: |$)")
