"""A task as prompts for a model, and its replies as field values.

Each form field is a separate request with a plain-text reply, which small models can produce too.
"""

import re
from collections.abc import Callable, Iterator

import polars as pl

from vqadata.annotate.stage import (
    CANDIDATES,
    IMAGE_ID,
    MALFORMED,
    FieldValues,
    FormField,
    Stage,
    UnusableAnnotationError,
)
from vqadata.annotate.task_engine import AnnotationTask
from vqadata.inference.messages import ChatReply, MessagePart
from vqadata.metrics.extraction.numbers import extract_number
from vqadata.metrics.extraction.replies import is_refusal, parse_replies, remove_wrappers
from vqadata.metrics.extraction.yes_no import extract_yes_no

_BLANK_REPLY = "NONE"
# The input that states how many of a stage's text fields to fill in.
_NEEDED_INPUT = "needed"
# Instructions for people only: a model is never given its own work.
_SKIP_INSTRUCTION_SUFFIX = "skip it."
_LINE_PREFIX_PATTERN = re.compile(r"(?i)(?:[-*•]|\d\.|answer:|question:)\s+")
_CLAUSE_PATTERN = re.compile(r"([A-Za-z]+)[,.;:!]")


def list_model_fields(task: AnnotationTask) -> tuple[FormField, ...]:
    fields = task.stage.fields
    return fields[: int(task.inputs[_NEEDED_INPUT])] if _NEEDED_INPUT in task.stage.input_labels else fields


def build_field_message(
    task: AnnotationTask,
    field: FormField,
    values: FieldValues,
    load_image: Callable[[str], MessagePart] | None,
) -> list[MessagePart]:
    """Return the message that asks for `field`. It has only what a person sees, and the `values` so far."""
    stage, parts = task.stage, list[MessagePart]()
    if load_image and task.inputs[IMAGE_ID] is not None:
        parts = [*(["Large picture:"] if stage.has_candidates else []), load_image(task.inputs[IMAGE_ID])]
        for number, image_id in enumerate(task.inputs[CANDIDATES] if stage.has_candidates else (), 1):
            parts += [f"Small picture {number}:", load_image(image_id)]
    instructions = [line for line in stage.instructions if not line.endswith(_SKIP_INSTRUCTION_SUFFIX)]
    inputs = [
        f"{label}: {task.inputs[name]}" for name, label in stage.input_labels.items() if name != _NEEDED_INPUT
    ]
    entered = [f"{other.prompt}: {values[other.name]}" for other in stage.fields if other.name in values]
    options = field.list_options(task.inputs)
    request = [f"Answer {' or '.join(options)}." if options else "Reply with only the text, in one line."]
    if flag := _get_offered_flag(stage, field):
        request.append(f"{flag.prompt}, reply with one of: {'; '.join(flag.options)}.")
    if _may_be_blank(stage, field):
        request.append(f"To leave it blank, reply {_BLANK_REPLY}.")
    paragraphs = [[stage.heading, *instructions], [*inputs, *entered], [field.prompt, *request]]
    return [*parts, "\n\n".join("\n".join(lines) for lines in paragraphs if lines)]


def parse_field_reply(task: AnnotationTask, field: FormField, reply: ChatReply) -> FieldValues:
    """Return the value that `reply` gives `field` or the stage's flag, or raise `UnusableAnnotationError`."""
    text, options = remove_wrappers(pl.Series([reply.text]))[0].strip(), field.list_options(task.inputs)
    if reply.status == "truncated":  # only a complete first line, or a leading option, can be trusted
        clause = _CLAUSE_PATTERN.match(text) if options else None
        text = clause[1] if clause else text.partition("\n")[0] if "\n" in text else ""
    line = _extract_first_line(text, field)
    if flag := _get_offered_flag(task.stage, field):
        for option in flag.options:
            if line.lower().startswith(option):
                return {flag.name: option}
    if _may_be_blank(task.stage, field) and line.upper().rstrip(".") in ("", _BLANK_REPLY):
        return {}
    candidates = _iter_option_candidates(text, line, field) if options else [] if is_refusal(line) else [line]
    for candidate in candidates:
        try:
            if value := field.parse_value([candidate], task.inputs):
                return {field.name: value}
        except UnusableAnnotationError:
            continue
    raise UnusableAnnotationError(MALFORMED)


def _get_offered_flag(stage: Stage, field: FormField) -> FormField | None:
    return stage.flag if field is stage.fields[0] else None


def _may_be_blank(stage: Stage, field: FormField) -> bool:
    return not field.required and _NEEDED_INPUT not in stage.input_labels


def _extract_first_line(text: str, field: FormField) -> str:
    """Return the first line of `text` that is not a lead-in, without its label, list marker or quotes."""
    lines = (line.replace("**", "").strip() for line in text.splitlines())
    line = next((line for line in lines if line and not line.endswith(":")), "")
    if line.lower().startswith(label := f"{field.prompt.lower()}:"):
        line = line[len(label) :].strip()
    if prefix := _LINE_PREFIX_PATTERN.match(line):
        line = line[prefix.end() :]
    is_quoted = line.startswith(('"', "“")) and line.endswith(('"', "”")) and '"' not in line[1:-1]
    return line[1:-1] if is_quoted else line


def _iter_option_candidates(text: str, line: str, field: FormField) -> Iterator[str]:
    """Yield the readings of the reply `text` that may be an option, the most literal first."""
    yield line
    reply = next(parse_replies(pl.Series([text])))
    if "yes" not in field.options:
        yield extract_number(reply, field.prompt) or ""
    elif (is_yes := extract_yes_no(reply, field.prompt)) is not None:
        yield "yes" if is_yes else "no"
    elif line.lower().startswith("maybe"):
        yield "maybe"
