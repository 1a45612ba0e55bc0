"""Distinguish the datasets that share VQA's file layout."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from vqadata.formats.base import Reader, ReaderOutput, ReadOptions
from vqadata.sources.files import SourceFile

_VQA_CREDIT = "VQA, by Goyal, Khot, Summers-Stay, Batra and Parikh"
_VQA_CITATION = "Goyal, Khot, Summers-Stay, Batra, Parikh (2017)"
_VQA_READER_FIELDS = {
    "metric": "vqa",
    "tested_on_real_files": True,
    "credit": _VQA_CREDIT,
    "citation": _VQA_CITATION,
    "licence": "CC BY 4.0",
}

_VARIANTS: dict[str, dict[str, Any]] = {
    "vqa-cp": {
        "description": "VQA-CP v1 and v2 questions and annotations",
        "metric": "vqa",
        "credit": f"VQA-CP, by Agrawal, Batra, Parikh and Kembhavi; {_VQA_CREDIT}",
        "citation": f"Agrawal, Batra, Parikh, Kembhavi (2018); {_VQA_CITATION}",
    },
    "vqa-rephrasings": {
        "description": "VQA-Rephrasings questions and annotations",
        "metric": "vqa",
        "credit": f"VQA-Rephrasings; {_VQA_CREDIT}",
        "citation": _VQA_CITATION,
    },
    "ok-vqa": _VQA_READER_FIELDS
    | {
        "description": "OK-VQA questions and annotations (only the questions were tested on real files)",
        "credit": "OK-VQA, by Marino et al.",
        "citation": "Marino et al. (2019)",
    },
    "tdiuc": {
        "description": "TDIUC questions and annotations",
        "metric": "tdiuc",
        "credit": "TDIUC, by Kafle and Kanan",
        "citation": "Kafle, Kanan (2017)",
    },
}


def identify_variant(output: ReaderOutput, header: Mapping[str, Any]) -> ReaderOutput:
    """Set `output.format` from its columns and the file `header`. The format selects credit and metric."""
    rows = output.questions
    assert rows is not None
    header_text = f"{header.get('info')} {header.get('data_type')}".lower()
    if "ans_source" in rows.columns or "tdiuc" in header_text:
        return replace(output, format="tdiuc")
    if "textvqa" in header_text:
        return replace(output, format="textvqa", collection="open_images")
    max_answer_count = (
        rows["answers"].head(1000).list.len().max() if rows.schema.get("answers") == pl.List else None
    )
    has_vqa_answers = (
        max_answer_count in (None, 10) if "answers" in rows.columns or "answer" not in rows.columns else False
    )
    if (
        not has_vqa_answers
        or output.collection not in ("coco", "abstract_scenes")
        or "vqadata" in header_text
    ):
        return replace(output, format="table")  # custom data, which the VQA metric may not suit
    if "ok-vqa" in header_text or "raw_answer" in rows.columns:
        return replace(output, format="ok-vqa")
    if "rephrasing_of" in rows.columns:
        return replace(output, format="vqa-rephrasings")
    is_vqa_cp = "coco_split" in rows.columns and "vqacp" in re.sub("[-_]", "", output.name.lower())
    return replace(output, format="vqa-cp" if is_vqa_cp else "vqa")


def create_variant_readers(vqa: Reader) -> list[Reader]:
    """Return `vqa`, which reads and identifies every variant, and a reader per variant for `--format`."""

    def make_read_function(
        name: str,
    ) -> Callable[[Sequence[SourceFile], ReadOptions], Iterable[ReaderOutput]]:
        return lambda files, options: [replace(output, format=name) for output in vqa.read(files, options)]

    variants = [
        Reader(name, recognises=vqa.recognises, read=make_read_function(name), order=vqa.order + 1, **fields)
        for name, fields in _VARIANTS.items()
    ]
    return [replace(vqa, **_VQA_READER_FIELDS), *variants]  # type: ignore[arg-type]
