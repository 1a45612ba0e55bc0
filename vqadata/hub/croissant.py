"""Croissant 1.0 metadata for a Hub export."""

from typing import Any
from urllib.parse import quote

import polars as pl

_TERMS = (
    "citeAs column extract field fileProperty fileObject fileSet format includes isLiveDataset jsonPath key "
    "md5 parentField path recordSet references regex repeated replace samplingRate separator source subField "
    "transform equivalentProperty"
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    **{term: f"cr:{term}" for term in _TERMS.split()},
}


def build_croissant(properties: dict[str, Any], columns: pl.Schema, has_images: bool) -> dict[str, Any]:
    """Return the JSON-LD for `columns`, with the schema.org `properties`. Struct columns are omitted."""
    fields = [_build_field("image", "sc:ImageObject", transform={"jsonPath": "bytes"})] if has_images else []
    for name, dtype in columns.items():
        is_repeated = isinstance(dtype, pl.List | pl.Array)
        if data_type := _to_croissant_type(dtype.inner if isinstance(dtype, pl.List | pl.Array) else dtype):
            fields.append(_build_field(name, data_type) | ({"repeated": True} if is_repeated else {}))
    file_set = {
        "@id": "shards",
        "name": "shards",
        "encodingFormat": "application/x-parquet",
        "includes": "data/*.parquet",
    }
    return {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        **{name: value for name, value in properties.items() if value},
        "distribution": [{"@type": "cr:FileSet", **file_set}],
        "recordSet": [{"@type": "cr:RecordSet", "@id": "questions", "name": "questions", "field": fields}],
    }


def _build_field(column: str, data_type: str, **source: Any) -> dict[str, Any]:
    return {
        "@type": "cr:Field",
        "@id": f"questions/{quote(column, safe='')}",
        "name": quote(column, safe=""),
        "dataType": data_type,
        "source": {"fileSet": {"@id": "shards"}, "extract": {"column": column}, **source},
    }


def _to_croissant_type(dtype: Any) -> str | None:
    if dtype.is_numeric():
        return "sc:Integer" if dtype.is_integer() else "sc:Float"
    if dtype == pl.Boolean:
        return "sc:Boolean"
    return "sc:Text" if dtype in (pl.String, pl.Categorical, pl.Enum) else None
