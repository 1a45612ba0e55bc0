"""The list of an export's files, which tells a later export or push what it may replace or upload."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from vqadata.core.schema import sort_split_names
from vqadata.errors import InputError, format_count, format_examples
from vqadata.storage.json_files import format_json
from vqadata.storage.paths import is_unsafe_path

EXPORT_MANIFEST = ".vqadata-export.json"


class ExportManifest(msgspec.Struct, frozen=True, kw_only=True):
    """The format, split sizes and files of an export."""

    format: str
    splits: dict[str, int]
    #: The size in bytes of each file, by its path within the output.
    files: dict[str, int] = {}
    #: The columns of a Hub export.
    columns: tuple[str, ...] = ()
    #: The splits whose answers were withheld.
    hidden: tuple[str, ...] = ()
    #: The custom columns that were omitted. Their names may be private, so they are not stored.
    left_out: tuple[str, ...] = ()
    #: The findings of a Hub export's leakage check.
    leakage: tuple[str, ...] = ()
    #: Identifies the secret key, if the export has pseudonyms.
    key_fingerprint: str | None = None
    #: The digest of the card's text, by which the next push detects that it was edited on the Hub.
    card_digest: str | None = None

    @property
    def size_summary(self) -> str:
        sizes = ", ".join(f"{name} {self.splits[name]:,}" for name in sort_split_names(self.splits))
        return f"{format_count(sum(self.splits.values()), 'question')} ({sizes})"

    def describe_omissions(self) -> list[str]:
        lines = [f"Withheld the answers of {', '.join(self.hidden)}."] if self.hidden else []
        if self.left_out:
            lines.append(f"Omitted the columns {', '.join(self.left_out)}. --columns NAME includes one.")
        return lines

    def describe_leakage(self) -> list[str]:
        return [f"Leakage: {finding}" for finding in self.leakage]


def write_export_manifest(directory: Path, manifest: ExportManifest) -> ExportManifest:
    """Store `manifest` in `directory`, with `files` set to the directory's files, and return it."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    manifest = msgspec.structs.replace(
        manifest, files={path.relative_to(directory).as_posix(): path.stat().st_size for path in paths}
    )
    stored = msgspec.structs.replace(manifest, left_out=())
    (directory / EXPORT_MANIFEST).write_bytes(format_json(stored).encode())
    return manifest


def read_export_manifest(directory: Path) -> ExportManifest | None:
    if not (path := directory / EXPORT_MANIFEST).is_file():
        return None
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=ExportManifest)
    except msgspec.MsgspecError as error:
        raise InputError(f"{path} is corrupt: {error}. Remove it, and export again.") from error
    if unsafe_paths := list(filter(is_unsafe_path, manifest.files)):
        raise InputError(
            f"{path} lists {format_examples(unsafe_paths)}, outside the export. Remove it and export again."
        )
    return manifest


def read_export_ownership(directory: Path) -> Callable[[Path], bool] | None:
    """Return a predicate for the relative paths of the export in `directory`, if it has one."""
    if (manifest := read_export_manifest(directory)) is None:
        return None
    return lambda file: file.as_posix() == EXPORT_MANIFEST or file.as_posix() in manifest.files
