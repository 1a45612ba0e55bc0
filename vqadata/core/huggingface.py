"""Conversion of a dataset to a Hugging Face `DatasetDict`."""

from typing import Any

import datasets
import pyarrow as pa

from vqadata.core.image_file import ImageFile
from vqadata.core.view import DatasetView

_IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def to_dataset_dict(data: DatasetView) -> datasets.DatasetDict:
    encoded_images = {image.image_id: _encode_image(image) for image in data.pictures()}
    splits = {}
    for name in data.splits:
        table = data.to_arrow(name)
        image_columns = {}
        if encoded_images:
            images = list(map(encoded_images.get, table["image_id"].to_pylist()))
            image_columns["image"] = (pa.array(images, _IMAGE_TYPE), datasets.Image())
        if encoded_images and "image_ids" in data.columns:
            lists = [list(map(encoded_images.get, ids or [])) for ids in table["image_ids"].to_pylist()]
            image_columns["images"] = (
                pa.array(lists, pa.list_(_IMAGE_TYPE)),
                datasets.List(datasets.Image()),
            )
        table = table.drop_columns([column for column in image_columns if column in table.column_names])
        features = datasets.Features.from_arrow_schema(table.schema)
        for column, (values, feature) in image_columns.items():
            table = table.append_column(column, values)
            features[column] = feature
        splits[name] = datasets.Dataset(table, info=datasets.DatasetInfo(features=features))
    return datasets.DatasetDict(splits)


def _encode_image(image: ImageFile) -> dict[str, Any]:
    """Reference the image by path if it has one, so that it is read only when its row is accessed."""
    path = image.get_file_path()
    return {"bytes": None if path else image.read(), "path": path}
