"""The dtype of the image table's `objects` column."""

import polars as pl

#: A relation from the containing object to the one at index `object` in the same image's list:
#: `{"name": "to the left of", "object": 2}` means that it is to the left of the third object.
RELATION_DTYPE = pl.Struct({"name": pl.String, "object": pl.Int32})
#: `box` is x, y, width and height in pixels, or null if the source has no boxes.
OBJECT_DTYPE = pl.Struct(
    {
        "name": pl.String,
        "attributes": pl.List(pl.String),
        "box": pl.List(pl.Float32),
        "crowd": pl.Boolean,
        "relations": pl.List(RELATION_DTYPE),
    }
)
OBJECTS_DTYPE = pl.List(OBJECT_DTYPE)

#: Derives the `classes` column: the sorted distinct names in `objects`.
CLASSES_FROM_OBJECTS = (
    pl.col("objects").list.eval(pl.element().struct.field("name")).list.unique().list.sort()
)
