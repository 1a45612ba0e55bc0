"""The result of `diff`, as tables, text and JSON."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import polars as pl

from vqadata.core.schema import UNLABELLED_SUFFIX
from vqadata.errors import format_count, format_examples


class SplitChanges(msgspec.Struct, frozen=True, kw_only=True):
    old_size: int
    new_size: int
    added: int
    removed: int
    moved_in: int
    moved_out: int
    #: The rows that stayed in the split and changed in any column.
    changed: int
    #: The rows that stayed in the split with the same question, images, options and answers.
    common: int
    #: The rows that the new version has in this split, and whose id or image the old version had in train.
    in_old_train: int
    #: Whether both versions have exactly the `common` rows, and the same metric.
    comparable: bool


@dataclass(frozen=True, eq=False)
class Diff:
    """The differences between two datasets. Rows are matched by `question_id`, and every list is sorted."""

    #: `question_id, split, image_id, question, answer`.
    added_rows: pl.DataFrame
    removed_rows: pl.DataFrame
    #: `question_id, old_split, new_split`.
    moved_rows: pl.DataFrame
    #: For each column with a change: `question_id, old, new`.
    changes: dict[str, pl.DataFrame]
    added_columns: list[str]
    removed_columns: list[str]
    splits: dict[str, SplitChanges]
    #: The old and the new official metric.
    metrics: tuple[str | None, str | None]

    @cached_property
    def added(self) -> list[str]:
        return self.added_rows["question_id"].to_list()

    @cached_property
    def removed(self) -> list[str]:
        return self.removed_rows["question_id"].to_list()

    @cached_property
    def moved(self) -> list[str]:
        return self.moved_rows["question_id"].to_list()

    @cached_property
    def changed(self) -> list[str]:
        return collect_ids(self.changes.values()).sort().to_list()

    @property
    def evaluation_splits(self) -> list[str]:
        """The test splits; without any, the splits other than train; without those, every split."""
        names = [name for name in self.splits if not name.endswith(UNLABELLED_SUFFIX)]
        others = [name for name in names if not name.startswith("train")]
        return [name for name in others if name.startswith("test")] or others or list(self.splits)

    @property
    def comparable(self) -> bool:
        """Whether scores on the `evaluation_splits` of the two versions measure the same thing."""
        return all(self.splits[name].comparable for name in self.evaluation_splits)

    def __repr__(self) -> str:
        return "\n".join(self.summary())

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of `diff --json`."""
        return {
            **{name: getattr(self, name) for name in ("added", "removed", "changed", "moved", "comparable")},
            "splits": msgspec.to_builtins(self.splits),
            "added_columns": self.added_columns,
            "removed_columns": self.removed_columns,
            **{
                f"{name}_rows": getattr(self, f"{name}_rows").to_dicts()
                for name in ("added", "removed", "moved")
            },
            "changes": {name: rows.to_dicts() for name, rows in self.changes.items()},
        }

    def format_counts(self) -> str:
        return (
            f"{format_count(len(self.added_rows), 'row')} added, {len(self.removed_rows):,} removed, "
            f"{len(self.changed):,} changed and {len(self.moved_rows):,} moved to another split."
        )

    def describe_comparability(self) -> list[str]:
        """Return a few sentences for each of `evaluation_splits`."""
        lines = []
        for name in self.evaluation_splits:
            split = self.splits[name]
            if split.comparable:
                lines.append(f"Scores on {name} can be compared: it has the same questions and answers.")
                continue
            if split.common == split.old_size == split.new_size:
                cause = "the metric changed from {} to {}".format(
                    *(each or "the default" for each in self.metrics)
                )
            else:
                cause = (
                    f"it had {format_count(split.old_size, 'row')} and has {split.new_size:,}, of which "
                    f"{split.common:,} are the same in both versions"
                )
            lines.append(f"Scores on {name} cannot be compared: {cause}.")
            if split.in_old_train:
                lines.append(
                    f"A model trained on the old version has seen the image or question of "
                    f"{format_count(split.in_old_train, 'row')} in {name}."
                )
        return lines

    def summary(self, limit: int = 10) -> list[str]:
        """Return the lines that the command prints, with at most `limit` rows in each list."""
        lines = [self.format_counts(), *self.describe_comparability()]
        for verb, names in (("added", self.added_columns), ("removed", self.removed_columns)):
            lines += [f"Columns {verb}: {', '.join(names)}."] if names else []
        row_template = "{question_id} ({split}): {question} -> {answer}"
        sections = [
            ("Added", self.added_rows, row_template),
            ("Removed", self.removed_rows, row_template),
            *(
                (f"Changed {name}", rows, "{question_id}: {old} -> {new}")
                for name, rows in self.changes.items()
            ),
            ("Moved", self.moved_rows, "{question_id}: {old_split} -> {new_split}"),
        ]
        for title, rows, template in sections:
            if len(rows) and limit:
                lines += ["", f"{title}:"]
                lines += [
                    "  " + template.format_map(_quote_values(row)) for row in rows.head(limit).to_dicts()
                ]
                lines += [f"  and {len(rows) - limit:,} more"] if len(rows) > limit else []
        return lines


def _quote_values(row: dict[str, Any]) -> dict[str, str]:
    is_plain = ("question_id", "split", "old_split", "new_split")
    return {name: value if name in is_plain else format_examples([value]) for name, value in row.items()}


def collect_ids(tables: Iterable[pl.DataFrame]) -> pl.Series:
    return pl.concat([pl.Series(dtype=pl.String), *(table["question_id"] for table in tables)]).unique()
