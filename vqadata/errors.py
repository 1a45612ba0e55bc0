"""vqadata's exception classes, and formatting functions for messages."""

import difflib
import importlib
from collections.abc import Iterable
from itertools import islice
from types import ModuleType


class VqadataError(Exception):
    """Base class of every expected failure. The message names the cause and the remedy."""

    exit_code = 2


class InputError(VqadataError, ValueError):
    """A file, an option or a dataset is invalid."""


class CheckError(VqadataError):
    """A check that the user requested failed."""

    exit_code = 1


def format_examples(values: Iterable[object], limit: int = 5) -> str:
    """Return the `repr` of the first `limit` values, comma-separated and each truncated to 80 characters."""
    # The middle is cut, because the end of a path names the file.
    texts = [
        text if len(text := repr(value)) <= 80 else f"{text[:40]}...{text[-37:]}"
        for value in islice(values, limit + 1)
    ]
    return ", ".join(texts[:limit]) + (", ..." if len(texts) > limit else "")


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` with its noun, as in "1 question" and "2,000 questions"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_unknown_name(kind: str, name: object, known_names: Iterable[str]) -> str:
    """Return a message that there is no `kind` called `name`, with the closest match or else all choices."""
    choices = list(known_names)
    by_lower_case = {choice.lower(): choice for choice in choices}
    if matches := difflib.get_close_matches(str(name).lower(), by_lower_case, n=1):
        return f"There is no {kind} {name!r}. Did you mean {by_lower_case[matches[0]]!r}?"
    return f"There is no {kind} {name!r}." + (
        f" Choose from {format_examples(choices, 30)}." if choices else ""
    )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`. If it is missing, raise `VqadataError` with the command that installs `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise VqadataError(
            f"This needs {error.name}, which is not installed. Run: pip install 'vqadata[{extra}]'"
        ) from error
