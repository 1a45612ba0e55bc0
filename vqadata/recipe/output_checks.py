"""Checks of the splits and columns that a recipe's exports name, before its steps run."""

import re

from vqadata.core import schema
from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_unknown_name
from vqadata.formats.column_aliases import find_header
from vqadata.recipe.parser import Recipe

# A `sql` step, a plugin or an annotation round can create any split or column.
_KEEPS_SPLIT_NAMES = re.compile(r"filter|(split|balance|sample|derive|enrich|clean) .*")
_ADDS_ONLY_SCHEMA_COLUMNS = re.compile(
    r"filter|split (iid|changing-prior|vqa-cp|compositional|k-fold)|balance (priors|blind|choices|pairs|skew)"
)
_CREATED_SPLIT = re.compile(r"train|validation|test|(train|validation|test)_.*|.*_(unlabelled|original)")


def validate_export_names(recipe: Recipe, data: Dataset) -> None:
    """Raise `InputError` for a split or column that is not in `data` and that no step can create."""
    steps = [step for step, _ in recipe.steps]
    if not all(step.run.__module__.startswith("vqadata.") for step in steps):
        return
    knows_splits = all(_KEEPS_SPLIT_NAMES.fullmatch(step.name) for step in steps)
    knows_columns = all(_ADDS_ONLY_SCHEMA_COLUMNS.fullmatch(step.name) for step in steps)
    splits, columns = [*data.splits], [*data.columns, *data.image_columns]
    if steps:
        columns += [*schema.QUESTION_COLUMNS, *schema.ADDED_QUESTION_COLUMNS]
        columns += [*schema.IMAGE_COLUMNS, *schema.ADDED_IMAGE_COLUMNS]
    for format_name, spec in recipe.exports.items():
        prefix = f"The recipe's {format_name} export:"
        for name in map(schema.normalise_split_name, _flatten(spec.split or [], spec.hide_answers)):
            if knows_splits and len(data) and name not in splits and not _can_create_split(recipe, name):
                raise InputError(f"{prefix} {format_unknown_name('split', name, splits)}")
        for entry in _flatten(spec.columns, spec.show):
            for name in [entry] if entry in columns else entry.split(","):
                if knows_columns and find_header(name, columns) is None:
                    raise InputError(f"{prefix} {format_unknown_name('column', name, columns)}")


def _can_create_split(recipe: Recipe, name: str) -> bool:
    """Return whether a step other than a filter, a balancing or an enrichment can create the split `name`."""
    can_assign = any(step.name.split()[0] not in ("filter", "balance", "enrich") for step, _ in recipe.steps)
    reads_splits = any(step.name == "split extend" for step, _ in recipe.steps)
    return reads_splits or (can_assign and _CREATED_SPLIT.fullmatch(name) is not None)


def _flatten(*values: str | list[str]) -> list[str]:
    return [name for value in values for name in ([value] if isinstance(value, str) else value)]
