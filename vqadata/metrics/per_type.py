"""Metrics that weight question types and answers equally: TDIUC's means and GQA's distribution."""

import statistics

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.metrics.accuracy import Scores
from vqadata.text.normalise import normalised


def compute_means_per_type(data: Dataset, scores: Scores) -> dict[str, float]:
    """Return means of the per-type accuracies. `_normalised` first weights each type's answers equally."""
    rows = data.select("question_type", "answer").with_columns(score=100 * scores)
    by_answer = rows.with_columns(normalised(rows["answer"])).group_by("question_type", "answer").mean()
    values = {}
    for suffix, table in (("", rows), ("_normalised", by_answer)):
        accuracies = table.group_by("question_type").agg(pl.col("score").mean())["score"].to_list()
        values[f"arithmetic_mpt{suffix}"] = statistics.fmean(accuracies)
        values[f"harmonic_mpt{suffix}"] = float(statistics.harmonic_mean(accuracies))
    return values


def compute_distribution_distance(data: Dataset, predictions: pl.Series) -> dict[str, float]:
    """Return GQA's chi-squared distance between predicted and true answer counts. Lower is better."""
    rows = data.select("global_group", "answer").with_columns(predicted=predictions.str.strip_chars())
    if not len(rows := rows.drop_nulls("global_group")):
        return {}
    predicted = rows.group_by("global_group", answer="predicted").len("predicted")
    counts = (
        rows.group_by("global_group", "answer")
        .len("gold")
        .join(predicted, ["global_group", "answer"], "left")
    )
    gold = pl.col("gold").cast(pl.Float64)
    weighted = (pl.col("predicted").fill_null(0) - gold) ** 2 / gold * gold.sum().over("global_group")
    return {"distribution": counts.select(weighted.sort().sum()).item() / len(rows) / 100}
