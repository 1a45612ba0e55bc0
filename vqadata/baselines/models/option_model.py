"""A linear model of how much more likely than chance each option is to be the gold one."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack, vstack
from scipy.sparse.linalg import LinearOperator, cg

from vqadata.baselines.models.features import PAIR, SparseMatrix, TextFeatures
from vqadata.core.factorize import Codes, Mask
from vqadata.metrics.choice import OptionTable
from vqadata.text.tokens import tokenise

type Floats = NDArray[np.float64]
type FloatMatrix = csr_array[np.float64]

_MAX_STEPS = 30
_MAX_RANK = 8
_RANK_SCALE = 0.15
# Words, capitals, punctuation, final punctuation and stray spaces: distractors often have another author.
_RANKED_PATTERNS = (r"\S+", r"\p{Lu}", r"\p{P}", r"\p{P}$", r"\s\s|\s$")
# The bins of a count's difference from its mean over the row's options.
_DEVIATION_EDGES = np.sort(np.outer([-1, 1], [0.1, 0.6, 1.2, 2.2, 4.2, 8.2, 16.2]).ravel())
_MAX_NGRAM_LENGTH = 4
_HASH_BITS = 18
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_BATCH_SIZE = 8192
# Only this many characters at each end of an option give n-grams.
_MAX_END_LENGTH = 100


@dataclass(frozen=True)
class OptionFeatures:
    """Each option's features: those of its text, stored once per distinct text, and its ranks."""

    options: OptionTable
    option_to_text: Codes
    #: Distinct texts by words, word pairs and character n-grams.
    texts: FloatMatrix
    #: Options by position, and by rank in length, number, word overlap and `_RANKED_PATTERNS`.
    ranks: FloatMatrix

    @classmethod
    def from_options(cls, options: OptionTable) -> OptionFeatures:
        features = TextFeatures.from_texts(options.text)
        words = features.matrix[:, np.flatnonzero(features.kinds <= PAIR)]
        blocks = [_weight_tf_idf(block) for block in (words, _hash_character_ngrams(features.texts))]
        return cls(
            options, features.row_to_text, csr_array(hstack(blocks, format="csr")), _encode_ranks(options)
        )

    def fit_and_score(self, train: Mask, penalty: float) -> Floats:
        """Fit ridge regression on the rows `train`, and return an estimated probability for every option.

        Scores are centred within each row, so the model learns from what its options do not share.
        """
        options, text_feature_count = self.options, self.texts.shape[1]
        chance = 1 / options.sizes[options.row]
        is_training = (train & (options.gold >= 0))[options.row]

        def compute_scores(weights: Floats) -> Floats:
            text_scores = self.texts @ weights[:text_feature_count]
            scores = text_scores[self.option_to_text] + self.ranks @ weights[text_feature_count:]
            return np.asarray(scores - chance * np.bincount(options.row, scores)[options.row])

        def sum_by_feature(centred: Floats) -> Floats:
            values = centred * is_training
            text_sums = np.bincount(self.option_to_text, values, self.texts.shape[0])
            return np.concatenate([self.texts.T @ text_sums, self.ranks.T @ values])

        def multiply_normal_matrix(weights: Floats) -> Floats:
            return sum_by_feature(compute_scores(weights)) + penalty * weights

        targets = sum_by_feature((options.position == options.gold[options.row]) - chance)
        operator = LinearOperator(
            (len(targets), len(targets)), matvec=multiply_normal_matrix, dtype=np.float64
        )
        weights, _ = cg(operator, targets, rtol=1e-3, maxiter=_MAX_STEPS)
        # Rounded, so that summation order cannot break a tie.
        return np.asarray(chance + compute_scores(weights).round(6))


def _hash_character_ngrams(texts: pl.Series) -> SparseMatrix:
    """Return the hashed byte n-grams of `texts`. Unlike words, they show case, punctuation and spelling."""
    text = pl.col("text").fill_null("")
    ends = text.str.head(_MAX_END_LENGTH) + text.str.slice(_MAX_END_LENGTH).str.tail(_MAX_END_LENGTH)
    padded = texts.to_frame("text").select(pl.lit("\x02") + ends + "\x03").to_series()
    batches = []
    for start in range(0, len(padded), _BATCH_SIZE):
        batch = padded.slice(start, _BATCH_SIZE)
        codes = np.frombuffer(batch.str.join("").item().encode(), np.uint8).astype(np.uint64)
        byte_to_text = np.repeat(np.arange(len(batch), dtype=np.int32), batch.str.len_bytes().to_numpy())
        hashes, rows, columns = (codes + np.uint64(1)) * _MULTIPLIER, [], []
        for offset in range(1, _MAX_NGRAM_LENGTH):
            hashes = (hashes[:-1] + codes[offset:]) * _MULTIPLIER
            is_in_one_text = byte_to_text[:-offset] == byte_to_text[offset:]
            rows.append(byte_to_text[offset:][is_in_one_text])
            columns.append((hashes[is_in_one_text] >> np.uint64(64 - _HASH_BITS)).astype(np.int32))
        coordinates = np.concatenate(rows), np.concatenate(columns)
        ones = np.ones(len(coordinates[0]), np.float32)
        batches.append(csr_array((ones, coordinates), shape=(len(batch), 1 << _HASH_BITS)))
    return csr_array(vstack(batches, format="csr"))


def _weight_tf_idf(counts: SparseMatrix) -> FloatMatrix:
    """Return `counts` without its empty columns, weighted by inverse document frequency, in unit rows."""
    frequencies = np.bincount(counts.indices, minlength=counts.shape[1])
    values = counts.data * (1 + np.log(counts.shape[0] / frequencies.clip(1)))[counts.indices]
    entry_to_row = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    values /= np.sqrt(np.bincount(entry_to_row, values**2))[entry_to_row]
    columns = (np.cumsum(frequencies > 0) - 1)[counts.indices]
    return csr_array((values, columns, counts.indptr), shape=(counts.shape[0], np.count_nonzero(frequencies)))


def _encode_ranks(options: OptionTable) -> FloatMatrix:
    table = pl.DataFrame({"row": options.row, "text": options.text}).with_row_index()
    words = table.select("index", "row", word=tokenise(pl.col("text")).list.unique()).explode("word")
    repeats = words.drop_nulls().select("index", others=pl.len().over("row", "word") - 1)
    overlap = np.bincount(repeats["index"].to_numpy(), repeats["others"].to_numpy(), len(table))
    length = pl.col("text").str.len_chars()
    number = pl.col("text").str.extract(r"-?\d+(?:\.\d+)?", 0).cast(pl.Float64, strict=False)
    counts = [length, *(pl.col("text").str.count_matches(pattern) for pattern in _RANKED_PATTERNS)]
    ranks = table.with_columns(overlap=overlap).select(
        value.rank("min", descending=descending).over("row").alias(f"{index} {descending}")
        for index, value in enumerate([number, pl.col("overlap"), *counts])
        for descending in (False, True)
    )
    categories = [options.position, *(rank.fill_null(0).clip(0, _MAX_RANK).to_numpy() for rank in ranks)]
    for column in table.select(count.alias(str(index)) for index, count in enumerate(counts)):
        means = np.bincount(options.row, column.to_numpy())[options.row] / options.sizes[options.row]
        categories.append(np.searchsorted(_DEVIATION_EDGES, column.to_numpy() - means))
    offsets = np.cumsum([0, *(int(codes.max()) + 1 for codes in categories)])
    columns = (np.column_stack(categories).astype(np.int32) + offsets[:-1].astype(np.int32)).ravel()
    starts = np.arange(0, len(columns) + 1, len(categories))
    return csr_array((np.full(len(columns), _RANK_SCALE), columns, starts), shape=(len(table), offsets[-1]))
