"""VQA's and VQA-CP's native files: questions, annotations and complementary pairs."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import IS_LABELLED, MIN_VQA_REFERENCES, ROW_REFERENCE_COLUMNS, SOURCE_ID
from vqadata.core.version import __version__
from vqadata.errors import InputError, format_count, format_examples
from vqadata.exporters.base import ExportContext
from vqadata.exporters.batches import write_json_list
from vqadata.exporters.integer_ids import compute_integer_image_ids, compute_integer_question_ids
from vqadata.exporters.tables import get_single_collection
from vqadata.formats.base import infer_split_from_name
from vqadata.progress import logger

_DATA_TYPES = {"coco": "mscoco", "abstract_scenes": "abstract_v002", None: "own"}
_COCO_DIRECTORIES = {
    "train": "train2014",
    "validation": "val2014",
    "test": "test2015",
    "test_dev": "test2015",
}
_OPTIONAL_QUESTION_FIELDS = ("multiple_choices", "source_id", "file_name")


def write_vqa(data: Dataset, directory: Path, context: ExportContext) -> None:
    """Write, for each split, the files that the official evaluator reads."""
    rows = _build_native_rows(data, is_int32=False)
    link_fields = [name for name in context.link_columns if name != "pair_id"]  # pairs have their own file
    collection = get_single_collection(data)
    data_type = re.sub(r"\W", "_", _DATA_TYPES.get(collection) or str(collection))
    task = "Multiple-Choice" if "choices" in data.columns else "Open-Ended"
    for split in data.splits:
        header: dict[str, Any] = {
            "info": {"description": f"The {split} split, written by vqadata {__version__}."},
            "task_type": task,
            "data_type": data_type,
            "data_subtype": split,
            "license": {"name": "That of the source data", "url": ""},
        }
        split_rows, name = rows.filter(pl.col("split") == split), f"{data_type}_{split}"
        questions = _select_question_fields(split_rows, *link_fields, *_list_split_fields(split))
        path = directory / f"v2_{task.replace('-', '')}_{name}_questions.json"
        write_json_list(path, questions, header=header, key="questions")
        if _has_labels(data, split):
            path = directory / f"v2_{name}_annotations.json"
            write_json_list(
                path, split_rows.filter(IS_LABELLED), _build_annotations, header=header, key="annotations"
            )
        if pairs := _list_pairs(split_rows):
            (directory / f"v2_{name}_complementary_pairs.json").write_bytes(msgspec.json.encode(pairs))


def write_vqa_cp(data: Dataset, directory: Path, context: ExportContext) -> None:
    """Write two JSON lists for each split. `coco_split` is the COCO directory of a row's image."""
    rows = _build_native_rows(data, is_int32=True)  # MMF casts question ids to int32
    rows = rows.with_columns(coco_split=_infer_coco_split(data))
    for split in data.splits:
        split_rows = rows.filter(pl.col("split") == split)
        write_json_list(
            directory / f"vqacp_v2_{split}_questions.json",
            _select_question_fields(split_rows, "coco_split", *context.link_columns),
        )
        if _has_labels(data, split):
            build_annotations = partial(_build_annotations, extra_fields=("coco_split",))
            write_json_list(
                directory / f"vqacp_v2_{split}_annotations.json",
                split_rows.filter(IS_LABELLED),
                build_annotations,
            )


def _build_native_rows(data: Dataset, is_int32: bool) -> pl.LazyFrame:
    """Return the rows with integer ids. `source_id` and `file_name` preserve the ids that were replaced."""
    _validate_rows(data)
    if row_count := data.select(
        (IS_LABELLED & (pl.col("answers").list.len() < MIN_VQA_REFERENCES)).sum()
    ).item():
        logger.warning(
            f"Found {format_count(row_count, 'question')} with under {MIN_VQA_REFERENCES} references. VQA's "
            "evaluator cannot give these a full score, and gives 0 if there is one reference. "
            "`vqadata score` uses exact match for them."
        )
    integer_ids = compute_integer_question_ids(data, per_split=True, is_int32=is_int32).alias("integer_id")
    names = pl.selectors.by_name("file_name", require_all=False)
    name = pl.coalesce(names, "image_id")
    # A reader can derive the file name from the id only for COCO and the abstract scenes.
    needs_file_name = (name != pl.col("image_id")) & (
        get_single_collection(data) not in ("coco", "abstract_scenes")
    )
    images = data.images.select("image_id", image_name=name, needs_file_name=needs_file_name)
    image_ids = compute_integer_image_ids(data)
    images = images.join(image_ids, on="image_id")
    rows = data.with_columns(integer_ids).join(images, on="image_id").questions
    for column in set(ROW_REFERENCE_COLUMNS).intersection(data.columns):
        rows = _convert_references(rows, column, data.select("question_id").with_columns(integer_ids).lazy())
    if "made_from" in data.columns:
        rows = _convert_references(rows, "made_from", image_ids)
    return rows.drop("multiple_choices", strict=False).with_columns(
        pl.selectors.by_name("choices", require_all=False).name.map(lambda _: "multiple_choices"),
        question_id="integer_id",
        image_id="integer_image_id",
        source_id=pl.when(pl.col("integer_id").cast(str) != SOURCE_ID).then(SOURCE_ID),
        file_name=pl.when(
            pl.col("needs_file_name") | (pl.col("integer_image_id").cast(str) != pl.col("image_id"))
        ).then("image_name"),
    )


def _convert_references(rows: pl.LazyFrame, column: str, integer_ids: pl.LazyFrame) -> pl.LazyFrame:
    """Replace the ids in `column`. `integer_ids` has two columns: an id, and its integer."""
    targets = integer_ids.select(pl.nth(0).alias(column), __target=pl.nth(1))
    rows = rows.join(targets, on=column, how="left", maintain_order="left")
    integer_id = pl.coalesce("__target", pl.col(column).cast(int, strict=False))
    return rows.with_columns(integer_id.alias(column)).drop("__target")


def _validate_rows(data: Dataset) -> None:
    unsupported = {"no question": pl.col("question").is_null()}
    if "image_ids" in data.columns:
        unsupported["multiple images"] = pl.col("image_ids").list.len() > 1
    for description, condition in unsupported.items():
        if len(ids := data.questions.filter(condition).select("question_id").collect().to_series()):
            raise InputError(
                f"VQA's files cannot store {format_count(len(ids), 'row')} with {description}, such as "
                f"{format_examples(ids, 3)}. Export to jsonl, llava or hub instead."
            )


def _has_labels(data: Dataset, split: str) -> bool:
    return bool(data.select((IS_LABELLED & data.in_split(split)).any()).item())


def _list_split_fields(split: str) -> tuple[str, ...]:
    """Return `("split",)` if a reader would infer another split from the file name, as for `test_ood`."""
    return () if infer_split_from_name(split) == split else ("split",)


def _select_question_fields(rows: pl.LazyFrame, *extra_fields: str) -> pl.LazyFrame:
    optional = pl.selectors.by_name(*_OPTIONAL_QUESTION_FIELDS, *extra_fields, require_all=False)
    return rows.select("question_id", "image_id", "question", optional)


def _build_annotations(rows: pl.DataFrame, extra_fields: tuple[str, ...] = ()) -> pl.DataFrame:
    return rows.select(
        "question_id",
        "image_id",
        "question_type",
        "answer_type",
        *extra_fields,
        multiple_choice_answer="answer",
        answers=_build_answer_objects(rows),
    )


def _build_answer_objects(rows: pl.DataFrame) -> pl.Series:
    """Return each row's answer objects. The evaluator's leave-one-out needs their unique `answer_id`s."""
    import pyarrow as pa

    lengths = rows["answers"].list.len().to_numpy().astype(np.int64)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    fields = {"answer": rows["answers"].explode()}
    if "answer_confidence" in rows.columns and rows["answer_confidence"].null_count() < len(rows):
        confidence, count = pl.col("answer_confidence"), pl.col("answers").list.len()
        padded = (
            pl.when(confidence.list.len() == count)
            .then(confidence)
            .otherwise(pl.lit(None, pl.String).repeat_by(count))
        )
        fields["answer_confidence"] = rows.select(padded).to_series().explode()
    fields["answer_id"] = pl.Series(np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths) + 1)
    objects = pl.DataFrame(fields).to_struct().rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    return pl.Series(pa.LargeListArray.from_arrays(pl.Series(offsets).to_arrow(), objects))


def _list_pairs(rows: pl.LazyFrame) -> list[list[int]]:
    """Return the complementary pairs that have both questions in `rows`."""
    columns = rows.collect_schema()
    if "pair_id" not in columns:
        return []
    pair_ids = pl.concat_list(name for name in ("pair_id", "pair_ids") if name in columns)
    members = rows.select("question_id", pair=pair_ids).explode("pair").drop_nulls().unique()
    pairs = members.group_by("pair").agg(pl.col("question_id").sort()).select("question_id")
    return sorted(pairs.filter(pl.col("question_id").list.len() == 2).collect().to_series().to_list())


def _infer_coco_split(data: Dataset) -> pl.Expr:
    """Select the source's `coco_split`, or else infer it from the image name or the original VQA split."""
    candidates = [pl.col("coco_split").cast(str)] if "coco_split" in data.columns else []
    candidates.append(pl.col("image_name").str.extract(r"COCO_((?:train|val|test)20\d\d)_"))
    if data.metadata.formats == ("vqa",) and get_single_collection(data) == "coco":
        split = pl.coalesce(pl.selectors.by_name("original_split", require_all=False), "split")
        candidates.append(split.replace_strict(_COCO_DIRECTORIES, default=None))
        if not any(
            re.search(r"(?:train|val|test(?:-dev)?)20\d\d", file.name) for file in data.metadata.inputs
        ):
            logger.warning(
                "For images without a file name, coco_split is inferred from the row's original split. "
                "That is correct for VQA's own files. For others, pass --images."
            )
    return pl.coalesce(candidates)
