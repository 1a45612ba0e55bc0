"""A model that estimates, from a question's words alone, the score that each answer would earn.

Three parts estimate the same quantity, and the highest estimate wins. Ridge regression covers the
most frequent answers. Each rarer answer gets a weighted mean, over the question's features, of its mean
score given that feature. Two more ridge targets stand for the words on either side of "or".
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from vqadata.baselines.models.arrays import find_row_maxima, find_top_indices, gather_entries
from vqadata.baselines.models.features import FeatureKeys, SparseMatrix, TextFeatures
from vqadata.baselines.models.ridge import Float32Array, fit_ridge
from vqadata.baselines.models.targets import SoftTargets
from vqadata.core.factorize import Codes, Mask
from vqadata.text.normalise import normalised

_RIDGE_CLASSES = 30
_RIDGE_FEATURES = 30_000
_RIDGE_STEPS = 8
_PENALTY_BY_KIND = np.array([40, 110, 110, 60], np.float32)
# Pseudo-occurrences with score 0 that are added to each feature.
_SMOOTHING = 4
# Compensates for uninformative features, which dilute the mean.
_RARE_BOOST = 1.7
_MIN_MEAN_SCORE = 0.015
_ALTERNATIVES = r"([\w-]+),? or (?:(?:an?|the) )?([\w-]+)"
_BATCH_SIZE = 16_384


@dataclass(frozen=True)
class EncodedQuestions:
    """The distinct questions of a column, as model input."""

    features: TextFeatures
    #: The normalised words before and after "or", or nulls.
    alternatives: tuple[pl.Series, ...]

    @classmethod
    def from_texts(cls, questions: pl.Series, vocabulary: FeatureKeys | None = None) -> EncodedQuestions:
        features = TextFeatures.from_texts(questions, vocabulary)
        words = features.texts.str.to_lowercase().str.extract_groups(_ALTERNATIVES).struct.unnest()
        return cls(features, tuple(map(normalised, words)))


@dataclass(frozen=True)
class QuestionModel:
    """A fitted question-only model."""

    targets: SoftTargets
    raw_answers: pl.Series
    vocabulary: FeatureKeys
    #: The classes and features that ridge regression covers, and its weights.
    ridge_classes: Codes
    ridge_features: Codes
    weights: Float32Array
    #: Features by classes, for the other classes, and each feature's weight in the mean.
    rare_scores: SparseMatrix
    feature_weights: Float32Array
    #: Each rare class's mean score over all questions, followed by 0 for an unknown answer.
    class_means: Float32Array

    @classmethod
    def fit(cls, questions: EncodedQuestions, targets: SoftTargets, rows: Mask) -> QuestionModel:
        features = questions.features
        texts, counts, scores = _aggregate_by_question(features.row_to_text, targets.scores, rows)
        matrix = features.matrix[texts]
        feature_counts = matrix.T @ counts
        totals: Float32Array = scores.sum(axis=0)
        ridge_classes = find_top_indices(totals, _RIDGE_CLASSES)
        ridge_features = np.sort(find_top_indices(feature_counts, _RIDGE_FEATURES))
        alternative_classes = [
            targets.lookup_classes(words.gather(texts)) for words in questions.alternatives
        ]
        alternative_scores = (
            gather_entries(scores, np.arange(len(texts)), classes) for classes in alternative_classes
        )
        sums = np.column_stack([scores[:, ridge_classes].toarray(), *alternative_scores])
        penalty = _PENALTY_BY_KIND[features.kinds[ridge_features]]
        weights = fit_ridge(matrix[:, ridge_features], counts, sums, penalty, _RIDGE_STEPS)

        totals[ridge_classes] = 0
        scores.data[totals[scores.indices] < 0.5] = 0  # ignore answers with a single vote in total
        scores.eliminate_zeros()
        rare_scores, feature_weights = _compute_mean_scores(matrix, scores, feature_counts)
        class_means = np.append(totals / counts.sum(), np.float32(0)).astype(np.float32)
        raw_answers = targets.get_raw_answers(rows)
        return cls(
            targets,
            raw_answers,
            features.vocabulary,
            ridge_classes,
            ridge_features,
            weights,
            rare_scores,
            feature_weights,
            class_means,
        )

    def predict(self, questions: pl.Series | list[str]) -> pl.Series:
        """Return an answer for each of `questions`."""
        encoded = EncodedQuestions.from_texts(pl.Series(questions, dtype=pl.String), self.vocabulary)
        return self.predict_encoded(encoded, encoded.features.row_to_text)["prediction"]

    def estimate_scores(
        self, questions: pl.Series | list[str], answers: pl.Series | list[str]
    ) -> Float32Array:
        """Return the expected score, roughly 0 to 1, of each of `answers` on its question."""
        encoded = EncodedQuestions.from_texts(pl.Series(questions, dtype=pl.String), self.vocabulary)
        return self.estimate_encoded(
            encoded, encoded.features.row_to_text, pl.Series(answers, dtype=pl.String)
        )

    def predict_encoded(self, questions: EncodedQuestions, text_indices: Codes) -> pl.DataFrame:
        """Return `prediction, confidence` for the distinct questions at `text_indices`."""
        texts, inverse = np.unique(text_indices, return_inverse=True)
        batches = []
        for start in range(0, max(1, len(texts)), _BATCH_SIZE):
            batch = texts[start : start + _BATCH_SIZE]
            linear, alternative_scores, rare_scores = self._estimate_components(questions, batch)
            rare_class, rare_value = find_row_maxima(rare_scores)
            values = np.column_stack([linear.max(axis=1), rare_value, alternative_scores])
            answers = pl.concat(
                [
                    self.raw_answers.gather(self.ridge_classes[linear.argmax(axis=1)]),
                    self.raw_answers.gather(rare_class),
                    *(words.gather(batch) for words in questions.alternatives),
                ]
            )
            predictions = answers.gather(values.argmax(axis=1) * len(batch) + np.arange(len(batch)))
            confidence = values.max(axis=1).clip(0, 1).astype(np.float64)
            batches.append(pl.DataFrame({"prediction": predictions, "confidence": confidence}))
        return pl.concat(batches)[inverse]

    def estimate_encoded(
        self, questions: EncodedQuestions, text_indices: Codes, answers: pl.Series
    ) -> Float32Array:
        """Return the expected score of each of `answers` on the distinct question at `text_indices`."""
        classes, normalised_answers = self.targets.lookup_classes(answers), normalised(answers)
        class_to_column = np.full(len(self.targets.classes) + 1, -1)
        class_to_column[self.ridge_classes] = np.arange(len(self.ridge_classes))
        estimates = np.zeros(len(text_indices), np.float32)
        for start in range(0, len(text_indices), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            texts, inverse = np.unique(text_indices[batch], return_inverse=True)
            linear, alternative_scores, rare_scores = self._estimate_components(questions, texts)
            columns = class_to_column[classes[batch]]
            rare_estimates = np.maximum(
                gather_entries(rare_scores, inverse, classes[batch]), self.class_means[classes[batch]]
            )
            values = np.where(columns >= 0, linear[inverse, columns], rare_estimates)
            for words, value in zip(questions.alternatives, alternative_scores.T, strict=True):
                is_alternative = (
                    (words.gather(text_indices[batch]) == normalised_answers[batch])
                    .fill_null(False)
                    .to_numpy()
                )
                values = np.where(is_alternative, np.maximum(values, value[inverse]), values)
            estimates[batch] = values
        return estimates

    def _estimate_components(
        self, questions: EncodedQuestions, texts: Codes
    ) -> tuple[Float32Array, Float32Array, SparseMatrix]:
        """Return the estimates for the ridge classes, the two alternatives, and the rare classes."""
        matrix = questions.features.matrix[texts]
        linear = matrix[:, self.ridge_features] @ self.weights
        has_alternatives = questions.alternatives[0].gather(texts).is_not_null().to_numpy()
        rare_scores = csr_array(matrix @ self.rare_scores)
        rare_scores.data *= np.repeat(
            _RARE_BOOST / np.maximum(matrix @ self.feature_weights, 1e-9), np.diff(rare_scores.indptr)
        )
        return linear[:, :-2], np.where(has_alternatives[:, None], linear[:, -2:], -np.inf), rare_scores


def _aggregate_by_question(
    row_to_text: Codes, target_scores: SparseMatrix, rows: Mask
) -> tuple[Codes, Float32Array, SparseMatrix]:
    """Return the distinct questions of `rows`, their counts, and their summed target scores."""
    texts, inverse, counts = np.unique(row_to_text[rows], return_inverse=True, return_counts=True)
    coordinates = (inverse.astype(np.int32), np.flatnonzero(rows).astype(np.int32))
    # Double precision makes the sums exact, so that row order cannot affect them.
    sums = csr_array((np.ones(len(inverse)), coordinates), shape=(len(texts), len(rows))) @ target_scores
    sums.sort_indices()
    return texts, counts.astype(np.float32), sums.tocsr().astype(np.float32)


def _compute_mean_scores(
    matrix: SparseMatrix, scores: SparseMatrix, feature_counts: Float32Array
) -> tuple[SparseMatrix, Float32Array]:
    """Return each class's mean score given each feature, weighted by the row's norm, and those norms."""
    means = matrix.T.tocsr() @ scores
    means.data /= np.repeat(feature_counts + _SMOOTHING, np.diff(means.indptr))
    squares = csr_array((means.data**2, means.indices, means.indptr), shape=means.shape)
    feature_weights = np.sqrt(squares @ np.ones(means.shape[1], np.float32))
    means.data[means.data < _MIN_MEAN_SCORE] = 0
    means.eliminate_zeros()
    means.data *= np.repeat(feature_weights, np.diff(means.indptr))
    return means, feature_weights
