from vqadata.core.dataset import Dataset, Results
from vqadata.errors import format_count
from vqadata.steps.split._assignment import (
    SPLIT_NAMES,
    SplitPool,
    assign_random_splits,
    count_split_sizes,
    format_sizes,
    resolve_fractions,
)
from vqadata.steps.step import Fraction, step


class IidResults(Results, frozen=True):
    sizes: dict[str, int]
    #: The number of split groups.
    units: int
    broken_pairs: int

    def summary(self) -> list[str]:
        lines = [f"Assigned {format_count(self.units, 'group')} at random: {format_sizes(self.sizes)}."]
        if self.broken_pairs:
            lines.append(f"Separated {format_count(self.broken_pairs, 'complementary pair')}.")
        return lines


@step
def iid(
    data: Dataset,
    *,
    train: Fraction | None = None,
    validation: Fraction | None = None,
    test: Fraction | None = None,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Split at random, with no leakage between splits.

    No image, duplicate image, rephrasing or group is in two splits. The default fractions are those
    of `split changing-prior`, so that the two can be compared. Unlabelled rows stay out of the new
    splits, unless no row has a label.

    Args:
        train: Train's fraction of the rows. By default, the remainder.
        validation: Validation's fraction of the rows: 0.07 by default, 0 for none.
        test: Test's fraction of the rows: 0.33 by default, 0 for none.
    """
    fractions = resolve_fractions(train, validation, test)
    pool = SplitPool.from_dataset(data, split, allow_unlabelled=True)
    row_to_split = assign_random_splits(pool.groups, fractions, seed)
    results = IidResults(
        sizes=count_split_sizes(SPLIT_NAMES, row_to_split),
        units=len(pool.groups),
        broken_pairs=pool.count_broken_pairs(row_to_split),
    )
    return pool.apply_splits(SPLIT_NAMES, row_to_split).reporting(results)
