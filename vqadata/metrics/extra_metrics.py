"""The values and notes that are reported beside the main score. Each `Metric` lists those that apply."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from vqadata.core.schema import MIN_VQA_REFERENCES
from vqadata.errors import format_count, format_examples
from vqadata.metrics import boxes, consistency, counting, extractors, per_type, ranking
from vqadata.metrics.accuracy import ReferenceMatcher, Scores
from vqadata.metrics.base import ExtraMetrics, ScoredRows
from vqadata.metrics.context import ScoringContext

_MIN_NORMALISATION_GAIN = 1


def report_accuracy(rows: ScoredRows) -> ExtraMetrics:
    return ExtraMetrics({"accuracy": 100 * float(rows.scores.mean())})


def report_extraction(rows: ScoredRows) -> ExtraMetrics:
    """Report how many answers were extracted from longer replies, and the unreadable replies."""
    is_extracted = (rows.predictions != rows.replies) & ~rows.replies.str.contains(
        r"^\W*(?:\w+|[-\d\W]+)\W*$"
    )
    values: dict[str, float] = {"extracted": int(is_extracted.sum())} if is_extracted.any() else {}
    unreadable = rows.replies.filter(rows.predictions.is_null())
    if not len(unreadable) and not (rows.context.row_metrics.is_in(["choice", "iou"])).any():
        return ExtraMetrics(values)
    if not (guessed_scores := rows.scores[rows.predictions.is_null().to_numpy()]).any():
        return _report_unreadable(values, unreadable, "without a readable answer, scored as wrong")
    values["without_guesses"] = 100 * float(rows.scores.sum() - guessed_scores.sum()) / len(rows.scores)
    problem = "without a readable answer. The official evaluator guesses an option, so those with options"
    return _report_unreadable(values, unreadable, f"{problem} score at chance")


def report_count_errors(rows: ScoredRows) -> ExtraMetrics:
    """Report RMSE and the replies without a count, if every answer is a count."""
    data = rows.context.data
    if not counting.is_counting_set(data):
        return ExtraMetrics({})
    predictions = extractors.extract_open(rows.context, rows.predictions)
    rmse = float(np.sqrt(np.mean(counting.compute_count_errors(data, predictions) ** 2)))
    unreadable = rows.replies.filter(np.isnan(counting.parse_counts(predictions)))
    return _report_unreadable({"rmse": rmse}, unreadable, "without a single count, taken as 0 in RMSE")


def report_open_count_errors(rows: ScoredRows) -> ExtraMetrics:
    """Report the count errors if no row is multiple choice."""
    return ExtraMetrics({}) if (rows.context.row_metrics == "choice").any() else report_count_errors(rows)


def report_normalised_score(
    score_normalised: Callable[[ReferenceMatcher, pl.Series], Scores], rows: ScoredRows
) -> ExtraMetrics:
    """Report the score after extraction and normalisation, if the official rule costs over a point."""
    answers = extractors.extract_from_sentences(rows.context, rows.replies)
    normalised_score = 100 * float(score_normalised(rows.context.matcher, answers).mean())
    if (cost := normalised_score - 100 * float(rows.scores.mean())) <= _MIN_NORMALISATION_GAIN:
        return ExtraMetrics({})
    note = f"Case, punctuation and sentence form cost {cost:.2f} points under the official rule."
    return ExtraMetrics({"normalised": normalised_score}, [note])


def report_box_overlap(rows: ScoredRows) -> ExtraMetrics:
    """Report the mean IoU, the convention, and any other format that fits the replies much better."""
    data, convention = rows.context.data, rows.context.box_convention
    unit = "in pixels" if convention.scale is None else f"from 0 to {convention.scale:g}"
    notes = [f"Boxes were read as {convention.format}, {unit}. See --box-format and --box-scale."]
    for box_format in boxes.BOX_FORMATS:
        other_boxes = boxes.extract_boxes(data, rows.replies, replace(convention, format=box_format))
        if (score := 100 * boxes.score_boxes(data, other_boxes).mean()) > 100 * rows.scores.mean() + 1:
            notes.append(f"With --box-format {box_format}, the score is {score:.2f}.")
    return ExtraMetrics({"mean_iou": 100 * float(boxes.compute_iou(data, rows.predictions).mean())}, notes)


def report_ranking(rows: ScoredRows) -> ExtraMetrics:
    """Report VisDial's ranking metrics, or the count errors if the predictions are not rankings."""
    if not ranking.has_rankings(rows.predictions):
        return report_count_errors(rows)
    return ExtraMetrics(
        ranking.compute_ranking_metrics(rows.context.data, rows.context.options, rows.predictions)
    )


def report_means_per_type(rows: ScoredRows) -> ExtraMetrics:
    return ExtraMetrics(per_type.compute_means_per_type(rows.context.data, rows.scores))


def report_distribution(rows: ScoredRows) -> ExtraMetrics:
    if "global_group" not in rows.context.data.columns:
        return ExtraMetrics({})
    return ExtraMetrics(per_type.compute_distribution_distance(rows.context.data, rows.predictions))


def report_entailment(rows: ScoredRows) -> ExtraMetrics:
    """Report GQA's consistency, which also reads the predictions for questions that are not scored."""
    if "entailed" not in rows.full_data.columns:
        return ExtraMetrics({})
    has_prediction = rows.full_predictions.is_not_null()
    data = rows.full_data if has_prediction.all() else rows.full_data.where(has_prediction)
    scores = ScoringContext(data, "gqa").matcher.score_verbatim(rows.full_predictions.drop_nulls())
    values, missing_count = consistency.compute_entailment(
        data, scores, rows.is_scored.filter(has_prediction)
    )
    missing = format_count(missing_count, "entailed question")
    note = f"Consistency excludes {missing} with no prediction or no row."
    return ExtraMetrics(values, [note] if missing_count else [])


def report_related_questions(rows: ScoredRows) -> ExtraMetrics:
    """Report consistency over the dataset's rotations, rephrasings and complementary pairs."""
    data = rows.context.data
    values: dict[str, float] = {}
    if "rotation_of" in data.columns:
        values |= consistency.compute_circular_accuracy(data, rows.scores)
    if "rephrasing_of" in data.columns:
        values |= consistency.compute_consensus_scores(data, rows.scores)
    if "pair_id" in data.columns:
        values |= consistency.compute_pair_metrics(
            data, rows.predictions.fill_null(rows.replies), rows.scores
        )
    return ExtraMetrics(values)


def report_too_few_references(rows: ScoredRows) -> ExtraMetrics:
    row_count = int((rows.context.references.sizes < MIN_VQA_REFERENCES).sum())
    note = (
        f"This metric cannot give a full score to {format_count(row_count, 'question')} with fewer than "
        f"{MIN_VQA_REFERENCES} references. --metric exact can."
    )
    return ExtraMetrics({}, [note] if row_count else [])


def report_caption_metrics(rows: ScoredRows) -> ExtraMetrics:
    """Report BLEU, ROUGE-L and CIDEr-D. METEOR is left out, because it needs WordNet and is slow."""
    corpus = rows.context.get_caption_corpus(rows.predictions)
    bleu = corpus.compute_bleu(np.zeros(len(rows.predictions), np.intp))[0]
    values = {f"bleu_{order}": value for order, value in enumerate(bleu, 1)}
    values |= {"rouge_l": corpus.rouge_l.mean(), "cider": corpus.cider.mean()}
    return ExtraMetrics({name: 100 * float(value) for name, value in values.items()})


def report_meteor(rows: ScoredRows) -> ExtraMetrics:
    return ExtraMetrics({"meteor_nltk": 100 * float(rows.scores.mean())})


def report_meteor_option(_rows: ScoredRows) -> ExtraMetrics:
    return ExtraMetrics({}, ["--metric meteor adds NLTK's METEOR."])


def _report_unreadable(values: dict[str, float], replies: pl.Series, problem: str) -> ExtraMetrics:
    texts = replies.filter(replies != "")  # blank replies have a note of their own
    examples = format_examples(texts.str.head(80).unique().sort(), 3)
    notes = [f"{format_count(len(texts), 'prediction')} {problem}: {examples}."] if len(texts) else []
    return ExtraMetrics(values | {"unreadable": len(replies)}, notes)
