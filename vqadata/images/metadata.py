"""Removing metadata that can identify a person, a place or a device from images, without re-encoding them.

Pillow cannot edit metadata without re-encoding. Values are overwritten in place where possible, so that the
file's offsets stay valid.
"""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from zlib import crc32

# Orientation, resolution and chroma positioning.
_RENDERING_TAGS = frozenset({274, 282, 283, 296, 531})
# The Exif, GPS and interoperability directories.
_DIRECTORY_TAGS = frozenset({34665, 34853, 40965})
# XMP, IPTC, Photoshop, the Windows text fields, and Photoshop's layer data.
_BINARY_METADATA_TAGS = frozenset({700, 33723, 34377, *range(40091, 40096), 37724})
_THUMBNAIL_OFFSET_TAG, _THUMBNAIL_LENGTH_TAG = 513, 514
_ASCII_TYPE = 2
# The size in bytes of each TIFF value type.
_TYPE_SIZES = dict(enumerate([1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8], 1))
_EXIF_HEADER = b"Exif\0\0"
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_JPEG_APP1, _JPEG_APP2, _JPEG_APP15, _JPEG_START_OF_SCAN = 0xE1, 0xE2, 0xEF, 0xDA
# APP1, APP3 to APP13 and comments. APP0, APP2 and APP14 describe the colours.
_JPEG_METADATA_MARKERS = frozenset({_JPEG_APP1, *range(0xE3, 0xEE), 0xFE})
_JPEG_SEGMENT = re.compile(rb"\xff+([^\x00\xff])(..)", re.DOTALL)
_JPEG_START = re.compile(rb"\xff\xd8\xff[\xe0-\xef]")


def remove_image_metadata(content: bytes) -> bytes:
    """Return a JPEG, PNG, WebP, TIFF or AVIF image without text, GPS, dates, device ids and thumbnails.

    The pixels, orientation and colour profile are unchanged. Other content is returned as it is.
    """
    if content.startswith(b"\xff\xd8"):
        return _clean_jpeg(content)
    if content.startswith(_PNG_SIGNATURE):
        return _clean_png(content)
    if content.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        with suppress(struct.error, ValueError):  # a corrupt file keeps the part that was not reached
            _erase_tiff_tags(memoryview(buffer := bytearray(content)), _is_tiff_image_tag)
        return bytes(buffer)
    if content[8:12] == b"WEBP":
        return _clean_webp(content)
    return _clean_avif(content) if content[4:8] == b"ftyp" else content


def _clean_jpeg(content: bytes) -> bytes:
    segments, offset, has_more_images = [], 2, False
    while segment := _JPEG_SEGMENT.match(content, offset):
        marker, start = segment[1][0], segment.end()
        offset = min(start + max(int.from_bytes(segment[2]) - 2, 0), len(content))
        has_more_images |= marker == _JPEG_APP2 and content.startswith(b"MPF\0", start)
        if marker in _JPEG_METADATA_MARKERS:
            segments.append((start, offset))
        elif marker == _JPEG_START_OF_SCAN:
            if not has_more_images or not (next_image := _JPEG_START.search(content, offset)):
                break
            offset = next_image.start() + 2
    if not segments:
        return content
    buffer = bytearray(content)
    for start, stop in segments:
        if content.startswith(_EXIF_HEADER, start, stop):
            _reduce_exif(memoryview(buffer)[start:stop])
        else:
            buffer[start - 3], buffer[start:stop] = _JPEG_APP15, bytes(stop - start)
    return bytes(buffer)


def _clean_png(content: bytes) -> bytes:
    chunks, offset = [_PNG_SIGNATURE], len(_PNG_SIGNATURE)
    while offset + 12 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, offset)
        chunk = content[offset : (offset := offset + length + 12)]
        if kind == b"eXIf":
            _reduce_exif(memoryview(exif := bytearray(chunk[8:-4])))
            chunk = chunk[:8] + exif + crc32(kind + exif).to_bytes(4)
        if kind not in (b"tEXt", b"zTXt", b"iTXt", b"tIME"):
            chunks.append(chunk)
    return b"".join([*chunks, content[offset:]])


def _clean_webp(content: bytes) -> bytes:
    buffer, offset = memoryview(bytearray(content)), 12
    while offset + 8 <= len(content):
        kind, length = struct.unpack_from("<4sI", content, offset)
        payload = buffer[offset + 8 : offset + 8 + length]
        if kind == b"EXIF":
            _reduce_exif(payload)
        elif kind == b"XMP ":
            payload[:] = b" " * len(payload)
        offset += 8 + length + length % 2
    return bytes(buffer)


def _clean_avif(content: bytes) -> bytes:
    buffer = memoryview(bytearray(content))
    # An Exif item starts with the offset of its TIFF header.
    if exif := re.search(rb"\0\0\0(?:\0|\x06Exif\0\0)(II\*\0|MM\0\*)", content):
        with suppress(struct.error, ValueError):
            _erase_tiff_tags(buffer[exif.start(1) :], _is_rendering_tag)
    start, stop = content.find(b"<x:xmpmeta"), content.find(end_tag := b"</x:xmpmeta>") + len(end_tag)
    if 0 <= start < stop:
        buffer[start:stop] = b" " * (stop - start)
    return bytes(buffer)


def _reduce_exif(exif: memoryview) -> None:
    """Keep only the tags that affect rendering. Corrupt data is erased completely."""
    try:
        _erase_tiff_tags(exif[len(_EXIF_HEADER) :] if exif[:6] == _EXIF_HEADER else exif, _is_rendering_tag)
    except struct.error, ValueError:
        exif[:] = bytes(len(exif))


def _is_rendering_tag(tag: int, value_type: int) -> bool:
    return tag in _RENDERING_TAGS


def _is_tiff_image_tag(tag: int, value_type: int) -> bool:
    return value_type != _ASCII_TYPE and tag not in _DIRECTORY_TAGS | _BINARY_METADATA_TAGS


def _erase_tiff_tags(tiff: memoryview, is_kept: Callable[[int, int], bool]) -> None:
    """Remove the entries for which `is_kept(tag, value_type)` is false, and zero their values."""
    byte_order = "<" if bytes(tiff[:2]) == b"II" else ">"
    is_big = struct.unpack_from(f"{byte_order}H", tiff, 2)[0] == 43
    pointer = struct.Struct(byte_order + ("Q" if is_big else "I"))
    counter = struct.Struct(byte_order + ("Q" if is_big else "H"))
    entry = struct.Struct(byte_order + ("HHQQ" if is_big else "HHII"))
    pending, erased_ranges = [(pointer.unpack_from(tiff, pointer.size)[0], True)], []
    remaining_bytes = 2 * len(tiff)  # bounds the work on directories or values that overlap or form a cycle
    while pending:
        offset, is_main = pending.pop()
        if not 0 < offset < len(tiff):
            continue
        start = offset + counter.size
        stop = start + entry.size * counter.unpack_from(tiff, offset)[0]
        if (remaining_bytes := remaining_bytes - (stop - offset)) < 0:
            raise ValueError("The directories overlap.")
        kept, removed = [], {}
        for tag, value_type, count, value in entry.iter_unpack(tiff[start:stop]):
            if is_main and is_kept(tag, value_type):
                kept.append(entry.pack(tag, value_type, count, value))
                continue
            removed[tag] = value
            if tag in _DIRECTORY_TAGS:
                pending.append((value, False))
            elif (size := count * _TYPE_SIZES.get(value_type, 0)) > pointer.size:
                erased_ranges.append((value, size))
        if _THUMBNAIL_OFFSET_TAG in removed:
            erased_ranges.append((removed[_THUMBNAIL_OFFSET_TAG], removed.get(_THUMBNAIL_LENGTH_TAG, 0)))
        next_pointer = bytes(tiff[stop : stop + pointer.size]) if is_main else b""
        if len(next_pointer) == pointer.size:
            pending.append((pointer.unpack(next_pointer)[0], True))
        directory = b"".join([counter.pack(len(kept)), *kept, next_pointer])
        tiff[offset : stop + len(next_pointer)] = directory.ljust(stop + len(next_pointer) - offset, b"\0")
    for offset, size in erased_ranges:
        values = tiff[offset : offset + size]
        if (remaining_bytes := remaining_bytes - len(values)) < 0:
            raise ValueError("The values overlap.")
        values[:] = bytes(len(values))
