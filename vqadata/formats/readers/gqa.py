"""GQA and GQA-OOD questions, and GQA scene graphs."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import polars as pl

from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.errors import InputError
from vqadata.formats.base import ReaderOutput, ReadOptions, get_first_value, infer_split_from_name
from vqadata.formats.parsers.tabular import SourceTable
from vqadata.formats.parsers.typed_json import JsonId, JsonRecord, build_frame, decode_json_file, pop_raw_json
from vqadata.formats.readers.objects import CLASSES_FROM_OBJECTS, OBJECTS_DTYPE
from vqadata.formats.table.table_format import TableFormat
from vqadata.sources.files import SourceFile

_GROUP_COLUMNS = {"global": "global_group", "local": "local_group"}
_TYPE_COLUMNS = {"detailed": "question_type", "structural": "structural_type", "semantic": "semantic_type"}
_NULL = msgspec.Raw(b"null")


class _Question(JsonRecord, rename="camel"):
    image_id: JsonId
    question: str
    answer: str | None = None
    full_answer: str | None = None
    is_balanced: bool | None = None
    groups: dict[str, str | None] | None = None
    types: dict[str, str | None] | None = None
    entailed: list[JsonId] | None = None
    equivalent: list[JsonId] | None = None
    semantic_str: str | None = None
    semantic: msgspec.Raw = _NULL
    annotations: msgspec.Raw = _NULL


class _Relation(JsonRecord):
    name: str
    object: JsonId


class _Object(JsonRecord):
    name: str
    x: float
    y: float
    w: float
    h: float
    attributes: list[str] = []  # noqa: RUF012
    relations: list[_Relation] = []  # noqa: RUF012


class _SceneGraph(JsonRecord):
    width: int
    height: int
    objects: dict[str, _Object]
    location: str | None = None
    weather: str | None = None


def _flatten_nested_fields(rows: pl.DataFrame) -> pl.DataFrame:
    for name, fields in (("groups", _GROUP_COLUMNS), ("types", _TYPE_COLUMNS)):
        if name in rows.columns:
            nested = rows[name]
            nested = (
                nested
                if nested.dtype == pl.Struct
                else nested.cast(TEXT).str.json_decode(_make_struct_dtype(fields))
            )
            rows = rows.drop(name).with_columns(nested.struct.field(a).alias(b) for a, b in fields.items())
    if rows.schema.get("entailed") == TEXT:  # the Hub version stores the list as a string
        rows = rows.with_columns(pl.col("entailed").str.extract_all(r"\w+"))
    return rows


def _make_struct_dtype(fields: dict[str, str]) -> pl.Struct:
    return pl.Struct(dict.fromkeys(fields, TEXT))


_GQA = TableFormat(
    "imageId question isBalanced",
    column_mapping={"isBalanced": "is_balanced", "fullAnswer": "full_answer", "semanticStr": "program_text"},
    preprocess=_flatten_nested_fields,
    collection="visual_genome",
    slices=("structural_type", "semantic_type", "head_tail"),
)


def _has_keyed_records(file: SourceFile, *fields: str) -> bool:
    """Return whether `file` is a JSON object keyed by id whose first value has all `fields`."""
    return isinstance(first := get_first_value(file), dict) and first.keys() >= set(fields)


def _is_scene_graphs(file: SourceFile) -> bool:
    return _has_keyed_records(file, "objects") and isinstance(get_first_value(file)["objects"], dict)


def _read_gqa(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    yield from map(_read_scene_graphs, filter(_is_scene_graphs, files))
    keyed_files = [file for file in files if _has_keyed_records(file, "imageId", "question")]
    yield from (
        _GQA.read_table(SourceTable(file, _read_questions(file).lazy()), options) for file in keyed_files
    )
    yield from _GQA.read(
        [file for file in files if file not in keyed_files and not _is_scene_graphs(file)], options
    )


def _read_questions(file: SourceFile) -> pl.DataFrame:
    by_id = decode_json_file(file, dict[str, _Question])
    questions = list(by_id.values())
    nested = {
        name: pop_raw_json(questions, name).replace("null", None) for name in ("semantic", "annotations")
    }
    schema = dict.fromkeys(["imageId", "question", "answer", "fullAnswer", "semanticStr"], TEXT)
    other_dtypes = {"isBalanced": pl.Boolean, "entailed": TEXT_LIST, "equivalent": TEXT_LIST}
    rows = build_frame(
        questions,
        schema
        | other_dtypes
        | {"groups": _make_struct_dtype(_GROUP_COLUMNS), "types": _make_struct_dtype(_TYPE_COLUMNS)},
    )
    rows = rows.with_columns(question_id=pl.Series(list(by_id), dtype=TEXT), **nested)
    if match := re.search(r"ood_\w+_(head|tail)\b", file.path.name):
        rows = rows.with_columns(head_tail=pl.lit(match[1]))
    return rows


def _read_scene_graphs(file: SourceFile) -> ReaderOutput:
    try:
        records = [
            _convert_scene_graph(name, graph)
            for name, graph in decode_json_file(file, dict[str, _SceneGraph]).items()
        ]
    except KeyError as error:
        raise InputError(
            f"{file.name} has a relation to object {error}, which is not in the same scene graph."
        ) from error
    schema = {"image_id": TEXT, "width": pl.Int32, "height": pl.Int32, "objects": OBJECTS_DTYPE}
    images = build_frame(records, schema | {"location": TEXT, "weather": TEXT})
    images = images.with_columns(
        classes=CLASSES_FROM_OBJECTS, exhaustive=False, split=pl.lit(infer_split_from_name(file) or "train")
    )
    return ReaderOutput(file, images=images, collection="visual_genome")


def _convert_scene_graph(image_id: str, graph: _SceneGraph) -> dict[str, Any]:
    object_indices = {key: index for index, key in enumerate(graph.objects)}
    objects = [
        {
            "name": scene_object.name,
            "attributes": scene_object.attributes,
            "box": (scene_object.x, scene_object.y, scene_object.w, scene_object.h),
            "crowd": False,
            "relations": [
                {"name": r.name, "object": object_indices[str(r.object)]} for r in scene_object.relations
            ],
        }
        for scene_object in graph.objects.values()
    ]
    return msgspec.structs.asdict(graph) | {"image_id": image_id, "objects": objects}


READERS = [
    _GQA.create_reader(
        "gqa",
        "GQA and GQA-OOD questions, and GQA scene graphs",
        recognises=lambda file: (
            _is_scene_graphs(file)
            or _has_keyed_records(file, "imageId", "question", "isBalanced")
            or _GQA.can_read(file)
        ),
        read=_read_gqa,
        metric="gqa",
        tested_on_real_files=True,
        credit="GQA, by Hudson and Manning; GQA-OOD, by Kervadec et al.",
        citation="Hudson, Manning (2019); Kervadec et al. (2021)",
    )
]
