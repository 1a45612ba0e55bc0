"""The answer in a reply to a question without options.

The form of the reference (yes or no, a number, a letter or other text) selects the rule. Its value never
influences which part of the reply is extracted.
"""

import re
from functools import partial

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import map_distinct
from vqadata.metrics.extraction.expressions import (
    are_equivalent,
    format_like_reference,
    is_code,
    parse_quantity,
)
from vqadata.metrics.extraction.numbers import NUMBER_WORD_VALUES, extract_number
from vqadata.metrics.extraction.options import extract_option
from vqadata.metrics.extraction.replies import (
    Reply,
    convert_to_plain_text,
    is_refusal,
    parse_replies,
    remove_wrappers,
    split_sentences,
    trim_questions,
)
from vqadata.metrics.extraction.yes_no import YES_NO_WORDS, extract_yes_no
from vqadata.metrics.references import LETTER_REFERENCE, MAX_SHORT_ANSWER_LENGTH
from vqadata.text.languages import Lexicon, get_lexicon
from vqadata.text.normalise import normalise_answer

_MAX_SHORT_WORD_COUNT = 3

_UNKNOWN_OPTIONS = ("",) * 10
_PLAIN_WORDS = r"^[\p{L}&&[^\p{Han}\p{Hangul}]]+(?: \p{L}+)?$"
_CLAUSE_END = re.compile(r"[,.!;\n\N{ARABIC COMMA}\N{DEVANAGARI DANDA}]")
_STATEMENT = re.compile(r"(?:It's|They're|.{1,120}? (?:is|are|was|were|appears to be|says|reads)):? (.+)")


def extract_open_answers(data: Dataset, replies: pl.Series, is_pending: pl.Series) -> pl.Series:
    """Replace each `is_pending` reply with its answer, or with null if it is unreadable.

    An answer that is equivalent to the row's `answer`, such as `1/2` for `0.5`, takes that spelling.
    Where that reference is a description, only reasoning blocks and chat tokens are removed.
    """
    reply, reference = pl.col("reply"), pl.col("reference")
    rows = data.select("question", reference=pl.col("answer")).with_columns(reply=replies).with_row_index()
    rows = rows.filter(is_pending, reference.is_not_null())
    rows = rows.with_columns(reply=remove_wrappers(rows["reply"]))
    answers = replies.clone().scatter(rows["index"], rows["reply"])

    rows = rows.filter(reference.str.len_chars() <= MAX_SHORT_ANSWER_LENGTH)
    if rows.is_empty():
        return answers
    lexicon = get_lexicon(data)
    known_words = [*YES_NO_WORDS, *NUMBER_WORD_VALUES, *lexicon.yes_no, *lexicon.numbers]
    has_plain_reference = reference.str.contains(_PLAIN_WORDS) & (reference.str.len_chars() > 1)
    has_text_reference = has_plain_reference & ~reference.str.to_lowercase().is_in(known_words)
    rows = rows.filter(~(has_text_reference & reply.str.contains(_PLAIN_WORDS))).with_columns(
        # One-word replies do not depend on the question, so few distinct cases remain.
        question=pl.when(reply.str.contains(r"\s")).then("question")
    )
    cases = rows.group_by("reply", "reference", "question").agg("index")
    plain_references = map_distinct(cases["reference"], convert_to_plain_text)
    arguments = parse_replies(cases["reply"]), cases["reply"], cases["reference"], plain_references
    extracted = map(
        partial(_extract_answer, lexicon), *arguments, trim_questions(cases["question"]), strict=True
    )
    results = cases.select("index", answer=pl.Series(list(extracted), dtype=pl.String)).explode("index")
    return answers.scatter(results["index"], results["answer"]) if len(cases) else answers


def _extract_answer(
    lexicon: Lexicon, reply: Reply, written_reply: str, reference: str, plain_reference: str, question: str
) -> str | None:
    word = normalise_answer(reference) if lexicon else reference.lower().rstrip(".")
    plain_reference = str(lexicon.numbers.get(word, NUMBER_WORD_VALUES.get(word, plain_reference)))
    if (meaning := YES_NO_WORDS.get(lexicon.yes_no.get(word, word))) is not None:
        if (predicted := _extract_meaning(lexicon, reply, question)) is not None:
            return reference if predicted == meaning else "yes" if predicted else "no"
    elif match := re.match(LETTER_REFERENCE, reference):
        if (index := extract_option(reply, _UNKNOWN_OPTIONS, question)) is not None:
            return reference if (letter := chr(ord("A") + index)) == match[1] else letter
    elif parse_quantity(plain_reference) and not is_code(reference):
        if (number := extract_number(reply, question) or _find_number_word(lexicon, reply)) is not None:
            return (
                reference
                if are_equivalent(number, plain_reference)
                else format_like_reference(number, plain_reference)
            )
    else:
        text = _extract_text(reply, written_reply, plain_reference)
        return (
            reference if text and (text == plain_reference or are_equivalent(text, plain_reference)) else text
        )
    is_short = len(reply.text.split()) <= _MAX_SHORT_WORD_COUNT and not is_refusal(reply.text)
    return written_reply if is_short and reply.text else None


def _extract_meaning(lexicon: Lexicon, reply: Reply, question: str) -> bool | None:
    """Read a yes or no in English, as a binary label, or in one of the dataset's languages."""
    if reply.text in ("0", "1"):
        return reply.text == "1"
    for text in (*reply.iter_marked_spans(), reply.text) if lexicon else ():
        if word := lexicon.yes_no.get(normalise_answer(_CLAUSE_END.split(text, 1)[0])):
            return word == "yes"
    return extract_yes_no(reply, question)


def _find_number_word(lexicon: Lexicon, reply: Reply) -> str | None:
    """Return the only number word of the dataset's languages in a one-sentence reply."""
    if not lexicon.numbers or len(reply.sentences) != 1:
        return None
    phrase = normalise_answer(reply.text)
    words = [phrase] if phrase in lexicon.numbers else phrase.split()
    values = {lexicon.numbers[word] for word in words if word in lexicon.numbers}
    is_article = values == {1} and words[0] not in lexicon.numbers  # as in "No veo un perro"
    return str(values.pop()) if len(values) == 1 and not is_article else None


def _extract_text(reply: Reply, written_reply: str, reference: str) -> str | None:
    """Return a marked answer, a bold one, or the complement in "The car is red"."""
    expected_word_count = len(reference.split())
    if (span := next(reply.iter_marked_spans(), None)) is not None:
        first_sentence = split_sentences(span)[0] if len(split_sentences(reference)) == 1 else span
        return _trim_phrase(first_sentence)
    if len(reply.bold_spans) == 1:
        return _trim_phrase(reply.bold_spans[0])
    extra_word_count = len(reply.text.split()) - expected_word_count
    is_sentence = extra_word_count > 0 and not is_refusal(reply.sentences[0])
    if is_sentence and not _STATEMENT.match(reference) and (match := _STATEMENT.match(reply.sentences[0])):
        return _trim_phrase(match[1])
    if extra_word_count > expected_word_count + _MAX_SHORT_WORD_COUNT or not reply.text:
        return None
    return reply.text if "\\" in written_reply or "$" in written_reply[1:] else written_reply


def _trim_phrase(text: str) -> str:
    return text.strip("\"'} " if "{" not in text else "\"' ").removesuffix(".").strip("\"' ")
