import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes, Mask, combine_codes
from vqadata.core.hashing import hash_text, uniform
from vqadata.errors import format_count
from vqadata.steps._multiple_choice import (
    format_order_dependent_lines,
    get_option_counts_and_gold,
    is_in_rotation,
    select_multiple_choice_rows,
)
from vqadata.steps._option_columns import OptionColumns
from vqadata.steps.step import step

_MAX_POSITIONS_SHOWN = 8


class ChoicesResults(Results, frozen=True):
    shuffled: int
    order_matters: int
    rotations: int
    #: For each option count, how often each position is gold.
    before: dict[str, list[int]]
    after: dict[str, list[int]]

    def summary(self) -> list[str]:
        lines = [f"Shuffled the options of {format_count(self.shuffled, 'question')}."]
        lines += format_order_dependent_lines(self.order_matters)
        if self.rotations:
            lines.append(f"Skipped {format_count(self.rotations, 'question')} in rotation sets.")
        for option_count, counts_before in self.before.items():
            if len(counts_before) <= _MAX_POSITIONS_SHOWN:
                change = " -> ".join(
                    " / ".join(f"{count:,}" for count in counts)
                    for counts in (counts_before, self.after[option_count])
                )
                lines.append(f"Gold positions among {format_count(len(counts_before), 'option')}: {change}.")
        return lines


@step
def choices(data: Dataset, *, split: str | None = None, seed: int = 0) -> Dataset:
    """Shuffle the options so that every position is gold equally often. No row is dropped.

    Positions are balanced within each split and option count, and approximately within each question
    type. A question is skipped if an option refers to the others, as "both A and B" and "none of the
    above" do, if its options are labels such as A to E, or if its text names them by letter. The other
    questions compensate as far as possible. A source's own prompts and gold letters are updated.
    """
    labelled = select_multiple_choice_rows(data, split)
    is_selected = labelled.is_selected
    option_counts, gold = get_option_counts_and_gold(labelled.rows)
    is_rotated = labelled.rows.select(is_in_rotation(data)).to_series().to_numpy()
    option_columns = OptionColumns.from_dataset(labelled.rows)
    is_fixed = option_columns.is_fixed & ~is_rotated
    is_movable = is_selected & ~is_fixed & ~is_rotated
    id_hashes = hash_text(labelled.get_column("question_id"))

    new_gold = gold.copy()
    strata = combine_codes(labelled.split_codes, option_counts)
    order = np.lexsort((uniform(id_hashes, seed, "gold position"), labelled.cells.row_to_cell, strata))
    for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        fixed_rows: Codes = rows[~is_movable[rows]]
        fixed_counts = np.bincount(gold[fixed_rows], minlength=int(option_counts[rows[0]]))
        movable_rows = rows[is_movable[rows]]
        new_gold[movable_rows] = _assign_gold_positions(fixed_counts, len(movable_rows), seed)

    permutations = _draw_permutations(option_counts, gold, new_gold, is_movable, id_hashes, seed)
    rows_before = labelled.rows.select(option_columns.input_columns)
    columns = option_columns.reorder(rows_before, permutations, pl.Series(new_gold))
    results = ChoicesResults(
        shuffled=int(is_movable.sum()),
        order_matters=int(is_fixed[is_selected].sum()),
        rotations=int(is_rotated[is_selected].sum()),
        before=_count_gold_positions(option_counts[is_selected], gold[is_selected]),
        after=_count_gold_positions(option_counts[is_selected], new_gold[is_selected]),
    )
    return data.with_columns(*map(labelled.merge_column, columns)).reporting(results)


def _assign_gold_positions(fixed_counts: Codes, row_count: int, seed: int) -> Codes:
    """Return `row_count` positions that even out `fixed_counts`, interleaved so that any run is balanced."""
    positions = np.argsort(uniform(np.arange(len(fixed_counts), dtype=np.uint64), seed, "positions"))
    histogram = np.bincount(fixed_counts, minlength=fixed_counts.max() + row_count)
    level = int(np.searchsorted(np.cumsum(np.cumsum(histogram)), row_count))
    quotas = np.maximum(level - fixed_counts, 0)[positions]
    quotas[np.flatnonzero(fixed_counts[positions] <= level)[: row_count - quotas.sum()]] += 1
    sort_keys = np.concatenate([(np.arange(quota) + 0.5) / max(quota, 1) for quota in quotas])
    gold: Codes = np.repeat(positions, quotas)[np.argsort(sort_keys, kind="stable")]
    return gold


def _draw_permutations(
    option_counts: Codes,
    gold: Codes,
    new_gold: Codes,
    is_movable: Mask,
    id_hashes: NDArray[np.uint64],
    seed: int,
) -> pl.Series:
    """Return each row's old positions in their new order: `gold` at `new_gold`, the others at random."""
    option_to_row = np.repeat(np.arange(len(option_counts)), option_counts)
    offsets = np.cumsum(option_counts) - option_counts
    positions = np.arange(len(option_to_row)) - offsets[option_to_row]
    draws = uniform(id_hashes[option_to_row] + positions.astype(np.uint64), seed, "option order")
    order = positions[np.lexsort((np.where(is_movable[option_to_row], draws, positions), option_to_row))]
    current, target = np.flatnonzero(order == gold[option_to_row]), offsets + new_gold
    order[current], order[target] = order[target], order[current]
    options = pl.DataFrame({"row": option_to_row, "position": order})
    return options.group_by("row", maintain_order=True).agg("position")["position"]


def _count_gold_positions(option_counts: Codes, gold: Codes) -> dict[str, list[int]]:
    return {
        str(count): np.bincount(gold[option_counts == count], minlength=count).tolist()
        for count in np.unique(option_counts)
    }
