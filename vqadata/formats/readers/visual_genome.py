"""Visual Genome questions and image metadata, and Visual7W, which uses the same images."""

import polars as pl

from vqadata.core.hashing import uniform
from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.errors import InputError
from vqadata.formats.base import Reader, ReaderOutput, get_first_record, read_each
from vqadata.formats.parsers.typed_json import JsonId, JsonRecord, build_frame, decode_json_file
from vqadata.sources.files import SourceFile


class _QaPair(JsonRecord):
    qa_id: JsonId
    question: str
    image_id: JsonId | None = None
    answer: JsonId | None = None
    type: str | None = None
    multiple_choices: list[JsonId] = []  # noqa: RUF012


class _ImageQuestions(JsonRecord):
    id: JsonId
    qas: list[_QaPair]


class _Image(JsonRecord):
    url: str
    width: int
    height: int
    image_id: JsonId | None = None
    id: JsonId | None = None  # before version 1.2
    coco_id: JsonId | None = None
    flickr_id: JsonId | None = None


class _Visual7WImage(JsonRecord):
    image_id: JsonId
    split: str
    qa_pairs: list[_QaPair]
    filename: str | None = None


class _Box(JsonRecord):
    box_id: JsonId
    x: int | float
    y: int | float
    width: int | float
    height: int | float


class _Visual7WFile(JsonRecord):
    images: list[_Visual7WImage]
    boxes: list[_Box] = []  # noqa: RUF012


def _is_image_data(file: SourceFile) -> bool:
    return get_first_record(file).keys() >= {"coco_id", "flickr_id", "url"}


def _read_visual_genome(file: SourceFile) -> ReaderOutput:
    if _is_image_data(file):
        return ReaderOutput(file, images=_read_image_data(file), collection="visual_genome")
    pairs = []
    for image in decode_json_file(file, list[_ImageQuestions]):
        for pair in image.qas:
            pair.image_id = image.id
        pairs += image.qas
    rows = build_frame(pairs, dict.fromkeys(["qa_id", "image_id", "question", "answer"], TEXT))
    return ReaderOutput(file, rows.rename({"qa_id": "question_id"}), collection="visual_genome")


def _read_image_data(file: SourceFile) -> pl.DataFrame:
    schema = dict.fromkeys(["image_id", "id", "url", "coco_id", "flickr_id"], TEXT)
    return build_frame(
        decode_json_file(file, list[_Image]), schema | {"width": pl.Int32, "height": pl.Int32}
    ).select(
        pl.coalesce("image_id", "id"),
        "width",
        "height",
        "url",
        aliases=pl.concat_list(
            "coco:" + pl.col("coco_id"), "flickr:" + pl.col("flickr_id")
        ).list.drop_nulls(),
    )


def _read_visual7w(file: SourceFile) -> ReaderOutput:
    content = decode_json_file(file, _Visual7WFile)
    boxes = {str(b.box_id): f"[{b.x}, {b.y}, {b.width}, {b.height}]" for b in content.boxes}
    try:
        records = [
            {
                "question_id": pair.qa_id,
                "image_id": image.image_id,
                "file_name": image.filename,
                "split": image.split,
                "question": pair.question,
                "question_type": pair.type,
                "choices": [
                    boxes[str(option)] if boxes else option
                    for option in (pair.answer, *pair.multiple_choices)
                    if option is not None
                ],
                "labelled": pair.answer is not None,
                "answer_box_id": pair.answer,
            }
            for image in content.images
            for pair in image.qa_pairs
        ]
    except KeyError as error:
        raise InputError(f"{file.name} refers to box_id {error}, which is not in `boxes`.") from error
    string_columns = ["question_id", "image_id", "file_name", "split", "question", "question_type"]
    if boxes:  # results for pointing questions name a box by its id
        string_columns.append("answer_box_id")
    rows = build_frame(
        records, dict.fromkeys(string_columns, TEXT) | {"choices": TEXT_LIST, "labelled": pl.Boolean}
    )
    return ReaderOutput(file, _randomise_correct_choice(rows), collection="visual_genome")


def _randomise_correct_choice(rows: pl.DataFrame) -> pl.DataFrame:
    """Move the correct choice from index 0 to a pseudo-random index seeded by `question_id`."""
    choices = pl.col("choices")
    correct_index = (
        pl.lit(pl.Series(uniform(rows["question_id"], 0, "visual7w"))) * choices.list.len()
    ).cast(pl.Int32)
    distractors = choices.list.slice(1)
    reordered = pl.concat_list(
        distractors.list.head(correct_index), choices.list.head(1), distractors.list.slice(correct_index)
    )
    return rows.with_columns(choices=reordered, correct_choice=pl.when("labelled").then(correct_index)).drop(
        "labelled"
    )


READERS = [
    Reader(
        "visual-genome",
        "Visual Genome's questions, and its image metadata with COCO and Flickr ids",
        lambda file: _is_image_data(file) or get_first_record(file).keys() >= {"id", "qas"},
        read_each(_read_visual_genome),
        metric="exact",
        tested_on_real_files=True,
        credit="Visual Genome, by Krishna et al.",
        citation="Krishna et al. (2017)",
    ),
    Reader(
        "visual7w",
        "Visual7W telling and pointing questions",
        lambda file: isinstance(file.json_preview, dict) and "qa_pairs" in get_first_record(file, "images"),
        read_each(_read_visual7w),
        metric="choice",
        credit="Visual7W",
    ),
]
