"""The image table's `embedding` column, and the built-in image descriptor."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray
from PIL import Image

from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_examples
from vqadata.images.decode import decoded
from vqadata.images.neighbours import Vectors, normalise_rows
from vqadata.images.regions import count_regions

#: The descriptor's cache name. Change it whenever the descriptor's output changes.
DESCRIPTOR_VERSION = "descriptor-2"

_THUMBNAIL_SIZE = 64
_GRID_SIZE = 4
_BINS_PER_CHANNEL = 4
_ORIENTATION_BINS = 8


def to_embedding_column(vectors: NDArray[np.floating]) -> pl.Series:
    return pl.Series("embedding", np.ascontiguousarray(vectors, np.float32))


def to_matrix(column: pl.Series, image_ids: pl.Series) -> Vectors:
    """Convert a list or array column to a finite float32 matrix. `image_ids` identify the rows in errors."""
    if not isinstance(column.dtype, pl.List | pl.Array) or not column.dtype.inner.is_numeric():
        raise InputError(
            f"Column {column.name!r} must contain lists of numbers, but has type {column.dtype}."
        )
    if isinstance(column.dtype, pl.Array):
        dimension = column.dtype.size
    else:
        lengths = column.list.len()
        dimension = lengths.mode().sort()[-1] if len(lengths) else 1
        if len(invalid_ids := image_ids.filter(lengths != dimension)):
            raise InputError(
                f"Most vectors have length {dimension}, but those of {format_examples(invalid_ids)} do not."
            )
    if not dimension:
        raise InputError(f"The vectors in {column.name!r} are empty.")
    vectors: Vectors = column.cast(pl.Array(pl.Float32, dimension)).to_numpy().reshape(len(column), dimension)
    if len(invalid_ids := image_ids.gather(np.flatnonzero(~np.isfinite(vectors).all(axis=1)))):
        raise InputError(
            f"The vectors of {format_examples(invalid_ids)} have a missing or infinite value. "
            "Correct or remove them."
        )
    return vectors


def get_embeddings(data: Dataset) -> tuple[pl.Series, Vectors]:
    """Return the ids and the vectors of the images whose `embedding` is not null."""
    if "embedding" not in data.image_columns:
        raise InputError("The images have no embeddings. Run `vqadata enrich embeddings` first.")
    table = data.images.select("image_id", "embedding").drop_nulls().collect()
    return table["image_id"], to_matrix(table["embedding"], table["image_id"])


def compute_descriptors(contents: Sequence[bytes]) -> pl.DataFrame:
    """Return an `embedding` per image from its colours, colour layout, edge orientations and region shapes.

    It has no semantic features, so it suits synthetic scenes and near-duplicates, not photographs.
    """
    size = (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE)
    thumbnails = [
        decoded(content, _THUMBNAIL_SIZE).resize(size, Image.Resampling.BOX) for content in contents
    ]
    pixels = np.stack([np.asarray(thumbnail) for thumbnail in thumbnails])
    extractors = (_compute_colour_histograms, _compute_colour_layout, _compute_edge_histograms, count_regions)
    features = np.hstack([normalise_rows(extract(pixels)) for extract in extractors])
    return to_embedding_column(normalise_rows(features)).to_frame()


def _compute_colour_histograms(pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
    bins = (pixels // (256 // _BINS_PER_CHANNEL)) @ np.array([_BINS_PER_CHANNEL**2, _BINS_PER_CHANNEL, 1])
    # The logarithm stops a uniform background from dominating the histogram.
    return np.log1p(_count_bins(bins, _BINS_PER_CHANNEL**3))


def _compute_colour_layout(pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return the mean colour of each grid cell, minus the image's mean colour."""
    cell_size = _THUMBNAIL_SIZE // _GRID_SIZE
    cells = pixels.reshape(len(pixels), _GRID_SIZE, cell_size, _GRID_SIZE, cell_size, 3).mean(axis=(2, 4))
    return np.asarray(cells - cells.mean(axis=(1, 2), keepdims=True)).reshape(len(pixels), -1)


def _compute_edge_histograms(pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return a histogram of gradient orientations for each quadrant, weighted by gradient magnitude."""
    dy, dx = np.gradient(pixels.sum(axis=3, dtype=np.float64), axis=(1, 2))
    orientation = np.rint(np.arctan2(dy, dx) / np.pi * _ORIENTATION_BINS).astype(np.intp) % _ORIENTATION_BINS
    half = np.arange(_THUMBNAIL_SIZE) // (_THUMBNAIL_SIZE // 2)
    bins = (2 * half[:, None] + half) * _ORIENTATION_BINS + orientation
    return np.sqrt(_count_bins(bins, 4 * _ORIENTATION_BINS, np.hypot(dy, dx)))


def _count_bins(
    bins: NDArray[np.integer], bin_count: int, weights: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """Return one histogram per image, given each pixel's bin in an (image, y, x) array."""
    offset_bins = (bins + bin_count * np.arange(len(bins))[:, None, None]).ravel()
    counts = np.bincount(offset_bins, None if weights is None else weights.ravel(), bin_count * len(bins))
    return counts.reshape(len(bins), bin_count).astype(np.float64)
