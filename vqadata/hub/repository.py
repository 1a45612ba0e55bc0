"""The `hub` and `lmms-eval` export formats: a directory in the layout of a Hub dataset repository."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.store import CARD_FILENAME
from vqadata.errors import InputError, format_unknown_name
from vqadata.exporters.base import ExportContext, WriteResult
from vqadata.exporters.tables import join_file_names
from vqadata.hub.card import HubCard
from vqadata.hub.card_changes import render_changes
from vqadata.hub.card_merge import compute_card_digest
from vqadata.hub.card_metadata import read_card_metadata
from vqadata.hub.card_statistics import measure_card_statistics
from vqadata.hub.croissant import build_croissant
from vqadata.hub.lmms_eval import select_task_splits, write_tasks
from vqadata.hub.shards import list_image_features, write_shards
from vqadata.progress import logger
from vqadata.storage.json_files import format_json


def write_repository(
    data: Dataset, directory: Path, context: ExportContext, task_splits: Sequence[str] = ()
) -> WriteResult:
    """Write shards, a card, Croissant metadata and lmms-eval tasks for `task_splits`."""
    metadata = read_card_metadata(context.card)
    embeds_images = context.image_bytes is not None
    if context.images and not embeds_images and data.select(pl.col("image_id").count()).item():
        logger.warning("No images are available, so only annotations are exported. --images adds them.")
    features = list_image_features(data) if embeds_images else []
    renames = {name: f"source_{name}" for name in features if name in data.columns}
    data = replace(data, questions=join_file_names(data).rename(renames))
    columns = (*features, *data.columns)
    for name in metadata.columns.keys() - {*columns, *context.source.columns, "image", "file_name"}:
        raise InputError(f"--card: {format_unknown_name('column', name, columns)}")
    changes = render_changes(context, columns)
    card = HubCard(data, context, columns, metadata)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(measure_card_statistics, data, directory)
        shards, digest = write_shards(data, directory, context.image_bytes)
        statistics = future.result()
    text = f"{card.render_front_matter(shards, digest)}\n\n{card.render_text(changes + statistics.sections)}"
    (directory / CARD_FILENAME).write_text(text, encoding="utf-8")
    if task_splits:
        write_tasks(data, directory, context.name, {split: shards[split] for split in task_splits})
    croissant = build_croissant(
        card.get_schema_org_properties(), data.questions.collect_schema(), embeds_images
    )
    (directory / "croissant.json").write_text(format_json(croissant), encoding="utf-8")
    return WriteResult(columns, statistics.leakage, compute_card_digest(text))


def write_lmms_eval_repository(data: Dataset, directory: Path, context: ExportContext) -> WriteResult:
    task_splits = select_task_splits(data, has_images=context.image_bytes is not None)
    return write_repository(data, directory, context, task_splits)
