"""The section of a Hub card that lists the changes since the previous version."""

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import REQUIRED_COLUMNS
from vqadata.exporters.base import ExportContext
from vqadata.report.diff import diff
from vqadata.report.diff_result import Diff
from vqadata.report.formatting import truncate_text
from vqadata.text.tables import escape_markdown, format_markdown_table

_MAX_LISTED_CORRECTIONS = 20
_MAX_CELL_LENGTH = 200


def render_changes(context: ExportContext, published_columns: tuple[str, ...]) -> list[str]:
    """Return the section, or nothing without `context.previous`. It names no id and no hidden answer."""
    if context.previous is None:
        return []
    old, new = (
        _select_published(data, context, published_columns) for data in (context.previous, context.source)
    )
    changes = diff(old, new)
    header = ["Split", "Before", "Added", "Removed", "Moved in", "Moved out", "Changed", "Now"]
    rows = [
        [
            name,
            *(
                f"{count:,}"
                for count in (s.old_size, s.added, s.removed, s.moved_in, s.moved_out, s.changed, s.new_size)
            ),
        ]
        for name, s in changes.splits.items()
    ]
    blocks = [
        "## Changes since the previous version",
        changes.format_counts(),
        format_markdown_table([header, *rows]),
        escape_markdown(" ".join(changes.describe_comparability())),
    ]
    if corrections := _list_corrections(changes, old, new, context.hide_answers):
        shown = [
            [truncate_text(str(cell), _MAX_CELL_LENGTH) for cell in row]
            for row in corrections[:_MAX_LISTED_CORRECTIONS]
        ]
        table = [["Question", "Corrected", "Before", "Now"], *shown]
        blocks.append(format_markdown_table(table, text_column_count=4))
        if len(corrections) > len(shown):
            blocks.append(f"The table shows {len(shown)} of {len(corrections):,} corrections.")
    return ["\n\n".join(blocks)]


def _select_published(data: Dataset, context: ExportContext, columns: tuple[str, ...]) -> Dataset:
    names = dict.fromkeys([*REQUIRED_COLUMNS, *columns])
    questions = data.questions.select(pl.selectors.by_name(*names, require_all=False))
    if context.split is not None:
        questions = questions.filter(context.source.in_split(context.split))
    return Dataset(questions, data.images, metadata=data.metadata)


def _list_corrections(
    changes: Diff, old: Dataset, new: Dataset, hidden_splits: tuple[str, ...]
) -> list[tuple[str, str, str, str]]:
    """Return `(question, column, old, new)` for the rows that are in no hidden split in either version."""
    old_rows, new_rows = (data.where(~pl.col("split").is_in(hidden_splits)) for data in (old, new))
    visible = new_rows.select("question_id", "question").join(
        old_rows.select("question_id"), on="question_id"
    )
    return [
        (question, name, old_value or "", new_value or "")
        for name in ("answer", "question")
        if name in changes.changes
        for _, old_value, new_value, question in changes.changes[name]
        .join(visible, on="question_id", maintain_order="left")
        .iter_rows()
    ]
