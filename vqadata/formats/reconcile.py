"""Validation and filtering of reader outputs that depend on the full set of sources."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from vqadata.errors import InputError, format_count, format_examples, format_unknown_name
from vqadata.formats.answer_keys import merge_answer_keys
from vqadata.formats.base import ReaderOutput, ReadOptions
from vqadata.formats.casting import cast_to_string
from vqadata.formats.column_aliases import find_header, resolve_column_name
from vqadata.formats.limits import validate_limits
from vqadata.formats.registry import get_reader
from vqadata.formats.source_splits import add_config_column, assign_source_splits
from vqadata.progress import logger


def reconcile_outputs(outputs: Sequence[ReaderOutput], options: ReadOptions) -> list[ReaderOutput]:
    """Validate `outputs`, drop archived duplicates, resolve supplementary outputs, and set their defaults."""
    _validate_column_mapping(outputs, options)
    for output in outputs:
        if output.questions is not None and output.origin is None:
            validate_limits(output.questions, output.name)
    outputs = [output for output in outputs if not _is_archived_duplicate(output, outputs)]
    outputs = merge_answer_keys(outputs)
    primary_frames = [
        output.questions for output in outputs if output.questions is not None and not output.is_supplementary
    ]
    outputs = [_set_default_metric(_resolve_supplementary(output, primary_frames)) for output in outputs]
    if options.version == 1:
        return outputs
    return add_config_column(
        outputs if options.as_split else assign_source_splits(outputs, options.default_split)
    )


def _set_default_metric(output: ReaderOutput) -> ReaderOutput:
    if output.metric or not output.format:
        return output
    return replace(output, metric=get_reader(output.format).metric)


def _validate_column_mapping(outputs: Sequence[ReaderOutput], options: ReadOptions) -> None:
    """Require each mapped header in at least one table. The others may lack it: test sets lack answers."""
    tables = [output for output in outputs if output.headers]
    for name, header in options.columns.items():
        resolve_column_name(name)
        missing_from = [table.name for table in tables if find_header(header, table.headers) is None]
        if len(missing_from) == len(tables):
            headers = dict.fromkeys(each for table in tables for each in table.headers)
            raise InputError(f"--column {name}={header}: {format_unknown_name('column', header, headers)}")
        if missing_from:
            logger.warning(f"There is no column {header!r} in {format_examples(missing_from)}.")


def _is_archived_duplicate(output: ReaderOutput, outputs: Sequence[ReaderOutput]) -> bool:
    """Return whether `output` is from an archive whose extracted copy is also a source, and log if so."""
    if isinstance(output.file, str) or not output.file.is_compressed or output.questions is None:
        return False
    for other in outputs:
        if isinstance(other.file, str) or other.file.is_compressed or other.questions is None:
            continue
        if (
            other.file.path.name == output.file.path.name
            and other.default_split == output.default_split
            and other.questions.equals(output.questions)
        ):
            logger.warning(f"Skipped {output.name}, which has the same rows as {other.name}.")
            return True
    return False


def _resolve_supplementary(output: ReaderOutput, primary_frames: Sequence[pl.DataFrame]) -> ReaderOutput:
    """Keep a supplementary output's questions if there are no `primary_frames`, and else its attachments."""
    if not output.is_supplementary:
        return output
    if not primary_frames:
        return replace(output, attached=None)
    if output.attached is None:
        logger.warning(f"{output.name} is used as image metadata, and adds no rows.")
        return replace(output, questions=None, slices=())
    id_columns = [cast_to_string(rows["question_id"]) for rows in primary_frames if "question_id" in rows]
    question_ids = pl.concat([pl.Series(dtype=pl.String), *id_columns])
    attached = output.attached.filter(pl.col("question_id").is_in(question_ids.implode()))
    if unmatched_count := len(output.attached) - len(attached):
        logger.warning(
            f"Skipped {unmatched_count:,} of the {format_count(len(output.attached), 'question')} in "
            f"{output.name}: the question_id is in no other source."
        )
    return replace(output, questions=None, attached=attached)
