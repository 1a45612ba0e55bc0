"""Transfers to and from S3, or the S3-compatible service at `AWS_ENDPOINT_URL`."""

import mimetypes
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vqadata.errors import InputError, format_examples
from vqadata.progress import report_progress
from vqadata.storage.ownership import (
    MANIFEST_FILENAME,
    OUTPUTS_FILENAME,
    REPORT,
    OwnershipCheck,
    is_report_name,
    make_foreign_file_error,
    validate_no_conflicts,
    validate_overwrite,
)
from vqadata.storage.paths import get_cache_directory, is_unsafe_path
from vqadata.threads import map_in_threads

#: S3 has no atomic rename, so this object marks a prefix whose upload is incomplete. It lists the keys.
UPLOAD_MARKER = ".vqadata-unfinished"
# The objects that an `OwnershipCheck` reads. They are uploaded last.
_INDEX_FILENAMES = (MANIFEST_FILENAME, OUTPUTS_FILENAME, ".vqadata-export.json")
_BUFFER_BYTES = 8 * 2**20
#: pyarrow commits a stream when it is closed, even by an exception, so an upload goes to a staging key.
STAGING_SUFFIX = ".vqadata-partial"
# S3's limit for the server-side copy that moves a staged object.
_MAX_STAGED_BYTES = 5 * 2**30


def parse_s3_url(location: str | os.PathLike[str]) -> str | None:
    """Return `location` as `s3://bucket/key`, or None if it is not on S3. `Path` collapses the `//`."""
    match = re.fullmatch(
        r"s3:/+(.*?)/*", location if isinstance(location, str) else Path(location).as_posix()
    )
    return f"s3://{match[1]}" if match else None


class S3Prefix:
    """One object, or the objects under a prefix. Credentials are resolved as by the AWS CLI.

    A `name` is a key relative to the prefix. It is "" when `url` is a single object.
    """

    def __init__(self, url: str) -> None:
        from pyarrow import fs

        self.url, self.key = url, url.removeprefix("s3://")
        bucket = self.key.partition("/")[0]
        if not re.fullmatch(r"[\w.-]+", bucket) or is_unsafe_path(self.key):
            raise InputError("An S3 URL has the form s3://BUCKET/KEY, without credentials or `..`.")
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        with self.translate_errors():
            region = None if endpoint else fs.resolve_s3_region(bucket)
            anonymous = bool(os.environ.get("AWS_NO_SIGN_REQUEST"))
            self._filesystem = fs.S3FileSystem(endpoint_override=endpoint, region=region, anonymous=anonymous)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Re-raise `OSError` as an `InputError` that names the URL."""
        try:
            yield
        except OSError as error:
            raise InputError(
                f"{self.url}: {error}. Check the URL and your AWS credentials, and run the command again."
            ) from error

    def list_objects(self) -> dict[str, Any]:
        """Return each object's `pyarrow.fs.FileInfo` by name."""
        from pyarrow import fs

        with self.translate_errors():
            if (info := self._filesystem.get_file_info(self.key)).is_file:
                return {"": info}
            selector = fs.FileSelector(self.key, recursive=True, allow_not_found=True)
            infos = self._filesystem.get_file_info(selector)
        objects = {info.path.removeprefix(f"{self.key}/"): info for info in infos if info.is_file}
        if unsafe_names := list(filter(is_unsafe_path, objects)):
            raise InputError(
                f"{self.url} contains {format_examples(unsafe_names)}, which would be written outside "
                "the download directory."
            )
        return objects

    def get_etag(self, name: str) -> str:
        with self.translate_errors():
            return str(self._filesystem.open_input_file(self._get_full_key(name)).metadata().get("ETag"))

    def get(self, name: str, file: Path) -> None:
        """Download the object `name` to `file`."""
        file.parent.mkdir(parents=True, exist_ok=True)
        with self.translate_errors(), file.open("wb") as destination:
            source = self._filesystem.open_input_stream(self._get_full_key(name), compression=None)
            shutil.copyfileobj(source, destination, _BUFFER_BYTES)

    def put(self, name: str, file: Path, kind: str | None = None, key_suffix: str = "") -> int:
        """Upload `file` as the object `name`, marked as an output of type `kind`. Return its size."""
        key, metadata = self._get_full_key(name) + key_suffix, {}
        if kind:  # pyarrow writes no user-defined metadata
            media_type = mimetypes.guess_file_type(file)[0] or "application/octet-stream"
            metadata["Content-Type"] = f"{media_type}; vqadata={kind}"
        with (
            self.translate_errors(),
            file.open("rb") as source,
            self._filesystem.open_output_stream(key, compression=None, metadata=metadata) as destination,
        ):
            shutil.copyfileobj(source, destination, _BUFFER_BYTES)
        return file.stat().st_size

    @contextmanager
    def stage_uploads(self, files: Mapping[str, Path], kind: str | None = None) -> Iterator[None]:
        """Upload `files` to staging keys, run the block, and then move each to its name, index files last."""
        staged_names = {name for name, file in files.items() if file.stat().st_size <= _MAX_STAGED_BYTES}
        unmoved_names = set[str]()

        def stage_object(name: str) -> int:
            unmoved_names.add(name)
            return self.put(name, files[name], kind, STAGING_SUFFIX)

        def commit_object(name: str) -> int:
            if name not in staged_names:
                with ThreadPoolExecutor(1) as executor:  # Ctrl+C interrupts only the main thread
                    return executor.submit(self.put, name, files[name], kind).result()
            with self.translate_errors():
                self._filesystem.move(self._get_full_key(name) + STAGING_SUFFIX, self._get_full_key(name))
            unmoved_names.remove(name)
            return 0

        try:
            with report_progress("Uploading", sum(f.stat().st_size for f in files.values()), "B") as advance:
                for byte_count in map_in_threads(stage_object, sorted(staged_names)):
                    advance(byte_count)
                yield
                for names in (files.keys() - _INDEX_FILENAMES, files.keys() & _INDEX_FILENAMES):
                    for byte_count in map_in_threads(commit_object, sorted(names)):
                        advance(byte_count)
        finally:
            with suppress(OSError):
                for name in sorted(unmoved_names):
                    self._filesystem.delete_file(self._get_full_key(name) + STAGING_SUFFIX)

    def is_previous_output(self, name: str, kind: str) -> bool:
        with self.translate_errors():
            metadata = self._filesystem.open_input_file(self._get_full_key(name)).metadata()
        return bool(metadata.get("Content-Type", b"").endswith(f"vqadata={kind}".encode()))

    def validate_replaceable_object(self, kind: str) -> None:
        """Raise `InputError` if `url` is an object other than a previous output of type `kind`."""
        with self.translate_errors():
            info = self._filesystem.get_file_info(self.key)
        if info.is_file and info.size and not self.is_previous_output("", kind):
            raise make_foreign_file_error(self.url)

    def remove(self, name: str) -> None:
        with self.translate_errors():
            self._filesystem.delete_file(self._get_full_key(name))

    def list_replaceable_objects(self, overwrite: bool, ownership: OwnershipCheck) -> set[str]:
        """Return the names that vqadata wrote here. Raise `InputError` if the prefix may not be replaced."""
        all_names = self.list_objects().keys()
        staged_names = {name for name in all_names if name.endswith(STAGING_SUFFIX)}
        if not (names := all_names - staged_names):
            return staged_names
        with _make_temporary_directory() as directory:
            for name in names & {UPLOAD_MARKER, *_INDEX_FILENAMES}:
                self.get(name, directory / name)
            if UPLOAD_MARKER in names:
                listed_names = (directory / UPLOAD_MARKER).read_text(encoding="utf-8").splitlines()
                return staged_names | names.intersection(listed_names)
            is_owned = ownership(directory)
        validate_overwrite(self.url, is_owned=is_owned is not None, overwrite=overwrite)
        owned_names = {name for name in names if is_owned and is_owned(Path(name))}
        candidates = (name for name in names - owned_names if is_report_name(name, names))
        return staged_names | owned_names | {n for n in candidates if self.is_previous_output(n, REPORT)}

    def _get_full_key(self, name: str) -> str:
        return f"{self.key}/{name}" if name else self.key


@contextmanager
def upload_file_on_exit(url: str, kind: str) -> Iterator[Path]:
    """Yield a local path, and upload that file to `url` if the block succeeds."""
    prefix = S3Prefix(url)
    with _make_temporary_directory() as directory:
        yield (file := directory / Path(prefix.key).name)
        with prefix.stage_uploads({"": file}, kind):
            prefix.validate_replaceable_object(kind)


@contextmanager
def upload_directory_on_exit(url: str, overwrite: bool, ownership: OwnershipCheck) -> Iterator[Path]:
    """Yield a local directory, and upload it to `url` if the block succeeds.

    The previous objects stay intact until every new one is uploaded. If the moves that follow are
    interrupted, `UPLOAD_MARKER` remains, and the upload can be repeated without `overwrite`.
    """
    prefix = S3Prefix(url)
    previous_names = prefix.list_replaceable_objects(overwrite, ownership)
    with _make_temporary_directory() as root:
        (directory := root / "files").mkdir()
        yield directory
        files = {
            file.relative_to(directory).as_posix(): file for file in directory.rglob("*") if file.is_file()
        }
        validate_no_conflicts(url, sorted(files.keys() & prefix.list_objects().keys() - previous_names))
        (root / UPLOAD_MARKER).write_text("\n".join(sorted({*previous_names, *files})), encoding="utf-8")
        with prefix.stage_uploads(files):
            prefix.put(UPLOAD_MARKER, root / UPLOAD_MARKER)
        replaced_names = {*files, *(name + STAGING_SUFFIX for name in files)}
        for name in [*sorted(previous_names - replaced_names), UPLOAD_MARKER]:
            prefix.remove(name)


@contextmanager
def _make_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=get_cache_directory("uploads")) as directory:
        yield Path(directory)
