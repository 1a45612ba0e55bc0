"""Text files with one value per line."""

from collections.abc import Mapping

import polars as pl

from vqadata.errors import InputError
from vqadata.sources.files import SourceFile


def get_first_line(file: SourceFile) -> str:
    """Return the first non-empty line within the first 2,000 bytes, stripped."""
    return file.head[:2000].decode(errors="replace").strip().partition("\n")[0].strip()


def read_lines(file: SourceFile) -> pl.Series:
    """Return the stripped lines of `file`, without trailing empty lines."""
    text = file.read_text().rstrip()
    return pl.Series(text.split("\n") if text else [], dtype=pl.String).str.strip_chars()


def read_parallel_files(files: Mapping[str, SourceFile]) -> pl.DataFrame:
    """Read line-aligned files as the columns named by their keys. Empty lines become null."""
    columns = {name: read_lines(file) for name, file in files.items()}
    if len(set(map(len, columns.values()))) > 1:
        line_counts = ", ".join(f"{files[name].name} has {len(lines):,}" for name, lines in columns.items())
        raise InputError(
            f"These files must have equally many lines, but {line_counts}. One may be truncated."
        )
    return pl.DataFrame(columns).select(pl.all().replace("", None))
