"""Reference scores reported beside the baselines: human accuracy, and OCR and vocabulary upper bounds."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from vqadata.baselines.context import BaselineContext, Fold
from vqadata.baselines.models.arrays import find_row_maxima, find_top_indices
from vqadata.baselines.ocr_baselines import compute_ocr_bound, has_ocr_tokens
from vqadata.core.indexing import make_index_mask
from vqadata.core.schema import MIN_VQA_REFERENCES
from vqadata.metrics.accuracy import Scores

HUMAN = "human"
_OCR, _VOCABULARY, _OCR_OR_VOCABULARY = COPYING_BOUNDS = (
    "ocr-upper-bound",
    "vocabulary-upper-bound",
    "ocr-or-vocabulary-upper-bound",
)
_VOCABULARY_SIZE = 8_000
_VOTE_METRICS = ("vqa", "evalai", "vizwiz", "plain", "mixed")


class UpperBound(NamedTuple):
    description: str
    #: For each row; NaN where the bound does not apply.
    scores: Scores


def compute_upper_bounds(context: BaselineContext) -> dict[str, UpperBound]:
    """Return the bounds that apply to the dataset, on the labelled rows that baselines predict."""
    rows, metric = context.mask_evaluation_rows(), context.scorer.metric
    bounds = {}
    if metric in _VOTE_METRICS:
        bounds[HUMAN] = "each reference answer, scored against the others", compute_human_scores(context)
    if metric in (*_VOTE_METRICS, "exact", "anls") and has_ocr_tokens(context):
        ocr_scores = compute_ocr_bound(context, rows)
        bounds[_OCR] = "the best sequence of up to four OCR tokens", ocr_scores
        if metric != "anls" and context.can_fit():
            scores = _compute_vocabulary_bound(context)
            bounds[_VOCABULARY] = (
                f"the best of the {_VOCABULARY_SIZE:,} most frequent training answers",
                scores,
            )
            bounds[_OCR_OR_VOCABULARY] = "the better of the two", np.maximum(ocr_scores, scores)
    return {
        name: UpperBound(description, np.where(rows, scores, np.nan))
        for name, (description, scores) in bounds.items()
        if not np.isnan(scores[rows]).all()
    }


def compute_human_scores(context: BaselineContext) -> Scores:
    """Return the mean of min(1, matching others / 3) over each row's references; NaN with too few."""
    sizes = context.targets.references.sizes
    scores = np.zeros(len(sizes))
    for rows, votes in context.targets.iter_votes():
        votes.data *= np.minimum(votes.data - 1, 3)
        scores[rows] = votes.sum(axis=1)
    return np.where(sizes >= MIN_VQA_REFERENCES, scores / (3 * sizes.clip(1)), np.nan)


def _compute_vocabulary_bound(context: BaselineContext) -> Scores:
    """Return the score of each row's best answer among the most frequent training answers."""
    targets = context.targets

    def predict_best_answer(fold: Fold) -> pl.DataFrame:
        counts = np.bincount(targets.scores[np.flatnonzero(fold.train)].indices)
        is_in_vocabulary = make_index_mask(find_top_indices(counts, _VOCABULARY_SIZE), len(targets.classes))
        scores = csr_array(targets.scores[np.flatnonzero(fold.test)])
        scores.data *= is_in_vocabulary[scores.indices]
        classes, maxima = find_row_maxima(scores)
        answers = targets.get_raw_answers(fold.train).gather(classes)
        return answers.scatter(np.flatnonzero(maxima <= 0), None).to_frame()

    return context.scorer(context.predict_folds(predict_best_answer, context.plan_folds()).to_series())
