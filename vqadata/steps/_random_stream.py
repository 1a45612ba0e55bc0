"""A seeded random stream, for generators that make one choice at a time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import numpy as np

from vqadata.core.hashing import uniform

_BATCH_SIZE = 4096


class RandomStream:
    """Random choices that depend only on `seed`, `purpose` and the number of previous draws."""

    def __init__(self, seed: int, purpose: str) -> None:
        self.draw_uniform = _generate_uniform(seed, purpose).__next__

    def draw_index(self, limit: int) -> int:
        """Return an integer in `range(limit)`."""
        return int(self.draw_uniform() * limit)

    def choose[Item](self, items: Sequence[Item]) -> Item:
        return items[int(self.draw_uniform() * len(items))]

    def shuffle[Item](self, items: Sequence[Item]) -> list[Item]:
        """Return a shuffled copy of `items`."""
        return sorted(items, key=lambda _: self.draw_uniform())

    def choose_weighted[Item](self, weights: Mapping[Item, float]) -> Item:
        """Return a key of `weights`, with probability proportional to its value."""
        remaining = self.draw_uniform() * sum(weights.values())
        for item, weight in weights.items():
            if (remaining := remaining - weight) < 0:
                return item
        return item


def _generate_uniform(seed: int, purpose: str) -> Iterator[float]:
    for batch_index in count():
        yield from uniform(np.arange(_BATCH_SIZE, dtype=np.uint64), seed, f"{purpose} {batch_index}").tolist()
