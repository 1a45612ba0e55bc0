"""`--encoding`: conversion of text files to UTF-8, which every parser reads."""

import io
from dataclasses import replace

from vqadata.errors import InputError
from vqadata.formats.parsers.columnar import is_columnar
from vqadata.formats.parsers.workbook import is_workbook
from vqadata.sources.files import SourceFile

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson")


def validate_encoding(encoding: str) -> None:
    """Raise `InputError` unless `encoding` is the name of a text encoding."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"There is no encoding {encoding!r}. Use a name such as cp1252 or utf-16."
        ) from error


def transcode_file(file: SourceFile, encoding: str) -> SourceFile:
    """Return a view of the text file `file` in UTF-8. Any other file is returned unchanged."""
    is_text = file.is_explicit or file.path.suffix.lower() in _TEXT_SUFFIXES
    if not is_text or file.tar_members or is_columnar(file) or is_workbook(file):
        return file

    def open_as_utf8() -> io.BytesIO:
        try:
            return io.BytesIO(file.read().decode(encoding).encode())
        except UnicodeError as error:
            raise InputError(f"{file.name} is not {encoding} text: {error}. Check --encoding.") from error

    return replace(file, opener=open_as_utf8)
