"""Count an image's connected single-colour regions by colour, shape and size."""

import numpy as np
from numpy.typing import NDArray

_COLOUR_COUNT, _SHAPE_COUNT = 8, 5
_MIN_AREA_FRACTION = 1 / 170
#: The fractions of the image area at which a region's bounding box becomes medium, and large.
_SIZE_THRESHOLDS = (1 / 40, 1 / 12)


def count_regions(pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return each image's region counts by (colour, shape), (colour, size) and (shape, size), flattened."""
    from scipy import ndimage

    counts = np.zeros((len(pixels), _COLOUR_COUNT, _SHAPE_COUNT, len(_SIZE_THRESHOLDS) + 1))
    for image_counts, colours in zip(counts, (pixels >> 7) @ np.array([4, 2, 1], np.uint8), strict=True):
        min_area = _MIN_AREA_FRACTION * colours.size
        for colour in np.flatnonzero(np.bincount(colours.ravel()) >= min_area):
            labels, _ = ndimage.label(colours == colour)
            boxes = ndimage.find_objects(labels)
            for index in np.flatnonzero(np.bincount(labels.ravel())[1:] >= min_area):
                mask = labels[boxes[index]] == index + 1
                size_class = sum(mask.size >= threshold * colours.size for threshold in _SIZE_THRESHOLDS)
                image_counts[colour, _classify_shape(mask), size_class] += 1
    return np.hstack([counts.sum(axis=axis).reshape(len(pixels), -1) for axis in (3, 2, 1)])


def _classify_shape(mask: NDArray[np.bool_]) -> int:
    """Return the first class that fits: 0 elongated, 1 rectangular, 2 round, 3 asymmetric, 4 irregular."""
    height, width = mask.shape
    y, x = np.nonzero(mask)
    if width > 1.5 * height or height > 2 * width:
        return 0
    if len(y) > 0.9 * mask.size:
        return 1
    # An ellipse maximises area for its variances, at 4 pi std(x) std(y). A pixel adds a variance of 1/12.
    if len(y) > 0.93 * 4 * np.pi * np.sqrt((y.var() + 1 / 12) * (x.var() + 1 / 12)):
        return 2
    return 3 if abs((y.mean() + 0.5) / height - 0.5) > 0.08 else 4
