"""The partition of each question type's answers into a test side and a train side."""

import numpy as np
import polars as pl

from vqadata.baselines.answer_index import GroupAnswerIndex
from vqadata.core.factorize import Mask
from vqadata.core.hashing import hash_text, uniform
from vqadata.steps.split._assignment import SplitPool
from vqadata.steps.split.changing_prior.quotas import Floats
from vqadata.text.normalise import normalised

_DRAW_COUNT = 8
_SAMPLE_ROW_COUNT = 40_000
_FREQUENT_FRACTION = 0.1
# An answer that leads by this margin would still lead in train, so in test it would reward the prior.
_DOMINANT_MARGIN = 0.12


class AnswerPartitioner:
    """Seeded partitions of the (question type, answer) cells.

    Annotators who answer 3 often answer 2 as well, so a split that separates those two still rewards
    the prior. Of several draws, each type keeps the one in which train's most frequent answer is rarest
    among test's references. Two-answer types keep their first draw, or test would always get one answer.
    """

    def __init__(self, pool: SplitPool, cells: GroupAnswerIndex, seed: int) -> None:
        self._cells, self._seed = cells, seed
        self._fractions = cells.compute_fractions(cells.count_rows())
        names = pl.lit(cells.groups.gather(cells.cell_to_group)), cells.answers.gather(cells.cell_to_answer)
        keys = pl.select(pl.concat_str(*names, separator="\x1f", ignore_nulls=True)).to_series()
        self._cell_hashes = hash_text(keys)
        self._is_movable = ~_is_dominant(cells, self._fractions)
        self._partitions: dict[float, Mask] = {}

        draws = uniform(pool.groups.keys, seed, "consulted")
        is_sampled = (draws * len(cells.row_to_cell) < _SAMPLE_ROW_COUNT)[pool.groups.row_to_group]
        references = pool.rows.where(pl.Series(is_sampled)).select("answers")
        references = references.with_columns(cell=cells.row_to_cell[is_sampled]).explode("answers")
        answers = normalised(references["answers"]).cast(pl.Enum(cells.answers), strict=False).to_physical()
        votes = references.select("cell", answer=answers).drop_nulls().group_by("cell", "answer").len()
        self._vote_cells, self._vote_answers, self._vote_counts = (column.to_numpy() for column in votes)

    def partition(self, fraction: float) -> Mask:
        """Mark the cells of the test side, which holds about `fraction` of each question type's rows."""
        if fraction not in self._partitions:
            cells = self._cells
            draws = np.array([self._draw_partition(fraction, index) for index in range(_DRAW_COUNT)])
            best_draws = np.argmin([self._compute_prior_reward(draw) for draw in draws], axis=0)
            best_draws[cells.sum_by_group(np.where(self._fractions > 0.05, 1, 0)) == 2] = 0
            self._partitions[fraction] = draws[best_draws[cells.cell_to_group], np.arange(len(cells))]
        return self._partitions[fraction]

    def _draw_partition(self, target_fraction: float, draw_index: int) -> Mask:
        groups, fractions = self._cells.cell_to_group, self._fractions
        draws = uniform(self._cell_hashes, self._seed, f"sides {draw_index}")
        capacity = [target_fraction] * len(self._cells.groups)
        test_side = np.zeros(len(fractions), np.bool_)
        # Frequent answers go first, so that rare ones can fill the remaining capacity.
        order = np.lexsort((draws, fractions < _FREQUENT_FRACTION))
        order = order[self._is_movable[order]]
        for cell, group, fraction in zip(
            order.tolist(), groups[order].tolist(), fractions[order].tolist(), strict=True
        ):
            if fraction < 1.7 * capacity[group]:
                test_side[cell] = True
                capacity[group] -= fraction
        # Where every answer is too frequent to fit, take the rarest.
        is_underfilled = np.array(capacity)[groups] > target_fraction / 2
        candidates = np.flatnonzero(is_underfilled & ~test_side & self._is_movable)
        for cell in candidates[np.lexsort((draws[candidates], fractions[candidates]))].tolist():
            if capacity[groups[cell]] > target_fraction / 2:
                test_side[cell] = True
                capacity[groups[cell]] -= fractions[cell]
        return test_side

    def _compute_prior_reward(self, test_side: Mask) -> Floats:
        """For each type, count the test side's votes for train's most frequent answer, per test row."""
        cells, type_count = self._cells, len(self._cells.groups)
        order = np.lexsort((-self._fractions * ~test_side, cells.cell_to_group))
        first_cells = order[np.searchsorted(cells.cell_to_group[order], np.arange(type_count))]
        vote_types = cells.cell_to_group[self._vote_cells]
        is_for_prior = self._vote_answers == cells.cell_to_answer[first_cells][vote_types]
        is_rewarded = test_side[self._vote_cells] & is_for_prior
        votes = np.bincount(vote_types[is_rewarded], self._vote_counts[is_rewarded], type_count)
        return np.asarray(votes / np.maximum(cells.sum_by_group(self._fractions * test_side), 1e-9))


def _is_dominant(cells: GroupAnswerIndex, fractions: Floats) -> Mask:
    table = pl.DataFrame({"group": cells.cell_to_group, "fraction": fractions})
    margin = pl.col("fraction") - pl.col("fraction").top_k(2).min().over("group")
    return table.select((pl.len().over("group") == 1) | (margin > _DOMINANT_MARGIN)).to_series().to_numpy()
