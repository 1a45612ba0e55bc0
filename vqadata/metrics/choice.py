"""Multiple choice: every row's options, and the option that each prediction selects."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import map_distinct
from vqadata.metrics.references import flatten_lists
from vqadata.text.normalise import normalised

UNREADABLE = -1
OPTION_COLUMNS = ("choices", "correct_choice")

_SINGLE_LETTER = r"^[\s(\[*'\"]*([A-Za-z])[\s)\]*'\".:]*$"


class OptionTable:
    """The options of all rows, flattened: entry `i` is option `position[i]` of row `row[i]`, with `text[i]`.

    `sizes`, `starts` and `gold` have one value per row: its option count, first entry and correct position.
    """

    def __init__(self, data: Dataset) -> None:
        self._data = data
        rows = data.select("choices", "correct_choice")
        self.sizes = rows["choices"].list.len().fill_null(0).to_numpy().astype(np.intp)
        self.gold = rows["correct_choice"].fill_null(UNREADABLE).to_numpy().astype(np.intp)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.row = np.repeat(np.arange(len(rows)), self.sizes)
        self.position = np.arange(len(self.row)) - self.starts[self.row]
        self.text = flatten_lists(rows["choices"]).fill_null("")

    @cached_property
    def normalised_text(self) -> pl.Series:
        return normalised(self.text)

    def score_predictions(self, predictions: pl.Series) -> NDArray[np.float64]:
        """Return 1 where the prediction is the gold option's text or letter."""
        chosen = self.match_predictions(predictions)
        readable = np.flatnonzero((chosen != UNREADABLE) & (self.gold != UNREADABLE))
        scores = np.zeros(len(chosen))
        # Texts are compared, because an option may be listed twice.
        predicted, gold = (
            self.text.gather((self.starts + indices)[readable]) for indices in (chosen, self.gold)
        )
        scores[readable] = (predicted == gold).to_numpy()
        return scores

    def match_predictions(self, predictions: pl.Series) -> NDArray[np.intp]:
        """Return the position of the option whose text or letter each prediction is, or `UNREADABLE`."""
        max_length = 2 * self.text.str.len_bytes().to_numpy().max(initial=0) + 20
        texts = pl.select(pl.when(predictions.str.len_bytes() <= max_length).then(predictions)).to_series()
        verbatim_match = self._find_first_match((self.text == texts.gather(self.row)).fill_null(False))
        normalised_match = self._find_first_match(
            (self.normalised_text == normalised(texts).gather(self.row)).fill_null(False)
        )
        by_text = np.where(verbatim_match != UNREADABLE, verbatim_match, normalised_match)
        positions = map_distinct(texts, convert_letters).fill_null(UNREADABLE).to_numpy()
        by_letter = np.where(positions < self.sizes, positions, UNREADABLE)
        # If the options are themselves letters, "B" is parsed as most unambiguous replies are.
        is_text, is_letter = by_text != UNREADABLE, by_letter != UNREADABLE
        prefers_letters = (is_letter & ~is_text).sum() > (is_text & ~is_letter).sum()
        return np.where(is_letter & (prefers_letters | ~is_text), by_letter, by_text)

    def parse_replies(self, replies: pl.Series) -> NDArray[np.intp]:
        """Return the position of the option that each free-text reply selects, or `UNREADABLE`."""
        chosen = self.match_predictions(replies)
        pending = np.flatnonzero((chosen == UNREADABLE) & replies.is_not_null().to_numpy() & (self.sizes > 0))
        if not len(pending):
            return chosen
        from vqadata.metrics.extraction.options import extract_option
        from vqadata.metrics.extraction.replies import convert_to_plain_text, parse_replies, trim_questions

        texts = convert_to_plain_text(self.text).to_list()
        questions = trim_questions(self._data.select("question").to_series().gather(pending))
        starts, ends = self.starts[pending].tolist(), (self.starts + self.sizes)[pending].tolist()
        options = (texts[start:end] for start, end in zip(starts, ends, strict=True))
        positions = map(
            extract_option, parse_replies(replies.gather(pending)), options, questions, strict=True
        )
        chosen[pending] = [UNREADABLE if position is None else position for position in positions]
        return chosen

    def get_texts(self, positions: NDArray[np.intp]) -> pl.Series:
        """Return the option at each row's entry of `positions`, or null if that is out of range."""
        indices = pl.Series(self.starts + positions)
        return self.text.gather(
            indices.scatter(np.flatnonzero((positions < 0) | (positions >= self.sizes)), None)
        )

    def _find_first_match(self, matches: pl.Series) -> NDArray[np.intp]:
        positions = np.full(len(self.sizes), UNREADABLE, np.intp)
        indices = matches.arg_true().to_numpy()
        rows, first = np.unique(self.row[indices], return_index=True)
        positions[rows] = self.position[indices[first]]
        return positions


def convert_letters(texts: pl.Series) -> pl.Series:
    """Return the option position that each text names, such as 1 for `B` or `(b)`, or null."""
    return texts.str.extract(_SINGLE_LETTER).str.to_integer(base=36) - 10
