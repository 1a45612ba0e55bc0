"""Whether annotated objects are large enough to be counted by looking at the image."""

import polars as pl

#: A thousandth of a 640 x 480 image is a square of about 18 pixels.
DEFAULT_MIN_AREA = 0.001

_WIDTH, _HEIGHT = (
    pl.coalesce(pl.selectors.by_name(name, require_all=False), default).cast(pl.Float64)
    for name, default in (("width", 640), ("height", 480))
)
#: An image's area in pixels. An image of unknown size counts as 640 x 480.
IMAGE_AREA = (_WIDTH * _HEIGHT).alias("image_area")


def compute_box_area(annotation: pl.Expr) -> pl.Expr:
    """Return the area in pixels of the box of an element of `objects`, or null if it has no box."""
    box = annotation.struct.field("box")
    return box.list.get(2, null_on_oob=True) * box.list.get(3, null_on_oob=True)
