"""Publishable provenance: a dataset's history without local paths, credentials or private values."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from pathlib import PureWindowsPath
from typing import Any

import msgspec
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.manifest import StepRecord
from vqadata.core.schema import normalise_group_column
from vqadata.exporters.column_filter import list_private_groups
from vqadata.formats.load import IMPORT_STEP_NAME
from vqadata.sources.download import redact_url
from vqadata.steps.registry import FAMILIES, find_step
from vqadata.text.redaction_patterns import PRIVATE_HOST, build_user_name_pattern

WITHHELD = "WITHHELD"
_PUBLIC_URL = rf"hf://|catalogue:|https?://(?!{PRIVATE_HOST})"
_LOCATION_PREFIX = r"(?:[A-Za-z]:[\\/]|~?/|\\\\|\w+://)"
# An absolute path or a URL at the start of a string, of a quoted literal, or of the value in NAME=PATH.
_LOCATION = rf"""^(?:[\w.-]+=)?({_LOCATION_PREFIX}.*)|(?<=['"])({_LOCATION_PREFIX}[^'"]*)"""
_IMPORT_FLAGS = {"columns": "column", "groups": "group"}


class Redactor:
    """Removes private information from the strings of a manifest."""

    def __init__(self, data: Dataset, omitted_columns: Collection[str]) -> None:
        groups = list_private_groups(data)
        self._private_columns = [*groups, *omitted_columns]
        group_ids = [
            data.select(normalise_group_column(name).drop_nulls().unique()).to_series() for name in groups
        ]
        self._group_ids = pl.concat([pl.Series(dtype=pl.String), *group_ids]).to_list()

    def redact(self, text: str) -> str:
        """Reduce local paths and private URLs to file names. Withhold text that may have private values."""
        text = re.sub(
            _LOCATION,
            lambda match: match[0].replace(location := match[1] or match[2], _redact_location(location)),
            text,
        )
        lowercase_text = text.lower()
        is_expression = re.search(r"[\s<>=(]", text)
        mentions_private_column = is_expression and any(
            name.lower() in lowercase_text and name != text for name in self._private_columns
        )
        # A number, such as a seed, may equal a group id by coincidence.
        contains_group_id = not re.fullmatch(r"[\d.]+", text) and any(
            len(group_id) > 2 and group_id in lowercase_text for group_id in self._group_ids
        )
        return WITHHELD if mentions_private_column or contains_group_id else text


def _redact_location(location: str) -> str:
    if re.match(_PUBLIC_URL, location):
        return redact_url(location) if location.startswith("http") else location
    path = PureWindowsPath(location.partition("?")[0])  # accepts both path separators
    contains_user_name = re.search(build_user_name_pattern(), path.name)
    is_home = path.parent.name.lower() in ("home", "users")
    return WITHHELD if contains_user_name or is_home or not path.name else path.name


class RebuildScript:
    """Shell commands that reproduce a history. Each writes a directory that the next one reads."""

    def __init__(self, redactor: Redactor) -> None:
        self.lines: list[str] = []
        self.is_complete = True
        self._redactor = redactor
        self._directory_names = (f"step{number}" for number in count(1))

    def add_history(self, history: Sequence[StepRecord]) -> str:
        """Append a command for each step of `history`, and return the last one's output directory."""
        directory = ""
        for step in history:
            if not step.rebuildable:
                self.is_complete = False
                break
            input_directory, directory = directory, next(self._directory_names)
            if step.name.split()[0] in (IMPORT_STEP_NAME, "demo", *FAMILIES):
                arguments = [
                    "vqadata",
                    step.name,
                    input_directory,
                    *self._iter_arguments(step),
                    "-o",
                    directory,
                ]
                self.lines.append(" ".join(filter(None, arguments)))
            else:  # only a recipe can name this step, and JSON is YAML
                options = {name: self._redact_value(value) for name, value in step.options.items()}
                recipe = msgspec.json.encode({"sources": input_directory, "steps": [{step.name: options}]})
                self.lines += [
                    f"cat > {directory}.yaml <<'END'",
                    msgspec.json.format(recipe, indent=0).decode(),
                    "END",
                ]
                self.lines.append(f"vqadata build {directory}.yaml -o {directory}")
        return directory

    def _iter_arguments(self, step: StepRecord) -> Iterator[str]:
        for name, value in step.options.items():
            flag_name = _IMPORT_FLAGS.get(name, name) if step.name == IMPORT_STEP_NAME else name
            flag = "--" + flag_name.replace("_", "-")
            if isinstance(value, dict) and "steps" not in value:
                yield from (
                    f"{flag} {shlex.quote(key)}={self._quote_value(entry)}" for key, entry in value.items()
                )
            elif name == "reader_version":  # recorded by `import`, but not an option
                continue
            elif isinstance(value, bool):
                yield from _iter_boolean_flag(step.name, name, value)
            elif value is not None:
                for item in value if isinstance(value, list | tuple) else [value]:
                    yield (
                        self._quote_value(item) if name == "sources" else f"{flag} {self._quote_value(item)}"
                    )

    def _quote_value(self, value: Any) -> str:
        return shlex.quote(str(self._redact_value(value)))

    def _redact_value(self, value: Any) -> Any:
        """Redact `value` recursively. For a dataset, append its commands and return their output."""
        if isinstance(value, dict) and "steps" in value:
            return self.add_history(msgspec.convert(value["steps"], list[StepRecord]))
        if isinstance(value, dict):
            return {key: self._redact_value(entry) for key, entry in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._redact_value, value))
        return self._redactor.redact(value) if isinstance(value, str) else value


def _iter_boolean_flag(step: str, option: str, value: bool) -> Iterator[str]:
    if value != (step != IMPORT_STEP_NAME and find_step(step).options[option].default):
        yield ("--" if value else "--no-") + option.replace("_", "-")
