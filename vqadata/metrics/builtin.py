"""The built-in metrics. Each is one entry of `BUILT_IN_METRICS`."""

from functools import partial

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes
from vqadata.metrics import boxes, counting, extra_metrics, extractors, ranking, similarity
from vqadata.metrics.accuracy import ReferenceMatcher, Scores
from vqadata.metrics.base import Metric, ScoredRows
from vqadata.metrics.benchmarks import BENCHMARK_METRICS
from vqadata.metrics.choice import OPTION_COLUMNS
from vqadata.metrics.context import ScoringContext
from vqadata.metrics.intervals import Estimate, estimate_group_means

_ANSWER_EXTRAS = (extra_metrics.report_count_errors, extra_metrics.report_related_questions)
_CHOICE_EXTRAS = (extra_metrics.report_open_count_errors, extra_metrics.report_related_questions)
_VOTE_EXTRAS = (
    partial(extra_metrics.report_normalised_score, ReferenceMatcher.score_normalised_votes),
    *_ANSWER_EXTRAS,
    extra_metrics.report_too_few_references,
)
_CAPTION_EXTRAS = (extra_metrics.report_caption_metrics, extra_metrics.report_meteor_option)


def _score_mixed(context: ScoringContext, predictions: pl.Series) -> Scores:
    scores = np.zeros(len(predictions))
    for name in context.row_metrics.unique():
        uses_metric = (context.row_metrics == name).to_numpy()
        scores += BUILT_IN_METRICS[name].score_rows(context, predictions) * uses_metric
    return scores


def _define_wups(threshold: float) -> Metric:
    compute_similarity = partial(similarity.compute_wups, threshold=threshold)
    return Metric(
        f"WUPS at threshold {threshold}",
        lambda context, predictions: context.references.score_best_match(predictions, compute_similarity),
        extract_answers=extractors.extract_from_sentences,
        extra_metrics=_ANSWER_EXTRAS,
    )


def _select_balanced_rows(data: Dataset) -> pl.Expr:
    """GQA's evaluator scores the balanced questions, and reads the others only for consistency."""
    if "is_balanced" not in data.columns:
        return pl.lit(True)
    is_balanced = pl.col("is_balanced").fill_null(True)
    return is_balanced | ~is_balanced.any().over("split")


def _select_direct_answer_rows(data: Dataset) -> pl.Expr:
    if "difficult_direct_answer" not in data.columns:
        return pl.lit(True)
    return ~pl.col("difficult_direct_answer").fill_null(False)


def _aggregate_rmse(rows: ScoredRows, cluster_codes: Codes, group_codes: Codes) -> dict[int, Estimate]:
    def to_root(percent: float | None) -> float | None:
        return None if percent is None else float(np.sqrt(max(percent, 0) / 100))

    squared_errors = counting.compute_count_errors(rows.context.data, rows.predictions) ** 2
    means = estimate_group_means(squared_errors, cluster_codes, group_codes, is_proportion=False)
    return {
        group: Estimate(to_root(mean.value) or 0.0, to_root(mean.low), to_root(mean.high), mean.rows)
        for group, mean in means.items()
    }


def _score_sentence_bleu(context: ScoringContext, predictions: pl.Series) -> Scores:
    return context.get_caption_corpus(predictions).compute_bleu(np.arange(len(predictions)))[:, -1]


def _aggregate_bleu(rows: ScoredRows, _cluster_codes: Codes, group_codes: Codes) -> dict[int, Estimate]:
    bleu_4 = rows.context.get_caption_corpus(rows.predictions).compute_bleu(group_codes)[:, -1]
    return {
        group: Estimate(value=100 * float(bleu_4[group]), low=None, high=None, rows=row_count)
        for group, row_count in enumerate(np.bincount(group_codes).tolist())
        if row_count
    }


BUILT_IN_METRICS: dict[str, Metric] = {
    "vqa": Metric(
        "VQA accuracy, as the official evaluator gives it",
        lambda context, predictions: context.matcher.score_official(predictions),
        extra_metrics=_VOTE_EXTRAS,
    ),
    "evalai": Metric(
        "VQA accuracy, as TextVQA, MMF and LLaVA give it",
        lambda context, predictions: context.matcher.score_evalai(predictions),
        extra_metrics=_VOTE_EXTRAS,
    ),
    "vizwiz": Metric(
        "VQA accuracy, as VizWiz's evaluator gives it",
        lambda context, predictions: context.matcher.score_vizwiz(predictions),
        extra_metrics=_VOTE_EXTRAS,
    ),
    "a-okvqa-direct": Metric(
        "A-OKVQA's direct answer accuracy, without the difficult questions",
        lambda context, predictions: context.matcher.score_a_okvqa(predictions),
        extra_metrics=(partial(extra_metrics.report_normalised_score, ReferenceMatcher.score_plain),),
        select_rows=_select_direct_answer_rows,
    ),
    "plain": Metric(
        "min(1, matching references / 3)",
        lambda context, predictions: context.matcher.score_plain(predictions),
        extract_answers=extractors.extract_open,
        extra_metrics=_ANSWER_EXTRAS,
    ),
    "exact": Metric(
        "normalised exact match with any reference",
        lambda context, predictions: context.matcher.score_exact(predictions),
        extract_answers=extractors.extract_open,
        extra_metrics=_ANSWER_EXTRAS,
    ),
    "choice": Metric(
        "multiple-choice accuracy",
        lambda context, predictions: context.options.score_predictions(predictions),
        extract_answers=extractors.extract_by_row_metric,
        required_columns=OPTION_COLUMNS,
        extra_metrics=_CHOICE_EXTRAS,
    ),
    "mixed": Metric(
        "choice, VQA accuracy or exact match, whichever applies to each row",
        _score_mixed,
        extract_answers=extractors.extract_by_row_metric,
        extra_metrics=_CHOICE_EXTRAS,
    ),
    "anls": Metric(
        "average normalised Levenshtein similarity",
        lambda context, predictions: context.references.score_best_match(
            predictions, similarity.compute_anls
        ),
        extract_answers=extractors.extract_from_sentences,
        extra_metrics=_ANSWER_EXTRAS,
    ),
    "wups-0.0": _define_wups(0.0),
    "wups-0.9": _define_wups(0.9),
    "tdiuc": Metric(
        "accuracy, with TDIUC's means per type",
        lambda context, predictions: context.matcher.score_exact(predictions),
        extract_answers=extractors.extract_open,
        extra_metrics=(extra_metrics.report_means_per_type, *_ANSWER_EXTRAS),
    ),
    "gqa": Metric(
        "GQA accuracy: exact match without normalisation",
        lambda context, predictions: context.matcher.score_verbatim(predictions),
        extra_metrics=(
            partial(extra_metrics.report_normalised_score, ReferenceMatcher.score_exact),
            extra_metrics.report_distribution,
            *_ANSWER_EXTRAS,
            extra_metrics.report_entailment,
        ),
        select_rows=_select_balanced_rows,
    ),
    "rmse": Metric(
        "root mean squared count error; lower is better",
        lambda context, predictions: counting.score_counts(context.data, predictions),
        extract_answers=extractors.extract_open,
        higher_is_better=False,
        aggregate=_aggregate_rmse,
        mean_metric="exact",
        extra_metrics=(extra_metrics.report_accuracy, *_ANSWER_EXTRAS),
    ),
    "cider": Metric(
        "CIDEr-D",
        lambda context, predictions: context.get_caption_corpus(predictions).cider,
        is_proportion=False,
        extra_metrics=_CAPTION_EXTRAS,
    ),
    "bleu": Metric(
        "BLEU-4 over the corpus",
        _score_sentence_bleu,
        aggregate=_aggregate_bleu,
        extra_metrics=_CAPTION_EXTRAS,
    ),
    "rouge-l": Metric(
        "ROUGE-L",
        lambda context, predictions: context.get_caption_corpus(predictions).rouge_l,
        extra_metrics=_CAPTION_EXTRAS,
    ),
    "meteor": Metric(
        "NLTK's METEOR",
        lambda context, predictions: context.get_caption_corpus(predictions).meteor,
        extra_metrics=(extra_metrics.report_caption_metrics, extra_metrics.report_meteor),
    ),
    "iou": Metric(
        "accuracy at IoU 0.5",
        lambda context, predictions: boxes.score_boxes(context.data, predictions),
        extract_answers=lambda context, replies: boxes.extract_boxes(
            context.data, replies, context.box_convention
        ),
        required_columns=("box",),
        extra_metrics=(extra_metrics.report_box_overlap, extra_metrics.report_related_questions),
    ),
    "visdial": Metric(
        "VisDial recall at 1",
        lambda context, predictions: ranking.score_top_rank(context.options, predictions),
        extract_answers=lambda context, replies: (
            replies if ranking.has_rankings(replies) else extractors.extract_options(context, replies)
        ),
        required_columns=OPTION_COLUMNS,
        extra_metrics=(extra_metrics.report_ranking, extra_metrics.report_related_questions),
    ),
    **BENCHMARK_METRICS,
}
