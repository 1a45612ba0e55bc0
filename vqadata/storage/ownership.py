"""Which existing outputs may be overwritten. Local paths and S3 follow the same rule."""

import hashlib
import re
from collections.abc import Callable, Collection, Container
from contextlib import suppress
from pathlib import Path, PurePosixPath

from vqadata.errors import InputError, format_examples
from vqadata.storage.paths import get_cache_directory

MANIFEST_FILENAME = "manifest.json"
#: Lists the reports and exports that were written with a dataset, and are deleted when it is replaced.
OUTPUTS_FILENAME = ".vqadata-outputs"
#: The default output type, which exports have.
DATA = "data"
#: The output type of measurements. A report is deleted when the directory that contains it is replaced.
REPORT = "report"
# The first bytes of an audit or comparison as JSON, of a score as JSON, and of an HTML report.
_REPORT_START = re.compile(
    rb"""(?sx) \{\s*"vqadata_version"
    | \{\n\ \ "metric":\ "[^"]*",\n\ \ "description":\ "[^\n]*\n\ \ "overall"
    | <!doctype\ html>.*script-src\ 'unsafe-inline'">\s*<link\ rel="icon"\ href="data:,">"""
)

#: Takes a path relative to an output directory, and returns whether vqadata wrote that file.
type FilePredicate = Callable[[Path], bool]
#: Takes an existing directory, and returns its `FilePredicate`, or None if vqadata did not write it.
type OwnershipCheck = Callable[[Path], FilePredicate | None]


def validate_overwrite(target: str | Path, *, is_owned: bool, overwrite: bool) -> None:
    """Raise `InputError` unless the non-empty `target` was written by vqadata and `overwrite` is set."""
    if not is_owned:
        raise InputError(f"{target} exists, and vqadata did not write it. Choose another output.")
    if not overwrite:
        raise InputError(f"{target} exists. Pass --overwrite (overwrite=True in Python) to replace it.")


def validate_no_conflicts(directory: str | Path, conflicting_files: Collection[str | Path]) -> None:
    if conflicting_files:
        raise InputError(
            f"{directory} contains {format_examples(map(str, conflicting_files))}, which vqadata did not "
            "write and the new output would overwrite. Move it, or choose another output."
        )


def make_foreign_file_error(target: str | Path) -> InputError:
    return InputError(
        f"{target} exists, and vqadata did not write it, or wrote it as another type of output. "
        "Choose another file, or delete it."
    )


def record_output(file: Path, kind: str) -> None:
    """Record in the cache that vqadata wrote the contents of `file` as an output of type `kind`."""
    with suppress(OSError):  # a read-only cache must not fail the write itself
        _get_record_path(file, kind).touch()


def is_previous_output(file: Path, kind: str) -> bool:
    """Return whether `file` is an unmodified output of type `kind`. A report also identifies itself."""
    with suppress(OSError):
        with file.open("rb") as stream:
            if kind == REPORT and _REPORT_START.match(stream.read(512)):
                return True
        return _get_record_path(file, kind).exists()
    return False


def is_report_name(name: str, all_names: Container[str]) -> bool:
    """Return whether the relative path `name` can be a report on the directory that contains `all_names`.

    A report in a nested dataset directory describes that dataset.
    """
    path = PurePosixPath(name)
    is_nested = any(f"{parent}/{MANIFEST_FILENAME}" in all_names for parent in path.parents[:-1])
    return path.suffix.lower() in (".html", ".htm", ".json") and not is_nested


def _get_record_path(file: Path, kind: str) -> Path:
    from xxhash import xxh3_128

    with file.open("rb", buffering=0) as stream:
        return get_cache_directory(f"outputs/{kind}") / hashlib.file_digest(stream, xxh3_128).hexdigest()
