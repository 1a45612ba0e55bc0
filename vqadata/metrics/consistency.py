"""Metrics over related questions: rephrasings, complementary pairs, rotations and GQA's entailments."""

import math

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import SOURCE_ID
from vqadata.metrics.accuracy import Scores
from vqadata.text.normalise import encode_normalised

MAX_CONSENSUS_SIZE = 4


def compute_consensus_scores(data: Dataset, scores: Scores) -> dict[str, float]:
    """Return CS(k): the percentage of sets of k rephrasings that all score above 0, per original."""
    originals = _count_correct_variants(data, "rephrasing_of", pl.Series(scores > 0))
    values = {}
    for k in range(1, MAX_CONSENSUS_SIZE + 1):
        histogram = originals.filter(pl.col("size") >= k).group_by("correct", "size").len().sort(pl.all())
        if len(histogram):
            total = sum(
                count * math.comb(correct, k) / math.comb(size, k)
                for correct, size, count in histogram.iter_rows()
            )
            values[f"consensus_{k}"] = 100 * total / float(histogram["len"].sum())
    return values


def compute_circular_accuracy(data: Dataset, scores: Scores) -> dict[str, float]:
    """Return the percentage of questions that are correct under every rotation of their options."""
    originals = _count_correct_variants(data, "rotation_of", pl.Series(scores == 1))
    return {"circular": _compute_percent(originals["correct"] == originals["size"])} if len(originals) else {}


def compute_pair_metrics(data: Dataset, predictions: pl.Series, scores: Scores) -> dict[str, float]:
    """Return the percentages of complete pairs with two full scores, and with identical predictions."""
    pair_ids = data.select("pair_id").to_series()
    paired_rows, keys = pair_ids.is_not_null().arg_true().to_numpy(), pair_ids.drop_nulls().hash().to_numpy()
    order = np.argsort(keys)
    starts = np.flatnonzero(np.concatenate([[True], np.diff(keys[order]) > 0, [True]]))
    if not len(starts := starts[:-1][np.diff(starts) == 2]):
        return {}
    first, second = paired_rows[order[starts]], paired_rows[order[starts + 1]]
    prediction_codes, _ = encode_normalised(predictions)
    return {
        "pairs_both_correct": 100 * float(np.mean((scores[first] == 1) & (scores[second] == 1))),
        "pairs_identical": 100 * float(np.mean(prediction_codes[first] == prediction_codes[second])),
    }


def compute_entailment(data: Dataset, scores: Scores, is_scored: pl.Series) -> tuple[dict[str, float], int]:
    """Return GQA's consistency over the `is_scored` rows, and the count of missing entailed questions."""
    rows = data.select("entailed", id=SOURCE_ID).with_columns(score=scores)
    entailed = (
        rows.filter(is_scored, pl.col("score") == 1)
        .select("id", "entailed")
        .explode("entailed")
        .filter(pl.col("entailed") != pl.col("id"))
        .join(rows.select("score", entailed="id").unique("entailed"), on="entailed", how="left")
    )
    means = entailed.drop_nulls().group_by("id").agg(pl.col("score").mean())["score"]
    return {"consistency": _compute_percent(means.sort())} if len(means) else {}, entailed[
        "score"
    ].null_count()


def _count_correct_variants(data: Dataset, link_column: str, is_correct: pl.Series) -> pl.DataFrame:
    """Return `correct, size` for each original that has variants. Both counts include the original."""
    rows = data.select(
        original=pl.coalesce(link_column, "question_id"), linked=pl.col(link_column).is_not_null()
    )
    originals = rows.with_columns(correct=is_correct).group_by("original")
    return originals.agg(pl.col("correct").sum(), pl.col("linked").any(), size=pl.len()).filter("linked")


def _compute_percent(values: pl.Series) -> float:
    return 100 * float(values.sum()) / len(values)
