"""Benchmarks of visual perception: BLINK, MMStar and NaturalBench."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from vqadata.formats.answer_keys import AnswerKeyFormat, is_answer_mapping
from vqadata.formats.base import ReaderOutput, ReadOptions
from vqadata.formats.benchmark_format import (
    BenchmarkFormat,
    convert_explanation,
    convert_letter_keys,
    select_text,
)
from vqadata.formats.parsers.tabular import SourceTable
from vqadata.sources.files import SourceFile

BLINK_TASK_PATTERN = (
    "Art_Style|Counting|Forensic_Detection|Functional_Correspondence|IQ_Test|Jigsaw|Multi-view_Reasoning|"
    "Object_Localization|Relative_Depth|Relative_Reflectance|Semantic_Correspondence|Spatial_Relation|"
    "Visual_Correspondence|Visual_Similarity"
)
_BLINK_ID = rf"^(val|test)_({BLINK_TASK_PATTERN})_\d+$"
_NATURALBENCH_OPTIONS = r"(?s)^(.*?)\s*Option: A:\s*(.*?);\s*B:\s*(.*?);?\s*$"


def _add_blink_tasks(rows: pl.DataFrame) -> pl.DataFrame:
    """Take the task from the id, because the answer key has nothing else and the Hub's names differ."""
    task = select_text("question_id").str.extract(_BLINK_ID, 2)
    return rows.with_columns(
        sub_task=pl.coalesce(task, select_text("sub_task")),
        split=select_text("question_id").str.extract(_BLINK_ID),
    )


def _convert_blink(rows: pl.DataFrame) -> pl.DataFrame:
    return convert_explanation(convert_letter_keys(_add_blink_tasks(rows), pl.lit(True)), "explanation")


_BLINK = BenchmarkFormat(
    "idx question choices sub_task",
    column_mapping={"idx": "question_id"},
    preprocess=_convert_blink,
    slices=("sub_task",),
)
_BLINK_KEY = AnswerKeyFormat("", preprocess=_add_blink_tasks, slices=("sub_task",))


def _is_blink_key(file: SourceFile) -> bool:
    members = file.json_preview if isinstance(file.json_preview, dict) else {}
    return bool(re.match(_BLINK_ID, next(iter(members), ""))) and is_answer_mapping(file)


def _read_blink(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
    yield from _BLINK.read([file for file in files if not _is_blink_key(file)], options)
    yield from _BLINK_KEY.read(list(filter(_is_blink_key, files)), options)


_MMSTAR = BenchmarkFormat(
    "index question category l2_category meta_info|bench",
    column_mapping={"index": "question_id"},
    # Its questions from MMBench list each absent option as `nan`.
    preprocess=lambda rows: rows.with_columns(pl.col("question").str.replace(r"(?:, [C-D]: nan)+\s*$", "")),
    slices=("category", "l2_category"),
)


@dataclass(frozen=True)
class _NaturalBenchFormat(BenchmarkFormat):
    """The original has one row per set of two images and two questions. lmms-eval's copy has four."""

    def read_table(self, table: SourceTable, options: ReadOptions) -> ReaderOutput:
        rows = table.rows.rename({"Question Type": "Question_Type"}, strict=False)
        if "Question_0" in rows.collect_schema():
            rows = pl.concat(_select_combination(rows, offset) for offset in range(4))
        # The original's only split is called train.
        return replace(super().read_table(replace(table, rows=rows), options), split="test")


def _select_combination(rows: pl.LazyFrame, offset: int) -> pl.LazyFrame:
    """Select one of each set's four rows, numbered as lmms-eval and the authors' script number them."""
    question, image = divmod(offset, 2)
    return rows.select(
        ~pl.selectors.matches(r"^(?:Index$|Image_[01]|Question_[01]$)"),
        Index=4 * pl.col("Index").cast(pl.Int64) + offset,
        Question=f"Question_{question}",
        Image=f"Image_{image}",
        Answer=f"Image_{image}_Question_{question}",
    )


def _convert_naturalbench(rows: pl.DataFrame) -> pl.DataFrame:
    question, *options = (pl.col("question").str.extract(_NATURALBENCH_OPTIONS, group) for group in (1, 2, 3))
    rows = rows.with_columns(
        question=pl.coalesce(question, "question"),
        choices=pl.when(question.is_not_null()).then(pl.concat_list(options)),
        set_id=(pl.col("question_id").cast(pl.Int64) // 4).cast(pl.String),
    )
    return convert_letter_keys(rows, pl.col("choices").is_not_null())


_NATURALBENCH = _NaturalBenchFormat(
    "Index Image_0_Question_0|Question_Type Question_0|Question Image_0|Image",
    column_mapping={
        "Index": "question_id",
        "Question": "question",
        "Answer": "answer",
        "Source": "source_dataset",
    },
    content=pl.selectors.matches("^Question.Type$").is_in(["yes_no", "multiple_choice"]),
    preprocess=_convert_naturalbench,
    groups=("set_id",),
    slices=("source_dataset",),
)

READERS = [
    _BLINK.create_reader(
        "blink",
        "BLINK questions and its answer key",
        recognises=lambda file: _is_blink_key(file) or _BLINK.can_read(file),
        read=_read_blink,
        metric="blink",
        tested_on_real_files=True,
        credit="BLINK, by Fu et al.",
        citation="Fu et al. (2024)",
        licence="Apache-2.0",
    ),
    _MMSTAR.create_reader(
        "mmstar",
        "MMStar, whose options are in the question text",
        metric="choice",
        credit="MMStar, by Chen et al.",
        citation="Chen et al. (2024)",
    ),
    _NATURALBENCH.create_reader(
        "naturalbench",
        "NaturalBench's sets of two images and two questions",
        metric="naturalbench",
        credit="NaturalBench, by Li et al.",
        citation="Li et al. (2024)",
    ),
]
