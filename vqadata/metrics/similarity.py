"""Partial credit for similar answers: by edit distance (ANLS) or by WordNet similarity (WUPS)."""

import math
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from vqadata.metrics.accuracy import Scores
from vqadata.text.wordnet import load_wordnet

_ANLS_THRESHOLD = 0.5
_BELOW_THRESHOLD_WEIGHT = 0.1


def compute_anls(predictions: pl.Series, references: pl.Series) -> Scores:
    """Return 1 - edit distance / longer length, or 0 from a ratio of 0.5. Ignores case and spacing."""
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cpdist

    texts = (
        column.str.normalize("NFC")
        .str.replace_all(r"\s+", " ")
        .str.strip_chars()
        .str.to_lowercase()
        .to_list()
        for column in (predictions, references)
    )
    distance = cpdist(*texts, scorer=Levenshtein.normalized_distance, dtype=np.float64).ravel()
    return np.where(distance < _ANLS_THRESHOLD, 1 - distance, 0)


def compute_wups(predictions: pl.Series, references: pl.Series, threshold: float) -> Scores:
    """Return Malinowski and Fritz's WUPS for answers that are comma-separated sets of words."""

    def compute_coverage(words: list[str], other_words: list[str]) -> float:
        similarities = (max(_compute_word_similarity(word, other) for other in other_words) for word in words)
        return math.prod(
            value if value >= threshold else value * _BELOW_THRESHOLD_WEIGHT for value in similarities
        )

    load_wordnet()
    pairs = zip(map(_split_answer, predictions), map(_split_answer, references), strict=True)
    return np.array(
        [
            min(compute_coverage(predicted, gold), compute_coverage(gold, predicted))
            for predicted, gold in pairs
        ],
        np.float64,
    )


def _split_answer(answer: str) -> list[str]:
    return ["_".join(part.split()) for part in answer.lower().split(",") if part.strip()] or [""]


@cache
def _compute_word_similarity(first: str, second: str) -> float:
    if first == second:
        return 1.0
    return max(
        (_compute_wu_palmer(one, other) for one in _list_synsets(first) for other in _list_synsets(second)),
        default=0.0,
    )


@cache
def _list_synsets(word: str) -> list[str]:
    return [synset.name() for synset in load_wordnet().synsets(word, "n")]


def _compute_wu_palmer(first: str, second: str) -> float:
    """Return NLTK's `wup_similarity` for two noun synsets, using cached ancestors."""
    common_ancestors = _get_ancestor_distances(first).keys() & _get_ancestor_distances(second).keys()
    lowest = min(common_ancestors, key=lambda name: (-_load_synset(name).min_depth(), name != first, name))
    depth = 2 * (int(_load_synset(lowest).max_depth()) + 1)
    return depth / (depth + _compute_path_length(first, lowest) + _compute_path_length(second, lowest))


def _compute_path_length(synset: str, ancestor: str) -> int:
    distances = _get_ancestor_distances(synset)
    return min(distances[name] + distance for name, distance in _get_ancestor_distances(ancestor).items())


@cache
def _get_ancestor_distances(name: str) -> dict[str, int]:
    """Map the synset `name` and each of its hypernyms to the shortest path length from `name`."""
    farthest_first = sorted(_load_synset(name).hypernym_distances(), key=lambda pair: -pair[1])
    return {synset.name(): distance for synset, distance in farthest_first}


@cache
def _load_synset(name: str) -> Any:
    return load_wordnet().synset(name)
