"""A sample of the image pairs that duplicate detection linked, for a user to judge."""

import msgspec
import polars as pl

from vqadata.bias.audit_context import AuditContext
from vqadata.core.hashing import hash_text
from vqadata.images.units import get_duplicate_columns, list_row_images

_MAX_PAIRS = 12


class MatchedPair(msgspec.Struct, frozen=True):
    """Two images that show the same photo, with the first split that each is in."""

    image_ids: tuple[str, str]
    splits: tuple[str, str]
    #: Whether they are identical, resized or recompressed, and not otherwise edited.
    is_copy: bool


def sample_matched_pairs(context: AuditContext) -> tuple[int, list[MatchedPair]]:
    """Return the number of linked images that have rows, and one pair from each of a few clusters.

    Pairs in two splits come first, and then edited photos, whose links are the least certain.
    """
    data = context.data
    if not (columns := [name for name in get_duplicate_columns(data) if name in data.image_columns]):
        return 0, []
    links = data.images.select(
        "image_id", cluster=pl.coalesce(columns[::-1]), copy_of=pl.coalesce(columns[0], "image_id")
    )
    if not len(linked := links.drop_nulls("cluster").collect()):
        return 0, []
    rows = list_row_images(data)
    splits = rows.with_columns(split=context.row_to_split[rows["row"].to_numpy()]).group_by("image_id")
    images = linked.join(splits.agg(pl.min("split")), on="image_id").filter(pl.len().over("cluster") > 1)
    images = images.sort("split", "image_id")
    pairs = (
        images.unique("cluster", keep="first")
        .join(images, on="cluster")
        .filter(pl.col("image_id") != pl.col("image_id_right"))
        .with_columns(is_copy=pl.col("copy_of") == pl.col("copy_of_right"))
    )
    order = pl.lit(hash_text(pairs["image_id_right"]))
    pairs = pairs.sort(pl.col("split") == pl.col("split_right"), "is_copy", order)
    names = list(data.splits)
    return len(images), [
        MatchedPair(
            image_ids=(pair["image_id"], pair["image_id_right"]),
            splits=(names[pair["split"]], names[pair["split_right"]]),
            is_copy=pair["is_copy"],
        )
        for pair in pairs.unique("cluster", keep="first", maintain_order=True).head(_MAX_PAIRS).to_dicts()
    ]
