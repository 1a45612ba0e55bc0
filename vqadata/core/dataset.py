"""`Dataset`: a question table, an image table, the dropped rows and their history."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import polars as pl

from vqadata.core import schema
from vqadata.core.combine import join_columns, merge_dropped_rows, merge_metadata, validate_shared_image_ids
from vqadata.core.combined_leakage import describe_new_leakage, list_id_links
from vqadata.core.dropped_content import select_content
from vqadata.core.factorize import find_repeated_values
from vqadata.core.label_sync import LABEL_COLUMNS, sync_labels
from vqadata.core.manifest import StepRecord, to_json_value
from vqadata.core.view import DatasetView
from vqadata.errors import InputError, format_count, format_examples
from vqadata.progress import logger

if TYPE_CHECKING:
    import datasets

PYTHON_EDIT = "python edit"


class Results(msgspec.Struct, frozen=True):
    """Base class of a step's results. A subclass declares the fields and overrides `summary`."""

    def summary(self) -> list[str]:
        """Return the lines that the command prints."""
        return []


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(DatasetView):
    """An immutable dataset. Every editing method returns a new one.

    `questions` and `images` are lazy and keep their row order, so a column computed from
    `select(...)` is aligned with the rows when it is passed to `with_columns` or `drop`.
    """

    def where(self, condition: pl.Expr | pl.Series) -> Dataset:
        """Return the rows that meet `condition`. Unlike `filter`, record no dropped rows and no history."""
        questions = self._attach_columns(condition.alias("__keep")).filter("__keep").drop("__keep")
        return replace(self, questions=questions)

    def filter(self, condition: Any, reason: str = "filtered out") -> Dataset:
        """Keep the rows that meet `condition`, an expression or a mask, and drop the others with `reason`."""
        if isinstance(condition, str) or not isinstance(condition, pl.Expr | Iterable):
            raise InputError(f"filter takes a polars expression, such as pl.col('a') > 1, not {condition!r}.")
        mask = (
            self._attach_columns(_to_column(condition).alias("__keep")).select("__keep").collect().to_series()
        )
        return self.drop(pl.select(pl.when(~mask.fill_null(False)).then(pl.lit(reason))).to_series())

    def drop(self, reasons: pl.Expr | pl.Series) -> Dataset:
        """Drop each row whose value in `reasons` is not null, and record that value as the reason."""
        rows = self._attach_columns(reasons.cast(pl.String).alias("__reason"))
        removed = rows.filter(pl.col("__reason").is_not_null())
        dropped = removed.select(
            "question_id", "image_id", "split", step=pl.lit(PYTHON_EDIT), reason="__reason"
        ).collect()
        content = (select_content(removed),) if len(dropped) else ()
        kept = rows.filter(pl.col("__reason").is_null()).drop("__reason")
        return self._record_edit(
            "drop",
            questions=kept,
            dropped=pl.concat([self.dropped, dropped]),
            dropped_content=self.dropped_content + content,
        )

    def with_columns(self, *columns: pl.Expr | pl.Series, **named_columns: Any) -> Dataset:
        """Add or replace columns of the question table. Editing one label column updates the others."""
        new_columns = [*columns, *(_to_column(column).alias(name) for name, column in named_columns.items())]
        series = [column for column in new_columns if isinstance(column, pl.Series)]
        expressions = [column for column in new_columns if isinstance(column, pl.Expr)]
        expression_names = self._attach_columns(*series).select(expressions).collect_schema()
        edited = self._record_edit("with_columns", questions=self._attach_columns(*new_columns))
        return edited._sync_edited_columns(self, {*expression_names, *(column.name for column in series)})

    def join(self, other: pl.DataFrame | pl.LazyFrame, on: str = "question_id") -> Dataset:
        """Add or replace columns from `other`, which has at most one row for each value of `on`.

        Rows without a match in `other` keep their values.
        """
        self.validate_columns(on)
        table = _to_lazy_frame(other)
        edited = self._record_edit(
            "join", questions=join_columns(self.questions, table, on, keep_unmatched=True)
        )
        return edited._sync_edited_columns(self, {*table.collect_schema()} - {on})

    def with_image_columns(self, other: pl.DataFrame | pl.LazyFrame) -> Dataset:
        """Add or replace whole columns of the image table, matched by `image_id`."""
        images = join_columns(self.images, _to_lazy_frame(other), "image_id", keep_unmatched=False)
        return self._record_edit("with_image_columns", images=images)

    def concat(self, other: Dataset | pl.DataFrame) -> Dataset:
        """Append rows with new ids. To combine datasets whose ids may collide, pass them to `load`.

        A warning is logged if this puts an image id or a group in two splits, which `split.extend` avoids.
        """
        rows = other.questions if isinstance(other, Dataset) else _to_lazy_frame(other)
        if missing := [name for name in schema.REQUIRED_COLUMNS if name not in rows.collect_schema()]:
            raise InputError(
                f"The new rows lack {format_examples(missing)}. vqadata.load derives such columns."
            )
        questions = pl.concat([self.questions, rows], how="diagonal_relaxed")
        _validate_question_ids(questions, "Use vqadata.load(a, b), which prefixes conflicting ids.")
        other_images = other.images if isinstance(other, Dataset) else rows.select("image_id").drop_nulls()
        new_images = other_images.unique("image_id", maintain_order=True).join(
            self.images.select("image_id"), on="image_id", how="anti", maintain_order="left"
        )
        images = pl.concat([self.images, new_images], how="diagonal_relaxed")
        merged, dropped_tables = self, [self.dropped]
        if isinstance(other, Dataset):
            merged = self.with_metadata(**merge_metadata(self.metadata, other.metadata))
            merged = replace(merged, dropped_content=self.dropped_content + other.dropped_content)
            dropped_tables.append(other.dropped)
            validate_shared_image_ids(self, other)
            if len(new_images.select("image_id").head(1).collect()):
                images = images.drop(schema.DUPLICATE_COLUMNS, strict=False)
        dropped = merge_dropped_rows(dropped_tables, questions)
        result = merged._record_edit("concat", questions=questions, images=images, dropped=dropped)
        if len(result.splits) > 1 and 0 < len(self) < len(result):
            is_appended = pl.int_range(len(result), eager=True) >= len(self)
            if message := describe_new_leakage(result, is_appended, list_id_links(result)):
                logger.warning(message)
        return result

    def rename_splits(self, names: Mapping[str, str]) -> Dataset:
        """Rename splits by the mapping `names`. Splits that end with the same name are merged."""
        for old_name in names:
            self.in_split(old_name)  # raises for an unknown split
        normalise = schema.normalise_split_name
        replacements = {normalise(old_name): normalise(new_name) for old_name, new_name in names.items()}
        return self.with_columns(pl.col("split").replace(replacements))

    def with_slices(self, *columns: pl.Series) -> Dataset:
        """Add slice columns. Scores are broken down by their values."""
        slices = dict.fromkeys([*self.metadata.slices, *(column.name for column in columns)])
        return self.with_columns(*columns).with_metadata(slices=tuple(slices))

    def with_metadata(self, **fields: Any) -> Dataset:
        """Replace `fields` of `metadata`, such as `metric`."""
        return replace(self, metadata=msgspec.structs.replace(self.metadata, **fields))

    def reporting(self, results: Results) -> Dataset:
        """Append a step's `results` to the history. A step function returns this dataset."""
        record = StepRecord(
            name=PYTHON_EDIT, results=to_json_value(results), summary=tuple(results.summary())
        )
        return self.with_metadata(steps=(*self.history, record))

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write Arrow shards, a manifest and a dataset card to the directory `folder`, atomically."""
        from vqadata.core.store import save_dataset

        save_dataset(self, folder, overwrite)

    def to_hf(self) -> datasets.DatasetDict:
        """Return a `DatasetDict`, with a decoded `image` column if images are available."""
        from vqadata.core.huggingface import to_dataset_dict

        return to_dataset_dict(self)

    def _attach_columns(self, *columns: pl.Expr | pl.Series) -> pl.LazyFrame:
        """Return the question table with `columns`. Series are added first, so expressions can use them."""
        questions = self.questions
        if series := [column for column in columns if isinstance(column, pl.Series)]:
            if wrong_lengths := [len(column) for column in series if len(column) != len(self)]:
                raise InputError(
                    f"A column of {format_count(wrong_lengths[0], 'value')} cannot be added to "
                    f"{format_count(len(self), 'row')}."
                )
            names = [column.name for column in series]
            frames = [questions.drop(names, strict=False), pl.LazyFrame(series)]
            column_order = [pl.selectors.by_name(name) for name in dict.fromkeys([*self.columns, *names])]
            questions = pl.concat(frames, how="horizontal").select(column_order)
        return questions.with_columns(column for column in columns if isinstance(column, pl.Expr))

    def _sync_edited_columns(self, previous: Dataset, edited_columns: set[str]) -> Dataset:
        """Validate edited ids. If exactly one label column was edited, update the others to match it."""
        if "question_id" in edited_columns:
            _validate_question_ids(self.questions, "Give each question a unique id.")
        label_columns = [name for name in LABEL_COLUMNS if name in previous.columns]
        if len(edited_columns & {*label_columns}) != 1:
            return self
        labels = sync_labels(previous.select(*label_columns), self.select(*label_columns))
        return replace(self, questions=self._attach_columns(*labels))

    def _record_edit(self, method: str, **tables: Any) -> Dataset:
        """Replace `tables`, and append a history record that marks the dataset as not rebuildable."""
        record = StepRecord(name=PYTHON_EDIT, options={"method": method}, rebuildable=False)
        return replace(self, **tables).with_metadata(steps=(*self.history, record))


def open_dataset(directory: Path) -> Dataset:
    """Open a saved dataset. Its question and image tables are read lazily."""
    from vqadata.core.store import scan_dataset

    return scan_dataset(directory, Dataset)


def _to_lazy_frame(table: Any) -> pl.LazyFrame:
    return table if isinstance(table, pl.LazyFrame) else pl.DataFrame(table).lazy()


def _to_column(values: Any) -> pl.Expr | pl.Series:
    """A string is a column name, an iterable has one value per row, and any other value is a literal."""
    if isinstance(values, pl.Expr | pl.Series):
        return values
    if isinstance(values, str):
        return pl.col(values)
    return pl.Series(values=values, strict=False) if isinstance(values, Iterable) else pl.lit(values)


def _validate_question_ids(questions: pl.LazyFrame, remedy: str) -> None:
    question_ids = questions.select("question_id").collect().to_series()
    if question_ids.dtype != pl.String or question_ids.has_nulls():
        raise InputError("Each question_id must be a non-null string. Cast the column to pl.String.")
    if len(repeated_ids := find_repeated_values(question_ids)):
        raise InputError(f"question_id {format_examples(repeated_ids)} would occur twice. {remedy}")
