"""Step lookup by name. Only the requested step's module is imported.

The step `split head-tail` is the function `head_tail` in `steps/split/head_tail.py`, or in
`steps/split/head_tail/step.py` if it is a package. Modules with a leading underscore are not steps.
Other packages add steps under the entry point group `vqadata.steps`, with names such as `split.my_method`.
"""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from vqadata.errors import InputError, format_unknown_name

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from vqadata.core.dataset import Dataset
    from vqadata.steps.step import StepDefinition

FAMILIES = ("split", "balance", "sample", "derive", "enrich", "clean")


class StepFamily:
    """The steps of one family, as attributes: `vqadata.split.changing_prior`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __dir__(self) -> list[str]:
        return [method.replace("-", "_") for method in list_methods(self._name)]

    def __getattr__(self, method: str) -> Callable[..., Dataset]:
        try:
            return find_step(f"{self._name} {method}").run
        except InputError as error:
            raise AttributeError(str(error)) from None

    def __repr__(self) -> str:
        return f"<vqadata.{self._name}: {', '.join(dir(self))}>"


split, balance, sample, derive, enrich, clean = map(StepFamily, FAMILIES)


def describe_family(family: str) -> str:
    return importlib.import_module(f"vqadata.steps.{family}").__doc__ or ""


def list_methods(family: str) -> list[str]:
    plugin_methods = [name.split()[1] for name in _discover_plugins() if name.startswith(f"{family} ")]
    return sorted({*_list_builtin_methods(family), *plugin_methods})


def list_step_names() -> list[str]:
    return [f"{family} {method}" for family in FAMILIES for method in list_methods(family)]


def find_step(name: str, extra_suggestions: Sequence[str] = ()) -> StepDefinition:
    """Return the step named like `split head-tail` or `split.head_tail`.

    The error for an unknown name also considers `extra_suggestions`.
    """
    from vqadata.steps.step import get_step_definition

    step_name = normalise_step_name(name)
    family, _, method = step_name.partition(" ")
    if family in FAMILIES and method in _list_builtin_methods(family):
        attribute = method.replace("-", "_")
        module = importlib.import_module(f"vqadata.steps.{family}.{attribute}")
        if hasattr(module, "__path__"):  # a step with modules of its own is a package
            module = importlib.import_module(f"{module.__name__}.step")
        function: Any = getattr(module, attribute)
    elif step_name in _discover_plugins():
        function = _discover_plugins()[step_name].load()
    else:
        raise InputError(format_unknown_name("step", step_name, [*list_step_names(), *extra_suggestions]))
    return get_step_definition(function, step_name)


def normalise_step_name(name: str) -> str:
    """Convert `split.head_tail` to its command form, `split head-tail`."""
    return " ".join(name.replace(".", " ").replace("_", "-").split())


def _list_builtin_methods(family: str) -> list[str]:
    modules = pkgutil.iter_modules(importlib.import_module(f"vqadata.steps.{family}").__path__)
    return [module.name.replace("_", "-") for module in modules if not module.name.startswith("_")]


@cache
def _discover_plugins() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {normalise_step_name(entry.name): entry for entry in entry_points(group="vqadata.steps")}
