"""Matching rows into sets whose answers are plausible but incorrect for each other's questions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from vqadata.core.factorize import Codes, factorize, map_distinct
from vqadata.text.inflect import to_singular
from vqadata.text.normalise import normalised
from vqadata.text.tokens import tokenise

type FloatArray = NDArray[np.float64]

# VCR's weight for the dissimilarity between options.
_DISSIMILARITY_WEIGHT = 0.1
# Two answers are synonyms if annotators give one for this fraction of the other's questions.
_SYNONYM_FRACTION = 0.5
_MAX_ATTEMPTS = 8
_FREQUENCY_WEIGHT = 12.0
_MIN_RELEVANCE = 0.01
_CONFLICT_WEIGHT = -1e6
_STOP_WORDS = {"and", "on", "in", "of", "to", "at"}


@dataclass(frozen=True)
class DistractorMatcher:
    """Sparse statistics of `question, answer, answers, image_id` rows, from which sets are matched."""

    question: Codes
    answer: Codes
    #: Distinct questions by words, weighted by IDF; and for each answer, the sum of its questions.
    questions: csr_array
    profiles: csr_array
    #: Rows by answers: whether any annotator gave the answer to this question about this image.
    valid: csr_array
    #: Answers by answers: the fraction of the first's rows for which the second is valid.
    confusion: csr_array
    #: Answers by their words, in the singular.
    words: csr_array

    @classmethod
    def from_rows(cls, rows: pl.DataFrame) -> Self:
        answer, normalised_answers = factorize(normalised(rows["answer"]))
        question_key, _ = factorize(
            rows["image_id"].fill_null(rows["question_id"]) + "\n" + rows["question"].str.to_lowercase()
        )
        reference = pl.DataFrame(
            {"question_key": question_key, "reference": rows["answers"].list.concat(rows["answer"])}
        ).explode("reference")
        codes = (
            normalised(reference["reference"]).cast(pl.Enum(normalised_answers), strict=False).to_physical()
        )
        valid = _build_incidence_matrix(reference.with_columns(reference=codes), len(normalised_answers))[
            question_key
        ]
        answer_to_rows = _build_incidence_matrix(
            pl.DataFrame([pl.Series("a", answer), pl.Series("r", np.arange(len(rows)))]), len(rows)
        )
        confusion = (answer_to_rows @ valid).multiply(1 / answer_to_rows.sum(axis=1)[:, None]).tocsr()
        question, questions = _compute_tf_idf(rows["question"])
        profiles = _normalise_rows(valid.T @ questions[question])
        return cls(
            question, answer, questions, profiles, valid, confusion, _index_answer_words(normalised_answers)
        )

    def match_sets(self, rows: Codes, size: int) -> Codes:
        """Return an array of disjoint sets of `size` of `rows`. Rows that fit no set are omitted."""
        weights, conflicts = self._compute_weights(rows)
        matched_sets, unmatched = [np.empty((0, size), np.intp)], np.arange(len(rows))
        failures = np.zeros(len(rows))
        for _ in range(_MAX_ATTEMPTS):
            if len(unmatched) < size:
                break
            # The most frequent answers are matched first, while compatible sets remain.
            _, answer, repeats = np.unique(
                self.answer[rows[unmatched]], return_inverse=True, return_counts=True
            )
            frequency = repeats[answer] / len(unmatched)
            order = np.lexsort(
                (conflicts[unmatched][:, unmatched].sum(axis=1), -frequency, failures[unmatched])
            )
            starts, free = np.split(unmatched[order], [len(unmatched) // size])
            gains = _FREQUENCY_WEIGHT * frequency[order][len(starts) :]
            matched_sets.append(_complete_sets(starts, free, gains, weights, conflicts, size))
            failures[starts] += 1
            unmatched = np.setdiff1d(unmatched, matched_sets[-1])
        return rows[np.concatenate(matched_sets)]

    def _compute_weights(self, rows: Codes) -> tuple[FloatArray, NDArray[np.bool_]]:
        distinct, answer = np.unique(self.answer[rows], return_inverse=True)
        confusion = self.confusion[distinct][:, distinct].toarray()
        similarity = np.minimum(np.maximum(confusion, confusion.T), _SYNONYM_FRACTION)
        common_word_counts = (self.words[distinct] @ self.words[distinct].T).toarray()
        is_subset = common_word_counts == common_word_counts.diagonal()
        is_similar = (similarity == _SYNONYM_FRACTION) | is_subset
        conflicts = (is_similar[answer] | (self.valid[rows][:, distinct].toarray() > 0))[:, answer]
        relevance = (self.questions[self.question[rows]] @ self.profiles[distinct].T).toarray()
        weights = np.log(relevance + _MIN_RELEVANCE) + _DISSIMILARITY_WEIGHT * np.log1p(-similarity)[answer]
        weights = weights.round(3)[:, answer]
        return (weights + weights.T) / 2, conflicts | conflicts.T


def _complete_sets(
    starts: Codes,
    free: Codes,
    gains: FloatArray,
    weights: FloatArray,
    conflicts: NDArray[np.bool_],
    size: int,
) -> Codes:
    """Add one free row to each set in every round, by maximum-weight bipartite matching."""
    sets = starts[:, None]
    for _ in range(size - 1):
        has_conflict = np.logical_or.reduce(conflicts[sets], axis=1)[:, free]
        affinity = np.where(has_conflict, _CONFLICT_WEIGHT, weights[sets].mean(axis=1)[:, free] + gains)
        set_indices, free_indices = linear_sum_assignment(affinity, maximize=True)
        allowed = ~has_conflict[set_indices, free_indices]
        sets = np.column_stack([sets[set_indices[allowed]], free[free_indices[allowed]]])
        free, gains = np.delete(free, free_indices[allowed]), np.delete(gains, free_indices[allowed])
    return sets


def _build_incidence_matrix(pairs: pl.DataFrame, width: int) -> csr_array:
    """Return a matrix with 1 at each `(row, column)` of `pairs`. Every row must occur in `pairs`."""
    row, column = pairs.drop_nulls().unique().cast(pl.Int64).to_numpy().T
    return csr_array((np.ones(len(row), np.float64), (row, column)), shape=(row.max() + 1, width))


def _compute_tf_idf(questions: pl.Series) -> tuple[Codes, csr_array]:
    question, distinct = factorize(questions)
    tokens = distinct.to_frame().select(tokenise(pl.first()).list.concat(pl.lit(""))).with_row_index()
    tokens = tokens.explode(questions.name)
    word, vocabulary = factorize(tokens[questions.name])
    matrix = _build_incidence_matrix(tokens.with_columns(pl.Series(questions.name, word)), len(vocabulary))
    return question, _normalise_rows(matrix.multiply(np.log((1 + len(distinct)) / matrix.sum(axis=0))))


def _normalise_rows(matrix: csr_array) -> csr_array:
    return csr_array(matrix.multiply(1 / np.sqrt(matrix.multiply(matrix).sum(axis=1))[:, None]))


def _index_answer_words(normalised_answers: pl.Series) -> csr_array:
    def stem_words(words: pl.Series) -> pl.Series:
        return pl.Series([to_singular(word).replace("grey", "gray") for word in words], dtype=pl.String)

    tokens = normalised_answers.str.split(" ").to_frame("word").with_row_index().explode("word")
    tokens = tokens.filter(
        ~pl.col("word").is_in(_STOP_WORDS) | pl.col("word").is_in(_STOP_WORDS).all().over("index")
    )
    codes, distinct = factorize(map_distinct(tokens["word"], stem_words))
    return _build_incidence_matrix(tokens.with_columns(word=codes), len(distinct))
