"""Question templates for scene graphs. Each builds a question's text and its program together.

A template takes its words from one object and its neighbours, so that they are consistent. The generator
then assigns the question to a scene in which it has the target answer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from vqadata.steps._random_stream import RandomStream
from vqadata.steps.derive.scene_questions.programs import LEFT, SCENE, SIDES, YES_NO, ProgramNode
from vqadata.steps.derive.scene_questions.scenes import SceneBatch
from vqadata.text.inflect import to_plural, with_article

_ADJECTIVE_ORDER = ("size", "color", "material")
_OMIT_NAME_PROBABILITY = 0.3


class Phrase(NamedTuple):
    text: str
    program: ProgramNode


class TemplateNotApplicableError(Exception):
    """The sampled object lacks an attribute, relation or neighbour that the template needs."""


@dataclass
class ObjectDescriber:
    """Describes objects by name and at most `max_attributes` attributes."""

    scenes: SceneBatch
    random_stream: RandomStream
    max_attributes: int

    def describe_set(
        self, object_index: int, program: ProgramNode = SCENE, omitted_kind: str | None = None
    ) -> Phrase:
        """Return a phrase such as `small red cube`, without the attribute `omitted_kind`."""
        attributes = self.scenes.attributes[object_index]
        kinds = [kind for kind in _ADJECTIVE_ORDER if kind in attributes and kind != omitted_kind]
        kinds = self.random_stream.shuffle(kinds)[: self.random_stream.draw_index(self.max_attributes + 1)]
        kinds = [kind for kind in _ADJECTIVE_ORDER if kind in kinds]
        omits_name = omitted_kind == "shape" or (
            self.scenes.fully_described and self.random_stream.draw_uniform() < _OMIT_NAME_PROBABILITY
        )
        words = [attributes[kind] for kind in kinds] + ["object" if omits_name else attributes["name"]]
        for kind in kinds if omits_name else [*kinds, "name"]:
            program = ProgramNode(f"filter_{kind}", (program,), attributes[kind])
        return Phrase(" ".join(words), program)

    def describe_relation(self, object_index: int, hops: int = 1) -> Phrase:
        """Return a phrase such as `behind the cube`."""
        relation, other = self.random_stream.choose(_ensure_not_empty(self.scenes.relations[object_index]))
        anchor = self.describe_unique(other, hops - 1)
        return Phrase(f"{relation} {anchor.text}", ProgramNode("relate", (anchor.program,), relation))

    def describe_unique(self, object_index: int, hops: int = 0, omitted_kind: str | None = None) -> Phrase:
        """Return a phrase such as `the ball that is behind the cube`, with `hops` relations."""
        location = self.describe_relation(object_index, hops) if hops else Phrase("", SCENE)
        words, objects = self.describe_set(object_index, location.program, omitted_kind)
        text = f"the {words} that is {location.text}" if hops else f"the {words}"
        return Phrase(text, ProgramNode("unique", (objects,)))

    def choose_neighbour(self, object_index: int) -> int:
        return self.random_stream.choose(_ensure_not_empty(self.scenes.list_neighbours(object_index)))

    def choose_comparable_kind(self, object_index: int) -> str:
        # In a photograph a large cup and a large bus are not the same size.
        kinds = (
            ("color", "material", "size", "shape") if self.scenes.fully_described else ("color", "material")
        )
        return self.random_stream.choose(
            _ensure_not_empty([kind for kind in kinds if kind in self.scenes.attributes[object_index]])
        )


def _ensure_not_empty[Item](items: list[Item]) -> list[Item]:
    if not items:
        raise TemplateNotApplicableError
    return items


def _generate_exist(describer: ObjectDescriber, object_index: int) -> Phrase:
    words, objects = describer.describe_set(object_index)
    return Phrase(f"Is there {with_article(words)}?", ProgramNode("exist", (objects,)))


def _generate_exist_related(describer: ObjectDescriber, object_index: int) -> Phrase:
    location = describer.describe_relation(object_index)
    words, objects = describer.describe_set(object_index, location.program)
    return Phrase(f"Is there {with_article(words)} {location.text}?", ProgramNode("exist", (objects,)))


def _generate_count(describer: ObjectDescriber, object_index: int) -> Phrase:
    words, objects = describer.describe_set(object_index)
    return Phrase(f"How many {to_plural(words)} are there?", ProgramNode("count", (objects,)))


def _generate_count_related(describer: ObjectDescriber, object_index: int) -> Phrase:
    location = describer.describe_relation(object_index)
    words, objects = describer.describe_set(object_index, location.program)
    return Phrase(f"How many {to_plural(words)} are {location.text}?", ProgramNode("count", (objects,)))


def _generate_count_same(describer: ObjectDescriber, object_index: int) -> Phrase:
    kind = describer.choose_comparable_kind(object_index)
    words, anchor = describer.describe_unique(object_index, omitted_kind=kind)
    program = ProgramNode("count", (ProgramNode(f"same_{kind}", (anchor,)),))
    return Phrase(f"How many other objects have the same {kind} as {words}?", program)


def _generate_query(kind: str, hops: int, describer: ObjectDescriber, object_index: int) -> Phrase:
    if kind not in describer.scenes.attributes[object_index]:
        raise TemplateNotApplicableError
    words, program = describer.describe_unique(object_index, hops, omitted_kind=kind)
    return Phrase(f"What {kind} is {words}?", ProgramNode(f"query_{kind}", (program,)))


def _generate_read(describer: ObjectDescriber, object_index: int) -> Phrase:
    if "text" not in describer.scenes.attributes[object_index]:
        raise TemplateNotApplicableError
    name = describer.scenes.attributes[object_index]["name"]
    program = ProgramNode(
        "query_text", (ProgramNode("unique", (ProgramNode("filter_name", (SCENE,), name),)),)
    )
    return Phrase(f"What does the {name} say?", program)


def _generate_verify(describer: ObjectDescriber, object_index: int) -> Phrase:
    attributes = describer.scenes.attributes[object_index]
    kind = describer.random_stream.choose(
        _ensure_not_empty([kind for kind in _ADJECTIVE_ORDER if kind in attributes])
    )
    words, program = describer.describe_unique(object_index, omitted_kind=kind)
    # Half of the values come from another object, or few scenes could ever answer "no".
    value = (
        attributes[kind]
        if describer.random_stream.draw_index(2)
        else describer.random_stream.choose(describer.scenes.values[kind])
    )
    predicate = f"made of {value}" if kind == "material" else value
    return Phrase(f"Is {words} {predicate}?", ProgramNode(f"verify_{kind}", (program,), value))


def _generate_compare(describer: ObjectDescriber, object_index: int) -> Phrase:
    kind = describer.choose_comparable_kind(object_index)
    first, other = (
        describer.describe_unique(object_index, omitted_kind=kind),
        describer.describe_unique(describer.choose_neighbour(object_index), omitted_kind=kind),
    )
    queries = tuple(ProgramNode(f"query_{kind}", (phrase.program,)) for phrase in (first, other))
    return Phrase(f"Is {first.text} the same {kind} as {other.text}?", ProgramNode(f"equal_{kind}", queries))


def _generate_compare_counts(describer: ObjectDescriber, object_index: int) -> Phrase:
    first, other = (
        describer.describe_set(object_index),
        describer.describe_set(describer.choose_neighbour(object_index)),
    )
    words, other_words = ({*phrase.text.split()} - {"object"} for phrase in (first, other))
    if words <= other_words or other_words <= words:  # one set holds the other
        raise TemplateNotApplicableError
    counts = tuple(ProgramNode("count", (phrase.program,)) for phrase in (first, other))
    return Phrase(
        f"Are there more {to_plural(first.text)} than {to_plural(other.text)}?",
        ProgramNode("greater_than", counts),
    )


def _generate_side(describer: ObjectDescriber, object_index: int) -> Phrase:
    right_index = describer.random_stream.choose(
        _ensure_not_empty([index for name, index in describer.scenes.relations[object_index] if name == LEFT])
    )
    first, other = describer.random_stream.shuffle(
        [describer.describe_unique(object_index), describer.describe_unique(right_index)]
    )
    return Phrase(
        f"Is {first.text} to the left or to the right of {other.text}?",
        ProgramNode("side", (first.program, other.program)),
    )


class QuestionTemplate(NamedTuple):
    generate: Callable[[ObjectDescriber, int], Phrase]
    #: The answers in the order of their codes, or the kind of attribute whose values they are.
    answers: Sequence[str] | str
    #: The flag of `SceneBatch` that must be true: `exhaustive` or `fully_described`.
    requirement: str | None = None

    def list_answers(self, scenes: SceneBatch) -> Sequence[str]:
        """Return the possible answers, or none if the template does not apply to `scenes`."""
        if self.requirement and not getattr(scenes, self.requirement):
            return ()
        return scenes.values[self.answers] if isinstance(self.answers, str) else self.answers


def _list_counts(max_count: int) -> list[str]:
    return [str(number) for number in range(max_count + 1)]


TEMPLATES = {
    "exist": QuestionTemplate(_generate_exist, YES_NO, "exhaustive"),
    "exist-related": QuestionTemplate(_generate_exist_related, YES_NO, "fully_described"),
    "count": QuestionTemplate(_generate_count, _list_counts(4), "exhaustive"),
    "count-related": QuestionTemplate(_generate_count_related, _list_counts(3), "fully_described"),
    "count-same": QuestionTemplate(_generate_count_same, _list_counts(3), "fully_described"),
    "color": QuestionTemplate(partial(_generate_query, "color", 0), "color"),
    "material": QuestionTemplate(partial(_generate_query, "material", 0), "material"),
    "size": QuestionTemplate(partial(_generate_query, "size", 0), "size", "fully_described"),
    "shape": QuestionTemplate(partial(_generate_query, "shape", 0), "shape", "fully_described"),
    "color-related": QuestionTemplate(partial(_generate_query, "color", 1), "color"),
    "shape-chain": QuestionTemplate(partial(_generate_query, "shape", 2), "shape", "fully_described"),
    "verify": QuestionTemplate(_generate_verify, YES_NO),
    "compare": QuestionTemplate(_generate_compare, YES_NO),
    "compare-counts": QuestionTemplate(_generate_compare_counts, YES_NO, "exhaustive"),
    "side": QuestionTemplate(_generate_side, SIDES),
    "read": QuestionTemplate(_generate_read, "text"),
}
