"""The dataset directory: writing it, scanning it and checking it against its manifest."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl

from vqadata.core import schema
from vqadata.core.arrow import to_standard_arrow
from vqadata.core.card import render_dataset_card
from vqadata.core.digest import compute_table_digest
from vqadata.core.dropped_content import CONTENT_FILENAME, scan_content, write_content
from vqadata.core.manifest import FORMAT_VERSION, Manifest, StoredTable, is_dataset_directory, read_manifest
from vqadata.core.shards import HashedBatch, ShardWriter, scan_shards
from vqadata.core.version import __version__
from vqadata.core.view import DatasetView
from vqadata.errors import InputError
from vqadata.progress import report_progress
from vqadata.storage.atomic import write_directory_atomically
from vqadata.storage.checksums import compute_file_sha256
from vqadata.storage.json_files import format_json
from vqadata.storage.ownership import MANIFEST_FILENAME, OUTPUTS_FILENAME, FilePredicate, OwnershipCheck
from vqadata.threads import map_in_threads

CARD_FILENAME = "README.md"
SHARD_DIRECTORIES = ("data", "images", "dropped")
_ROWS_PER_BATCH = 16_384
_IMAGES_PER_BATCH = 128


def save_dataset(
    data: DatasetView,
    directory: str | os.PathLike[str],
    overwrite: bool,
    write_outputs: Callable[[Path], object] | None = None,
    ownership: OwnershipCheck | None = None,
) -> None:
    """Write `data` to `directory` atomically. `write_outputs` adds other files to the staging directory."""
    validate_split_names(data)
    ownership = exclude_referenced_images(data, ownership or match_dataset_files)
    with write_directory_atomically(directory, overwrite, ownership) as staging:
        if write_outputs:
            write_outputs(staging)
            outputs = (file.relative_to(staging).as_posix() for file in staging.rglob("*") if file.is_file())
            (staging / OUTPUTS_FILENAME).write_text("\n".join(sorted(outputs)), encoding="utf-8")
        manifest = Manifest(
            **msgspec.structs.asdict(data.metadata),
            format_version=FORMAT_VERSION,
            vqadata_version=__version__,
            splits=_write_splits(data, staging),
            images=_write_table(data.images, staging, "images/images"),
            dropped=_write_table(data.dropped.lazy(), staging, "dropped/dropped"),
        )
        write_content(data.dropped, data.dropped_content, staging)
        (staging / MANIFEST_FILENAME).write_bytes(format_json(manifest).encode())
        (staging / CARD_FILENAME).write_text(render_dataset_card(manifest), encoding="utf-8")


def scan_dataset[View: DatasetView](directory: Path, dataset_class: type[View]) -> View:
    """Return a `dataset_class` instance over the shards in `directory`."""
    manifest = read_manifest(directory)
    shards = [name for split in manifest.splits.values() for name in split.shards]
    questions = scan_shards(directory, shards) if shards else schema.make_empty_frame(schema.REQUIRED_COLUMNS)
    return dataset_class(
        questions=questions.lazy(),
        images=scan_shards(directory, manifest.images.shards),
        dropped=scan_shards(directory, manifest.dropped.shards).collect(),
        metadata=manifest.metadata,
        dropped_content=scan_content(directory),
    )


def match_dataset_files(directory: Path) -> FilePredicate | None:
    """Return a predicate for the files saved with the dataset in `directory`, or None if it has none."""
    if not is_dataset_directory(directory):
        return None
    outputs_path = directory / OUTPUTS_FILENAME
    outputs = outputs_path.read_text(encoding="utf-8").splitlines() if outputs_path.exists() else []
    owned_names = {MANIFEST_FILENAME, CARD_FILENAME, OUTPUTS_FILENAME, CONTENT_FILENAME, *outputs}
    return lambda file: file.as_posix() in owned_names or _is_shard(file)


def find_images_in_directory(data: DatasetView, directory: Path) -> dict[Path, str]:
    """Return the `image_id` of each image file of `data` under `directory`, keyed by relative path."""
    directory = directory.resolve()
    roots = {root: Path(root).resolve() for root in data.metadata.roots.values()}
    overlaps = (directory.is_relative_to(root) or root.is_relative_to(directory) for root in roots.values())
    if not directory.exists() or not any(overlaps):
        return {}
    images = replace(data, images=data.images.drop("bytes", strict=False)).pictures()
    files = ((roots[str(image.root)] / str(image.path), image.image_id) for image in images)
    return {
        file.relative_to(directory): image_id for file, image_id in files if file.is_relative_to(directory)
    }


def exclude_referenced_images(data: DatasetView, ownership: OwnershipCheck) -> OwnershipCheck:
    """Wrap `ownership` so that overwriting a previous export keeps the image files that `data` references."""

    def match_unreferenced_files(directory: Path) -> FilePredicate | None:
        if (is_owned := ownership(directory)) is None:
            return None
        referenced_files = find_images_in_directory(data, directory)
        return lambda file: is_owned(file) and file not in referenced_files

    return match_unreferenced_files


def find_integrity_errors(directory: Path) -> list[str]:
    """Return a message for each difference between `directory` and its manifest."""
    manifest = read_manifest(directory)
    checksums = manifest.shards
    files = (path.relative_to(directory) for path in directory.glob("*/*"))
    names_on_disk = {file.as_posix() for file in files if _is_shard(file)}
    names = sorted(names_on_disk & checksums.keys())
    actual_checksums = zip(
        names, map_in_threads(compute_file_sha256, map(directory.joinpath, names)), strict=True
    )
    errors = [f"{name} is missing" for name in checksums if name not in names_on_disk]
    errors += [f"{name} is not in the manifest" for name in sorted(names_on_disk - checksums.keys())]
    errors += [f"{name} has changed" for name, sha256 in actual_checksums if sha256 != checksums[name]]
    if errors:
        return errors
    for name, table in manifest.tables.items():
        rows = scan_shards(directory, table.shards)
        if (rows.select(pl.len()).collect().item(), compute_table_digest(rows)) != (table.rows, table.digest):
            errors.append(f"the rows of {name} do not match the manifest's count and digest")
    return errors


def validate_split_names(data: DatasetView) -> None:
    """Raise `InputError` for a non-canonical split name, since split names become file names."""
    for name in data.splits:
        if name is None or name != schema.normalise_split_name(name):
            raise InputError(f"{name!r} cannot be saved as a split. Use a name such as train or test_dev.")


def _is_shard(file: Path) -> bool:
    return file.suffix == ".arrow" and file.parent.as_posix() in SHARD_DIRECTORIES


def _write_splits(data: DatasetView, directory: Path) -> dict[str, StoredTable]:
    def partition_by_split(frame: pl.DataFrame) -> dict[str, HashedBatch]:
        return {
            rows["split"][0]: HashedBatch.from_frame(rows)
            for rows in frame.partition_by("split")
            if len(rows)
        }

    writers: dict[str, ShardWriter] = {}
    # Small streaming chunks bound the memory that polars buffers.
    with (
        pl.Config(streaming_chunk_size=_ROWS_PER_BATCH),
        report_progress("Writing", len(data), " rows") as advance,
        ExitStack() as stack,
    ):
        frames = data.questions.collect_batches(chunk_size=_ROWS_PER_BATCH)
        for batches in map_in_threads(partition_by_split, frames):
            for split, batch in batches.items():
                if split not in writers:
                    writers[split] = ShardWriter(directory, f"data/{split}", batch.table.schema)
                    stack.callback(writers[split].close)
                writers[split].write(batch)
                advance(len(batch.table))
        return {split: writers[split].finish() for split in schema.sort_split_names(writers)}


def _write_table(table: pl.LazyFrame, directory: Path, prefix: str) -> StoredTable:
    columns = table.collect_schema()
    arrow_schema = to_standard_arrow(pl.DataFrame(schema=columns)).schema
    batch_size = _IMAGES_PER_BATCH if "bytes" in columns else _ROWS_PER_BATCH
    with closing(ShardWriter(directory, prefix, arrow_schema)) as writer:
        for batch in map_in_threads(HashedBatch.from_frame, table.collect_batches(chunk_size=batch_size)):
            writer.write(batch)
        return writer.finish()
