"""Dictionary encoding of strings, for uses that do not depend on the order of the codes."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

StringCodes = NDArray[np.int32]


class StringEncoder:
    """Assigns each new string the next integer code, in one pass without sorting.

    Codes depend on row order and thread scheduling, so they must never break a tie. Use `factorize` for that.
    """

    def __init__(self) -> None:
        self._dtype = pl.Categorical(pl.Categories.random())
        self._keep_alive = pl.Series(dtype=self._dtype)  # polars frees categories that no column references
        self._max_codes = [-1]

    def __call__(self, texts: pl.Series) -> StringCodes:
        """Return the code of each string, and -1 for null. Thread-safe."""
        physical = texts.cast(pl.String).cast(self._dtype).to_physical()
        codes = physical.fill_null(2**32 - 1).to_numpy().view(np.int32)
        self._max_codes.append(int(codes.max(initial=-1)))
        return codes

    def get_vocabulary(self) -> pl.Series:
        """Return every string encoded so far, indexed by code. No other thread may be encoding."""
        codes = pl.int_range(max(self._max_codes) + 1, dtype=pl.UInt32, eager=True)
        return codes.cat.to(self._dtype).cast(pl.String)
