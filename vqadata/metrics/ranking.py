"""VisDial's metrics. A prediction is a rank for every option, and 1 is the best."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_count
from vqadata.metrics.accuracy import Scores
from vqadata.metrics.choice import OptionTable
from vqadata.metrics.references import flatten_lists

_RANK_LIST_PATTERN = r"^\[?\s*\d+(?:\s*,\s*\d+)+\s*\]?$"


def has_rankings(replies: pl.Series) -> bool:
    """Return whether most non-null `replies` are lists of ranks. Otherwise each names one option."""
    return 2 * int(replies.str.contains(_RANK_LIST_PATTERN).sum()) > replies.count()


def score_top_rank(options: OptionTable, replies: pl.Series) -> Scores:
    """Return 1 where the gold option is ranked first, or is the option that the reply names."""
    if not has_rankings(replies):
        return options.score_predictions(replies)
    return np.equal(_get_gold_ranks(options, _parse_ranks(options, replies)), 1).astype(np.float64)


def compute_ranking_metrics(data: Dataset, options: OptionTable, replies: pl.Series) -> dict[str, float]:
    """Return recall, mean reciprocal rank and NDCG in percent, and the mean rank."""
    ranks = _parse_ranks(options, replies)
    gold_ranks = _get_gold_ranks(options, ranks)
    gold_ranks = gold_ranks[gold_ranks > 0]
    values = {f"recall_at_{k}": 100 * float((gold_ranks <= k).mean()) for k in (1, 5, 10)}
    values |= {
        "mean_reciprocal_rank": 100 * float((1 / gold_ranks).mean()),
        "mean_rank": float(gold_ranks.mean()),
    }
    if "relevance" in data.columns and len(ndcg := _compute_ndcg(data, options, ranks)):
        values["ndcg"] = 100 * float(ndcg.mean())
    return values


def _parse_ranks(options: OptionTable, replies: pl.Series) -> NDArray[np.intp]:
    """Return the rank of every entry of `options`, or 0 in rows with a null reply."""
    rank_lists = replies.str.extract_all(r"\d+").cast(pl.List(pl.Int32), strict=False)
    expected = pl.int_ranges(1, pl.Series(options.sizes + 1), dtype=pl.Int32, eager=True)
    if len(invalid := (rank_lists.list.sort() != expected).arg_true()):
        raise InputError(
            f"Found {format_count(len(invalid), 'prediction')} without a distinct rank for each option, "
            f"such as {replies[invalid[0]][:40]!r}. Expected the ranks 1 to {options.sizes[invalid[0]]}."
        )
    ranks = np.zeros(len(options.row), np.intp)
    ranks[replies.is_not_null().to_numpy()[options.row]] = flatten_lists(rank_lists).to_numpy()
    return ranks


def _get_gold_ranks(options: OptionTable, ranks: NDArray[np.intp]) -> Scores:
    is_gold = options.position == options.gold[options.row]
    return np.bincount(options.row, ranks * is_gold, len(options.sizes)).astype(np.float64)


def _compute_ndcg(data: Dataset, options: OptionTable, ranks: NDArray[np.intp]) -> Scores:
    """Return the NDCG of each row that has dense labels, cut off at its number of relevant options."""
    relevance_lists = data.select("relevance").to_series()
    is_dense = (relevance_lists.list.len().fill_null(0).to_numpy() == options.sizes) & (options.sizes > 0)
    in_dense_row = is_dense[options.row]
    row_indices = options.row[in_dense_row]
    relevance = flatten_lists(relevance_lists.filter(is_dense)).cast(pl.Float64).to_numpy()
    cutoffs = np.bincount(row_indices, relevance > 0)[row_indices]

    def compute_dcg(gains: Scores, gain_ranks: NDArray[np.intp]) -> Scores:
        discounted = gains * (gain_ranks <= cutoffs) / np.log2(gain_ranks + 1)
        return np.bincount(row_indices, discounted).astype(np.float64)

    ideal = compute_dcg(relevance[np.lexsort((-relevance, row_indices))], options.position[in_dense_row] + 1)
    return compute_dcg(relevance, ranks[in_dense_row])[ideal > 0] / ideal[ideal > 0]
