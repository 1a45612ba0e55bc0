"""Checks that the files which will be read are the whole dataset."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

from vqadata.errors import InputError, format_examples
from vqadata.formats.base import ReadOptions
from vqadata.formats.column_aliases import has_column, normalise_header
from vqadata.formats.parsers.tabular import read_headers
from vqadata.formats.source_splits import infer_split_from_path
from vqadata.sources.files import SourceFile

_COUNTED_SHARD = re.compile(r"(.*[-_.])(\d{1,9})[-_]of[-_](\d{1,9})(?!\d).*")
_NUMBERED_TAR = re.compile(r"(.*\D|)(\d{3,9})\.(?:tar|tar\.gz|tgz)")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xlsx")
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".zst", ".bz2", ".xz", ".7z", ".rar", ".zip")
_PARTIAL_DOWNLOAD_SUFFIXES = (".part", ".crdownload", ".incomplete")
_QUESTION_END = re.compile(r"""[?\uff1f\u061f](?:[",;\t\r\n|]|$)""")
_SAMPLE_FILE_COUNT = 8


def validate_shards(files: Iterable[SourceFile]) -> None:
    """Raise `InputError` if a set of numbered shards has a gap. One shard, passed by name, is a sample."""
    shard_sets: dict[tuple[str, str, int | None], dict[int, SourceFile]] = defaultdict(dict)
    for file in files:
        directory = str((file.container.absolute() / (file.member_path or "")).parent)
        if match := _COUNTED_SHARD.fullmatch(file.path.name):
            shard_sets[directory, match[1], int(match[3])][int(match[2])] = file
        elif (
            file.tar_members
            and not file.is_explicit
            and (match := _NUMBERED_TAR.fullmatch(file.container.name))
        ):
            shard_sets[directory, match[1], None][int(match[2])] = file
    for (_, _, declared_count), shards in shard_sets.items():
        first_file = shards[min(shards)]
        if declared_count is None:
            expected = range(min(shards), max(shards) + 1)
        else:
            start = int(max(shards) == declared_count)  # some writers count from 1
            expected = range(start, start + declared_count)
        if len(shards) < len(expected) and not (len(shards) == 1 and first_file.is_explicit):
            missing = islice((number for number in expected if number not in shards), 6)
            raise InputError(
                f"{first_file.name} is one of {len(expected):,} shards, and these are missing: "
                f"{format_examples(missing)}. Download them, or pass a single shard by name."
            )


def validate_skipped_files(
    skipped: Sequence[SourceFile], recognised: Sequence[SourceFile], options: ReadOptions
) -> None:
    """Raise `InputError` if a file that no reader recognises appears to be a part of the dataset."""
    skipped = [file for file in skipped if may_contain_rows(file)]
    if not skipped or not recognised:
        return
    splits = set(map(infer_split_from_path, recognised))
    sample_headers = (read_headers(file, options) for file in recognised[:_SAMPLE_FILE_COUNT])
    known_headers = {normalise_header(header) for headers in sample_headers for header in headers}
    stems = {(file.path.parent, file.path.name.split(".")[0]) for file in recognised}
    for file in skipped:
        is_extracted = (file.path.parent, file.path.name.split(".")[0]) in stems
        is_missing_split = infer_split_from_path(file.path.name) not in (None, *splits)
        suffix = file.path.suffix.lower()
        if suffix in _PARTIAL_DOWNLOAD_SUFFIXES or file.head.startswith(b"version https://git-lfs"):
            cause = "is an incomplete download. Download it again"
        elif suffix in _UNSUPPORTED_SUFFIXES:
            if is_extracted or not (
                is_missing_split or suffix in (".xls", ".ods") or _has_table_suffix(file)
            ):
                continue
            cause = "has an unsupported format. Extract it, or save it as CSV or .xlsx"
        elif suffix in (".parquet", ".arrow", ".xlsx") and not read_headers(file, options):
            cause = "is truncated or corrupt. Download or export it again"
        elif b"\0" in file.head and suffix not in (".parquet", ".arrow", ".xlsx"):
            cause = "is not UTF-8 text. Save it as UTF-8, or pass --encoding"
        elif _resembles_questions(file, headers := read_headers(file, options), known_headers) or (
            is_missing_split and None not in splits and suffix in _TABLE_SUFFIXES
        ):
            cause = (
                f"has no question column among {format_examples(headers, 12)}. Pass --column question=HEADER"
            )
        else:
            continue
        raise InputError(
            f"{file.name} {cause}. To load the dataset without it, pass the other files by name."
        )


def may_contain_rows(file: SourceFile) -> bool:
    suffixes = (".json", *_TABLE_SUFFIXES, *_UNSUPPORTED_SUFFIXES, *_PARTIAL_DOWNLOAD_SUFFIXES)
    return file.path.suffix.lower() in suffixes


def _has_table_suffix(file: SourceFile) -> bool:
    return file.path.stem.lower().endswith((".json", *_TABLE_SUFFIXES))


def _resembles_questions(file: SourceFile, headers: Sequence[str], known_headers: set[str]) -> bool:
    """Return whether `file` has the other files' columns but one, or shares some and contains questions."""
    shared_count = len(known_headers.intersection(map(normalise_header, headers)))
    is_renamed = shared_count == len(headers) - 1 == len(known_headers) - 1
    has_answers = has_column(headers, "answer") or has_column(headers, "answers")
    has_images = any(has_column(headers, name) for name in ("image_id", "file_name", "image_ids"))
    has_questions = _QUESTION_END.search(file.head.decode(errors="ignore")) is not None
    return (is_renamed and has_answers and has_images) or (has_questions and (has_images or is_renamed))
