"""Errors that concern individual rows, and the log of the rows that `--drop-invalid` drops for them."""

from dataclasses import dataclass, field

import polars as pl

from vqadata.core.schema import DROPPED_SCHEMA
from vqadata.errors import InputError

DROP_HINT = "To drop a source's invalid rows, pass --drop-invalid."


class InvalidRowsError(InputError):
    """Some rows are malformed, and the table is valid without them.

    `message` describes the first row. `reason` is stored with each dropped row, so it has no cell values.
    """

    def __init__(self, message: str, *, reason: str, row_indices: pl.Series) -> None:
        super().__init__(message)
        self.reason, self.row_indices = reason, row_indices


@dataclass(eq=False)
class DroppedRowLog:
    """The rows that were dropped while reading."""

    _entries: list[dict[str, str | None]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self._entries)

    def add_row(self, question_id: str, reason: str, image_id: str | None = None) -> None:
        """Record a dropped row. If it has no readable id, `question_id` is its file and line or record."""
        self._entries.append({"question_id": question_id, "image_id": image_id, "reason": reason})

    def to_frame(self, step_name: str) -> pl.DataFrame:
        return pl.DataFrame(self._entries, DROPPED_SCHEMA).with_columns(step=pl.lit(step_name))
