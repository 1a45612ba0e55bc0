"""SHAPES: for each split, row-aligned files of queries, answers and images."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from tokenize import TokenError

import numpy as np
import polars as pl

from vqadata.errors import InputError
from vqadata.formats.base import Reader, ReaderOutput, ReadOptions, infer_split_from_name
from vqadata.formats.parsers.tabular import SourceTable
from vqadata.formats.parsers.text_lines import read_parallel_files
from vqadata.formats.table.generic import read_generic_table
from vqadata.sources.files import SourceFile

_COLUMN_BY_SUFFIX = {
    "query": "program",
    "query_str.txt": "question",
    "output": "answer",
    "input.npy": "image",
}
_FILE_NAME = re.compile(rf"(.+)\.({'|'.join(map(re.escape, _COLUMN_BY_SUFFIX))})")
_CONTENT_PREFIXES = {
    "program": b"(",
    "question": b"is ",
    "answer": (b"true", b"false"),
    "image": b"\x93NUMPY",
}


def _is_shapes(file: SourceFile) -> bool:
    match = _FILE_NAME.fullmatch(file.path.name)
    return match is not None and file.head.startswith(_CONTENT_PREFIXES[_COLUMN_BY_SUFFIX[match[2]]])  # type: ignore[arg-type]


def _read_shapes(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    files_by_split: dict[str, dict[str, SourceFile]] = defaultdict(dict)
    for file in files:
        if (match := _FILE_NAME.fullmatch(file.path.name)) is None:
            raise InputError(f"{file.name} lacks a SHAPES extension: .{' or .'.join(_COLUMN_BY_SUFFIX)}.")
        files_by_split[file.name.rpartition(match[2])[0]][_COLUMN_BY_SUFFIX[match[2]]] = file
    for files_by_column in files_by_split.values():
        first_file, array_file = next(iter(files_by_column.values())), files_by_column.pop("image", None)
        if not files_by_column.keys() & {"question", "program"}:
            raise InputError(
                f"{first_file.name} is a SHAPES file. Add its .query file, or pass the directory."
            )
        rows = read_parallel_files(files_by_column)
        rows = rows.with_columns(
            pl.selectors.by_name("answer", require_all=False).replace({"true": "yes", "false": "no"}),
            question=pl.col("question" if "question" in files_by_column else "program"),
        )
        if array_file is not None:
            rows = rows.with_columns(image=_read_images(array_file, len(rows)))
        yield replace(
            read_generic_table(
                SourceTable(first_file, rows.lazy(), infer_split_from_name(first_file)), options
            ),
            collection="shapes",
        )


def _read_images(file: SourceFile, row_count: int) -> pl.Series:
    from PIL import Image

    try:
        array = np.load(io.BytesIO(file.read()), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, SyntaxError, TypeError, TokenError) as error:
        raise InputError(f"{file.name} is truncated or is not an array of numbers: {error}.") from error
    if array.dtype != np.uint8 or array.shape != (row_count, 30, 30, 3):
        raise InputError(
            f"{file.name} has {array.dtype} {array.shape}, but uint8 {(row_count, 30, 30, 3)} was expected."
        )
    encoded = []
    for pixels in array:
        Image.fromarray(pixels[..., ::-1]).save(png := io.BytesIO(), "PNG")  # stored as BGR
        encoded.append(png.getvalue())
    return pl.Series(encoded, dtype=pl.Binary)


READERS = [
    Reader(
        "shapes",
        "SHAPES' .query, .query_str.txt, .output and .input.npy files",
        _is_shapes,
        _read_shapes,
        metric="exact",
        tested_on_real_files=True,
        credit="SHAPES, by Andreas et al.",
        citation="Andreas et al. (2016)",
    )
]
