"""Means with cluster-robust 95% confidence intervals. A cluster is usually the questions about one image."""

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.factorize import Codes
from vqadata.metrics.accuracy import Scores

_NORMAL_QUANTILE = 1.959963984540054
# Student's 97.5% quantile as a polynomial in 1 / degrees of freedom (Abramowitz and Stegun, 26.7.5).
_T_SERIES = (1.589534, 2.555850, 2.822499, 2.372271, _NORMAL_QUANTILE)
# From here the series is within 1e-5 of SciPy, whose import takes longer than scoring does.
_MIN_SERIES_DEGREES = 10
_MIN_VARIANCE = 1e-18


class Estimate(msgspec.Struct, frozen=True):
    """A value with its 95% interval. `low` and `high` are None if all `rows` are in one cluster."""

    value: float
    low: float | None
    high: float | None
    rows: int

    def scale(self, factor: float) -> Estimate:
        low, high = (None if bound is None else factor * bound for bound in (self.low, self.high))
        return Estimate(factor * self.value, low, high, self.rows)


def estimate_mean(scores: Scores, cluster_codes: Codes) -> Estimate:
    """Estimate the mean of `scores`, in percent. `cluster_codes` gives each row's cluster."""
    return estimate_group_means(scores, cluster_codes, np.zeros(len(scores), np.intp))[0]


def estimate_group_means(
    scores: Scores,
    cluster_codes: Codes,
    group_codes: Codes,
    *,
    is_proportion: bool | None = None,
    weights: Scores | None = None,
) -> dict[int, Estimate]:
    """Return `estimate_mean` for each code that occurs in `group_codes`.

    The variance is cluster-robust and scaled by Student's t. If `is_proportion` (by default, if all
    `scores` are between 0 and 1), the interval is Wilson's at the effective sample size, so it has a
    nonzero width even at 0 and 100. With `weights`, each mean is weighted.
    """
    cluster_count = int(cluster_codes.max()) + 1
    row_cells = group_codes.astype(np.intp) * cluster_count + cluster_codes
    weighted_scores = scores if weights is None else scores * weights
    if row_cells.max() < 2 * len(row_cells):
        cell_sums, cell_sizes = np.bincount(row_cells, weighted_scores), np.bincount(row_cells, weights)
        cells = np.arange(len(cell_sizes))
    else:
        rows = pl.DataFrame({"cell": row_cells, "score": weighted_scores})
        size = pl.len() if weights is None else pl.sum("weight")
        rows = rows if weights is None else rows.with_columns(weight=weights)
        table = rows.group_by("cell").agg(pl.sum("score"), size)
        cells, cell_sums, cell_sizes = (column.to_numpy() for column in table)
    cell_groups = cells // cluster_count
    totals = np.bincount(cell_groups, cell_sizes)
    row_counts = totals.astype(np.intp) if weights is None else np.bincount(group_codes)
    totals = np.where(totals > 0, totals, 1)
    means = np.bincount(cell_groups, cell_sums) / totals
    groups = np.flatnonzero(row_counts)
    squared_residuals = np.bincount(cell_groups, (cell_sums - cell_sizes * means[cell_groups]) ** 2)[groups]
    cluster_counts = np.bincount(cell_groups, cell_sizes > 0)[groups].clip(1)
    row_counts, means = row_counts[groups], means[groups]

    degrees = cluster_counts - 1
    variances = squared_residuals / totals[groups] ** 2 * cluster_counts / degrees.clip(1)
    variances *= (compute_t_quantiles(degrees) / _NORMAL_QUANTILE) ** 2
    centres, margins = means, _NORMAL_QUANTILE * np.sqrt(variances)
    if is_proportion is None:
        is_proportion = bool(((scores >= 0) & (scores <= 1)).all())
    if is_proportion:
        effective_sizes = (means * (1 - means)).clip(0) / variances.clip(_MIN_VARIANCE)
        shrinkage = _NORMAL_QUANTILE**2 / np.where(variances > _MIN_VARIANCE, effective_sizes, cluster_counts)
        centres = (means + shrinkage / 2) / (1 + shrinkage)
        margins = np.sqrt(shrinkage * (means * (1 - means)).clip(0) + shrinkage**2 / 4) / (1 + shrinkage)
    # Rounding removes the differences that come from the order of summation.
    percents = np.round(100 * np.array([means, centres - margins, centres + margins]), 9) + 0.0
    columns = (column.tolist() for column in (groups, *percents, row_counts, degrees > 0))
    return {
        group: Estimate(value, low if has_interval else None, high if has_interval else None, row_count)
        for group, value, low, high, row_count, has_interval in zip(*columns, strict=True)
    }


def compute_t_quantiles(degrees: NDArray[np.number]) -> Scores:
    """Return Student's 97.5% quantile for each of `degrees`. The value for 0 is arbitrary."""
    quantiles = np.asarray(np.polyval(_T_SERIES, 1 / degrees.clip(1)), np.float64)
    if (is_small := (degrees > 0) & (degrees < _MIN_SERIES_DEGREES)).any():
        from scipy.special import stdtrit

        quantiles[is_small] = stdtrit(degrees[is_small], 0.975)
    return quantiles
