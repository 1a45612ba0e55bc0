"""Loads a recipe's YAML into built-in types, and records the line number of each value."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml

from vqadata.errors import InputError

MAX_RECIPE_BYTES = 2**18
MAX_VALUES = 20_000
MAX_DEPTH = 12

#: The mapping keys and list indices from the document root to a value.
type KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class YamlDocument:
    path: Path
    value: Any
    line_numbers: dict[KeyPath, int]

    @classmethod
    def read(cls, path: Path) -> YamlDocument:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise InputError(f"{path} exceeds the recipe size limit of {MAX_RECIPE_BYTES:,} bytes.")
        line_numbers: dict[KeyPath, int] = {(): 1}
        try:
            root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
            return cls(
                path=path, value=root and _convert_node(root, (), line_numbers), line_numbers=line_numbers
            )
        except yaml.MarkedYAMLError as error:
            line_number = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(f"{path}, line {line_number}: {error.problem}.") from error
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} cannot be read as YAML: {error}") from error

    def get_line_number(self, key_path: KeyPath) -> int:
        """Return the line number of `key_path`, or of its nearest ancestor in the document."""
        return self.line_numbers.get(key_path) or self.get_line_number(key_path[:-1])


def _convert_node(node: yaml.Node, key_path: KeyPath, line_numbers: dict[KeyPath, int]) -> Any:
    """Convert `node`, filling `line_numbers`. Only JSON scalars are typed: `no` and `007` are strings."""
    line_numbers.setdefault(key_path, node.start_mark.line + 1)
    if len(key_path) > MAX_DEPTH or len(line_numbers) > MAX_VALUES:
        raise _make_error(
            node, f"a recipe may nest {MAX_DEPTH} levels deep and contain {MAX_VALUES:,} values"
        )
    if node.tag not in yaml.SafeLoader.yaml_constructors:
        raise _make_error(node, f"the tag {node.tag!r} is not allowed in a recipe")
    if isinstance(node, yaml.SequenceNode):
        return [
            _convert_node(item, (*key_path, index), line_numbers) for index, item in enumerate(node.value)
        ]
    if isinstance(node, yaml.MappingNode):
        mapping = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _make_error(key, "a key must be a string. Inside { }, put quotes around ${...}")
            if key.value in mapping:
                raise _make_error(key, f"duplicate key {key.value!r}")
            line_numbers[*key_path, key.value] = key.start_mark.line + 1
            mapping[key.value] = _convert_node(item, (*key_path, key.value), line_numbers)
        return mapping
    if node.tag.endswith(":null"):
        return None
    if node.tag.endswith((":int", ":float", ":bool")):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(node.value.lower(), type=bool | int | float)
    return node.value


def _make_error(node: yaml.Node, message: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=node.start_mark)
