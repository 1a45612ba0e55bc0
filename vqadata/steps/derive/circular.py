from dataclasses import replace

import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.errors import InputError, format_count
from vqadata.steps._blind_score import BlindScore, compute_accuracy
from vqadata.steps._multiple_choice import (
    POSITION_BASELINE,
    format_order_dependent_lines,
    get_option_counts_and_gold,
    is_at_most_frequent_position,
    is_in_rotation,
    select_multiple_choice_rows,
)
from vqadata.steps._option_columns import OptionColumns
from vqadata.steps.step import step

# The output is quadratic in the option count, and replies name an option by a letter.
MAX_OPTIONS = 26


class CircularResults(Results, frozen=True):
    questions: int
    added: int
    order_matters: int
    blind_score: BlindScore

    def summary(self) -> list[str]:
        lines = [
            f"Added {format_count(self.added, 'rotation')} of {format_count(self.questions, 'question')}."
        ]
        lines += format_order_dependent_lines(self.order_matters)
        return [*lines, self.blind_score.format_summary()]


@step
def circular(data: Dataset, *, split: str | None = None) -> Dataset:
    """Add every rotation of each question's options, for circular evaluation as in MMBench.

    A question with N options gains N - 1 rows, with its id in `rotation_of` and ids that end in -r1, -r2
    and so on. `score` reports the percentage of questions that are correct in all N. A question is
    skipped if it already has rotations, has an option such as "both A and B", or has no gold option.
    """
    labelled = select_multiple_choice_rows(data, split)
    sizes, gold = get_option_counts_and_gold(labelled.rows)
    has_rotations = labelled.rows.select(is_in_rotation(data)).to_series().to_numpy()
    option_columns = OptionColumns.from_dataset(labelled.rows)
    is_fixed = labelled.is_selected & ~has_rotations & option_columns.is_fixed
    is_rotated = labelled.is_selected & ~has_rotations & ~is_fixed & (sizes > 1)
    if (max_size := sizes[is_rotated].max(initial=0)) > MAX_OPTIONS:
        name = labelled.get_column("question_id")[int((sizes * is_rotated).argmax())]
        raise InputError(
            f"Question {name!r} has {max_size:,} options, and the limit for rotation is {MAX_OPTIONS}."
        )

    hits, is_counted = is_at_most_frequent_position(labelled, sizes, gold), labelled.is_counted
    # One position cannot be gold in every rotation, so only the questions without any can still be guessed.
    score = BlindScore(
        POSITION_BASELINE,
        compute_accuracy(hits & ~has_rotations, is_counted),
        compute_accuracy(hits & ~has_rotations & ~is_rotated, is_counted),
    )
    results = CircularResults(
        questions=int(is_rotated.sum()),
        added=int((sizes[is_rotated] - 1).sum()),
        order_matters=int(is_fixed.sum()),
        blind_score=score,
    )
    if is_rotated.any():
        originals = labelled.rows.where(pl.Series(is_rotated)).questions.collect()
        rotations = pl.concat(_rotate_options(originals, option_columns, n) for n in range(1, max_size))
        data = data.concat(replace(data, questions=rotations.lazy()))
    return data.reporting(results)


def _rotate_options(originals: pl.DataFrame, option_columns: OptionColumns, offset: int) -> pl.DataFrame:
    size = pl.col("choices").list.len().cast(pl.Int32)
    rows = originals.filter(size > offset).drop("pair_ids", strict=False)
    permutations, new_gold = rows.select(
        permutation=pl.concat_list(pl.int_ranges(offset, size), pl.int_ranges(0, size.clip(0, offset))),
        gold=(pl.col("correct_choice") + size - offset) % size,
    )
    ids = pl.selectors.by_name("question_id", "original_question_id", "pair_id", require_all=False)
    return rows.with_columns(
        *option_columns.reorder(rows, permutations, new_gold), ids + f"-r{offset}", rotation_of="question_id"
    )
