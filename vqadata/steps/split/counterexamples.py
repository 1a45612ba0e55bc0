from typing import Annotated

import msgspec
import polars as pl

from vqadata.bias.audit_context import AuditContext
from vqadata.bias.shortcuts.mining import MIN_CONFIDENCE, mine_shortcuts
from vqadata.core.dataset import Dataset, Results
from vqadata.core.indexing import scatter_values
from vqadata.core.schema import IS_LABELLED
from vqadata.errors import InputError, format_count
from vqadata.steps._blind_score import BlindScore, score_subsets
from vqadata.steps.split._assignment import (
    DEFAULT_FRACTIONS,
    SPLIT_NAMES,
    SplitPool,
    assign_random_splits,
    format_sizes,
)
from vqadata.steps.step import Fraction, PositiveInt, step

COLUMN = "shortcut"


class CounterexampleResults(Results, frozen=True):
    rules: int
    min_support: int
    max_length: int
    #: For each evaluation split, the row count of each label.
    labels: dict[str, dict[str, int]]
    split_at_random: bool
    #: From all rows of the scored split to its counterexamples.
    blind_score: BlindScore

    def summary(self) -> list[str]:
        lines = [
            f"Mined {format_count(self.rules, 'rule')} from train, with up to {self.max_length} items and "
            f"a support of at least {format_count(self.min_support, 'row')}.",
            *(f"{split}: {format_sizes(counts)}." for split, counts in self.labels.items()),
            self.blind_score.format_summary(),
        ]
        if self.split_at_random:
            lines.insert(0, "There was one labelled split, so it was first split at random.")
        return lines


@step
def counterexamples(
    data: Dataset,
    *,
    min_support: PositiveInt | None = None,
    max_length: Annotated[int, msgspec.Meta(ge=2, le=8)] | None = None,
    min_confidence: Fraction = MIN_CONFIDENCE,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Label the evaluation rows on which train's shortcuts are wrong, as VQA-CE does.

    Rules from question words, and from objects if the image table has them, to answers are mined
    from train. The slice column `shortcut` labels each labelled row of the other splits `easy` if
    a matching rule predicts one of its references, `hard` if no rule matches, and otherwise
    `counterexample`. `score` breaks its results down by it. No row is moved or dropped, except that
    data with a single labelled split is first split at random.

    Args:
        min_support: The minimum number of training rows that follow a rule. By default 2.1 in 100,000,
            and at least 8.
        max_length: The maximum number of items in a rule, its answer included. By default 5, or fewer
            for long questions.
        min_confidence: The minimum fraction of a rule's matches that have its answer.
        split: Label this split only.
        seed: The seed of the random split, if one is needed.
    """
    if split_at_random := len(data.where(IS_LABELLED).splits) < 2 and split is None:
        pool = SplitPool.from_dataset(data)
        data = pool.apply_splits(SPLIT_NAMES, assign_random_splits(pool.groups, DEFAULT_FRACTIONS, seed))
    is_selected = IS_LABELLED & ((pl.col("split") == "train") | data.in_split(split))
    rows = data.where(is_selected)
    if "train" not in rows.splits or len(rows.splits) < 2:
        raise InputError(
            "Shortcuts are mined from a labelled split named train and matched in another, but the "
            f"selected labelled splits are {', '.join(rows.splits) or 'none'}. Run `split iid` first."
        )
    shortcuts, labels = mine_shortcuts(
        AuditContext(rows, seed=seed),
        min_support=min_support,
        max_length=max_length,
        min_confidence=min_confidence,
        list_rules=False,
    )
    subsets = {COLUMN: labels.eq_missing("counterexample").to_numpy()}
    results = CounterexampleResults(
        rules=shortcuts.rules,
        min_support=shortcuts.min_support,
        max_length=shortcuts.max_length,
        labels=shortcuts.labels,
        split_at_random=split_at_random,
        blind_score=score_subsets(rows, subsets, split, "on {split}, all rows -> counterexamples", seed)[
            COLUMN
        ],
    )
    column = scatter_values(labels.alias(COLUMN), data.select(is_selected).to_series().arg_true(), len(data))
    return data.with_slices(column).reporting(results)
