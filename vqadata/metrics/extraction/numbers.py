"""The number that a reply gives as its answer."""

import re
from typing import NamedTuple

from vqadata.metrics.extraction.expressions import NUMBER_PATTERN, UNIT_PATTERN
from vqadata.metrics.extraction.replies import (
    Reply,
    find_conclusion,
    is_refusal,
    list_words,
    split_sentences,
)
from vqadata.text.normalise import NUMBER_WORDS

_TEENS = "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORD_VALUES: dict[str, int] = {
    word: value for value, word in enumerate(f"{NUMBER_WORDS} {_TEENS}".split())
} | {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_UNITS_DIGIT = "|".join(NUMBER_WORDS.split()[1:10])
_NUMBER_WORD = rf"(?:{_TENS.replace(' ', '|')})(?:[- ](?:{_UNITS_DIGIT}))?|{'|'.join(NUMBER_WORD_VALUES)}"
_MENTION = re.compile(
    # List numbers, times, dates, ranges, ordinals and labels are consumed, so that no part of them matches.
    r"^\d\d?[.)] (?=\w)|\d{1,9}(?:[:-]\d{1,9}|/\d\d?/\d{2,4}){1,3}|\d{1,9}(?:st|nd|rd|th)\b"
    r"|(?i:\b(?:figure|image|step|table) \d\d?\b"
    r"|\b(?:the|this|that|each|which|no) one\b|\bone (?:of|another)\b)"
    rf"|(?<![A-Za-z\d_^.])(?<![_^]\{{)(?P<digits>{NUMBER_PATTERN})(?: ?(?!in\b)(?P<unit>{UNIT_PATTERN}))?"
    rf"|\b(?P<word>(?ai:{_NUMBER_WORD}))\b(?!-| hundred)(?: (?!in\b)(?P<word_unit>{UNIT_PATTERN}))?"
)
# The text before a number that is a bound, a rejected value or one of two alternatives.
_INEXACT_PREFIX = re.compile(
    r"(?i)(?:[<>≤≥]=?|\b(?:not|(?:more|less|fewer|greater|rather) than|at (?:least|most)|or)|n't"
    r"|\bbetween(?: \S{1,20} and)?|\d to) ?$"
)
_ALTERNATIVE_SUFFIX = re.compile(rf"(?i) (?:or|to) (?:-?\d|(?:{_NUMBER_WORD}|more|less|fewer)\b)")
_RESULT_PREFIX = re.compile(
    r"(?i)(?:\b(?:is|are|was|were|be|equals?|equal to|total of|get|gives)|[:是为為])"
    r"(?: (?:approximately|about|around|roughly|only|exactly))? ?[€£¥]?$"
)
_EXPLANATION = re.compile(r"(?: [a-z]{1,20})?(?:,? (?:because|since|as|which)\b|, [a-z]| \()")
_ZERO = re.compile(r"(?i)\bthere (?:are|is|were) no\b(?! way| information| image)|^none\b")
_PREFIX_LENGTH = 30


class _Mention(NamedTuple):
    number: str
    unit: str
    #: Whether it follows a word such as "is".
    is_result: bool


def extract_number(reply: Reply, question: str) -> str | None:
    """Return the number that answers `question`, with its unit, or None unless there is exactly one."""
    question_numbers = {mention.number.removesuffix(".0") for mention in _list_mentions(question)}
    for span in reply.iter_marked_spans():
        sentence = split_sentences(span)[0]
        if number := _read_sentence(sentence, question_numbers, is_marked=True):
            return number
        if _ALTERNATIVE_SUFFIX.search(sentence):
            return None
    sentences = [sentence for sentence in reply.sentences if not is_refusal(sentence)]
    has_refusal = len(sentences) < len(reply.sentences)
    bold_numbers = {_read_sentence(span, question_numbers) for span in reply.bold_spans} - {None}
    opening_bold_spans = [
        span for span in reply.bold_spans if len(bold_numbers) == 1 and span in reply.sentences[0]
    ]
    for sentence in (*opening_bold_spans, *find_conclusion(sentences)):
        if number := _read_sentence(sentence, question_numbers):
            return number
    if len(bold_numbers) == 1:
        return bold_numbers.pop()
    if has_refusal:  # any remaining number describes the question, unless the reply ends with a result
        ends_with_result = sentences and sentences[-1] == reply.sentences[-1]
        mentions = _list_mentions(sentences[-1]) if ends_with_result else []
        sentences = sentences[-1:] if any(mention.is_result for mention in mentions) else []
    sentences = [sentence for sentence in sentences if _list_mentions(sentence) or _ZERO.search(sentence)]
    if not sentences:
        return None
    return _read_sentence(_select_sentence(sentences, question, question_numbers), question_numbers)


def _select_sentence(sentences: list[str], question: str, question_numbers: set[str]) -> str:
    """Return the sentence that states the result: a bare number, a final calculation or a restatement."""
    for sentence in (sentences[-1], sentences[0]):
        if len(sentence.split()) == 1:
            return sentence
    if "=" in sentences[-1]:
        return sentences[-1]
    parts = split_sentences(question) or [""]
    request = next((part for part in reversed(parts) if part.endswith("?")), parts[-1])
    request_words = {word for word in list_words(request) if len(word) > 3}

    def rank_sentence(sentence: str) -> tuple[bool, int]:
        numbers = {mention.number for mention in _list_mentions(sentence)} or {"0"}
        return not numbers <= question_numbers, len(request_words.intersection(list_words(sentence)))

    return max(reversed(sentences), key=rank_sentence)


def _read_sentence(sentence: str, question_numbers: set[str], *, is_marked: bool = False) -> str | None:
    """Return the only number that `sentence` asserts, ignoring operands and numbers from the question."""
    # After a marker, a leading number is the answer, unless it starts a list or a calculation.
    if is_marked and (match := _MENTION.match(sentence)) and _EXPLANATION.match(sentence, match.end()):
        sentence = match[0]
    mentions = _list_mentions(sentence.rpartition("=")[2]) or _list_mentions(sentence)
    if not mentions:
        return "0" if _ZERO.search(sentence) else None
    new_mentions = [
        mention for mention in mentions if mention.number.removesuffix(".0") not in question_numbers
    ]
    results = [mention for mention in mentions if mention.is_result]
    new_results = [mention for mention in new_mentions if mention.is_result]
    for candidates in (new_results, new_mentions, results, mentions):
        if len({mention.number for mention in candidates}) == 1:
            number, unit, _ = candidates[0]
            return f"{number}{unit}" if unit in ("", "%", "°") else f"{number} {unit}"
    return None


def _list_mentions(text: str) -> list[_Mention]:
    mentions = []
    for match in _MENTION.finditer(text):
        if not (match["digits"] or match["word"]):
            continue
        prefix = text[max(0, match.start() - _PREFIX_LENGTH) : match.start()]
        if _INEXACT_PREFIX.search(prefix) or _ALTERNATIVE_SUFFIX.match(text, match.end()):
            continue
        number = match["digits"] or str(sum(map(NUMBER_WORD_VALUES.__getitem__, list_words(match["word"]))))
        unit = match["unit"] or match["word_unit"] or ""
        mentions.append(_Mention(number, unit, is_result=_RESULT_PREFIX.search(prefix) is not None))
    return mentions
