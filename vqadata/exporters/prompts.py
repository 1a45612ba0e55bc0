"""The prompt for a question, and polars expressions for its lettered options and its images."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import SOURCE_IMAGE_ID
from vqadata.errors import InputError

CAPTION_PROMPT = "Describe the picture."
_CHOICE_INSTRUCTION = "Answer with the option's letter from the given choices directly."
_SHORT_ANSWER_INSTRUCTION = "Answer the question using a single word or phrase."
_SENTENCE_INSTRUCTION = "Answer in one sentence."
_METRIC_INSTRUCTIONS: dict[str | None, str] = {
    "iou": "Give the bounding box of the region that this describes, in pixels, as [x, y, width, height], "
    "where x and y are its top left corner.",
    **dict.fromkeys(["cider", "bleu", "rouge-l", "meteor"], _SENTENCE_INSTRUCTION),
}
#: The columns that `build_prompt` reads. Only `question` is required.
PROMPT_COLUMNS = ("question", "hint", "choices")


def build_prompt(row: Mapping[str, Any], metric: str | None = None) -> str:
    """Return the text that asks a model the question in `row`: its hint, question, options and instruction.

    Args:
        row: A row of the question table, with at least those of `PROMPT_COLUMNS` that the table has.
        metric: The name of the metric that will score the reply. It selects the form of an open answer.
    """
    if row["question"] is None:
        return CAPTION_PROMPT
    hint, choices = str(row.get("hint") or "").strip(), row.get("choices") or ()
    _validate_option_count(len(choices))
    options = [f"{letter}. {text}" for letter, text in zip(ascii_uppercase, choices, strict=False)]
    instruction = (
        _CHOICE_INSTRUCTION if options else _METRIC_INSTRUCTIONS.get(metric, _SHORT_ANSWER_INSTRUCTION)
    )
    return "\n".join([*([hint] if hint else []), row["question"], *options, instruction])


def get_option_letters(data: Dataset) -> str:
    """Return one letter, from A, for each option of the longest `choices` list."""
    option_count = (
        data.select(pl.col("choices").list.len().max()).item() if "choices" in data.columns else None
    )
    _validate_option_count(option_count or 0)
    return ascii_uppercase[: option_count or 0]


def _validate_option_count(option_count: int) -> None:
    if option_count > len(ascii_uppercase):
        raise InputError(
            f"A question has {option_count:,} options, but a prompt has only the letters A to Z. "
            "Export to jsonl or hub."
        )


def select_option(letter: str) -> pl.Expr:
    return pl.col("choices").list.get(ascii_uppercase.index(letter), null_on_oob=True)


def select_gold_letter(letters: str) -> pl.Expr:
    """Select the correct option's letter, or null for a row without one."""
    if not letters:
        return pl.lit(None, pl.String)
    return pl.col("correct_choice").replace_strict(
        dict(enumerate(letters)), default=None, return_dtype=pl.String
    )


def select_image_ids(data: Dataset) -> pl.Expr:
    """Select the list of a row's image ids, which is empty for a text-only row."""
    single_image = pl.concat_list("image_id").list.drop_nulls()
    if "image_ids" not in data.columns:
        return single_image
    return pl.when(pl.col("image_ids").list.len() > 0).then("image_ids").otherwise(single_image)


def select_image_names(data: Dataset) -> pl.Expr:
    """Select the list of a row's image file names. A COCO image without one gets its COCO 2017 name."""
    is_coco = pl.col("collection") == "coco" if "collection" in data.image_columns else pl.lit(False)
    file_name = pl.selectors.by_name("file_name", require_all=False)
    name = pl.coalesce(file_name, pl.when(is_coco).then(SOURCE_IMAGE_ID.str.zfill(12) + ".jpg"), "image_id")
    names = data.images.select("image_id", name=name).collect()
    return select_image_ids(data).list.eval(pl.element().replace(names["image_id"], names["name"]))
