"""Blob keypoints with 64-bit descriptors that are invariant to rotation, mirroring and brightness.

A descriptor holds the signs of a patch's low-frequency coefficients in polar coordinates. Rotating a patch
shifts their phases and mirroring it conjugates them, so one descriptor serves every orientation. ORB would
need a second pass for the mirror image, and eight times the memory for its descriptors.
"""

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray

KEYPOINT_DTYPE = np.dtype([("descriptor", "<u8"), ("position", "<f2", 2), ("is_mirrored", "?")])

_LEVEL_COUNT, _LEVEL_SCALE = 5, 1.16
_KEYPOINTS_PER_LEVEL = 32
_BLOB_SIGMA = 1.6
_MIN_RESPONSE = 0.8  # in grey levels
_MARGIN = 7
_SUPPRESSION_KERNEL = np.ones((7, 7), np.uint8)

_RADII = np.array([2.5, 4.5, 6.5, 8.5, 10.5, 12.5])
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_HARMONICS = np.arange(1, 8)
_RADIAL_FREQUENCIES = np.arange(5)
_SAMPLE_X, _SAMPLE_Y = (np.outer(_RADII, f(_ANGLES)).ravel().astype(np.float32) for f in (np.cos, np.sin))
_RADIAL_BASIS = np.cos(
    np.outer(_RADIAL_FREQUENCIES, np.arange(len(_RADII)) + 0.5) * np.pi / len(_RADII), dtype=np.float32
)
_ANGULAR_BASIS = np.exp(-1j * np.outer(_ANGLES, _HARMONICS)).astype(np.complex64).view(np.float32)
# The signs at 0, 1 and 3 are constant, because those coefficients define the orientation and the mirroring.
_BIT_ORDER = np.argsort(np.add.outer(1.3 * _RADIAL_FREQUENCIES, _HARMONICS).repeat(2), kind="stable")
_BIT_COLUMNS = _BIT_ORDER[~np.isin(_BIT_ORDER, (0, 1, 3))][:64]


def detect_keypoints(grey: MatLike, position_scale: float) -> NDArray[np.void]:
    """Return the strongest blobs at each of `_LEVEL_COUNT` scales, as an array of `KEYPOINT_DTYPE`.

    Each `position` is an (x, y) in `grey` resized by `position_scale`.
    """
    pixels = cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 0.8)
    positions, patches = [], []
    for level in range(_LEVEL_COUNT):
        scale = _LEVEL_SCALE**level
        if min(grey.shape) / scale <= 2 * _MARGIN + 2:
            break
        resized = cv2.resize(pixels, None, fx=1 / scale, fy=1 / scale)
        smoothed = cv2.GaussianBlur(resized, (9, 9), 1.4)
        x, y = _find_blobs(smoothed)
        if len(x):
            sample_x, sample_y = x[:, None] + _SAMPLE_X, y[:, None] + _SAMPLE_Y
            patches.append(
                cv2.remap(smoothed, sample_x, sample_y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
            )
            positions.append((np.column_stack([x, y]) + 0.5) * scale * position_scale - 0.5)
    keypoints = np.empty(sum(map(len, patches)), KEYPOINT_DTYPE)
    if patches:
        keypoints["position"] = np.concatenate(positions)
        keypoints["descriptor"], keypoints["is_mirrored"] = _describe_patches(np.concatenate(patches))
    return keypoints


def _find_blobs(smoothed: MatLike) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the subpixel (x, y) of the strongest local extrema of a difference of Gaussians."""
    response = cv2.absdiff(smoothed, cv2.GaussianBlur(smoothed, (11, 11), 2.0))
    is_peak = response >= np.maximum(cv2.dilate(response, _SUPPRESSION_KERNEL), _MIN_RESPONSE)
    is_peak[:_MARGIN] = is_peak[-_MARGIN:] = is_peak[:, :_MARGIN] = is_peak[:, -_MARGIN:] = False
    width = response.shape[1]
    peaks = np.flatnonzero(is_peak)
    offsets = np.array([0, -1, 1, -width, width, -width - 1, width + 1, -width + 1, width - 1])
    centre, left, right, above, below, a, b, c, d = response.ravel()[peaks + offsets[:, None]]
    xx, yy, xy = left + right - 2 * centre, above + below - 2 * centre, (a + b - c - d) / 4
    # The determinant of the Hessian is small along an edge, where a peak's position is unstable.
    determinant = xx * yy - xy * xy
    best = np.argsort(-determinant, kind="stable")[:_KEYPOINTS_PER_LEVEL]
    best = best[determinant[best] > 0.04 * (xx + yy)[best] ** 2]
    y, x = np.divmod(peaks[best], width)
    dx, dy = (left - right)[best] / 2, (above - below)[best] / 2
    xx, yy, xy, determinant = xx[best], yy[best], xy[best], determinant[best]
    x = x + (yy * dx - xy * dy) / determinant
    y = y + (xx * dy - xy * dx) / determinant
    return x.astype(np.float32), y.astype(np.float32)


def _describe_patches(patches: MatLike) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """Return each patch's descriptor, and whether it was mirrored to reach its canonical orientation."""
    # One small product per patch, because BLAS would start threads for a single large one.
    rings = patches.reshape(len(patches), len(_RADII), len(_ANGLES))
    coefficients = (_RADIAL_BASIS @ rings @ _ANGULAR_BASIS).view(np.complex64)
    orientations = np.angle(coefficients[:, :1, :1])
    coefficients *= np.exp(-1j * orientations * _HARMONICS)
    is_mirrored = coefficients[:, 0, 1].imag < 0
    coefficients.imag[is_mirrored] *= -1
    signs = coefficients.view(np.float32).reshape(len(patches), -1).take(_BIT_COLUMNS, axis=1) > 0
    return np.packbits(signs, axis=1, bitorder="little").view("<u8").ravel(), is_mirrored
