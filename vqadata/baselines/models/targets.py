"""Training targets: each row's reference answers as classes with soft scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.sparse import csr_array, vstack

from vqadata.baselines.models.arrays import lookup_indices
from vqadata.baselines.models.features import SparseMatrix
from vqadata.core.factorize import Codes, Mask, factorize
from vqadata.core.schema import MIN_VQA_REFERENCES
from vqadata.metrics.accuracy import compute_vqa_accuracy
from vqadata.metrics.references import References
from vqadata.text.normalise import normalised


@dataclass(frozen=True)
class SoftTargets:
    """Answers that are equal after normalisation form one class. `classes` is sorted."""

    references: References
    classes: pl.Series
    raw_to_class: Codes

    @classmethod
    def from_references(cls, references: References) -> SoftTargets:
        raw_to_class, classes = factorize(normalised(references.raw_answers))
        return cls(references, classes, raw_to_class)

    @cached_property
    def scores(self) -> SparseMatrix:
        """Rows by classes: each answer's VQA accuracy, or 1 on a row with too few references for that."""
        batches: list[SparseMatrix] = [csr_array(np.zeros((0, len(self.classes)), np.float32))]
        for rows, votes in self.iter_votes():
            vote_counts = np.repeat(self.references.vote_counts[rows], np.diff(votes.indptr))
            accuracy = compute_vqa_accuracy(votes.data.astype(np.int32), vote_counts)
            votes.data[:] = np.where(vote_counts >= MIN_VQA_REFERENCES, accuracy, 1)
            batches.append(votes.copy())
        return csr_array(vstack(batches, format="csr"))

    def iter_votes(self) -> Iterator[tuple[slice, SparseMatrix]]:
        """Yield slices of rows, each with its rows-by-classes matrix of reference counts."""
        raw_to_class = self.raw_to_class.astype(np.int32)
        for rows, codes in self.references.iter_batches():
            starts = self.references.starts[rows.start : rows.stop + 1]
            votes = csr_array(
                (np.ones(len(codes), np.float32), raw_to_class[codes], (starts - starts[0]).astype(np.int32)),
                shape=(len(starts) - 1, len(self.classes)),
            )
            votes.sum_duplicates()
            yield rows, votes

    def lookup_classes(self, answers: pl.Series) -> Codes:
        """Return the class of each of `answers`, or -1."""
        return lookup_indices(normalised(answers), self.classes)

    def get_raw_answers(self, rows: Mask) -> pl.Series:
        """Return each class's most frequent raw form in `rows`: the official evaluator may not normalise."""
        references = self.references
        counts = np.zeros(len(references.raw_answers), np.int64)
        for batch, codes in references.iter_batches():
            is_selected = np.repeat(rows[batch], references.sizes[batch])
            counts += np.bincount(codes[is_selected], minlength=len(counts))
        ranked = self._raw_order[np.argsort(-counts[self._raw_order], kind="stable")]
        best = np.full(len(self.classes), len(ranked))
        np.minimum.at(best, self.raw_to_class[ranked], np.arange(len(ranked)))
        return references.raw_answers.gather(ranked[best])

    @cached_property
    def _raw_order(self) -> Codes:
        return self.references.raw_answers.arg_sort().to_numpy().astype(np.intp)
