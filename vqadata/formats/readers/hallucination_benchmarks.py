"""Benchmarks of yes/no questions: POPE, MME and HallusionBench."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.base import ReaderOutput, ReadOptions
from vqadata.formats.benchmark_format import (
    BenchmarkFormat,
    add_category_from_name,
    convert_binary_labels,
    prefix_ids_by_category,
    select_text,
)
from vqadata.formats.image_names import resolve_image_collections
from vqadata.formats.parsers.tabular import SourceTable
from vqadata.formats.parsers.text_lines import get_first_line, read_lines
from vqadata.progress import logger
from vqadata.sources.files import SourceFile

POPE_SUBSET_PATTERN = "(random|popular|adversarial)"
# An early release, which LLaVA's questions come from, misspells "image".
_POPE_QUESTION = r"^Is there an? (.+) in the iman?ge\?"
MME_CATEGORIES = (
    *("existence", "count", "position", "color", "posters", "celebrity", "scene", "landmark", "artwork"),
    *("OCR", "commonsense_reasoning", "numerical_calculation", "text_translation", "code_reasoning"),
)
_MME_LINE = r"^(?:([^\t]+)\t)?([^\t]+)\t(Yes|No)(?:\t(.*))?$"
_HALLUSIONBENCH_KEY = ("category", "subcategory", "set_id", "figure_id", "question_index")


def _convert_pope(rows: pl.DataFrame) -> pl.DataFrame:
    if "image_source" not in rows.columns:
        return rows
    # On the Hub, `question_id` restarts in each subset.
    rows = rows.rename({"image_source": "image_id"})
    is_unique = "id" not in rows.columns or rows["question_id"].is_unique().all()
    return rows if is_unique else rows.rename({"question_id": "source_question_id", "id": "question_id"})


_POPE = BenchmarkFormat(
    "question_id image|image_source text|question label|category",
    column_mapping={"text": "question"},
    content=pl.coalesce(select_text("text"), select_text("question")).str.contains(_POPE_QUESTION),
    marker=rb" in the iman?ge\?",
    preprocess=_convert_pope,
    postprocess=lambda output: add_category_from_name(resolve_image_collections(output), POPE_SUBSET_PATTERN),
    slices=("category",),
)


def _read_pope(files: Sequence[SourceFile], options: ReadOptions) -> list[ReaderOutput]:
    """LLaVA's questions have their own ids and no answers, so they are labelled by image and object."""
    outputs = list(_POPE.read(files, options))
    tables = [(output, output.questions) for output in outputs if output.questions is not None]
    labelled = [rows for _, rows in tables if "answer" in rows.columns]
    if len(labelled) in (0, len(outputs)):
        return prefix_ids_by_category(outputs)
    key = pl.concat_str("image_id", pl.col("question").str.extract(_POPE_QUESTION), separator="\n")
    labels = pl.concat(rows.select("answer", key=key) for rows in labelled).drop_nulls().unique()
    labels = labels.filter(pl.col("key").is_unique())
    joined = []
    for output, rows in tables:
        if "answer" not in rows.columns:
            answers = rows.select(key=key).join(labels, on="key", how="left", maintain_order="left")["answer"]
            if answers.has_nulls():
                logger.warning(
                    f"{output.name} has {format_count(answers.null_count(), 'question')} in none of the "
                    "label files, which may be from another release. They stay unlabelled."
                )
            joined.append(replace(output, questions=rows.with_columns(answers)))
    return joined


_MME = BenchmarkFormat(
    "question_id question answer category",
    # Its `question_id` is the image's path, which an image's two questions share.
    column_mapping={"question_id": "image_id"},
    content=select_text("category").is_in(MME_CATEGORIES)
    & select_text("question").str.contains("(?i)answer yes or no"),
    marker=b"(?i)answer yes or no",
    groups=("image_id",),
    slices=("category",),
)


def _is_mme_text(file: SourceFile) -> bool:
    line = get_first_line(file)
    return file.path.suffix == ".txt" and "yes or no" in line and bool(re.match(_MME_LINE, line))


def _read_mme_text(file: SourceFile) -> pl.DataFrame:
    """Read a category's file of image, question and answer, or an image's file of question and answer."""
    lines = read_lines(file)
    fields = lines.str.extract_groups(_MME_LINE).struct.unnest()
    fields.columns = ["image", "question", "answer", "prediction"]
    if len(invalid := (fields["question"].is_null() & (lines != "")).arg_true()):
        raise InputError(
            f"{file.name}, line {invalid[0] + 1:,}, is not a question, a tab, and Yes or No: "
            f"{format_examples([lines[invalid[0]]])}. The file may be truncated."
        )
    names = [file.path.stem, *reversed(file.container.absolute().parent.parts[-2:])]
    names[1:1] = reversed(file.path.parent.parts)
    category = next((name for name in names if name in MME_CATEGORIES), file.path.stem)
    image = pl.lit(f"{category}/") + pl.col("image").fill_null(file.path.stem)
    rows = fields.drop_nulls("question").with_columns(question_id=image, category=pl.lit(category))
    return rows.drop("image", *(["prediction"] if not fields["prediction"].count() else []))


def _read_mme(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    yield from _MME.read([file for file in files if not _is_mme_text(file)], options)
    if text_files := list(filter(_is_mme_text, files)):
        rows = pl.concat(map(_read_mme_text, text_files), how="diagonal")
        yield _MME.read_table(SourceTable(text_files[0], rows.lazy(), "test"), options)


def _convert_hallusionbench(rows: pl.DataFrame) -> pl.DataFrame:
    rows = convert_binary_labels(rows).rename({"filename": "file_name"}, strict=False)
    key = [name for name in _HALLUSIONBENCH_KEY if name in rows.columns]
    return rows.with_columns(
        pl.col(key).cast(pl.String),
        question_id=pl.concat_str(key, separator="_"),
        figure_set=pl.concat_str(key[:-2], separator="_"),
    )


_HALLUSIONBENCH = BenchmarkFormat(
    "question question_id category set_id figure_id",
    column_mapping={"question_id": "question_index", "gt_answer": "answer"},
    preprocess=_convert_hallusionbench,
    # A set asks the same questions about an original figure and its edited versions.
    groups=("figure_set",),
    slices=("category", "subcategory", "visual_input"),
)

READERS = [
    _POPE.create_reader(
        "pope",
        "POPE's random, popular and adversarial subsets, and LLaVA's copy of their questions",
        read=_read_pope,
        metric="pope",
        tested_on_real_files=True,
        credit="POPE, by Li et al.",
        citation="Li et al. (2023)",
        licence="MIT",
    ),
    _MME.create_reader(
        "mme",
        "MME's text files and its copy on the Hub",
        recognises=lambda file: _is_mme_text(file) or _MME.can_read(file),
        read=_read_mme,
        metric="mme",
        credit="MME, by Fu et al.",
        citation="Fu et al. (2023)",
    ),
    _HALLUSIONBENCH.create_reader(
        "hallusionbench",
        "HallusionBench questions and result files",
        metric="hallusionbench",
        tested_on_real_files=True,
        credit="HallusionBench, by Guan et al.",
        citation="Guan et al. (2024)",
        licence="BSD-3-Clause",
    ),
]
