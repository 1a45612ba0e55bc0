"""A batch of scene graphs as flat arrays, so that one program runs on all of them at once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vqadata.core.indexing import concat_ranges
from vqadata.text.inflect import to_singular

type Indices = NDArray[np.intp]
type Flags = NDArray[np.bool_]

UNKNOWN = -1
#: An attribute such as `text:stop` says what is written on an object.
TEXT_PREFIX = "text:"
COLORS = "black white gray silver brown tan beige red orange yellow gold green cyan blue purple pink"

_WORDS_BY_KIND = {
    "size": "small large",
    "color": COLORS,
    "material": "metal rubber wood plastic glass brick stone concrete leather paper ceramic cloth",
}
_KIND_BY_WORD = {word: kind for kind, words in _WORDS_BY_KIND.items() for word in words.split()}
_SHAPES = {"cube", "sphere", "cylinder", "cone", "circle", "square", "triangle", "star"}
_SYNONYMS = {
    "grey": "gray", "golden": "gold", "big": "large", "huge": "large", "little": "small", "tiny": "small",
    "wooden": "wood", "metallic": "metal", "steel": "metal", "porcelain": "ceramic",
}  # fmt: skip
KINDS = ("name", "shape", "text", *_WORDS_BY_KIND)
# "The leg that is of the man" is ungrammatical, and proximity has no clear threshold.
_EXCLUDED_RELATIONS = {"of", "with", "near", "by", "at"}


class SceneBatch:
    """Objects are indexed across the whole batch. `is_single` is false for plural and crowd objects."""

    def __init__(self, graphs: Sequence[Sequence[dict[str, Any]]], exhaustive: bool) -> None:
        self.exhaustive = exhaustive
        self.count = len(graphs)
        self.object_to_scene: Indices = np.repeat(np.arange(len(graphs)), [len(graph) for graph in graphs])
        objects = [annotation for graph in graphs for annotation in graph]
        raw_names = [(annotation["name"] or "").strip().lower() for annotation in objects]
        names = {name: to_singular(name) for name in set(raw_names)}
        self.is_single: Flags = np.array(
            [
                bool(name) and not annotation.get("crowd") and _is_singular(name, names[name])
                for annotation, name in zip(objects, raw_names, strict=True)
            ],
            np.bool_,
        )
        #: For each object, its value for each kind of attribute that has exactly one.
        self.attributes = [
            _parse_attributes(names[name], annotation.get("attributes") or ())
            for annotation, name in zip(objects, raw_names, strict=True)
        ]
        self.values = {
            kind: sorted({attributes[kind] for attributes in self.attributes if kind in attributes})
            for kind in KINDS
        }
        self.codes: dict[str, Indices] = {}
        for kind, values in self.values.items():
            value_to_code = {value: index for index, value in enumerate(values)}
            self.codes[kind] = np.array(
                [value_to_code.get(attributes.get(kind, ""), UNKNOWN) for attributes in self.attributes],
                np.intp,
            )
        #: Whether a bare "object" is unambiguous: every object is annotated and has a colour.
        self.fully_described = exhaustive and bool((self.codes["color"] != UNKNOWN).all())
        #: For each object, the relations in which it is the subject, and their objects.
        self.relations = _parse_relations(graphs)
        pairs = defaultdict(list)
        for subject, object_relations in enumerate(self.relations):
            for relation, other in object_relations:
                pairs[relation].append((other, subject))
        self._edges = {name: _index_by_object(edges, len(objects)) for name, edges in pairs.items()}
        self.single_indices: list[int] = np.flatnonzero(self.is_single).tolist()
        self._starts = np.searchsorted(self.object_to_scene, np.arange(self.count + 1)).tolist()

    def find_subjects(self, relation: str, objects: Indices) -> Indices:
        """Return the indices of the subjects that have `relation` to any of `objects`."""
        if relation not in self._edges:
            return objects[:0]
        subjects, starts = self._edges[relation]
        first = starts[objects]
        return subjects[concat_ranges(first, starts[objects + 1] - first)]

    def list_neighbours(self, object_index: int) -> list[int]:
        """Return the indices of the other single objects in the same scene."""
        scene = self.object_to_scene[object_index]
        return [
            index
            for index in range(*self._starts[scene : scene + 2])
            if index != object_index and self.is_single[index]
        ]


def _index_by_object(pairs: list[tuple[int, int]], object_count: int) -> tuple[Indices, Indices]:
    """Return the subjects of `(object, subject)` pairs sorted by object, and each object's start index."""
    objects, subjects = np.array(sorted(pairs)).T
    return subjects.copy(), np.searchsorted(objects, np.arange(object_count + 1))


def _is_singular(name: str, singular_name: str) -> bool:
    # Pants and scissors are their own singular, and still take "are".
    return name == singular_name and not name.endswith(("ts", "rs", "ns", "es"))


def _parse_attributes(name: str, attributes: Iterable[str | None]) -> dict[str, str]:
    values_by_kind = defaultdict(set)
    for attribute in filter(None, attributes):
        if attribute.startswith(TEXT_PREFIX):
            values_by_kind["text"].add(attribute.removeprefix(TEXT_PREFIX))
            continue
        for word in attribute.lower().split():  # "light blue" is blue
            if kind := _KIND_BY_WORD.get(word := _SYNONYMS.get(word, word)):
                values_by_kind[kind].add(word)
    unambiguous = {kind: values.pop() for kind, values in values_by_kind.items() if len(values) == 1}
    return unambiguous | {"name": name} | ({"shape": name} if name in _SHAPES else {})


def _parse_relations(graphs: Sequence[Sequence[dict[str, Any]]]) -> list[list[tuple[str, int]]]:
    relations: list[list[tuple[str, int]]] = []
    for graph in graphs:
        first = len(relations)
        for index, annotation in enumerate(graph):
            object_relations = {
                (relation["name"], first + relation["object"])
                for relation in annotation.get("relations") or ()
                if relation["name"] not in _EXCLUDED_RELATIONS and relation["object"] != index
            }
            relations.append(sorted(object_relations))
    return relations
