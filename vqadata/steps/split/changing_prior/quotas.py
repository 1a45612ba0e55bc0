"""Selection of the highest-scoring split groups that meet a row quota for each answer type."""

import numpy as np
from numpy.typing import NDArray

from vqadata.core.factorize import Mask

type Floats = NDArray[np.float64]

_MAX_SWEEPS = 12
#: The largest acceptable error in any quota, as a fraction of their sum.
_TOLERANCE = 0.004
_CANDIDATE_COUNT = 300


def fill_quotas(scores: Floats, row_counts: Floats, quotas: Floats, prices: Floats) -> Mask:
    """Select groups whose `row_counts` (types x groups) sum to about `quotas`, maximising their `scores`.

    This is a linear programme with one constraint for each type. A group is selected when its score
    exceeds the price of its rows, and each price in turn is set so that its quota is just met.
    `prices` is updated in place, so that a similar problem starts from this solution.
    """
    surplus = scores.copy()
    for price, counts in zip(prices, row_counts, strict=True):
        surplus -= price * counts
    selected = surplus > 0
    for _ in range(_MAX_SWEEPS):
        if np.abs(row_counts.sum(axis=1, where=selected) - quotas).max() / quotas.sum() <= _TOLERANCE:
            return selected
        for type_index, counts in enumerate(row_counts):
            groups = np.flatnonzero(counts)
            change = _compute_price_change(
                surplus[groups] / counts[groups], counts[groups], quotas[type_index]
            )
            prices[type_index] += change
            surplus -= change * counts
        selected = surplus > 0
    return _refine_selection(selected, surplus, row_counts, quotas)


def _compute_price_change(surplus_per_row: Floats, counts: Floats, quota: float) -> float:
    if not len(counts):
        return 0.0
    order = np.argsort(-surplus_per_row)
    ranked = surplus_per_row[order]
    padded = np.concatenate([ranked[:1] + 1, ranked, ranked[-1:] - 1])
    selected_count = np.searchsorted(np.cumsum(counts[order]) - counts[order] / 2, quota)
    return float(padded[selected_count] + padded[selected_count + 1]) / 2


def _refine_selection(selected: Mask, surplus: Floats, row_counts: Floats, quotas: Floats) -> Mask:
    """Correct the overshoot of large groups by flipping one or two marginal groups at a time."""
    marginal = np.argsort(np.abs(surplus), kind="stable")[:_CANDIDATE_COUNT]
    # The total is a quota too, and the last move flips nothing.
    sizes = np.vstack([row_counts[:, marginal], row_counts[:, marginal].sum(axis=0)])
    errors = row_counts.sum(axis=1, where=selected) - quotas
    errors = np.append(errors, errors.sum())
    while np.abs(errors).max() > _TOLERANCE * quotas.sum():
        moves = np.column_stack([np.where(selected[marginal], -sizes, sizes), np.zeros(len(errors))])
        losses: Floats = np.zeros((moves.shape[1], moves.shape[1]))
        for error, move in zip(errors, moves, strict=True):
            losses += (error + move[:, None] + move[None, :]) ** 2
        np.fill_diagonal(losses, np.inf)
        if losses.min() >= (errors**2).sum() - 1e-9:
            break
        for move_index in np.unravel_index(losses.argmin(), losses.shape):
            errors += moves[:, move_index]
            selected[marginal[move_index : move_index + 1]] ^= True
    return selected
