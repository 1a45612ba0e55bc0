"""Locate the photo within a padded image or a screenshot, and distinguish photos from graphics.

Two charts, pages or drawings may differ in one bar or digit, which cannot be told from a watermark. So only
photos are matched as near-duplicates, and graphics are left to the strict comparison in `duplicates`.
"""

from typing import Literal

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray

#: A plain photo, such as an aircraft in a clear sky, has so little texture that it resembles a rendering.
type ImageKind = Literal["graphic", "plain photo", "photo"]

_KERNEL = np.ones((3, 3), np.uint8)

_BACKGROUND_TOLERANCE = 2  # in grey levels
_MIN_BACKGROUND_FRACTION = 0.03
# A smaller region may be a logo that many pages share.
_MIN_REGION_FRACTION = 0.05

# About 99% of COCO photos are within all these limits. Each excludes the graphics named beside it.
_MIN_TEXTURED_FRACTION, _MAX_FLAT_FRACTION = 0.025, 0.58  # charts and drawings
_MIN_CONTOUR_FRACTION = 0.05  # pages and noisy scans
_MIN_STRUCTURED_FRACTION = 0.165  # a few shapes on a smooth background: the sum of texture and contours
_MAX_HARD_EDGE_RATIO = 0.82  # small print
_MIN_SHARP_FRACTION = 0.015  # smooth X-rays
_MIN_TONE_ENTROPY = 2.0  # charts with dense marks or compression artefacts
_MAX_PLAIN_TEXTURED_FRACTION = 0.1


def crop_to_photo(grey: MatLike) -> MatLike:
    """Remove a uniform background. If there is one, repeat once, because a padded photo may have its own."""
    cropped = _remove_background(grey)
    return cropped if cropped.size == grey.size else _remove_background(cropped)


def classify_image(grey: MatLike) -> ImageKind:
    """Return "graphic" unless `grey` has the texture, the range of tones and the shapes of a photo."""
    samples, _ = _subsample(grey, 200)
    samples = cv2.convertScaleAbs(samples, alpha=255 / max(int(samples.max()), 128))  # undo any darkening
    contrast = _compute_contrast(samples)
    textured = _get_fraction(cv2.erode((contrast >= 6).astype(np.uint8), _KERNEL, iterations=3))
    is_photo = (
        textured >= _MIN_TEXTURED_FRACTION
        and _get_fraction(contrast <= 1) <= _MAX_FLAT_FRACTION
        and _measure_contours(samples) >= max(_MIN_CONTOUR_FRACTION, _MIN_STRUCTURED_FRACTION - textured)
        and _get_fraction(contrast >= 60) <= _MAX_HARD_EDGE_RATIO * _get_fraction(contrast >= 8)
        and _get_fraction(np.abs(cv2.Laplacian(samples, cv2.CV_16S)) >= 24) >= _MIN_SHARP_FRACTION
        and _measure_tone_entropy(samples) >= _MIN_TONE_ENTROPY
    )
    if not is_photo:
        return "graphic"
    return "plain photo" if textured < _MAX_PLAIN_TEXTURED_FRACTION else "photo"


def _measure_contours(grey: MatLike) -> float:
    """Return the fraction of pixels near an edge, once either dark or light strokes are erased."""
    erased = (cv2.morphologyEx(grey, op, _KERNEL, iterations=3) for op in (cv2.MORPH_OPEN, cv2.MORPH_CLOSE))
    return min(_get_fraction(_compute_contrast(image, radius=2) >= 16) for image in erased)


def _measure_tone_entropy(grey: MatLike) -> float:
    """Return the entropy in bits of 32 grey levels, after a median filter."""
    counts = np.bincount(cv2.medianBlur(grey, 5).ravel().astype(np.intp) // 8)
    probabilities = counts[counts > 0] / grey.size
    return float(-(probabilities * np.log2(probabilities)).sum())


def _remove_background(grey: MatLike) -> MatLike:
    """Crop to the textured rectangles on the background or, if there are none, to all of the foreground."""
    samples, stride = _subsample(grey, 160)
    contrast = _compute_contrast(samples)
    flat_counts = np.bincount(samples[contrast == 0].astype(np.intp), minlength=1)
    if flat_counts.max() < _MIN_BACKGROUND_FRACTION * samples.size:
        return grey
    level = int(flat_counts.argmax())
    foreground = (np.abs(samples.astype(np.int16) - level) > _BACKGROUND_TOLERANCE).astype(np.uint8)
    # The median removes isolated compression artefacts.
    box = _find_textured_rectangles(foreground, contrast) or cv2.boundingRect(cv2.medianBlur(foreground, 3))
    left, top, width, height = (stride * value for value in box)
    region = grey[top : top + height, left : left + width]
    return region if region.size >= _MIN_REGION_FRACTION * grey.size else grey


def _find_textured_rectangles(foreground: MatLike, contrast: MatLike) -> tuple[int, ...] | None:
    """Return (left, top, width, height) around the most textured regions, if it has two straight sides."""
    solid = cv2.morphologyEx(foreground, cv2.MORPH_OPEN, _KERNEL, iterations=2)  # without text and lines
    count, labels = cv2.connectedComponents(solid, connectivity=4)
    is_textured = cv2.erode(solid * (contrast >= 3), _KERNEL, iterations=2) > 0
    textured_areas = np.bincount(labels[is_textured].astype(np.intp), minlength=count)
    if not textured_areas.any():
        return None
    is_selected = (textured_areas >= textured_areas.max() / 3).astype(np.uint8)[labels.astype(np.intp)]
    left, top, width, height = cv2.boundingRect(is_selected)
    inside = is_selected[top : top + height, left : left + width]
    # The outermost line may hold compression artefacts.
    sides = (inside[2], inside[-3], inside[:, 2], inside[:, -3])
    return (left, top, width, height) if sum(side.mean() > 0.75 for side in sides) >= 2 else None


def _subsample(grey: MatLike, max_size: int) -> tuple[MatLike, int]:
    """Return (samples, stride). Averaging would blur text into a texture."""
    stride = -(-max(grey.shape) // max_size)
    return np.ascontiguousarray(grey[::stride, ::stride]), stride


def _compute_contrast(grey: MatLike, radius: int = 1) -> MatLike:
    """Return the range of the grey levels within `radius` of each pixel."""
    return cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _KERNEL, iterations=radius)


def _get_fraction(mask: MatLike | NDArray[np.bool_]) -> float:
    return int(np.count_nonzero(mask)) / int(mask.size)
