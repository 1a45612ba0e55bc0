"""A small grammar that turns one caption into COCO-QA style questions."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vqadata.steps.derive import _lexicon as lexicon
from vqadata.text.inflect import to_singular, with_article

_MODIFIERS = lexicon.ADJECTIVES | lexicon.COLORS | lexicon.QUALIFIERS
_DETERMINERS = lexicon.ARTICLES | lexicon.POSSESSIVES | lexicon.NUMBERS
_PHRASE_ENDS = lexicon.PREPOSITIONS | lexicon.JOINING | lexicon.VERBS.keys()
_COMPOUNDS = sorted((word for word in lexicon.NOUNS | _MODIFIERS | _PHRASE_ENDS if " " in word), reverse=True)
_TOKEN = re.compile(rf"\b(?:{'|'.join(_COMPOUNDS)})\b|[\w']+|[^\w\s]")
_FILLER_PREFIX = re.compile(r"^(?:there (?:is|are)|this is|an? (?:close up|picture|photo|image|view) of) ")
_NEGATION_OR_DEPICTION = re.compile(r"\b(?:no|not|without|like|fake|painting|drawing|shaped)\b|n't")
_PLURAL_ONLY_NOUNS = {"cattle", "scissors", "jeans", "pants", "shorts", "sunglasses"}
_INVARIANT_NOUNS = {"sheep", "deer"}
_LOCATIVE_PREPOSITIONS = {"in", "inside", "inside of", "on", "on top of", "at"}


class CaptionQuestion(NamedTuple):
    kind: str
    text: str
    answer: str


class NounPhrase(NamedTuple):
    determiner: str
    modifiers: list[str]
    head: str
    #: Whether the phrase follows a quantifier such as "a group of".
    is_quantified: bool
    end: int

    @property
    def is_plural(self) -> bool:
        if self.head in _INVARIANT_NOUNS:
            return self.is_quantified or self.determiner not in ("a", "an")
        return self.head in _PLURAL_ONLY_NOUNS or to_singular(self.head) != self.head

    @property
    def copula(self) -> str:
        return "are" if self.is_plural else "is"

    @property
    def text(self) -> str:
        return " ".join([*self.modifiers, self.head])

    @property
    def as_object(self) -> str:
        omits_article = (
            self.is_plural
            or self.head in lexicon.UNCOUNTED
            or (self.head in lexicon.GAMES and not self.determiner)
        )
        return self.text if omits_article else with_article(self.text)


class Clause(NamedTuple):
    """A caption's first clause: `subject [verb [object]] [preposition location]`."""

    subject: NounPhrase
    verb: str
    object: NounPhrase | None
    preposition: str
    location: NounPhrase | None

    @property
    def action(self) -> str:
        return f"{self.verb} {self.object.as_object}" if self.object else self.verb

    @property
    def predicate(self) -> str:
        # After an object, the location may be the object's: "a dog holding a ball in its mouth".
        if self.object or not self.location:
            return self.action
        return f"{self.verb} {self.preposition} the {self.location.text}".strip()


def generate_caption_questions(caption: str) -> list[CaptionQuestion]:
    text = " ".join(caption.lower().replace("-", " ").split())
    if _NEGATION_OR_DEPICTION.search(text):
        return []
    tokens = [*_TOKEN.findall(_FILLER_PREFIX.sub("", text)), "."]
    questions = list(_generate_color_questions(tokens))
    if (clause := _parse_clause(tokens)) and _count_mentions(tokens, clause.subject.head) == 1:
        questions += [
            *_generate_number_questions(clause),
            *_generate_object_questions(clause),
            *_generate_location_questions(clause),
        ]
    # A question must not contain its answer.
    return [
        question
        for question in questions
        if to_singular(question.answer) not in map(to_singular, question.text[:-1].split())
    ]


def _parse_noun_phrase(tokens: list[str], index: int) -> NounPhrase | None:
    determiner = tokens[index] if tokens[index] in _DETERMINERS else ""
    start = end = index + bool(determiner)
    while True:
        token, after_noun = tokens[end], end > start and tokens[end - 1] in lexicon.NOUNS
        if token == "and" and tokens[end - 1] in lexicon.COLORS and tokens[end + 1] in lexicon.COLORS:
            end += 1
        elif token in lexicon.QUANTITIES and tokens[end + 1] == "of":
            inner = _parse_noun_phrase(tokens, end + 2)
            return inner._replace(determiner="", is_quantified=True) if inner else None
        elif token in lexicon.NOUNS or (token in _MODIFIERS and not after_noun):
            end += 1
        else:
            break
    if end == start or tokens[end - 1] not in lexicon.NOUNS or tokens[end] not in _PHRASE_ENDS - {"of"}:
        return None
    phrase = NounPhrase(determiner, tokens[start : end - 1], tokens[end - 1], False, end)
    if phrase.is_plural:
        return None if determiner in ("a", "an") else phrase  # "a man skis" is not a compound noun
    return None if tokens[end] in lexicon.PLAIN_VERBS else phrase  # "a fruit stand" is a compound noun


def _parse_clause(tokens: list[str]) -> Clause | None:
    if not (subject := _parse_noun_phrase(tokens, 0)):
        return None
    index = subject.end + (tokens[subject.end] in ("that", "who"))
    index += tokens[index] in ("is", "are")
    verb = lexicon.VERBS.get(tokens[index], "")
    if verb and subject.is_plural and tokens[index].endswith("s"):
        return None  # it does not agree with the subject, so it is a noun
    index += bool(verb)
    direct_object = _parse_noun_phrase(tokens, index) if verb in lexicon.TRANSITIVE else None
    index = direct_object.end if direct_object else index
    location = _parse_noun_phrase(tokens, index + 1) if tokens[index] in lexicon.PREPOSITIONS else None
    if location and location.determiner in lexicon.POSSESSIVES and not direct_object:
        return None
    if (direct_object and tokens[index] in ("and", "or", ",")) or not (direct_object or location):
        return None
    return Clause(subject, verb, direct_object, tokens[index] if location else "", location)


def _count_mentions(tokens: list[str], noun: str) -> int:
    return sum(token in lexicon.NOUNS and to_singular(token) == to_singular(noun) for token in tokens)


def _generate_color_questions(tokens: list[str]) -> Iterator[CaptionQuestion]:
    for index, color in enumerate(tokens):
        if color not in lexicon.COLORS:
            continue
        start = index
        while start and tokens[start - 1] in lexicon.ADJECTIVES:
            start -= 1
        previous_token = tokens[start - 1] if start else "the"
        if previous_token not in _DETERMINERS | lexicon.PREPOSITIONS or not (
            phrase := _parse_noun_phrase(tokens, index)
        ):
            continue
        phrase = phrase._replace(determiner=previous_token)
        if (
            phrase.modifiers[:1] == [color]
            and not phrase.is_quantified
            and not any(word in lexicon.COLORS or word in lexicon.THINGS for word in phrase.modifiers[1:])
            and phrase.head in lexicon.THINGS | lexicon.BACKGROUND
            and f"{color} {phrase.head}" not in lexicon.KINDS_BY_COLOR
            and _count_mentions(tokens, phrase.head) == 1
        ):
            description = " ".join([*phrase.modifiers[1:], phrase.head])
            yield CaptionQuestion("color", f"What color {phrase.copula} the {description}?", color)


def _generate_number_questions(clause: Clause) -> Iterator[CaptionQuestion]:
    subject = clause.subject
    if subject.determiner in lexicon.NUMBERS and subject.is_plural and clause.preposition != "with":
        yield CaptionQuestion(
            "number", f"How many {subject.text} are {clause.predicate}?", subject.determiner
        )


def _generate_object_questions(clause: Clause) -> Iterator[CaptionQuestion]:
    subject, direct_object = clause.subject, clause.object
    if (
        direct_object
        and direct_object.head in lexicon.THINGS | lexicon.GAMES
        and subject.head not in lexicon.SCENERY
    ):
        yield CaptionQuestion(
            "object", f"What {subject.copula} the {subject.text} {clause.verb}?", direct_object.head
        )
    # Without a verb, too many things are "in the room".
    is_specific = clause.verb or (clause.location and clause.location.head in lexicon.THINGS)
    if subject.head in lexicon.THINGS and is_specific and (direct_object or clause.preposition != "with"):
        yield CaptionQuestion("object", f"What is {clause.predicate}?", subject.head)


def _generate_location_questions(clause: Clause) -> Iterator[CaptionQuestion]:
    subject, location = clause.subject, clause.location
    if not location or clause.preposition not in _LOCATIVE_PREPOSITIONS or subject.head in lexicon.SCENERY:
        return
    if location.head in (
        lexicon.SCENERY - {"air"} if clause.object else lexicon.SCENERY | lexicon.CONTAINERS
    ):
        text = f"Where {subject.copula} the {subject.text} {clause.action}".strip()
        yield CaptionQuestion("location", f"{text}?", location.head)
