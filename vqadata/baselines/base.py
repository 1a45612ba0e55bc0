"""The definition of a baseline."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

import polars as pl

from vqadata.baselines.context import BaselineContext, Fold

#: These values are stored in audit JSON. `blind` never sees the image. `trick` is blind and split-aware:
#: it exploits how the evaluation split was built. `picture` uses the image, and `ceiling` is an upper
#: bound that uses the row's own references.
BaselineKind = Literal["blind", "trick", "picture", "ceiling"]


class Requirement(NamedTuple):
    """A condition on the dataset, without which the audit skips a baseline."""

    #: Completes the message "NAME needs ...".
    description: str
    is_met: Callable[[BaselineContext], bool]
    #: False if the baseline can still be run by name.
    is_enforced: bool = True


@dataclass(frozen=True)
class Baseline:
    """A baseline for `vqadata baseline` and the audit. Register it in the group `vqadata.baselines`.

    Args:
        description: What it answers with, for reports.
        predict: Takes a context and a fold, and returns a Series with an answer for each row of
            `context.data` in the mask `fold.test`. It may read the answers of `fold.train` only.
            Folds run on several threads. It may return a DataFrame of `prediction` and `confidence`
            instead, so that `balance blind` filters its confident answers separately from its guesses.
        kind: `blind`, `trick` for a blind baseline that is split-aware, or `picture` if it uses the image.
        requirement: A condition on the dataset.
        is_fitted: False if it needs no training rows.
        is_constant: It ignores the question, so its score counts towards the floor.
        is_random: Its score is a random draw, so it never counts as the strongest.
        is_within_split: It is cross-validated within each evaluation split, and not fitted on train.
    """

    description: str
    predict: Callable[[BaselineContext, Fold], pl.Series | pl.DataFrame]
    _: KW_ONLY
    kind: BaselineKind = "blind"
    requirement: Requirement | None = None
    is_fitted: bool = True
    is_constant: bool = False
    is_random: bool = False
    is_within_split: bool = False

    @property
    def counts_as_blind(self) -> bool:
        """Whether it is a candidate for the strongest blind score."""
        return self.kind in ("blind", "trick") and not self.is_random
