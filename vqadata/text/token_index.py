"""The tokens of a column of texts, as integer ids."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.factorize import Codes, Mask, factorize
from vqadata.text.string_encoder import StringEncoder
from vqadata.text.tokens import tokenise
from vqadata.threads import map_in_threads

_BATCH_SIZE = 16_384


def index_tokens(texts: pl.Series) -> tuple[Codes, NDArray[np.int32], pl.Series]:
    """Return `starts, token_ids, vocabulary`: text `t` has the ids `token_ids[starts[t]:starts[t + 1]]`.

    The vocabulary is sorted, so the ids do not depend on the order of `texts`.
    """
    encoder = StringEncoder()

    def encode_batch(start: int) -> tuple[NDArray[np.uint32], NDArray[np.int32]]:
        tokens = texts.slice(start, _BATCH_SIZE).to_frame().select(tokenise(pl.first())).to_series()
        return tokens.list.len().to_numpy(), encoder(tokens.explode(empty_as_null=False))

    lengths, codes = zip(
        *map_in_threads(encode_batch, range(0, max(1, len(texts)), _BATCH_SIZE)), strict=True
    )
    code_to_id, vocabulary = factorize(encoder.get_vocabulary())
    starts = np.cumulative_sum(np.concatenate(lengths), dtype=np.intp, include_initial=True)
    return starts, code_to_id.astype(np.int32)[np.concatenate(codes)], vocabulary


@dataclass(frozen=True)
class TokenIndex:
    """The result of `index_tokens` for the distinct `texts` of a column."""

    row_to_text: Codes
    texts: pl.Series
    starts: Codes
    token_ids: NDArray[np.int32]
    vocabulary: pl.Series

    @classmethod
    def from_texts(cls, column: pl.Series) -> TokenIndex:
        row_to_text, texts = factorize(column)
        return cls(row_to_text, texts, *index_tokens(texts))

    def get_row_tokens(self, row: int) -> list[str]:
        text = self.row_to_text[row]
        return self.vocabulary.gather(self.token_ids[self.starts[text] : self.starts[text + 1]]).to_list()

    def count_texts(self, rows: Mask | slice = slice(None)) -> NDArray[np.intp]:
        """Return the number of `rows` that have each distinct text."""
        return np.bincount(self.row_to_text[rows], minlength=len(self.texts))

    def count_tokens(self, rows: Mask) -> NDArray[np.float64]:
        """Return the number of occurrences of each vocabulary token in `rows`."""
        weights = np.repeat(self.count_texts(rows), np.diff(self.starts))
        return np.bincount(self.token_ids, weights=weights, minlength=len(self.vocabulary)).astype(np.float64)
