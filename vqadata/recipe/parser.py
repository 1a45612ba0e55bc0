"""Parses a recipe file, and reports all of its errors with line numbers before any step runs."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, cast

import msgspec

from vqadata.core.dataset import Dataset
from vqadata.core.store import CARD_FILENAME, SHARD_DIRECTORIES
from vqadata.errors import InputError, format_unknown_name
from vqadata.exporters.registry import EXPORTERS, validate_options
from vqadata.formats.parsers.column_selectors import split_column_mapping
from vqadata.formats.registry import discover_readers
from vqadata.recipe.document import KeyPath, YamlDocument
from vqadata.recipe.parameters import UserText, mark_user_text, resolve_sources, substitute_parameters
from vqadata.recipe.sql import build_filter_query, validate_query
from vqadata.recipe.step_lookup import SQL_STEPS, find_recipe_step
from vqadata.sources.catalogue import expand_catalogue_sources
from vqadata.sources.locate import is_url
from vqadata.steps.step import StepDefinition
from vqadata.storage.ownership import MANIFEST_FILENAME, OUTPUTS_FILENAME
from vqadata.storage.paths import get_bundled_directory, is_unsafe_path

StringOrList = str | list[str]
#: The type of each option of `load` after parameter substitution.
_LOAD_OPTION_TYPES = {
    "columns": dict[str, str | int],
    "groups": StringOrList,
    "format": str | None,
    "encoding": str | None,
    "default_split": str | None,
    "no_header": bool,
    "drop_invalid": bool,
    "exact_copies": bool,
}
_RESERVED_NAMES = (*SHARD_DIRECTORIES, MANIFEST_FILENAME, CARD_FILENAME.lower(), OUTPUTS_FILENAME)


class ExportSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An export's file or directory, with options of `vqadata export`."""

    path: str
    split: str | None = None
    images: bool = True
    hide_answers: StringOrList = []
    columns: StringOrList = []
    show: StringOrList = []
    name: str | None = None
    license: str | None = None
    #: The fields of a `--card` file.
    card: dict[str, Any] | None = None
    min_count: int | None = None
    partial_conversations: bool | None = None


class OutputsSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The files to write in the output directory in addition to the dataset."""

    #: Paths of audit reports, ending in .html or .json.
    report: StringOrList = []
    #: Maps an export format to its path or its options.
    export: dict[str, str | ExportSpec] = {}


class RecipeSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The top-level keys of a recipe file."""

    sources: StringOrList
    description: str = ""
    parameters: dict[str, Any] = {}
    images: StringOrList = []
    columns: dict[str, str | int] = {}
    groups: StringOrList = []
    format: str | None = None
    default_split: str | None = None
    encoding: str | None = None
    no_header: bool | str = False
    drop_invalid: bool | str = False
    word_lists: str | None = None
    #: Link only identical, resized and recompressed images, and not cropped or edited ones.
    exact_copies: bool | str = False
    steps: list[Any] = []
    outputs: OutputsSpec = OutputsSpec()


@dataclass(frozen=True)
class Recipe:
    """A validated recipe, with its parameters substituted and its paths resolved."""

    sources: list[Any]
    load_options: dict[str, Any]
    steps: list[tuple[StepDefinition, dict[str, Any]]]
    reports: list[str]
    exports: dict[str, ExportSpec]

    @property
    def outputs(self) -> list[str]:
        """The paths of the reports and exports, relative to the output directory."""
        return [*self.reports, *(spec.path for spec in self.exports.values())]


def list_bundled_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(get_bundled_directory("recipes").glob("*.yaml"))}


def read_recipe(name: str | os.PathLike[str], arguments: Mapping[str, Any]) -> Recipe:
    """Parse the recipe file or bundled recipe `name`, with `arguments` overriding its parameter defaults."""
    if Path(name).is_file():
        return _RecipeParser(YamlDocument.read(Path(name)), Path(name).parent).parse(arguments)
    if name not in (bundled := list_bundled_recipes()):
        raise InputError(format_unknown_name("recipe file or bundled recipe", str(name), bundled))
    return _RecipeParser(YamlDocument.read(bundled[str(name)]), None).parse(arguments)


class _RecipeParser:
    """A `_parse_*` method records errors instead of raising them, and then returns a placeholder."""

    def __init__(self, document: YamlDocument, directory: Path | None) -> None:
        """`directory` is the base of the recipe's relative paths, and None for a bundled recipe."""
        self.document, self.directory = document, directory
        self.parameters: dict[str, Any] = {}
        self.errors: list[tuple[int, str]] = []
        self.output_paths: list[PurePosixPath] = []

    def parse(self, arguments: Mapping[str, Any]) -> Recipe:
        fields = self._parse_fields(self.document.value, RecipeSpec, ())
        self._raise_errors()
        self._bind_parameters(fields["parameters"], arguments)
        self._raise_errors()
        reports, exports = fields["outputs"]["report"], fields["outputs"]["export"]
        steps = (self._parse_step(entry, ("steps", index)) for index, entry in enumerate(fields["steps"]))
        recipe = Recipe(
            sources=self._parse_sources(fields["sources"], ("sources",)),
            load_options=self._parse_load_options(fields),
            steps=list(filter(None, steps)),
            reports=[
                self._parse_output_path(path, ("outputs", "report"), (".html", ".json"))
                for path in ([reports] if isinstance(reports, str) else reports)
            ],
            exports={name: self._parse_export(name, entry) for name, entry in exports.items()},
        )
        self._raise_errors()
        return recipe

    @contextmanager
    def _collect_errors(self, key_path: KeyPath) -> Iterator[None]:
        """Suppress an error in the block, and record it with the line number of `key_path`."""
        try:
            yield
        except (InputError, OSError) as error:
            self._add_error(key_path, str(error))

    def _add_error(self, key_path: KeyPath, message: str) -> None:
        self.errors.append((self.document.get_line_number(key_path), message))

    def _raise_errors(self) -> None:
        if self.errors:
            name = self.document.path if self.directory else self.document.path.name
            raise InputError(
                "\n".join(f"{name}, line {line}: {error}" for line, error in sorted(self.errors))
            )

    def _parse_fields(self, value: Any, spec: type[msgspec.Struct], key_path: KeyPath) -> dict[str, Any]:
        """Convert each field of `spec` separately, since msgspec would stop at the first error."""
        fields = {field.name: field for field in msgspec.structs.fields(spec)}
        if not isinstance(value, dict):
            self._add_error(key_path, f"Expected the keys {', '.join(fields)}.")
            return {}
        for key in value.keys() - fields.keys():
            self._add_error((*key_path, key), format_unknown_name("key", key, fields))
        values = {}
        for key, field in fields.items():
            with self._collect_errors((*key_path, key)):
                if field.type is OutputsSpec:
                    values[key] = self._parse_fields(value.get(key) or {}, OutputsSpec, (key,))
                elif value.get(key) is not None:
                    values[key] = _convert_value(key, value[key], field.type)
                elif field.required:
                    raise InputError(f"The key {key!r} is missing.")
                else:
                    values[key] = (
                        field.default_factory() if callable(field.default_factory) else field.default
                    )
        return values

    def _bind_parameters(self, defaults: dict[str, Any], arguments: Mapping[str, Any]) -> None:
        declared_names = {name.replace("-", "_"): name for name in defaults}
        self.parameters = dict(defaults)
        for name, value in arguments.items():
            if name.replace("-", "_") not in declared_names:
                raise InputError(f"--set: {format_unknown_name('parameter', name, defaults)}")
            self.parameters[declared_names[name.replace("-", "_")]] = mark_user_text(value)
        for name, value in self.parameters.items():
            if value is None:
                self._add_error(("parameters", name), f"This recipe needs --set {name}=...")

    def _parse_sources(self, raw_value: Any, key_path: KeyPath) -> list[Any]:
        with self._collect_errors(key_path):
            sources = resolve_sources(substitute_parameters(raw_value, self.parameters), self.directory)
            for source in expand_catalogue_sources(sources):
                if isinstance(source, str) and not is_url(source) and not Path(source).expanduser().exists():
                    raise InputError(f"{source} does not exist.")
            return sources
        return []

    def _parse_load_options(self, fields: dict[str, Any]) -> dict[str, Any]:
        options: dict[str, Any] = {"images": self._parse_sources(fields["images"], ("images",))}
        word_lists = self._parse_sources(fields["word_lists"] or [], ("word_lists",))
        options["word_lists"] = next(iter(word_lists), None)
        for key, value_type in _LOAD_OPTION_TYPES.items():
            with self._collect_errors((key,)):
                value = _unwrap_user_text(substitute_parameters(fields[key], self.parameters))
                options[key] = _convert_value(key, value, value_type, strict=value_type is not bool)
        for name, selector in options.get("columns", {}).items():
            with self._collect_errors(("columns", name)):
                split_column_mapping({name: str(selector)})
        if options.get("format") and options["format"] not in discover_readers():
            self._add_error(("format",), format_unknown_name("format", options["format"], discover_readers()))
        return {key: value for key, value in options.items() if value}

    def _parse_step(self, entry: Any, key_path: KeyPath) -> tuple[StepDefinition, dict[str, Any]] | None:
        with self._collect_errors(key_path):
            entry = {entry: None} if isinstance(entry, str) else entry
            if not isinstance(entry, dict) or len(entry) != 1:
                raise InputError("A step must be a name, with any options indented below it.")
            ((name, raw_options),) = entry.items()
            step = find_recipe_step(name)
            if step.name in SQL_STEPS and isinstance(raw_options, str):
                raw_options = dict.fromkeys(step.options, raw_options)
            if not isinstance(raw_options or {}, dict):
                raise InputError(f"The options of {step.name} must be written as `name: value`.")
            error_count = len(self.errors)
            options: dict[str, Any] = {}
            for key, value in (raw_options or {}).items():
                with self._collect_errors(option_path := (*key_path, name, key)):
                    options |= self._convert_option(step, key.replace("-", "_"), value, option_path)
            if len(self.errors) == error_count:
                return step, step.validate_options(options)
        return None

    def _convert_option(
        self, step: StepDefinition, name: str, raw_value: Any, key_path: KeyPath
    ) -> dict[str, Any]:
        """Return `{name: value}`, or `{}` for an empty value, which selects the option's default."""
        if name not in step.options:
            raise InputError(f"{step.name}: {format_unknown_name('option', name, step.options)}")
        option = step.options[name]
        value = substitute_parameters(raw_value, self.parameters, sql=step.name in SQL_STEPS)
        if isinstance(value, str | list) and not value:
            return {}
        if option.has_type(Dataset):
            return {name: self._parse_sources(raw_value, key_path) or None}
        if option.has_type(Path):
            paths = self._parse_sources(raw_value, key_path)
            return {name: paths[0] if len(paths) == 1 else paths or None}
        if step.name.startswith("annotate ") and name == "folder":
            return {name: _resolve_work_directory(value, self.parameters)}
        value = option.validate(_unwrap_user_text(value))
        if step.name in SQL_STEPS:
            validate_query(build_filter_query(value) if step.name == "filter" else value)
        return {name: value}

    def _parse_export(self, format_name: str, entry: str | ExportSpec) -> ExportSpec:
        key_path = ("outputs", "export", format_name)
        spec = ExportSpec(path=entry) if isinstance(entry, str) else entry
        with self._collect_errors(key_path):
            if format_name not in EXPORTERS:
                raise InputError(format_unknown_name("export format", format_name, EXPORTERS))
            options = _unwrap_user_text(substitute_parameters(msgspec.to_builtins(spec), self.parameters))
            spec = cast(ExportSpec, _convert_value(format_name, options | {"path": spec.path}, ExportSpec))
            validate_options(format_name, **msgspec.structs.asdict(spec) | {"columns": spec.columns or None})
        return msgspec.structs.replace(spec, path=self._parse_output_path(spec.path, key_path, ("",)))

    def _parse_output_path(self, raw_path: str, key_path: KeyPath, suffixes: tuple[str, ...]) -> str:
        with self._collect_errors(key_path):
            path = str(substitute_parameters(raw_path, self.parameters))
            parts = PurePosixPath(path.lower()).parts
            is_local = path.isprintable() and ":" not in path  # s3:/bucket would be uploaded
            if not is_local or is_unsafe_path(path) or not parts or parts[0] in _RESERVED_NAMES:
                raise InputError(f"{path!r} must be an unreserved path inside the output directory.")
            if not path.lower().endswith(suffixes):
                raise InputError(f"{path!r} must end in {' or '.join(suffixes)}.")
            self._reserve_output_path(path)
            return path
        return raw_path

    def _reserve_output_path(self, path: str) -> None:
        new_path = PurePosixPath(path.lower())
        for other in self.output_paths:
            if new_path.is_relative_to(other) or other.is_relative_to(new_path):
                raise InputError(f"{path!r} overlaps the output {str(other)!r}. Give each its own path.")
        self.output_paths.append(new_path)


def _resolve_work_directory(value: Any, parameters: Mapping[str, Any]) -> str:
    """Return the absolute path of an annotation work directory.

    It persists across builds, so it lies outside the output. Only `--set` may place it outside the
    current directory.
    """
    is_user_argument = isinstance(value, UserText) and value in parameters.values()
    if not is_user_argument and not re.fullmatch(r"\w[\w.-]*", str(value)):
        raise InputError(
            f"The work directory {value!r} must be a plain name, which is created in the current directory. "
            "To use another path, declare a parameter and pass it with --set."
        )
    return str(Path(str(value)).expanduser().absolute())


def _unwrap_user_text(value: Any) -> Any:
    """Convert each `UserText` in `value` to `str`, since msgspec does not encode subclasses of `str`."""
    if isinstance(value, dict):
        return {key: _unwrap_user_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_unwrap_user_text, value))
    return str(value) if isinstance(value, str) else value


def _convert_value(key: str, value: Any, value_type: Any, strict: bool = True) -> Any:
    try:
        return msgspec.convert(value, value_type, strict=strict)
    except msgspec.ValidationError as error:
        raise InputError(f"{key}: {error}.") from error
