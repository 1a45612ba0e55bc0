"""An image pool from a directory or zip archive with one subdirectory per class."""

import re
import zipfile
from pathlib import Path

import polars as pl

from vqadata.core import schema
from vqadata.core.dataset import Dataset
from vqadata.core.factorize import map_distinct
from vqadata.core.manifest import DatasetMetadata
from vqadata.images.locate import iter_image_paths

SPLIT_DIRECTORY_PATTERN = r"(?i)^(?:train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?)(?:20\d\d)?$"


def read_image_directory(location: Path) -> Dataset | None:
    """Return the images under `location` as a dataset with no questions, or None if there are none.

    The innermost directory with a split name sets an image's split, and the innermost other directory
    sets its class, so `train/dog/1.jpg` and `dog/train/1.jpg` are equivalent.
    """
    is_container = location.is_dir() or zipfile.is_zipfile(location)
    if not is_container or not (paths := sorted(iter_image_paths(location))):
        return None
    root = location.resolve()
    path = pl.col("path")
    directories = path.str.normalize("NFC").str.split("/").list.reverse().list.slice(1)
    is_split = pl.element().str.contains(SPLIT_DIRECTORY_PATTERN)
    images = pl.DataFrame({"path": paths}).select(
        path,
        image_id=path.str.normalize("NFC"),
        file_name=path,
        root=pl.lit(root.name),
        collection=pl.lit(None, pl.String),
        classes=directories.list.filter(~is_split).list.head(1),
        split=directories.list.filter(is_split).list.first(),
    )
    default_split = root.stem if re.match(SPLIT_DIRECTORY_PATTERN, root.stem) else "train"
    splits = map_distinct(
        images["split"].fill_null(default_split),
        lambda names: pl.Series(map(schema.normalise_split_name, names)),
    )
    images = images.with_columns(splits).unique("image_id", keep="first", maintain_order=True)
    questions = schema.make_empty_frame(schema.REQUIRED_COLUMNS).lazy()
    return Dataset(questions, images.lazy(), metadata=DatasetMetadata(roots={root.name: str(root)}))
