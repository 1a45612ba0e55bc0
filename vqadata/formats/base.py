"""The reader interface: a `Reader` takes files and `ReadOptions`, and returns `ReaderOutput`s."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import normalise_split_name
from vqadata.errors import InputError, format_examples
from vqadata.formats.invalid_rows import DroppedRowLog
from vqadata.sources.files import SourceFile

#: The version of the rules for reading. A history records it, and is rebuilt under the same rules.
#: Version 1 accepted some ambiguous cells, and prefixed a whole split if a derived id collided.
READER_VERSION = 2

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:test[-_ ]?dev|train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?)(?![a-z])"
)


@dataclass(frozen=True)
class ReaderOutput:
    """The contents of one source, under the canonical column names.

    A reader returns only what its files contain. Missing ids, answers and types are derived afterwards.
    """

    #: The source file. Its name appears in messages, in the `source` column and in id prefixes.
    file: SourceFile | str
    #: No column is required. A `file_name` column names each row's image.
    questions: pl.DataFrame | None = None
    #: Image metadata by `image_id`, to be merged with that of other outputs.
    images: pl.DataFrame | pl.LazyFrame | None = None
    #: Columns to join to other outputs' questions by `question_id`. An unknown id is an error.
    attached: pl.DataFrame | None = None
    #: The split of rows that have none. If None, it is inferred from the file name.
    split: str | None = None
    #: The image collection that the image ids belong to, such as `coco`.
    collection: str | None = None
    metric: str | None = None
    groups: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()
    #: The source, if it was already a dataset.
    origin: Dataset | None = None
    #: The format to credit. Defaults to the reader's name.
    format: str | None = None
    #: If True, `questions` is used only when no other output has questions. Otherwise this output
    #: contributes only `images`, and the rows of `attached` whose ids exist.
    is_supplementary: bool = False
    #: If True, `questions` has only ids and answers, which label other outputs' rows with the same ids.
    is_answer_key: bool = False
    #: The source table's own column names, against which `--column` is validated.
    headers: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The source's name in messages."""
        return self.file if isinstance(self.file, str) else self.file.name

    @property
    def label(self) -> str:
        """The file name without directories or extensions, for id prefixes and the `source` column."""
        return self.file if isinstance(self.file, str) else self.file.path.name.split(".")[0]

    @property
    def default_split(self) -> str | None:
        return self.split or infer_split_from_name(self.file)


@dataclass(frozen=True)
class ReadOptions:
    """The options of `load` that readers receive."""

    #: Maps canonical column names to source headers.
    columns: Mapping[str, str] = field(default_factory=dict)
    #: If True, tables have no header row, and `columns` refers to `column_1`, `column_2` and so on.
    no_header: bool = False
    #: The split that replaces every row's own.
    as_split: str | None = None
    #: The split of sources that imply none. If None, it is train, unless other sources have splits.
    default_split: str | None = None
    #: Receives the invalid rows. If None, an invalid row is an error.
    dropped: DroppedRowLog | None = None
    version: int = READER_VERSION


@dataclass(frozen=True)
class Reader:
    """An input format. To register one, list it in `READERS` in any module of `vqadata.formats.readers`."""

    name: str
    description: str
    #: Tests whether a file has this format, from `file.json_preview` or `file.head` alone.
    recognises: Callable[[SourceFile], bool]
    #: Receives all recognised files in one call, so that it can join them.
    read: Callable[[Sequence[SourceFile], ReadOptions], Iterable[ReaderOutput]]
    #: Readers are tried in ascending order, so a more permissive reader needs a higher value.
    order: int = 50
    #: The `READER_VERSION` that added it. A history of an earlier version is rebuilt without it.
    first_version: int = 1
    #: The dataset's official metric. If None, the metric is inferred from the rows.
    metric: str | None = None
    #: False if it was tested only on files generated from the format's documentation.
    tested_on_real_files: bool = False
    #: The published dataset's name and authors, its citation, and the licence that its files state.
    #: All are None for a format that is not specific to one dataset.
    credit: str | None = None
    citation: str | None = None
    licence: str | None = None

    def read_files(self, files: Sequence[SourceFile], options: ReadOptions) -> list[ReaderOutput]:
        """Call `read`, set each output's `format`, and raise `InputError` for schema mismatches."""
        with wrap_schema_errors(format_examples([file.name for file in files]), self.name):
            outputs = self.read(files, options)
            return [replace(output, format=output.format or self.name) for output in outputs]


@contextmanager
def wrap_schema_errors(source_name: str, format_name: str) -> Iterator[None]:
    """Convert polars' errors about missing or mistyped fields to `InputError`."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0][:300]
        raise InputError(
            f"{source_name} cannot be read as the format {format_name!r}: {cause}. The file may be corrupt "
            "or edited. If it has another format, pass --format."
        ) from error


@contextmanager
def prefix_errors(source_name: str) -> Iterator[None]:
    """Prefix the message of any `InputError` with `source_name`."""
    try:
        yield
    except InputError as error:
        error.args = (f"{source_name}: {error}",)  # keeps the subclass and its attributes
        raise


def read_each(
    read_file: Callable[[SourceFile], ReaderOutput],
) -> Callable[[Sequence[SourceFile], ReadOptions], Iterable[ReaderOutput]]:
    """Return a `Reader.read` function for a format whose files are independent and take no options."""
    return lambda files, options: (read_file(file) for file in files)


def get_first_record(file: SourceFile, *keys: str) -> dict[str, Any]:
    """Return the first object of the JSON array at the top level or under one of `keys`, or else {}."""
    records = file.json_preview
    if isinstance(records, dict):
        records = next((records[key] for key in keys if key in records), None)
    return records[0] if isinstance(records, list) and records and isinstance(records[0], dict) else {}


def get_first_value(file: SourceFile) -> Any:
    """Return the first value of the file's top-level JSON object, or None if there is none."""
    return next(iter(file.json_preview.values()), None) if isinstance(file.json_preview, dict) else None


def infer_split_from_name(file: SourceFile | str) -> str | None:
    """Return the split in the innermost path component that names any, or None if it names several."""
    for component in [file] if isinstance(file, str) else reversed(file.path.parts):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", component).lower()
        if splits := set(map(normalise_split_name, _SPLIT_WORD.findall(words))):
            return splits.pop() if len(splits) == 1 else None
    return None
