"""The `@step` decorator, which validates options, accounts for every row and records the history."""

import functools
import inspect
import os
import pkgutil
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.manifest import InputFile, StepRecord, to_json_value
from vqadata.errors import InputError, format_count, format_unknown_name
from vqadata.formats.load import load
from vqadata.formats.separate_sources import load_separately
from vqadata.sources.locate import format_source_location, resolve_local_path
from vqadata.storage.checksums import compute_file_sha256

# Plain assignments, because `get_args` does not look inside a `type` alias.
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
FractionBelowOne = Annotated[float, msgspec.Meta(ge=0, lt=1)]
OpenFraction = Annotated[float, msgspec.Meta(gt=0, lt=1)]
PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
#: A path or URL that, unlike a `Path`, is not hashed into the manifest and need not exist.
Location = Annotated[str, msgspec.Meta(min_length=1)]

_COMMON_HELP = {"seed": "The same seed gives the same result.", "split": "Work on this split only."}
_METAVARS = {Dataset: "SOURCE", Path: "PATH", Location: "PATH", float: "X", int: "N", str: "NAME"}
#: For a family, the function `(before, after, options, results) -> list[Results]` that measures the effect
#: of each of its steps. These are imported on first use, because they load the baselines.
_EVALUATORS = {
    "split": "vqadata.steps.split._evaluation:evaluate_split",
    "balance": "vqadata.steps._blind_score:evaluate_balancing",
}
_is_evaluation_enabled = ContextVar("is_evaluation_enabled", default=True)


@dataclass(frozen=True)
class StepOption:
    """A keyword-only parameter of a step."""

    name: str
    annotation: Any
    default: Any
    help: str

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    def has_type(self, expected: object) -> bool:
        """Return whether `expected` occurs in the annotation, at any depth."""
        return expected in _iter_nested_types(self.annotation)

    @property
    def is_repeatable(self) -> bool:
        """Whether the option takes several values: a sequence, or the files of one dataset."""
        origins: Iterator[object] = map(get_origin, _iter_nested_types(self.annotation))
        return self.has_type(Dataset) or any(origin in (list, tuple, Sequence) for origin in origins)

    @property
    def metavar(self) -> str:
        literals = [each for each in _iter_nested_types(self.annotation) if get_origin(each) is Literal]
        names = [name for value_type, name in _METAVARS.items() if self.has_type(value_type)]
        return "|".join([*names[:1], *(str(value) for each in literals for value in get_args(each))])

    @property
    def serialised_type(self) -> Any:
        """The type in a command or recipe, where a file or dataset is a location string."""
        if self.is_input and self.is_repeatable:
            return str | list[str] | None
        return str | None if self.has_type(Path) else self.annotation

    @property
    def is_input(self) -> bool:
        """Whether the value is a file or dataset, which is loaded and hashed into the manifest."""
        return self.has_type(Dataset) or self.has_type(Path)

    def validate(self, value: Any) -> Any:
        """Convert `value` to the annotated type. A file or dataset is returned unchanged.

        None selects the default, unless the type includes None.
        """
        if value is None and not self.has_type(NoneType):
            value = self.default
        if self.is_input:
            return value
        builtin_value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(builtin_value, str | os.PathLike) and self.is_repeatable:
            builtin_value = [builtin_value]
        if self.has_type(Location) and isinstance(builtin_value, list | tuple):
            builtin_value = list(map(str, builtin_value))
        try:
            return msgspec.convert(builtin_value, self.annotation, strict=False)
        except msgspec.ValidationError as error:
            hint = " Pass a fraction, such as 0.8 for 80%." if self.has_type(Fraction) else ""
            raise InputError(f"{self.flag} cannot be {value!r}. {error}.{hint}") from error


@dataclass
class StepDefinition:
    """The source of a step's command, recipe entry, JSON Schema and reference page."""

    name: str
    description: str
    options: dict[str, StepOption]
    run: Callable[..., Dataset]

    def validate_options(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return a converted value for every option, from `values` or the option's default."""
        for name in values.keys() - self.options.keys():
            raise InputError(f"{self.name}: {format_unknown_name('option', name, self.options)}")
        for option in self.options.values():
            if option.is_required and values.get(option.name) is None:
                raise InputError(f"{self.name} needs {option.flag}. {option.help}")
        return {
            name: option.validate(values.get(name, option.default)) for name, option in self.options.items()
        }


def step[**Parameters](function: Callable[Parameters, Dataset]) -> Callable[Parameters, Dataset]:
    """Make `function(data, *, options) -> dataset` a step, named after its package and itself.

    Describe each option under `Args:` in the docstring. An option typed `Path` or `Dataset` accepts a
    location, and is hashed into the manifest. Return `data.reporting(results)` to record results.
    """

    @functools.wraps(function)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Dataset:
        if len(args) != 1 or not isinstance(data := args[0], Dataset):
            raise InputError(f"{function.__name__} takes one dataset, from `load`, and its options by name.")
        values = definition.validate_options(kwargs)
        recorded_values, inputs = dict(values), list(data.metadata.inputs)
        for name, option in definition.options.items():
            if option.is_input and values[name] is not None:
                values[name], recorded_values[name], input_files = _load_option(option, values[name])
                inputs += input_files
        untyped_function: Callable[..., Dataset] = function
        dropped_tables = [value.dropped for value in values.values() if isinstance(value, Dataset)]
        output = untyped_function(data, **values)
        result = _record_step(definition.name, data, output, recorded_values, dropped_tables)
        return result.with_metadata(inputs=tuple(dict.fromkeys(inputs)))

    description, help_texts = _parse_docstring(function)
    annotations = get_type_hints(function, include_extras=True)
    options = {
        name: StepOption(name, annotations[name], parameter.default, help_texts.get(name, ""))
        for name, parameter in list(inspect.signature(function).parameters.items())[1:]
    }
    family = function.__module__.removesuffix(".step").rpartition(".")[0].rpartition(".")[2]
    step_name = f"{family} {function.__name__.replace('_', '-')}".strip()
    definition = StepDefinition(step_name, description, options, run)
    run.definition = definition  # type: ignore[attr-defined]
    return run


@contextmanager
def suspend_evaluation() -> Iterator[None]:
    """Run steps without their family's evaluator, for a caller that needs only the resulting tables."""
    with _is_evaluation_enabled.set(False):
        yield


def is_evaluation_enabled() -> bool:
    """Return False inside `suspend_evaluation`, for a step that measures its own effect."""
    return _is_evaluation_enabled.get()


def get_step_definition(function: Any, name: str) -> StepDefinition:
    """Return the definition of a function decorated with `step`, renamed to its registered `name`."""
    if not hasattr(function, "definition"):
        raise InputError(f"The function registered as {name!r} must be decorated with @vqadata.step.")
    definition: StepDefinition = function.definition
    definition.name = name
    return definition


def _load_option(option: StepOption, value: Any) -> tuple[Any, Any, tuple[InputFile, ...]]:
    """Return the argument for the step, the value for the manifest, and the files that were read."""
    if option.has_type(Sequence[Dataset]):
        datasets = load_separately(value if isinstance(value, list | tuple) else [value])
        histories = [{"steps": msgspec.to_builtins(data.history)} for data in datasets]
        return datasets, histories, tuple(file for data in datasets for file in data.metadata.inputs)
    if option.has_type(Dataset):
        data = load(*value, default_split="train") if isinstance(value, list | tuple) else load(value)
        return data, {"steps": msgspec.to_builtins(data.history)}, data.metadata.inputs
    if not option.is_repeatable:
        return _load_path(option, value)
    loaded = [_load_path(option, each) for each in (value if isinstance(value, list | tuple) else [value])]
    input_files = tuple(file for *_, files in loaded for file in files)
    return [path for path, *_ in loaded], [location for _, location, _ in loaded], input_files


def _load_path(option: StepOption, value: Any) -> tuple[Path, str, tuple[InputFile, ...]]:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{option.flag} needs a path, not {value!r}.")
    path = resolve_local_path(value)
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    input_files = tuple(
        InputFile(
            file.name, format_source_location(value if file == path else file), compute_file_sha256(file)
        )
        for file in files
    )
    return path, format_source_location(value), input_files


def _record_step(
    name: str, before: Dataset, after: Dataset, options: dict[str, Any], dropped_tables: list[pl.DataFrame]
) -> Dataset:
    """Replace the history records that the step added to `after` with one, adding its evaluation.

    `dropped_tables` belong to the step's `Dataset` options. One that it appends first is kept as it is.
    """
    reports = [record for record in after.history[len(before.history) :] if record.results or record.summary]
    report = reports[-1] if reports else StepRecord(name)
    dropped = after.dropped[len(before.dropped) :]
    inherited = next((table for table in dropped_tables if dropped[: len(table)].equals(table)), dropped[:0])
    dropped = dropped[len(inherited) :].with_columns(step=pl.lit(name))
    if (lost_count := len(before) - len(after) - len(dropped)) > 0:
        raise AssertionError(f"{name} lost {format_count(lost_count, 'row')} without a reason.")
    results, summary = dict(report.results), list(report.summary)
    if is_evaluation_enabled() and (evaluator := _EVALUATORS.get(name.partition(" ")[0])):
        for evaluation in pkgutil.resolve_name(evaluator)(before, after, options, report.results):
            results |= to_json_value(evaluation)
            summary += evaluation.summary()
    record = StepRecord(
        name=name,
        options=msgspec.to_builtins(options),
        rows_in=len(before),
        rows_out=len(after),
        rows_dropped=len(dropped),
        results=results,
        summary=tuple(summary),
        near_duplicates=not before.metadata.exact_copies,
    )
    result = replace(after, dropped=pl.concat([before.dropped, inherited, dropped]))
    return result.with_metadata(steps=(*before.history, record))


def _parse_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """Return the description and each option's help text, with defaults for `seed` and `split`."""
    description, _, arguments = (inspect.getdoc(function) or "").partition("\nArgs:\n")
    entries = re.findall(r"(?ms)^ {4}(\w+): (.*?)(?=^ {4}\w+: |\Z)", arguments)
    return description.strip(), _COMMON_HELP | {name: " ".join(text.split()) for name, text in entries}


def _iter_nested_types(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _iter_nested_types(argument)
