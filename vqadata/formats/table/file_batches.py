"""Conversion of many small files as one table. Each table costs about 90 queries, whatever its size."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from vqadata.errors import InputError
from vqadata.formats.base import ReaderOutput, ReadOptions
from vqadata.formats.parsers.delimited import FILE_INDEX_COLUMN, read_delimited_files
from vqadata.formats.parsers.tabular import SourceTable, build_header_hints, read_headers, read_tables
from vqadata.sources.files import HEAD_BYTES, SourceFile

type TableConverter = Callable[[SourceTable, ReadOptions], ReaderOutput]

MIN_BATCH_FILES = 8
_DELIMITED_SUFFIXES = (".csv", ".tsv")
_JSON_SUFFIXES = (".json", ".jsonl")


def convert_files(
    files: Sequence[SourceFile], options: ReadOptions, convert: TableConverter
) -> Iterator[ReaderOutput]:
    """Convert the tables in `files`. Small files of one directory, split and header become one output.

    Its `source` column names each row's file. A batch with an error is read again file by file, so that
    the message, or the dropped row, has the right file and record.
    """
    batches = defaultdict(list)
    for file in files if len(files) >= MIN_BATCH_FILES and options.version > 1 else ():
        suffix = file.path.suffix.lower()
        if suffix in (*_DELIMITED_SUFFIXES, *_JSON_SUFFIXES) and len(file.head) < HEAD_BYTES // 2:
            directory = file.container.parent, file.path.parent
            batches[directory, suffix, ReaderOutput(file).default_split, read_headers(file, options)].append(
                file
            )
    converted_names: set[str] = set()
    for batch in batches.values():
        if len(batch) >= MIN_BATCH_FILES and (outputs := _convert_batch(batch, options, convert)):
            converted_names.update(file.name for file in batch)
            yield from outputs
    other_files = [file for file in files if file.name not in converted_names]
    yield from (convert(table, options) for table in read_tables(other_files, options))


def _convert_batch(
    files: list[SourceFile], options: ReadOptions, convert: TableConverter
) -> list[ReaderOutput]:
    """Return the outputs of `files`, or [] if they must be converted separately."""
    options = replace(options, dropped=None)
    with suppress(InputError):
        if (table := _read_as_one_table(files, options)) is not None:
            output = convert(replace(table, rows=table.rows.drop(FILE_INDEX_COLUMN)), options)
            file_indices = table.rows.select(FILE_INDEX_COLUMN).collect().to_series()
            if output.questions is not None and output.images is None and len(file_indices):
                return _separate_conflicting_files(output, output.questions, files, file_indices)
    return []


def _read_as_one_table(files: list[SourceFile], options: ReadOptions) -> SourceTable | None:
    source = replace(files[0], name=f"{files[0].name} and {len(files) - 1:,} other files, read as one table")
    if files[0].path.suffix.lower() in _DELIMITED_SUFFIXES:
        rows = read_delimited_files(files, build_header_hints(options))
        return SourceTable(source, rows.lazy(), is_untyped=True)
    tables = list(read_tables(files, options))
    layouts = {(table.split, *table.rows.collect_schema().items()) for table in tables}
    if len(tables) != len(files) or len(layouts) > 1:
        return None
    frames = pl.collect_all(table.rows for table in tables)
    file_indices = pl.Series(
        FILE_INDEX_COLUMN, [i for i, frame in enumerate(frames) for _ in range(len(frame))]
    )
    return SourceTable(source, pl.concat(frames).with_columns(file_indices).lazy(), tables[0].split)


def _separate_conflicting_files(
    output: ReaderOutput, rows: pl.DataFrame, files: list[SourceFile], file_indices: pl.Series
) -> list[ReaderOutput]:
    """Give its own output to each file whose ids or rows collide, since assembly resolves that by source."""
    content = [name for name in ("question", "image_id", "file_name", "image_ids") if name in rows.columns]
    rows = rows.with_columns(file_indices)
    conflicts = [pl.col(FILE_INDEX_COLUMN).n_unique().over(content) > 1]
    if "question_id" in rows.columns:
        conflicts.append(pl.col("question_id").is_duplicated() & pl.col("question_id").is_not_null())
    if "image_id" in rows.columns and "file_name" in rows.columns:
        conflicts.append(pl.col("file_name").drop_nulls().n_unique().over("image_id") > 1)
    conflicting_files = file_indices.filter(rows.select(pl.any_horizontal(conflicts)).to_series())
    is_separate = file_indices.is_in(conflicting_files.unique().implode())
    labels = pl.Series([ReaderOutput(file).label for file in files]).gather(file_indices)
    existing = pl.selectors.by_name("source", require_all=False).cast(pl.String)
    rows = rows.with_columns(source=pl.coalesce(existing, labels))
    separate_tables = rows.filter(is_separate).partition_by(
        FILE_INDEX_COLUMN, as_dict=True, include_key=False
    )
    outputs = [
        replace(output, file=files[index], questions=table) for (index,), table in separate_tables.items()
    ]
    if len(merged := rows.filter(~is_separate)):
        file = replace(files[merged[FILE_INDEX_COLUMN][0]], name=output.name)
        outputs.append(replace(output, file=file, questions=merged.drop(FILE_INDEX_COLUMN)))
    return outputs
