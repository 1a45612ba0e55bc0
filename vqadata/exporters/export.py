"""`export`: the format-independent part of writing a dataset for another tool."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import normalise_split_name
from vqadata.core.secret_key import compute_key_fingerprint
from vqadata.core.store import exclude_referenced_images, find_images_in_directory, validate_split_names
from vqadata.errors import InputError
from vqadata.exporters import column_filter, image_files
from vqadata.exporters.base import ExportContext, WriteResult
from vqadata.exporters.export_manifest import (
    ExportManifest,
    read_export_manifest,
    read_export_ownership,
    write_export_manifest,
)
from vqadata.exporters.prepare import prepare_rows, select_whole_conversations
from vqadata.exporters.registry import EXPORTERS, validate_options
from vqadata.formats.load import Location, load
from vqadata.progress import logger
from vqadata.sources.locate import resolve_local_path
from vqadata.storage import s3
from vqadata.storage.atomic import (
    check_replaceable,
    validate_output_file,
    write_directory_atomically,
    write_file_atomically,
)
from vqadata.storage.ownership import DATA, record_output

type Names = str | Sequence[str]

_IMAGE_DIRECTORY = "images"


def export(
    data: Dataset,
    path: Location,
    *,
    to: str | None = None,
    split: str | None = None,
    images: bool = True,
    hide_answers: Names = (),
    columns: Names = (),
    show: Names = (),
    name: str | None = None,
    license: str | None = None,
    card: Location | Mapping[str, Any] | None = None,
    previous: Dataset | Location | None = None,
    min_count: int | None = None,
    partial_conversations: bool = False,
    overwrite: bool = False,
) -> ExportManifest:
    """Write the dataset in another tool's format, atomically, and return the list of written files.

    Args:
        data: The dataset.
        path: The output directory, or a single file if it has the format's extension. It may be on S3.
        to: The format. It is inferred for `.jsonl`, `.csv` and `.parquet` paths.
        split: Export this split only.
        images: If false, write the images' names but no image data.
        hide_answers: Splits whose answers, and all columns that may derive from them, are withheld.
            Their ids, row order and option order are replaced. `score` accepts the new ids.
        columns: Custom columns, or columns of the image table, to include. A Hub export omits all other
            custom columns. A table format omits them only if `columns` is given.
        show: Columns that do not reveal the answers, to keep in the `hide_answers` splits. `file_name`
            also keeps the images' ids and names.
        name: The `OWNER/NAME` under which a Hub export will be published.
        license: The Hub's identifier for the dataset's licence, such as `cc-by-4.0`.
        card: A YAML file, or a mapping, with the author's text for the Hub card.
        previous: The dataset behind the last release. The Hub card lists the changes since then.
        min_count: For `training`, an answer's minimum count in train to enter the vocabulary. Default: 9.
        partial_conversations: For conversation formats, write the remaining turns of a conversation from
            which others were dropped. By default, only whole conversations are written.
        overwrite: Replace a previous export at `path`.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"export takes a Dataset from `load` and then a path, not a {type(data).__name__}.")
    to = validate_output(path, to, overwrite)
    validate_options(
        to, name=name, license=license, card=card, previous=previous, min_count=min_count,
        columns=columns or None,
        partial_conversations=partial_conversations or None,
    )  # fmt: skip
    if not len(data):
        raise InputError(
            "There are no questions to export. To store an image pool, use `save` or `vqadata import`."
        )
    validate_split_names(data)
    hidden_splits = tuple(dict.fromkeys(map(normalise_split_name, _to_list(hide_answers))))
    for hidden_split in hidden_splits:
        data.in_split(hidden_split)  # raises for an unknown split
    visible_columns = column_filter.resolve_columns(data, _to_list(show))
    included_columns = column_filter.resolve_columns(data, [*_to_list(columns), *visible_columns])
    custom_columns = column_filter.list_user_columns(data) if columns or EXPORTERS[to].is_published else []
    context = ExportContext(
        format=to,
        source=data,
        split=split,
        images=images,
        hide_answers=hidden_splits,
        columns=tuple(included_columns),
        name=name,
        license=license,
        card=card,
        previous=None if previous is None else _load_previous_version(previous),
        min_count=min_count,
        omitted_columns=tuple(column for column in custom_columns if column not in included_columns),
    )
    rows, context = prepare_rows(context, visible_columns)
    if "partial_conversations" in EXPORTERS[to].options and not partial_conversations:
        rows = select_whole_conversations(rows)
    write_output = _export_file if _is_file_output(path, to) else _export_directory
    return write_output(rows, path, context, overwrite)


def validate_output(path: Location, to: str | None, overwrite: bool) -> str:
    """Return the format: `to`, or else the extension of `path`. Raise if `path` may not be replaced."""
    if to is None:
        to = Path(path).suffix.lower()[1:]
        if to not in EXPORTERS or not _is_file_output(path, to):
            raise InputError(f"Choose the format with --to: {', '.join(EXPORTERS)}.")
    if not _is_file_output(path, to):
        check_replaceable(Path(path), overwrite, read_export_ownership)
        return to
    is_exported = read_export_ownership(file.parent) if (file := Path(path)).is_file() else None
    if is_exported and is_exported(Path(file.name)):  # a file of a directory export is a previous output too
        record_output(file, DATA)
    validate_output_file(path)
    if not overwrite:
        url = s3.parse_s3_url(path)
        if s3.S3Prefix(url).list_objects() if url else Path(path).is_file():
            raise InputError(
                f"{url or path} exists. Pass --overwrite (overwrite=True in Python) to replace it."
            )
    return to


def _load_previous_version(previous: Dataset | Location) -> Dataset:
    manifest = None if isinstance(previous, Dataset) else read_export_manifest(resolve_local_path(previous))
    if manifest and (manifest.hidden or manifest.key_fingerprint):
        raise InputError(
            f"--previous {previous} has pseudonyms or withheld answers, so its rows cannot be matched. "
            "Pass the dataset directory from which it was exported."
        )
    return load(previous)


def _to_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _is_file_output(path: Location, to: str) -> bool:
    exporter = EXPORTERS.find(to)
    return Path(path).suffix.lower() in (exporter.suffix, *exporter.other_suffixes)


def _export_file(data: Dataset, path: Location, context: ExportContext, overwrite: bool) -> ExportManifest:
    """Write every split to the file `path`, and images without a file to a sibling directory."""
    image_directory = Path(path).with_name(f"{Path(path).stem}_{_IMAGE_DIRECTORY}")
    context = replace(context, file_suffix=Path(path).suffix.lower())
    with write_file_atomically(path) as staged_file, ExitStack() as stack:
        image_paths = {}
        if len(image_ids := _list_images_to_write(data, context, image_directory)):
            staged_images = stack.enter_context(
                write_directory_atomically(image_directory, overwrite, read_export_ownership)
            )
            image_paths = image_files.write_image_files(data, image_ids, staged_images, image_directory.name)
            write_export_manifest(staged_images, ExportManifest(format="pictures", splits={}))
            logger.info(f"Images that had no file are in {image_directory.name}, next to {Path(path).name}.")
        manifest = _run_exporter(data, {staged_file: None}, context, image_paths, staged_file.parent)
        return msgspec.structs.replace(manifest, files={Path(path).name: staged_file.stat().st_size})


def _export_directory(
    data: Dataset, path: Location, context: ExportContext, overwrite: bool
) -> ExportManifest:
    """Write the directory `path`, with a file for each split if the format has a suffix."""
    exporter = EXPORTERS[context.format]
    ownership = (
        read_export_ownership
        if context.images and exporter.images != "unused"
        else exclude_referenced_images(context.source, read_export_ownership)
    )
    with write_directory_atomically(path, overwrite, ownership) as staged:
        image_paths = {}
        if len(image_ids := _list_images_to_write(data, context, Path(path))):
            image_paths = image_files.write_image_files(
                data, image_ids, staged / _IMAGE_DIRECTORY, _IMAGE_DIRECTORY
            )
        path_to_split: Mapping[Path, str | None] = (
            {staged / f"{split}{exporter.suffix}": split for split in data.splits}
            if exporter.suffix
            else {staged: None}
        )
        return write_export_manifest(staged, _run_exporter(data, path_to_split, context, image_paths, staged))


def _run_exporter(
    data: Dataset,
    path_to_split: Mapping[Path, str | None],
    context: ExportContext,
    image_paths: Mapping[str, str],
    temporary_directory: Path,
) -> ExportManifest:
    """Call the format's `write` for each path, with the rows of its split, or all rows for None."""
    exporter, result = EXPORTERS[context.format], WriteResult()
    if image_paths:
        data = image_files.with_file_names(data, image_files.select_file_names(data, image_paths))
    embeds_images = context.images and exporter.images == "embedded" and image_files.has_images(data)
    with image_files.open_image_bytes(data, temporary_directory, enabled=embeds_images) as image_bytes:
        for path, split in path_to_split.items():
            rows = data if split is None else data.where(data.in_split(split))
            result = exporter.write(rows, path, replace(context, image_bytes=image_bytes)) or result
    return ExportManifest(
        format=context.format,
        splits=data.splits,
        hidden=context.hide_answers,
        left_out=context.omitted_columns,
        key_fingerprint=compute_key_fingerprint() if context.pseudonym_columns else None,
        **result._asdict(),
    )


def _list_images_to_write(data: Dataset, context: ExportContext, replaced_directory: Path) -> pl.Series:
    """Return the ids of the images that a format which only references images would lose.

    These are embedded, have a withheld name, or are files of the previous export in `replaced_directory`.
    """
    if not context.images or EXPORTERS[context.format].images != "referenced":
        return pl.Series("image_id", [], pl.String)
    is_exported_file = read_export_ownership(replaced_directory) or (lambda file: False)
    file_to_id = find_images_in_directory(data, replaced_directory)
    replaced_ids = [image_id for file, image_id in file_to_id.items() if is_exported_file(file)]
    unnamed_ids = image_files.list_images_without_files(data)
    if len(unnamed_ids) and (list_inline_images := EXPORTERS[context.format].list_inline_images):
        unnamed_ids = unnamed_ids.filter(~unnamed_ids.is_in(list_inline_images(data, context).implode()))
    if not replaced_ids:
        return unnamed_ids
    referenced_ids = image_files.list_referenced_images(data)
    return unnamed_ids.append(referenced_ids.filter(referenced_ids.is_in(replaced_ids))).unique()
