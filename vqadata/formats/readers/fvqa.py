"""FVQA questions, and the image lists that define its five train/test folds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from vqadata.errors import InputError
from vqadata.formats.base import ReaderOutput, ReadOptions
from vqadata.formats.image_names import resolve_image_collections
from vqadata.formats.parsers.text_lines import read_lines
from vqadata.formats.table.table_format import TableFormat
from vqadata.sources.files import SourceFile

_FVQA = TableFormat(
    "question img_file fact_surface", postprocess=resolve_image_collections, slices=("kb_source",)
)
_SPLIT_LIST_NAME = re.compile(r"(train|test)_list_(\d)\.txt")


def _is_split_list(file: SourceFile) -> bool:
    return bool(_SPLIT_LIST_NAME.fullmatch(file.path.name)) and file.head.startswith((b"COCO_", b"ILSVRC"))


def _read_fvqa(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    """Store fold N in the column `split_N`, and the lowest-numbered fold in `files` also in `split`."""
    folds: dict[str, dict[str, str]] = defaultdict(dict)
    for file in filter(_is_split_list, files):
        split, number = _SPLIT_LIST_NAME.findall(file.path.name)[0]
        folds[f"split_{number}"] |= dict.fromkeys(read_lines(file), split)
    if all(map(_is_split_list, files)):
        raise InputError(
            f"{files[0].name} is only a list of images. Pass FVQA's all_qs_dict_release.json with it."
        )
    for output in _FVQA.read([file for file in files if not _is_split_list(file)], options):
        if folds and output.questions is not None:
            columns = {
                name: pl.col("file_name").replace_strict(folds[name], default="unlisted")
                for name in sorted(folds)
            }
            output = replace(
                output, questions=output.questions.with_columns(split=columns[min(folds)], **columns)
            )
        yield output


READERS = [
    _FVQA.create_reader(
        "fvqa",
        "FVQA's questions with their facts, and its split lists",
        recognises=lambda file: _is_split_list(file) or _FVQA.can_read(file),
        read=_read_fvqa,
        metric="exact",
        tested_on_real_files=True,
        credit="FVQA, by Wang et al.",
        citation="Wang et al. (2018)",
    )
]
