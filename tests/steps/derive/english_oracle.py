"""Answers a generated question from its English alone, by plain loops. It shares no code with the generator.

A scene is a list of sets of words, one for each object, and `has_relation(subject, relation, other)`.
"""

import json
import re

RELATION = "to the left of|to the right of|behind|in front of"
KINDS = {
    "color": {"gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow", "black"},
    "size": {"small", "large"},
    "material": {"rubber", "metal"},
    "shape": {"cube", "sphere", "cylinder", "circle", "square", "triangle", "star"},
}


class Oracle:
    def __init__(self, objects, has_relation):
        self.objects, self.has_relation = objects, has_relation

    @classmethod
    def from_clevr(cls, scene):
        keys = {
            "to the left of": "left",
            "to the right of": "right",
            "behind": "behind",
            "in front of": "front",
        }
        objects = [{annotation[kind] for kind in KINDS} for annotation in scene["objects"]]
        return cls(
            objects, lambda subject, relation, other: subject in scene["relationships"][keys[relation]][other]
        )

    @classmethod
    def from_boxes(cls, objects):
        def has_relation(subject, relation, other):
            left, right = (subject, other) if relation == "to the left of" else (other, subject)
            return objects[left]["box"][0] + objects[left]["box"][2] <= objects[right]["box"][0]

        return cls([{annotation["name"], *annotation["attributes"]} for annotation in objects], has_relation)

    def find_objects(self, phrase):
        description, *relation_parts = re.split(rf" (?:that is |are )?({RELATION}) ", phrase, maxsplit=1)
        required_words = {word.removesuffix("s") for word in description.split()} - {"object"}
        candidates = [index for index, words in enumerate(self.objects) if required_words <= words]
        if not relation_parts:
            return candidates
        anchor = self.find_unique_object(relation_parts[1])
        related = [
            index
            for index in candidates
            if index != anchor and self.has_relation(index, relation_parts[0], anchor)
        ]
        assert len(related) < len(set(candidates) - {anchor}), f"the relation in {phrase!r} is redundant"
        return related

    def find_unique_object(self, phrase):
        (single,) = self.find_objects(phrase.removeprefix("the "))
        return single

    def get_attribute(self, kind, annotation):
        (single,) = self.objects[annotation] & KINDS[kind]
        return single

    def compute_answer(self, question):
        value = self._evaluate_question(question.removesuffix("?"))
        return {True: "yes", False: "no"}[value] if isinstance(value, bool) else str(value)

    def _evaluate_question(self, text):
        if match := re.fullmatch(r"Is there an? (.+)", text):
            return bool(self.find_objects(match[1]))
        if match := re.fullmatch(r"How many other objects have the same (\w+) as (.+)", text):
            value = self.get_attribute(match[1], self.find_unique_object(match[2]))
            return sum(value in words for words in self.objects) - 1
        if match := re.fullmatch(r"How many (.+?)(?: are there)?", text):
            return len(self.find_objects(match[1]))
        if match := re.fullmatch(r"What does (.+) say", text):
            return next(
                word[5:]
                for word in self.objects[self.find_unique_object(match[1])]
                if word.startswith("text:")
            )
        if match := re.fullmatch(r"What (\w+) is (.+)", text):
            return self.get_attribute(match[1], self.find_unique_object(match[2]))
        if match := re.fullmatch(r"Are there more (.+) than (.+)", text):
            return len(self.find_objects(match[1])) > len(self.find_objects(match[2]))
        if match := re.fullmatch(r"Is (.+) the same (\w+) as (.+)", text):
            subject, other = self.find_unique_object(match[1]), self.find_unique_object(match[3])
            assert subject != other
            return self.get_attribute(match[2], subject) == self.get_attribute(match[2], other)
        if match := re.fullmatch(r"Is (.+) to the left or to the right of (.+)", text):
            subject, other = self.find_unique_object(match[1]), self.find_unique_object(match[2])
            (side,) = (
                side for side in ("left", "right") if self.has_relation(subject, f"to the {side} of", other)
            )
            return side
        match = re.fullmatch(r"Is (.+?) (?:made of )?(\w+)", text)
        return match[2] in self.objects[self.find_unique_object(match[1])]

    def run(self, program):
        """Return the answer of a functional program."""
        results = []
        for call in json.loads(program):
            arguments = [results[index] for index in call["inputs"]]
            results.append(
                self._call(*call["function"].partition("_")[::2], *arguments, *call["value_inputs"])
            )
        return {True: "yes", False: "no"}[results[-1]] if isinstance(results[-1], bool) else str(results[-1])

    def _call(self, function, kind, first=None, second=None):
        all_indices = range(len(self.objects))
        return {
            "scene": lambda: list(all_indices),
            "filter": lambda: [index for index in first if second in self.objects[index]],
            "unique": lambda: first[0] if len(first) == 1 else None,
            "relate": lambda: [
                index for index in all_indices if index != first and self.has_relation(index, second, first)
            ],
            "same": lambda: [
                index
                for index in all_indices
                if index != first and self.get_attribute(kind, first) in self.objects[index]
            ],
            "count": lambda: len(first),
            "exist": lambda: bool(first),
            "query": lambda: self.get_attribute(kind, first),
            "verify": lambda: second in self.objects[first],
            "equal": lambda: first == second,
            "greater": lambda: first > second,
            "side": lambda: "left" if self.has_relation(first, "to the left of", second) else "right",
        }[function]()
