"""Lists and reads the data files in a directory, an archive or a compressed file."""

import codecs
import gzip
import io
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

import jiter

from vqadata.core.image_file import has_image_suffix
from vqadata.core.manifest import is_dataset_directory
from vqadata.errors import InputError, format_count
from vqadata.progress import logger
from vqadata.sources.locate import resolve_local_path
from vqadata.sources.tar_index import TarMember, is_webdataset, iter_tar_members

HEAD_BYTES = 2**18
# JSON annotations compress about 30:1. Only a decompression bomb exceeds this ratio.
MAX_COMPRESSION_RATIO = 200
# Output up to this size is accepted at any ratio.
_UNCHECKED_OUTPUT_BYTES = 2**26
_ZIP_ENCRYPTED_FLAG = 1
_SYSTEM_PATH = re.compile(r"(?:^|/)(?:\.(?!\.?(?:/|$))|__MACOSX|~\$)")

type Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True, eq=False)  # hashing by identity keeps cache lookups fast
class SourceFile:
    """One input file. Reads return its decompressed content."""

    #: The display name for messages.
    name: str
    #: The path within the directory or archive that the user passed, starting with its name.
    path: PurePosixPath
    #: The file on disk: this file, or the archive that contains it.
    container: Path
    opener: Opener
    #: Whether the user passed this file directly, so that failing to read it is an error.
    is_explicit: bool
    is_compressed: bool = False
    #: The path within the archive, if this file is a member of one.
    member_path: str | None = None
    #: The members of a WebDataset shard, which is listed as one file.
    tar_members: tuple[TarMember, ...] = field(default=(), compare=False, repr=False)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.opener() as stream:
                yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, tarfile.TarError) as error:
            raise InputError(f"{self.name} is truncated or corrupt: {error}. Download it again.") from error

    def iter_blocks(self, size: int) -> Iterator[bytes]:
        """Yield the content in blocks of `size` bytes, without a byte-order mark."""
        offset = 0
        with self.open() as stream:
            while block := stream.read(size):
                yield block if offset else block.removeprefix(codecs.BOM_UTF8)
                offset += len(block)
                if isinstance(stream, gzip.GzipFile):  # unlike an archive, gzip declares no size
                    validate_compression_ratio(self.name, stream.fileobj.tell(), offset)

    def read(self) -> bytes:
        if len(self.head) < HEAD_BYTES - len(codecs.BOM_UTF8):
            return self.head
        # Blocks let the compression ratio be checked before the whole file is in memory.
        return b"".join(self.iter_blocks(2**22 if self.is_compressed else -1))

    def read_text(self) -> str:
        try:
            return self.read().decode()
        except UnicodeDecodeError as error:
            line_number = error.object.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{self.name}, line {line_number}, is not UTF-8 text. Save it as UTF-8, or pass --encoding."
            ) from error

    def read_json(self) -> Any:
        """Parse the whole file into Python values. For a long list of records, `json_tables` is faster."""
        try:
            return jiter.from_json(self.read_text().encode())
        except ValueError as error:
            raise make_json_error(self, error) from error

    @cached_property
    def head(self) -> bytes:
        """The first `HEAD_BYTES` bytes, without a byte-order mark."""
        with self.open() as stream:
            return stream.read(HEAD_BYTES).removeprefix(codecs.BOM_UTF8)

    @cached_property
    def json_preview(self) -> Any:
        """The first JSON value, truncated at the end of `head`, or None if the file is not JSON."""
        if not self.head.lstrip().startswith((b"{", b"[")):
            return None
        try:
            return jiter.from_json(self.head, partial_mode=True)
        except ValueError:
            return None


def make_json_error(file: SourceFile, error: Exception) -> InputError:
    """Wrap a parser's `error` in an `InputError` that names `file`, unless it already is one."""
    if isinstance(error, InputError):
        return error
    return InputError(f"{file.name} is truncated or is not valid JSON: {error}. Download or export it again.")


def list_source_files(path: Path, keep_shards: bool = False) -> list[SourceFile]:
    """Return every file under `path` that may contain annotations, sorted by name, with archives expanded.

    With `keep_shards`, a WebDataset shard is one file, with its `tar_members`.
    """
    if not path.is_dir():
        return list(_expand_archives(_make_source_file(path, path.parent, is_explicit=True), keep_shards))
    files: list[SourceFile] = []
    for directory, subdirectories, names in walk_directory(path):
        if directory != path and is_dataset_directory(directory):
            logger.warning(f"Skipped the dataset directory {directory}. Pass it as a source to include it.")
            subdirectories.clear()
            continue
        subdirectories[:] = sorted(name for name in subdirectories if not is_system_file(name))
        for name in sorted(filter(_is_data_file_name, names)):
            files += _expand_archives(
                _make_source_file(directory / name, path.parent, is_explicit=False), keep_shards
            )
    return files


def get_single_file(source: str | os.PathLike[str]) -> SourceFile:
    """Return the only data file in `source`. Raise `InputError` if there are none or several."""
    if len(files := list_source_files(resolve_local_path(source))) != 1:
        raise InputError(f"{source} contains {format_count(len(files), 'file')}. Pass a single file.")
    return files[0]


def walk_directory(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Like `Path.walk`, following symbolic links but visiting each directory once, since links can cycle."""

    def raise_error(error: OSError) -> None:
        if not str(error.filename).endswith("lost+found"):
            raise InputError(f"{error.filename} cannot be listed: {error.strerror}.") from error

    visited = set()
    for directory, subdirectories, names in root.walk(on_error=raise_error, follow_symlinks=True):
        if (resolved := directory.resolve()) in visited:
            subdirectories.clear()
        else:
            visited.add(resolved)
            yield directory, subdirectories, names


def is_system_file(name: str) -> bool:
    """Return whether the path `name` is hidden, macOS archive metadata or an Office lock file."""
    return _SYSTEM_PATH.search(name) is not None


def validate_compression_ratio(name: str, compressed_size: int, uncompressed_size: int) -> None:
    """Raise `InputError` if the sizes, in bytes, indicate a decompression bomb."""
    if uncompressed_size > _UNCHECKED_OUTPUT_BYTES + MAX_COMPRESSION_RATIO * compressed_size:
        raise InputError(
            f"{name} expands to over {MAX_COMPRESSION_RATIO} times its size. Extract it first if it is valid."
        )


def _is_data_file_name(name: str) -> bool:
    return not is_system_file(name) and not has_image_suffix(name)


def _make_source_file(path: Path, base_directory: Path, is_explicit: bool) -> SourceFile:
    return SourceFile(
        name=str(path),
        path=PurePosixPath(path.relative_to(base_directory).as_posix()),
        container=path,
        opener=lambda: path.open("rb"),
        is_explicit=is_explicit,
    )


def _expand_archives(file: SourceFile, keep_shards: bool = False) -> Iterator[SourceFile]:
    """Yield the members of a zip or tar archive, else `file`. Formats are detected by magic number."""
    if file.head.startswith(b"PK\x03\x04") and not file.is_compressed:
        yield from _iter_zip_members(file)
        return
    if file.head.startswith(b"\x1f\x8b"):
        path = file.path.with_suffix("") if file.path.suffix.lower() == ".gz" else file.path
        file = replace(file, path=path, opener=partial(_open_gzip, file.opener), is_compressed=True)
    if file.head[257:262] == b"ustar":
        yield from _iter_tar_members(file, keep_shards)
    else:
        yield file


def _make_archive_member(archive: SourceFile, name: str, opener: Opener) -> SourceFile:
    return SourceFile(
        name=f"{name} in {archive.name}",
        path=archive.path / name.lstrip("/"),
        container=archive.container,
        opener=opener,
        is_explicit=False,
        is_compressed=True,
        member_path=name,
    )


def _iter_zip_members(file: SourceFile) -> Iterator[SourceFile]:
    with file.open():  # translates BadZipFile
        archive = zipfile.ZipFile(file.container)
    declared_size = sum(entry.file_size for entry in archive.infolist())
    validate_compression_ratio(file.name, file.container.stat().st_size, declared_size)
    if "[Content_Types].xml" in archive.namelist():  # an Excel workbook is also a zip archive
        yield file
        return
    for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
        if not entry.is_dir() and _is_data_file_name(entry.filename):
            if entry.flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise InputError(f"{file.name} needs a password. Extract it first.")
            yield from _expand_archives(
                _make_archive_member(file, entry.filename, partial(archive.open, entry))
            )


def _iter_tar_members(file: SourceFile, keep_shards: bool) -> Iterator[SourceFile]:
    members, compressed_size = [], file.container.stat().st_size
    with file.open() as stream:
        for member in iter_tar_members(stream):
            if file.is_compressed:
                validate_compression_ratio(file.name, compressed_size, member.offset + member.size)
            if member.is_file and not is_system_file(member.name):
                members.append(member)
    if keep_shards and is_webdataset(members):
        yield replace(file, tar_members=tuple(members))
        return
    for member in sorted(member for member in members if not has_image_suffix(member.name)):
        opener = partial(_open_tar_member, file.opener, member)
        yield from _expand_archives(_make_archive_member(file, member.name, opener))


@contextmanager
def _open_gzip(opener: Opener) -> Iterator[IO[bytes]]:
    with opener() as compressed, gzip.GzipFile(fileobj=compressed, mode="rb") as stream:
        yield cast(IO[bytes], stream)


@contextmanager
def _open_tar_member(opener: Opener, member: TarMember) -> Iterator[IO[bytes]]:
    entry = tarfile.TarInfo(member.name)
    entry.offset_data, entry.size = member.offset, member.size
    with opener() as stream, tarfile.TarFile(fileobj=stream) as archive:
        yield archive.extractfile(entry) or io.BytesIO()
