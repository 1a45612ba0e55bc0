"""Fill the image table's `root` and `path` columns from directories and zip archives."""

import os
import re
import zipfile
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.image_file import has_image_suffix, is_image_file, select_available_images
from vqadata.core.schema import DUPLICATE_COLUMNS
from vqadata.errors import InputError, format_count, format_examples
from vqadata.images.filename_matching import get_requested_name, match_files, prefix_ids_by_split
from vqadata.progress import logger
from vqadata.sources.files import is_system_file, walk_directory
from vqadata.sources.locate import resolve_local_path
from vqadata.storage.paths import is_unsafe_path


def locate_images(data: Dataset, locations: Sequence[str | os.PathLike[str]]) -> Dataset:
    """Record each image's file under `locations`, each a directory, a zip archive, or `NAME=PATH`.

    An image that is not found keeps its previous location.
    """
    roots = _resolve_roots(locations, data.metadata.roots)
    requested = data.images.select(get_requested_name(data).str.extract(r"([^/\\]*)$")).collect().to_series()
    base_names = set(requested)
    files = pl.DataFrame(
        [(name, path) for name, root in roots.items() for path in iter_image_paths(root, base_names)],
        schema={"root": pl.String, "path": pl.String},
        orient="row",
    )
    data = prefix_ids_by_split(data, files)
    absent_columns = (
        pl.lit(None, pl.String).alias(n) for n in ("root", "path") if n not in data.image_columns
    )
    images = (
        data.images.with_columns(absent_columns)
        .select("image_id", "root", "path", requested=get_requested_name(data))
        .collect()
    )
    matches = match_files(data, files, roots)
    missing = images.join(matches, on="image_id", how="anti").filter(pl.col("path").is_null())
    if unsafe_paths := [path for path in missing["requested"] if is_unsafe_path(path)]:
        raise InputError(
            f"The image paths {format_examples(unsafe_paths)} lead outside "
            f"{format_examples(map(str, roots.values()))} and were not read. "
            "Correct them, or pass --images with a directory that contains those images."
        )
    if len(missing) and "bytes" not in data.image_columns:
        logger.warning(
            f"Found no file for {len(missing):,} of {format_count(len(images), 'image')}, "
            f"such as {format_examples(missing['requested'], 3)}."
        )
    available = select_available_images(data.images, data.metadata.roots).select("image_id")
    if "copy_of" in data.image_columns and len(matches.join(available.collect(), on="image_id", how="anti")):
        data = replace(data, images=data.images.drop(DUPLICATE_COLUMNS, strict=False))
    located = images.drop("requested").update(matches, on="image_id")
    # If no file matched, the roots stay, so that an export reports the images as missing.
    used_roots = set(located["root"].drop_nulls().unique()) or set(roots)
    all_roots = data.metadata.roots | {name: str(root) for name, root in roots.items()}
    return data.with_image_columns(located).with_metadata(
        roots={name: root for name, root in all_roots.items() if name in used_roots}
    )


def resolve_relative_paths(file_names: pl.Series, directory: Path) -> pl.Series:
    """Return each of `file_names` relative to `directory` if it is an image file there, else null."""
    paths = file_names.str.replace_all("\\", "/", literal=True).str.strip_prefix(f"{directory.as_posix()}/")
    paths = paths.str.strip_prefix("./")
    top_level_names = {entry.name for entry in directory.iterdir()}
    candidates = paths.filter(paths.str.split("/").list.first().is_in(top_level_names)).unique()
    existing_paths = [
        path
        for path in candidates
        if not is_unsafe_path(path) and is_image_file(directory, path) and (directory / path).is_file()
    ]
    return pl.select(pl.when(paths.is_in(existing_paths)).then(paths)).to_series()


def choose_root_name(root: Path, existing_roots: dict[str, str]) -> str:
    """Return `root.name`, with a numeric suffix if `existing_roots` maps it to another path that exists."""
    names = [root.name, *(f"{root.name}_{number}" for number in range(2, len(existing_roots) + 2))]
    return next(
        name
        for name in names
        if existing_roots.get(name, str(root)) == str(root) or not Path(existing_roots[name]).exists()
    )


def iter_image_paths(root: Path, base_names: Container[str] = ()) -> Iterator[str]:
    """Yield the relative POSIX path of each image file in the directory or zip archive `root`.

    A file without an image extension is inspected only if its name is in `base_names`.
    """
    for path in _iter_relative_paths(root):
        is_image = has_image_suffix(path) or (
            path.rpartition("/")[2] in base_names and is_image_file(root, path)
        )
        if is_image and not is_system_file(path):
            yield path


def _resolve_roots(
    locations: Sequence[str | os.PathLike[str]], previous_roots: dict[str, str]
) -> dict[str, Path]:
    roots: dict[str, Path] = {}
    for location in locations:
        match = None if Path(location).exists() else re.fullmatch(r"([\w.-]+)=(.+)", str(location))
        root = resolve_local_path(match[2] if match else location).resolve()
        if not root.is_dir() and not zipfile.is_zipfile(root):
            raise InputError(f"--images requires a directory or a zip archive, and {location} is neither.")
        existing_roots = previous_roots | {name: str(path) for name, path in roots.items()}
        roots[match[1] if match else choose_root_name(root, existing_roots)] = root
    return roots


def _iter_relative_paths(root: Path) -> Iterator[str]:
    if not root.is_dir():
        with zipfile.ZipFile(root) as archive:
            yield from archive.namelist()
        return
    for directory, _, file_names in walk_directory(root):
        prefix = "".join(f"{part}/" for part in directory.relative_to(root).parts)
        yield from (prefix + name for name in file_names)
