"""Distinguish resized and recompressed copies from images that are merely similar.

Resizing and recompression add a small error at every edge, whereas a changed digit, bar or shape adds a large
local one. Two images are duplicates if their maximum difference is proportionate to the noise on their edges.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import polars as pl
from numpy.typing import NDArray
from PIL import Image

from vqadata.images.decode import decoded, is_multi_frame, iter_frames, open_image

THUMBNAIL_LENGTH = 32 * 32 + 2 * 8 * 8
# Differences are in 8-bit levels. The limits exceed the values measured on duplicates of COCO photographs.
MAX_THUMBNAIL_MSE = 9
MAX_THUMBNAIL_DIFFERENCE = 22
MAX_LOSSLESS_MSE = 0.5

_LOSSLESS_FORMATS = ("PNG", "BMP", "TIFF", "PPM")
_DECODER_TOLERANCE = 3
_MAX_SIZE = 2048
_MAX_EDGE_NOISE = 6
_MAX_RESIZED_PHOTO_EDGE_NOISE = 16  # resizing without antialiasing shifts edges by half a pixel
_MIN_GRAPHIC_BACKGROUND_FRACTION = 0.35


def compute_thumbnails(contents: Sequence[bytes]) -> pl.DataFrame:
    """Return `thumbnail` (32 by 32 luma, then 8 by 8 chroma) and `lossless` for each image."""
    images = (decoded(content, 256).resize((32, 32), Image.Resampling.BILINEAR) for content in contents)
    thumbnails = [
        np.r_[np.asarray(ycbcr)[:, :, 0].ravel(), np.asarray(ycbcr.reduce(4))[:, :, 1:].ravel()]
        for ycbcr in (image.convert("YCbCr") for image in images)
    ]
    return pl.DataFrame({"thumbnail": np.stack(thumbnails), "lossless": list(map(_is_lossless, contents))})


def is_blank(thumbnails: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return a mask of the single-colour thumbnails, whose similarity is no evidence of duplication."""
    luma, chroma = thumbnails[:, : 32 * 32], thumbnails[:, 32 * 32 :].reshape(len(thumbnails), 64, 2)
    return np.asarray(np.maximum(np.ptp(luma, axis=1), np.ptp(chroma, axis=1).max(axis=1)) <= 2)


def compute_duplicate_distance(first_content: bytes, second_content: bytes) -> float | None:
    """Return the maximum local difference at the smaller image's size, or None if they are not duplicates.

    Multi-frame files must have equally many frames, and each pair of frames must be duplicates.
    """
    files = open_image(first_content), open_image(second_content)
    is_lossless = _is_lossless(first_content) and _is_lossless(second_content)
    if not any(map(is_multi_frame, files)):
        return _compare_frames(
            decoded(first_content, _MAX_SIZE), decoded(second_content, _MAX_SIZE), is_lossless
        )
    distances = []
    for first, second in zip_longest(*map(iter_frames, files)):
        if (
            first is None
            or second is None
            or (distance := _compare_frames(first, second, is_lossless)) is None
        ):
            return None
        distances.append(distance)
    return max(distances)


def _compare_frames(first: Image.Image, second: Image.Image, is_lossless: bool) -> float | None:
    is_resized = first.size != second.size
    if is_lossless and not is_resized:
        a, b = np.asarray(first), np.asarray(second)
        difference = float((np.maximum(a, b) - np.minimum(a, b)).max())
        return difference if difference <= _DECODER_TOLERANCE else None
    width, height = np.minimum(first.size, second.size).tolist()
    scale = min(1, _MAX_SIZE / max(width, height))
    size = (max(12, round(width * scale)), max(12, round(height * scale)))
    first, second = (
        image.resize(size, Image.Resampling.BICUBIC).convert("YCbCr") for image in (first, second)
    )
    is_photo = not (_is_graphic(first) or _is_graphic(second))
    max_noise = _MAX_RESIZED_PHOTO_EDGE_NOISE if is_resized and is_photo else _MAX_EDGE_NOISE
    luma_difference, noise = _measure_differences(first, second, ["Y"], 2)
    if noise > max_noise or luma_difference > 6 + (6 if is_photo else 5) * noise:
        return None
    chroma_difference, noise = _measure_differences(first, second, ["Cb", "Cr"], 4)  # JPEG subsamples chroma
    is_duplicate = noise <= 2 * _MAX_EDGE_NOISE and chroma_difference <= 10 + 4 * noise
    return max(luma_difference, chroma_difference) if is_duplicate else None


def _is_lossless(content: bytes) -> bool:
    image = open_image(content)
    return image.format in _LOSSLESS_FORMATS and image.mode != "P"


def _is_graphic(image: Image.Image) -> bool:
    """Return whether much of `image` is a uniform background, as in a chart, document or diagram."""
    smoothed_histogram = np.convolve(image.histogram()[:256], np.ones(9))
    return bool(smoothed_histogram.max() > _MIN_GRAPHIC_BACKGROUND_FRACTION * image.width * image.height)


def _measure_differences(
    first: Image.Image, second: Image.Image, channels: list[str], stride: int
) -> tuple[float, float]:
    """Return (maximum difference, edge noise), where the noise is the upper quartile on strong edges."""
    a, b = (
        np.stack([_compute_window_means(image.getchannel(channel), stride) for channel in channels])
        for image in (first, second)
    )
    difference, total = np.abs(a - b).max(axis=0), a + b
    gradient = (np.abs(np.diff(total, axis=1))[:, :, :-1] + np.abs(np.diff(total, axis=2))[:, :-1]).max(
        axis=0
    )
    is_edge = gradient >= max(np.quantile(gradient, 0.9), gradient.max() / 8)
    return float(difference.max()), float(np.quantile(difference[:-1, :-1][is_edge], 0.75))


def _compute_window_means(channel: Image.Image, stride: int) -> NDArray[np.float32]:
    """Return the means of square windows with sides of `2 * stride` pixels, spaced `stride` apart."""
    cells = np.asarray(channel.reduce(stride), np.float32)
    return np.asarray((cells[1:, 1:] + cells[1:, :-1] + cells[:-1, 1:] + cells[:-1, :-1]) / 4, np.float32)
