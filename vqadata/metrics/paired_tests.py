"""Paired, cluster-robust tests of the differences between models, with Holm's correction."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vqadata.core.factorize import Codes
from vqadata.metrics.base import Metric, ScoredRows, WeightedValues
from vqadata.metrics.intervals import compute_t_quantiles

type Matrix = NDArray[np.float64]

_JACKKNIFE_GROUP_COUNT = 40
# From here a normal approximation is within 1% of Student's tail down to 1e-8, and spares SciPy's import.
_MIN_APPROXIMATION_DEGREES = 15


class PairedTests(NamedTuple):
    """Entry `[a, b]` of each matrix compares model `a` with model `b`."""

    #: Half the width of the difference's uncorrected 95% interval. NaN if there is only one cluster.
    margins: Matrix
    p_values: Matrix
    #: Corrected for the number of pairs by Holm's method.
    adjusted_p_values: Matrix


def compare_models(
    definition: Metric, models: Sequence[ScoredRows], overall_scores: Sequence[float], cluster_codes: Codes
) -> PairedTests:
    """Test the difference of each pair of `overall_scores`. `cluster_codes` are consecutive from 0."""
    totals = np.array([np.bincount(cluster_codes, rows.scores) for rows in models])
    overall = np.array(overall_scores)
    if definition.aggregate and not definition.weight_rows:
        influences = _compute_jackknife_influences(definition, models, cluster_codes)
    else:
        influences = _compute_linear_influences(definition, models, overall, cluster_codes)
    degrees = influences.shape[1] - 1
    if not degrees:
        ones = np.ones((len(models), len(models)))
        return PairedTests(ones * np.nan, ones, ones)
    products = influences @ influences.T
    variances = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    standard_errors = np.sqrt(variances.clip(0) * (degrees + 1) / degrees)
    statistics = np.abs(np.subtract.outer(overall, overall)) / standard_errors.clip(1e-9)
    p_values = _compute_two_sided_p_values(statistics, degrees)
    if definition.weight_rows or not definition.aggregate:
        # A sign test's smallest value bounds the evidence from models that differ on only a few clusters.
        differing_counts = np.array([(totals != model_totals).sum(axis=1) for model_totals in totals])
        p_values = np.maximum(p_values, np.exp2(1.0 - differing_counts.clip(1, 1000)))
    margins = standard_errors * compute_t_quantiles(np.array([degrees]))[0]
    return PairedTests(margins, p_values, _adjust_by_holm(p_values))


def get_weighted_values(definition: Metric, rows: ScoredRows, group_codes: Codes) -> WeightedValues:
    """Return the values and weights whose weighted mean is proportional to each group's score."""
    if definition.weight_rows:
        return definition.weight_rows(rows, group_codes)
    return WeightedValues(rows.scores, np.ones(len(rows.scores)))


def _compute_linear_influences(
    definition: Metric, models: Sequence[ScoredRows], overall: Matrix, cluster_codes: Codes
) -> Matrix:
    """Return each cluster's contribution to the sampling error of each model's weighted mean."""
    influences, means = [], []
    for rows in models:
        values, weights = get_weighted_values(definition, rows, np.zeros_like(cluster_codes))
        weights = weights / (weights.sum() or 1)
        means.append(values @ weights)
        influences.append(np.bincount(cluster_codes, weights * (values - means[-1])))
    largest = np.abs(means).argmax()
    scale = overall[largest] / means[largest] if means[largest] else 100  # MME's scale is not 100
    return np.asarray(scale * np.array(influences), np.float64)


def _compute_jackknife_influences(
    definition: Metric, models: Sequence[ScoredRows], cluster_codes: Codes
) -> Matrix:
    """For a metric that is not a mean, leave out each of a few groups of clusters in turn."""
    assert definition.aggregate is not None
    group_count = min(_JACKKNIFE_GROUP_COUNT, int(cluster_codes.max()) + 1)
    if group_count == 1:
        return np.zeros((len(models), 1))
    masks = [(cluster_codes % group_count == group).astype(np.intp) for group in range(group_count)]
    estimates = np.array(
        [[definition.aggregate(rows, cluster_codes, mask)[0].value for mask in masks] for rows in models]
    )
    deviations = estimates.mean(axis=1, keepdims=True) - estimates
    return np.asarray(deviations * (group_count - 1) / group_count, np.float64)


def _compute_two_sided_p_values(statistics: Matrix, degrees: int) -> Matrix:
    if degrees < _MIN_APPROXIMATION_DEGREES:
        from scipy.special import stdtr

        return np.asarray(2 * stdtr(degrees, -statistics), np.float64)
    squares = (degrees - 0.5) * np.log1p(statistics**2 / degrees)
    normal_statistics = np.sqrt(squares) * (1 + (squares + 3) / (48 * (degrees - 0.5) ** 2))
    return np.asarray(np.vectorize(math.erfc)(normal_statistics / math.sqrt(2)), np.float64)


def _adjust_by_holm(p_values: Matrix) -> Matrix:
    first, second = np.triu_indices(len(p_values), 1)
    order = np.argsort(p_values[first, second], kind="stable")
    first, second = first[order], second[order]
    scaled = p_values[first, second] * np.arange(len(order), 0, -1)
    adjusted = np.ones_like(p_values)
    adjusted[first, second] = adjusted[second, first] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted
