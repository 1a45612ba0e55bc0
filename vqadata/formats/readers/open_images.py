"""Open Images label and box files, read as the classes of each image."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from vqadata.errors import InputError
from vqadata.formats.base import Reader, ReaderOutput, ReadOptions, infer_split_from_name
from vqadata.formats.parsers.text_lines import get_first_line, read_lines
from vqadata.progress import logger
from vqadata.sources.files import SourceFile


def _is_labels(file: SourceFile) -> bool:
    return set(get_first_line(file).split(",")) >= {"ImageID", "LabelName", "Confidence"}


def _is_class_names(file: SourceFile) -> bool:
    return re.match(rb"(?:[\w, ]*\r?\n)?/[mg]/\w+,", file.head) is not None


def _read_open_images(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    label_files = [file for file in files if not _is_class_names(file)]
    if not label_files:
        raise InputError(
            f"{files[0].name} contains only Open Images class names. Pass a label or box file with it."
        )
    class_names: dict[str, str] = {}
    for file in filter(_is_class_names, files):
        pairs = read_lines(file).str.extract_groups(r'^(/[mg]/\w+),"?(.*?)"?$').struct.unnest().drop_nulls()
        class_names |= dict(pairs.iter_rows())
    if not class_names:
        logger.warning("Open Images classes are stored as /m/ ids. Add class-descriptions.csv to get names.")
    # A confidence of 0 is a verified absence. Machine-generated labels are between 0 and 1.
    present_labels = pl.col("LabelName").filter(pl.col("Confidence").cast(pl.Float32) >= 0.5)
    for file in label_files:
        rows = pl.scan_csv(
            file.read() if file.is_compressed else file.container, infer_schema=False, glob=False
        )
        images = (
            rows.drop_nulls("ImageID")
            .group_by(image_id="ImageID")
            .agg(classes=present_labels.unique())
            .sort("image_id")
        )
        images = images.with_columns(
            pl.col("classes").list.eval(pl.element().replace(class_names)).list.unique().list.sort(),
            split=pl.lit(infer_split_from_name(file) or "train"),
        )
        yield ReaderOutput(file, images=images.collect(), collection="open_images")


READERS = [
    Reader(
        "open-images",
        "Open Images' label or box files, with the class descriptions",
        lambda file: _is_labels(file) or _is_class_names(file),
        _read_open_images,
        credit="Open Images, by Kuznetsova et al., Google",
        citation="Kuznetsova et al. (2020)",
    )
]
