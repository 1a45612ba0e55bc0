"""The columns of the question table, the image table and the dropped-row table."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from vqadata.errors import InputError


class ColumnSpec(NamedTuple):
    dtype: pl.DataType
    description: str


TEXT = pl.String()
TEXT_LIST = pl.List(pl.String)

REQUIRED_COLUMNS = {
    "question_id": ColumnSpec(TEXT, "The source's id, prefixed if it collides across sources or splits."),
    "image_id": ColumnSpec(TEXT, "The image, or the first of several; null for a text-only row."),
    "question": ColumnSpec(TEXT, "The unmodified question; null for a caption."),
    "answers": ColumnSpec(TEXT_LIST, "Every reference answer, unmodified; empty when unlabelled."),
    "answer": ColumnSpec(
        TEXT, "The source's consensus answer, else the most frequent; null when unlabelled."
    ),
    "question_type": ColumnSpec(TEXT, "From the source, else derived from the question prefix."),
    "answer_type": ColumnSpec(
        TEXT, "From the source, else yes/no, number, other, or unknown when unlabelled."
    ),
    "split": ColumnSpec(TEXT, "From a column, else the file's header, else its name, else train."),
}
OPTIONAL_COLUMNS = {
    "image_ids": ColumnSpec(TEXT_LIST, "All of the row's images, in order."),
    "choices": ColumnSpec(TEXT_LIST, "The options of a multiple-choice question."),
    "correct_choice": ColumnSpec(pl.Int32(), "The zero-based index of the correct option."),
    "answer_confidence": ColumnSpec(TEXT_LIST, "Each annotator's confidence, in the order of answers."),
    "pair_id": ColumnSpec(TEXT, "Shared by the two questions of a complementary pair."),
    "rephrasing_of": ColumnSpec(TEXT, "The question_id that this row rephrases."),
    "rotation_of": ColumnSpec(TEXT, "The question_id whose options this row rotates."),
    "counterfactual_of": ColumnSpec(TEXT, "The question_id of which this row masks a word or objects."),
    "explanations": ColumnSpec(TEXT_LIST, "Reference explanations of the answer."),
    "source": ColumnSpec(TEXT, "The source that the row came from."),
    "original_question_id": ColumnSpec(TEXT, "The source's id, where question_id has a prefix."),
    "original_split": ColumnSpec(TEXT, "The split before the first re-split."),
}
QUESTION_COLUMNS = REQUIRED_COLUMNS | OPTIONAL_COLUMNS
#: Foreign keys to `question_id`. They get the same prefix as the row that they reference.
ROW_REFERENCE_COLUMNS = ("rephrasing_of", "rotation_of", "counterfactual_of")
#: Passthrough columns that change what a question asks.
CONTEXT_COLUMNS = ("config", "language", "lang", "hint", "context", "box", "system_prompt")

#: The results of duplicate detection, which are stale once images are added.
DUPLICATE_COLUMNS = ("copy_of", "near_duplicate_of")

IMAGE_COLUMNS = {
    "image_id": ColumnSpec(TEXT, "The source's id, prefixed if it collides across collections."),
    "collection": ColumnSpec(TEXT, "The image set that the id belongs to, such as coco."),
    "original_image_id": ColumnSpec(TEXT, "The source's id, where image_id has a prefix."),
    "aliases": ColumnSpec(TEXT_LIST, "The image's ids in other collections, as collection:id."),
    "file_name": ColumnSpec(TEXT, "The file name in the source."),
    "root": ColumnSpec(TEXT, "The name of the directory or archive that contains the image."),
    "path": ColumnSpec(TEXT, "The image's path relative to root."),
    "bytes": ColumnSpec(pl.Binary(), "The encoded image, when it has no file."),
    "copy_of": ColumnSpec(TEXT, "The smallest image_id among this image's duplicates; null if it has none."),
    "near_duplicate_of": ColumnSpec(
        TEXT, "The smallest image_id among the images that show the same photo; null if there is no other."
    ),
    "made_from": ColumnSpec(TEXT, "The image_id of the image of which this one is a masked version."),
    "split": ColumnSpec(TEXT, "The split of an image in a pool without questions."),
    "width": ColumnSpec(pl.Int32(), "In pixels."),
    "height": ColumnSpec(pl.Int32(), "In pixels."),
    "classes": ColumnSpec(TEXT_LIST, "The object classes in the image."),
    "ocr_tokens": ColumnSpec(TEXT_LIST, "The words that OCR detected in the image."),
}

# For the manual only. A source column with one of these names is passed through without a cast.
ADDED_QUESTION_COLUMNS = {
    "fold": "The cross-validation fold, from 0, from split k-fold.",
    "weight": "The row's weight, from balance priors --weights.",
    "blind_score": "The question-only model's cross-validated score, from enrich blind-scores.",
    "difficulty": "1 minus several models' mean score, from enrich item-statistics.",
    "discrimination": "The correlation of the models' scores on this row and on the others.",
    "likely_label_error": "Whether the strongest models agree on another answer.",
    "suggested_answer": "The answer that they agree on.",
    "model_scores": "Each model's score, in alphabetical order of name.",
    "is_simple": "Whether a counting question names only an object class.",
    "pair_candidates": "The image_ids of similar images, nearest first, from derive pair-candidates.",
}
ADDED_IMAGE_COLUMNS = {
    "format": "The image format, detected from the content, from enrich images.",
    "sha256": "The file's digest, from enrich images.",
    "phash": "A 64-bit perceptual hash, from enrich images.",
    "problem": "Why the image is unusable, from enrich images.",
    "ocr_boxes": "The bounding box of each of ocr_tokens.",
    "ocr_confidence": "The confidence of each of ocr_tokens.",
    "objects": "Each object's name, attributes, bounding box and relations.",
    "exhaustive": "Whether objects is complete.",
    "captions": "Reference captions.",
    "embedding": "A vector, from enrich embeddings.",
}

DROPPED_SCHEMA = pl.Schema(dict.fromkeys(["question_id", "image_id", "split", "step", "reason"], TEXT))

IS_LABELLED = pl.col("answer").is_not_null()
#: A row's id in its source, without any prefix.
SOURCE_ID = pl.coalesce(pl.selectors.by_name("original_question_id", require_all=False), "question_id")
SOURCE_IMAGE_ID = pl.coalesce(pl.selectors.by_name("original_image_id", require_all=False), "image_id")
#: With fewer references, VQA accuracy cannot reach 100%, and vote counts do not measure agreement.
MIN_VQA_REFERENCES = 4

#: The split `test_unlabelled` holds the unlabelled rows of the groups in `test`.
UNLABELLED_SUFFIX = "_unlabelled"

_MAX_SPLIT_NAME_LENGTH = 100
_SPLIT_ALIASES = {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
    "testing": "test",
    "testdev": "test_dev",
}


def make_empty_frame(columns: dict[str, ColumnSpec]) -> pl.DataFrame:
    return pl.DataFrame(schema={name: column.dtype for name, column in columns.items()})


def get_group_key(column: str) -> pl.Expr:
    """Return the key that identifies a group. Spreadsheets turn the id `007` into `7` or `7.0`."""
    return normalise_group_column(column).str.replace(r"^(\D*)0*(\d+)(?:\.0+)?$", "$1$2")


def normalise_group_column(column: str) -> pl.Expr:
    """Trim and lower-case `column`, so that `P01 ` equals `p01`. Blank values become null."""
    return pl.selectors.by_name(column).cast(pl.String).str.strip_chars().str.to_lowercase().replace("", None)


def normalise_split_name(raw_name: str) -> str:
    """Return the canonical split name: `Val2014` becomes `validation`, and `test-dev` becomes `test_dev`."""
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFC", raw_name).lower()).strip("_")
    name = re.sub(r"^(train|val|test|test_dev)_?20\d\d$", r"\1", name)
    if name in ("", "all") or len(name) > _MAX_SPLIT_NAME_LENGTH:
        raise InputError(
            f"{raw_name[:_MAX_SPLIT_NAME_LENGTH]!r} cannot be the name of a split. "
            "Use a word such as train or test."
        )
    return _SPLIT_ALIASES.get(name, name)


def sort_split_names(names: Iterable[str]) -> list[str]:
    """Sort names that start with `train` first, then `validation`, then the rest alphabetically."""
    return sorted(names, key=lambda name: (str(name)[:5] != "train", name != "validation", str(name)))
