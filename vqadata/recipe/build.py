"""Runs a recipe and writes its outputs."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

import vqadata
from vqadata.core.dataset import Dataset
from vqadata.core.store import match_dataset_files, save_dataset
from vqadata.errors import InputError
from vqadata.exporters.export_manifest import read_export_ownership
from vqadata.formats.load import load
from vqadata.progress import logger, report_progress
from vqadata.recipe.output_checks import validate_export_names
from vqadata.recipe.parser import Recipe, read_recipe
from vqadata.storage.atomic import check_replaceable, list_user_files
from vqadata.storage.ownership import FilePredicate, validate_no_conflicts


def build(
    recipe: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    set: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Dataset:
    """Validate a recipe, run it, and return its dataset.

    Args:
        recipe: A YAML file, or the name of a bundled recipe.
        output: The directory for the dataset and the recipe's outputs. If None, nothing is written.
        set: Values for the recipe's parameters. A source may be a `Dataset`.
        overwrite: Replace `output` if vqadata wrote it.
    """
    parsed = read_recipe(recipe, set or {})
    if output is None:
        return run_recipe(parsed)
    _validate_output_paths(parsed, Path(output), overwrite)
    data = run_recipe(parsed)
    save_dataset(
        data, output, overwrite, partial(write_outputs, parsed, data), partial(match_recipe_files, parsed)
    )
    return data


def run_recipe(recipe: Recipe) -> Dataset:
    """Load the recipe's sources and apply its steps in order."""
    data = load(*recipe.sources, **recipe.load_options)
    validate_export_names(recipe, data)
    for step_number, (step, options) in enumerate(recipe.steps, 1):
        try:
            with report_progress(step.name):
                data = step.run(data, **options)
        except InputError as error:
            raise InputError(f"Step {step_number} of the recipe, {step.name}: {error}") from error
    return data


def _validate_output_paths(recipe: Recipe, directory: Path, overwrite: bool) -> None:
    check_replaceable(directory, overwrite, match_dataset_files)
    if directory.is_dir():
        user_files = list_user_files(directory, partial(match_recipe_files, recipe))
        paths = {parent for path in map(Path, recipe.outputs) for parent in (path, *path.parents)}
        validate_no_conflicts(directory, [file for file in user_files if file in paths])


def write_outputs(recipe: Recipe, data: Dataset, directory: Path) -> None:
    """Write the recipe's exports and audit reports to `directory`."""
    # Exports come first, so that an unknown split or column fails before the audit runs.
    for format_name, spec in recipe.exports.items():
        options = msgspec.structs.asdict(spec)
        for note in vqadata.export(
            data, directory / options.pop("path"), to=format_name, **options
        ).describe_omissions():
            logger.info(f"{spec.path}: {note}")
    if recipe.reports:
        audit = vqadata.audit(data, **_get_model_options(recipe))
        for report_path in recipe.reports:
            audit.save(directory / report_path)


def _get_model_options(recipe: Recipe) -> dict[str, Any]:
    """Return the audit's options for the last step's predictions. An earlier step's may no longer match."""
    options = next((options for step, options in recipe.steps[-1:] if step.name == "balance blind"), {})
    if not options.get("blind_predictions"):
        return {}
    from vqadata.baselines.model_predictions import parse_prediction_columns

    names = ("blind_predictions", "predictions", "subset", "ignore_prompts", "split")
    columns = parse_prediction_columns(options["prediction_column"])
    return {name: options[name] for name in names} | {"columns": columns}


def match_recipe_files(recipe: Recipe, directory: Path) -> FilePredicate | None:
    """Extend `match_dataset_files` to the files of existing exports at the recipe's export paths."""
    if (is_dataset_file := match_dataset_files(directory)) is None:
        return None
    exports = {
        Path(spec.path): read_export_ownership(directory / spec.path) for spec in recipe.exports.values()
    }
    return lambda file: (
        is_dataset_file(file)
        or any(
            is_export_file and file.is_relative_to(path) and is_export_file(file.relative_to(path))
            for path, is_export_file in exports.items()
        )
    )
