"""The name of a source, for the title of a page."""

import os
from pathlib import PurePath

from vqadata.core.dataset import Dataset
from vqadata.formats.load import Source


def get_source_name(source: Source) -> str:
    """Return the last component of a path or URL, or the name of the first input file of a `Dataset`."""
    if isinstance(source, list | tuple) and source:
        return get_source_name(source[0])
    if isinstance(source, str | os.PathLike):
        return PurePath(os.path.abspath(os.fspath(source).partition("?")[0])).name  # noqa: PTH100
    if isinstance(source, Dataset) and source.metadata.inputs:
        return source.metadata.inputs[0].name
    return "dataset"
