"""Match the image names in a dataset to files."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.image_file import IMAGE_SUFFIXES, ImageFile
from vqadata.errors import InputError, format_examples

_COCO_STEM_PATTERN = r"^(?:coco_[a-z]+\d{4}_|abstract_v002_[a-z]+\d{4}_)?(\d{12})$"
_SUFFIX_PATTERN = f"(?i)(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})$"
_PARTS = pl.col("parts")
_STEM = _PARTS.list.last().str.replace(_SUFFIX_PATTERN, "").str.to_lowercase()
_COCO_ID = _STEM.str.extract(_COCO_STEM_PATTERN).cast(pl.Int64).cast(pl.String)
_IS_IN_SPLIT_DIRECTORY = (
    pl.when(pl.col("path").str.contains("(?i)train|val|test"))
    .then("path")
    .otherwise(pl.concat_str("root", "path", separator="/"))
    .str.to_lowercase()
    .str.contains(pl.col("split").replace("validation", "val"), literal=True)
    .fill_null(False)
)


def get_requested_name(data: Dataset) -> pl.Expr:
    """Return an expression on the image table for the name by which each image's file is looked up."""
    columns = ("file_name", "path", "original_image_id", "image_id")
    return pl.coalesce(column for column in columns if column in data.image_columns)


def match_files(data: Dataset, files: pl.DataFrame, roots: Mapping[str, Path]) -> pl.DataFrame:
    """Return `image_id, root, path` for the images of `data` that match a `root, path` row of `files`.

    Names are matched by their longest path suffix, then without the extension, then by the id in a COCO 2014
    or 2017 file name.
    """
    base_names = {name: root.name for name, root in roots.items()}
    base_name = pl.col("root").replace_strict(base_names, return_dtype=pl.String)
    files = files.with_columns(parts=_split_path(base_name + "/" + pl.col("path")))
    names = data.images.select("image_id", requested=get_requested_name(data)).collect()
    unmatched = all_names = names.with_columns(parts=_split_path(pl.col("requested")))
    matches: list[pl.DataFrame] = []

    def find_candidates(name_key: pl.Expr, file_key: pl.Expr) -> pl.DataFrame:
        keyed_files = files.select("root", "path", file_parts="parts", key=file_key)
        return unmatched.with_columns(key=name_key).join(keyed_files, on="key")

    def accept_suffixes(key: pl.Expr, depth: int) -> None:
        candidates = find_candidates(key, key)
        accept_candidates(candidates.filter(~_is_in_other_directory(depth, all_names, files)))

    def accept_candidates(candidates: pl.DataFrame) -> None:
        nonlocal unmatched
        matches.append(_choose_file_per_image(candidates, data, roots))
        unmatched = unmatched.join(matches[-1], on="image_id", how="anti")

    accept_candidates(find_candidates(_PARTS.list.join("/"), _PARTS.list.slice(1).list.join("/")))
    for depth in range(max(unmatched["parts"].list.len().unique(), default=1), 1, -1):
        accept_suffixes(_PARTS.list.tail(depth).list.join("/"), depth)
    parent_and_stem = _PARTS.list.get(-2, null_on_oob=True) + "/" + _STEM
    if len(unmatched):
        accept_suffixes(parent_and_stem, 2)

    # If a root mirrors the names' directories, `patient2/scan.png` must not match `patient1/scan.png`.
    path_matches = pl.concat(matches).join(names, on="image_id")
    nested_roots = path_matches.filter(_split_path(pl.col("requested")).list.len() > 1)["root"].unique()
    can_ignore_directory = (
        ~pl.col("root").is_in(nested_roots.implode())
        & (pl.col("requested").n_unique().over("key") == 1)
        & _is_in_renamed_directory(files, roots)
    )
    for key in (_PARTS.list.last(), _STEM) if len(unmatched) else ():
        accept_candidates(find_candidates(key, key).filter((_PARTS.list.len() == 1) | can_ignore_directory))
    if len(unmatched):
        accept_candidates(
            find_candidates(pl.coalesce(_COCO_ID, pl.when(_PARTS.list.len() == 1).then(_STEM)), _COCO_ID)
        )
    return pl.concat(matches)


def _is_in_other_directory(depth: int, names: pl.DataFrame, files: pl.DataFrame) -> pl.Expr:
    """Select the candidates whose paths differ, above their last `depth` parts, in a directory that exists.

    `patient2/scans/1.png` is not `patient1/scans/1.png` if `files` has `patient2` or `names` has `patient1`.
    """
    name_directory = _PARTS.list.get(-depth - 1, null_on_oob=True)
    file_directory = pl.col("file_parts").list.get(-depth - 1, null_on_oob=True)
    name_directories, file_directories = (
        table.select(name_directory.drop_nulls().unique().implode()).to_series() for table in (names, files)
    )
    is_known = name_directory.is_in(file_directories) | file_directory.is_in(name_directories)
    return ((name_directory != file_directory) & is_known).fill_null(False)


def _is_in_renamed_directory(files: pl.DataFrame, roots: Mapping[str, Path]) -> pl.Expr:
    """Select the candidates whose file is directly in a root that can stand for the name's directory.

    A root cannot if that directory exists in it. An archive may wrap its files in a directory.
    """
    directory = pl.col("path").str.extract(r"^(.*)/").fill_null("")
    conditions = [pl.lit(False)]
    for name, root in roots.items():
        directories = files.filter(root=name).select(directory.unique()).to_series()
        is_direct = pl.lit(True) if len(directories) == 1 and not root.is_dir() else directory == ""
        known_names = [path.rpartition("/")[2] for path in directories]
        is_elsewhere = _PARTS.list.get(-2, null_on_oob=True).is_in(known_names)
        conditions.append((pl.col("root") == name) & is_direct & ~is_elsewhere)
    return pl.any_horizontal(conditions)


def prefix_ids_by_split(data: Dataset, files: pl.DataFrame) -> Dataset:
    """Prefix an `image_id` with the split if several splits use it and each has its own file in `files`."""
    if len(data.splits) < 2 or {"image_ids", "original_split"} & set(data.columns):
        return data
    shared = data.select("image_id", "split").unique().filter(pl.len().over("image_id") > 1)
    names = data.images.select("image_id", parts=_split_path(get_requested_name(data)))
    stems = names.filter(_PARTS.list.len() == 1).select("image_id", key=_STEM)
    shared = shared.join(stems.collect(), on="image_id")
    if not len(shared):
        return data
    file_stems = files.with_columns(parts=_split_path(pl.col("path"))).select("root", "path", key=_STEM)
    split_files = (
        shared.with_columns(split_count=pl.len().over("image_id"))
        .join(file_stems, on="key")
        .filter(_IS_IN_SPLIT_DIRECTORY)
        .filter(
            pl.col("split").n_unique().over("image_id") == pl.col("split_count"),
            pl.struct("root", "path").is_unique(),
        )
    )
    if not len(split_files):
        return data
    new_ids = (
        split_files.select("image_id", "split", new=pl.col("split") + ":" + pl.col("image_id"))
        .unique()
        .sort("new")
        .lazy()
    )
    image_id = pl.coalesce("new", "image_id").alias("image_id")
    original_id = pl.coalesce(
        pl.selectors.by_name("original_image_id", require_all=False),
        pl.when(pl.col("new").is_not_null()).then("image_id"),
    )
    questions = data.questions.join(new_ids, on=["image_id", "split"], how="left", maintain_order="left")
    images = data.images.join(new_ids.drop("split"), on="image_id", how="left", maintain_order="left_right")
    return replace(
        data,
        questions=questions.with_columns(image_id).drop("new"),
        images=images.with_columns(image_id, original_image_id=original_id).drop("new"),
    )


def _split_path(path: pl.Expr) -> pl.Expr:
    return path.str.normalize("NFC").str.replace_all("\\", "/", literal=True).str.split("/")


def _choose_file_per_image(
    candidates: pl.DataFrame, data: Dataset, roots: Mapping[str, Path]
) -> pl.DataFrame:
    """Prefer the file in a directory named after the image's split. Remaining ties must have equal bytes."""
    has_several = pl.len().over("image_id") > 1
    if len(candidates.filter(has_several)):
        split = pl.col("original_split" if "original_split" in data.columns else "split")
        splits = data.questions.group_by("image_id").agg(split=split.min()).collect()
        candidates = candidates.join(splits, on="image_id", how="left")
        candidates = candidates.filter(
            _IS_IN_SPLIT_DIRECTORY | ~_IS_IN_SPLIT_DIRECTORY.any().over("image_id")
        )
    candidates = candidates.sort("image_id", "root", "path")
    ties = candidates.filter(has_several).group_by("image_id", "requested", maintain_order=True)
    for _, name, root_names, paths in ties.agg("root", "path").iter_rows():
        if re.match(_COCO_STEM_PATTERN, Path(paths[0]).stem.lower()):
            continue  # a COCO id is the same photograph in every release
        files = (
            ImageFile(name, str(roots[root]), path) for root, path in zip(root_names, paths, strict=True)
        )
        if len({file.read() for file in files}) > 1:
            raise InputError(
                f"The image name {name!r} is ambiguous: it matches {format_examples(paths)}. Include the "
                "directory in the image column, or pass --images with only the intended directory."
            )
    return candidates.unique("image_id", keep="first").select("image_id", "root", "path")
