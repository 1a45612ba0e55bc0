import numpy as np
import polars as pl

from vqadata.baselines.answer_index import GroupAnswerIndex
from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes, Mask, factorize
from vqadata.core.hashing import uniform
from vqadata.errors import InputError
from vqadata.steps.split._assignment import (
    SPLIT_NAMES,
    TEST,
    TRAIN,
    assign_random_splits,
    compute_answer_type_mix,
    count_split_sizes,
    format_answer_type_mix,
    format_sizes,
    resolve_fractions,
)
from vqadata.steps.split._coverage import ItemOccurrences
from vqadata.steps.split._greedy import select_test_groups
from vqadata.steps.split._image_overlap import build_question_pool, count_shared_images, format_shared_images
from vqadata.steps.step import OpenFraction, step
from vqadata.text.tokens import tokenise

TOP_ANSWER_COUNT = 1000


class VqaCpResults(Results, frozen=True):
    sizes: dict[str, int]
    shift: float
    random_shift: float
    #: Each answer type's fraction of the input and of test.
    answer_types: dict[str, tuple[float, float]]
    concept_coverage: float
    distinct_concept_coverage: float
    answer_coverage: float
    top_answer_coverage: float
    test_images: int
    shared_images: int

    def summary(self) -> list[str]:
        return [
            f"Split by question type and answer: {format_sizes(self.sizes)}.",
            f"Shift {self.shift:.3f}; a random split has {self.random_shift:.3f}.",
            format_answer_type_mix(self.answer_types),
            f"Concept coverage {self.concept_coverage:.2%} by occurrence, "
            f"{self.distinct_concept_coverage:.2%} of distinct concepts (paper: v1 98.04%, v2 99.01%).",
            f"Answer coverage {self.answer_coverage:.2%}; by train's top {TOP_ANSWER_COUNT:,} answers "
            f"{self.top_answer_coverage:.2%} (paper: v1 95.07%, v2 95.72%).",
            format_shared_images(self.test_images, self.shared_images),
        ]


@step
def vqa_cp(
    data: Dataset,
    *,
    test: OpenFraction = 0.33,
    part_groups: bool = False,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Re-split into train and test as VQA-CP does, sharing images between them.

    Rows with the same question type and answer go to the same split (Agrawal et al. 2018). After each
    such group goes to test, train gets the group that covers most of the test words that it lacks. A
    quota for each answer type preserves their mix. Rephrasings and rotations follow their original.
    The paper's order and tie-breaking were not published, so this is not the released split.

    Args:
        test: Test's fraction of the rows.
        part_groups: Allow a patient, or other group, in both splits. The method cannot keep groups whole.
    """
    fractions = resolve_fractions(None, 0, test)
    pool = build_question_pool(data, split, "vqa-cp", part_groups)
    index = GroupAnswerIndex.from_dataset(pool.rows)
    if len(index) < 2:
        raise InputError("Every row has the same question type and answer, so there is nothing to split.")
    labels = index.groups.gather(index.cell_to_group), index.answers.gather(index.cell_to_answer)
    cells = pl.select(name=pl.concat_str(*labels, separator=" ", ignore_nulls=True))
    cells = cells.with_columns(concepts=tokenise(pl.col("name")))
    row_to_answer_type, answer_types = factorize(pool.rows.select("answer_type").to_series())
    row_to_cell = index.row_to_cell[pool.row_to_original]
    priorities = uniform(cells["name"], seed, "vqa-cp")
    is_test_cell = select_test_groups(cells["concepts"], row_to_cell, row_to_answer_type, priorities, test)
    in_test = is_test_cell[row_to_cell]
    row_to_split = np.where(in_test, TEST, TRAIN)

    in_random_test = assign_random_splits(pool.groups, fractions, seed) == TEST
    train_counts, test_counts = index.count_rows(~in_test), index.count_rows(in_test)
    concepts = ItemOccurrences.from_texts(cells["name"])
    is_train_concept = concepts.count_items(train_counts > 0) > 0
    is_test_concept = concepts.count_items(test_counts > 0) > 0
    answers = ItemOccurrences.from_codes(index.cell_to_answer[index.row_to_cell])
    train_answer_counts, test_answer_counts = answers.count_items(~in_test), answers.count_items(in_test)
    top_count = min(TOP_ANSWER_COUNT, np.count_nonzero(train_answer_counts))
    top_answers = np.argsort(-train_answer_counts, kind="stable")[:top_count]
    test_image_count, shared_image_count = count_shared_images(pool.rows, ~in_test, in_test)
    results = VqaCpResults(
        sizes=count_split_sizes(SPLIT_NAMES, row_to_split),
        shift=index.compute_shift(train_counts, test_counts),
        random_shift=index.compute_shift(index.count_rows(~in_random_test), index.count_rows(in_random_test)),
        answer_types=compute_answer_type_mix(row_to_answer_type, answer_types, in_test),
        concept_coverage=_compute_coverage(test_counts[concepts.row], is_train_concept[concepts.item]),
        distinct_concept_coverage=_compute_coverage(is_test_concept, is_train_concept),
        answer_coverage=answers.compute_coverage(~in_test, in_test),
        top_answer_coverage=_compute_coverage(test_answer_counts, top_answers),
        test_images=test_image_count,
        shared_images=shared_image_count,
    )
    result = pool.apply_splits(SPLIT_NAMES, row_to_split)
    return result.with_metadata(groups=data.metadata.groups).reporting(results)


def _compute_coverage(counts: Codes | Mask, covered: Codes | Mask) -> float:
    """Return the fraction of the sum of `counts` that `covered` selects, or 1 if the sum is 0."""
    return float(counts[covered].sum() / counts.sum()) if counts.any() else 1.0
