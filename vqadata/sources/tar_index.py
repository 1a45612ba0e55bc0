"""The members of a tar archive, and the detection of WebDataset shards among archives."""

import re
import struct
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from vqadata.core.image_file import has_image_suffix

_BLOCK_SIZE = 512
_END_BLOCK = bytes(_BLOCK_SIZE)
# The name, size, checksum, type, magic number and name prefix.
_HEADER = struct.Struct("100s24x12s12x8sc100x6s82x155s12x")
_PAX_FIELD = re.compile(rb"(?m)^\d+ (path|size|GNU\.sparse\.name)=(.*)$")
_MAX_EXTENSION_BYTES = 2**20
_SAMPLE_SUFFIXES = (".json", ".txt", ".text", ".cls")


class TarMember(NamedTuple):
    name: str
    #: The position of the content in the uncompressed archive.
    offset: int
    size: int
    is_file: bool

    def read(self, archive: IO[bytes]) -> bytes:
        archive.seek(self.offset)
        return archive.read(self.size)


def iter_tar_members(archive: IO[bytes]) -> Iterator[TarMember]:
    """Yield each entry before skipping its content. Raise `tarfile.ReadError` if the archive is corrupt.

    `tarfile` decodes every header field, which for a WebDataset shard takes longer than the rest of its
    import. This reads only names and sizes, in the ustar, pax and GNU layouts.
    """
    offset, overrides = 0, dict[bytes, bytes]()
    while (header := archive.read(_BLOCK_SIZE)) != _END_BLOCK:
        try:
            name, size_field, checksum, kind, magic, prefix = _HEADER.unpack(header)
            # Adler-32's low half is 1 plus the sum of the bytes. The checksum counts its own field as spaces.
            difference = (zlib.adler32(header) & 0xFFFF) - 1 - sum(checksum) + 256 - _parse_number(checksum)
            size = int(overrides[b"size"]) if b"size" in overrides else _parse_number(size_field)
        except (struct.error, ValueError) as error:
            raise tarfile.ReadError(f"there is no complete header at byte {offset:,}") from error
        if difference % 65521 or size < 0:
            raise tarfile.ReadError(f"the header at byte {offset:,} is invalid")
        offset += _BLOCK_SIZE
        if kind in b"xL":  # a pax or GNU extension of the next header
            content = archive.read(min(size, _MAX_EXTENSION_BYTES))
            overrides |= _PAX_FIELD.findall(content) if kind == b"x" else {b"path": content}
            yield TarMember("", offset, size, is_file=False)
        else:
            if kind == b"S" or b"GNU.sparse.name" in overrides:
                raise tarfile.ReadError("it has a sparse member, so extract it first")
            if prefix[0] and magic == b"ustar\0":
                name = prefix.partition(b"\0")[0] + b"/" + name
            path = overrides.pop(b"path", name).partition(b"\0")[0].decode(errors="replace")
            yield TarMember(path, offset, size, is_file=kind in b"0\x007")
            overrides.clear()
        offset += size + -size % _BLOCK_SIZE
        archive.seek(offset)


def _parse_number(field: bytes) -> int:
    """Parse an octal header field, or GNU's base-256 form for a size of 8 GiB or more."""
    return int.from_bytes(field[1:]) if field[0] == 0x80 else int(field.strip(b"\0 ") or b"0", 8)


def split_member_name(name: str) -> tuple[str, str]:
    """Return the sample key and the lower-case extension: `a/1.left.JPG` gives `a/1` and `left.jpg`."""
    directory, separator, base_name = name.rpartition("/")
    stem, _, extension = base_name.partition(".")
    return directory + separator + stem, extension.lower()


def is_webdataset(members: Sequence[TarMember]) -> bool:
    """Return whether most JSON or text members, and most images, pair up by sample key."""
    image_keys = {split_member_name(member.name)[0] for member in members if has_image_suffix(member.name)}
    has_image = [
        split_member_name(member.name)[0] in image_keys
        for member in members
        if member.name.lower().endswith(_SAMPLE_SUFFIXES)
    ]
    paired_count = sum(has_image)
    return paired_count > max(len(has_image), len(image_keys)) / 2
