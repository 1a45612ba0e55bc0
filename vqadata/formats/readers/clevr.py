"""CLEVR scenes and questions."""

from typing import Any

import msgspec
import polars as pl

from vqadata.core.schema import TEXT, normalise_split_name
from vqadata.errors import InputError
from vqadata.formats.base import Reader, ReaderOutput, get_first_record, read_each
from vqadata.formats.parsers.typed_json import JsonId, JsonRecord, build_frame, decode_json_file, pop_raw_json
from vqadata.formats.readers.objects import CLASSES_FROM_OBJECTS, OBJECTS_DTYPE
from vqadata.sources.files import SourceFile

_RELATIONS = {
    "left": "to the left of",
    "right": "to the right of",
    "front": "in front of",
    "behind": "behind",
}
# `image_index` restarts in each split, so the file name's stem is the id.
_IMAGE_ID = pl.col("file_name").str.replace(r"\.\w+$", "")


class _Object(JsonRecord):
    shape: str
    size: str
    color: str
    material: str


class _Scene(JsonRecord):
    image_filename: str
    split: str
    objects: list[_Object]
    relationships: dict[str, list[list[int]]] = {}  # noqa: RUF012


class _Question(JsonRecord):
    image_filename: str
    question: str
    question_index: JsonId
    split: str | None = None
    answer: str | int | bool | None = None
    question_family_index: int | None = None
    program: msgspec.Raw = msgspec.Raw(b"[]")


class _ProgramStep(JsonRecord):
    function: str | None = None
    type: str | None = None


class _ClevrFile(JsonRecord):
    scenes: list[_Scene] | None = None
    questions: list[_Question] = []  # noqa: RUF012


def _is_clevr(file: SourceFile) -> bool:
    fields = get_first_record(file, "scenes", "questions").keys()
    return (
        isinstance(file.json_preview, dict)
        and fields >= {"image_index", "image_filename"}
        and bool(fields & {"objects", "question_index"})
    )


def _read_clevr(file: SourceFile) -> ReaderOutput:
    content = decode_json_file(file, _ClevrFile)
    if content.scenes is None:
        return ReaderOutput(file, _convert_questions(content.questions, file), collection="clevr")
    records = [_convert_scene(scene, file) for scene in content.scenes]
    images = build_frame(records, {"file_name": TEXT, "split": TEXT, "objects": OBJECTS_DTYPE})
    images = images.with_columns(image_id=_IMAGE_ID, classes=CLASSES_FROM_OBJECTS, exhaustive=True)
    return ReaderOutput(file, images=images, collection="clevr")


def _convert_scene(scene: _Scene, file: SourceFile) -> dict[str, Any]:
    relations: dict[int, list[Any]] = {index: [] for index in range(len(scene.objects))}
    for direction, related_indices in scene.relationships.items():
        for anchor, others in enumerate(related_indices):  # `others` lie in that direction from `anchor`
            if not relations.keys() >= {anchor, *others}:
                raise InputError(
                    f"In {file.name}, {scene.image_filename} has a relation with an invalid object index."
                )
            for other in others:
                relations[other].append({"name": _RELATIONS.get(direction, direction), "object": anchor})
    objects = [
        {
            "name": o.shape,
            "attributes": [o.size, o.color, o.material],
            "crowd": False,
            "relations": object_relations,
        }
        for o, object_relations in zip(scene.objects, relations.values(), strict=True)
    ]
    return {"file_name": scene.image_filename, "split": normalise_split_name(scene.split), "objects": objects}


def _convert_questions(questions: list[_Question], file: SourceFile) -> pl.DataFrame:
    decoder = msgspec.json.Decoder(list[_ProgramStep])
    try:
        last_steps = [(decoder.decode(question.program) or [_ProgramStep()])[-1] for question in questions]
    except msgspec.ValidationError as error:
        raise InputError(f"{file.name} has a program that is not a list of steps: {error}.") from error
    programs = pop_raw_json(questions, "program")
    column_mapping = {"question_index": "question_id", "image_filename": "file_name"}
    schema = dict.fromkeys([*column_mapping, "question", "answer", "split"], TEXT) | {
        "question_family_index": pl.Int32
    }
    return (
        build_frame(questions, schema)
        .rename(column_mapping)
        .with_columns(
            pl.col("answer").replace({"true": "yes", "false": "no"}),  # the generator writes booleans
            image_id=_IMAGE_ID,
            question_type=pl.Series([step.function or step.type for step in last_steps], dtype=TEXT),
            program=programs.replace("[]", None),
        )
    )


READERS = [
    Reader(
        "clevr",
        "CLEVR scenes and questions (only the scenes were tested on real files)",
        _is_clevr,
        read_each(_read_clevr),
        metric="exact",
        tested_on_real_files=True,
        credit="CLEVR, by Johnson et al.",
        citation="Johnson et al. (2017)",
        licence="CC BY 4.0",
    )
]
