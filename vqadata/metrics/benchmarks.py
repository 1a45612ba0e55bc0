"""The official metrics of benchmarks for vision-language models."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, Mask, combine_codes, factorize
from vqadata.metrics import extra_metrics, extractors, tolerance
from vqadata.metrics.accuracy import Scores
from vqadata.metrics.base import ExtraMetrics, Metric, ScoredRows, WeightedValues
from vqadata.metrics.choice import OPTION_COLUMNS, UNREADABLE, convert_letters
from vqadata.metrics.context import ScoringContext
from vqadata.metrics.intervals import Estimate, estimate_group_means
from vqadata.text.normalise import normalised

type RowScorer = Callable[[ScoringContext, pl.Series], Scores]
type RowWeighter = Callable[[ScoredRows, Codes], WeightedValues]

_MMMU_USUAL_OPTION_COUNT = 4
_UNCERTAIN = "uncertain"
_MME_COGNITION_TASKS = (
    "commonsense_reasoning",
    "numerical_calculation",
    "text_translation",
    "code_reasoning",
)


def _score_exact(context: ScoringContext, predictions: pl.Series) -> Scores:
    return context.matcher.score_exact(predictions)


def _score_by_row(score_open: RowScorer, context: ScoringContext, predictions: pl.Series) -> Scores:
    """Score rows that have a gold option by their options, and the others with `score_open`."""
    is_choice = (context.row_metrics == "choice").to_numpy()
    choice_scores = context.options.score_predictions(predictions) if is_choice.any() else 0.0
    return np.where(is_choice, choice_scores, 0.0 if is_choice.all() else score_open(context, predictions))


def _score_at_chance(context: ScoringContext) -> Scores:
    """Return the expected score of a random option, which keeps the result independent of a seed."""
    is_choice = (context.row_metrics == "choice").to_numpy()
    # MMMU's answer key says which rows are multiple choice, but not how many options they have.
    is_key_row = (context.data.select("question_type").to_series() == "multiple-choice").fill_null(False)
    chance = is_key_row.to_numpy() / _MMMU_USUAL_OPTION_COUNT
    return np.where(is_choice, 1 / context.options.sizes.clip(1), chance) if is_choice.any() else chance


def _encode_columns(data: Dataset, *keys: str | pl.Expr) -> Codes:
    """Return one code for each combination of `keys`. A column that `data` lacks is constant."""
    keys = tuple(key for key in keys if not isinstance(key, str) or key in data.columns)
    codes = (factorize(data.select(key).to_series())[0] for key in keys)
    return combine_codes(np.zeros(len(data), np.intp), *codes)


def _weight_sets_equally(set_codes: Codes, group_codes: Codes, weights: Scores | None = None) -> Scores:
    """Scale `weights`, by default 1, to sum to 1 within each set of each group."""
    weights = np.ones(len(set_codes)) if weights is None else weights
    codes = combine_codes(group_codes, set_codes)
    totals = np.bincount(codes, weights)[codes]
    return np.asarray(weights / np.where(totals > 0, totals, 1), np.float64)


def _require_whole_sets(scores: Scores, set_codes: Codes, group_codes: Codes) -> WeightedValues:
    """Give each set one vote, which is 1 if all of its rows are correct."""
    is_set_correct = np.bincount(set_codes, scores < 1) == 0
    return WeightedValues(
        is_set_correct[set_codes].astype(np.float64), _weight_sets_equally(set_codes, group_codes)
    )


def _compute_set_accuracy(scores: Scores, set_codes: Codes) -> float:
    values, weights = _require_whole_sets(scores, set_codes, np.zeros_like(set_codes))
    return 100 * float(np.average(values, weights=weights))


def _aggregate_weighted(
    weight_rows: RowWeighter, rows: ScoredRows, cluster_codes: Codes, group_codes: Codes
) -> dict[int, Estimate]:
    values, weights = weight_rows(rows, group_codes)
    return estimate_group_means(values, cluster_codes, group_codes, is_proportion=True, weights=weights)


def _define_metric(
    description: str,
    *reports: Callable[[ScoredRows], ExtraMetrics],
    score_open: RowScorer = _score_exact,
    weight_rows: RowWeighter | None = None,
    **fields: Any,
) -> Metric:
    if weight_rows:
        aggregate = partial(_aggregate_weighted, weight_rows)
        fields = {"aggregate": aggregate, "weight_rows": weight_rows, "mean_metric": "exact", **fields}
        reports = (extra_metrics.report_accuracy, *reports)
    defaults: dict[str, Any] = {
        "score_rows": partial(_score_by_row, score_open),
        "extract_answers": extractors.extract_by_row_metric,
    }
    return Metric(
        description, extra_metrics=(*reports, extra_metrics.report_related_questions), **(defaults | fields)
    )


def _mask_repeated_gold_letters(context: ScoringContext, predictions: pl.Series) -> pl.Series:
    """Return where a bare letter names a repeat of the gold option, which MMBench counts as wrong."""
    options = context.options
    positions = convert_letters(predictions).fill_null(UNREADABLE).to_numpy()
    is_repeat = (options.get_texts(positions) == options.get_texts(options.gold)).fill_null(False)
    return is_repeat & pl.Series(positions != options.gold)


def _extract_circular(context: ScoringContext, replies: pl.Series) -> pl.Series:
    answers = extractors.extract_by_row_metric(context, replies)
    return replies.zip_with(_mask_repeated_gold_letters(context, replies), answers)


def _score_circular(context: ScoringContext, predictions: pl.Series) -> Scores:
    is_wrong_letter = _mask_repeated_gold_letters(context, predictions).to_numpy()
    return np.where(is_wrong_letter, 0.0, _score_by_row(_score_exact, context, predictions))


def _weight_rotations(rows: ScoredRows, group_codes: Codes) -> WeightedValues:
    data = rows.context.data
    original = pl.coalesce("rotation_of", "question_id") if "rotation_of" in data.columns else "question_id"
    return _require_whole_sets(rows.scores, _encode_columns(data, original), group_codes)


def _report_missing_rotations(rows: ScoredRows) -> ExtraMetrics:
    data = rows.context.data
    if "rotation_of" in data.columns and data.select("rotation_of").to_series().count():
        return ExtraMetrics({})
    return ExtraMetrics({}, ["The scored rows have no rotations, so this is plain accuracy."])


def _weight_blink_tasks(rows: ScoredRows, group_codes: Codes) -> WeightedValues:
    task_codes = _encode_columns(rows.context.data, "sub_task")
    return WeightedValues(rows.scores, _weight_sets_equally(task_codes, group_codes))


def _get_yes_masks(rows: ScoredRows) -> tuple[Scores, Scores]:
    """Return 1 where the answer is yes, and where the prediction is. An unreadable one is the wrong one."""
    is_yes = (normalised(rows.context.data.select("answer").to_series()) == "yes").to_numpy()
    return is_yes.astype(np.float64), np.equal(is_yes, rows.scores == 1).astype(np.float64)


def _weight_f1(rows: ScoredRows, group_codes: Codes) -> WeightedValues:
    """F1 is accuracy with weight 2 for a true positive, 1 for an error and 0 for a true negative."""
    is_yes, is_predicted_yes = _get_yes_masks(rows)
    subset_codes = _encode_columns(rows.context.data, "category")
    return WeightedValues(
        rows.scores, _weight_sets_equally(subset_codes, group_codes, is_yes + is_predicted_yes)
    )


def _report_yes_ratio(rows: ScoredRows) -> ExtraMetrics:
    return ExtraMetrics(
        {"yes_ratio": 100 * float((normalised(rows.predictions) == "yes").sum()) / len(rows.scores)}
    )


def _report_precision_and_recall(rows: ScoredRows) -> ExtraMetrics:
    is_yes, is_predicted_yes = _get_yes_masks(rows)
    true_positives = 100 * float(is_yes @ is_predicted_yes)
    denominators = {"precision": float(is_predicted_yes.sum()), "recall": float(is_yes.sum())}
    return ExtraMetrics({name: true_positives / count for name, count in denominators.items() if count})


def _weight_mme_tasks(rows: ScoredRows, group_codes: Codes) -> WeightedValues:
    """Each row's value is the mean of its score and of whether both questions on its image are correct."""
    data = rows.context.data
    both_correct = _require_whole_sets(
        rows.scores, _encode_columns(data, "category", "image_id"), group_codes
    )
    weights = _weight_sets_equally(_encode_columns(data, "category"), group_codes)
    return WeightedValues((rows.scores + both_correct.values) / 2, weights)


def _aggregate_mme(rows: ScoredRows, cluster_codes: Codes, group_codes: Codes) -> dict[int, Estimate]:
    """Sum over tasks, each worth 200 points."""
    factors = 2 * np.bincount(group_codes, _weight_mme_tasks(rows, group_codes).weights).round()
    means = _aggregate_weighted(_weight_mme_tasks, rows, cluster_codes, group_codes)
    return {group: mean.scale(float(factors[group])) for group, mean in means.items()}


def _report_mme_parts(rows: ScoredRows) -> ExtraMetrics:
    tasks = rows.context.data.select(pl.col("category").cast(pl.String).fill_null("")).to_series()
    part_codes = tasks.is_in(_MME_COGNITION_TASKS).to_numpy().astype(np.intp)
    parts = _aggregate_mme(rows, np.zeros_like(part_codes), part_codes)
    return ExtraMetrics({("perception", "cognition")[code]: part.value for code, part in parts.items()})


def _extract_hallusionbench_answers(context: ScoringContext, replies: pl.Series) -> pl.Series:
    from vqadata.metrics.extraction.replies import is_refusal

    answers = extractors.extract_by_row_metric(context, replies)
    indices = (answers.is_null() & replies.is_not_null()).arg_true()
    return answers.scatter([index for index in indices if is_refusal(replies[index])], _UNCERTAIN)


def _score_hallusionbench(context: ScoringContext, predictions: pl.Series) -> Scores:
    """Where a question about a figure is asked without the figure, an uncertain reply is correct too."""
    is_uncertain = (predictions == _UNCERTAIN).fill_null(False).to_numpy()
    return np.maximum(_score_exact(context, predictions), is_uncertain & _has_no_figure(context.data))


def _has_no_figure(data: Dataset) -> Mask:
    has_no_figure = (pl.col("category") == "VS") & (pl.col("figure_id").cast(pl.String) == "0")
    return data.select(has_no_figure.fill_null(False)).to_series().to_numpy()


def _report_hallusionbench_sets(rows: ScoredRows) -> ExtraMetrics:
    data, set_columns = rows.context.data, ("category", "subcategory", "set_id")
    question_codes = _encode_columns(data, *set_columns, "question_index")
    values = {"question_accuracy": _compute_set_accuracy(rows.scores, question_codes)}
    if (has_figure := ~_has_no_figure(data)).any():
        figure_codes = _encode_columns(data, *set_columns, "figure_id")
        values["figure_accuracy"] = _compute_set_accuracy(rows.scores[has_figure], figure_codes[has_figure])
    return ExtraMetrics(values)


def _weight_naturalbench_sets(rows: ScoredRows, group_codes: Codes) -> WeightedValues:
    return _require_whole_sets(rows.scores, _encode_columns(rows.context.data, "set_id"), group_codes)


def _report_naturalbench_pairs(rows: ScoredRows) -> ExtraMetrics:
    columns = {"question_accuracy": "question", "image_accuracy": "image_id"}
    return ExtraMetrics(
        {
            name: _compute_set_accuracy(rows.scores, _encode_columns(rows.context.data, "set_id", column))
            for name, column in columns.items()
        }
    )


BENCHMARK_METRICS: dict[str, Metric] = {
    "relaxed": Metric(
        "ChartQA's relaxed accuracy: numbers within 5%, or else exact match",
        tolerance.score_relaxed,
        extract_answers=extractors.extract_from_sentences,
        extra_metrics=(extra_metrics.report_related_questions,),
    ),
    "mmmu": _define_metric("MMMU accuracy", score_open=tolerance.score_mmmu, score_guesses=_score_at_chance),
    "mathvista": _define_metric(
        "MathVista accuracy", score_open=tolerance.score_mathvista, score_guesses=_score_at_chance
    ),
    "circular": _define_metric(
        "correct under every rotation of the options",
        _report_missing_rotations,
        weight_rows=_weight_rotations,
        mean_metric="choice",
        score_rows=_score_circular,
        extract_answers=_extract_circular,
        required_columns=OPTION_COLUMNS,
    ),
    "blink": _define_metric(
        "accuracy, averaged over tasks", weight_rows=_weight_blink_tasks, required_columns=("sub_task",)
    ),
    "pope": _define_metric(
        "F1 of the answer yes", _report_precision_and_recall, _report_yes_ratio, weight_rows=_weight_f1
    ),
    "mme": _define_metric(
        "accuracy plus accuracy on both questions of an image, summed over tasks",
        _report_mme_parts,
        weight_rows=_weight_mme_tasks,
        aggregate=_aggregate_mme,
        required_columns=("category",),
    ),
    "hallusionbench": _define_metric(
        "HallusionBench's accuracy per question, aAcc",
        _report_hallusionbench_sets,
        _report_yes_ratio,
        score_open=_score_hallusionbench,
        extract_answers=_extract_hallusionbench_answers,
        required_columns=("category", "subcategory", "set_id", "figure_id", "question_index"),
    ),
    "naturalbench": _define_metric(
        "NaturalBench's G-Acc: all four questions of a set are correct",
        _report_naturalbench_pairs,
        weight_rows=_weight_naturalbench_sets,
        required_columns=("set_id",),
    ),
}
