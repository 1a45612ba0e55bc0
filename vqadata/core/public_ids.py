"""The ids and option order under which the questions of a hidden split are published.

An id is a keyed hash of the private id and of the options in their published order. `score` can therefore
tell from a submission alone which order its letters refer to. Published ids depend on every detail of this
module, so it must not change its results.
"""

from dataclasses import replace
from enum import IntEnum
from itertools import count

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset
from vqadata.core.hashing import hash_text, uniform
from vqadata.core.schema import ROW_REFERENCE_COLUMNS
from vqadata.core.secret_key import hash_with_key

#: Generated ids are from this value up to twice it: above VQA's own ids, and within int32.
MIN_GENERATED_ID = 2**30
_PER_OPTION_COLUMNS = ("choices", "relevance")
_ORDER_DTYPE = pl.List(pl.Int64)


class OptionOrder(IntEnum):
    UNCHANGED = 0
    SHUFFLED = 1
    #: For rows whose last option is, for example, "None of the above".
    SHUFFLED_EXCEPT_LAST = 2


def assign_integer_ids(hashes: NDArray[np.uint64], used_ids: pl.Series) -> pl.Series:
    """Return a distinct integer, not in `used_ids`, for each hash. In a collision, the lower hash wins."""
    ids, pending = np.zeros(len(hashes), np.int64), np.argsort(hashes, kind="stable")
    for attempt in count():
        if not len(pending):
            break
        draws = uniform(hashes[pending], attempt, "integer ids")
        candidates = pl.Series((draws * MIN_GENERATED_ID).astype(np.int64) + MIN_GENERATED_ID)
        is_free = candidates.is_first_distinct() & ~candidates.is_in(used_ids.implode())
        ids[pending] = candidates.to_numpy()
        pending = pending[~is_free.to_numpy()]
        used_ids = pl.concat([used_ids, candidates.filter(is_free)])
    return pl.Series(ids)


def list_public_ids(data: Dataset) -> pl.DataFrame:
    """Return `question_id, option_order, indices, public_id` for each row in each `OptionOrder`.

    `indices` has the original index of each published option. Dropped rows are included.
    """
    optional = pl.selectors.by_name("choices", "rotation_of", require_all=False)
    rows = data.select("question_id", optional)
    dropped = data.dropped.select("question_id").unique().join(rows, on="question_id", how="anti")
    variants = [pl.concat([rows, dropped], how="diagonal").with_columns(indices=pl.lit(None, _ORDER_DTYPE))]
    message = pl.col("question_id")
    if "choices" in rows.columns:
        rows = rows.filter(pl.col("choices").list.len() > 1)
        variants += [rows.with_columns(indices=_shuffle_options(rows, fixed)) for fixed in (0, 1)]
        options = _reorder_options("choices", pl.col("indices")).list.join("\x1f")
        message = pl.concat_str(message, options, separator="\x1e", ignore_nulls=True)
    table = pl.concat(
        variant.select("question_id", "indices", option_order=pl.lit(int(order)), message=message)
        for order, variant in zip(OptionOrder, variants, strict=False)
    )
    messages = table["message"].unique()
    used_ids = variants[0]["question_id"].cast(pl.Int64, strict=False).drop_nulls()
    ids = assign_integer_ids(hash_with_key(messages, "question"), used_ids).cast(pl.String)
    return table.join(pl.DataFrame({"message": messages, "public_id": ids}), on="message").drop("message")


def with_public_ids(data: Dataset, public_ids: pl.DataFrame) -> Dataset:
    """Apply `public_ids`, which is `list_public_ids(data)` with at most one row for each question."""
    old_ids, new_ids = public_ids["question_id"], public_ids["public_id"]
    columns = data.questions.collect_schema()
    edits = [
        pl.col(name).replace(old_ids, new_ids)
        for name in ("question_id", *ROW_REFERENCE_COLUMNS)
        if name in columns
    ]
    if "original_question_id" in columns:
        edits.append(pl.when(~pl.col("question_id").is_in(old_ids.implode())).then("original_question_id"))
    questions = data.questions
    if public_ids["indices"].count():
        orders = public_ids.lazy().select("question_id", __indices="indices")
        questions = questions.join(orders, on="question_id", how="left", maintain_order="left")
        indices = pl.col("__indices")
        edits += [
            _reorder_options(name, indices) for name in _PER_OPTION_COLUMNS if columns.get(name) == pl.List
        ]
        if "correct_choice" in columns:
            new_index = indices.list.eval(pl.element().arg_sort()).list.get(
                "correct_choice", null_on_oob=True
            )
            edits.append(pl.coalesce(new_index.cast(pl.Int32), "correct_choice").alias("correct_choice"))
    return replace(
        data,
        questions=questions.with_columns(edits).drop("__indices", strict=False),
        dropped=data.dropped.with_columns(pl.col("question_id").replace(old_ids, new_ids)),
    )


def _reorder_options(column: str, indices: pl.Expr) -> pl.Expr:
    reordered = pl.col(column).list.gather(indices.fill_null([]), null_on_oob=True)
    return pl.when(indices.is_not_null()).then(reordered).otherwise(column).alias(column)


def _shuffle_options(rows: pl.DataFrame, fixed_count: int) -> pl.Series:
    """Return each row's option indices in an order that is independent of the present one.

    The last `fixed_count` options stay last. The rotations of a question remain rotations of it.
    """
    rotation_of = pl.col("rotation_of") if "rotation_of" in rows.columns else pl.lit(None, pl.String)
    option_count = pl.col("choices").list.len().cast(pl.Int64)
    rows = rows.with_columns(original=pl.coalesce(rotation_of, "question_id"))
    rotation_key = rotation_of.is_not_null().cast(pl.String) + pl.col("question_id")
    options = (
        rows.select(
            "choices",
            index=pl.int_ranges(option_count),
            movable_count=option_count - fixed_count,
            rotation=rotation_key.rank("ordinal").over("original").cast(pl.Int64),
            salt=hash_with_key(rows["original"], "options"),
        )
        .with_row_index("row")
        .explode("choices", "index")
    )
    draws = uniform(hash_text(options["choices"]) ^ options["salt"].to_numpy(), 0, "options")
    is_movable = pl.col("index") < pl.col("movable_count")
    rank = pl.when(is_movable).then("draw").rank("ordinal").over("row").cast(pl.Int64)
    position = pl.coalesce((rank - pl.col("rotation")) % pl.col("movable_count"), "index")
    options = options.with_columns(draw=draws).with_columns(position=position).sort("row", "position")
    return options.group_by("row", maintain_order=True).agg("index")["index"]
