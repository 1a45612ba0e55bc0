"""Convert a dataset to a round's subjects, and a round's results to new rows."""

from dataclasses import replace
from itertools import count

import polars as pl
from xxhash import xxh3_64_intdigest

from vqadata.annotate.provenance import NEW_MODEL_STAGES
from vqadata.core.dataset import Dataset
from vqadata.core.schema import IS_LABELLED, REQUIRED_COLUMNS, TEXT
from vqadata.formats.complete import completed
from vqadata.images.units import list_row_images
from vqadata.steps._image_splits import resolve_image_splits

#: Selects the column that a workflow passes from its results to its output rows, if a model took part.
MODEL_STAGES_SELECTOR = pl.selectors.by_name(NEW_MODEL_STAGES, require_all=False)
# Ids have 15 digits: more than any published VQA id, but exact as a number in JSON and in spreadsheets.
_MIN_QUESTION_ID = 10**14


def list_question_subjects(data: Dataset) -> pl.DataFrame:
    """Return one subject per row, with a `reason` if it has no question, no answer or several images."""
    reason = (
        pl.when(pl.col("question").is_null())
        .then(pl.lit("no question"))
        .when(~IS_LABELLED)
        .then(pl.lit("no answer"))
    )
    if "image_ids" in data.columns:
        reason = reason.when(pl.col("image_ids").list.len() > 1).then(pl.lit("several pictures"))
    return data.select(
        pl.col("question_id").alias("id"), "image_id", "split", "question", "answer", reason=reason
    )


def list_image_subjects(data: Dataset) -> pl.DataFrame:
    """Return one subject per image. An image in several splits gets train, or else the first by name."""
    image_splits = list_image_splits(data).sort(pl.col("split") != "train", "split")
    images = image_splits.unique("image_id", keep="first").sort("image_id")
    return images.select("image_id", "split", id="image_id", reason=pl.lit(None, TEXT))


def exclude_subjects(subjects: pl.DataFrame, mask: pl.Expr | pl.Series, reason: str) -> pl.DataFrame:
    """Set `reason` on the `subjects` where `mask` is true, keeping any reason that they already have."""
    return subjects.with_columns(reason=pl.coalesce("reason", pl.when(mask).then(pl.lit(reason))))


def list_image_splits(data: Dataset) -> pl.DataFrame:
    """Return `image_id`, `split` and the group columns, with one row per image and split.

    An image takes the splits of its questions. One with no questions takes the split of its duplicates,
    or else the split in the image table.
    """
    groups = [name for name in data.metadata.groups if name not in ("image_id", "split")]
    links = list_row_images(data)
    referenced = data.select("split", *groups)[links["row"]].with_columns(links["image_id"])
    images = data.images.select(pl.selectors.by_name("image_id", *groups, require_all=False))
    unreferenced = images.collect().join(referenced, on="image_id", how="anti")
    if len(unreferenced):
        unreferenced = unreferenced.join(resolve_image_splits(data), on="image_id")
    return (
        pl.concat([referenced, unreferenced], how="diagonal_relaxed")
        .sort("image_id", "split", *groups, nulls_last=True)
        .unique(["image_id", "split"], keep="first", maintain_order=True)
    )


def generate_question_ids(data: Dataset, contents: pl.DataFrame) -> pl.Series:
    """Hash each row of `contents` to a unique id that no current or dropped row of `data` uses."""
    id_columns = data.select(pl.selectors.by_name("question_id", "original_question_id", require_all=False))
    used_ids = {*data.dropped["question_id"], *(id for column in id_columns for id in column.to_list())}
    keys = contents.select(pl.concat_str(pl.all(), separator="\x1f")).to_series().to_list()
    ids = [""] * len(keys)
    for row_index in sorted(range(len(keys)), key=keys.__getitem__):
        for seed in count():
            digest = xxh3_64_intdigest(keys[row_index].encode(), seed)
            ids[row_index] = str(_MIN_QUESTION_ID + digest % (9 * _MIN_QUESTION_ID))
            if ids[row_index] not in used_ids:
                break
        used_ids.add(ids[row_index])
    return pl.Series("question_id", ids, TEXT)


def drop_unfinished_questions(data: Dataset, subjects: pl.DataFrame) -> Dataset:
    """Drop each question whose subject has a `reason`, and record that reason."""
    ids = data.select(id=pl.col("question_id"))
    return data.drop(ids.join(subjects, on="id", how="left", maintain_order="left")["reason"])


def build_question_dataset(
    data: Dataset, subjects: pl.DataFrame, questions: pl.DataFrame, metric: str
) -> Dataset:
    """Return the images of `data` with `questions` as the only rows, dropping those with a `reason`."""
    rows = (
        questions.rename({"subject": "image_id"})
        .join(subjects.select("image_id", "split"), on="image_id", maintain_order="left")
        .join(list_image_splits(data), on=["image_id", "split"], maintain_order="left")
    )
    ids = generate_question_ids(data, rows.select("image_id", "question"))
    rows = completed(rows.with_columns(ids), "the annotations")
    rows = rows.select(*REQUIRED_COLUMNS, pl.exclude(*REQUIRED_COLUMNS))
    images_only = data.drop(pl.repeat("only its picture was used", len(data), dtype=TEXT, eager=True))
    output = replace(images_only, questions=rows.drop("reason").lazy())
    return output.with_metadata(metric=metric, slices=(), carried=()).drop(rows["reason"])
