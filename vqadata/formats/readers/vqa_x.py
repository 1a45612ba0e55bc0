"""VQA-X explanations, alone or joined with their questions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.formats.base import Reader, ReaderOutput, ReadOptions, get_first_value
from vqadata.formats.parsers.typed_json import build_frame, decode_json_file
from vqadata.formats.table.table_format import TableFormat
from vqadata.sources.files import SourceFile
from vqadata.text.question_types import match_vqa_question_types


def _add_question_types(output: ReaderOutput) -> ReaderOutput:
    assert output.questions is not None
    return replace(
        output,
        questions=output.questions.with_columns(
            question_type=match_vqa_question_types(output.questions["question"].cast(TEXT))
        ),
    )


_JOINED = TableFormat(
    "question explanation image_name image_id", postprocess=_add_question_types, collection="coco"
)


def _is_explanations(file: SourceFile) -> bool:
    texts = get_first_value(file)
    is_sentence_list = (
        isinstance(texts, list) and bool(texts) and isinstance(texts[0], str) and " " in texts[0]
    )
    return is_sentence_list and (
        "exp" in file.path.name.lower() or all(key.isdigit() for key in file.json_preview)
    )


def _is_joined(file: SourceFile) -> bool:
    record = get_first_value(file)
    return (
        isinstance(record, dict)
        and _JOINED.match_headers(record)
        and str(record["image_name"]).startswith("COCO_")
    )


def _read_vqa_x(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    yield from _JOINED.read([file for file in files if not _is_explanations(file)], options)
    for file in filter(_is_explanations, files):
        records = [
            {"question_id": key, "explanations": texts}
            for key, texts in decode_json_file(file, dict[str, list[str]]).items()
        ]
        attached = build_frame(records, {"question_id": TEXT, "explanations": TEXT_LIST})
        # A VQA v2 question_id is its image_id plus three digits.
        rows = attached.with_columns(image_id=pl.col("question_id").str.head(-3))
        yield ReaderOutput(file, rows, attached=attached, collection="coco", is_supplementary=True)


READERS = [
    Reader(
        "vqa-x",
        "VQA-X explanations, which join VQA v2 questions by id, or its files with the questions included",
        lambda file: _is_explanations(file) or _is_joined(file),
        _read_vqa_x,
        metric="vqa",
        tested_on_real_files=True,
        credit="VQA-X, by Park et al.",
        citation="Park et al. (2018)",
    )
]
