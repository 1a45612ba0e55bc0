"""Check that each image decodes completely, and compute its perceptual hash."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray
from PIL import ExifTags

from vqadata.core.dataset import Dataset
from vqadata.images.decode import MAX_PIXELS, decoded, open_image, translate_decoder_errors
from vqadata.images.executor import Executor, map_pictures

FINGERPRINT_SCHEMA = pl.Schema(
    {"width": pl.Int32, "height": pl.Int32, "format": pl.String, "phash": pl.UInt64}
)

# Reduced-scale decoding keeps at least this many pixels on each side.
_MIN_SIZE = 28
# In grey levels. Symmetric drawings have many coefficients at the median, whose bits noise must not flip.
_DEAD_ZONE = 0.03
# The libjpeg warnings that mean data loss. Others, such as padding between segments, are harmless.
_DATA_LOSS_WARNINGS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")
# Mirroring an image negates its odd-frequency coefficients.
_MIRROR_SIGNS = np.array([1, -1] * 4)

#: The 8 by 8 lowest-frequency coefficients of the discrete cosine transform.
type Spectrum = NDArray[np.float64]


def get_fingerprints(
    data: Dataset, image_ids: Iterable[str] | None = None, executor: Executor = "local"
) -> pl.DataFrame:
    """Return `image_id, sha256, problem` and `FINGERPRINT_SCHEMA` for each available image, with caching."""
    fingerprints = map_pictures(
        compute_fingerprints, data, image_ids=image_ids, cache="fingerprint-1", executor=executor,
        batch_size=64, description="Checking images",
    )  # fmt: skip
    return pl.concat([fingerprints, FINGERPRINT_SCHEMA.to_frame()], how="diagonal")


def compute_fingerprints(contents: Sequence[bytes]) -> pl.DataFrame:
    """Return each image's size after EXIF rotation, its detected format, and its perceptual hash.

    A bit of `phash` is set if that coefficient of the spectrum exceeds the median of the 64.
    """
    decodings = (_decode_jpeg_spectrum(content) or _decode_spectrum(content) for content in contents)
    widths, heights, formats, spectra = zip(*decodings, strict=True)
    coefficients = np.stack(spectra).reshape(-1, 64)
    bits = coefficients > np.median(coefficients, axis=1, keepdims=True) + _DEAD_ZONE
    hashes = np.packbits(bits, axis=1).view(">u8").ravel().astype(np.uint64)
    return pl.DataFrame([widths, heights, formats, hashes], FINGERPRINT_SCHEMA, orient="col")


def _decode_jpeg_spectrum(content: bytes) -> tuple[int, int, str, Spectrum] | None:
    """Like `_decode_spectrum`, at down to 1/8 scale. Return None for content that Pillow must handle.

    Decoding is strict, whereas Pillow accepts a truncated file that ends with an end-of-image marker.
    """
    if not content.startswith(b"\xff\xd8"):
        return None
    import simplejpeg

    with translate_decoder_errors():
        try:
            height, width, colour_space, _ = simplejpeg.decode_jpeg_header(content)
            if width * height > MAX_PIXELS:
                return None
            factor = next((factor for factor in (8, 4, 2) if min(width, height) >= factor * _MIN_SIZE), 1)
            pixels = simplejpeg.decode_jpeg(
                content, "RGB" if colour_space in ("CMYK", "YCCK") else "GRAY",
                min_width=-(-width // factor), min_height=-(-height // factor),
            )  # fmt: skip
        except (ValueError, KeyError) as error:
            if any(warning in str(error).lower() for warning in _DATA_LOSS_WARNINGS):
                raise
            return None
        if pixels.shape[2] > 1:  # the CMYK file is complete, but only Pillow handles inverted channels
            return None
        header = _extract_jpeg_header(content)
        has_exif = b"Exif\0\0" in header or b"tiff:Orientation" in header
        orientation = open_image(content).getexif().get(ExifTags.Base.Orientation) if has_exif else 1
    spectrum = _compute_spectrum(pixels[:, :, 0], width / factor, height / factor)
    if orientation in (5, 6, 7, 8):
        spectrum, width, height = spectrum.T, height, width
    if orientation in (2, 3, 6, 7):
        spectrum = spectrum * _MIRROR_SIGNS
    if orientation in (3, 4, 7, 8):
        spectrum = spectrum * _MIRROR_SIGNS[:, None]
    return width, height, "JPEG", spectrum


def _extract_jpeg_header(jpeg: bytes) -> bytes:
    """Return the segments before the first scan, which is slow to search, or all of a padded `jpeg`."""
    offset = 2
    while jpeg[offset : offset + 1] == b"\xff" and jpeg[offset + 1 : offset + 2] not in (
        b"\xda",
        b"\xff",
        b"",
    ):
        offset += 2 + int.from_bytes(jpeg[offset + 2 : offset + 4])
    return jpeg[:offset] if jpeg[offset : offset + 2] == b"\xff\xda" else jpeg


def _decode_spectrum(content: bytes) -> tuple[int, int, str, Spectrum]:
    """Decode with Pillow, and return (width, height, format, spectrum)."""
    image = decoded(content)
    factor = max(1, min(image.size) // (2 * _MIN_SIZE))
    grey = np.asarray(image.convert("L").reduce(factor))
    spectrum = _compute_spectrum(grey, image.width / factor, image.height / factor)
    return image.width, image.height, open_image(content).format or "", spectrum


def _compute_spectrum(grey: NDArray[np.uint8], width: float, height: float) -> Spectrum:
    """Transform the reduced pixels without resampling. A fractional size means a partial last pixel."""
    vertical, horizontal = _build_dct_basis(grey.shape[0], height), _build_dct_basis(grey.shape[1], width)
    return np.asarray(vertical @ grey @ horizontal.T)


@lru_cache(maxsize=2048)
def _build_dct_basis(pixel_count: int, extent: float) -> NDArray[np.float64]:
    """Return the integral of each of the eight lowest-frequency cosines over each pixel."""
    edges = np.minimum(np.arange(pixel_count + 1) / extent, 1)
    return np.diff(edges * np.sinc(np.arange(8)[:, None] * edges))
