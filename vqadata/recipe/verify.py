"""Verifies a dataset directory against its manifest, and optionally against a rebuild."""

import os
from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.digest import compute_table_digest
from vqadata.core.manifest import Manifest, StepRecord, read_manifest
from vqadata.core.store import find_integrity_errors
from vqadata.errors import CheckError, InputError
from vqadata.formats.load import IMPORT_STEP_NAME, ImportOptions, run_import
from vqadata.recipe.step_lookup import find_recipe_step
from vqadata.recipe.upgrades import upgrade_options
from vqadata.sources.locate import resolve_local_path
from vqadata.steps.step import suspend_evaluation


class _DemoOptions(msgspec.Struct, forbid_unknown_fields=True):
    scenes: int
    seed: int


def verify(folder: str | os.PathLike[str], *, rebuild: bool = False) -> Manifest:
    """Return a dataset's manifest, or raise `CheckError` if a shard does not match it.

    Args:
        folder: A dataset directory.
        rebuild: Also replay the manifest's steps from the original inputs, and compare the digests.
    """
    directory = resolve_local_path(folder)
    manifest = read_manifest(directory)
    errors = find_integrity_errors(directory)
    if rebuild and not errors:
        errors = _find_rebuild_differences(manifest, replay_history(manifest.steps))
    if errors:
        raise CheckError("\n  ".join([f"{folder} does not match its manifest:", *errors]))
    return manifest


@suspend_evaluation()
def replay_history(history: Sequence[StepRecord]) -> Dataset:
    """Rebuild a dataset from `history`. It is untrusted, so no annotation round is started or synced."""
    if not history or not all(record.rebuildable for record in history):
        raise CheckError("This dataset cannot be rebuilt: it was created or edited in Python.")
    data = _replay_first_step(history[0])
    for record in history[1:]:
        if record.name == IMPORT_STEP_NAME:
            import_options = _convert_recorded(record.options, ImportOptions)
            data = run_import(msgspec.structs.replace(import_options, sources=[data]))
        elif (step := find_recipe_step(record.name)).name != "annotate start":
            options = {name: _restore_argument(value) for name, value in upgrade_options(record).items()}
            data = data.with_metadata(exact_copies=not record.near_duplicates)
            data = step.run(data, **options | ({"pull": False} if step.name == "annotate collect" else {}))
    return data


def _replay_first_step(record: StepRecord) -> Dataset:
    if record.name == "demo":
        from vqadata.synthetic.demo import generate_demo_pool

        demo_options = _convert_recorded(record.options, _DemoOptions)
        return generate_demo_pool(scenes=demo_options.scenes, seed=demo_options.seed)
    if record.name != IMPORT_STEP_NAME:
        raise InputError(f"The manifest starts with {record.name!r}, not with an import.")
    options = _convert_recorded(record.options, ImportOptions)
    return run_import(msgspec.structs.replace(options, sources=list(map(_restore_argument, options.sources))))


def _restore_argument(value: Any) -> Any:
    """Rebuild a `Dataset` argument, which is recorded as its history. Return other values unchanged."""
    if isinstance(value, list):
        return list(map(_restore_argument, value))
    is_dataset = isinstance(value, dict) and value.keys() == {"steps"}
    return replay_history(_convert_recorded(value["steps"], list[StepRecord])) if is_dataset else value


def _convert_recorded[Value](value: Any, value_type: type[Value]) -> Value:
    try:
        return msgspec.convert(value, value_type)
    except msgspec.ValidationError as error:
        raise InputError(f"The manifest's history is corrupt: {error}.") from error


def _find_rebuild_differences(manifest: Manifest, rebuilt: Dataset) -> list[str]:
    current_checksums = {file.location: file.sha256 for file in rebuilt.metadata.inputs}
    differences = [
        f"the input {file.name} has changed"
        for file in manifest.inputs
        if current_checksums.get(file.location, file.sha256) != file.sha256
    ]
    tables = {f"split {name}": rebuilt.questions.filter(pl.col("split") == name) for name in rebuilt.splits}
    tables |= {"images": rebuilt.images, "dropped": rebuilt.dropped.lazy()}
    expected = {name: table.digest for name, table in manifest.tables.items()}
    actual = {name: compute_table_digest(table) for name, table in tables.items()}
    return differences + [
        f"{name} differs when rebuilt" for name in expected | actual if expected.get(name) != actual.get(name)
    ]
