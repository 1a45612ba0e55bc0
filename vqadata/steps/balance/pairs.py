from dataclasses import replace

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.errors import InputError, format_count
from vqadata.steps._labelled_rows import LabelledRows
from vqadata.steps.balance._downsampling import format_kept_rows
from vqadata.steps.step import step

# Indexed by status. A row that is in several pairs gets the lowest of their statuses.
_DROP_REASONS = (
    None,
    "both questions of its pair have the same answer",
    "its pair has more than two questions",
    "its partner is in another split",
    "its partner is missing or unlabelled",
    "it is in no pair",
)
_COMPLETE, _SAME_ANSWER, _OVERSIZED, _CROSS_SPLIT, _INCOMPLETE, _UNPAIRED = range(len(_DROP_REASONS))


class PairsResults(Results, frozen=True):
    pairs: int
    rows: int
    kept: int
    #: The row count for each drop reason.
    dropped: dict[str, int]

    def summary(self) -> list[str]:
        return [
            f"Kept {format_count(self.pairs, 'complete pair')}: {format_kept_rows(self.kept, self.rows)}.",
            *(f"Dropped {row_count:,}: {reason}." for reason, row_count in self.dropped.items()),
        ]


@step
def pairs(data: Dataset, *, keep_agreeing: bool = False, split: str | None = None) -> Dataset:
    """Keep only complete complementary pairs: two questions of one split, with different answers.

    Rephrasings, rotations and counterfactuals follow their original. Other unlabelled rows are unchanged.

    Args:
        keep_agreeing: Also keep the pairs whose two answers are the same.
    """
    labelled = LabelledRows.from_dataset(data, split)
    if "pair_id" not in data.columns:
        raise InputError("There are no pairs. Pass VQA v2's pair files too, or run `vqadata derive pairs`.")
    members = _classify_pairs(labelled, keep_agreeing)
    member_rows, member_statuses = members["row"].to_numpy(), members["status"].to_numpy().astype(np.intp)
    statuses = np.full(len(labelled), _UNPAIRED)
    np.minimum.at(statuses, member_rows, member_statuses)
    statuses = np.where(labelled.is_selected, statuses[labelled.row_to_original], _COMPLETE)

    counts = np.bincount(statuses[labelled.is_selected], minlength=len(_DROP_REASONS)).tolist()
    dropped = {reason: count for reason, count in zip(_DROP_REASONS, counts, strict=True) if reason and count}
    if not counts[_COMPLETE]:
        causes = "; ".join(f"{reason} ({count:,})" for reason, count in dropped.items())
        raise InputError(f"No pair is complete, so every row would be dropped: {causes}.")
    pair_count = int(((member_statuses == _COMPLETE) & labelled.is_selected[member_rows]).sum()) // 2
    results = PairsResults(pairs=pair_count, rows=sum(counts), kept=counts[_COMPLETE], dropped=dropped)
    if "pair_ids" in data.columns:  # for a row in several pairs, `pair_id` must name a complete one
        complete = members.filter(status=_COMPLETE).group_by("row").agg(pl.col("pair").min())
        pair_ids = labelled.get_column("pair_id").scatter(complete["row"], complete["pair"])
        data = data.with_columns(labelled.merge_column(pair_ids))
    return (
        replace(labelled, data=data).drop_rows(pl.Series(_DROP_REASONS).gather(statuses)).reporting(results)
    )


def _classify_pairs(labelled: LabelledRows, keep_agreeing: bool) -> pl.DataFrame:
    """Return `pair, row, status` for each original row of each pair."""
    has_pair_lists = "pair_ids" in labelled.rows.columns
    pair = pl.concat_list("pair_id", "pair_ids").list.unique() if has_pair_lists else pl.col("pair_id")
    members = (
        labelled.rows.select(pair=pair)
        .with_columns(split=labelled.split_codes, answer=labelled.row_to_answer)
        .with_row_index("row")
        .filter(labelled.is_original)
    )
    members = (members.explode("pair") if has_pair_lists else members).drop_nulls("pair")
    differs = {name: pl.col(name).min() != pl.col(name).max() for name in ("split", "answer")}
    return members.group_by("pair").agg(
        "row",
        status=pl.when(pl.len() == 1).then(_INCOMPLETE)
        .when(pl.len() > 2).then(_OVERSIZED)
        .when(differs["split"]).then(_CROSS_SPLIT)
        .when(differs["answer"] | keep_agreeing).then(_COMPLETE)
        .otherwise(_SAME_ANSWER),
    ).explode("row", empty_as_null=False)  # fmt: skip
