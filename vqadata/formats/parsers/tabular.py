"""One interface to every tabular container: JSON, JSON Lines, CSV, TSV, xlsx, Parquet and Arrow."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import polars as pl

from vqadata.errors import InputError, format_examples
from vqadata.formats.base import ReadOptions, infer_split_from_name
from vqadata.formats.column_aliases import get_aliases, has_column, normalise_header
from vqadata.formats.parsers.cell_grid import HeaderHints
from vqadata.formats.parsers.column_selectors import list_selector_roots
from vqadata.formats.parsers.columnar import ExportMetadata, is_columnar, read_export_metadata, scan_columnar
from vqadata.formats.parsers.delimited import detect_header, read_delimited
from vqadata.formats.parsers.json_layouts import read_json_arrays, read_json_headers, read_json_tables
from vqadata.formats.parsers.text_lines import get_first_line
from vqadata.formats.parsers.workbook import is_workbook, read_sheet_headers, read_sheets
from vqadata.progress import logger
from vqadata.sources.files import SourceFile

_LEGACY_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"
_DEFAULT_HINTS = HeaderHints(frozenset([*get_aliases(), "caption"]), frozenset(get_aliases("question")))
_SHARD_SUFFIX = re.compile(r"-\d{5}-of-\d{5}.*")


@dataclass(frozen=True)
class SourceTable:
    """A table under its source's own headers."""

    source: SourceFile | str
    #: Lazy, because the rows may contain embedded images.
    rows: pl.LazyFrame
    #: The split inferred from the name of its sheet, JSON key or shards.
    split: str | None = None
    #: True if every column is a string only because the container has no types.
    is_untyped: bool = False
    metadata: ExportMetadata = field(default_factory=ExportMetadata)

    @property
    def name(self) -> str:
        return self.source if isinstance(self.source, str) else self.source.name

    @property
    def relative_name(self) -> str:
        """The name without the directories above the source, which differ between machines."""
        return self.source if isinstance(self.source, str) else str(self.source.path)


def read_tables(files: Sequence[SourceFile], options: ReadOptions) -> Iterator[SourceTable]:
    """Yield one table for each set of shards, sheet, JSON array of records, or other file."""
    shard_sets = defaultdict(list)
    for file in files:
        shard_sets[_SHARD_SUFFIX.sub("", file.name) if is_columnar(file) else file.name].append(file)
    for shards in shard_sets.values():
        with _wrap_parse_errors(file := shards[0]):
            if is_columnar(file):
                rows = pl.concat(map(scan_columnar, shards), how="diagonal_relaxed")
                split = _match_compound_split(_SHARD_SUFFIX.sub("", file.path.name))
                yield SourceTable(file, rows, split, metadata=read_export_metadata(file))
            else:
                yield from _read_row_tables(file, build_header_hints(options), options)


def read_rows(file: SourceFile, expected_headers: Iterable[str]) -> pl.DataFrame:
    """Read a table that is not a question table. `expected_headers` identifies its header row."""
    headers = frozenset(map(normalise_header, expected_headers))
    with _wrap_parse_errors(file):
        if is_columnar(file):
            return scan_columnar(file).collect()
        frames = [
            table.rows for table in _read_row_tables(file, HeaderHints(headers, headers), ReadOptions())
        ]
        return pl.concat(frames, how="diagonal_relaxed").collect()


def read_headers(file: SourceFile, options: ReadOptions | None = None) -> tuple[str, ...]:
    """Return the column names that appear at the start of `file`, or () if it is not a table."""
    return _read_headers_cached(file, build_header_hints(options) if options else _DEFAULT_HINTS)


@lru_cache(maxsize=4)  # each reader in turn requests the same file's headers
def _read_headers_cached(file: SourceFile, hints: HeaderHints) -> tuple[str, ...]:
    suffix = file.path.suffix.lower()
    if is_columnar(file):
        with _wrap_parse_errors(file):
            return tuple(scan_columnar(file).collect_schema())
    if is_workbook(file):
        return tuple(read_sheet_headers(file, hints) if file.is_explicit or suffix == ".xlsx" else ())
    if file.json_preview is not None:
        return tuple(read_json_headers(file, partial(_has_any_header, hints.question_headers)))
    cells = detect_header(file, hints).cells
    # A prose file in the same directory may have the word "question" on a line of its own.
    is_delimited_text = suffix in ("", ".txt", ".tab") and len(cells) > 1
    return tuple(cells if file.is_explicit or suffix in (".csv", ".tsv") or is_delimited_text else ())


def build_header_hints(options: ReadOptions) -> HeaderHints:
    """Return the aliases, together with the headers and positions in `options.columns`."""
    known_headers, question_headers = _DEFAULT_HINTS.known_headers, _DEFAULT_HINTS.question_headers
    for name, selector in options.columns.items():
        headers = set(map(normalise_header, list_selector_roots(selector)))
        known_headers |= headers
        if has_column([name], "question"):
            question_headers |= headers
    positions = re.findall(r"column_(\d+)", " ".join(options.columns.values())) if options.no_header else ()
    return HeaderHints(known_headers, question_headers, max(map(int, positions), default=0))


def _has_any_header(normalised_names: frozenset[str], headers: Iterable[str]) -> bool:
    return not normalised_names.isdisjoint(map(normalise_header, headers))


def _read_row_tables(file: SourceFile, hints: HeaderHints, options: ReadOptions) -> Iterator[SourceTable]:
    """Yield the tables of a workbook, a JSON file or a delimited file."""
    has_question = partial(_has_any_header, hints.question_headers)
    suffix = file.path.suffix.lower()
    is_json = file.head.lstrip().startswith((b"{", b"[")) and suffix not in (".csv", ".tsv")
    if file.head.startswith(_LEGACY_EXCEL_MAGIC):
        raise InputError(f"{file.name} is a legacy or encrypted Excel file. Save it as plain .xlsx or CSV.")
    if is_workbook(file):
        sheets = read_sheets(file, hints, options)
        frames = {name: rows for name, rows in sheets.items() if has_question(rows.columns)} or sheets
        if skipped := [name for name in sheets if name not in frames]:
            logger.warning(
                f"In {file.name}, skipped the sheets without a question column: {format_examples(skipped)}."
            )
    elif is_json and hints.max_position:
        frames = {"": read_json_arrays(file)}
    elif is_json:
        frames = read_json_tables(file, has_question, options.dropped)
    elif suffix in (".json", ".jsonl"):
        first_line = format_examples([get_first_line(file)])
        raise InputError(f"{file.name} is not JSON: it starts with {first_line}, not [ or {{.")
    else:
        frames = {"": read_delimited(file, hints, options.dropped)}
    if not frames:
        raise InputError(f"{file.name} is empty.")
    for key, rows in frames.items():
        member = replace(file, name=f"{key!r} in {file.name}", path=file.path / re.sub(r"[./]", "_", key))
        split = _match_compound_split(key) or infer_split_from_name(key)
        yield SourceTable(member if len(frames) > 1 else file, rows.lazy(), split, is_untyped=not is_json)


def _match_compound_split(name: str) -> str | None:
    """Return `name` if it is a split name with a suffix, such as `test_ood`, or else None."""
    return name if re.match(r"(?i)(?:train|val|valid|validation|dev|test|testdev)_\w+$", name) else None


@contextmanager
def _wrap_parse_errors(file: SourceFile) -> Iterator[None]:
    """Convert a parsing library's errors to an `InputError` that names `file`."""
    try:
        yield
    except InputError:
        raise
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        OSError,
        ValueError,
        NotImplementedError,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{file.name} is truncated or corrupt: {cause}. Download or export it again."
        ) from error
