"""Texts as sparse binary rows of word and word-pair features."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vqadata.core.factorize import Codes
from vqadata.core.hashing import hash_text
from vqadata.text.token_index import TokenIndex

type FeatureKeys = NDArray[np.uint64]
type SparseMatrix = csr_array[np.float32]

# The kinds of feature, stored in the lowest two bits of a key.
WORD, PAIR, AFTER_FIRST_WORD, AFTER_FIRST_PAIR = range(4)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_BATCH_SIZE = 16_384


@dataclass(frozen=True)
class TextFeatures:
    """One row of `matrix` for each distinct text, and one column for each key of `vocabulary`.

    The features are words, adjacent pairs, and each word combined with the text's prefix, so that
    "banana" can mean one thing after "what color" and another after "how many". Rows and columns
    are sorted, so sums over them do not depend on the order of the data.
    """

    row_to_text: Codes
    texts: pl.Series
    vocabulary: FeatureKeys
    matrix: SparseMatrix

    @classmethod
    def from_texts(cls, texts: pl.Series, vocabulary: FeatureKeys | None = None) -> TextFeatures:
        index = TokenIndex.from_texts(texts)
        text_count, token_hashes = len(index.texts), hash_text(index.vocabulary)
        bounds = (index.starts[n : n + _BATCH_SIZE + 1] for n in range(0, max(1, text_count), _BATCH_SIZE))
        batches = [_hash_features(token_hashes[index.token_ids[b[0] : b[-1]]], np.diff(b)) for b in bounds]
        keys = pl.concat([pl.Series(keys) for keys, _ in batches])
        known = keys.unique().sort() if vocabulary is None else pl.Series(vocabulary)
        # Unknown features go to an extra column, which is then removed.
        indices = np.arange(len(known), dtype=np.int32)
        columns = keys.replace_strict(known, indices, default=len(known), return_dtype=pl.Int32)
        starts = np.cumsum(np.concatenate([[0], *(sizes for _, sizes in batches)]))
        matrix = csr_array(
            (np.ones(len(keys), np.float32), columns.to_numpy(writable=True), starts.astype(np.int32)),
            shape=(text_count, len(known) + 1),
        )
        matrix.sum_duplicates()
        matrix.data[:] = 1
        matrix.resize((text_count, len(known)))
        return cls(index.row_to_text, index.texts, known.to_numpy(), matrix)

    @property
    def kinds(self) -> Codes:
        return (self.vocabulary & np.uint64(3)).astype(np.intp)


def _hash_features(token_hashes: FeatureKeys, token_counts: Codes) -> tuple[FeatureKeys, Codes]:
    """Return the concatenated feature keys of consecutive texts, and the number that each text has."""
    sizes = token_counts + 2  # each text is wrapped in a start and an end marker
    start = np.repeat(np.cumsum(sizes) - sizes, sizes)
    position = np.arange(len(start)) - start
    is_word = (position > 0) & (position < np.repeat(sizes - 1, sizes))
    word = hash_text(pl.Series(["^", "$"]))[np.minimum(position, 1)]
    word[is_word] = token_hashes
    previous, first = np.roll(word, 1) * _MULTIPLIER, word[start + 1] * _MULTIPLIER
    first_pair = (first + word.take(start + 2, mode="clip")) * _MULTIPLIER
    keys = np.stack([word, previous + word, first + word, first_pair + word], axis=1)
    keys = keys << np.uint64(2) | np.arange(4, dtype=np.uint64)
    is_present = np.stack([is_word, position > 0, is_word & (position > 1), is_word & (position > 2)], axis=1)
    token_to_text = np.repeat(np.arange(len(sizes)), sizes)
    return keys[is_present], np.bincount(token_to_text, is_present.sum(axis=1), len(sizes)).astype(np.intp)
