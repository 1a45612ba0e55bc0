"""VLMEvalKit's TSV files and result sheets, and MMBench, which has the same layout."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import polars as pl

from vqadata.formats.base import ReaderOutput, ReadOptions
from vqadata.formats.benchmark_format import BenchmarkFormat, select_text
from vqadata.formats.casting import cast_to_string
from vqadata.formats.column_aliases import has_column
from vqadata.formats.parsers.tabular import SourceTable
from vqadata.formats.readers.hallucination_benchmarks import MME_CATEGORIES, POPE_SUBSET_PATTERN
from vqadata.formats.readers.perception_benchmarks import BLINK_TASK_PATTERN

_ROTATION_INDEX_STEP = 1_000_000
_SLICES = ("category", "l2-category", "L2-category", "l2_category")
_CATEGORY = select_text("category")
# VLMEvalKit converts every benchmark to one layout. All of a benchmark's rows satisfy its predicate.
_METRIC_PREDICATES = {
    "mme": _CATEGORY.is_in(MME_CATEGORIES) & pl.col("question").str.contains("(?i)yes or no"),
    "pope": _CATEGORY.str.contains(f"^{POPE_SUBSET_PATTERN}$")
    & pl.col("question").str.starts_with("Is there"),
    "blink": _CATEGORY.str.contains(f"^(?:{BLINK_TASK_PATTERN})$") & (_CATEGORY.n_unique() > 1),
    "relaxed": select_text("split").str.contains("^test_(?:human|augmented)$"),
    "mmmu": select_text("subfield").is_not_null() & select_text("topic_difficulty").is_not_null(),
    "mathvista": select_text("question_type").is_in(["multi_choice", "free_form"]),
}


def _mark_rotations(rows: pl.DataFrame) -> pl.DataFrame:
    """Fill `rotation_of`. A rotation adds 1,000,000 to `index`, or has its original's as `g_index`."""
    if "index" not in rows.columns or not (indices := cast_to_string(rows["index"])).is_unique().all():
        return rows
    number = pl.col("index").cast(pl.Int64, strict=False)
    family = pl.concat_str(number % _ROTATION_INDEX_STEP, "question", separator="\n")
    if has_column(rows.columns, "question_id"):
        family = select_text("g_index")
    else:
        rows = rows.drop("index").with_columns(question_id=indices)
        family = pl.coalesce(select_text("g_index"), family)
    if not {"question_id", "a"} <= set(map(str.lower, rows.columns)) or "rotation_of" in rows.columns:
        return rows
    keys = rows.with_columns(index=indices).select(number, family=family, id=select_text("question_id"))
    original = pl.col("id").sort_by("index").first().over("family")
    is_rotation = pl.col("family").is_not_null() & (original != pl.col("id"))
    rotation_of = keys.select(rotation_of=pl.when(is_rotation).then(original)).to_series()
    return rows.with_columns(rotation_of) if rotation_of.count() else rows


def _replace_nan(rows: pl.DataFrame) -> pl.DataFrame:
    """MMBench's copy on the Hub writes a missing value as `nan`."""
    columns = pl.selectors.by_name("hint", "answer", "comment", require_all=False) & pl.selectors.string()
    return rows.with_columns(columns.replace("nan", None))


def _infer_metric(output: ReaderOutput) -> ReaderOutput:
    rows = output.questions
    if rows is None or output.metric or not len(rows):
        return output
    if {"rotation_of", "correct_choice"} <= set(rows.columns):
        return replace(output, metric="circular")
    for metric, predicate in _METRIC_PREDICATES.items():
        if rows.select(predicate.fill_null(False).all()).item():
            rows = rows.with_columns(sub_task=_CATEGORY) if metric == "blink" else rows
            return replace(output, questions=rows, metric=metric)
    return output


@dataclass(frozen=True)
class _VlmEvalKitFormat(BenchmarkFormat):
    """Users' own tables have these field names too, so only a TSV is taken for a benchmark."""

    def find_case_variants(self, headers: Collection[str]) -> dict[str, str]:
        return {}

    def get_default_split(self, table: SourceTable, options: ReadOptions) -> str | None:
        is_tsv = not isinstance(table.source, str) and table.source.path.suffix.lower() == ".tsv"
        return "test" if is_tsv and options.version > 1 else None


_VLMEVALKIT = _VlmEvalKitFormat(
    "index question image|image_path",
    preprocess=_mark_rotations,
    postprocess=_infer_metric,
    slices=_SLICES,
)
_RESULTS = BenchmarkFormat(
    "index question prediction", preprocess=_mark_rotations, postprocess=_infer_metric, slices=_SLICES
)
_MMBENCH = BenchmarkFormat(
    "index question A B hint l2-category|L2-category -subfield -question_id",
    preprocess=lambda rows: _mark_rotations(_replace_nan(rows)),
    slices=_SLICES,
)

READERS = [
    _MMBENCH.create_reader(
        "mmbench",
        "MMBench, with the rotations of each question linked",
        order=79,
        metric="circular",
        credit="MMBench, by Liu et al.",
        citation="Liu et al. (2024)",
    ),
    _VLMEVALKIT.create_reader(
        "vlmevalkit",
        "VLMEvalKit's TSV with base64 images, and its copies on the Hub",
        order=80,
        first_version=1,
    ),
    _RESULTS.create_reader(
        "vlmevalkit-results",
        "VLMEvalKit's result sheets, which repeat the questions and answers",
        order=81,
        tested_on_real_files=True,
    ),
]
