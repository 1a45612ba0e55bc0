"""A sample with one split group from each stratum, balanced on the known models' scores."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vqadata.core.factorize import Codes, Mask
from vqadata.core.hashing import uniform

_MAX_SWAPS = 200
_MAX_SWAP_CANDIDATES = 5000


@dataclass(frozen=True)
class GroupSampler:
    """Each array has one entry per split group. Integer scores make a sample the same on every platform."""

    keys: NDArray[np.uint64]
    sizes: NDArray[np.intp]
    #: The groups are sorted by this code, and then by difficulty.
    category_codes: Codes
    sample_size: int

    def draw_random(self, seed: int) -> Mask:
        is_selected = np.zeros(len(self.keys), np.bool_)
        is_selected[np.argsort(uniform(self.keys, seed, "random subset"))[: self.sample_size]] = True
        return is_selected

    def draw_representative(self, scores: NDArray[np.int64], seed: int) -> Mask:
        """Select `sample_size` groups. `scores` has one row per group, with each model's total on it."""
        priorities = uniform(self.keys, seed, "representative subset")
        tie_breaks = uniform(self.keys, seed, "representative order")
        order = np.lexsort((tie_breaks, scores.sum(axis=1) / self.sizes, self.category_codes))
        strata = np.empty(len(order), np.intp)
        strata[order] = np.arange(len(order)) * self.sample_size // len(order)
        by_priority = np.argsort(priorities, kind="stable")
        selected = by_priority[np.unique(strata[by_priority], return_index=True)[1]]
        means = scores.sum(axis=0) / self.sizes.sum()
        residuals = np.rint(scores - np.outer(self.sizes, means)).astype(np.int64)
        candidates = by_priority[-_MAX_SWAP_CANDIDATES:]
        is_selected = np.zeros(len(order), np.bool_)
        is_selected[_balance_sample(selected, candidates, strata[candidates], residuals)] = True
        return is_selected


def _balance_sample(selected: Codes, candidates: Codes, strata: Codes, residuals: NDArray[np.int64]) -> Codes:
    """Swap `candidates` into their `strata` of `selected` while that reduces the models' total residuals."""
    selected = selected.copy()
    imbalance = residuals[selected].sum(axis=0)
    changes = residuals[candidates] - residuals[selected[strata]]
    squared_changes = (changes**2).sum(axis=1)
    for _ in range(_MAX_SWAPS):
        costs = 2 * (changes @ imbalance) + squared_changes
        if costs[best := costs.argmin()] >= 0:
            break
        change, in_stratum = changes[best].copy(), strata == strata[best]
        selected[strata[best]] = candidates[best]
        imbalance += change
        changes[in_stratum] -= change
        squared_changes[in_stratum] = (changes[in_stratum] ** 2).sum(axis=1)
    return selected
