"""Integer ids, for tools that do not accept string ids."""

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.hashing import hash_text
from vqadata.core.public_ids import assign_integer_ids
from vqadata.formats.image_names import extract_coco_id


def compute_integer_question_ids(data: Dataset, *, per_split: bool, is_int32: bool = False) -> pl.Series:
    """Return each row's integer id.

    With `per_split`, ids need only be unique within a split. With `is_int32`, larger ids are replaced too.
    """
    sources = _list_present(data.columns, "original_question_id")
    dtype = pl.Int32() if is_int32 else pl.Int64()
    return _compute_integer_ids(data.questions, "question_id", sources, ["split"] if per_split else [], dtype)


def compute_integer_image_ids(data: Dataset) -> pl.LazyFrame:
    """Return `image_id, integer_image_id`. Loaders derive a COCO image's file name from its integer id."""
    coco_ids = map(extract_coco_id, _list_present(data.image_columns, "file_name", "image_id"))
    sources = [*coco_ids, *_list_present(data.image_columns, "original_image_id")]
    integer_ids = _compute_integer_ids(data.images, "image_id", sources, [], pl.Int64())
    return data.images.select("image_id").collect().with_columns(integer_image_id=integer_ids).lazy()


def _list_present(columns: list[str], *names: str) -> list[pl.Expr]:
    return [pl.col(name) for name in names if name in columns]


def _compute_integer_ids(
    table: pl.LazyFrame, column: str, sources: list[pl.Expr], scope: list[str], dtype: pl.DataType
) -> pl.Series:
    """Return the first of `sources` and `column` that is an integer, if it is unique within `scope`.

    Other ids are hashed, so that they get the same integer in every export unless their hashes collide.
    """

    def parse_integer(text: pl.Expr) -> pl.Expr:
        integer_id = text.cast(dtype, strict=False).cast(pl.Int64)
        return pl.when(integer_id.cast(pl.String) == text).then(integer_id)  # 007 is not 7

    table = table.with_columns(__id=pl.coalesce(map(parse_integer, [*sources, pl.col(column)])))
    integer_id = pl.when(pl.len().over("__id", *scope) == 1).then("__id") if sources else pl.col("__id")
    ids, integer_ids = table.select(column, integer_id=integer_id).collect()
    if not len(unassigned_rows := integer_ids.is_null().arg_true()):
        return integer_ids
    hashes = hash_text(ids.gather(unassigned_rows))
    return integer_ids.scatter(unassigned_rows, assign_integer_ids(hashes, integer_ids.drop_nulls()))
