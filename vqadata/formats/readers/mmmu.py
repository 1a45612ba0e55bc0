"""MMMU and MMMU-Pro: the Hub tables, MMMU's answer key, and the output files of their evaluation scripts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from vqadata.formats.answer_keys import AnswerKeyFormat
from vqadata.formats.base import ReaderOutput, ReadOptions, get_first_record, get_first_value
from vqadata.formats.benchmark_format import (
    BenchmarkFormat,
    convert_explanation,
    convert_letter_keys,
    select_text,
)
from vqadata.sources.files import SourceFile

_SUBJECTS = {
    "Art & Design": "Art Art_Theory Design Music",
    "Business": "Accounting Economics Finance Manage Marketing",
    "Science": "Biology Chemistry Geography Math Physics",
    "Health & Medicine": "Basic_Medical_Science Clinical_Medicine Diagnostics_and_Laboratory_Medicine "
    "Pharmacy Public_Health",
    "Humanities & Social Science": "History Literature Sociology Psychology",
    "Tech & Engineering": "Agriculture Architecture_and_Engineering Computer_Science Electronics "
    "Energy_and_Power Materials Mechanical_Engineering",
}
_DISCIPLINES = {subject: name for name, subjects in _SUBJECTS.items() for subject in subjects.split()}
_ID_PATTERN = rf"^(dev|validation|test)_({'|'.join(_DISCIPLINES)})_\d+$"
_ID = pl.coalesce(select_text("id"), select_text("question_id"))
_SLICES = ("discipline", "subject", "topic_difficulty")


def _add_subjects(rows: pl.DataFrame) -> pl.DataFrame:
    subject = pl.coalesce(select_text("subject"), _ID.str.extract(_ID_PATTERN, 2))
    return rows.with_columns(subject=subject, discipline=subject.replace_strict(_DISCIPLINES, default=None))


def _add_subjects_and_splits(rows: pl.DataFrame) -> pl.DataFrame:
    # `dev` holds the few-shot examples, and under that name it would be merged into `validation`.
    split = _ID.str.extract(_ID_PATTERN).replace("dev", "development")
    return _add_subjects(rows).with_columns(split=split)


def _convert_options(rows: pl.DataFrame) -> pl.DataFrame:
    if rows["options"].dtype == pl.String:
        # One published row has its list of options inside another list.
        rows = rows.with_columns(pl.col("options").str.replace(r"(?s)^\[(\[.*\])\]$", "$1"))
        has_options = pl.col("options").str.contains(r"[^\[\]\s]")
    else:
        has_options = pl.col("options").list.len() > 0
    return convert_explanation(convert_letter_keys(rows, has_options), "explanation")


def _convert_output_file(rows: pl.DataFrame) -> pl.DataFrame:
    rows = _add_subjects_and_splits(rows)
    if "index2ans" not in rows.columns:
        return rows
    rows = convert_letter_keys(rows, pl.col("index2ans").is_not_null())
    return rows.rename({"index2ans": "choices"}).drop("all_choices", strict=False)


def _convert_pro(rows: pl.DataFrame) -> pl.DataFrame:
    # The vision setting has the question only in its screenshot.
    return _add_subjects(_convert_options(rows)).with_columns(question=select_text("question"))


_MMMU = BenchmarkFormat(
    "id question options subfield",
    preprocess=lambda rows: _add_subjects_and_splits(_convert_options(rows)),
    slices=_SLICES,
)
_MMMU_KEY = AnswerKeyFormat("", preprocess=_convert_output_file, slices=_SLICES)
_MMMU_PRO = BenchmarkFormat(
    "id options subject -subfield",
    content=_ID.str.contains(_ID_PATTERN),
    preprocess=_convert_pro,
    postprocess=lambda output: replace(output, split="test"),
    slices=_SLICES,
)


def _is_answer_key(file: SourceFile) -> bool:
    """Return whether `file` is the answer key, or a script's output, which repeats the answers."""
    record = get_first_record(file)
    if isinstance(value := get_first_value(file), dict):
        record = {"id": next(iter(file.json_preview)), **value}
    has_answer = "question" not in record and not record.keys().isdisjoint(["ground_truth", "answer"])
    return has_answer and "question_type" in record and bool(re.match(_ID_PATTERN, str(record.get("id"))))


def _read_mmmu(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    yield from _MMMU.read([file for file in files if not _is_answer_key(file)], options)
    yield from _MMMU_KEY.read(list(filter(_is_answer_key, files)), options)


READERS = [
    _MMMU.create_reader(
        "mmmu",
        "MMMU questions, its answer key, and its per-subject output files",
        recognises=lambda file: _is_answer_key(file) or _MMMU.can_read(file),
        read=_read_mmmu,
        metric="mmmu",
        tested_on_real_files=True,
        credit="MMMU, by Yue et al.",
        citation="Yue et al. (2024)",
        licence="Apache-2.0",
    ),
    _MMMU_PRO.create_reader(
        "mmmu-pro",
        "MMMU-Pro questions and output files, in the standard and vision settings",
        metric="mmmu",
        tested_on_real_files=True,
        credit="MMMU-Pro, by Yue et al.",
        citation="Yue et al. (2025)",
        licence="Apache-2.0",
    ),
]
