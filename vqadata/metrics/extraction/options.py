"""The option that a reply to a multiple-choice question selects."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

from vqadata.metrics.extraction.expressions import are_equivalent, parse_quantity
from vqadata.metrics.extraction.numbers import extract_number
from vqadata.metrics.extraction.replies import Reply, find_conclusion, is_refusal, split_sentences
from vqadata.metrics.extraction.yes_no import YES_NO_WORDS, extract_yes_no
from vqadata.text.normalise import normalise_answer

_CJK = r"\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af"
_LETTER = r"(?<![A-Za-z\d])[A-Z](?![A-Za-z\d])"
_SEVERAL_LETTERS = re.compile(
    rf"\(?{_LETTER}\)?(?: ?(?:,? (?:or|and) |[,/&或和]) ?\(?{_LETTER}\)?){{1,25}}(?! (?!are|is)[a-z])"
)
# At the start of a marked span. "A dog" and "I think" name no letter.
_LEADING_LETTER = re.compile(
    r"[\s\"'{]{0,3}(?:(?i:most likely|likely|probably|option|choice|letter|选项):? ?){0,2}[(\[]? ?"
    rf"(?:([A-Z])(?: ?(?:$|[{_CJK}]|[^\w\s'/+=^(\\-])| -| \(| (?:because|since|as|and)\b)"
    r"|([B-HJ-Z]) (?![=+])|([a-z])(?:[)\]]|\.?$))"
)
_LABELLED_LINE = re.compile(r"[-*•#\s]{0,6}(?:Option )?[(\[]?([A-Z])(?:[)\]:]|\.(?![A-Z]\.)| - )")
_AFFIRMATION = re.compile(r"(?i)(?<!not )(?<!n't )\b(?:correct|right answer)\b(?! \w)|[✓✔✅]")
# Without an answer marker, in order of priority. A pattern applies if all its matches give one letter.
_LETTER_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?:^|\n) ?[(\[\"']?([A-Z])[)\]\"'.]{0,2}$|^\W{0,3}([a-z])\W{0,3}$",
        r"\b(?i:therefore|thus|hence|so),? [(\[]?([A-Z])[)\].]{0,2}$",
        r"^[(\[]?([A-Z])(?:[)\]:,]|\.(?![A-Z]\.)| ?\n| - )(?![^\n]{0,200} \([A-Z]\) )",
        r"(?:^|[.,\n] ?|[Oo]ption |\()([A-Z])\)? is (?:the )?(?:correct|right|best)"
        r"(?: answer| option| choice)?(?:[.,!\n]|$)",
        rf"(?i:option|choice|选项|选择|选)(?: is|[:是为])? ?[(\[\"]?({_LETTER})",
        r"(?<![A-Za-z\d])[(\[]([A-Z])[)\]]",
        r"(?<![A-Za-z\d])\(([a-z])\)",
        r"(?:\b(?i:is|it's)|:) ([A-Z])\.?$",
    )
]
_CLAUSE_CHARACTER = r"(?:(?!\b(?:but|so|as|because|since)\b| - )[^.,;:!?\n\N{EM DASH}\N{EN DASH}而但])"
_VERDICT = (
    r"(?:(?:is|are|seems?|-) (?:also |all )?(?:incorrect|wrong|not correct)"
    r"|can be (?:ruled out|eliminated))\b"
)
_REJECTION = re.compile(
    rf"(?:^|(?<=[.,;!?\n])|(?<= as)|(?<= because)|(?<= since)|(?<= but))"
    rf"(?: ?\(?[A-Z]\)?[.,]){{0,9}}{_CLAUSE_CHARACTER}{{0,120}}?{_VERDICT}"
    rf"|\b(?i:rules? out|eliminates?|excludes?)\b(?: \(?[A-Z]\)?,){{0,9}}{_CLAUSE_CHARACTER}{{0,120}}"
)
_HAS_REJECTION = re.compile(r"incorrect|wrong|not correct|[Rr]ule[sd]? out|[Ee]liminate|[Ee]xclude")
_NEGATED_LETTER = re.compile(rf"(?i:\bnot|\bnor|n't) (?i:be )?(?i:option |choice )?[(\[]?{_LETTER}")
# From a negation to the end of its clause. "The car that is not moving is red" negates no colour.
_NEGATION = re.compile(
    r"(?i)(?:\b(?:that|which|who) (?:is|are|does|do)(?: not|n't)|^not counting)\b"
    rf"{_CLAUSE_CHARACTER}{{1,80}}?(?= (?:is|are) )"
    r"|(?:\b(?:not|no(?= \w)|neither|nor|never|cannot|without|than|instead of|compared to)\b|\Bn't\b"
    r"|不 +是|并 +非)"
    rf"{_CLAUSE_CHARACTER}*"
)
_CJK_CHARACTER = re.compile(f"[{_CJK}]")
# Possessives, and the pronoun that would match an option "I".
_NON_CONTENT = re.compile(r"(?<=\w)'s\b|\bI(?:'\w{1,2}| (?=[a-z]))|[:*]|'(?!\w)|(?<!\w)'")
_ANSWER_PREFIX = re.compile(r"A: +(?!.*\nB:)|(?=(?i:yes|no)[,.])")
# A label, as in "Solution A", which normalisation would delete as an article.
_LABEL_A = re.compile(r"(?<=\w )A\b")
_PLURAL_SUFFIX = re.compile(r"(?<=[a-z]{2}[^\Ws\d])s\b")
_MAX_TERSE_WORD_COUNT = 3


def extract_option(reply: Reply, options: Sequence[str], question: str) -> int | None:
    """Return the index of the option that `reply` selects, or None. An option of unknown text is ""."""
    has_other_answer = False
    for span in reply.iter_marked_spans():
        if _SEVERAL_LETTERS.match(span) and span.rstrip(".") not in options:
            return None
        if (index := _read_marked_span(span, options)) is not None:
            return index
        has_other_answer |= len(span.split()) <= _MAX_TERSE_WORD_COUNT and not span.endswith(":")
    if (index := _find_equal_option(reply.text, options)) is not None:
        return index
    # "A:" may abbreviate "Answer:", and a leading yes or no outranks any later letter.
    if match := _ANSWER_PREFIX.match(reply.text):
        opening = Reply(reply.sentences[0][match.end() :])
        if (index := _find_by_content(opening, options, question)) is not None:
            return index
    text, affirmed_letters = _remove_option_list(reply.text)
    if len(affirmed_letters) == 1:
        return _convert_letters(affirmed_letters, options)
    if _HAS_REJECTION.search(text):
        text = _REJECTION.sub("", text).lstrip(".,; \n")
    text = _NEGATED_LETTER.sub("...", _SEVERAL_LETTERS.sub("...", text)).strip()
    if (index := _find_letter(text, reply.bold_spans, options)) is not None or has_other_answer:
        return index
    return _find_by_content(reply if text == reply.text else Reply(text), options, question)


def _read_marked_span(span: str, options: Sequence[str]) -> int | None:
    if match := _LEADING_LETTER.match(span):
        # An option such as "E. coli" starts like a letter.
        texts = [index for index, option in enumerate(options) if len(option) > 3 and span.startswith(option)]
        if len(texts) == 1:
            return texts[0]
        if (index := _convert_letters(match.groups(), options)) is not None:
            return index
    sentence = split_sentences(span)[0]
    if (index := _find_equal_option(sentence, options)) is not None:
        return index
    sentence = _NEGATED_LETTER.sub("...", sentence)
    if not is_refusal(sentence) and (index := _find_letter(sentence, [], options)) is not None:
        return index
    return _find_by_content(Reply(sentence), options, "")


def _convert_letters(letters: Iterable[str | None], options: Sequence[str]) -> int | None:
    """Return the index of the only distinct letter in `letters` that labels an option."""
    indices = {ord(letter.upper()) - ord("A") for letter in letters if letter}
    indices &= set(range(len(options)))
    return indices.pop() if len(indices) == 1 else None


def _remove_option_list(text: str) -> tuple[str, list[str]]:
    """Remove the lines that enumerate options. Also return the letters of those that are called correct."""
    lines = text.split("\n")
    labels = [(index, match[1]) for index, line in enumerate(lines) if (match := _LABELLED_LINE.match(line))]
    entries = {
        index: letter
        for first, second in pairwise(labels)
        if ord(second[1]) == ord(first[1]) + 1
        for index, letter in (first, second)
    }
    if 0 in entries and 1 not in entries and any(index + 1 in entries for index in entries):
        del entries[0]  # the answer, followed by an explanation that lists the other options
    affirmed_letters = [letter for index, letter in entries.items() if _AFFIRMATION.search(lines[index])]
    return "\n".join(line for index, line in enumerate(lines) if index not in entries), affirmed_letters


def _find_letter(text: str, bold_spans: list[str], options: Sequence[str]) -> int | None:
    sentences = split_sentences(text)
    # A line with a label that is not part of a list states the answer, as in "The best match is:\nB. red".
    last_label = _LABELLED_LINE.match(text.rpartition("\n")[2]) if "\n" in text else None
    if last_label and not _LABELLED_LINE.match(text):
        return _convert_letters(last_label.groups(), options)
    for scope in (text, *find_conclusion(sentences)):
        for pattern in _LETTER_PATTERNS:
            letters = (letter for match in pattern.finditer(scope) for letter in match.groups())
            if (index := _convert_letters(letters, options)) is not None:
                return index
    labels = (_LEADING_LETTER.match(span) for span in bold_spans if span in text)
    if (index := _convert_letters((label[1] for label in labels if label), options)) is not None:
        return index
    labels = (_LABELLED_LINE.match(line) for line in text.split("\n")[1:])
    return _convert_letters((label[1] for label in labels if label), options)


def _find_equal_option(text: str, options: Sequence[str]) -> int | None:
    if not text or len(text) > 2 * max(map(len, options)) + 20:
        return None
    text = text.removesuffix(".")
    for is_equal in (lambda option: option.replace(" ", "") == text.replace(" ", ""),
                     lambda option: are_equivalent(text, option)):  # fmt: skip
        if (index := _get_only_index([is_equal(option) for option in options], options)) is not None:
            return index
    return None


def _get_only_index(is_match: list[bool], options: Sequence[str]) -> int | None:
    """Return the index of the first match, if all matches have the same text."""
    texts = {option for option, matches in zip(options, is_match, strict=True) if matches}
    return is_match.index(True) if len(texts) == 1 else None


def _find_by_content(reply: Reply, options: Sequence[str], question: str) -> int | None:
    """Return the option that `reply` states without naming its letter."""
    if not any(options):
        return None
    meanings = [YES_NO_WORDS.get(option.lower().rstrip(".")) for option in options]
    if True in meanings and False in meanings:
        if (meaning := extract_yes_no(reply, question)) is not None:
            return meanings.index(meaning)
        options = [
            option if meaning is None else "" for option, meaning in zip(options, meanings, strict=True)
        ]
    if all(map(parse_quantity, options)):
        number = extract_number(reply, question)
        return None if number is None else _find_equal_option(number, options)
    sentences = [sentence for sentence in reply.sentences if not sentence.endswith("?")]
    if sentences and is_refusal(sentences[-1]):
        sentences = sentences[-1:]
    scopes = find_conclusion(sentences), sentences, reply.bold_spans, sentences[:1], sentences[-1:]
    for scope in scopes:
        if (index := _find_mentioned_option(scope, options)) is not None:
            return index
    return None


def _find_mentioned_option(sentences: list[str], options: Sequence[str]) -> int | None:
    """Return the only option that `sentences` contain, ignoring "red" in "dark red"."""
    text = " | ".join(map(_normalise_phrase, sentences))
    phrases = list(map(_normalise_phrase, options))
    mentions = [phrase for phrase in phrases if phrase.strip() and phrase in text]
    if not mentions:
        return None
    longest = max(mentions, key=len)
    remainder = text.replace(longest, " ")
    if any(phrase in remainder for phrase in mentions):
        return None
    return _get_only_index([phrase == longest for phrase in phrases], options)


@lru_cache(maxsize=4_096)
def _normalise_phrase(text: str) -> str:
    """Return the normalised words between spaces. Each CJK character is a word, and negation is marked."""
    spaced = _CJK_CHARACTER.sub(r" \g<0> ", _LABEL_A.sub("labelA", text))
    marked = _NEGATION.sub(lambda negation: re.sub(r"\w+", r"¬\g<0>", negation[0]), spaced)
    words = normalise_answer(_NON_CONTENT.sub(" ", marked))
    return f" {_PLURAL_SUFFIX.sub('', words)} "
