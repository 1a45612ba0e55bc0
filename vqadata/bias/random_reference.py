"""Random splits of the same sizes as a real one, as a reference for its shift and coverage."""

import math
from collections.abc import Iterable

import msgspec
import numpy as np

from vqadata.baselines.answer_index import GroupAnswerIndex
from vqadata.core.factorize import Codes
from vqadata.images.units import SplitGroups

DRAW_COUNT = 5


class RandomReference(msgspec.Struct, frozen=True):
    """The mean and the range of one measure over several random splits."""

    mean: float
    low: float
    high: float

    @classmethod
    def from_values(cls, values: Iterable[float]) -> RandomReference:
        ordered = sorted(map(float, values))
        return cls(math.fsum(ordered) / len(ordered), ordered[0], ordered[-1])


def draw_random_splits(groups: SplitGroups, split_sizes: Iterable[float], seed: int) -> list[Codes]:
    """Return `DRAW_COUNT` random assignments of whole groups, each as a split index for every row.

    `split_sizes` are row counts or fractions. The draws are independent of each other and of every
    splitter's, whatever the seed.
    """
    cuts = np.cumsum(list(split_sizes))
    draws = []
    for draw in range(DRAW_COUNT):
        order = groups.shuffle_groups(seed, f"random reference {draw}")
        midpoints = np.cumsum(groups.sizes[order]) - groups.sizes[order] / 2
        group_to_split = np.empty(len(groups), np.intp)
        group_to_split[order] = np.searchsorted(cuts / cuts[-1] * len(groups.row_to_group), midpoints)
        draws.append(group_to_split[groups.row_to_group])
    return draws


def count_random_cells(
    index: GroupAnswerIndex, draws: Iterable[Codes], first: int, second: int
) -> list[tuple[Codes, Codes]]:
    """Return the cell counts of the splits `first` and `second`, for each draw in which both have rows."""
    counts = ((index.count_rows(draw == first), index.count_rows(draw == second)) for draw in draws)
    return [pair for pair in counts if pair[0].any() and pair[1].any()]


def measure_random_shift(
    index: GroupAnswerIndex, draws: Iterable[Codes], first: int = 0, second: int = 1
) -> RandomReference | None:
    """Return the shift from split `first` to `second` over `draws`, or None if one is always empty."""
    shifts = [index.compute_shift(*pair) for pair in count_random_cells(index, draws, first, second)]
    return RandomReference.from_values(shifts) if shifts else None
