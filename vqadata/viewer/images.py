"""The dataset's images as JPEG, by `image_id`. No request names a path."""

import io
from dataclasses import replace
from functools import cached_property

import polars as pl

from vqadata.core.dataset import Dataset


class ImageRenderer:
    def __init__(self, data: Dataset) -> None:
        self._data = data
        self.has_images = bool(data.metadata.roots) or "bytes" in data.image_columns

    @cached_property
    def _image_ids(self) -> pl.Series:
        return self._data.images.select("image_id").collect().to_series()

    def render_jpeg(self, image_id: str, max_side: int) -> bytes | None:
        """Return the image within `max_side` pixels, or None if it is unknown or unavailable.

        It is always decoded, so formats such as 16-bit TIFF display, and no other content is served.
        """
        from vqadata.images.decode import decoded

        if (index := self._image_ids.index_of(image_id)) is None:
            return None
        if not (files := list(replace(self._data, images=self._data.images.slice(index, 1)).pictures())):
            return None
        image = decoded(files[0].read(), max_side)
        image.thumbnail((max_side, max_side))
        image.save(content := io.BytesIO(), "JPEG", quality=90, subsampling=0)
        return content.getvalue()
