"""The check that loading several sources together puts no image or group in two splits."""

from collections.abc import Sequence

import polars as pl

from vqadata.core.combined_leakage import describe_new_leakage
from vqadata.core.dataset import Dataset
from vqadata.core.schema import SOURCE_ID
from vqadata.images.units import skip_duplicate_detection, units


def describe_source_leakage(combined: Dataset, datasets: Sequence[Dataset]) -> str | None:
    """Return a message if the sources of `combined`, among them `datasets`, leak into each other's splits.

    Image files are compared only if one of `datasets` is split, because that is slow on a first import.
    """
    if len(combined.splits) < 2 or not (datasets or "source" in combined.columns):
        return None
    # A row of `datasets` is identified by its content, since its id may have a new prefix.
    row_key = pl.struct(SOURCE_ID.alias("id"), "split", "question").hash()
    name = pl.coalesce(pl.selectors.by_name("source", require_all=False).cast(pl.String), pl.lit(""))
    memberships = (
        pl.when(row_key.is_in(data.select(row_key).to_series().implode())).then(pl.lit(f"dataset {index}"))
        for index, data in enumerate(datasets)
    )
    row_to_source = combined.select("split", source=pl.coalesce(*memberships, name))["source"]
    if row_to_source.n_unique() < 2:
        return None
    has_split_dataset = any(len(data.splits) > 1 for data in datasets)
    groups = units(combined if has_split_dataset else skip_duplicate_detection(combined), by_pair=False)
    return describe_new_leakage(combined, row_to_source, [pl.Series(groups.row_to_group)])
