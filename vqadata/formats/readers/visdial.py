"""Visual Dialog: one row per round, with its 100 choices and any dense relevance labels."""

from typing import Any

import polars as pl

from vqadata.core.schema import TEXT
from vqadata.errors import InputError
from vqadata.formats.base import Reader, ReaderOutput, get_first_record, infer_split_from_name, read_each
from vqadata.formats.parsers.typed_json import JsonId, JsonRecord, build_frame, decode_json_file
from vqadata.sources.files import SourceFile


class _Round(JsonRecord):
    question: int | None = None
    answer: int | None = None
    answer_options: list[int] | None = None
    gt_index: int | None = None


class _Dialog(JsonRecord):
    image_id: JsonId
    caption: str
    dialog: list[_Round]


class _DialogData(JsonRecord):
    questions: list[str]
    answers: list[str]
    dialogs: list[_Dialog]


class _DialogFile(JsonRecord):
    data: _DialogData
    split: str = ""


class _DenseAnnotation(JsonRecord):
    image_id: JsonId
    round_id: int
    gt_relevance: list[float] | None = None
    relevance: list[float] | None = None  # in the train file


_ROUND_SCHEMA: dict[str, Any] = {
    "question": pl.Int32,
    "answer": pl.Int32,
    "answer_options": pl.List(pl.Int32),
    "gt_index": pl.Int32,
}
_QUESTION_ID = pl.format("{}_{}", "image_id", "round_id")


def _is_dialogs(file: SourceFile) -> bool:
    data = file.json_preview.get("data") if isinstance(file.json_preview, dict) else None
    if not isinstance(data, dict) or not data:
        return False
    # The preview may end before `dialogs`.
    return "dialogs" in data or data.keys() <= set(_DialogData.__struct_fields__)


def _is_dense_annotations(file: SourceFile) -> bool:
    fields = get_first_record(file).keys()
    return fields >= {"image_id", "round_id"} and bool(fields & {"gt_relevance", "relevance"})


def _read_visdial(file: SourceFile) -> ReaderOutput:
    if not _is_dense_annotations(file):
        return _read_dialogs(file)
    scores = dict.fromkeys(["gt_relevance", "relevance"], pl.List(pl.Float64))
    dense = build_frame(
        decode_json_file(file, list[_DenseAnnotation]), {"image_id": TEXT, "round_id": pl.Int32} | scores
    )
    return ReaderOutput(file, attached=dense.select(question_id=_QUESTION_ID, relevance=pl.coalesce(*scores)))


def _read_dialogs(file: SourceFile) -> ReaderOutput:
    content = decode_json_file(file, _DialogFile)
    schema = {"image_id": TEXT, "caption": TEXT, "dialog": pl.List(pl.Struct(_ROUND_SCHEMA))}
    dialogs = build_frame(content.data.dialogs, schema)
    content.data.dialogs.clear()  # frees memory before the choices are expanded
    rounds = dialogs.select("image_id", "dialog", round_id=pl.int_ranges(1, pl.col("dialog").list.len() + 1))
    rounds = rounds.explode("dialog", "round_id").unnest("dialog").drop_nulls("question")
    questions, answers = (
        pl.Series(texts, dtype=TEXT) for texts in (content.data.questions, content.data.answers)
    )
    for indices, texts in (
        (rounds["question"], questions),
        (rounds["answer"], answers),
        (rounds["answer_options"].explode(), answers),
    ):
        if len(invalid := indices.filter(~indices.is_between(0, len(texts) - 1))):
            raise InputError(
                f"In {file.name}, {indices.name} index {invalid[0]} is out of range for size {len(texts):,}."
            )
    rows = rounds.select(
        "image_id",
        "round_id",
        question_id=_QUESTION_ID,
        question=questions.gather(rounds["question"]),
        answer=answers.gather(rounds["answer"]),
        # As a categorical, the train split's 123 million choices use a quarter of the memory.
        choices=pl.col("answer_options").list.eval(
            pl.element().replace_strict(
                pl.int_range(len(answers), dtype=pl.Int32, eager=True), answers.cast(pl.Categorical)
            )
        ),
        correct_choice="gt_index",
    )
    split = infer_split_from_name(content.split) or infer_split_from_name(file)
    # Version 1.0's validation and test images are from Flickr, and their ids are not COCO ids.
    is_flickr = "2018" in content.split or (split != "train" and "1.0" in file.path.name)
    images = dialogs.select("image_id", captions=pl.concat_list("caption"))
    return ReaderOutput(file, rows, images, split=split, collection="visdial" if is_flickr else "coco")


READERS = [
    Reader(
        "visdial",
        "VisDial 0.9 and 1.0 dialogues, and the dense relevance labels",
        lambda file: _is_dialogs(file) or _is_dense_annotations(file),
        read_each(_read_visdial),
        metric="visdial",
        credit="VisDial",
    )
]
