"""Division of a conversation's messages into turns: a user message, with the replies that follow it."""

from functools import lru_cache
from typing import Any

import msgspec

from vqadata.errors import InputError, format_examples
from vqadata.formats.conversations.content import IMAGE_PLACEHOLDER, MediaCollector, get_part_text
from vqadata.formats.conversations.templates import ANSWER_SLOT, QUESTION_SLOT, encode_template

type Message = dict[str, Any]

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "model", "bot", "chatgpt"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(
        ("tool", "function", "function_call", "observation", "tool_call", "tool_response"), "tool"
    ),
}


#: (question, answer, template, image count). The template is the turn's messages as a JSON fragment, with
#: slots for both texts or for neither. The count is that of `MediaCollector.images` after the user message.
type Turn = tuple[str | None, str | None, str, int]

_LLAVA_KEYS, _MESSAGES_KEYS = ("from", "value"), ("role", "content")
_IMAGE_FIRST = f"{IMAGE_PLACEHOLDER}\n{QUESTION_SLOT}"


def split_turns(messages: list[Message], media: MediaCollector) -> tuple[list[Turn], str | None]:
    """Return the turns of `messages` and the system prompt before the first. `media` is reset."""
    if turns := _split_alternating(messages, media):
        return turns, None
    media.start_conversation()
    if not messages or not all(isinstance(message, dict) for message in messages):
        raise InputError("has no user turn: its conversation must be a list of message objects")
    if "user" in messages[0]:  # The Cauldron has one object per turn.
        pairs = [(role, pair.get(role)) for pair in messages for role in ("user", "assistant")]
        messages = [{"role": role, "content": text} for role, text in pairs if text is not None]
    keys = _LLAVA_KEYS if messages and "from" in messages[0] else _MESSAGES_KEYS
    roles = [_get_role(message.get(keys[0])) for message in messages]
    starts = [index for index, role in enumerate(roles) if role == "user"]
    if not starts:
        raise InputError("has no user turn")
    system_prompts = [
        media.parse_content(message.get(keys[1]) or "", "").text
        for message, role in zip(messages[: starts[0]], roles, strict=False)
        if role == "system"
    ]
    turns = [
        _parse_turn(messages[start:stop], roles[start:stop], keys[1], media)
        for start, stop in zip([0, *starts[1:]], [*starts[1:], len(messages)], strict=True)
    ]
    return turns, "\n".join(system_prompts) or None


def _split_alternating(messages: list[Message], media: MediaCollector) -> list[Turn] | None:
    """Parse the usual conversation of plain questions and replies quickly. Return None for any other."""
    media.start_conversation()
    turns: list[Turn] = []
    images, remaining = media.images, iter(messages)
    try:
        role_key, text_key = keys = _LLAVA_KEYS if "from" in messages[0] else _MESSAGES_KEYS
        for prompt in remaining:
            reply = next(remaining)
            question, answer, template = prompt[text_key], reply[text_key], QUESTION_SLOT
            if len(prompt) + len(reply) > 4 or not (type(question) is type(answer) is str and answer):
                return None
            if "<" in question or not question:
                tag, _, text = question.partition("\n")
                if tag == IMAGE_PLACEHOLDER and "<" not in text and text and text == text.strip():
                    question, template = text, _IMAGE_FIRST
                    images.append(None)
                else:
                    question, template = media.parse_content(question, QUESTION_SLOT)
            if not (encoded := template and _encode_pair(keys, prompt[role_key], reply[role_key], template)):
                return None
            turns.append((question, answer, encoded, len(images)))
    except LookupError, TypeError, ValueError, StopIteration:
        return None
    return turns


@lru_cache(maxsize=256)
def _encode_pair(keys: tuple[str, str], prompt_role: str, reply_role: str, prompt: str) -> str | None:
    if (_get_role(prompt_role), _get_role(reply_role)) != ("user", "assistant"):
        return None
    pair = [(prompt_role, prompt), (reply_role, ANSWER_SLOT)]
    return encode_template([dict(zip(keys, values, strict=True)) for values in pair])[1:-1]


def _get_role(name: Any) -> str:
    if (role := _ROLES.get(str(name).strip().lower())) is None:
        raise InputError(
            f"has a turn from {format_examples([name])}, but the role must be one of "
            f"{format_examples(_ROLES, len(_ROLES))}"
        )
    return role


def _parse_turn(messages: list[Message], roles: list[str], text_key: str, media: MediaCollector) -> Turn:
    """Parse messages of which one is the user's. The answer is the last reply, after any tool calls."""
    prompt_index = roles.index("user")
    question, template = media.parse_content(messages[prompt_index].get(text_key), QUESTION_SLOT)
    templates, answer = {prompt_index: template}, None
    for index in reversed(range(prompt_index, len(messages))):
        if roles[index] == "assistant" and (reply := _parse_reply(messages[index].get(text_key))):
            answer, templates[index] = reply
            break
    if None not in templates.values():
        messages = [
            message | {text_key: templates[index]} if index in templates else message
            for index, message in enumerate(messages)
        ]
    return question or None, answer, encode_template(messages)[1:-1], len(media.images)


def _parse_reply(value: Any) -> tuple[str, Any] | None:
    """Return the text of a reply and its template, which may be None. Return None if it has no text."""
    if value is None or isinstance(value, str):
        return (value, ANSWER_SLOT) if value else None
    texts = list(filter(None, map(get_part_text, value))) if isinstance(value, list) else []
    if len(texts) == 1 and len(value) == 1 and isinstance(value[0], dict):
        return texts[0], [value[0] | {"text": ANSWER_SLOT}]
    if texts:
        return "\n".join(texts), None
    # A number, a bounding box or an object is an answer as JSON.
    is_parts = isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value)
    return None if is_parts else (msgspec.json.encode(value).decode(), None)
