"""The prefix tree of the questions' first words."""

import msgspec
import numpy as np

from vqadata.core.factorize import Codes
from vqadata.text.token_index import TokenIndex

_MAX_DEPTH = 4
_MIN_FRACTION = 0.0015


class QuestionPrefix(msgspec.Struct, frozen=True):
    """The last word of a prefix, the number of questions with that prefix, and its frequent extensions."""

    word: str
    questions: int
    following: list[QuestionPrefix]


def build_prefix_tree(tokens: TokenIndex) -> QuestionPrefix:
    """Return the root, which counts every row that has a question."""
    weights, lengths = tokens.count_texts(), np.diff(tokens.starts)
    total = int(weights[lengths > 0].sum())

    def build_children(texts: Codes, depth: int) -> list[QuestionPrefix]:
        if depth == _MAX_DEPTH:
            return []
        texts = texts[lengths[texts] > depth]
        token_ids = tokens.token_ids[tokens.starts[texts] + depth]
        counts = np.bincount(token_ids, weights=weights[texts])
        frequent = np.flatnonzero(counts >= max(1, _MIN_FRACTION * total))
        return [
            QuestionPrefix(
                tokens.vocabulary[token],
                int(counts[token]),
                build_children(texts[token_ids == token], depth + 1),
            )
            for token in frequent[np.argsort(-counts[frequent], kind="stable")].tolist()
        ]

    return QuestionPrefix("", total, build_children(np.arange(len(lengths)), 0))
