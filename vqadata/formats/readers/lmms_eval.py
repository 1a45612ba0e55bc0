"""lmms-eval's sample logs."""

from dataclasses import replace

import polars as pl

from vqadata.formats.base import ReaderOutput
from vqadata.formats.benchmark_format import BenchmarkFormat, select_text

_SLICES = ("category", "l2_category", "sub_task", "subject", "task", "type")
# A log has one field for each of its task's metrics.
_METRICS_BY_FIELD = {
    "relaxed_overall": "relaxed",
    "anls": "anls",
    "mmmu_acc": "mmmu",
    "pope_f1_score": "pope",
    "mme_perception_score": "mme",
    "mme_cognition_score": "mme",
}


def _convert_log(rows: pl.DataFrame) -> pl.DataFrame:
    """Take the question from the prompt, and categories from `doc`, the source row that some logs have."""

    def select_field(name: str) -> pl.Expr:
        return select_text("doc").str.json_path_match(f"$.{name}")

    rows = rows.with_columns(
        question=pl.coalesce(select_text("question"), select_field("question"), select_field("query"))
    )
    if "doc" not in rows.columns:
        return rows
    fields = rows.select(select_field(name).alias(name) for name in _SLICES if name not in rows.columns)
    if rows.select(select_field("question_id").str.contains(r"\.(?:jpg|png)$").any()).item():
        fields = fields.with_columns(rows.select(image_id=select_field("question_id")))  # MME's image path
    return rows.with_columns(column for column in fields if column.count())


def _infer_log_metric(output: ReaderOutput) -> ReaderOutput:
    assert output.questions is not None
    columns = set(output.questions.columns)
    metric = next((metric for field, metric in _METRICS_BY_FIELD.items() if field in columns), None)
    is_unusable = metric == "mme" and not {"category", "image_id"} <= columns
    return output if is_unusable else replace(output, metric=metric)


_LOG = BenchmarkFormat(
    "doc_id target filtered_resps input|doc",
    column_mapping={"doc_id": "question_id", "input": "question", "target": "answer"},
    preprocess=_convert_log,
    postprocess=_infer_log_metric,
    slices=_SLICES,
)

READERS = [
    _LOG.create_reader(
        "lmms-eval",
        "lmms-eval's sample logs, with the prompts as questions",
        tested_on_real_files=True,
    ),
]
