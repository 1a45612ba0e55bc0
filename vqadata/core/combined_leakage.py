"""Leakage that none of several sources has alone, and that combining them creates."""

from collections.abc import Iterable

import polars as pl

from vqadata.core.schema import ROW_REFERENCE_COLUMNS, UNLABELLED_SUFFIX, get_group_key
from vqadata.core.view import DatasetView
from vqadata.errors import format_count, format_examples


def describe_new_leakage(
    data: DatasetView, row_to_source: pl.Series, links: Iterable[pl.Expr | pl.Series]
) -> str | None:
    """Return a message if a value of one of `links` is in more splits than it is in any one source."""
    split = pl.col("split").str.strip_suffix(UNLABELLED_SUFFIX)
    leaks = []
    for link in links:
        rows = data.select("question_id", split, link=pl.lit(link) if isinstance(link, pl.Series) else link)
        rows = rows.with_columns(source=row_to_source)
        rows = (rows.explode("link") if rows["link"].dtype == pl.List else rows).drop_nulls("link")
        rows = rows.filter(split.min().over("link") != split.max().over("link"))
        rows = rows.with_columns(source_split_count=split.n_unique().over("link", "source"))
        is_new = split.n_unique().over("link") > pl.max("source_split_count").over("link")
        leaks.append(rows.filter(is_new).select("question_id", "split"))
    if not len(affected := pl.concat(leaks).unique().sort("question_id")):
        return None
    return (
        f"Combining these sources creates leakage: {format_count(len(affected), 'row')}, such as "
        f"{format_examples(affected['question_id'], 3)}, share an image, a question or a group across "
        f"the splits {format_examples(affected['split'].unique().sort())}. To add rows to a split dataset, "
        "use `vqadata split extend NEW --base DIR`."
    )


def list_id_links(data: DatasetView) -> list[pl.Expr]:
    """Return the links that need no image to be read: image ids, original questions and group values."""
    links = [pl.col(name) for name in ("image_id", "image_ids") if name in data.columns]
    if references := [name for name in ROW_REFERENCE_COLUMNS if name in data.columns]:
        links.append(pl.concat_list("question_id", *references))
    return links + [get_group_key(name) for name in data.metadata.groups if name in data.columns]
