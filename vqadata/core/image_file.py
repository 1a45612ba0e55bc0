"""Access to an image's bytes, whether they are in a file, in a zip archive or in the image table."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from io import FileIO
from pathlib import Path
from typing import IO

import polars as pl

from vqadata.errors import InputError
from vqadata.storage.paths import is_unsafe_path

MAX_IMAGE_BYTES = 2**30
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"}
    | {".jfif", ".jpe", ".jp2"}
)
# JPEG, PNG, GIF, TIFF, BMP, WebP, AVIF and JPEG 2000.
_IMAGE_SIGNATURE = re.compile(
    rb"(?s)\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|BM.{4}\0{4}|RIFF.{4}WEBP|.{4}ftypavi[fs]|.{4}jP  "
)


class ImageTooLargeError(InputError):
    """An image file exceeds `MAX_IMAGE_BYTES`."""


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An available image: `embedded_bytes` if set, else `path` within the directory or zip archive `root`."""

    image_id: str
    root: str | None
    path: str | None
    embedded_bytes: bytes | None = field(default=None, repr=False)

    def get_file_path(self) -> str | None:
        """Return the path on disk, or None for an embedded image or an archive member."""
        if self.embedded_bytes is not None:
            return None
        root, path = self._get_validated_location()
        return f"{root}/{path}" if os.path.isdir(root) else None  # noqa: PTH112 (Path is slower)

    def get_byte_count(self) -> int:
        """Return the encoded size without reading the image."""
        if self.embedded_bytes is not None:
            return len(self.embedded_bytes)
        file_path = self.get_file_path()
        return os.stat(file_path).st_size if file_path else self._find_zip_member()[1].file_size  # noqa: PTH116

    def read(self) -> bytes:
        """Return the original encoded bytes."""
        if self.embedded_bytes is not None:
            return self.embedded_bytes
        try:
            if file_path := self.get_file_path():
                with FileIO(file_path) as stream:
                    self._validate_size(os.fstat(stream.fileno()).st_size)
                    return stream.readall()
            archive, member = self._find_zip_member()
            self._validate_size(member.file_size)
            return archive.read(member)
        except (OSError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(
                f"Image {self.image_id!r} cannot be read from {self.root}/{self.path}: {error}. "
                "If the images have moved, pass --images with their new location."
            ) from error

    def _validate_size(self, byte_count: int) -> None:
        if byte_count > MAX_IMAGE_BYTES:
            raise ImageTooLargeError(
                f"{self.root}/{self.path} has {byte_count:,} bytes, and the limit is {MAX_IMAGE_BYTES:,}."
            )

    def _find_zip_member(self) -> tuple[zipfile.ZipFile, zipfile.ZipInfo]:
        root, path = self._get_validated_location()
        archive = _open_archive(root, Path(root).stat().st_mtime_ns, os.getpid())
        return archive, archive.getinfo(path)

    def _get_validated_location(self) -> tuple[str, str]:
        assert self.root is not None
        assert self.path is not None
        if is_unsafe_path(self.path):
            raise InputError(f"The path {self.path!r} of image {self.image_id!r} is outside {self.root}.")
        # An untrusted manifest can name any root, and an export publishes the bytes without decoding them.
        if not is_image_file(self.root, self.path):
            raise InputError(
                f"The path {self.path!r} of image {self.image_id!r} has no image file extension or content."
            )
        return self.root, self.path


def iter_image_files(available_images: pl.LazyFrame) -> Iterator[ImageFile]:
    """Yield an `ImageFile` for each row of a `select_available_images` result, reading in small batches."""
    for batch in available_images.collect_batches(chunk_size=256):
        yield from (ImageFile(*row) for row in batch.iter_rows())


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def is_image_file(root: str | Path, path: str) -> bool:
    """Return whether `path`, in the directory or zip archive `root`, has an image's extension or content."""
    if has_image_suffix(path):
        return True
    try:
        if Path(root).is_dir():
            if not (file := Path(root, path)).is_file():
                return False
            stream: IO[bytes] = file.open("rb")
        else:
            stream = _open_archive(str(root), Path(root).stat().st_mtime_ns, os.getpid()).open(path)
        with stream:
            return _IMAGE_SIGNATURE.match(stream.read(16)) is not None
    except OSError, KeyError, ValueError, zipfile.BadZipFile:
        return False


def select_available_images(
    images: pl.LazyFrame, roots: Mapping[str, str], image_ids: Iterable[str] | None = None
) -> pl.LazyFrame:
    """Return `image_id, root, path, bytes` of the images that are embedded or whose root exists.

    `root` is resolved to its path through `roots`. `image_ids`, if given, restricts the result.
    """
    if image_ids is not None:
        requested_ids = pl.Series(list(image_ids), dtype=pl.String, strict=False)
        images = images.filter(pl.col("image_id").is_in(requested_ids.implode()))
    columns = images.collect_schema()
    existing_roots = {name: path for name, path in roots.items() if Path(path).exists()}
    dtypes = {"root": pl.String, "path": pl.String, "bytes": pl.Binary}
    return (
        images.with_columns(pl.lit(None, dtypes[name]).alias(name) for name in dtypes if name not in columns)
        .select(
            "image_id",
            pl.col("root").replace_strict(existing_roots, default=None, return_dtype=pl.String),
            "path",
            "bytes",
        )
        .filter(pl.col("root").is_not_null() | pl.col("bytes").is_not_null())
    )


@lru_cache(maxsize=16)
def _open_archive(path: str, mtime_ns: int, process_id: int) -> zipfile.ZipFile:
    """`mtime_ns` and `process_id` are cache keys: a forked worker must not share its parent's file offset."""
    return zipfile.ZipFile(path)
