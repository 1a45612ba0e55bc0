"""`load`: read any combination of sources into one dataset."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from vqadata.core.dataset import Dataset, open_dataset
from vqadata.core.manifest import InputFile, StepRecord, WordLists, is_dataset_directory
from vqadata.errors import InputError, format_count, format_unknown_name
from vqadata.formats.assemble import assemble_dataset
from vqadata.formats.base import READER_VERSION, ReaderOutput, ReadOptions
from vqadata.formats.column_aliases import find_group_columns, find_header, has_column
from vqadata.formats.completeness import validate_shards
from vqadata.formats.invalid_rows import DroppedRowLog
from vqadata.formats.parsers.column_selectors import (
    replace_positions,
    select_nested_field,
    split_column_mapping,
)
from vqadata.formats.parsers.hugging_face import read_dataset_splits
from vqadata.formats.parsers.tabular import SourceTable
from vqadata.formats.readers.image_directories import SPLIT_DIRECTORY_PATTERN, read_image_directory
from vqadata.formats.readers.vqa import reassign_vqa_files
from vqadata.formats.reconcile import reconcile_outputs
from vqadata.formats.registry import assign_readers, get_reader, read_data_frame
from vqadata.formats.source_leakage import describe_source_leakage
from vqadata.formats.transcoding import transcode_file, validate_encoding
from vqadata.images.locate import locate_images
from vqadata.progress import logger
from vqadata.sources.catalogue import expand_catalogue_sources
from vqadata.sources.files import SourceFile, list_source_files
from vqadata.sources.locate import format_source_location, resolve_local_path
from vqadata.storage.checksums import compute_file_sha256
from vqadata.text.languages import get_lexicon, read_word_lists
from vqadata.text.question_types import refine_answer_types

type Location = str | os.PathLike[str]
#: A location, a dataset, or anything that polars can convert to a data frame.
type Source = Any
#: A dataset, a local file or directory, or in-memory rows by split name (None if unnamed).
type OpenedSource = Dataset | Path | list[tuple[str | None, pl.LazyFrame]]

IMPORT_STEP_NAME = "import"


class ImportOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The arguments of `load`. A history records them, except for those that have their default."""

    sources: list[Any]
    images: list[Any]
    columns: dict[str, str]
    groups: list[str]
    format: str | None
    as_split: str | None
    encoding: str | None = None
    no_header: bool = False
    drop_invalid: bool = False
    default_split: str | None = None
    word_lists: WordLists | None = None
    reader_version: int = 1


def load(
    *sources: Source,
    images: Location | Sequence[Location] = (),
    columns: Mapping[str, str | int] | None = None,
    groups: str | Sequence[str] = (),
    format: str | None = None,
    as_split: str | None = None,
    default_split: str | None = None,
    encoding: str | None = None,
    no_header: bool = False,
    drop_invalid: bool = False,
    word_lists: Location | None = None,
    exact_copies: bool = False,
    allow_leakage: bool = True,
) -> Dataset:
    """Read any combination of sources into one dataset.

    Args:
        sources: Dataset directories, files, archives, directories of files, URLs, datasets, data frames,
            or Hugging Face datasets.
        images: Directories or zip archives that contain the image files.
        columns: Maps vqadata's column names to source headers, such as `{"question": "Frage"}`. `a+b` is
            a composite id, and `metadata.task` is a nested field, which may be given any name.
        groups: Columns whose equal values keep rows in one split. Patient, subject, study, case and video
            id columns are detected automatically.
        format: The name of the reader to use. By default it is detected from the contents.
        as_split: Assign every row to this split.
        default_split: The split of the sources whose own cannot be told from their name or contents.
        encoding: The encoding of the text files, such as `cp1252` or `utf-16`. The default is UTF-8.
        no_header: The tables have no header row, and `columns` has positions, starting at 1.
        drop_invalid: Move a table's malformed rows to `dropped`, with their reasons, instead of failing.
        word_lists: A TOML file of `yes`, `no`, `how_many` and `numbers`, for a language that is not bundled.
        exact_copies: In splits, folds and leakage checks, link only the images that are identical, resized or
            recompressed, and not those that are cropped or otherwise edited.
        allow_leakage: If false, it is an error, and not a warning, when another source puts an image or group
            of a split dataset in a second split.
    """
    options = ImportOptions(
        sources=list(sources),
        images=[images] if isinstance(images, str | os.PathLike) else list(images),
        columns={name: str(selector) for name, selector in (columns or {}).items()},
        groups=[groups] if isinstance(groups, str) else list(groups),
        format=format,
        as_split=as_split,
        encoding=encoding,
        no_header=no_header,
        drop_invalid=drop_invalid,
        default_split=default_split,
        word_lists=read_word_lists(resolve_local_path(word_lists)) if word_lists else None,
        reader_version=READER_VERSION,
    )

    def check_leakage(dataset: Dataset, datasets: list[Dataset]) -> None:
        if (
            message := describe_source_leakage(dataset.with_metadata(exact_copies=exact_copies), datasets)
        ) is None:
            return
        if not allow_leakage and any(len(each.splits) > 1 for each in datasets):
            raise InputError(f"{message} To combine them as they are, pass --allow-leakage.")
        logger.warning(message)

    dataset = run_import(options, check_leakage)
    return dataset.with_metadata(exact_copies=True) if exact_copies else dataset


def run_import(
    options: ImportOptions, check_leakage: Callable[[Dataset, list[Dataset]], None] | None = None
) -> Dataset:
    """Load `options.sources`, and record `options` in the history.

    If there are several sources, `check_leakage` receives the result and those that were datasets.
    """
    if not options.sources:
        raise InputError("No source was given. Pass at least one file, directory or URL.")
    sources = tuple(expand_catalogue_sources(options.sources))
    image_locations = expand_catalogue_sources(options.images)
    read_options, nested_fields = _build_read_options(options)
    opened_sources = [_open_source(source) for source in sources]
    existing = None
    if len(sources) == 1 and not options.as_split and isinstance(opened_sources[0], Dataset):
        if read_options.columns:
            raise InputError("--column maps the headers of a table, but this source is already a dataset.")
        dataset = existing = opened_sources[0]
    else:
        dataset = _read_sources(sources, opened_sources, read_options, options.format, options.encoding)
    for name in options.groups:
        if "." in name and find_header(name, [*dataset.columns, *nested_fields]) is None:
            nested_fields[name] = name
    dataset = _add_nested_fields(dataset, nested_fields)
    dataset = _add_groups(dataset, options.groups, detect_groups=existing is None)
    dataset = _add_word_lists(dataset, options.word_lists, opened_sources)
    if image_locations:
        if len(dataset) and not dataset.select(pl.col("image_id").count()).item():
            raise InputError("--images was given, but no row has an image. Also pass --column image=HEADER.")
        dataset = locate_images(dataset, image_locations)
    elif existing is not None and dataset.metadata == existing.metadata:
        return existing
    if check_leakage and len(sources) > 1:
        check_leakage(dataset, [opened for opened in opened_sources if isinstance(opened, Dataset)])
    serialized_sources = []
    if existing is None:
        serialized_sources = list(map(_serialize_source, sources, opened_sources, strict=True))
    recorded_options = msgspec.structs.replace(
        options, sources=serialized_sources, images=list(map(format_source_location, image_locations))
    )
    inherited_count = sum(len(opened.dropped) for opened in opened_sources if isinstance(opened, Dataset))
    dropped_count = len(read_options.dropped or ()) + max(0, len(dataset.dropped) - inherited_count)
    record = StepRecord(
        IMPORT_STEP_NAME,
        msgspec.to_builtins(recorded_options),
        rows_in=len(dataset) + dropped_count,
        rows_out=len(dataset),
        rows_dropped=dropped_count,
        rebuildable=None not in serialized_sources,
    )
    if read_options.dropped:
        dataset = _add_dropped_rows(dataset, read_options.dropped)
    return dataset.with_metadata(steps=(record,) if existing is None else (*existing.history, record))


def _build_read_options(options: ImportOptions) -> tuple[ReadOptions, dict[str, str]]:
    """Validate `options`. Return those for the readers, and the nested fields to add by column name."""
    columns = options.columns
    if options.encoding is not None:
        validate_encoding(options.encoding)
    if options.no_header:
        if not has_column(columns, "question"):
            raise InputError("--no-header needs --column question=POSITION, where the first column is 1.")
        columns = {name: replace_positions(name, selector) for name, selector in columns.items()}
    columns, nested_fields = split_column_mapping(columns)
    read_options = ReadOptions(
        columns=columns,
        no_header=options.no_header,
        as_split=options.as_split,
        default_split=options.default_split,
        dropped=DroppedRowLog() if options.drop_invalid else None,
        version=options.reader_version,
    )
    return read_options, nested_fields


def _add_nested_fields(dataset: Dataset, selectors: Mapping[str, str]) -> Dataset:
    """Add a passthrough column for each nested field in `selectors`."""
    for name, selector in selectors.items():
        if name in dataset.columns:
            raise InputError(f"--column {name}={selector}: the column {name!r} exists. Choose another name.")
        if (field := select_nested_field(dataset.questions, selector)) is None:
            raise InputError(format_unknown_name("column or nested field", selector, dataset.columns))
        passthrough_columns = (*dataset.metadata.carried, name)
        dataset = dataset.with_columns(field.alias(name)).with_metadata(carried=passthrough_columns)
    return dataset


def _add_word_lists(dataset: Dataset, word_lists: WordLists | None, sources: list[OpenedSource]) -> Dataset:
    """Store `word_lists`, or else those of the first source that has any, and update the answer types."""
    inherited = (source.metadata.word_lists for source in sources if isinstance(source, Dataset))
    if (word_lists := word_lists or next(filter(None, inherited), None)) == dataset.metadata.word_lists:
        return dataset
    dataset = dataset.with_metadata(word_lists=word_lists)
    rows = dataset.select("question", "answer", "answer_type")
    return dataset.with_columns(refine_answer_types(rows, get_lexicon(dataset)))


def _add_dropped_rows(dataset: Dataset, log: DroppedRowLog) -> Dataset:
    dropped = log.to_frame(IMPORT_STEP_NAME)
    for reason, row_count in dropped["reason"].value_counts().sort("reason").iter_rows():
        logger.warning(f"Dropped {format_count(row_count, 'invalid row')}: {reason}.")
    if not len(dataset):
        raise InputError("No valid row is left. To see the first error, run without --drop-invalid.")
    return replace(dataset, dropped=pl.concat([dataset.dropped, dropped]))


def _open_source(source: Source) -> OpenedSource:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | os.PathLike):
        path = resolve_local_path(source)
        return open_dataset(path) if is_dataset_directory(path) else path
    try:
        splits = read_dataset_splits(source)
        return [(None, _to_lazy_frame(source))] if splits is None else splits
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"This {type(source).__name__} cannot be read as a table: {cause}. "
            "Pass a path, a URL, or a table of strings and numbers."
        ) from error


def _to_lazy_frame(table: Any) -> pl.LazyFrame:
    """Convert `table`, inferring the schema from all records. Mixed numbers and strings become strings."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy()
    if (pandas := sys.modules.get("pandas")) and isinstance(table, pandas.DataFrame):
        table = table.reset_index(drop=table.index.name in (None, *table.columns))
        names = (name for name, cells in table.items() if cells.dtype == object and str in map(type, cells))
        table = table.astype(dict.fromkeys(names, "string"))
    return pl.DataFrame(table, infer_schema_length=None, strict=False).lazy()


def _serialize_source(source: Source, opened: OpenedSource) -> Any:
    """Return the location or history from which `verify --rebuild` can reload `source`, or else None."""
    if isinstance(opened, Dataset):
        return {"steps": msgspec.to_builtins(opened.history)}
    return format_source_location(source) if isinstance(opened, Path) else None


def _read_sources(
    sources: Sequence[Source],
    opened_sources: Sequence[OpenedSource],
    options: ReadOptions,
    format_name: str | None,
    encoding: str | None,
) -> Dataset:
    outputs: list[ReaderOutput] = []
    files_by_format: dict[str, list[SourceFile]] = defaultdict(list)
    locations: dict[Path, str] = {}
    seen_files: set[tuple[Path, str]] = set()
    parents = {opened.absolute().parent for opened in opened_sources if isinstance(opened, Path)}
    # Matches train/q.csv with test/q.csv. A single parent may be called dev or test for unrelated reasons.
    include_parent = len(parents) > 1 and all(re.match(SPLIT_DIRECTORY_PATTERN, p.name) for p in parents)
    for number, (source, opened) in enumerate(zip(sources, opened_sources, strict=True), 1):
        label = Path(source).resolve().name if isinstance(source, str | os.PathLike) else f"source_{number}"
        if isinstance(opened, Dataset):
            outputs.append(_to_reader_output(opened, label))
        elif isinstance(opened, list):
            tables = (SourceTable(label, rows, split) for split, rows in opened)
            outputs += [read_data_frame(table, format_name, options) for table in tables]
        elif assignments := list(
            assign_readers(
                _list_files(opened, include_parent, encoding, options.version), format_name, options
            )
        ):
            for reader, file in assignments:
                file_key = (file.container.resolve(), file.name.removesuffix(str(file.container)))
                if file_key not in seen_files:  # a file that is passed twice is read once
                    seen_files.add(file_key)
                    files_by_format[reader.name].append(file)
                    location = source if file.container == opened else file.container
                    locations[file.container] = format_source_location(location)
        elif (image_pool := read_image_directory(opened)) is not None:
            outputs.append(_to_reader_output(image_pool, label))
        else:
            raise InputError(f"{source} contains no file in a supported format. See `vqadata formats`.")
    if options.version > 1:
        validate_shards(file for files in files_by_format.values() for file in files)
        reassign_vqa_files(files_by_format)
    with ThreadPoolExecutor(1) as executor:
        checksums = executor.map(compute_file_sha256, locations)
        for name, files in sorted(files_by_format.items()):
            outputs += get_reader(name).read_files(sorted(files, key=lambda file: file.name), options)
        outputs = reconcile_outputs(outputs, options)
        dataset = assemble_dataset(outputs, options)
        inputs = [
            InputFile(path.name, location, checksum)
            for (path, location), checksum in zip(locations.items(), checksums, strict=True)
        ]
    inherited = [opened.metadata for opened in opened_sources if isinstance(opened, Dataset)]
    formats = {output.format for output in outputs if output.format}
    return dataset.with_metadata(
        inputs=tuple(dict.fromkeys([*(file for metadata in inherited for file in metadata.inputs), *inputs])),
        formats=tuple(sorted(formats.union(*(metadata.formats for metadata in inherited)))),
    )


def _list_files(path: Path, include_parent: bool, encoding: str | None, version: int) -> list[SourceFile]:
    """List the files under `path`. With `include_parent`, their paths start at the parent directory."""
    parent = path.absolute().parent.name
    files = list_source_files(path, keep_shards=version > 1)
    files = [transcode_file(file, encoding) if encoding else file for file in files]
    return [replace(file, path=parent / file.path) for file in files] if include_parent else files


def _to_reader_output(dataset: Dataset, label: str) -> ReaderOutput:
    return ReaderOutput(
        file=label,
        questions=dataset.questions.collect() if len(dataset) else None,
        images=dataset.images,
        metric=dataset.metadata.metric,
        groups=dataset.metadata.groups,
        slices=dataset.metadata.slices,
        origin=dataset,
    )


def _add_groups(dataset: Dataset, requested_groups: Iterable[str], detect_groups: bool) -> Dataset:
    """Add `requested_groups` to the group columns and, with `detect_groups`, patient-like id columns."""
    groups = list(dataset.metadata.groups)
    dtypes = dataset.questions.collect_schema()
    for name in requested_groups:
        if (column := find_header(name, dataset.columns)) is None:
            raise InputError(f"--group: {format_unknown_name('column', name, dataset.columns)}")
        if dtypes[column].is_nested():
            raise InputError(f"--group needs one value per row, but {column!r} has type {dtypes[column]}.")
        groups.append(column)
    for column in find_group_columns(dataset.questions) if detect_groups else ():
        if column not in groups:
            logger.warning(f"Using {column!r} as a group column: rows with the same value stay in one split.")
            groups.append(column)
    return dataset.with_metadata(groups=tuple(dict.fromkeys(groups)))
