"""Benchmarks whose captions are statements to judge, not references: VSR and SugarCrepe."""

from dataclasses import replace

import polars as pl

from vqadata.core.hashing import uniform
from vqadata.formats.base import ReaderOutput
from vqadata.formats.benchmark_format import (
    BenchmarkFormat,
    add_category_from_name,
    convert_binary_labels,
    prefix_ids_by_category,
    select_text,
)
from vqadata.formats.invalid_rows import InvalidRowsError
from vqadata.formats.table.table_format import add_image_metadata

_IMAGE_FIELDS = "image|image_id|file_name|filename|image_path"
_SUGARCREPE_SUBSET = r"((?:add|replace|swap)_(?:att|obj|rel))"


def _resolve_coco_images(output: ReaderOutput, metric: str) -> ReaderOutput:
    """Give COCO 2017 file names their COCO ids. Rows with other images are not the benchmark's."""
    rows = output.questions
    assert rows is not None
    if output.images is not None:  # embedded images have no file names to check
        return output
    ids = rows.select(image_id=select_text("file_name").str.extract(r"^0{6}0*(\d+)\.jpg$"))
    if ids["image_id"].has_nulls():
        return replace(output, format="table", metric=metric)
    output = replace(output, questions=rows.with_columns(ids), collection="coco")
    return add_image_metadata(output, ids.with_columns(collection=pl.lit("coco")))


def _convert_caption_pairs(rows: pl.DataFrame) -> pl.DataFrame:
    """Order each pair by a hash of its text, because the files always have the correct caption first."""
    captions = (select_text("caption"), select_text("negative_caption"))
    texts = rows.select(pl.concat_str(captions, separator="\n")).to_series()
    if len(invalid := texts.is_null().arg_true()):
        raise InvalidRowsError(
            f"record {invalid[0] + 1:,} lacks its caption or its negative_caption. Add it.",
            reason="a caption is missing",
            row_indices=invalid,
        )
    is_swapped = pl.Series(uniform(texts, 0, "caption order") < 0.5)
    return rows.with_columns(
        question=pl.lit("Which caption describes the image?"),
        choices=pl.when(is_swapped).then(pl.concat_list(captions[::-1])).otherwise(pl.concat_list(captions)),
        correct_choice=is_swapped.cast(pl.Int32),
    ).drop("caption", "negative_caption")


_VSR = BenchmarkFormat(
    f"caption label {_IMAGE_FIELDS} -question",
    column_mapping={"caption": "question", "label": "answer"},
    content=select_text("label").str.contains(r"(?i)^(?:[01](?:\.0)?|true|false)$")
    & ~select_text("label").str.contains(r"^(?:[2-9]|\d\d)").any(),  # such labels are classes
    preprocess=convert_binary_labels,
    postprocess=lambda output: _resolve_coco_images(output, "exact"),
    slices=("relation",),
    has_common_fields=True,
)
_SUGARCREPE = BenchmarkFormat(
    f"caption negative_caption {_IMAGE_FIELDS} -question",
    preprocess=_convert_caption_pairs,
    postprocess=lambda output: add_category_from_name(
        _resolve_coco_images(output, "choice"), _SUGARCREPE_SUBSET
    ),
    slices=("category",),
)

READERS = [
    _VSR.create_reader(
        "vsr",
        "VSR, and other captions with a true or false label, as yes/no rows",
        metric="exact",
        tested_on_real_files=True,
        credit="Visual Spatial Reasoning, by Liu et al.; images from COCO",
        citation="Liu et al. (2023)",
        licence="Apache-2.0",
    ),
    _SUGARCREPE.create_reader(
        "sugarcrepe",
        "SugarCrepe, and other captions with a negative caption, as two-option rows",
        read=lambda files, options: prefix_ids_by_category(_SUGARCREPE.read(files, options)),
        metric="choice",
        tested_on_real_files=True,
        credit="SugarCrepe, by Hsieh et al.; images and captions from COCO",
        citation="Hsieh et al. (2023)",
        licence="MIT",
    ),
]
