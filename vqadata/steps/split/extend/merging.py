"""The concatenation of a base dataset and new rows, in which the base keeps all its ids."""

from dataclasses import replace

import polars as pl

from vqadata.core.combine import merge_metadata
from vqadata.core.dataset import Dataset
from vqadata.core.schema import DUPLICATE_COLUMNS
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.assemble import merge_roots
from vqadata.formats.base import ReaderOutput
from vqadata.formats.column_aliases import find_header
from vqadata.formats.image_ids import prefix_ids_by_collection, prefix_ids_by_content
from vqadata.formats.image_table import build_image_table, merge_image_tables
from vqadata.formats.parsers.json_tables import concat_frames
from vqadata.images.units import ensure_duplicates_marked, list_row_images_with_sources
from vqadata.steps._columns import with_original_split
from vqadata.steps.split._identity_checks import validate_image_identity
from vqadata.text.question_types import infer_question_types, match_question_types

_ID_REMEDY = "Give the new rows ids of their own, or change the base's rows with `vqadata clean corrections`."


def find_known_rows(base: Dataset, new: Dataset) -> pl.Series:
    """Return a drop reason for each row of `new` that `base` has or has dropped, and null for the others.

    Raises `InputError` for a `question_id` that `base` has with other content.
    """
    columns = ("question_id", "image_id", "question", "answer")
    base_rows = base.select(*columns, in_base=pl.lit(True))
    rows = new.select(*columns).join(base_rows, on="question_id", how="left", maintain_order="left")
    for name in columns[1:]:
        differs = pl.col(name).ne_missing(pl.col(f"{name}_right"))
        if len(conflicts := rows.filter("in_base", differs).sort("question_id")):
            new_value, old_value = (format_examples(conflicts[each][:1]) for each in (name, f"{name}_right"))
            raise InputError(
                f"question_id {conflicts['question_id'][0]!r} has the {name} {new_value} in the new rows, "
                f"but {old_value} in the base ({format_count(len(conflicts), 'such row')}). {_ID_REMEDY}"
            )
    keys = ["question_id", "image_id"]
    dropped = base.dropped.select(*keys, was_dropped=True).unique()
    rows = rows.join(dropped, on=keys, how="left", nulls_equal=True, maintain_order="left")
    reason = pl.when("in_base").then(pl.lit("already in the base"))
    return rows.select(reason.when("was_dropped").then(pl.lit("was dropped from the base"))).to_series()


def append_rows(base: Dataset, new: Dataset, label: str) -> Dataset:
    """Return the rows of `base` and then those of `new`, with the history of `new`.

    An `image_id` that `base` uses for another image gets the prefix `label` in the new rows.
    """
    new = _align_question_types(base, _align_group_columns(base, new))
    if "original_split" in base.columns:
        new = with_original_split(new)
    roots: dict[str, str] = {}
    outputs = [
        build_image_table(
            merge_roots(ReaderOutput(name, data.to_polars(), data.images, origin=data), roots), roots
        )
        for name, data in (("base", base), (label, new))
    ]
    # An id without a collection is taken to be the other dataset's id, as in a table of new COCO questions.
    if _has_collections(base) and _has_collections(new):
        outputs[1] = prefix_ids_by_collection(outputs)[1]
    outputs[1] = prefix_ids_by_content(outputs, ["~base", label], roots)[1]
    frames = [output.questions for output in outputs if output.questions is not None]
    metadata = merge_metadata(base.metadata, new.with_metadata(roots={}).metadata)
    return Dataset(
        concat_frames(frames, "the base and the new rows").lazy(),
        merge_image_tables(outputs),
        pl.concat([new.dropped, base.dropped]),
        new.metadata,
        new.dropped_content + base.dropped_content,
    ).with_metadata(**metadata | {"roots": roots, "metric": base.metadata.metric})


def mark_duplicates(data: Dataset, base: Dataset) -> Dataset:
    """Detect duplicate images again. The links of `base` remain for the images that are not available."""
    data = replace(data, images=data.images.drop(DUPLICATE_COLUMNS, strict=False))
    validate_image_identity(data)
    data = ensure_duplicates_marked(data)
    if not (names := [name for name in DUPLICATE_COLUMNS if name in base.image_columns]):
        return data
    known_links = base.images.select("image_id", pl.col(names).name.prefix("__"))
    images = data.images.join(known_links, on="image_id", how="left", maintain_order="left").with_columns(
        pl.coalesce(pl.selectors.by_name(name, f"__{name}", require_all=False)).alias(name) for name in names
    )
    return replace(data, images=images.drop(f"__{name}" for name in names))


def drop_new_rows(data: Dataset, base: Dataset, reasons: pl.Series) -> Dataset:
    """Drop the rows with a reason, and the new images that only they use, which could link two splits."""
    remaining = data.drop(reasons)
    used_ids = pl.concat(
        [list_row_images_with_sources(remaining).lazy().drop("row"), base.images.select("image_id")]
    )
    candidates = list_row_images_with_sources(data.where(reasons.is_not_null())).lazy()
    unused = candidates.join(used_ids, on="image_id", how="anti").collect()["image_id"]
    if not len(unused):
        return remaining
    images = remaining.images.filter(~pl.col("image_id").is_in(unused.implode()))
    return mark_duplicates(replace(remaining, images=images), base)


def _has_collections(data: Dataset) -> bool:
    if "collection" not in data.image_columns:
        return False
    return bool(data.images.select(pl.col("collection").is_not_null().all()).collect().item())


def _align_group_columns(base: Dataset, new: Dataset) -> Dataset:
    """Give the group columns of `new` the names that they have in `base`."""
    renames = {}
    for name in base.metadata.groups if len(new) else ():
        if (header := find_header(name, new.columns)) is None:
            raise InputError(
                f"The base keeps rows with the same {name!r} in one split, but the new rows have no such "
                f"column. Add it, with empty cells where it is unknown."
            )
        renames[header] = name
    fields = {
        field: tuple(renames.get(name, name) for name in getattr(new.metadata, field))
        for field in ("groups", "slices", "carried")
    }
    return replace(new, questions=new.questions.rename(renames)).with_metadata(**fields)


def _align_question_types(base: Dataset, new: Dataset) -> Dataset:
    """Replace question types that were learned from the new rows alone with the types of `base`."""
    if not len(new):
        return new
    questions, types = new.select("question", "question_type")
    if not types.equals(infer_question_types(questions)):
        return new
    return new.with_columns(
        match_question_types(questions, base.select("question_type").to_series()).fill_null(types)
    )
