"""Sampling the images of a pool by class: uniformly for probes, then by class weight."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.factorize import Codes, Mask
from vqadata.core.hashing import hash_text, uniform
from vqadata.steps._random_stream import RandomStream

type FloatArray = NDArray[np.float64]

NO_CLASS = -1


@dataclass(frozen=True)
class ClassSampler:
    """`members[i]` has the pool indices of the class `names[i]`. No result depends on the pool's order."""

    names: pl.Series
    members: list[NDArray[np.uint32]]
    image_keys: NDArray[np.uint64]
    seed: int

    @classmethod
    def from_pool(cls, pool: pl.DataFrame, seed: int) -> ClassSampler:
        memberships = (
            pool.lazy().select(name=pl.col("classes").list.unique()).with_row_index().explode("name")
        )
        grouped = (
            memberships.drop_nulls().group_by("name").agg("index").sort("name").collect(engine="streaming")
        )
        members = [image_indices.to_numpy() for image_indices in grouped["index"]]
        return cls(grouped["name"], members, hash_text(pool["image_id"]), seed)

    def sample_probes(self, is_readable: Mask, probe_count: int) -> tuple[list[Codes], FloatArray]:
        """Return up to `probe_count` random images per class, and each image's inclusion probability."""
        probes, miss_probability = [], np.ones(len(is_readable))
        for class_index in range(len(self.names)):
            candidates, draws = self._draw_member_keys(class_index, is_readable, "probe")
            selected = (
                np.argpartition(draws, probe_count)[:probe_count] if len(draws) > probe_count else slice(None)
            )
            probes.append(candidates[selected])
            miss_probability[candidates] *= 1 - len(probes[-1]) / max(1, len(candidates))
        return probes, 1 - miss_probability

    def iter_draws(self, weights: FloatArray, is_eligible: Mask, purpose: str) -> Iterator[tuple[int, int]]:
        """Yield `(image_index, class_index)` without replacement: a class by weight, then an image.

        If the class is exhausted, the draw is repeated among the classes of at least its weight, or else
        goes to the highest remaining weight. Renormalising over all classes would favour the many small
        ones with little text. Once all weighted classes are exhausted, the remaining images follow in
        random order, with `NO_CLASS`.
        """
        random_stream, is_undrawn = RandomStream(self.seed, purpose), is_eligible.copy()
        rank_to_class = np.argsort(-weights, kind="stable")
        active_weights = weights[rank_to_class]
        last_tied_rank = (-active_weights).searchsorted(-active_weights, "right") - 1
        initial_cumulative = cumulative = np.cumsum(active_weights)
        queues: dict[int, Iterator[int]] = {}
        while cumulative[-1]:
            rank = initial_rank = initial_cumulative.searchsorted(
                random_stream.draw_uniform() * initial_cumulative[-1], "right"
            )
            while cumulative[-1]:
                if not active_weights[rank]:
                    rank = cumulative.searchsorted(
                        random_stream.draw_uniform() * cumulative[last_tied_rank[initial_rank]], "right"
                    )
                if (class_index := int(rank_to_class[rank])) not in queues:
                    candidates, sort_keys = self._draw_member_keys(class_index, is_eligible, purpose)
                    queues[class_index] = (
                        int(index) for index in candidates[np.argsort(sort_keys)] if is_undrawn[index]
                    )
                if (image_index := next(queues[class_index], None)) is not None:
                    is_undrawn[image_index] = False
                    yield image_index, class_index
                    break
                active_weights[rank] = 0
                cumulative = np.cumsum(active_weights)
        undrawn_indices = np.flatnonzero(is_undrawn)
        for image_index in undrawn_indices[
            np.argsort(uniform(self.image_keys[undrawn_indices], self.seed, purpose))
        ]:
            yield int(image_index), NO_CLASS

    def _draw_member_keys(
        self, class_index: int, is_eligible: Mask, purpose: str
    ) -> tuple[Codes, FloatArray]:
        """Return the eligible images of a class, and a uniform random sort key for each."""
        candidates = self.members[class_index][is_eligible[self.members[class_index]]].astype(np.intp)
        return candidates, uniform(
            self.image_keys[candidates], self.seed, f"{purpose} {self.names[class_index]}"
        )
