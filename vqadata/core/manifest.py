"""A dataset's metadata, and the manifest file that stores it. Field names are JSON keys of format 1."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from vqadata.errors import InputError
from vqadata.storage.ownership import MANIFEST_FILENAME

FORMAT_VERSION = 1


class InputFile(msgspec.Struct, frozen=True):
    """A file that the dataset was built from."""

    name: str
    location: str
    sha256: str


class StepRecord(msgspec.Struct, frozen=True):
    """One entry of a dataset's history. `options` includes the seed."""

    name: str
    options: dict[str, Any] = {}
    rows_in: int = 0
    rows_out: int = 0
    rows_dropped: int = 0
    results: dict[str, Any] = {}
    summary: tuple[str, ...] = ()
    rebuildable: bool = True
    #: Whether near-duplicate images counted as one image. False with `exact_copies`, and in release 0.1.0.
    near_duplicates: bool = False


def to_json_value(value: Any) -> Any:
    """Return `value` after a JSON round trip, as in a saved manifest: tuples become lists, keys strings."""
    return msgspec.json.decode(msgspec.json.encode(value))


class WordLists(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A language's yes and no answers, phrases for "how many", and number words with their values."""

    yes: tuple[str, ...] = ()
    no: tuple[str, ...] = ()
    how_many: tuple[str, ...] = ()
    numbers: dict[str, Annotated[int, msgspec.Meta(ge=0, lt=10**9)]] = {}


class DatasetMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The state of a dataset that is not in its tables."""

    #: The name of the official metric.
    metric: str | None = None
    #: Group columns: rows with the same value stay in one split.
    groups: tuple[str, ...] = ()
    #: Slice columns, by which scores are broken down.
    slices: tuple[str, ...] = ()
    #: Passthrough columns: source columns that are not in vqadata's schema.
    carried: tuple[str, ...] = ()
    #: The source formats, which determine the attribution in exports.
    formats: tuple[str, ...] = ()
    synthetic: bool = False
    #: Whether only `copy_of` links images, and not `near_duplicate_of`. It is reset when a dataset is opened.
    exact_copies: bool = False
    #: The user's words, which extend those of the bundled languages.
    word_lists: WordLists | None = None
    #: The directory or archive for each value of the image table's `root` column.
    roots: dict[str, str] = {}
    inputs: tuple[InputFile, ...] = ()
    steps: tuple[StepRecord, ...] = ()


class StoredTable(msgspec.Struct, frozen=True):
    """A table's row count, its order-independent digest, and the SHA-256 of each shard by relative path."""

    rows: int
    digest: str
    shards: dict[str, str]


class Manifest(DatasetMetadata, frozen=True, kw_only=True):
    """The contents of manifest.json."""

    format_version: int
    vqadata_version: str
    splits: dict[str, StoredTable]
    images: StoredTable
    dropped: StoredTable

    @property
    def tables(self) -> dict[str, StoredTable]:
        splits = {f"split {name}": table for name, table in self.splits.items()}
        return splits | {"images": self.images, "dropped": self.dropped}

    @property
    def shards(self) -> dict[str, str]:
        return {name: sha256 for table in self.tables.values() for name, sha256 in table.shards.items()}

    @property
    def metadata(self) -> DatasetMetadata:
        fields = set(DatasetMetadata.__struct_fields__) - {"exact_copies"}
        return DatasetMetadata(**{field: getattr(self, field) for field in fields})


def is_dataset_directory(directory: Path) -> bool:
    path = directory / MANIFEST_FILENAME
    return path.is_file() and b'"vqadata_version"' in path.read_bytes()


def validate_format_version(fields: dict[str, Any], max_version: int, directory: Path) -> None:
    """Raise `InputError` if `fields["format_version"]` is greater than `max_version`."""
    if isinstance(version := fields.get("format_version"), int) and version > max_version:
        raise InputError(
            f"{directory} has format version {version}, and this vqadata reads up to version {max_version}. "
            "Upgrade vqadata to open it."
        )


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST_FILENAME
    if not is_dataset_directory(directory):
        raise InputError(
            f"{directory} is not a dataset directory: it has no {MANIFEST_FILENAME} written by vqadata."
        )
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        validate_format_version(fields, FORMAT_VERSION, directory)
        manifest = msgspec.convert(fields, Manifest)
    except msgspec.MsgspecError as error:
        raise InputError(f"{path} is corrupt: {error}. Restore it, or rebuild the dataset.") from error
    for shard in manifest.shards:
        if Path(shard).is_absolute() or ".." in Path(shard).parts:
            raise InputError(f"{path} lists the shard {shard!r}, which is outside the dataset directory.")
    return manifest
