"""Reading precomputed embeddings from the user's files."""

import io
import re
import statistics
import zipfile
from pathlib import Path

import numpy as np
import polars as pl

from vqadata.core.factorize import find_repeated_values
from vqadata.errors import InputError, format_examples
from vqadata.formats.casting import cast_to_string
from vqadata.formats.column_aliases import normalise_header
from vqadata.formats.parsers.tabular import read_rows
from vqadata.images.embedding import to_embedding_column, to_matrix
from vqadata.sources.files import list_source_files

_FORMAT_HINT = (
    "It needs image_id, and either embedding (a list of numbers) or columns numbered like d0, d1. "
    "From NumPy: np.savez(path, image_id=ids, embedding=vectors)."
)


def read_vectors(path: Path) -> pl.DataFrame:
    """Return `image_id, embedding` from a table, an .npz file or a directory of tables."""
    if path.suffix.lower() in (".npz", ".npy"):
        tables = {path.name: _read_numpy(path)}
    else:
        tables = {file.name: read_rows(file, ["image_id"]) for file in list_source_files(path)}
    try:
        parts = [_extract_vectors(table, name) for name, table in tables.items()]
        if not any(map(len, parts)):
            raise InputError(f"There are no vectors. {_FORMAT_HINT}")
        rows = pl.concat(parts)
        ids = rows["image_id"]
        if len(repeated_ids := find_repeated_values(ids)):
            raise InputError(
                f"There are several vectors for {format_examples(repeated_ids)}. Keep one for each image."
            )
        return rows.with_columns(to_embedding_column(to_matrix(rows["embedding"], ids)))
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from error


def _read_numpy(path: Path) -> pl.DataFrame:
    try:
        arrays = np.load(io.BytesIO(path.read_bytes()), allow_pickle=False)
        return pl.DataFrame({name: arrays[name] for name in ("image_id", "embedding")})
    except (
        OSError,
        ValueError,
        LookupError,
        EOFError,
        zipfile.BadZipFile,
        pl.exceptions.ShapeError,
    ) as error:
        raise InputError(f"{path.name} cannot be read ({error}). {_FORMAT_HINT}") from error


def _extract_vectors(table: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return `image_id, embedding` from `table`, whose file is called `name` in errors."""
    headers = {normalise_header(header): header for header in table.columns}
    if "imageid" not in headers:
        raise InputError(f"{name} has the columns {format_examples(table.columns)}. {_FORMAT_HINT}")
    ids = cast_to_string(table[headers["imageid"]]).alias("image_id")
    if ids.has_nulls():
        raise InputError(f"Record {ids.is_null().arg_true()[0] + 1:,} has no image_id.")
    if "embedding" in headers:
        cells = table[headers["embedding"]]
        if cells.dtype == pl.String:
            cells = cells.str.extract_all(r"[^\s,\[\]]+")
    else:
        # Use the most frequent prefix, so that a row index or a width is not read as a dimension.
        non_empty_headers = (column.name for column in table if column.count() or not len(table))
        matches = [match for header in non_empty_headers if (match := re.fullmatch(r"(.*?)(\d+)", header))]
        matches.sort(key=lambda match: int(match[2]))
        if not matches:
            raise InputError(f"{name} has the columns {format_examples(table.columns)}. {_FORMAT_HINT}")
        prefix = statistics.mode(match[1] for match in matches)
        dimensions = [match[0] for match in matches if match[1] == prefix]
        cells = table.select(pl.concat_list(table[header] for header in dimensions)).to_series()
    if not isinstance(cells.dtype, pl.List | pl.Array) or cells.dtype.inner.is_nested():
        raise InputError(f"The embedding should be a list of numbers, but is {cells.dtype}.")
    vectors = cells.cast(pl.List(pl.Float32), strict=False).fill_null([]).alias("embedding")
    if cells.dtype == pl.List(pl.String) and len(invalid_rows := vectors.list.contains(None).arg_true()):
        values = cells[invalid_rows[0]].filter(vectors[invalid_rows[0]].is_null())
        raise InputError(
            f"The vector of {ids[invalid_rows[0]]!r} holds {format_examples(values)}, not a number. "
            f"{_FORMAT_HINT}"
        )
    return pl.DataFrame([ids, vectors])
