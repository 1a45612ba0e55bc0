"""Referring expressions: coordinate conventions, and the overlap between predicted and true boxes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_count, format_unknown_name
from vqadata.metrics.accuracy import Scores

_NUMBER_PATTERN = r"-?\b\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_MIN_IOU = 0.5
# For each format, the matrix that converts its four numbers to x, y, width and height.
_FORMAT_MATRICES: dict[str, list[list[float]]] = {
    "xywh": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
    "xyxy": [[1, 0, 0, 0], [0, 1, 0, 0], [-1, 0, 1, 0], [0, -1, 0, 1]],
    "yxyx": [[0, 1, 0, 0], [1, 0, 0, 0], [0, -1, 0, 1], [-1, 0, 1, 0]],
    "cxcywh": [[1, 0, -0.5, 0], [0, 1, 0, -0.5], [0, 0, 1, 0], [0, 0, 0, 1]],
}
BOX_FORMATS = tuple(_FORMAT_MATRICES)
_COORDINATE_NAMES = {
    "xyxy": ("x_?1|x_?min|left", "y_?1|y_?min|top", "x_?2|x_?max|right", "y_?2|y_?max|bottom"),
    "xywh": ("x|left", "y|top", "w|width", "h|height"),
}


@dataclass(frozen=True)
class BoxConvention:
    """How a model writes boxes."""

    format: str = "xywh"
    #: The coordinate of the image's right and bottom edges, such as 1 or 1000. None means pixels.
    scale: float | None = None

    def __post_init__(self) -> None:
        if self.format not in BOX_FORMATS:
            raise InputError(format_unknown_name("box format", self.format, BOX_FORMATS))
        if self.scale is not None and not self.scale > 0:
            raise InputError(f"--box-scale must be positive, such as 1 or 1000, not {self.scale}.")


DEFAULT_BOX_CONVENTION = BoxConvention()


def extract_boxes(data: Dataset, replies: pl.Series, convention: BoxConvention) -> pl.Series:
    """Return each reply's box as "x, y, width, height" in pixels, or null if it has none or several.

    Named coordinates, as in `x1=10, y1=20, x2=30, y2=40`, override the convention's format.
    """
    from vqadata.metrics.extraction.replies import remove_wrappers

    replies = remove_wrappers(replies)
    boxes = parse_boxes(replies) @ np.transpose(_FORMAT_MATRICES[convention.format])
    bracketed = (
        replies.str.extract_all(rf"\[(?:\s*{_NUMBER_PATTERN}\s*,?){{4}}\]").list.unique().list.join(" ")
    )
    is_missing = np.isnan(boxes[:, :1])
    boxes = np.where(
        is_missing, parse_boxes(bracketed) @ np.transpose(_FORMAT_MATRICES[convention.format]), boxes
    )
    for box_format, names in _COORDINATE_NAMES.items():
        columns = [
            replies.str.extract(rf"(?i)\b(?:{name})[\"']?\s*[:=]\s*[\"']?({_NUMBER_PATTERN})")
            for name in names
        ]
        coordinates = np.column_stack(
            [column.cast(pl.Float64, strict=False).to_numpy() for column in columns]
        )
        named_boxes = coordinates @ np.transpose(_FORMAT_MATRICES[box_format])
        boxes = np.where(np.isnan(named_boxes[:, :1]), boxes, named_boxes)
    if convention.scale is not None:
        boxes = boxes * np.tile(_get_image_sizes(data), 2) / convention.scale
    columns = [pl.Series(str(index), column).fill_nan(None) for index, column in enumerate(boxes.round(6).T)]
    text = pl.concat_str(pl.all().cast(pl.String).str.strip_suffix(".0"), separator=", ")
    return pl.DataFrame(columns).select(text).to_series()


def parse_boxes(replies: pl.Series) -> Scores:
    """Return each reply's x, y, width and height, or NaN unless it contains exactly four numbers."""
    return _to_box_array(replies.str.extract_all(_NUMBER_PATTERN))


def compute_iou(data: Dataset, replies: pl.Series) -> Scores:
    """Return the intersection over union of each reply and its row's `box`, or 0 if either is missing."""
    predicted, gold = parse_boxes(replies), _to_box_array(data.select("box").to_series())
    ends = np.minimum(predicted[:, :2] + predicted[:, 2:], gold[:, :2] + gold[:, 2:])
    intersection = (ends - np.maximum(predicted[:, :2], gold[:, :2])).clip(0).prod(axis=1)
    union = predicted[:, 2:].clip(0).prod(axis=1) + gold[:, 2:].prod(axis=1) - intersection
    return np.asarray(np.divide(intersection, union, out=np.zeros(len(union)), where=union > 0), np.float64)


def score_boxes(data: Dataset, replies: pl.Series) -> Scores:
    return (compute_iou(data, replies) >= _MIN_IOU).astype(np.float64)


def _get_image_sizes(data: Dataset) -> Scores:
    """Return the width and height of each row's image."""
    sizes = data.select("image_id").with_columns(width=None, height=None)
    if {"width", "height"} <= set(data.images.collect_schema()):
        image_sizes = data.images.select("image_id", "width", "height").collect()
        sizes = sizes.select("image_id").join(image_sizes, on="image_id", how="left", maintain_order="left")
    if missing_count := len(sizes) - len(sizes.drop_nulls()):
        raise InputError(
            f"--box-scale needs image sizes, and {format_count(missing_count, 'question')} lack one. "
            "Add them with `vqadata enrich images`."
        )
    return sizes.select("width", "height").to_numpy().astype(np.float64)


def _to_box_array(lists: pl.Series) -> Scores:
    lists = lists.cast(pl.List(pl.Float64), strict=False)
    is_box = (lists.list.len() == 4).fill_null(False)
    boxes = np.full((len(lists), 4), np.nan)
    boxes[is_box.to_numpy()] = lists.filter(is_box).list.to_array(4).to_numpy().reshape(-1, 4)
    return boxes
