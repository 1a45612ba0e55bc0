"""Navigation and embodied QA datasets. The scene id is used as `image_id`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from vqadata.formats.base import Reader, ReaderOutput, ReadOptions
from vqadata.formats.casting import cast_to_string
from vqadata.formats.parsers.json_records import convert_records_to_frame
from vqadata.formats.parsers.tabular import SourceTable
from vqadata.formats.parsers.typed_json import JsonRecord, decode_json_file
from vqadata.formats.table.generic import read_generic_table
from vqadata.formats.table.table_format import TableFormat
from vqadata.sources.files import SourceFile

_MATTERPORT_LICENCE = "Matterport3D Terms of Use"


def _explode_instructions(rows: pl.DataFrame, id_field: str) -> pl.DataFrame:
    """Return one row per instruction, with the official evaluators' id and the goal as `answer`."""
    path = pl.col("path")
    goal = (
        cast_to_string(rows["objId"])
        if "objId" in rows.columns
        else pl.when(path.list.len() > 1).then(path.list.last())
    )
    rows = rows.with_columns(answer=goal, number=pl.int_ranges(pl.col("instructions").list.len()))
    return (
        rows.rename({"question": "source_question", "image_id": "source_image"}, strict=False)
        .explode("instructions", "number")
        .rename({"instructions": "question", "scan": "image_id"})
        .with_columns(
            question_id=pl.format("{}_{}", id_field, "number"),
            answer_type=pl.when(pl.col("answer").is_not_null()).then(pl.lit("other")),
        )
        .drop("number")
    )


def _set_seen_unseen_split(output: ReaderOutput) -> ReaderOutput:
    match = re.search(
        r"val_((?:train_)?(?:un)?seen)",
        output.name if isinstance(output.file, str) else output.file.path.name,
    )
    return replace(output, split=f"validation_{match[1]}") if match else output


_R2R = TableFormat(
    "scan path instructions path_id -objId|instructions_l",
    preprocess=lambda rows: _explode_instructions(rows, "path_id"),
    postprocess=_set_seen_unseen_split,
    collection="matterport3d",
)
# R2R is tried first. REVERIE's files have `objId` or `instructions_l`, or else lack `path_id`.
_REVERIE = replace(
    _R2R, fields="scan path instructions id", preprocess=lambda rows: _explode_instructions(rows, "id")
)


class _EqaFile(JsonRecord):
    questions: dict[str, list[dict[str, object]]]
    splits: dict[str, list[str]]


def _is_eqa(file: SourceFile) -> bool:
    houses = file.json_preview.get("questions") if isinstance(file.json_preview, dict) else None
    if not isinstance(houses, dict):
        return False
    questions = next(filter(None, houses.values()), None)
    return (
        isinstance(questions, list)
        and isinstance(questions[0], dict)
        and questions[0].keys() >= {"question", "bbox"}
    )


def _read_eqa(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    for file in files:
        content = decode_json_file(file, _EqaFile)
        splits = {house: split for split, houses in content.splits.items() for house in houses}
        records = [
            record | {"image_id": house, "split": splits.get(house, "unlisted")}
            for house, questions in content.questions.items()
            for record in questions
        ]
        # EQA's ids are unique only within a house.
        rows = convert_records_to_frame(records).rename(
            {"type": "question_type", "id": "source_id"}, strict=False
        )
        yield replace(read_generic_table(SourceTable(file, rows.lazy()), options), collection="house3d")


READERS = [
    _R2R.create_reader(
        "r2r",
        "Room-to-Room: one row per instruction, answered by the goal viewpoint",
        metric="exact",
        tested_on_real_files=True,
        credit="Room-to-Room, by Anderson et al.; scenes from Matterport3D",
        citation="Anderson et al. (2018)",
        licence=_MATTERPORT_LICENCE,
    ),
    _REVERIE.create_reader(
        "reverie",
        "REVERIE: one row per instruction, answered by the target object",
        metric="exact",
        tested_on_real_files=True,
        credit="REVERIE, by Qi et al.; scenes from Matterport3D",
        citation="Qi et al. (2020)",
        licence=_MATTERPORT_LICENCE,
    ),
    Reader("eqa", "EQA questions by house", _is_eqa, _read_eqa, metric="exact", credit="EQA"),
]
