"""Looks up the steps that a recipe or manifest may name: registered, SQL and annotation steps."""

import importlib
from functools import cache

from vqadata.recipe.sql import filter_rows, rewrite_rows
from vqadata.steps.registry import find_step, list_step_names, normalise_step_name
from vqadata.steps.step import StepDefinition, get_step_definition

SQL_STEPS = {
    "filter": get_step_definition(filter_rows, "filter"),
    "sql": get_step_definition(rewrite_rows, "sql"),
}


def find_recipe_step(name: str) -> StepDefinition:
    name = normalise_step_name(name)
    # Annotation steps are slow to import. The short prefix lets a misspelled name get a suggestion.
    steps = SQL_STEPS | (_load_annotation_steps() if name.startswith("annot") else {})
    return steps[name] if name in steps else find_step(name, list(steps))


def list_recipe_step_names() -> list[str]:
    return [*list_step_names(), *SQL_STEPS, *_load_annotation_steps()]


@cache
def _load_annotation_steps() -> dict[str, StepDefinition]:
    module = importlib.import_module("vqadata.annotate.recipe_steps")
    steps = (member.definition for member in vars(module).values() if hasattr(member, "definition"))
    return {step.name: step for step in steps if step.name.startswith("annotate ")}
