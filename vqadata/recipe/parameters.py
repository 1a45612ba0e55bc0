"""Substitution of `${name}` parameter references, and resolution of a recipe's relative paths."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vqadata.errors import InputError, format_unknown_name

_REFERENCE = re.compile(r"\$\{([\w-]+)\}")
# Matches every part of an SQL prefix except an unterminated quote.
_TERMINATED_SQL = r"""'[^']*'|"[^"]*"|--[^\n]*\n|/\*.*?\*/|[^'"]"""


class UserText(str):
    """A string passed with `--set`. As a path, it is relative to the working directory, not to the recipe."""


def mark_user_text(value: Any) -> Any:
    """Convert a string or path, or those in a list, to `UserText`."""
    if isinstance(value, list | tuple):
        return list(map(mark_user_text, value))
    return UserText(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def substitute_parameters(value: Any, parameters: Mapping[str, Any], *, sql: bool = False) -> Any:
    """Replace each `${name}` in `value`, as an SQL literal if `sql`.

    A string that is only a reference takes the parameter's type. Nested lists are flattened one level.
    """
    if isinstance(value, list):
        items = [substitute_parameters(item, parameters) for item in value]
        return [element for item in items for element in (item if isinstance(item, list) else [item])]
    if isinstance(value, dict):
        return {key: substitute_parameters(item, parameters) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    for name in _REFERENCE.findall(value):
        if name not in parameters:
            raise InputError(format_unknown_name("parameter", name, parameters))
    if reference := _REFERENCE.fullmatch(value):
        return parameters[reference[1]]

    def format_parameter(reference: re.Match[str]) -> str:
        parameter = parameters[reference[1]]
        return _format_sql_literal(parameter, value[: reference.start()]) if sql else str(parameter)

    text = _REFERENCE.sub(format_parameter, value)
    leading_reference = _REFERENCE.match(value)
    return (
        UserText(text)
        if leading_reference and isinstance(parameters[leading_reference[1]], UserText)
        else text
    )


def resolve_sources(value: Any, recipe_directory: Path | None) -> list[Any]:
    """Return `value` as a flat list of sources, with the recipe's paths joined to `recipe_directory`."""
    if isinstance(value, list):
        return [source for item in value for source in resolve_sources(item, recipe_directory)]
    if not isinstance(value, str):
        return [] if value is None else [value]
    if isinstance(value, UserText):
        names = [value] if "://" in value or os.path.lexists(value) else value.split(",")
        return [str(name).strip() for name in names if name.strip()]
    if recipe_directory is None or re.match(r"[a-z][a-z0-9]+:|~", value):
        return [value] if value else []
    return [str(recipe_directory / value)] if value else []


def _format_sql_literal(value: Any, preceding_sql: str) -> str:
    """Quote `value`, or escape it if `preceding_sql` ends inside quotes, so that it cannot inject SQL."""
    open_quote = re.sub(_TERMINATED_SQL, "", preceding_sql, flags=re.DOTALL)[:1]
    if open_quote:
        return str(value).replace(open_quote, open_quote * 2)
    if isinstance(value, list):
        return ", ".join(_format_sql_literal(item, "") for item in value)
    if isinstance(value, int | float) or re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", str(value)):
        return f"({value})"
    return "'" + str(value).replace("'", "''") + "'"
