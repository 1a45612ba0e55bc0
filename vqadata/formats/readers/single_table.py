"""Datasets that are a single table: A-OKVQA, TallyQA, VizWiz, FM-IQA, and LXMERT's soft labels."""

import re

import msgspec
import polars as pl

from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.errors import InputError
from vqadata.formats.base import get_first_record
from vqadata.formats.image_names import resolve_image_collections
from vqadata.formats.table.table_format import TableFormat
from vqadata.sources.files import SourceFile

_A_OKVQA = TableFormat(
    "question choices difficult_direct_answer", collection="coco", slices=("difficult_direct_answer",)
)
_TALLYQA = TableFormat(
    "question image data_source answer|issimple",
    column_mapping={"issimple": "is_simple"},
    postprocess=resolve_image_collections,
    slices=("is_simple",),
)
_VIZWIZ = TableFormat("question image", collection="vizwiz", slices=("answerable",))
_FM_IQA = TableFormat("Question Answer image_id", collection="coco")


def _convert_soft_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """Derive `answers` from `label`. A score is min(votes / 3, 1), so at most 3 votes are recoverable."""
    if "label" not in rows.columns:
        return rows
    decoder = msgspec.json.Decoder(dict[str, float])
    try:
        labels = [decoder.decode(label or "{}") for label in rows["label"].cast(TEXT)]
    except msgspec.DecodeError as error:
        raise InputError(f"'label' must map each answer to a score: {error}.") from error
    votes = [
        [answer for answer, score in label.items() for _ in range(round(3 * min(max(score, 0), 1)))]
        for label in labels
    ]
    return rows.rename({"label": "soft_label"}).with_columns(answers=pl.Series(votes, dtype=TEXT_LIST))


_LXMERT = TableFormat(
    "sent img_id question_id",
    column_mapping={"sent": "question"},
    preprocess=_convert_soft_labels,
    postprocess=resolve_image_collections,
)


def _is_tallyqa(file: SourceFile) -> bool:
    record = get_first_record(file)
    return _TALLYQA.match_headers(record) and bool(re.search("VG_100K|COCO_", str(record["image"])))


def _is_fm_iqa(file: SourceFile) -> bool:
    return isinstance(file.json_preview, dict) and _FM_IQA.match_headers(
        get_first_record(file, "train", "val")
    )


READERS = [
    _A_OKVQA.create_reader(
        "a-okvqa",
        "A-OKVQA: choices, direct answers and rationales",
        metric="choice",
        tested_on_real_files=True,
        credit="A-OKVQA, by Schwenk et al.",
        citation="Schwenk et al. (2022)",
        licence="the authors' repository is Apache-2.0",
    ),
    _TALLYQA.create_reader(
        "tallyqa",
        "TallyQA counting questions",
        recognises=_is_tallyqa,
        reads_frames=False,
        metric="rmse",
        credit="TallyQA",
    ),
    _VIZWIZ.create_reader(
        "vizwiz",
        "VizWiz questions from blind photographers",
        recognises=lambda file: (
            str(get_first_record(file).get("image")).startswith("VizWiz_") and _VIZWIZ.can_read(file)
        ),
        reads_frames=False,
        metric="vizwiz",
        credit="VizWiz",
    ),
    _FM_IQA.create_reader(
        "fm-iqa",
        "FM-IQA's Chinese and English questions",
        recognises=_is_fm_iqa,
        reads_frames=False,
        metric="exact",
        credit="FM-IQA",
    ),
    _LXMERT.create_reader(
        "lxmert",
        "Questions with soft labels, as LXMERT stores VQA, OK-VQA and GQA",
        metric="plain",
        tested_on_real_files=True,
    ),
]
