"""The features by which a photo is matched and verified, so that its file is read only once."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import cv2
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.images.decode import decode_still_grey
from vqadata.images.executor import Executor, map_pictures
from vqadata.images.near_duplicates.keypoints import detect_keypoints
from vqadata.images.near_duplicates.photo_region import classify_image, crop_to_photo

#: Increment the number whenever the features change.
FEATURE_CACHE = "photo-features-3"
FEATURE_SCHEMA = pl.Schema({"keypoints": pl.Binary, "thumbnail": pl.Binary, "is_plain": pl.Boolean})

_MIN_DECODED_SIZE = 320
# A photo is resized to the area of a square with this side, for keypoints and then for the thumbnail.
_KEYPOINT_SIZE, _THUMBNAIL_SIZE = 160, 96
_MIN_SIDE, _MAX_ASPECT_RATIO = 24, 16


class PhotoFeatures(NamedTuple):
    #: An array of `KEYPOINT_DTYPE`, in the thumbnail's coordinates.
    keypoints: bytes
    #: A greyscale JPEG.
    thumbnail: bytes
    is_plain: bool


@contextmanager
def disable_opencv_threads() -> Iterator[None]:
    """Images are processed in parallel already, and on ones this small OpenCV's threads only spin."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(thread_count)


@disable_opencv_threads()
def get_features(
    data: Dataset, image_ids: Iterable[str] | None = None, executor: Executor = "local"
) -> pl.DataFrame:
    """Return `image_id, sha256, problem` and `FEATURE_SCHEMA` for each available image, with caching."""
    features = map_pictures(
        compute_features, data, image_ids=image_ids, cache=FEATURE_CACHE, executor=executor, batch_size=64,
        description="Describing photos",
    )  # fmt: skip
    return pl.concat([features, FEATURE_SCHEMA.to_frame()], how="diagonal")


def compute_features(contents: Sequence[bytes]) -> pl.DataFrame:
    """Return a `FEATURE_SCHEMA` row per image, which is null for a graphic or a multi-frame file."""
    rows = [_describe_photo(content) or (None, None, None) for content in contents]
    return pl.DataFrame(rows, FEATURE_SCHEMA, orient="row")


def _describe_photo(content: bytes) -> PhotoFeatures | None:
    if (grey := decode_still_grey(content, _MIN_DECODED_SIZE)) is None:
        return None
    photo = crop_to_photo(grey)
    if min(photo.shape) < max(_MIN_SIDE, max(photo.shape) / _MAX_ASPECT_RATIO):
        return None
    if (kind := classify_image(photo)) == "graphic":
        return None
    scale, thumbnail_scale = _KEYPOINT_SIZE / photo.size**0.5, _THUMBNAIL_SIZE / _KEYPOINT_SIZE
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    resized = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=interpolation)
    thumbnail = cv2.resize(
        resized, None, fx=thumbnail_scale, fy=thumbnail_scale, interpolation=cv2.INTER_AREA
    )
    _, jpeg = cv2.imencode(".jpg", thumbnail, [cv2.IMWRITE_JPEG_QUALITY, 85])
    keypoints = detect_keypoints(resized, thumbnail_scale)
    return PhotoFeatures(keypoints.tobytes(), jpeg.tobytes(), is_plain=kind == "plain photo")
