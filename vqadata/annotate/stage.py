"""A workflow stage: the inputs that a task displays, its form fields, and how responses are parsed."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vqadata.text.normalise import normalise_answer

MALFORMED = "malformed"
NOT_POSSIBLE = "not possible"
# Keys of `TaskInputs`: the id of the task's image, and the ids of its candidate images.
IMAGE_ID, CANDIDATES = "image_id", "candidates"

type TaskInputs = Mapping[str, Any]
type FieldValues = dict[str, str]

_MAX_VALUE_LENGTH = 1000
_OPTION_ALIASES = {"y": "yes", "n": "no", "true": "yes", "false": "no"}
# Answer normalisation would turn "N/A" into "no", "1,2" into "12" and "-2" into "2".
_AMBIGUOUS_PATTERN = re.compile(r"[/?]|\d\W+\d|-\d|^n\W+a\b")
_CHECKBOX_VALUES = ("x", "yes")
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f]")


def clean_text(text: str) -> str:
    """Return `text` with whitespace collapsed, in Unicode form NFC."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


class UnusableAnnotationError(Exception):
    """The annotation must be discarded. The argument is the reason under which it is counted."""


@dataclass(frozen=True)
class FormField:
    """A text box, or a single choice if `options` is not empty."""

    name: str
    prompt: str
    options: tuple[str, ...] = ()
    required: bool = True
    placeholder: str = ""
    #: The options are the 1-based numbers of the task's candidate images, and `NOT_POSSIBLE`.
    selects_image: bool = False
    #: Whether two responses must have equal values in this field to count as agreeing.
    affects_agreement: bool = True

    def list_options(self, inputs: TaskInputs) -> tuple[str, ...]:
        if self.selects_image:
            return (*map(str, range(1, len(inputs[CANDIDATES]) + 1)), NOT_POSSIBLE)
        return self.options

    def parse_value(self, entries: list[Any], inputs: TaskInputs) -> str:
        """Return the single text or option in `entries`, or "" if they are blank."""
        if not all(isinstance(entry, str) for entry in entries):
            raise UnusableAnnotationError(MALFORMED)
        texts = {text for entry in entries if (text := clean_text(entry))}
        if not texts:
            return ""
        text = texts.pop()
        if texts or len(text) > _MAX_VALUE_LENGTH or _CONTROL_CHARACTER_PATTERN.search(text):
            raise UnusableAnnotationError(MALFORMED)
        if not (options := self.list_options(inputs)):
            return self._strip_prompt(text)
        if text in options:  # always true of a response from Label Studio
            return text
        choice = text.lower().strip("()").removesuffix(".0")  # spreadsheet programs write 2 as 2.0
        if self.selects_image:
            choice = re.sub(r"^(?:picture[ _]?|#)", "", choice)
        options_by_form = {normalise_answer(option): option for option in options}
        options_by_form |= dict.fromkeys(_CHECKBOX_VALUES if len(options) == 1 else (), options[0])
        form = normalise_answer(choice)
        option = options_by_form.get(_OPTION_ALIASES.get(form, form))
        if option is None or _AMBIGUOUS_PATTERN.search(choice):
            raise UnusableAnnotationError(MALFORMED)
        return option

    def _strip_prompt(self, text: str) -> str:
        """Remove the prompt from `text`: workers asked to complete a sentence often repeat its start."""
        prefix = self.prompt.removesuffix("...")
        has_prefix = prefix != self.prompt and text.lower().startswith(prefix.lower())
        return text[len(prefix) :] if has_prefix else text


@dataclass(frozen=True)
class Stage:
    """One kind of task. `heading`, `instructions` and all labels are shown to workers."""

    name: str
    heading: str
    instructions: tuple[str, ...]
    #: The labels of the texts displayed beside the image, by key in `TaskInputs`.
    input_labels: Mapping[str, str]
    fields: tuple[FormField, ...]
    #: The default number of workers per task.
    worker_count: int = 1
    #: A choice that states why the task is impossible. If it is set, the other fields are ignored.
    flag: FormField | None = None
    #: False for free-form writing, where agreement and gold tasks do not apply.
    has_correct_answer: bool = True

    @property
    def all_fields(self) -> tuple[FormField, ...]:
        return (*self.fields, self.flag) if self.flag else self.fields

    @property
    def field_names(self) -> list[str]:
        return [field.name for field in self.all_fields]

    @property
    def has_candidates(self) -> bool:
        return any(field.selects_image for field in self.fields)

    def parse_response(self, entries: Mapping[str, list[Any]], inputs: TaskInputs) -> FieldValues:
        """Return the value of each non-blank field in `entries`, or raise `UnusableAnnotationError`."""
        fields = {field.name: field for field in self.all_fields}
        if entries.keys() - fields.keys():
            raise UnusableAnnotationError(MALFORMED)
        values = {name: text for name in entries if (text := fields[name].parse_value(entries[name], inputs))}
        if not values:
            raise UnusableAnnotationError("empty")
        if self.flag and self.flag.name in values:
            return {self.flag.name: values[self.flag.name]}
        if any(field.required and field.name not in values for field in self.fields):
            raise UnusableAnnotationError(MALFORMED)
        return values
