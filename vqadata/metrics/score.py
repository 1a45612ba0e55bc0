"""`score`: compare predictions with a dataset's answers."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes
from vqadata.core.schema import TEXT_LIST, sort_split_names
from vqadata.errors import InputError, format_count
from vqadata.formats.predictions import write_predictions
from vqadata.metrics.accuracy import Scores
from vqadata.metrics.base import ExtraMetrics, Metric, ScoredRows
from vqadata.metrics.boxes import BoxConvention
from vqadata.metrics.extra_metrics import report_extraction
from vqadata.metrics.intervals import Estimate, estimate_group_means, estimate_mean
from vqadata.metrics.result import Breakdown, Score, VisionGain
from vqadata.metrics.run_checks import describe_incomplete_replies
from vqadata.metrics.runs import RunScorer, ScoredRun
from vqadata.text.string_encoder import StringEncoder

if TYPE_CHECKING:
    from vqadata.metrics.judge import JudgedRows
    from vqadata.metrics.scorer import Scorer

type Judge = Callable[[Scorer, ScoredRows], JudgedRows]
#: From each row's group code to each group's estimate.
type Estimator = Callable[[Codes], dict[int, Estimate]]

_NULL_GROUP_NAME = "(none)"


class Grouping(NamedTuple):
    """Row `i` is in the group `names[codes[i]]`."""

    codes: Codes
    names: pl.Series


def score(
    data: Dataset,
    predictions: Any,
    *,
    metric: str | None = None,
    split: str | None = None,
    by: str | Sequence[str] = (),
    subset: bool = False,
    blind: Any = None,
    explanations: bool = False,
    columns: Mapping[str, str] | None = None,
    items: str | os.PathLike[str] | None = None,
    as_written: bool = False,
    ignore_prompts: bool = False,
    box_format: str = "xywh",
    box_scale: float | None = None,
    judge_endpoint: str | None = None,
    judge_model: str | None = None,
    judge_parameters: Mapping[str, Any] | None = None,
) -> Score:
    """Score a model's predictions, with breakdowns and 95% confidence intervals.

    Args:
        data: The dataset, from `load`.
        predictions: A file, a directory or list of files that are parts of one run, a data frame, a list of
            `{"question_id": ..., "answer": ...}`, or a mapping from ids to answers.
        metric: By default the dataset's official metric, or else one inferred from its rows.
        split: Score this split only. By default, each labelled split that has a prediction.
        by: More columns to break the score down by. Types, splits and slices are always used.
        subset: Score the questions that have a prediction, even if others have none.
        blind: The same model's predictions without the image, to measure the gain from vision.
        explanations: Score predicted explanations against the dataset's, with the caption metrics.
        columns: The predictions' headers for `question_id` and `answer`, if they are not recognised.
        items: A JSON, JSON Lines, CSV or TSV file to write each row's reply, extracted answer and score to.
        as_written: Score the replies as they are, without extracting their final answers.
        ignore_prompts: Accept predictions whose prompt does not contain their question.
        box_format: The order of a predicted box's coordinates: `xywh`, `xyxy`, `yxyx` or `cxcywh`.
        box_scale: The coordinate of the image's far edges, such as 1 or 1000. By default, pixels.
        judge_endpoint: The base URL of the judge's OpenAI-compatible API. By default, `OPENAI_BASE_URL`.
        judge_model: A model that reads the answer in each reply that extraction cannot.
        judge_parameters: Additional fields of the judge's requests. A value of None removes a default field.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"data must be a Dataset from vqadata.load, not {type(data).__name__}.")
    judge = _resolve_judge(judge_endpoint, judge_model, judge_parameters, as_written)
    data = _with_explanations_as_answers(data) if explanations else data
    run_scorer = RunScorer(
        data=data, metric=metric, split=split, subset=subset, as_written=as_written,
        ignore_prompts=ignore_prompts, explanations=explanations, columns=columns,
        box_convention=BoxConvention(box_format, box_scale),
    )  # fmt: skip
    breakdown_columns = list_breakdown_columns(data, [by] if isinstance(by, str) else by)

    with ThreadPoolExecutor(1) as executor:
        clusters_future = executor.submit(lambda: run_scorer.cluster_codes)
        full_groupings = executor.map(partial(group_rows, data), breakdown_columns)
        run = run_scorer.score_run(predictions)
        scorer, judged = run.scorer, judge(run.scorer, run.rows) if judge else None
        rows = judged.rows if judged else run.rows
        extras_future = executor.submit(_compute_extra_metrics, scorer.definition, rows)
        is_scored = rows.is_scored.to_numpy()
        cluster_codes = clusters_future.result()[is_scored]
        groupings = {
            column: Grouping(codes[is_scored], names)
            for column, (codes, names) in zip(breakdown_columns, full_groupings, strict=True)
        }
        estimator = make_estimator(scorer.definition, rows, cluster_codes)
        breakdowns = {column: build_breakdown(estimator, grouping) for column, grouping in groupings.items()}
        overall = estimator(np.zeros(len(cluster_codes), np.intp))[0]
        extra_values, extra_notes = extras_future.result()
    notes, vision = [*run.notes, *(judged.notes if judged else ()), *extra_notes], None
    if blind is not None:
        blind_rows, blind_notes = _score_blind_run(run_scorer, run, blind, judge)
        vision = _estimate_vision_gain(
            rows.scores, blind_rows.scores, cluster_codes, groupings["answer_type"]
        )
        notes += blind_notes + _describe_blind_run(scorer.definition, blind_rows)
    if items is not None:
        judge_columns = {"settled_by_judge": judged.is_settled} if judged else {}
        write_predictions(build_items(rows).with_columns(**judge_columns), Path(items), "score --items")
    breakdowns["split"] = {name: breakdowns["split"][name] for name in sort_split_names(breakdowns["split"])}
    return Score(
        metric=scorer.metric,
        description=scorer.definition.description,
        overall=overall.value,
        low=overall.low,
        high=overall.high,
        questions=overall.rows,
        splits=list(breakdowns["split"]),
        by_answer_type={name: estimate.value for name, estimate in breakdowns["answer_type"].items()},
        by_question_type={name: estimate.value for name, estimate in breakdowns["question_type"].items()},
        breakdowns=breakdowns,
        figures={**extra_values, **run.status_counts, **(judged.counts if judged else {})},
        vision=vision,
        notes=notes,
    )


def _resolve_judge(
    url: str | None, model: str | None, parameters: Mapping[str, Any] | None, as_written: bool
) -> Judge | None:
    if model is None:
        if url or parameters:
            raise InputError("The judge has no model. Pass --judge-model NAME.")
        return None
    if as_written:
        raise InputError(
            "--as-written extracts no answers, so it leaves none to a judge. Pass only one of them."
        )
    from vqadata.inference.endpoint import resolve_endpoint
    from vqadata.metrics.judge import judge_unreadable_replies

    endpoint = resolve_endpoint(url, model, "--judge-endpoint", parameters=parameters)
    return partial(judge_unreadable_replies, judge=endpoint)


def get_slice_columns(data: Dataset) -> list[str]:
    """Return the dataset's slice columns that have one value per row."""
    dtypes = data.questions.collect_schema()
    return [name for name in data.metadata.slices if name in dtypes and not dtypes[name].is_nested()]


def build_items(rows: ScoredRows) -> pl.DataFrame:
    """Return each scored row's question, reference, reply, extracted answer and score from 0 to 1."""
    return rows.context.data.select("question_id", "question", reference=pl.col("answer")).with_columns(
        reply=rows.replies, extracted_answer=rows.predictions, score=rows.scores
    )


def _with_explanations_as_answers(data: Dataset) -> Dataset:
    if "explanations" not in data.columns:
        raise InputError("This dataset has no explanations. `vqadata derive explanations` adds them.")
    explanations = pl.col("explanations").fill_null(pl.lit([], TEXT_LIST))
    return data.with_columns(answers=explanations, answer=explanations.list.first()).with_metadata(
        metric="cider"
    )


def list_breakdown_columns(data: Dataset, requested_columns: Sequence[str]) -> list[str]:
    data.validate_columns(*requested_columns)
    dtypes = data.questions.collect_schema()
    for name in requested_columns:
        if dtypes[name].is_nested():
            raise InputError(f"--by needs one value per row, but the column {name!r} holds several.")
    default_columns = ["split", "answer_type", "question_type", *get_slice_columns(data)]
    return list(dict.fromkeys([*default_columns, *requested_columns]))


def _compute_extra_metrics(definition: Metric, rows: ScoredRows) -> ExtraMetrics:
    reports = [report(rows) for report in (report_extraction, *definition.extra_metrics)]
    if sum("unreadable" in report.values for report in reports) > 1:  # the metric's own count is stricter
        reports[0] = ExtraMetrics(reports[0].values)
    return ExtraMetrics(
        values={name: value for report in reports for name, value in report.values.items()},
        notes=[note for report in reports for note in report.notes],
    )


def make_estimator(definition: Metric, rows: ScoredRows, cluster_codes: Codes) -> Estimator:
    if definition.aggregate:
        return partial(definition.aggregate, rows, cluster_codes)
    return partial(estimate_group_means, rows.scores, cluster_codes, is_proportion=definition.is_proportion)


def group_rows(data: Dataset, column: str) -> Grouping:
    encoder = StringEncoder()
    values = data.select(pl.selectors.by_name(column).cast(pl.String).fill_null(_NULL_GROUP_NAME)).to_series()
    return Grouping(encoder(values).astype(np.intp), encoder.get_vocabulary())


def build_breakdown(estimator: Estimator, grouping: Grouping) -> Breakdown:
    """Estimate each group. Numeric names come first, in numeric order."""
    estimates = estimator(grouping.codes)
    names = grouping.names.to_frame("name").with_row_index()
    names = names.sort(pl.col("name").cast(pl.Float64, strict=False), "name", nulls_last=True)
    return {name: estimates[code] for code, name in names.iter_rows() if code in estimates}


def _score_blind_run(
    run_scorer: RunScorer, run: ScoredRun, source: Any, judge: Judge | None
) -> tuple[ScoredRows, list[str]]:
    """Return the scored rows of `source`, and notes on its incomplete and judged replies."""
    scorer, is_scored = run.scorer, run.rows.is_scored
    if scorer.definition.aggregate and not scorer.definition.weight_rows:
        raise InputError(f"The gain from vision needs a mean of row scores, which {scorer.metric} is not.")
    aligned = run_scorer.align_run(run_scorer.read_run(source))
    if missing_count := aligned.answers.filter(is_scored).null_count():
        raise InputError(
            f"--blind has no prediction for {format_count(missing_count, 'scored question')}. "
            "Predict the same questions in both runs, or pass a --split that both cover."
        )
    rows = run_scorer.score_replies(scorer, aligned.answers, is_scored)
    notes = describe_incomplete_replies(aligned.status_counts)
    if judge:
        judged = judge(scorer, rows)
        rows, notes = judged.rows, notes + judged.notes
    return rows, [f"--blind: {note}" for note in notes]


def _describe_blind_run(definition: Metric, rows: ScoredRows) -> list[str]:
    count = _compute_extra_metrics(definition, rows).values.get("unreadable")
    notes = [f"Unreadable replies without the image: {count:,}. They increase the gain."] if count else []
    return [*notes, "The gain from vision is in accuracy per row."] if definition.weight_rows else notes


def _estimate_vision_gain(
    scores: Scores, blind_scores: Scores, cluster_codes: Codes, answer_types: Grouping
) -> VisionGain:
    estimator = partial(estimate_group_means, scores - blind_scores, cluster_codes, is_proportion=False)
    return VisionGain(
        blind=estimate_mean(blind_scores, cluster_codes),
        gain=estimator(np.zeros(len(scores), np.intp))[0],
        gain_by_answer_type=build_breakdown(estimator, answer_types),
    )
