"""The copies of VQA v2 and ST-VQA on the Hub, which lmms-eval reads."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from vqadata.formats.base import Reader, ReaderOutput
from vqadata.formats.benchmark_format import READER_DEFAULTS
from vqadata.formats.readers import textvqa, vqa
from vqadata.formats.table.table_format import TableFormat


def _credit_vqa(output: ReaderOutput) -> ReaderOutput:
    """Credit VQA and COCO if the ids follow VQA's numbering: the image id, then one or three digits."""
    assert output.questions is not None
    question_id, image_id = (
        pl.col(name).cast(pl.Int64, strict=False) for name in ("question_id", "image_id")
    )
    is_vqa = (question_id // 1000 == image_id) | (question_id // 10 == image_id)
    if output.questions.select(is_vqa.fill_null(False).all()).item():
        return replace(output, collection="coco")
    return replace(output, format="table")


def _create_copy_reader(
    table_format: TableFormat, name: str, readers: Sequence[Reader], title: str
) -> Reader:
    """Create the reader `NAME-hub`, with the metric and attribution of the reader `name` in `readers`."""
    original = next(reader for reader in readers if reader.name == name)
    fields = {field: getattr(original, field) for field in ("metric", "credit", "citation", "licence")}
    description = f"{title} on the Hub, with embedded images"
    return table_format.create_reader(f"{name}-hub", description, **READER_DEFAULTS, **fields)


_VQA = TableFormat(
    "question_id image_id image question answers multiple_choice_answer", postprocess=_credit_vqa
)
_ST_VQA = replace(textvqa.ST_VQA_FORMAT, fields="question question_tokens dataset file_name image")

READERS = [
    _create_copy_reader(_VQA, "vqa", vqa.READERS, "VQA v2"),
    _create_copy_reader(_ST_VQA, "st-vqa", textvqa.READERS, "ST-VQA"),
]
