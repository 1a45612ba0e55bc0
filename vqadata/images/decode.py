"""Decode image bytes to RGB pixels, identically for every consumer."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from vqadata.errors import InputError

MAX_PIXELS = 175_000_000

# EPS is excluded because Pillow would run Ghostscript on the file.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_HIGH_BIT_DEPTH_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")


class InvalidImageError(InputError):
    """The bytes are not a usable image.

    The message has the form "kind: detail". It is stored in the image table's `problem` column and digested,
    so rewording one changes the result of `verify --rebuild`.
    """


def decoded(content: bytes, min_size: int | None = None) -> Image.Image:
    """Decode `content` to 8-bit RGB, applying the EXIF orientation and compositing transparency over white.

    With `min_size`, a JPEG is decoded at a reduced scale that keeps both sides at least that many pixels.
    """
    image = open_image(content)
    with translate_decoder_errors():
        if min_size:
            image.draft("RGB", (min_size, min_size))
        ImageOps.exif_transpose(image, in_place=True)
        return _convert_to_rgb(image)


def decode_still_grey(content: bytes, min_size: int) -> NDArray[np.uint8] | None:
    """Decode `content` to grey levels, ignoring the EXIF orientation. Return None if it has several frames.

    A large image is reduced by a factor that keeps its longer side at least `min_size` pixels.
    """
    import simplejpeg

    with suppress(ValueError, KeyError):  # Pillow is slower, but reads other formats and explains errors
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(content)
        if width * height <= MAX_PIXELS and colour_space not in ("CMYK", "YCCK"):
            factor = next((factor for factor in (8, 4, 2) if max(width, height) >= factor * min_size), 1)
            width, height = -(-width // factor), -(-height // factor)
            grey = simplejpeg.decode_jpeg(content, "GRAY", min_width=width, min_height=height)
            return np.asarray(grey[:, :, 0])
    image = open_image(content)
    with translate_decoder_errors():
        if is_multi_frame(image):
            return None
        factor = max(1, max(image.size) // (2 * min_size))
        return np.asarray(_convert_to_rgb(image).convert("L").reduce(factor))


def iter_frames(image: Image.Image) -> Iterator[Image.Image]:
    """Yield each frame of `image` as 8-bit RGB. Together they may have at most `MAX_PIXELS`."""
    pixel_count = 0
    with translate_decoder_errors():
        for frame in ImageSequence.Iterator(image):
            if (pixel_count := pixel_count + frame.width * frame.height) > MAX_PIXELS:
                raise _make_oversized_error("too many pixels")
            yield _convert_to_rgb(frame.copy())


def is_multi_frame(image: Image.Image) -> bool:
    """Return whether `image` is an animation or has several pages. A JPEG's previews do not count."""
    with translate_decoder_errors():
        return image.format != "MPO" and bool(getattr(image, "is_animated", False))


def open_image(content: bytes) -> Image.Image:
    """Read only the header, so that an image of more than `MAX_PIXELS` is rejected before it is decoded."""
    if not content:
        raise InvalidImageError("empty: the file has no bytes")
    with translate_decoder_errors():
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise _make_oversized_error(f"{image.width:,} by {image.height:,} pixels")
    return image


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Re-raise any decoder exception except `MemoryError` as `InvalidImageError`."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise _make_oversized_error("too many pixels") from error
    except UnidentifiedImageError as error:
        raise InvalidImageError("unreadable: not a picture in any known format") from error
    except InvalidImageError, MemoryError:
        raise
    except Exception as error:  # Pillow's decoders have no common exception type
        is_truncated = any(
            text in str(error).lower() for text in ("truncated", "premature end", "not enough")
        )
        raise InvalidImageError(f"{'truncated' if is_truncated else 'unreadable'}: {error}") from error


def _make_oversized_error(size: str) -> InvalidImageError:
    return InvalidImageError(f"oversized: {size}, and the limit is {MAX_PIXELS:,}")


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in _HIGH_BIT_DEPTH_MODES:
        # Pillow would clip at 255, which makes every 16-bit X-ray uniformly white.
        image = _scale_to_8_bits(image)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _scale_to_8_bits(image: Image.Image) -> Image.Image:
    """Map the intensity range to 8 bits. The range is a thumbnail's, so that resizing does not change it."""
    intensities = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    thumbnail = np.asarray(Image.fromarray(intensities).resize((32, 32), Image.Resampling.BILINEAR))
    minimum, span = thumbnail.min(), np.ptp(thumbnail) or 1
    return Image.fromarray(((intensities - minimum) * (215 / span) + 20.5).clip(0, 255).astype(np.uint8))
