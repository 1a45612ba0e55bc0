"""Copy a round's images into its work directory, with hashed filenames and in browser-supported formats."""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from vqadata.annotate.settings import RoundSettings
from vqadata.core.dataset import Dataset
from vqadata.core.image_file import ImageFile
from vqadata.errors import InputError
from vqadata.images.decode import InvalidImageError, decoded, open_image
from vqadata.progress import report_progress
from vqadata.threads import map_in_threads

_BROWSER_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "GIF": ".gif", "WEBP": ".webp"}
_BROWSER_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")


def copy_round_images(
    data: Dataset, image_ids: Collection[str], directory: Path, settings: RoundSettings
) -> dict[str, str]:
    """Copy the images with `image_ids` into `directory`, and return their filenames by image id."""
    directory.mkdir(parents=True)
    filenames = {}
    copy_image = partial(_copy_image, directory, settings)
    with report_progress("Copying images", len(image_ids), " images") as advance:
        for image_id, filename in map_in_threads(copy_image, data.pictures(image_ids)):
            filenames[image_id] = filename
            advance(1)
    return filenames


def _copy_image(directory: Path, settings: RoundSettings, source: ImageFile) -> tuple[str, str]:
    content, stem = source.read(), directory / settings.hash_with_salt(("picture", source.image_id), 20)
    try:
        image = open_image(content)
        if image.format not in _BROWSER_SUFFIXES or image.mode not in _BROWSER_MODES:
            decoded(content).save(target := stem.with_suffix(".png"), compress_level=1)
            return source.image_id, target.name
    except InvalidImageError as error:
        raise InputError(
            f"Image {source.image_id!r} cannot be decoded ({error}). Replace it or remove its rows."
        ) from error
    target = stem.with_suffix(_BROWSER_SUFFIXES[image.format])
    # A hard link saves disk space, but is impossible from an archive or across file systems.
    if (path := source.get_file_path()) is not None:
        with suppress(OSError):
            os.link(Path(path).resolve(), target)
            return source.image_id, target.name
    target.write_bytes(content)
    return source.image_id, target.name
