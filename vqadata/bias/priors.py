"""The answer distribution of each split and question type, and its shift from the reference split."""

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.baselines.models.arrays import find_top_indices
from vqadata.bias.audit_context import AuditContext
from vqadata.bias.random_reference import RandomReference, count_random_cells, draw_random_splits
from vqadata.core.factorize import Codes

_TOP_ANSWERS = 8
_MAX_TYPES = 1_000


class AnswerPrior(msgspec.Struct, frozen=True):
    """The answers of one split, or of one question type in it. Fractions are between 0 and 1."""

    questions: int
    distinct_answers: int
    #: Row counts of the most frequent answers. For a type, also of those most frequent in another split.
    top_answers: dict[str, int]
    #: In bits. For a split, this and `majority_share` are means over its question types, weighted by size.
    entropy: float
    majority_share: float
    #: The fraction of references that match the row's answer; null if each row has only one.
    agreement: float | None
    #: The shift from the reference split, and its mean over several random splits of the same sizes.
    shift: float | None
    random_shift: float | None
    #: For a whole split, the lowest and highest shift among those random splits.
    random_shift_range: tuple[float, float] | None = None


class AnswerPriors(msgspec.Struct, frozen=True):
    reference: str
    splits: dict[str, AnswerPrior]
    answer_types: dict[str, dict[str, int]]
    question_types: int
    #: The largest question types, largest first, then each split that has the type.
    by_question_type: dict[str, dict[str, AnswerPrior]]


def measure_priors(context: AuditContext) -> AnswerPriors:
    """Measure the priors of a context of labelled rows."""
    index, splits = context.answer_index, context.data.splits
    bounds = np.searchsorted(index.cell_to_group, np.arange(len(index.groups) + 1))
    draws = draw_random_splits(context.units, splits.values(), context.seed) if len(splits) > 1 else []
    statistics = {split: _SplitStatistics(context, split, draws) for split in splits}
    by_type = {}
    for group in find_top_indices(index.sum_by_group(index.count_rows()), _MAX_TYPES).tolist():
        cells = slice(bounds[group], bounds[group + 1])
        present = {split: each for split, each in statistics.items() if each.questions[group]}
        top_cells = [find_top_indices(each.counts[cells], _TOP_ANSWERS) for each in present.values()]
        listed_cells = np.unique(np.concatenate(top_cells)) + cells.start
        names = context.answer_names.gather(index.cell_to_answer[listed_cells])
        by_type[index.groups[group]] = {
            split: each.summarise_type(group, _rank_answers(names, each.counts[listed_cells], len(names)))
            for split, each in present.items()
        }
    answer_types: dict[str, dict[str, int]] = {split: {} for split in splits}
    type_counts = context.data.questions.group_by("split", "answer_type").len().sort("answer_type").collect()
    for split, answer_type, row_count in type_counts.iter_rows():
        answer_types[split][answer_type] = row_count
    return AnswerPriors(
        reference=context.reference_split,
        splits={split: each.summarise_split(context.answer_names) for split, each in statistics.items()},
        answer_types=answer_types,
        question_types=len(index.groups),
        by_question_type=by_type,
    )


class _SplitStatistics:
    """One split's statistics, as arrays over the question types."""

    def __init__(self, context: AuditContext, split: str, random_draws: list[Codes]) -> None:
        self._index = index = context.answer_index
        rows = context.mask_split(split)
        self.counts = counts = index.count_rows(rows)
        self.questions = index.sum_by_group(counts)
        self._distinct = index.sum_by_group((counts > 0).astype(np.intp))
        self._entropy = index.compute_entropy(counts)
        self._majority = np.zeros(len(index.groups))
        np.maximum.at(self._majority, index.cell_to_group, index.compute_fractions(counts))

        matching_votes, total_votes = context.votes
        has_votes = rows & (total_votes > 1)
        self._rows_with_votes = index.sum_by_group(index.count_rows(has_votes))
        # Summed as integers for each reference count, so that row order cannot change a digit.
        self._agreement = np.zeros(len(index.groups))
        for vote_count in np.flatnonzero(np.bincount(total_votes[has_votes])):
            mask = has_votes & (total_votes == vote_count)
            votes = np.bincount(index.row_to_cell[mask], matching_votes[mask], len(index))
            self._agreement += index.sum_by_group(votes) / vote_count

        self._type_shifts: NDArray[np.float64] | None = None
        self._random_type_shifts: NDArray[np.float64] | None = None
        self._shift: float | None = None
        self._random: RandomReference | None = None
        if split == context.reference_split:
            return
        reference = index.count_rows(context.mask_split(context.reference_split))
        self._type_shifts = index.compute_group_shifts(reference, counts)
        self._shift = index.compute_shift(reference, counts)
        if pairs := count_random_cells(index, random_draws, 0, list(context.data.splits).index(split)):
            self._random_type_shifts = np.mean([index.compute_group_shifts(*pair) for pair in pairs], axis=0)
            self._random = RandomReference.from_values(index.compute_shift(*pair) for pair in pairs)

    def summarise_type(self, group: int, top_answers: dict[str, int]) -> AnswerPrior:
        shift, random_shift = (
            None if shifts is None else max(0.0, float(shifts[group]))
            for shifts in (self._type_shifts, self._random_type_shifts)
        )
        rows_with_votes = self._rows_with_votes[group]
        return AnswerPrior(
            questions=int(self.questions[group]),
            distinct_answers=int(self._distinct[group]),
            top_answers=top_answers,
            entropy=float(self._entropy[group]),
            majority_share=float(self._majority[group]),
            agreement=float(self._agreement[group] / rows_with_votes) if rows_with_votes else None,
            shift=shift,
            random_shift=random_shift,
        )

    def summarise_split(self, answer_names: pl.Series) -> AnswerPrior:
        answer_counts = np.bincount(self._index.cell_to_answer, self.counts).astype(np.intp)
        rows_with_votes = self._rows_with_votes.sum()
        return AnswerPrior(
            questions=int(self.questions.sum()),
            distinct_answers=int(np.count_nonzero(answer_counts)),
            top_answers=_rank_answers(answer_names, answer_counts, _TOP_ANSWERS),
            entropy=float(np.average(self._entropy, weights=self.questions)),
            majority_share=float(np.average(self._majority, weights=self.questions)),
            agreement=float(self._agreement.sum() / rows_with_votes) if rows_with_votes else None,
            shift=self._shift,
            random_shift=self._random.mean if self._random else None,
            random_shift_range=(self._random.low, self._random.high) if self._random else None,
        )


def _rank_answers(names: pl.Series, counts: Codes, limit: int) -> dict[str, int]:
    return {names[index]: int(counts[index]) for index in find_top_indices(counts, limit).tolist()}
