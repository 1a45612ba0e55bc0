"""The read-only half of `Dataset`: its tables, its metadata and the methods that query them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from vqadata.core import schema
from vqadata.core.image_file import ImageFile, iter_image_files, select_available_images
from vqadata.core.manifest import DatasetMetadata, StepRecord
from vqadata.errors import InputError, format_unknown_name

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, eq=False, repr=False)
class DatasetView:
    """The base class of `Dataset`. The modules that `Dataset` calls depend only on this class."""

    questions: pl.LazyFrame
    images: pl.LazyFrame
    dropped: pl.DataFrame = field(default_factory=schema.DROPPED_SCHEMA.to_frame)
    metadata: DatasetMetadata = field(default_factory=DatasetMetadata)
    #: Lazy tables with the questions and answers of dropped rows. See `vqadata.core.dropped_content`.
    dropped_content: tuple[pl.LazyFrame, ...] = ()

    def __len__(self) -> int:
        return sum(self.splits.values())

    def __repr__(self) -> str:
        split_sizes = "".join(f"{name}={row_count:,}, " for name, row_count in self.splits.items())
        return f"{type(self).__name__}({split_sizes}images={self.images.select(pl.len()).collect().item():,})"

    @cached_property
    def splits(self) -> dict[str, int]:
        """The row count of each split."""
        row_counts = dict(self.questions.group_by("split").len().collect().iter_rows())
        return {name: row_counts[name] for name in schema.sort_split_names(row_counts)}

    @cached_property
    def columns(self) -> list[str]:
        """The column names of the question table."""
        return self.questions.collect_schema().names()

    @cached_property
    def image_columns(self) -> list[str]:
        """The column names of the image table."""
        return self.images.collect_schema().names()

    @property
    def history(self) -> tuple[StepRecord, ...]:
        """The steps that produced this dataset, oldest first."""
        return self.metadata.steps

    @property
    def results(self) -> dict[str, Any]:
        """The results of the last step."""
        return self.history[-1].results if self.history else {}

    def select(self, *columns: str | pl.Expr, **named_columns: str | pl.Expr) -> pl.DataFrame:
        """Evaluate columns of the question table, in row order, without reading the other columns."""
        self.validate_columns(*(column for column in columns if isinstance(column, str)))
        return self.questions.select(*columns, **named_columns).collect()

    def validate_columns(self, *columns: str) -> None:
        """Raise `InputError` if the question table lacks one of `columns`."""
        for column in columns:
            if column not in self.columns:
                raise InputError(format_unknown_name("column", column, self.columns))

    def in_split(self, split: str | None) -> pl.Expr:
        """Return an expression that is true for the rows of `split`, or for every row if it is None."""
        if split is None:
            return pl.col("split").is_not_null()
        if (name := schema.normalise_split_name(split)) not in self.splits:
            raise InputError(format_unknown_name("split", split, self.splits))
        return pl.col("split") == name

    def pictures(self, image_ids: Iterable[str] | None = None) -> Iterator[ImageFile]:
        """Yield the available images, or only those in `image_ids`, in the image table's order."""
        if self.metadata.roots or "bytes" in self.image_columns:
            yield from iter_image_files(select_available_images(self.images, self.metadata.roots, image_ids))

    def to_polars(self, split: str | None = None) -> pl.DataFrame:
        """Return the question table, or only the rows of `split`, as a polars `DataFrame`."""
        return self.questions.filter(self.in_split(split)).collect()

    def to_arrow(self, split: str | None = None) -> pa.Table:
        """Return the question table, or only the rows of `split`, as a pyarrow `Table`."""
        from vqadata.core.arrow import to_standard_arrow

        return to_standard_arrow(self.to_polars(split))
