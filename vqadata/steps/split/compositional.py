import numpy as np
import polars as pl
from numpy.typing import NDArray
from Stemmer import Stemmer

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes, combine_codes, factorize
from vqadata.core.hashing import hash_text, uniform
from vqadata.errors import CheckError, InputError, format_count
from vqadata.images.units import units
from vqadata.steps._labelled_rows import LabelledRows
from vqadata.steps.split._assignment import (
    SPLIT_NAMES,
    TEST,
    TRAIN,
    SplitPool,
    compute_answer_type_mix,
    count_split_sizes,
    format_answer_type_mix,
    format_sizes,
)
from vqadata.steps.split._concepts import extract_content_words
from vqadata.steps.split._greedy import select_test_groups
from vqadata.steps.split._image_overlap import build_question_pool, count_shared_images, format_shared_images
from vqadata.steps.step import OpenFraction, step
from vqadata.text.inflect import to_singular
from vqadata.text.token_index import TokenIndex


class CompositionalResults(Results, frozen=True):
    sizes: dict[str, int]
    compositions: int
    shared_compositions: int
    #: The fraction of test's rows whose words and answer all occur in train.
    known_concepts: float
    #: Each answer type's fraction of the input and of test.
    answer_types: dict[str, tuple[float, float]]
    test_images: int
    shared_images: int

    def summary(self) -> list[str]:
        return [
            f"Split {self.compositions:,} compositions, {self.shared_compositions} of them shared: "
            f"{format_sizes(self.sizes)}.",
            f"{self.known_concepts:.1%} of test's rows use only words and answers that occur in train.",
            format_answer_type_mix(self.answer_types),
            format_shared_images(self.test_images, self.shared_images),
        ]


@step
def compositional(
    data: Dataset,
    *,
    test: OpenFraction = 0.33,
    part_groups: bool = False,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Re-split so that test has new combinations of known concepts, as C-VQA does, sharing images.

    A composition is the set of a question's stemmed content words, with its answer. None is in both
    train and test. Train gets the compositions that cover test's words and answers, and each answer
    type keeps its fraction. Rephrasings and rotations stay with their original.

    Args:
        test: Test's fraction of the rows.
        part_groups: Allow a patient, or other group, in both splits. The method cannot keep groups whole.
    """
    pool = build_question_pool(data, split, "compositional", part_groups)
    labelled = LabelledRows.from_dataset(pool.rows)
    row_to_composition, occurrences, hashes = _index_compositions(labelled)
    row_to_group = _merge_variant_compositions(pool, row_to_composition)
    if not row_to_group.any():
        raise InputError("Every row has the same content words and answer, so there is nothing to split.")

    composition_to_group = np.zeros(len(hashes), np.intp)
    composition_to_group[row_to_composition] = row_to_group
    compositions, concepts = occurrences["composition"].to_numpy(), occurrences["concept"].to_numpy()
    groups = composition_to_group[compositions]
    priorities = np.ones(row_to_group.max() + 1)
    np.minimum.at(priorities, composition_to_group, uniform(hashes, seed, "compositional"))
    # Train cannot cover a concept that only one composition has, so those go to test last.
    priorities[groups[np.bincount(concepts)[concepts] == 1]] += 1
    by_group = pl.DataFrame({"group": groups, "concept": concepts}).group_by("group").agg("concept")
    row_to_answer_type, answer_types = factorize(labelled.get_column("answer_type"))
    is_test_group = select_test_groups(
        by_group.sort("group")["concept"], row_to_group, row_to_answer_type, priorities, test
    )
    in_test = is_test_group[row_to_group]

    if shared_count := len(np.intersect1d(row_to_composition[in_test], row_to_composition[~in_test])):
        raise CheckError(f"{format_count(shared_count, 'composition')} would be in both train and test.")
    is_train_concept = np.bincount(concepts, ~is_test_group[groups]) > 0
    has_unseen_concept = np.bincount(compositions, ~is_train_concept[concepts]) > 0
    row_to_split = np.where(in_test, TEST, TRAIN)
    test_image_count, shared_image_count = count_shared_images(pool.rows, ~in_test, in_test)
    results = CompositionalResults(
        sizes=count_split_sizes(SPLIT_NAMES, row_to_split),
        compositions=len(hashes),
        shared_compositions=shared_count,
        known_concepts=float(1 - has_unseen_concept[row_to_composition[in_test]].mean()),
        answer_types=compute_answer_type_mix(row_to_answer_type, answer_types, in_test),
        test_images=test_image_count,
        shared_images=shared_image_count,
    )
    result = pool.apply_splits(SPLIT_NAMES, row_to_split)
    return result.with_metadata(groups=data.metadata.groups).reporting(results)


def _index_compositions(labelled: LabelledRows) -> tuple[Codes, pl.DataFrame, NDArray[np.uint64]]:
    """Return each row's composition, the `composition, concept` pairs, and each composition's hash."""
    tokens = TokenIndex.from_texts(labelled.get_column("question"))
    words, vocabulary = extract_content_words(tokens)
    stemmed = Stemmer("english").stemWords(map(to_singular, vocabulary))
    word_to_stem, stems = factorize(pl.Series(stemmed, dtype=pl.String))
    words = words.select("text", concept=word_to_stem[words["word"].to_numpy()]).unique()
    # A sum of hashes identifies a set of stems in any order.
    text_hashes = np.zeros(len(tokens.texts), np.uint64)
    np.add.at(text_hashes, words["text"].to_numpy(), hash_text(stems)[words["concept"].to_numpy()])
    row_to_stem_set = np.unique(text_hashes, return_inverse=True)[1][tokens.row_to_text]
    row_to_composition = combine_codes(row_to_stem_set, labelled.row_to_answer)

    example_rows = np.zeros(row_to_composition.max() + 1, np.intp)
    example_rows[row_to_composition] = np.arange(len(labelled))
    texts, answers = tokens.row_to_text[example_rows], labelled.row_to_answer[example_rows]
    answer_concepts = pl.DataFrame({"text": texts.astype(np.uint32), "concept": len(stems) + answers})
    answer_concepts = answer_concepts.with_row_index("composition")
    word_concepts = answer_concepts.drop("concept").join(words, on="text")
    hashes = text_hashes[texts] + hash_text("answer " + labelled.cells.answers)[answers]
    return row_to_composition, pl.concat([word_concepts, answer_concepts]).drop("text"), hashes


def _merge_variant_compositions(pool: SplitPool, row_to_composition: Codes) -> Codes:
    """Return each row's group, merging the compositions of a question and its variants."""
    if len(pool.groups) == len(row_to_composition):
        return row_to_composition
    rows = pool.rows.with_columns(
        composition=pl.Series(row_to_composition), variants=pl.Series(pool.groups.row_to_group)
    )
    rows = rows.with_metadata(groups=("composition", "variants"))
    return units(rows, by_image=False, by_pair=False).row_to_group
