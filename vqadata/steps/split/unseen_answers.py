from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes, Mask, factorize
from vqadata.core.hashing import uniform
from vqadata.core.indexing import make_index_mask, scatter_values
from vqadata.errors import CheckError, InputError, format_count, format_examples
from vqadata.images.units import units
from vqadata.metrics.references import References
from vqadata.sources.files import list_source_files
from vqadata.steps._labelled_rows import LabelledRows
from vqadata.steps.split._assignment import TEST, TRAIN, assign_random_splits, count_split_sizes, format_sizes
from vqadata.steps.split._image_overlap import build_question_pool, count_shared_images, format_shared_images
from vqadata.steps.step import FractionBelowOne, step
from vqadata.text.normalise import normalised
from vqadata.text.question_types import infer_answer_types

SPLITS = ("train", "validation", "test", "test_validation")
COLUMN = "unseen"
# Noh et al. chose among 3,000 objects and 1,000 attributes, and kept for train those that 50,000 of
# 658,111 questions had.
MAX_CANDIDATES = 4000
MAX_CANDIDATE_FRACTION = 50_000 / 658_111


class UnseenAnswersResults(Results, frozen=True):
    sizes: dict[str, int]
    candidates: int
    held_out: list[str]
    held_out_in_train: int
    pure_test: int
    test_images: int
    shared_images: int

    def summary(self) -> list[str]:
        return [
            f"Held out {len(self.held_out):,} of {format_count(self.candidates, 'answer')}, with "
            f"{self.held_out_in_train} occurrences in train: {format_examples(self.held_out, 3)}",
            f"Sizes: {format_sizes(self.sizes)}.",
            f"Test has {format_count(self.pure_test, 'pure row')}, with no reference that occurs in train.",
            format_shared_images(self.test_images, self.shared_images),
        ]


@step
def unseen_answers(
    data: Dataset,
    *,
    share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.25,
    candidates: Path | None = None,
    validation: FractionBelowOne = 0.1,
    test_validation: FractionBelowOne = 0.2,
    part_groups: bool = False,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Hold some answers out of training entirely, after Noh et al. (2019), sharing images.

    A row with any held-out answer among its references goes to `test` or `test_validation`, and the
    others to `train` or `validation`. The slice column `unseen` is `pure` where train has none of a
    test row's references, and `mixed` otherwise. Rephrasings and rotations stay with their original.

    Args:
        share: The fraction of the candidate answers to hold out.
        candidates: A text file with one answer per line. By default the 4,000 most frequent answers,
            except yes, no, numbers, those that occur once, and those in the references of over 7.6% of rows.
        validation: Validation's fraction of the rows without a held-out answer.
        test_validation: test_validation's fraction of the rows with one, for model selection.
        part_groups: Allow a patient, or other group, in several splits. The method cannot keep groups whole.
    """
    pool = build_question_pool(data, split, "unseen-answers", part_groups)
    labelled = LabelledRows.from_dataset(pool.rows)
    reference_rows, reference_codes, answers = _index_references(pool.rows)
    if candidates:
        eligible = _read_candidates(candidates, answers)
    else:
        eligible = _select_default_candidates(labelled, reference_codes, answers)
    shuffled = eligible[np.argsort(uniform(answers.gather(eligible), seed, "unseen answers"), kind="stable")]
    held_out = np.sort(shuffled[: max(1, round(share * len(shuffled)))])
    row_to_group = pool.groups.row_to_group
    held_out_rows = reference_rows[make_index_mask(held_out, len(answers))[reference_codes]]
    has_held_out: Mask = make_index_mask(row_to_group[held_out_rows], len(pool.groups))[row_to_group]
    if has_held_out.all():
        raise InputError("Every row has a held-out answer, so train would be empty. Lower --share.")

    # Each validation split takes whole images from the split that precedes it in SPLITS.
    image_groups, row_to_split = units(pool.rows), np.zeros(len(labelled), np.intp)
    for main_split, mask, fraction in (
        (TRAIN, ~has_held_out, validation),
        (TEST, has_held_out, test_validation),
    ):
        groups = image_groups.select_rows(mask)
        fractions = [1 - fraction, fraction] if len(groups) > 1 else [1]
        row_to_split[mask] = main_split + assign_random_splits(groups, fractions, seed, "unseen answers")
    in_train, in_test = row_to_split == TRAIN, row_to_split == TEST
    train_counts = np.bincount(reference_codes[in_train[reference_rows]], minlength=len(answers))
    if leak_count := int(train_counts[held_out].sum()):
        raise CheckError(f"Train would have {format_count(leak_count, 'reference')} to held-out answers.")
    is_mixed = make_index_mask(reference_rows[train_counts[reference_codes] > 0], len(labelled))

    by_frequency = held_out[np.argsort(-np.bincount(reference_codes)[held_out], kind="stable")]
    test_image_count, shared_image_count = count_shared_images(pool.rows, in_train, in_test)
    results = UnseenAnswersResults(
        sizes=count_split_sizes(SPLITS, row_to_split),
        candidates=len(eligible),
        held_out=answers.gather(by_frequency).to_list(),
        held_out_in_train=leak_count,
        pure_test=int((in_test & ~is_mixed).sum()),
        test_images=test_image_count,
        shared_images=shared_image_count,
    )
    labels = pl.Series(COLUMN, [None, "pure", "mixed"]).gather(has_held_out * (1 + is_mixed))
    column = scatter_values(labels, np.flatnonzero(pool.is_member), len(data))
    result = pool.apply_splits(SPLITS, row_to_split).with_slices(column)
    return result.with_metadata(groups=data.metadata.groups).reporting(results)


def _index_references(rows: Dataset) -> tuple[Codes, Codes, pl.Series]:
    """Return the distinct (row, normalised reference) pairs as two arrays, and the references' vocabulary."""
    references = References.from_dataset(rows, pl.concat_list("answers", "answer"))
    raw_to_answer, answers = factorize(normalised(references.raw_answers))
    pairs = [
        np.unique(
            np.repeat(np.arange(batch.start, batch.stop), references.sizes[batch]) * len(answers)
            + raw_to_answer[codes]
        )
        for batch, codes in references.iter_batches()
    ]
    return *np.divmod(np.concatenate(pairs), len(answers)), answers


def _select_default_candidates(labelled: LabelledRows, reference_codes: Codes, answers: pl.Series) -> Codes:
    """Return the default of `--candidates`, as indices in `answers`."""
    labels = labelled.cells.answers
    label_to_answer: Codes = answers.search_sorted(labels).to_numpy().astype(np.intp)
    label_counts = np.bincount(labelled.row_to_answer[labelled.is_original], minlength=len(labels))
    reference_counts = np.bincount(reference_codes)[label_to_answer]
    is_eligible: Mask = (infer_answer_types(labels.reshape((-1, 1)).arr.to_list()) == "other").to_numpy()
    # Small or closed vocabularies have no rare answers, so a condition applies only if some answer meets it.
    for condition in (label_counts > 1, reference_counts < MAX_CANDIDATE_FRACTION * len(labelled)):
        if (is_eligible & condition).any():
            is_eligible = is_eligible & condition
    if not is_eligible.any():
        raise InputError("Every answer is yes, no or a number. To hold out some of those, pass --candidates.")
    order = np.argsort(-label_counts[is_eligible], kind="stable")
    return label_to_answer[is_eligible][order[:MAX_CANDIDATES]]


def _read_candidates(path: Path, answers: pl.Series) -> Codes:
    """Return the indices of the `answers` that are listed in `path`."""
    lines = [
        line for file in list_source_files(path) for line in file.read_text().splitlines() if line.strip()
    ]
    indices = answers.is_in(normalised(pl.Series(lines, dtype=pl.String)).implode()).arg_true()
    if not len(indices):
        raise InputError(
            f"No line of {path.name} is an answer in this dataset. It should have one answer per line, "
            f"and has {format_examples(lines, 3) or 'nothing'}."
        )
    return indices.to_numpy().astype(np.intp)
