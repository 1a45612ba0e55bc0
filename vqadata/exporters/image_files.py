"""The images of an export: their file names, and random access to their bytes."""

import io
import re
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO

import polars as pl
from xxhash import xxh3_128_hexdigest

from vqadata.core.dataset import Dataset
from vqadata.core.image_file import IMAGE_SUFFIXES, ImageFile
from vqadata.errors import InputError, format_count, format_examples
from vqadata.images.metadata import remove_image_metadata
from vqadata.progress import report_progress
from vqadata.storage.paths import is_unsafe_path

_ABSOLUTE_DIRECTORY = r"^(?:[A-Za-z]:|~|file:)?[\\/](?:.*[\\/])?"


def list_referenced_images(data: Dataset) -> pl.Series:
    """Return the sorted ids of the images that any question refers to."""
    ids = [data.questions.select("image_id")]
    if "image_ids" in data.columns:
        ids.append(data.questions.select(image_id="image_ids").explode("image_id"))
    return pl.concat(ids).drop_nulls().unique().collect(engine="streaming").to_series().sort()


def resolve_file_names(data: Dataset) -> pl.DataFrame:
    """Return `image_id, file_name`: each image's path relative to its image directory, or null."""

    def select_or_null(name: str) -> pl.Expr:
        return pl.col(name) if name in data.image_columns else pl.lit(None, pl.String)

    prefixes = {
        name: f"{Path(root).name}/" for name, root in data.metadata.roots.items() if Path(root).is_dir()
    }
    # Multiple image directories are assumed to be siblings, as train2014 and val2014 are.
    prefix = select_or_null("root").replace_strict(prefixes, default="") if len(prefixes) > 1 else pl.lit("")
    name = pl.coalesce(
        prefix + select_or_null("path"), select_or_null("file_name").str.replace(_ABSOLUTE_DIRECTORY, "")
    )
    return data.images.with_columns(file_name=name).select("image_id", "file_name").collect()


def with_file_names(data: Dataset, names: pl.DataFrame) -> Dataset:
    """Set the image table's `file_name` from `names`, or remove the column if no image has one."""
    if names["file_name"].null_count() == len(names):
        return replace(data, images=data.images.drop("file_name", strict=False))
    return data.with_image_columns(names)


def select_file_names(data: Dataset, image_paths: Mapping[str, str]) -> pl.DataFrame:
    """Return `image_id, file_name`: from `image_paths` by id, or else from the image table."""
    new_path = pl.col("image_id").replace_strict(image_paths, default=None, return_dtype=pl.String)
    file_name = pl.coalesce(new_path, pl.selectors.by_name("file_name", require_all=False))
    return data.images.select("image_id", file_name=file_name).collect()


def list_images_without_files(data: Dataset) -> pl.Series:
    """Return the ids of the referenced images that are embedded, or available but without a `file_name`."""
    file_name = pl.col("file_name") if "file_name" in data.image_columns else pl.lit(None)
    conditions = [pl.col("bytes").is_not_null()] if "bytes" in data.image_columns else []
    conditions += [pl.col("path").is_not_null() & file_name.is_null()] if "path" in data.image_columns else []
    if not conditions:
        return pl.Series("image_id", [], pl.String)
    ids = data.images.filter(pl.any_horizontal(conditions)).select("image_id").collect(engine="streaming")
    return (
        ids.filter(pl.col("image_id").is_in(list_referenced_images(data).implode())).to_series()
        if len(ids)
        else ids.to_series()
    )


def write_image_files(data: Dataset, image_ids: pl.Series, directory: Path, prefix: str) -> dict[str, str]:
    """Write the images `image_ids` to `directory`, and return `prefix/FILE_NAME` by image id."""
    directory.mkdir(exist_ok=True)
    stems = {image_id: _build_file_stem(image_id) for image_id in image_ids}
    # Some file systems ignore case.
    is_colliding = pl.Series(list(stems.values()), dtype=pl.String).str.to_lowercase().is_duplicated()
    stems |= {image_id: xxh3_128_hexdigest(image_id.encode()) for image_id in image_ids.filter(is_colliding)}
    paths = {}
    with (
        _open_reader(data, image_ids, directory) as reader,
        report_progress("Writing images", len(image_ids), " images") as advance,
    ):
        for image_id in image_ids.sort():  # modification times must not reveal the source's order
            content = reader.read(image_id)
            file_name = stems[image_id] + _detect_suffix(content)
            (directory / file_name).write_bytes(content)
            paths[image_id] = f"{prefix}/{file_name}"
            advance(1)
    return paths


def _build_file_stem(image_id: str) -> str:
    """Return `image_id` without its extension if that is a portable file name, or else its hash."""
    path = PurePosixPath(image_id)
    stem = image_id.removesuffix(path.suffix) if path.suffix.lower() in IMAGE_SUFFIXES else image_id
    return stem if re.fullmatch(r"\w[\w-]{0,99}", stem, re.ASCII) else xxh3_128_hexdigest(image_id.encode())


def _detect_suffix(content: bytes) -> str:
    from PIL import Image

    try:
        image_format = str(Image.open(io.BytesIO(content)).format).lower()
    except OSError, ValueError, Image.DecompressionBombError:
        return ".bin"
    return ".jpg" if image_format in ("jpeg", "mpo") else f".{image_format}"


class ImageByteReader:
    """Thread-safe random access to images' bytes, without identifying metadata, in bounded memory."""

    def __init__(self, data: Dataset, image_ids: pl.Series, spool: IO[bytes]) -> None:
        #: The byte count by image id. Missing images are absent.
        self.sizes: dict[str, int] = {}
        self._locations: dict[str, ImageFile | int] = {}
        self._spool, self._lock = spool, threading.Lock()
        for image in data.pictures(image_ids):
            # Embedded images can only be scanned sequentially, so they are copied to `spool`.
            self._locations[image.image_id] = image if image.embedded_bytes is None else spool.tell()
            try:
                size = (
                    image.get_byte_count()
                    if image.embedded_bytes is None
                    else spool.write(image.embedded_bytes)
                )
            except OSError, KeyError:
                continue  # `_open_reader` reports all missing images
            self.sizes[image.image_id] = size

    def read(self, image_id: str) -> bytes:
        return remove_image_metadata(self._read_original(image_id))

    def _read_original(self, image_id: str) -> bytes:
        if isinstance(location := self._locations[image_id], ImageFile):
            return location.read()
        with self._lock:
            self._spool.seek(location)
            return self._spool.read(self.sizes[image_id])


def has_images(data: Dataset) -> bool:
    """Return whether `data` has image directories or embedded images. The files may have moved since."""
    return bool(data.metadata.roots) or "bytes" in data.image_columns


@contextmanager
def open_image_bytes(
    data: Dataset, temporary_directory: Path, *, enabled: bool
) -> Iterator[ImageByteReader | None]:
    """Yield a reader for all referenced images, or None if not `enabled`.

    Raises `InputError` if an image is missing.
    """
    if not enabled:
        yield None
        return
    with _open_reader(data, list_referenced_images(data), temporary_directory) as reader:
        yield reader


@contextmanager
def _open_reader(data: Dataset, image_ids: pl.Series, temporary_directory: Path) -> Iterator[ImageByteReader]:
    with tempfile.TemporaryFile(dir=temporary_directory) as spool:
        reader = ImageByteReader(data, image_ids, spool)
        if len(reader.sizes) < len(image_ids):
            missing = image_ids.filter(~image_ids.is_in(list(reader.sizes)))
            raise InputError(
                f"Missing {len(missing):,} of {format_count(len(image_ids), 'image')}, such as "
                f"{format_examples(missing, 3)}. Pass --images with their directory, or --no-images to "
                "export annotations only."
            )
        yield reader


def validate_image_paths(data: Dataset) -> None:
    """Raise `InputError` if a referenced image was not located because its path leaves the directory."""
    if "file_name" not in data.image_columns:
        return
    locations = pl.selectors.by_name("path", "bytes", require_all=False)
    is_missing = pl.all_horizontal(pl.lit(True), locations.is_null())
    is_referenced = pl.col("image_id").is_in(list_referenced_images(data).implode())
    file_names = data.images.filter(is_missing, is_referenced).select("file_name")
    if unsafe_paths := list(filter(is_unsafe_path, file_names.drop_nulls().collect().to_series())):
        raise InputError(
            f"The image paths {format_examples(unsafe_paths, 3)} are outside the image directory, and were "
            "not read. Correct them, pass --images with a directory that contains them, or pass --no-images."
        )
