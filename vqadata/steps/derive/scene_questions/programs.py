"""Functional programs in CLEVR's style, and their execution on a batch of scenes.

A program has no answer in a scene where it is ambiguous, degenerate, or needs a fact that the
annotation may lack.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from vqadata.steps.derive.scene_questions.scenes import UNKNOWN, Flags, Indices, SceneBatch

LEFT, RIGHT = "to the left of", "to the right of"
YES_NO = ("no", "yes")
SIDES = ("left", "right")

_CACHE_SIZE = 4096


class ProgramNode(NamedTuple):
    function: str
    inputs: tuple[ProgramNode, ...] = ()
    value: str | None = None


SCENE = ProgramNode("scene")


class ObjectSet(NamedTuple):
    """A set of objects in each scene. `is_certain` is false for crowds and missing attributes."""

    members: Indices
    is_certain: Flags
    #: For each scene, whether the set is defined there.
    is_defined: Flags


@lru_cache(_CACHE_SIZE)
def serialise_program(program: ProgramNode) -> str:
    """Return `program` as a JSON list of nodes in execution order, with inputs as indices into the list."""
    steps: list[dict[str, Any]] = []

    def append_node(node: ProgramNode) -> int:
        inputs = [append_node(argument) for argument in node.inputs]
        values = [] if node.value is None else [node.value]
        steps.append({"function": node.function, "inputs": inputs, "value_inputs": values})
        return len(steps) - 1

    append_node(program)
    return msgspec.json.encode(steps).decode()


class ProgramExecutor:
    """Runs programs on all scenes at once, and caches the results of shared subprograms."""

    def __init__(self, scenes: SceneBatch) -> None:
        self.scenes = scenes
        self.select_objects = lru_cache(_CACHE_SIZE)(self._select_objects)
        self.evaluate = lru_cache(_CACHE_SIZE)(self._evaluate)

    def _select_objects(self, node: ProgramNode) -> ObjectSet:
        scenes = self.scenes
        operation, _, kind = node.function.partition("_")
        if operation == "scene":
            return ObjectSet(
                np.arange(len(scenes.is_single)), scenes.is_single, np.ones(scenes.count, np.bool_)
            )
        if operation == "filter":
            members, is_certain, is_defined = self.select_objects(node.inputs[0])
            codes = scenes.codes[kind].take(members)
            is_match = codes == scenes.values[kind].index(node.value or "")
            (kept,) = (is_match | (codes == UNKNOWN)).nonzero()
            return ObjectSet(members[kept], (is_certain & is_match)[kept], is_defined)
        anchor = self.evaluate(node.inputs[0])
        is_defined = anchor != UNKNOWN
        if operation == "relate":
            members = scenes.find_subjects(node.value or "", anchor[is_defined])
            return ObjectSet(members, scenes.is_single[members], is_defined)
        is_neighbour = is_defined.take(scenes.object_to_scene)
        is_neighbour[anchor[is_defined]] = False
        (members,) = is_neighbour.nonzero()
        if operation == "others":
            return ObjectSet(members, scenes.is_single[members], is_defined)
        codes, anchor_codes = (
            scenes.codes[kind][members],
            scenes.codes[kind][anchor[scenes.object_to_scene[members]]],
        )
        kept = np.flatnonzero((codes == anchor_codes) | (codes == UNKNOWN))
        is_certain = scenes.is_single[members] & (codes != UNKNOWN)
        return ObjectSet(members[kept], is_certain[kept], self._get_attribute_codes(kind, anchor) != UNKNOWN)

    def _evaluate(self, node: ProgramNode) -> Indices:
        """Return for each scene an object index, a count, an attribute code, 0 or 1, or else `UNKNOWN`."""
        operation, _, kind = node.function.partition("_")
        if operation in ("unique", "count", "exist"):
            return self._reduce_set(operation, node.inputs[0])
        first, second = self.evaluate(node.inputs[0]), self.evaluate(node.inputs[-1])
        is_known = (first != UNKNOWN) & (second != UNKNOWN)
        if operation == "query":
            return self._get_attribute_codes(kind, first)
        if operation == "verify":
            codes = self._get_attribute_codes(kind, first)
            return _mask_unknown(codes != UNKNOWN, codes == self.scenes.values[kind].index(node.value or ""))
        if operation == "greater":
            return _mask_unknown(is_known, first > second)
        if operation == "equal":
            first_object, other = (self.evaluate(query.inputs[0]) for query in node.inputs)
            return _mask_unknown(is_known & (first_object != other), first == second)
        left, right = (self._has_relation(relation, first, second) for relation in (LEFT, RIGHT))
        return _mask_unknown(is_known & (left != right), right)

    def _reduce_set(self, operation: str, object_set: ProgramNode) -> Indices:
        members, is_certain, is_defined = self.select_objects(object_set)
        scene = self.scenes.object_to_scene[members]
        max_counts, min_counts = self._count_by_scene(scene), self._count_by_scene(scene[is_certain])
        if (unrelated := _remove_relation(object_set)) is not None:
            # Degenerate unless the relation excludes an object that matches the rest of the description.
            others = self.select_objects(unrelated)
            is_defined = is_defined & (
                self._count_by_scene(self.scenes.object_to_scene[others.members[others.is_certain]])
                > min_counts
            )
        if operation == "unique":
            unique_objects = np.full(self.scenes.count, UNKNOWN, np.intp)
            unique_objects[scene] = members
            return _mask_unknown(is_defined & (max_counts == 1) & (min_counts == 1), unique_objects)
        complete = (max_counts == min_counts) & self.scenes.exhaustive
        if operation == "count":
            return _mask_unknown(is_defined & complete, min_counts)
        return _mask_unknown(is_defined & (complete | (min_counts > 0)), min_counts > 0)

    def _count_by_scene(self, scene: Indices) -> Indices:
        return np.bincount(scene, minlength=self.scenes.count)

    def _get_attribute_codes(self, kind: str, objects: Indices) -> Indices:
        return _mask_unknown(objects != UNKNOWN, self.scenes.codes[kind][objects])

    def _has_relation(self, relation: str, subject: Indices, other: Indices) -> Flags:
        subjects = self.scenes.find_subjects(relation, other[other != UNKNOWN])
        scene = self.scenes.object_to_scene[subjects]
        return self._count_by_scene(scene[subject[scene] == subjects]) > 0


def _mask_unknown(is_known: Flags, values: Indices | Flags) -> Indices:
    return np.where(is_known, values, UNKNOWN)


def _remove_relation(node: ProgramNode) -> ProgramNode | None:
    if node.function == "relate":
        return ProgramNode("others", node.inputs)
    if node.function.startswith("filter") and (inner := _remove_relation(node.inputs[0])):
        return ProgramNode(node.function, (inner,), node.value)
    return None
