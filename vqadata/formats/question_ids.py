"""Question and conversation ids that collide, within a source or across sources and splits."""

from collections.abc import Mapping, Sequence

import polars as pl

from vqadata.core import schema
from vqadata.formats.casting import cast_to_string
from vqadata.formats.complete import IS_DERIVED_ID

_ID_COLUMNS = ("question_id", "pair_id", *schema.ROW_REFERENCE_COLUMNS)


def keep_id_if_unique(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """Rename the id column `name` to `source_id` if it repeats, as it does where LLaVA uses image ids."""
    if name not in rows.columns:
        return rows
    rows = rows.with_columns(cast_to_string(rows[name]))
    return rows if rows[name].is_unique().all() else rows.rename({name: "source_id"})


def prefix_question_ids(
    frames: list[pl.DataFrame], labels: Sequence[str], source_counts: Mapping[str, int], version: int
) -> list[pl.DataFrame]:
    """Prefix ids with their split and, if `source_counts` has several sources for it, the frame's label.

    A collision of a source's own id prefixes its whole split. A derived id is prefixed alone, and not in
    its first split and source, so that a new row changes no other row's id.
    """
    ids = pl.concat([rows["question_id"] for rows in frames])
    if ids.n_unique() == len(ids):
        return frames
    split_order = schema.sort_split_names(source_counts)
    collisions = (
        pl.concat(rows.select("question_id", "split", frame=index) for index, rows in enumerate(frames))
        .filter(ids.is_duplicated())
        .with_columns(is_derived=IS_DERIVED_ID & (version > 1))
        .sort(
            pl.col("split").cast(pl.Enum(split_order)),
            pl.col("frame").replace_strict(range(len(labels)), labels),
        )
        .filter(~(pl.col("is_derived") & pl.col("question_id").is_first_distinct()))
    )
    frames = list(frames)
    for (index,), rows in collisions.partition_by("frame", as_dict=True).items():
        prefixes = {
            name: f"{name}:" if source_counts[name] == 1 else f"{labels[index]}:{name}:"
            for name in rows["split"].unique()
        }
        frames[index] = _add_prefixes(frames[index], rows, prefixes)
    return frames


def _add_prefixes(rows: pl.DataFrame, collisions: pl.DataFrame, prefixes: dict[str, str]) -> pl.DataFrame:
    prefix = pl.col("split").replace_strict(prefixes, default="", return_dtype=pl.String)
    is_whole_split = pl.col("split").is_in(collisions.filter(~pl.col("is_derived"))["split"].implode())
    derived_ids = collisions.filter("is_derived").select(prefix + pl.col("question_id")).to_series().implode()
    return rows.with_columns(
        *(
            pl.when(is_whole_split | prefixed.is_in(derived_ids)).then(prefixed).otherwise(name).alias(name)
            for name in _ID_COLUMNS
            if name in rows.columns
            for prefixed in [prefix + pl.col(name)]
        ),
        original_question_id=schema.SOURCE_ID,
    )


def prefix_conversation_ids(frames: list[pl.DataFrame], labels: Sequence[str]) -> list[pl.DataFrame]:
    """Prefix each `conversation_id` that several conversation sources use with the source's label."""
    indices = [
        index
        for index, rows in enumerate(frames)
        if {"conversation_id", "turn_template"} <= set(rows.columns)
    ]
    if len(indices) < 2:
        return frames
    conversation_id = pl.col("conversation_id").cast(pl.String)
    ids = pl.concat(frames[index].select(conversation_id.unique()) for index in indices).to_series()
    is_colliding = conversation_id.is_in(ids.filter(ids.is_duplicated()).implode())
    frames = list(frames)
    for index in indices:
        prefixed = pl.when(is_colliding).then(f"{labels[index]}:" + conversation_id)
        frames[index] = frames[index].with_columns(conversation_id=prefixed.otherwise(conversation_id))
    return frames
