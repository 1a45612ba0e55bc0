"""Chat requests and replies, and their JSON in the chat completions API."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec
from xxhash import xxh3_128_digest

from vqadata.errors import format_count
from vqadata.inference.endpoint import Endpoint

type ReplyStatus = Literal["ok", "truncated", "refused", "failed"]
#: A text, or an image from `encode_image`.
type MessagePart = str | msgspec.Raw

INCOMPLETE_STATUSES = ("truncated", "refused", "failed")
MAX_REQUEST_IMAGE_BYTES = 2**26

_MEDIA_TYPES = {"JPEG": b"image/jpeg", "MPO": b"image/jpeg", "PNG": b"image/png"}
_EXIF_ORIENTATION_TAG = 274


class ChatRequest(NamedTuple):
    """One user message."""

    parts: Sequence[MessagePart]
    temperature: float = 0
    #: Part of the cache key only, so that one message can be sampled several times.
    sample_id: str = ""

    def encode_body(self, endpoint: Endpoint) -> tuple[bytes, bytes]:
        """Return the cache key and the JSON body."""
        content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in self.parts]
        messages = [{"role": "user", "content": content}]
        body = msgspec.json.encode(endpoint.build_body(messages, self.temperature))
        return xxh3_128_digest(body) + self.sample_id.encode(), body


class ChatReply(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    status: ReplyStatus
    #: Empty if the request was refused or failed.
    text: str = ""
    #: The refusal's text, or the cause of the failure.
    error: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


@dataclass
class Usage:
    """Totals over any number of requests. Tokens are counted only for the requests that were sent."""

    sent_count: int = 0
    #: Requests that the cache or an identical request answered.
    cached_count: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    status_counts: Counter[str] = field(default_factory=Counter)
    first_error: str | None = None

    def format_summary(self) -> list[str]:
        lines = [
            f"Sent {format_count(self.sent_count, 'request')}; {self.cached_count:,} more were cached. "
            f"Tokens: {self.prompt_tokens:,} prompt, {self.completion_tokens:,} completion."
        ]
        remedies = {
            "truncated": " To allow longer replies, raise --max-tokens.",
            "failed": f" Run the command again to retry them. The first error: {self.first_error}",
        }
        return lines + [
            f"{status.capitalize()}: {count:,}.{remedies.get(status, '')}"
            for status in INCOMPLETE_STATUSES
            if (count := self.status_counts[status])
        ]


def encode_image(content: bytes) -> msgspec.Raw:
    """Return the message part for the image file `content`, or raise `InvalidImageError`.

    Servers differ on EXIF orientation, transparency, bit depth and formats, so an image that depends on any
    of these is converted to an RGB PNG. Others are sent byte for byte.
    """
    from vqadata.images.decode import InvalidImageError, decoded, open_image, translate_decoder_errors

    image = open_image(content)
    media_type = _MEDIA_TYPES.get(image.format or "")
    with translate_decoder_errors():
        is_rotated = "exif" in image.info and image.getexif().get(_EXIF_ORIENTATION_TAG, 1) != 1
    if not media_type or is_rotated or image.has_transparency_data or image.mode not in ("RGB", "L", "P"):
        decoded(content).save(buffer := io.BytesIO(), "PNG", compress_level=1, exif=b"", icc_profile=None)
        media_type, content = _MEDIA_TYPES["PNG"], buffer.getvalue()
    if len(content) > MAX_REQUEST_IMAGE_BYTES:
        raise InvalidImageError(
            f"oversized: {len(content):,} bytes, and the limit is {MAX_REQUEST_IMAGE_BYTES:,}"
        )
    template = b'{"type":"image_url","image_url":{"url":"data:%b;base64,%b"}}'
    return msgspec.Raw(template % (media_type, base64.b64encode(content)))


class _ContentPart(msgspec.Struct):
    text: Any = None


class _Message(msgspec.Struct):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    finish_reason: str | None = None


class _TokenCounts(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _TokenCounts | None = None


_COMPLETION_DECODER = msgspec.json.Decoder(_Completion, strict=False)


def parse_completion(body: bytes, endpoint: Endpoint) -> ChatReply:
    """Return the reply in the response `body`. Raise `ValueError` if it is not a chat completion."""
    try:
        completion = _COMPLETION_DECODER.decode(body)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(error) from error
    if not completion.choices:
        raise ValueError("`choices` is empty")
    choice, usage = completion.choices[0], completion.usage or _TokenCounts()
    message = choice.message or _Message()
    content = message.content or ""
    text = (
        content if isinstance(content, str) else "".join(p.text for p in content if isinstance(p.text, str))
    )
    text, tokens = endpoint.redact_secrets(text.strip()), msgspec.structs.asdict(usage)
    if message.refusal or choice.finish_reason in ("content_filter", "refusal"):
        return ChatReply(
            "refused", error=endpoint.redact_secrets(message.refusal or text or "content filter"), **tokens
        )
    if choice.finish_reason == "length":
        return ChatReply("truncated", text, **tokens)
    if message.content is None or choice.finish_reason in ("error", "abort"):
        raise ValueError(f"the reply is incomplete, with finish_reason {choice.finish_reason!r}")
    return ChatReply("ok", text, **tokens)
