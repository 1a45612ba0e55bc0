"""Every row's reference answers as integer codes, read once and compared many times."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset
from vqadata.text.string_encoder import StringCodes, StringEncoder
from vqadata.threads import map_in_threads

MAX_SHORT_ANSWER_LENGTH = 100
_BATCH_SIZE = 32_768
# Among this many rows with several references, annotators' votes agree at least once.
_MIN_ROWS_TO_DETECT_VOTES = 20
#: A reference in an answer key that has no option texts.
LETTER_REFERENCE = r"^\(?([A-J])\)?$"


@dataclass(frozen=True)
class References:
    """Row `i` has the answers `raw_answers[codes[starts[i]:starts[i + 1]]]`.

    The order of `raw_answers` is arbitrary, so it must not be used to break ties.
    """

    starts: NDArray[np.int64]
    codes: StringCodes
    raw_answers: pl.Series
    #: The encoder that issued `codes`. It also encodes predictions, which extends its vocabulary.
    encoder: StringEncoder

    @classmethod
    def from_dataset(cls, data: Dataset, answer_lists: str | pl.Expr = "answers") -> Self:
        encoder = StringEncoder()

        def encode_batch(batch: pl.DataFrame) -> tuple[NDArray[np.uint32], StringCodes]:
            lists = batch.to_series()
            if (answers := flatten_lists(lists)).has_nulls():
                lists, answers = lists.list.drop_nulls(), answers.drop_nulls()
            return lists.list.len().fill_null(0).to_numpy(), encoder(answers)

        batches = data.questions.select(answer_lists).collect_batches(chunk_size=_BATCH_SIZE)
        initial = np.zeros(1, np.uint32), np.zeros(0, np.int32)
        sizes, codes = zip(initial, *map_in_threads(encode_batch, batches), strict=True)
        starts = np.cumsum(np.concatenate(sizes), dtype=np.int64)
        return cls(starts, np.concatenate(codes), encoder.get_vocabulary(), encoder)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The number of references in each row."""
        return np.diff(self.starts)

    @cached_property
    def max_length(self) -> int:
        """The length of the longest reference, in bytes."""
        return int(self.raw_answers.str.len_bytes().to_numpy().max(initial=0))

    @cached_property
    def are_descriptions(self) -> bool:
        """Whether the references are typically too long to be short answers."""
        lengths = self.raw_answers.str.len_bytes().to_numpy()
        return bool(len(lengths) and np.median(lengths) > MAX_SHORT_ANSWER_LENGTH)

    @cached_property
    def vote_counts(self) -> NDArray[np.int64]:
        """`sizes` if the references are annotators' votes, or at most 1 if they list acceptable answers.

        They are treated as acceptable answers if many rows have several and no row repeats its first.
        """
        if np.count_nonzero(self.sizes > 1) < _MIN_ROWS_TO_DETECT_VOTES:
            return self.sizes
        for rows, codes in self.iter_batches():
            sizes = self.sizes[rows]
            first_codes = self.codes[np.repeat(self.starts[rows], sizes)]
            if np.count_nonzero(codes == first_codes) > np.count_nonzero(sizes):
                return self.sizes
        return self.sizes.clip(max=1)

    def count_matches(self, code_map: StringCodes, target_codes: StringCodes) -> StringCodes:
        """Count the references of each row `i` whose `code_map[code]` equals `target_codes[i]`."""
        counts = np.zeros(len(self), np.int32)
        for rows, codes in self.iter_batches():
            sizes = self.sizes[rows]
            is_match = code_map.take(codes) == np.repeat(target_codes[rows], sizes)
            starts = self.starts[rows] - self.starts[rows.start]
            counts[rows][sizes > 0] = np.add.reduceat(is_match, starts[sizes > 0], dtype=np.int32)
        return counts

    def get_first_codes(self, code_map: StringCodes) -> StringCodes:
        """Return `code_map[code]` of each row's first reference, or -1 for a row with none."""
        first_codes = np.full(len(self), -1, np.int32)
        first_codes[self.sizes > 0] = code_map[self.codes[self.starts[:-1][self.sizes > 0]]]
        return first_codes

    def score_best_match(
        self,
        predictions: pl.Series,
        compute_similarity: Callable[[pl.Series, pl.Series], NDArray[np.float64]],
    ) -> NDArray[np.float64]:
        """Return each row's highest `compute_similarity(predictions, references)`, for distinct pairs."""
        scores = np.zeros(len(self))
        for rows, codes in self.iter_batches():
            row_indices = np.repeat(np.arange(rows.start, rows.stop), self.sizes[rows])
            pairs = pl.DataFrame(
                {"row": row_indices, "prediction": predictions.gather(row_indices), "code": codes}
            )
            pairs = pairs.drop_nulls().group_by("prediction", "code").agg("row")
            similarities = compute_similarity(pairs["prediction"], self.raw_answers.gather(pairs["code"]))
            repeats = pairs["row"].list.len().to_numpy()
            np.maximum.at(scores, flatten_lists(pairs["row"]).to_numpy(), np.repeat(similarities, repeats))
        return scores

    def iter_batches(self) -> Iterator[tuple[slice, StringCodes]]:
        """Yield slices of rows with their codes, so that temporary arrays stay small."""
        for start in range(0, len(self), _BATCH_SIZE):
            stop = min(start + _BATCH_SIZE, len(self))
            yield slice(start, stop), self.codes[self.starts[start] : self.starts[stop]]


def flatten_lists(lists: pl.Series) -> pl.Series:
    """Return the items of all `lists`. An empty or null list adds no item."""
    return lists.explode(empty_as_null=False, keep_nulls=False)
