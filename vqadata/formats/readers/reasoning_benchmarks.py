"""Benchmarks of diagrams, charts and documents: MathVista, ScienceQA, ChartQA and DocVQA."""

import polars as pl

from vqadata.core.indexing import find_choice_index
from vqadata.core.schema import TEXT_LIST
from vqadata.formats.benchmark_format import (
    BenchmarkFormat,
    add_category_from_name,
    convert_explanation,
    select_text,
)
from vqadata.formats.parsers.list_cells import parse_list_cells
from vqadata.sources.files import SourceFile

_MATHVISTA_METADATA = pl.Struct(
    dict.fromkeys(["split", "language", "source", "category", "task", "context", "grade"], pl.String)
    | {"skills": TEXT_LIST, "img_width": pl.Int32, "img_height": pl.Int32}
)
_CHARTQA_SUBSET = r"(human|augmented)"


def _convert_mathvista(rows: pl.DataFrame) -> pl.DataFrame:
    if rows.schema.get("metadata") == pl.String:
        rows = rows.with_columns(pl.col("metadata").str.json_decode(_MATHVISTA_METADATA))
    if rows.schema.get("metadata") == pl.Struct:
        rows = rows.unnest("metadata").rename({"source": "source_dataset"}, strict=False)
    choices = rows["choices"]
    choices = parse_list_cells(choices) if choices.dtype == pl.String else choices.cast(TEXT_LIST)
    # The answer is the option's text, even where that is a letter or a number.
    answers = rows.select(answer=select_text("answer").replace("", None)).to_series()
    return rows.with_columns(
        choices,
        correct_choice=find_choice_index(choices, answers),
        precision=pl.col("precision").cast(pl.Float64).cast(pl.Int32),
    )


def _convert_scienceqa(rows: pl.DataFrame) -> pl.DataFrame:
    id_header = next((name for name in rows.columns if name in ("question_id", "id", "qid")), None)
    if id_header and {"split", "image"} <= set(rows.columns):  # problems.json calls every file image.png
        image = select_text("image")
        path = pl.concat_str("split", id_header, image, separator="/")
        rows = rows.with_columns(image=pl.when(image == "image.png").then(path).otherwise(image))
    return convert_explanation(rows, "solution")


def _convert_chartqa(rows: pl.DataFrame) -> pl.DataFrame:
    """Move the subset, human or augmented, from wherever each copy has it to `category`."""
    if "human_or_machine" in rows.columns:
        subset = select_text("human_or_machine").replace(
            {"0": "human", "1": "augmented", "machine": "augmented"}
        )
        return rows.with_columns(category=subset).drop("human_or_machine")
    for name in ("type", "split"):
        if name in rows.columns and rows.select(select_text(name).str.contains(_CHARTQA_SUBSET).all()).item():
            return rows.with_columns(
                category=select_text(name).str.extract(_CHARTQA_SUBSET),
                split=select_text(name).str.extract("(train|val|test)"),
            ).drop("type", strict=False)
    return rows


_MATHVISTA = BenchmarkFormat(
    "pid question choices precision question_type",
    column_mapping={"pid": "question_id"},
    image_columns={"img_width": "width", "img_height": "height"},
    preprocess=_convert_mathvista,
    slices=("category", "task", "context", "grade", "language", "source_dataset", "skills"),
)
_SCIENCEQA = BenchmarkFormat(
    "question choices hint lecture solution",
    column_mapping={"answer": "correct_choice"},
    preprocess=_convert_scienceqa,
    slices=("subject", "grade", "topic"),
)
_CHARTQA = BenchmarkFormat(
    "query|question imgname|human_or_machine|type label|answer",
    content=pl.coalesce(
        select_text("type").str.contains(r"^(?:human|augmented)_(?:train|val|test)$"),
        pl.selectors.by_name("query", require_all=False).is_not_null(),
    ),
    marker=b"imgname|human_|augmented_",
    preprocess=_convert_chartqa,
    postprocess=lambda output: add_category_from_name(output, _CHARTQA_SUBSET),
    slices=("category",),
)
_DOCVQA = BenchmarkFormat(
    "questionId question docId|ucsf_document_id", groups=("ucsf_document_id",), slices=("question_types",)
)


def _is_docvqa(file: SourceFile) -> bool:
    name = file.json_preview.get("dataset_name") if isinstance(file.json_preview, dict) else None
    return "docvqa" in str(name).lower() or _DOCVQA.can_read(file)


READERS = [
    _MATHVISTA.create_reader(
        "mathvista",
        "MathVista questions and output files",
        metric="mathvista",
        tested_on_real_files=True,
        credit="MathVista, by Lu et al.",
        citation="Lu et al. (2024)",
        licence="CC BY-SA 4.0",
    ),
    _SCIENCEQA.create_reader(
        "scienceqa",
        "ScienceQA's problems.json and its copies on the Hub",
        metric="choice",
        credit="ScienceQA, by Lu et al.",
        citation="Lu et al. (2022)",
        licence="CC BY-NC-SA 4.0",
    ),
    _CHARTQA.create_reader(
        "chartqa",
        "ChartQA's human and augmented questions, and result files that repeat them",
        metric="relaxed",
        tested_on_real_files=True,
        credit="ChartQA, by Masry et al.",
        citation="Masry et al. (2022)",
        licence="GPL-3.0",
    ),
    _DOCVQA.create_reader(
        "docvqa",
        "DocVQA questions and their copies on the Hub",
        recognises=_is_docvqa,
        metric="anls",
        credit="DocVQA, by Mathew et al.; documents from the UCSF Industry Documents Library",
        citation="Mathew et al. (2021)",
    ),
]
