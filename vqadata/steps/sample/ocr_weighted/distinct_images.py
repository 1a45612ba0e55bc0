"""Rejection sampling of images that are decodable and are not duplicates."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_count
from vqadata.images.duplicates.detection import find_duplicates_within
from vqadata.images.duplicates.fingerprint import get_fingerprints
from vqadata.images.executor import Executor
from vqadata.images.units import SplitGroups, cluster_images, units


def draw_distinct_images(
    data: Dataset,
    pool_ids: pl.Series,
    streams: dict[str, tuple[Iterator[tuple[int, int]], int]],
    executor: Executor,
) -> tuple[pl.DataFrame, Dataset, SplitGroups, int]:
    """Return the draws, `data` with only the drawn images, their split groups, and the rejection count.

    `streams` maps "train" and "test" to an iterator of `(index in pool_ids, class)` and a target count.
    Only drawn images are decoded.
    """
    schema = pl.Schema({"image_index": pl.Int64, "class": pl.Int64, "origin": pl.String})
    drawn, rejected_count = schema.to_frame(), 0
    while True:
        for origin, (stream, count) in streams.items():
            drawn_count = int((drawn["origin"] == origin).sum())
            if (
                len(new_draws := [(*draw, origin) for draw in islice(stream, count - drawn_count)])
                < count - drawn_count
            ):
                raise InputError(
                    f"Cannot draw {format_count(count, 'image')} from the source's {origin}: it has "
                    f"only {drawn_count + len(new_draws):,} distinct and usable. Lower --size"
                    + (" or --test." if origin == "test" else ".")
                )
            drawn = pl.concat([drawn, pl.DataFrame(new_draws, schema, orient="row")], how="diagonal")
        # Test sorts first, so that it keeps an image that both origins drew.
        drawn = drawn.sort("origin", maintain_order=True)
        drawn = drawn.with_columns(image_id=pool_ids.gather(drawn["image_index"]))
        sample = replace(
            data, images=data.images.filter(pl.col("image_id").is_in(drawn["image_id"].implode()))
        )
        fingerprints = get_fingerprints(sample, executor=executor)
        if len(fingerprints) or "copy_of" not in sample.image_columns:
            sample = sample.with_image_columns(find_duplicates_within(sample, fingerprints, executor))
        split_groups = _group_images(sample, drawn["image_id"])
        cluster = drawn["image_id"].replace_strict(*cluster_images(sample))
        corrupt_ids = fingerprints.filter(pl.col("problem").is_not_null())["image_id"]
        accepted = drawn.with_columns(cluster=cluster, group=split_groups.row_to_group).filter(
            pl.col("cluster").is_first_distinct(),
            pl.col("origin") == pl.col("origin").first().over("group"),
            ~pl.col("image_id").is_in(corrupt_ids.implode()),
        )
        if len(accepted) == len(drawn):
            return drawn, sample, split_groups, rejected_count
        drawn, rejected_count = accepted.select(*schema), rejected_count + len(drawn) - len(accepted)


def _group_images(data: Dataset, image_ids: pl.Series) -> SplitGroups:
    """Return the split groups of `image_ids`, as linked by aliases, duplicates and their questions."""
    placeholder_rows = pl.LazyFrame(
        {"question_id": "\0" + image_ids, "image_id": image_ids, "split": "train"}
    )
    questions = data.questions.filter(pl.col("image_id").is_in(image_ids.implode()))
    combined = replace(data, questions=pl.concat([placeholder_rows, questions], how="diagonal_relaxed"))
    return units(combined).select_rows(np.arange(len(combined)) < len(image_ids))
