"""Render the Python API reference from the signatures and docstrings of the public names.

A field's description is its `#:` comment.
"""

import inspect
import pkgutil
import re
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import vqadata as vd
from generated.markdown import render_table
from vqadata.steps.registry import FAMILIES

# The only names outside `vqadata.__all__` that the manual tells users to import.
_DOCUMENTED_IMPORTS = (
    "vqadata.bias.probes.predict",
    "vqadata.core.hashing.uniform",
    "vqadata.formats.complete.completed",
    "vqadata.images.decode.decoded",
    "vqadata.images.executor.map_pictures",
    "vqadata.images.units.units",
    "vqadata.text.normalise.normalised",
)


def render_python_api() -> Iterator[str]:
    exports = {f"vd.{name}": getattr(vd, name) for name in vd.__all__}
    exports |= {f"vd.annotate.{name}": getattr(vd.annotate, name) for name in vd.annotate.__all__}
    functions = {name: value for name, value in exports.items() if inspect.isfunction(value)}
    classes = {name: value for name, value in exports.items() if inspect.isclass(value)}
    imports = {path: pkgutil.resolve_name(path) for path in _DOCUMENTED_IMPORTS}
    yield "# Python API"
    yield "Names are written as after `import vqadata as vd`."
    yield "## Functions"
    for name, function in functions.items():
        yield from _render_function(name, function, level=3)
    yield "## Steps"
    yield "Each takes a dataset and keyword options, and returns a new dataset. See [steps](steps.md)."
    yield render_table(["Step", "Description"], _iter_step_rows())
    yield "## Classes"
    for name, cls in classes.items():
        yield from _render_class(name, cls)
    yield "## Returned objects"
    yield "Functions and fields on this page have these types. There is no need to import or construct them."
    for cls in _find_returned_classes([*functions.values(), *classes.values(), *imports.values()]):
        yield from _render_class(cls.__name__, cls)
    yield "## Functions for extensions"
    yield "Import each from its module."
    for path, function in imports.items():
        yield from _render_function(path, function, level=3)


def _iter_step_rows() -> Iterator[list[str]]:
    for family in FAMILIES:
        for method in dir(getattr(vd, family)):
            description = _get_docstring(getattr(getattr(vd, family), method))
            yield [f"`vd.{family}.{method}`", " ".join(description.partition("\n\n")[0].split())]


def _render_function(name: str, function: Callable[..., Any], level: int) -> Iterator[str]:
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "self"]
    text = signature.replace(parameters=parameters).format(max_width=80, quote_annotation_strings=False)
    text = re.sub(r"<function (\w+) at 0x\w+>", r"\1", text)  # the address differs in each process
    yield f"{'#' * level} {name}"
    # Not a `python` block, because the manual's tests execute those.
    yield f"```py\n{name.rpartition('.')[2]}{text}\n```"
    yield from _render_docstring(function)


def _render_class(name: str, cls: type) -> Iterator[str]:
    yield f"### {name}"
    if issubclass(cls, Exception):
        yield f"A subclass of `{cls.__mro__[1].__name__}`."
    yield from _render_docstring(cls)
    bases = [base for base in reversed(cls.__mro__) if _is_project_class(base)]
    members = {key: value for base in bases for key, value in vars(base).items() if not key.startswith("_")}
    rows = [row for base in bases for row in _iter_field_rows(base)]
    for key, member in members.items():
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            annotation = get_annotations(getter, format=Format.STRING)["return"]
            rows.append([f"`{key}`", f"`{annotation}`", " ".join(_get_docstring(member).split())])
    if rows:
        yield render_table(["Attribute", "Type", "Description"], rows)
    for key, member in members.items():
        if inspect.isfunction(member) or isinstance(member, classmethod):
            yield from _render_function(f"{cls.__name__}.{key}", getattr(cls, key), level=4)


def _iter_field_rows(cls: type) -> Iterator[list[str]]:
    source = inspect.getsource(cls)
    for name, annotation in get_annotations(cls, format=Format.STRING).items():
        if not name.startswith("_"):
            match = re.search(rf"((?: +#: .*\n)+) +{name}:", source)
            yield [
                f"`{name}`",
                f"`{annotation}`",
                " ".join(match[1].replace("#:", "").split()) if match else "",
            ]


def _render_docstring(value: Any) -> Iterator[str]:
    """Yield the docstring of `value` as Markdown, with its `Args:` section as a list."""
    docstring = re.sub(r"(?m)^Args:\n", "", _get_docstring(value))
    if docstring:
        yield re.sub(r"(?m)^ {4}(\*{0,2}\w+): ", r"- `\1`: ", re.sub(r"\n {8}(?=\S)", " ", docstring))


def _get_docstring(value: Any) -> str:
    return inspect.cleandoc(value.__doc__ or "")


def _find_returned_classes(exports: list[Any]) -> list[type]:
    """Return the project's classes that `exports` name in return or field annotations, recursively."""
    values = list(exports)
    for value in values:  # grows during iteration
        annotations = get_annotations(value, format=Format.STRING)
        if inspect.isclass(value):
            text = " ".join(
                annotation for name, annotation in annotations.items() if not name.startswith("_")
            )
        else:
            text = annotations.get("return", "")
        for name in re.findall(r"\w+", text):
            cls = getattr(inspect.getmodule(value), name, None)
            if _is_project_class(cls) and cls not in values:
                values.append(cls)
    return sorted(values[len(exports) :], key=lambda cls: cls.__name__)


def _is_project_class(value: object) -> bool:
    return inspect.isclass(value) and value.__module__.startswith("vqadata.")
