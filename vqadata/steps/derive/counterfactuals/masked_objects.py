"""Counterfactual images, in which the objects that a question names are masked."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
from PIL import ImageDraw

from vqadata.core.dataset import Dataset
from vqadata.core.image_file import ImageFile, select_available_images
from vqadata.core.schema import TEXT
from vqadata.images.decode import InvalidImageError, decoded
from vqadata.progress import report_progress
from vqadata.steps._image_splits import EXHAUSTIVE
from vqadata.steps.derive._lexicon import PEOPLE
from vqadata.text.inflect import to_singular
from vqadata.text.normalise import normalised
from vqadata.threads import map_in_threads

_MASK_COLOR = (128, 128, 128)

_MAX_NAME_WORDS = 3
_MENTION_SCHEMA = {
    "question_id": TEXT,
    "masked": TEXT,
    "masked_boxes": pl.List(pl.List(pl.Float32)),
    "new_answer": TEXT,
}
_ANSWER_AFTER_MASKING = {"how many": "0", "is there a": "no", "is there an": "no", "are there any": "no"}
_NAME_TERMINATORS = {"", "are", "is", "in", "on", "to", "can", "do", "behind", "near", "here", "visible"}


def with_named_objects(rows: pl.DataFrame, data: Dataset) -> pl.DataFrame:
    """Return the rows that name a boxed object of an available image.

    They gain the columns `masked`, `masked_boxes` and `new_answer`.
    `new_answer` is "no" or "0" where masking determines the answer. A row that already has one of those
    answers is excluded, because masking cannot change it.
    """
    mentions = []
    if "objects" in data.image_columns:
        available_images = select_available_images(data.images, data.metadata.roots).select("image_id")
        candidates = rows.filter(~normalised(rows["answer"]).is_in(["no", "0"]))
        images = (
            data.images.select("image_id", "objects", EXHAUSTIVE)
            .join(available_images, on="image_id", how="semi")
            .join(candidates.lazy().group_by("image_id").agg("question_id", "question"), on="image_id")
        )
        for batch in images.drop("image_id").collect_batches(chunk_size=1024):
            mentions += [mention for image in batch.iter_rows() for mention in _find_named_objects(*image)]
    return rows.join(
        pl.DataFrame(mentions, _MENTION_SCHEMA, orient="row"), on="question_id", maintain_order="left"
    )


def render_masked_images(data: Dataset, requests: pl.DataFrame) -> pl.DataFrame:
    """Return image table rows for `image_id, new_image_id, masked_boxes`. Corrupt images are skipped."""
    masks = {
        key: list(rows_of_image.drop("image_id").iter_rows())
        for (key,), rows_of_image in requests.group_by("image_id")
    }
    widths = {}
    if "width" in data.image_columns:
        widths = dict(data.images.select("image_id", "width").collect().iter_rows())

    def mask_image(image: ImageFile) -> list[tuple[str, str, bytes, int, int]]:
        try:
            original = decoded(image.read())
        except InvalidImageError:
            return []
        # The file may be a resized copy of the image that was annotated.
        scale = original.width / (widths.get(image.image_id) or original.width)
        image_rows = []
        for new_id, boxes in masks[image.image_id]:
            draw = ImageDraw.Draw(copy := original.copy())
            for box in boxes:
                x, y, width, height = (scale * value for value in box)
                draw.rectangle((int(x), int(y), math.ceil(x + width), math.ceil(y + height)), _MASK_COLOR)
            copy.save(encoded := io.BytesIO(), "JPEG", quality=90)
            image_rows.append((new_id, image.image_id, encoded.getvalue(), *copy.size))
        return image_rows

    rows = []
    with report_progress("Masking", len(masks), " images") as advance:
        for image_rows in map_in_threads(mask_image, data.pictures(masks)):
            rows += image_rows
            advance(1)
    columns = {
        "image_id": pl.String,
        "made_from": pl.String,
        "bytes": pl.Binary,
        "width": pl.Int32,
        "height": pl.Int32,
    }
    return pl.DataFrame(rows, columns, orient="row")


def _find_named_objects(
    objects: Sequence[dict[str, Any]] | None, exhaustive: bool, ids: list[str], questions: list[str]
) -> Iterator[tuple[str, str, list[list[float]], str | None]]:
    by_name: dict[str, list[Any]] = {}
    for annotation in objects or ():
        by_name.setdefault(to_singular((annotation["name"] or "").lower()), []).append(annotation["box"])
    boxes_by_name = {
        name: boxes for name, boxes in by_name.items() if all(box and min(box[2:]) >= 0 for box in boxes)
    }
    attributes = {word for annotation in objects or () for word in annotation["attributes"] or ()}
    for question_id, question in zip(ids, questions, strict=True):
        words = re.findall(r"\w+", question.lower())
        if first_mention := next(_iter_mentions(words, boxes_by_name), None):
            name, start, end = first_mention
            prefix = " ".join(word for word in words[:start] if word not in attributes)
            is_determined = (
                exhaustive and "".join(words[end : end + 1]) in _NAME_TERMINATORS and "or" not in words
            )
            yield (
                question_id,
                name,
                boxes_by_name[name],
                _ANSWER_AFTER_MASKING.get(prefix) if is_determined else None,
            )


def _iter_mentions(words: list[str], names: dict[str, Any]) -> Iterator[tuple[str, int, int]]:
    for start in range(len(words)):
        for end in range(min(len(words), start + _MAX_NAME_WORDS), start, -1):
            phrase = " ".join(words[start:end])
            for name in (to_singular(phrase), "person" if phrase in PEOPLE else None):
                if name in names:
                    yield name, start, end
