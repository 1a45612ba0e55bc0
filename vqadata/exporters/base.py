"""The definition of an export format, and what its `write` function receives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    import polars as pl

    from vqadata.core.dataset import Dataset
    from vqadata.exporters.image_files import ImageByteReader

type FormatOption = Literal[
    "columns", "name", "license", "card", "previous", "min_count", "partial_conversations"
]


@dataclass(frozen=True, kw_only=True)
class ExportContext:
    """The state of one export. The fields from `split` to `min_count` are the options of `export`."""

    format: str
    #: The dataset before filtering, for its metadata and history. It still has the hidden answers.
    source: Dataset
    split: str | None
    images: bool
    hide_answers: tuple[str, ...]
    columns: tuple[str, ...]
    name: str | None
    license: str | None
    card: Mapping[str, Any] | str | PathLike[str] | None
    previous: Dataset | None
    min_count: int | None
    #: The custom columns that were removed from the rows.
    omitted_columns: tuple[str, ...]
    #: The columns that link rows which must stay in one split. `load` restores the links from them.
    link_columns: tuple[str, ...] = ()
    #: The columns in which pseudonyms replace values.
    pseudonym_columns: tuple[str, ...] = ()
    #: Reads images for a format that embeds them. None if `images` is false or the dataset has none.
    image_bytes: ImageByteReader | None = None
    #: The output file's extension in lower case, which the staging path lacks. None for a directory.
    file_suffix: str | None = None


class WriteResult(NamedTuple):
    """Entries for the export's manifest."""

    columns: tuple[str, ...] = ()
    leakage: tuple[str, ...] = ()
    card_digest: str | None = None


@dataclass(frozen=True, kw_only=True)
class Exporter:
    """An export format. `export` selects the rows, hides answers, and replaces the output atomically.

    Args:
        description: One line for `vqadata export --help`.
        write: `write(data, path, context)` writes the rows.
        suffix: The extension of the format's files, such as ".txt". `write` is then called once for each
            file: the output file, or each split's file in an output directory. Without a suffix, it is
            called once, with the output directory.
        other_suffixes: Other extensions that an output file may have, given in `context.file_suffix`.
        options: The format-specific options of `export` that it accepts. A format that accepts `columns`
            is assumed to store every column of the rows.
        images: "referenced" writes images that have no file next to the output, and puts every image's
            path in the image table's `file_name`. "embedded" provides `context.image_bytes` instead.
            "unused" writes no images.
        stores_links: `write` stores `context.link_columns`. Otherwise `export` warns that groups are lost.
        list_inline_images: For "referenced" images, returns the ids of those that `write` embeds anyway.
        is_published: Replace private ids, and omit the custom columns that `columns` does not name.
    """

    description: str
    write: Callable[[Dataset, Path, ExportContext], WriteResult | None]
    suffix: str | None = None
    other_suffixes: tuple[str, ...] = ()
    options: tuple[FormatOption, ...] = ()
    images: Literal["referenced", "embedded", "unused"] = "referenced"
    stores_links: bool = False
    list_inline_images: Callable[[Dataset, ExportContext], pl.Series] | None = None
    is_published: bool = False
