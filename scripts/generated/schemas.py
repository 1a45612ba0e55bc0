"""JSON Schemas for a recipe, a manifest, an audit and a question row."""

import json
from typing import Any

import msgspec

from vqadata.core import schema
from vqadata.core.manifest import Manifest
from vqadata.recipe.parser import RecipeSpec
from vqadata.recipe.step_lookup import SQL_STEPS, find_recipe_step, list_recipe_step_names
from vqadata.report.findings import Findings
from vqadata.steps.step import StepDefinition, StepOption

_PARAMETER_SCHEMA = {"type": "string", "pattern": r"\$\{[\w-]+\}|^$"}


def render_files() -> dict[str, str]:
    schemas = {
        "recipe": _build_recipe_schema(),
        "manifest": msgspec.json.schema(Manifest),
        "audit": msgspec.json.schema(Findings),
        "question": _build_question_schema(),
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {f"{name}.json": json.dumps(dialect | body, indent=1) + "\n" for name, body in schemas.items()}


def _build_recipe_schema() -> dict[str, Any]:
    recipe = msgspec.json.schema(RecipeSpec)
    steps = {name: find_recipe_step(name) for name in list_recipe_step_names()}
    optionless_names = [
        name
        for name, step in steps.items()
        if not any(option.is_required for option in step.options.values())
    ]
    with_options = {
        "type": "object",
        "minProperties": 1,
        "maxProperties": 1,
        "additionalProperties": False,
        "properties": {name: _build_step_schema(step) for name, step in steps.items()},
    }
    recipe["$defs"][RecipeSpec.__name__]["properties"]["steps"]["items"] = {
        "anyOf": [{"enum": optionless_names}, with_options]
    }
    recipe["$defs"]["Parameter"] = _PARAMETER_SCHEMA
    return recipe


def _build_step_schema(step: StepDefinition) -> dict[str, Any]:
    return {
        "description": step.description.splitlines()[0],
        "type": ["object", "string" if step.name in SQL_STEPS else "null"],
        "additionalProperties": False,
        "required": [name for name, option in step.options.items() if option.is_required],
        "properties": {name: _build_option_schema(option) for name, option in step.options.items()},
    }


def _build_option_schema(option: StepOption) -> dict[str, Any]:
    alternatives = [msgspec.json.schema(option.serialised_type), {"$ref": "#/$defs/Parameter"}]
    if option.is_repeatable:
        alternatives.append({"type": "string"})
    return {"description": option.help, "anyOf": alternatives}


def _build_question_schema() -> dict[str, Any]:
    non_nullable = ("question_id", "answers", "question_type", "answer_type", "split")
    properties = {}
    for name, column in schema.QUESTION_COLUMNS.items():
        value_type = list[str] if column.dtype == schema.TEXT_LIST else column.dtype.to_python()
        properties[name] = {"description": column.description} | msgspec.json.schema(
            value_type if name in non_nullable else value_type | None
        )
    return {"type": "object", "required": list(schema.REQUIRED_COLUMNS), "properties": properties}
