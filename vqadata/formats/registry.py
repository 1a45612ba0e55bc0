"""Reader discovery, and selection of the reader for a file or data frame."""

import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from vqadata.errors import InputError, format_examples, format_unknown_name
from vqadata.formats import readers
from vqadata.formats.base import Reader, ReaderOutput, ReadOptions, wrap_schema_errors
from vqadata.formats.benchmark_format import BenchmarkFormat
from vqadata.formats.column_aliases import has_column
from vqadata.formats.completeness import may_contain_rows, validate_skipped_files
from vqadata.formats.parsers.tabular import SourceTable, read_headers
from vqadata.formats.table.generic import TABLE_READER, has_mapped_columns, read_generic_table
from vqadata.formats.table.table_format import TableFormatReader
from vqadata.formats.webdataset import create_webdataset_reader
from vqadata.progress import logger
from vqadata.sources.files import HEAD_BYTES, SourceFile

_DATA_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".parquet", ".arrow", ".xlsx", ".xls", ".ods", ".zip")
_METADATA_FILENAMES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
# In reader version 1, these rejected every file that had an alias of `question`.
_VERSION_1_QUESTIONLESS_READERS = ("llava-questions", "captions")


@cache
def discover_readers() -> dict[str, Reader]:
    """Return every reader by name, in the order in which they are tried."""
    discovered = [
        TABLE_READER,
        create_webdataset_reader(lambda table, options: read_data_frame(table, None, options)),
    ]
    for module in pkgutil.iter_modules(readers.__path__, f"{readers.__name__}."):
        discovered += getattr(importlib.import_module(module.name), "READERS", ())
    discovered.sort(key=lambda reader: (reader.order, reader.name))
    return {reader.name: reader for reader in discovered}


def get_reader(format_name: str) -> Reader:
    """Return the reader called `format_name`, or raise `InputError`."""
    if format_name not in discover_readers():
        raise InputError(format_unknown_name("format", format_name, discover_readers()))
    return discover_readers()[format_name]


def assign_readers(
    files: Sequence[SourceFile], format_name: str | None, options: ReadOptions
) -> Iterator[tuple[Reader, SourceFile]]:
    """Yield each file with its reader. Unrecognised files inside a directory or archive are skipped."""
    requested_reader = None if format_name is None else get_reader(format_name)
    recognised, skipped = [], []
    for file in files:
        suffix = file.path.suffix.lower()
        if not file.head.strip() and (file.is_explicit or suffix in _DATA_SUFFIXES):
            raise InputError(f"{file.name} is empty.")
        if not file.is_explicit and _is_metadata_file(file):
            continue
        if reader := _select_reader(file, requested_reader, options):
            recognised.append(file)
            yield reader, file
        elif may_contain_rows(file):
            if suffix == ".json" and (file.json_preview is None or len(file.head) < HEAD_BYTES):
                file.read_json()  # it may be a corrupt question file, so raise its syntax error
            skipped.append(file)
    if requested_reader is None and options.version > 1:
        validate_skipped_files(skipped, recognised, options)
    if skipped_names := [file.name for file in skipped]:
        logger.warning(f"Skipped files that no reader recognises: {format_examples(skipped_names, 10)}.")


def read_data_frame(table: SourceTable, format_name: str | None, options: ReadOptions) -> ReaderOutput:
    """Read an in-memory table. It has no file, so its format is detected from its columns alone."""
    reader = _select_frame_reader(table, options) if format_name is None else get_reader(format_name)
    read = reader.table_format.read_table if isinstance(reader, TableFormatReader) else read_generic_table
    with wrap_schema_errors(table.name, reader.name):
        output = read(table, options)
    return replace(output, format=output.format or reader.name)


def _select_frame_reader(table: SourceTable, options: ReadOptions) -> Reader:
    for reader in _list_benchmark_readers(options) if options.columns else _list_readers(options):
        if isinstance(reader, TableFormatReader) and reader.table_format.match_table(table):
            return reader
    return TABLE_READER


def _select_reader(file: SourceFile, requested_reader: Reader | None, options: ReadOptions) -> Reader | None:
    if file.tar_members:
        return get_reader("webdataset")
    if requested_reader is not None and requested_reader.name != "webdataset":
        return requested_reader if file.is_explicit or requested_reader.recognises(file) else None
    if options.columns and has_mapped_columns(file, options):
        benchmark_readers = _list_benchmark_readers(options)
        return next((reader for reader in benchmark_readers if reader.recognises(file)), TABLE_READER)
    # For a file of unknown format, the generic table reader gives the most specific error.
    default = TABLE_READER if file.is_explicit else None
    candidates = _list_readers(options)
    if options.version == 1 and has_column(read_headers(file), "question"):
        candidates = [reader for reader in candidates if reader.name not in _VERSION_1_QUESTIONLESS_READERS]
    return next((reader for reader in candidates if reader.recognises(file)), default)


def _list_readers(options: ReadOptions) -> list[Reader]:
    return [reader for reader in discover_readers().values() if reader.first_version <= options.version]


def _list_benchmark_readers(options: ReadOptions) -> list[Reader]:
    """Return the readers that apply despite `--column`, so that it cannot disable a benchmark's groups."""
    return [
        reader
        for reader in (discover_readers().values() if options.version > 1 else ())
        if isinstance(reader, TableFormatReader) and isinstance(reader.table_format, BenchmarkFormat)
    ]


def _is_metadata_file(file: SourceFile) -> bool:
    """Return whether `file` is a `datasets` or Croissant metadata file."""
    is_json_ld = isinstance(file.json_preview, dict) and "@context" in file.json_preview
    return file.path.name in _METADATA_FILENAMES or is_json_ld
