"""RefCOCO, RefCOCO+ and RefCOCOg: one row per referring expression, with its object's box."""

import io
import pickle
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NoReturn

import msgspec
import polars as pl

from vqadata.core.schema import TEXT
from vqadata.errors import InputError, format_examples
from vqadata.formats.base import Reader, ReaderOutput, ReadOptions
from vqadata.formats.casting import cast_to_string_list
from vqadata.formats.parsers.typed_json import JsonId, JsonRecord, build_frame, decode_json_file
from vqadata.formats.readers.coco import CocoFile, convert_coco, is_coco, to_annotation_frame
from vqadata.sources.files import SourceFile


class _Sentence(JsonRecord):
    sent_id: JsonId
    raw: str | None = None
    tokens: list[str] = []  # noqa: RUF012


class _Reference(JsonRecord):
    ref_id: JsonId
    ann_id: JsonId
    image_id: JsonId
    split: str
    sentences: list[_Sentence]


class _RestrictedUnpickler(pickle._Unpickler):
    """Loads only built-in containers and scalars. A pickle cannot reference a global, so it cannot run code.

    It extends the pure-Python unpickler, because the C one allocates any memo size that a file requests.
    """

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it references the Python object {module}.{name}, which could run code")


def _is_references(file: SourceFile) -> bool:
    return file.head.startswith((b"(l", b"\x80", b"]")) and all(
        key in file.head for key in (b"ref_id", b"ann_id")
    )


def _read_refcoco(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    instances = [file for file in files if is_coco(file)]
    references = [file for file in files if file not in instances]
    for file in references:
        if len(sibling_names := [ref.name for ref in references if _is_same_directory(ref, file)]) > 1:
            raise InputError(
                f"{format_examples(sibling_names)} are alternative splits of the same expressions. "
                "Pass only one of them, with instances.json."
            )
        instance_files = [
            instance for instance in instances if _is_same_directory(instance, file)
        ] or instances
        if len(instance_files) != 1:
            raise InputError(f"{file.name} has no boxes. Pass the instances.json of the same release.")
        coco = decode_json_file(instance_files[0], CocoFile)
        output = convert_coco(instance_files[0], coco)
        # These instance files list only some of each image's objects, and splits come from the expressions.
        assert output.images is not None
        images = output.images.drop("split", "exhaustive", strict=False)
        yield replace(output, file=file, questions=_read_expressions(file, coco), images=images, format=None)
    if not references:
        yield from (convert_coco(file, decode_json_file(file, CocoFile)) for file in instances)


def _is_same_directory(first: SourceFile, second: SourceFile) -> bool:
    return (first.container.parent, first.path.parent) == (second.container.parent, second.path.parent)


def _read_expressions(file: SourceFile, coco: CocoFile) -> pl.DataFrame:
    content = file.read()
    try:
        values = _RestrictedUnpickler(io.BytesIO(content), encoding="utf-8").load()
        references = msgspec.convert(values, list[_Reference])
    except Exception as error:  # a corrupt pickle can raise any exception
        raise InputError(
            f"{file.name} cannot be read as referring expressions: {str(error) or 'it is truncated'}."
        ) from error
    records = [
        {
            "question_id": sentence.sent_id,
            "image_id": reference.image_id,
            "question": sentence.raw or " ".join(sentence.tokens),
            "split": re.sub(r"^test([A-C])$", r"test_\1", reference.split),
            "ref_id": reference.ref_id,
            "id": reference.ann_id,
        }
        for reference in references
        for sentence in reference.sentences
    ]
    rows = build_frame(
        records, dict.fromkeys(["question_id", "image_id", "question", "split", "ref_id", "id"], TEXT)
    )
    boxes = to_annotation_frame(coco).select("id", "box", category="name").unique("id", keep="first")
    rows = rows.join(boxes, on="id", how="left", maintain_order="left")
    if len(missing := rows.filter(pl.col("box").is_null())["id"]):
        raise InputError(
            f"{file.name} refers to objects missing from instances.json: ann_id {format_examples(missing)}."
        )
    return rows.drop("id").with_columns(
        answer="[" + cast_to_string_list(rows["box"]).list.join(", ") + "]",
        question_type="category",
        answer_type=pl.lit("other"),
    )


READERS = [
    Reader(
        "refcoco",
        "RefCOCO, RefCOCO+ and RefCOCOg: a refs(...).p file, read without running it, and instances.json",
        lambda file: _is_references(file) or (file.path.name == "instances.json" and is_coco(file)),
        _read_refcoco,
        metric="iou",
        credit="RefCOCO; images and boxes from COCO, by Lin et al. and the COCO Consortium",
        citation="Lin et al. (2014)",
    )
]
