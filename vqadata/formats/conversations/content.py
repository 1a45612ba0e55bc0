"""The content of one message: its text, and the images and videos that it shows."""

import binascii
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from vqadata.errors import InputError, format_examples
from vqadata.formats.conversations.templates import make_slot
from vqadata.formats.table.embedded_images import BASE64_SIGNATURE

IMAGE_PLACEHOLDER = "<image>"
# An HTML tag is an image only at the start, because a text-only question may quote HTML.
_MEDIA_TAG = re.compile(
    r"""<video>|<image>|<\|image(?:_\d+)?\|>|<img>([^<>\n]+)</img>|\A<img src=["']([^<>"']+)["'] ?/?>"""
)
_IMAGE_LABEL = re.compile(r"(?i)(?:picture|image|frame)[ -]?\d+:")
_BASE64_PREFIX = re.compile(rf"data:image/[\w.+-]+;base64,|(?={BASE64_SIGNATURE}[A-Za-z0-9+/]{{100}})")
_LOCATION_KEYS = ("image", "image_url", "video", "video_url", "bytes", "url", "path")


class Content(NamedTuple):
    #: Without the placeholders around it. Placeholders between words remain, as `<image>`.
    text: str
    #: The source's value with a slot for `text`, or None if no single slot can reproduce it.
    template: Any


@dataclass
class MediaCollector:
    """Parses the messages of one conversation at a time, and collects the media that they show."""

    #: Each image in order, or None for a placeholder that refers to the record's next image.
    images: list[str | None] = field(default_factory=list)
    videos: list[str] = field(default_factory=list)
    #: How the images are shown: `url part`, `path part`, `part` or `tag`. None for a placeholder.
    image_style: str | None = None
    #: The decoded images of all conversations, by image id.
    embedded: dict[str, bytes] = field(default_factory=dict)

    def start_conversation(self) -> None:
        self.images, self.videos, self.image_style = [], [], None

    def parse_content(self, value: Any, slot: str) -> Content:
        """Parse a string or a list of content parts. Embedded images in `value` are replaced with slots."""
        if isinstance(value, str):
            return self._parse_text(value, slot)
        if not isinstance(value, list):
            raise InputError(f"has the content {format_examples([value])}, not a string or a list of parts")
        pieces: list[str] = []
        text_indices = []
        for index, part in enumerate(value):
            if (text := get_part_text(part)) is not None:
                text_indices.append(index)
                pieces.append(text)
            elif self._collect_part(part) and text_indices:
                pieces.append(IMAGE_PLACEHOLDER)
        if len(text_indices) != 1:
            return Content(self._join_pieces(pieces), None)
        content, part = self._parse_text(pieces[0], slot), value[index := text_indices[0]]
        if content.template is None:
            return content
        slotted = content.template if isinstance(part, str) else part | {"text": content.template}
        return Content(content.text, [*value[:index], slotted, *value[index + 1 :]])

    def extract_image(self, container: Any, key: str | int) -> str | None:
        """Return the path, URL or id of the image `container[key]`. Embedded data becomes a slot."""
        value = container[key]
        if isinstance(value, dict):
            location_key = next((name for name in _LOCATION_KEYS if value.get(name)), None)
            return self.extract_image(value, location_key) if location_key else None
        if isinstance(value, bytes):
            prefix, data = "", value
        elif isinstance(value, str) and (match := _BASE64_PREFIX.match(value)):
            try:
                prefix, data = match[0], binascii.a2b_base64(value[match.end() :])
            except ValueError as error:
                raise InputError(f"has an image that is not complete base64 ({error})") from error
        elif isinstance(value, list):
            raise InputError(f"has the nested list {format_examples([value])} in place of an image")
        else:
            return None if value in (None, "") else str(value).replace("\\", "/").removeprefix("./")
        self.embedded[image_id := "p" + xxh3_128_hexdigest(data)[:16]] = data
        container[key] = prefix + make_slot(f"base64:{image_id}")
        return image_id

    def _collect_part(self, part: Any) -> bool:
        """Collect the image or video in `part`, and return whether it is an image."""
        if not isinstance(part, dict):
            raise InputError(f"has the content part {format_examples([part])}, not a string or an object")
        kind = str(part.get("type") or " ".join(part))
        if "image" in kind:
            self.images.append(name := self.extract_image([part], 0))
            self.image_style = "url part" if "image_url" in part else "path part" if name else "part"
        elif "video" in kind:
            frames = part.get("video")
            if isinstance(frames, list):
                self.images += (self.extract_image(frames, index) for index in range(len(frames)))
            elif video := self.extract_image([part], 0):
                self.videos.append(video)
        return "image" in kind

    def _join_pieces(self, pieces: list[str]) -> str:
        while pieces and pieces[-1] is IMAGE_PLACEHOLDER:
            pieces.pop()
        texts = (
            piece if piece is IMAGE_PLACEHOLDER else self._parse_text(piece, "").text for piece in pieces
        )
        return "\n".join(texts)

    def _parse_text(self, source: str, slot: str) -> Content:
        spans, start, has_paths = [], 0, False
        for tag in _MEDIA_TAG.finditer(source):
            if path := tag[1] or tag[2]:
                has_paths, self.image_style = True, "tag"
                self.images.append(self.extract_image([path.strip()], 0))
            elif tag[0] != "<video>":
                self.images.append(None)
            if (piece := source[start : tag.start()].strip()) and not _IMAGE_LABEL.fullmatch(piece):
                spans.append((start, piece))
            start = tag.end()
        if not start:
            return Content(source, slot if source else None)
        if piece := source[start:].strip():
            spans.append((start, piece))
        if len(spans) > 1 and not has_paths:
            return Content(source, slot)
        if len(spans) != 1:
            return Content(_MEDIA_TAG.sub(IMAGE_PLACEHOLDER, source) if spans else "", None)
        start, text = spans[0]
        start = source.index(text, start)
        return Content(text, source[:start] + slot + source[start + len(text) :])


def get_part_text(part: Any) -> str | None:
    """Return the text of a content part, or None if it has another type."""
    if isinstance(part, str):
        return part
    is_text = isinstance(part, dict) and str(part.get("type") or "text").endswith("text")
    return text if is_text and isinstance(text := part.get("text"), str) else None
