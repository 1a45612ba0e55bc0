"""DAQUAR: questions and answers on alternate lines, with the image id inside the question."""

import re

import polars as pl

from vqadata.errors import InputError, format_examples
from vqadata.formats.base import Reader, ReaderOutput, read_each
from vqadata.formats.parsers.text_lines import get_first_line, read_lines
from vqadata.sources.files import SourceFile

_IMAGE_ID_PATTERN = r"(image\d+)\b"


def _read_daquar(file: SourceFile) -> ReaderOutput:
    lines = read_lines(file).to_frame("line").with_row_index("number", 1).filter(pl.col("line") != "")
    is_question = pl.col("line").str.contains(_IMAGE_ID_PATTERN)
    if len(misaligned := lines.filter(is_question != (pl.int_range(pl.len()) % 2 == 0))):
        raise InputError(
            f"{file.name}, line {misaligned['number'][0]:,}, "
            f"is {format_examples(misaligned['line'], 1)}, "
            "but questions (with an image id) and answers must alternate. A previous line may be missing."
        )
    if len(lines) % 2:
        raise InputError(f"{file.name} ends with a question that has no answer. It may be truncated.")
    rows = lines.select(question=pl.col("line").gather_every(2), answer=pl.col("line").gather_every(2, 1))
    return ReaderOutput(
        file,
        rows.with_columns(image_id=pl.col("question").str.extract(_IMAGE_ID_PATTERN)),
        collection="nyu_depth",
    )


READERS = [
    Reader(
        "daquar",
        "DAQUAR's text files of questions and answers",
        lambda file: (
            re.fullmatch(rf"[a-z][\w ,'-]* {_IMAGE_ID_PATTERN} ?\?", get_first_line(file)) is not None
        ),
        read_each(_read_daquar),
        metric="wups-0.9",
        tested_on_real_files=True,
        credit="DAQUAR, by Malinowski and Fritz",
        citation="Malinowski, Fritz (2014)",
    )
]
