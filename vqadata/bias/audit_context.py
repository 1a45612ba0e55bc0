"""The dataset under audit, with the values that several analyses share."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.baselines.context import BaselineContext
from vqadata.baselines.models.arrays import lookup_indices
from vqadata.core.factorize import Codes
from vqadata.text.normalise import normalised
from vqadata.text.token_index import TokenIndex


class AuditContext(BaselineContext):
    """A `BaselineContext` with question tokens, vote counts and the selection of example rows."""

    @property
    def reference_split(self) -> str:
        """The split that the others are compared with: train, or else the first."""
        return next(iter(self.data.splits))

    @property
    def other_splits(self) -> list[str]:
        return list(self.data.splits)[1:]

    @cached_property
    def answer_names(self) -> pl.Series:
        """`answer_index.answers` for display: `none` and `x-ray`, not `0` and `x ray`."""
        return self.get_raw_answers(self.labelled).str.strip_chars().str.to_lowercase()

    @cached_property
    def token_index(self) -> TokenIndex:
        return TokenIndex.from_texts(self.data.select("question").to_series())

    @cached_property
    def raw_to_answer(self) -> NDArray[np.int32]:
        """For each raw reference answer, its index in `answer_index.answers`, or -1."""
        answers = normalised(self.scorer.references.raw_answers)
        return lookup_indices(answers, self.answer_index.answers).astype(np.int32)

    @cached_property
    def votes(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """For each row, the references that match its answer, and its total votes. A caption has no votes."""
        references = self.scorer.references
        has_question = self.data.select(pl.col("question").is_not_null()).to_series().to_numpy()
        matching = references.count_matches(self.raw_to_answer, self.row_to_answer.astype(np.int32))
        return matching, references.vote_counts.astype(np.int32) * has_question

    def select_example_rows(self, rows: Codes, count: int = 4) -> list[int]:
        """Return up to `count` of `rows`, from different split groups if possible, whatever the row order."""
        if not len(rows):
            return []
        groups = self.units.row_to_group[rows]
        rows = rows[groups <= np.unique(groups)[:count][-1]]
        candidates = pl.DataFrame(
            {"row": rows, "group": self.units.row_to_group[rows], "id": self.question_ids.gather(rows)}
        )
        rank_in_group = pl.col("id").rank("ordinal").over("group")
        return candidates.sort(rank_in_group, "group")["row"].head(count).to_list()

    def select_example_ids(self, rows: Codes, count: int = 4) -> list[str]:
        return [self.question_ids[row] for row in self.select_example_rows(rows, count)]
