"""COCO-QA: four line-aligned text files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import polars as pl

from vqadata.errors import InputError, format_examples
from vqadata.formats.base import Reader, ReaderOutput, ReadOptions
from vqadata.formats.parsers.text_lines import read_parallel_files
from vqadata.sources.files import SourceFile

# The contents have no identifying structure, so these files are recognised by name.
_COLUMN_BY_FILE_NAME = {
    "questions.txt": "question",
    "answers.txt": "answer",
    "img_ids.txt": "image_id",
    "types.txt": "question_type",
}
_QUESTION_TYPES = {"0": "object", "1": "number", "2": "color", "3": "location"}


def _read_coco_qa(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    files_by_directory: dict[tuple[PurePosixPath, str], dict[str, SourceFile]] = defaultdict(dict)
    for file in files:
        if file.path.name not in _COLUMN_BY_FILE_NAME:
            raise InputError(
                f"{file.name} is not one of COCO-QA's files: {format_examples(_COLUMN_BY_FILE_NAME)}."
            )
        files_by_directory[file.path.parent, str(file.container.absolute().parent)][
            _COLUMN_BY_FILE_NAME[file.path.name]
        ] = file
    for files_by_column in files_by_directory.values():
        if missing := [
            name
            for name, column in _COLUMN_BY_FILE_NAME.items()
            if column in ("question", "image_id") and column not in files_by_column
        ]:
            raise InputError(
                f"{next(iter(files_by_column.values())).name} has a COCO-QA file name, but its directory "
                f"lacks {format_examples(missing)}. Pass the directory that contains all the files or, "
                "if this is a table, give it a .csv or .tsv extension."
            )
        rows = read_parallel_files(files_by_column)
        if "question_type" in rows.columns:
            rows = rows.with_columns(pl.col("question_type").replace(_QUESTION_TYPES))
        question_file = files_by_column["question"]
        directory = None if question_file.path.parent.name else question_file.container.absolute().parent.name
        yield ReaderOutput(
            question_file,
            rows,
            collection="coco",
            split=directory if directory in ("train", "test") else None,
        )


READERS = [
    Reader(
        "coco-qa",
        "COCO-QA's directories of questions.txt, answers.txt, img_ids.txt and types.txt",
        lambda file: file.path.name in _COLUMN_BY_FILE_NAME and b"\t" not in file.head,
        _read_coco_qa,
        metric="exact",
        tested_on_real_files=True,
        credit="COCO-QA, by Ren, Kiros and Zemel",
        citation="Ren, Kiros, Zemel (2015)",
    )
]
