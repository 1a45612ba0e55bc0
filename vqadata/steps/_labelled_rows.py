"""A view of a dataset's labelled rows, and the mapping back to the whole table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from vqadata.baselines.answer_index import GroupAnswerIndex
from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, Mask, factorize
from vqadata.core.indexing import scatter_values
from vqadata.core.schema import IS_LABELLED, ROW_REFERENCE_COLUMNS
from vqadata.errors import InputError
from vqadata.images.units import units
from vqadata.steps._groups import get_group_column


@dataclass(frozen=True)
class LabelledRows:
    """The labelled rows of `data`. Every array except `is_member` is aligned with `rows`."""

    data: Dataset
    #: For each row of `data`, whether it is in `rows`.
    is_member: Mask
    rows: Dataset
    #: Whether each row is in the step's `split`; all true if there is none.
    is_selected: Mask

    @classmethod
    def from_dataset(
        cls, data: Dataset, split: str | None = None, is_labelled: pl.Expr = IS_LABELLED
    ) -> Self:
        masks = data.select(is_member=is_labelled.fill_null(False), is_selected=data.in_split(split))
        is_selected = masks["is_selected"].filter(masks["is_member"])
        if not is_selected.any():
            subject = "The dataset" if split is None else f"The split {split!r}"
            raise InputError(f"{subject} has no labelled questions. Pass the annotation files too.")
        rows = data if len(is_selected) == len(masks) else data.where(masks["is_member"])
        return cls(data, masks["is_member"].to_numpy(), rows, is_selected.to_numpy())

    def __len__(self) -> int:
        return len(self.is_selected)

    def get_column(self, name: str) -> pl.Series:
        return self.rows.select(name).to_series()

    def encode_column(self, name: str) -> Codes:
        return factorize(get_group_column(self.rows, name))[0]

    @cached_property
    def split_codes(self) -> Codes:
        return self.encode_column("split")

    @cached_property
    def cells(self) -> GroupAnswerIndex:
        return GroupAnswerIndex.from_dataset(self.rows)

    @cached_property
    def row_to_answer(self) -> Codes:
        """Each row's index in `cells.answers`."""
        return self.cells.cell_to_answer[self.cells.row_to_cell]

    @cached_property
    def row_to_original(self) -> Codes:
        return find_original_rows(self.rows)

    @cached_property
    def is_original(self) -> Mask:
        return np.equal(self.row_to_original, np.arange(len(self)))

    @cached_property
    def is_counted(self) -> Mask:
        """The selected rows without their rephrasings and rotations, so that each question counts once."""
        return self.is_selected & self.is_original

    def scatter_to_dataset(self, values: pl.Series) -> pl.Series:
        """Expand `values` to the length of `data`, with null for the unlabelled rows."""
        if len(values) == len(self.is_member):
            return values
        return scatter_values(values, np.flatnonzero(self.is_member), len(self.is_member))

    def merge_column(self, values: pl.Series, default: object = None) -> pl.Series:
        """Return a column of `data`: `values` on selected rows, elsewhere the existing value or `default`."""
        is_selected = self.scatter_to_dataset(pl.Series(self.is_selected)).fill_null(False)
        previous = pl.Series([default], dtype=values.dtype)
        if values.name in self.data.columns:
            previous = self.data.select(values.name).to_series()
        return self.scatter_to_dataset(values).zip_with(is_selected, previous)

    def filter_dataset(self, is_kept: Mask, reason: str) -> Dataset:
        """Drop from `data`, with `reason`, the labelled rows where `is_kept` is false."""
        return self.drop_rows(pl.Series([reason, None]).gather(is_kept.astype(np.uint32)))

    def drop_rows(self, reasons: pl.Series) -> Dataset:
        """Drop from `data` the labelled rows that have a reason, and their unlabelled variants."""
        reasons = self.scatter_to_dataset(reasons)
        if not self.is_member.all():
            own_indices = np.arange(len(self.is_member))
            reasons = reasons.gather(np.where(self.is_member, own_indices, find_original_rows(self.data)))
        return self.data.drop(reasons)


def find_original_rows(data: Dataset) -> Codes:
    """Return for each row the index of the row that it is a variant of, or else its own index.

    If the original is absent or in another split, the variant with the lowest id replaces it.
    """
    reference_columns = [name for name in ROW_REFERENCE_COLUMNS if name in data.columns]
    if not reference_columns:
        return np.arange(len(data))
    families = units(data.with_metadata(groups=()), by_image=False, by_pair=False)
    is_variant = pl.any_horizontal(pl.col(reference_columns).is_not_null())
    rows = data.select("question_id", "split", is_variant=is_variant)
    rows = rows.with_columns(family=families.row_to_group).with_row_index().sort("is_variant", "question_id")
    originals = rows.select("index", original=pl.col("index").first().over("family", "split"))
    return originals.sort("index")["original"].to_numpy().astype(np.intp)
