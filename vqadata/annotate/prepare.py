"""Create a round's work directory: select its subjects and copy their images."""

import secrets
from pathlib import Path

import msgspec
import polars as pl

from vqadata.annotate.images import copy_round_images
from vqadata.annotate.input_tables import read_drafts, read_gold_tasks
from vqadata.annotate.settings import AcceptanceRules, RoundSettings, RoundSetup
from vqadata.annotate.stage import CANDIDATES, IMAGE_ID
from vqadata.annotate.workflows.rows import exclude_subjects
from vqadata.annotate.workflows.workflow import Workflow
from vqadata.annotate.workspace import (
    IMAGE_DIRECTORY,
    IMAGE_INDEX_FILE,
    SETTINGS_FILE,
    SUBJECTS_FILE,
    Workspace,
)
from vqadata.core.dataset import Dataset
from vqadata.core.digest import compute_table_digest
from vqadata.core.hashing import uniform
from vqadata.core.image_file import select_available_images
from vqadata.core.schema import REQUIRED_COLUMNS, normalise_split_name
from vqadata.errors import InputError, format_unknown_name
from vqadata.formats.load import Location
from vqadata.progress import logger
from vqadata.storage.atomic import write_directory_atomically
from vqadata.storage.json_files import write_state_json
from vqadata.storage.s3 import parse_s3_url

_IS_INCLUDED = pl.col("reason").is_null()


def compute_source_digest(data: Dataset) -> str:
    return compute_table_digest(data.questions.select(*REQUIRED_COLUMNS)) + compute_table_digest(
        data.images.select("image_id")
    )


def make_default_rules(workflow: Workflow) -> AcceptanceRules:
    return AcceptanceRules(workers={stage.name: stage.worker_count for stage in workflow.stages})


def create_workspace(
    data: Dataset,
    workflow: Workflow,
    directory: Path,
    *,
    split: str | None,
    limit: int | None,
    seed: int,
    gold_table: Location | None,
    drafts_table: Location | None,
    drafts_by: str,
) -> None:
    """Create `directory` atomically. Do nothing if it already contains a round with the same setup."""
    if url := parse_s3_url(directory):
        raise InputError(f"The work directory must be a local path, not {url}.")
    if drafts_table is not None and not workflow.supports_drafts:
        raise InputError(f"The {workflow.name} workflow does not support --drafts.")
    available_ids = (
        select_available_images(data.images, data.metadata.roots).select("image_id").collect().to_series()
    )
    drafts = (
        None if drafts_table is None else read_drafts(drafts_table, data.select("question_id").to_series())
    )
    setup = RoundSetup(
        workflow=workflow.name,
        source_digest=compute_source_digest(data),
        split=split and normalise_split_name(split),
        limit=limit,
        seed=seed,
        gold_tasks=() if gold_table is None else read_gold_tasks(gold_table, workflow, set(available_ids)),
        drafts_digest=None if drafts is None else compute_table_digest(drafts.lazy()),
        drafts_by=None if drafts is None else drafts_by,
    )
    if (directory / SETTINGS_FILE).exists():
        _validate_same_setup(Workspace(directory), setup)
        return
    if workflow.requires_images and not len(available_ids):
        raise InputError(
            f"The {workflow.name} workflow requires images, but none is available. Pass --images."
        )

    subjects = _sample_subjects(workflow, workflow.list_subjects(data), available_ids, drafts, setup)
    included = subjects.filter(_IS_INCLUDED)
    image_ids = {*included[IMAGE_ID], *(included[CANDIDATES].explode() if CANDIDATES in included else ())}
    for task in setup.gold_tasks:
        image_ids |= {task.inputs[IMAGE_ID], *task.inputs.get(CANDIDATES, ())}
    settings = RoundSettings(setup=setup, rules=make_default_rules(workflow), salt=secrets.token_hex(16))
    with write_directory_atomically(
        directory, overwrite=False, ownership=lambda directory: None
    ) as staging_directory:
        filenames = copy_round_images(data, image_ids - {None}, staging_directory / IMAGE_DIRECTORY, settings)
        write_state_json(staging_directory / IMAGE_INDEX_FILE, filenames)
        data.save(staging_directory / "source")
        subjects.write_ipc(staging_directory / SUBJECTS_FILE, compression="zstd")
        write_state_json(staging_directory / SETTINGS_FILE, settings)


def _validate_same_setup(workspace: Workspace, setup: RoundSetup) -> None:
    if changed_options := [
        field.encode_name.removesuffix("_digest").replace("_", "-")
        for field in msgspec.structs.fields(setup)
        if getattr(setup, field.name) != getattr(workspace.settings.setup, field.name)
    ]:
        raise InputError(
            f"{workspace.directory} contains a round started with a different "
            f"{' and '.join(changed_options)}. Use a new directory, or repeat the original command."
        )


def _sample_subjects(
    workflow: Workflow,
    subjects: pl.DataFrame,
    available_ids: pl.Series,
    drafts: pl.DataFrame | None,
    setup: RoundSetup,
) -> pl.DataFrame:
    """Return `subjects` shuffled by `setup.seed`, with a `reason` on each one that the round excludes."""
    if setup.split is not None:
        if setup.split not in subjects["split"]:
            raise InputError(format_unknown_name("split", setup.split, subjects["split"].unique().sort()))
        subjects = exclude_subjects(subjects, pl.col("split") != setup.split, "in another split")
    if drafts is not None:
        subjects = subjects.join(drafts, on="id", how="left", maintain_order="left")
        subjects = exclude_subjects(subjects, pl.col("drafts").is_null(), "no draft")
    if len(available_ids):
        is_unavailable = ~pl.col(IMAGE_ID).is_in(available_ids.implode()).fill_null(False)
        subjects = exclude_subjects(subjects, is_unavailable, "picture not at hand")
    else:
        logger.warning("No image is available, so workers will see only text. Pass --images to show images.")
    subjects = subjects.sort(pl.Series(uniform(subjects["id"], setup.seed, "annotate")), "id")
    if workflow.one_subject_per_image and drafts is None:
        is_repeat = (_IS_INCLUDED.cum_sum().over(IMAGE_ID) > 1) & pl.col(IMAGE_ID).is_not_null()
        subjects = exclude_subjects(subjects, is_repeat, "another question of its picture was sampled")
    if setup.limit is not None:
        subjects = exclude_subjects(subjects, _IS_INCLUDED.cum_sum() > setup.limit, "not sampled")
    reason_counts = subjects["reason"].drop_nulls().value_counts().sort("reason")
    exclusions = "; ".join(f"{reason} {count:,}" for reason, count in reason_counts.iter_rows())
    if not subjects["reason"].has_nulls():
        raise InputError(f"There is nothing to annotate: {exclusions or 'the source is empty'}.")
    if exclusions:
        logger.info(f"Excluded from this round: {exclusions}.")
    return subjects
