"""Decide whether two images show the same photo, by aligning their thumbnails and comparing the pixels."""

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray

from vqadata.images.near_duplicates.features import PhotoFeatures
from vqadata.images.near_duplicates.keypoints import KEYPOINT_DTYPE

_MAX_HAMMING_DISTANCE = 12
_MIN_INLIERS = 6
# The overlap must be over half of each image, so that a collage cannot link the photos in it.
_MIN_COVERAGE = 0.52
# The fraction of the overlap that must correlate, and of the decided pixels that may not.
_MIN_AGREEMENT, _MAX_DISAGREEMENT = 0.3, 0.35
# A caption or watermark is thin, whereas another photo in the same frame fills a square. Each entry is
# (side in pixels, excluded margin as a fraction, maximum disagreement): captions are near the edges.
_BLOCK_LIMITS = ((31, 0.0, 0.75), (27, 0.3, 0.55))
# In grey levels.
_SATURATED_LEVEL, _MAX_PLAIN_RESIDUAL = 250, 10


def is_same_photo(first: PhotoFeatures, second: PhotoFeatures) -> bool:
    """Return whether one image is the other, apart from cropping, orientation, tone and thin overlays."""
    transform = _estimate_transform(first.keypoints, second.keypoints)
    if transform is None or not 0.1 < abs(np.linalg.det(transform[:, :2])) < 10:
        return False
    a, b = _decode_thumbnail(first), _decode_thumbnail(second)
    overlap = _warp(np.ones_like(b), transform, a, cv2.BORDER_CONSTANT) > 0.5
    other_overlap = _warp(np.ones_like(a), cv2.invertAffineTransform(transform), b, cv2.BORDER_CONSTANT) > 0.5
    if not (_is_covered(a, overlap) and _is_covered(b, other_overlap)):
        return False
    b = _warp(b, transform, a, cv2.BORDER_REPLICATE)
    if not _has_same_details(a, b, overlap):
        return False
    return not (first.is_plain and second.is_plain) or _has_same_shading(a, b, overlap)


def _estimate_transform(first_keypoints: bytes, second_keypoints: bytes) -> MatLike | None:
    """Return the similarity transform, possibly a reflection, that maps the most matching keypoints."""
    first, second = (np.frombuffer(buffer, KEYPOINT_DTYPE) for buffer in (first_keypoints, second_keypoints))
    distances = np.bitwise_count(first["descriptor"][:, None] ^ second["descriptor"])
    is_matched = distances.min(axis=1) <= _MAX_HAMMING_DISTANCE
    first, second = first[is_matched], second[distances[is_matched].argmin(axis=1)]
    is_reflected = first["is_mirrored"] != second["is_mirrored"]
    best_transform, best_count = None, _MIN_INLIERS - 1
    for x_sign, is_selected in ((1, ~is_reflected), (-1, is_reflected)):
        if is_selected.sum() > best_count:
            sources, targets = (
                points["position"][is_selected].astype(np.float32) for points in (first, second)
            )
            sources[:, 0] *= x_sign
            transform, inliers = cv2.estimateAffinePartial2D(
                sources, targets, ransacReprojThreshold=1.5, maxIters=200
            )
            if transform is not None and inliers.sum() > best_count:
                best_transform, best_count = transform * [x_sign, 1, 1], int(inliers.sum())
    return best_transform


def _decode_thumbnail(features: PhotoFeatures) -> MatLike:
    return np.asarray(
        cv2.imdecode(np.frombuffer(features.thumbnail, np.uint8), cv2.IMREAD_GRAYSCALE), np.float32
    )


def _warp(image: MatLike, transform: MatLike, target: MatLike, border_mode: int) -> MatLike:
    """Resample `image` to the shape of `target`, whose coordinates `transform` maps to those of `image`."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, transform, target.shape[::-1], flags=flags, borderMode=border_mode)


def _is_covered(image: MatLike, overlap: NDArray[np.bool_]) -> bool:
    """Return whether `overlap` has most of the area, or of the detail: a flat sky may have been trimmed."""
    if overlap.mean() > _MIN_COVERAGE:
        return True
    has_detail = np.abs(_extract_details(image)) > 2
    return bool(has_detail[overlap].sum() > _MIN_COVERAGE * has_detail.sum())


def _extract_details(image: MatLike) -> MatLike:
    return cv2.subtract(cv2.GaussianBlur(image, (5, 5), 0.8), cv2.GaussianBlur(image, (13, 13), 2.5))


def _has_same_details(a: MatLike, b: MatLike, overlap: NDArray[np.bool_]) -> bool:
    """Compare the local correlation of the aligned images. Flat and saturated areas are undecided."""
    details_a, details_b = _extract_details(a) * overlap, _extract_details(b) * overlap
    variance_a, variance_b, covariance = (
        cv2.blur(product, (7, 7)) for product in (details_a**2, details_b**2, details_a * details_b)
    )
    correlation = covariance / np.sqrt(np.abs(variance_a * variance_b) + 1e-3)
    agrees = overlap & (correlation > 0.7) & (np.minimum(variance_a, variance_b) > 0.5)
    disagrees = overlap & (correlation < 0.5) & (np.maximum(variance_a, variance_b) > 4)
    disagrees &= np.maximum(a, b) < _SATURATED_LEVEL
    balance = disagrees.astype(np.float32) - agrees
    return bool(
        agrees.sum() >= _MIN_AGREEMENT * overlap.sum()
        and disagrees.sum() <= _MAX_DISAGREEMENT * (agrees.sum() + disagrees.sum())
        and all(_find_max_block_mean(balance, side, margin) <= limit for side, margin, limit in _BLOCK_LIMITS)
    )


def _find_max_block_mean(values: MatLike, side: int, margin: float) -> float:
    """Return the highest mean of a square of `side` pixels whose centre is outside the `margin`."""
    means = cv2.blur(values, (side, side), borderType=cv2.BORDER_CONSTANT)
    top, left = (int(margin * length) for length in means.shape)
    return float(means[top : means.shape[0] - top, left : means.shape[1] - left].max())


def _has_same_shading(a: MatLike, b: MatLike, overlap: NDArray[np.bool_]) -> bool:
    """Return whether the aligned images are equal nearly everywhere, up to brightness and contrast."""
    is_compared = overlap & (np.maximum(a, b) < _SATURATED_LEVEL)
    if not is_compared.any():
        return False
    levels_a, levels_b = (cv2.blur(image, (5, 5))[is_compared] for image in (a, b))
    levels_a, levels_b = levels_a - levels_a.mean(), levels_b - levels_b.mean()
    residuals = levels_a - levels_b * levels_a.std() / max(levels_b.std(), 1)
    return bool(np.quantile(np.abs(residuals), 0.97) <= _MAX_PLAIN_RESIDUAL)
