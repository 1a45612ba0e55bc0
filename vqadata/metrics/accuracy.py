"""Metrics that count matching references: the conventions of VQA accuracy, and exact match."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.metrics.references import References
from vqadata.text.normalise import (
    STABLE_LETTERS,
    normalise_affected,
    normalise_answer,
    normalise_evalai,
    normalise_official,
    normalised,
    trim_answer,
)
from vqadata.text.string_encoder import StringCodes

type Scores = NDArray[np.float64]
type Normaliser = Callable[[str], str]


def compute_vqa_accuracy(match_counts: NDArray[np.integer], reference_counts: NDArray[np.integer]) -> Scores:
    """Return min(1, matches / 3), averaged over the ways of leaving one reference out."""
    without_match = match_counts * np.minimum(match_counts - 1, 3)
    without_mismatch = (reference_counts - match_counts) * np.minimum(match_counts, 3)
    return np.asarray((without_match + without_mismatch) / (3 * np.maximum(reference_counts, 1)), np.float64)


def _compare_long_answers(predictions: pl.Series, references: pl.Series) -> Scores:
    """Return 1 for each pair that is equal after normalisation, which most pairs do not need."""
    indices = np.arange(len(predictions))
    for letter in STABLE_LETTERS:
        sides = predictions.gather(indices), references.gather(indices)
        first, second = (texts.str.count_matches(f"[{letter}{letter.upper()}]") for texts in sides)
        # A combining mark may merge with the letter.
        has_mark = sides[0].str.contains(r"\p{M}") | sides[1].str.contains(r"\p{M}")
        indices = indices[((first == second) | has_mark).to_numpy()]
    scores = np.zeros(len(predictions))
    scores[indices] = normalised(predictions.gather(indices)) == normalised(references.gather(indices))
    return scores


class ReferenceMatcher:
    """Scores one prediction per row against that row's references. A null prediction scores 0."""

    def __init__(self, references: References) -> None:
        self._references = references
        self._code_maps: dict[Normaliser, StringCodes] = {}

    def score_official(self, predictions: pl.Series) -> Scores:
        """Score as the official evaluator, which does not normalise a row whose references are identical."""
        references, prediction_codes = self._references, self._references.encoder(predictions)
        trimmed = self._get_code_map(trim_answer)
        verbatim_counts = references.sizes * (
            trimmed[prediction_codes] == references.get_first_codes(trimmed)
        )
        normalised_counts = self._count_code_matches(prediction_codes, normalise_official)
        match_counts = np.where(self._is_unanimous, verbatim_counts, normalised_counts)
        return compute_vqa_accuracy(match_counts, references.sizes)

    def score_evalai(self, predictions: pl.Series) -> Scores:
        return compute_vqa_accuracy(
            self._count_matches(predictions, normalise_evalai), self._references.sizes
        )

    def score_vizwiz(self, predictions: pl.Series) -> Scores:
        """Score as VizWiz's evaluator, which normalises the prediction and never the references."""
        match_counts = self._count_verbatim_matches(normalised(predictions, normalise_official))
        return compute_vqa_accuracy(match_counts, self._references.sizes)

    def score_a_okvqa(self, predictions: pl.Series) -> Scores:
        return np.minimum(self._count_verbatim_matches(predictions) / 3, 1)

    def score_normalised_votes(self, predictions: pl.Series) -> Scores:
        """Return VQA accuracy with both sides always normalised."""
        match_counts = self._count_matches(predictions, normalise_official)
        return compute_vqa_accuracy(match_counts, self._references.sizes)

    def score_plain(self, predictions: pl.Series) -> Scores:
        return np.minimum(self._count_matches(predictions, normalise_answer) / 3, 1)

    def score_exact(self, predictions: pl.Series) -> Scores:
        if self._references.are_descriptions:
            return self._references.score_best_match(predictions, _compare_long_answers)
        return (self._count_matches(predictions, normalise_answer) > 0).astype(np.float64)

    def score_verbatim(self, predictions: pl.Series) -> Scores:
        return (self._count_verbatim_matches(predictions) > 0).astype(np.float64)

    def _count_verbatim_matches(self, predictions: pl.Series) -> StringCodes:
        return self._count_matches(predictions, trim_answer)

    def _count_matches(self, predictions: pl.Series, normalise: Normaliser) -> StringCodes:
        """Count each row's references that equal its prediction after `normalise` is applied to both."""
        return self._count_code_matches(self._references.encoder(predictions), normalise)

    def _count_code_matches(self, prediction_codes: StringCodes, normalise: Normaliser) -> StringCodes:
        code_map = self._get_code_map(normalise)
        return self._references.count_matches(code_map, code_map[prediction_codes])

    @cached_property
    def _is_unanimous(self) -> NDArray[np.bool_]:
        references, trimmed = self._references, self._get_code_map(trim_answer)
        return np.equal(
            references.count_matches(trimmed, references.get_first_codes(trimmed)), references.sizes
        )

    def _get_code_map(self, normalise: Normaliser) -> StringCodes:
        """Map each issued code to the code of its normalised text. A last entry maps null (-1) to -1."""
        encoder = self._references.encoder
        cached, vocabulary = (
            self._code_maps.get(normalise, np.array([-1], np.int32))[:-1],
            encoder.get_vocabulary(),
        )
        code_map = np.concatenate([cached, np.arange(len(cached), len(vocabulary)), [-1]], dtype=np.int32)
        indices, normalised_texts = normalise_affected(vocabulary[len(cached) :], normalise)
        code_map[len(cached) + indices.to_numpy()] = encoder(normalised_texts)
        self._code_maps[normalise] = code_map
        return code_map
