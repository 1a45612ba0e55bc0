"""Recognise the text in images with RapidOCR, whose package includes its models."""

import os
import threading
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import groupby
from typing import Any
from unicodedata import east_asian_width

import numpy as np
import polars as pl
from PIL import Image

from vqadata.core.dataset import Dataset
from vqadata.core.image_file import select_available_images
from vqadata.errors import import_extra
from vqadata.images.decode import decoded
from vqadata.images.executor import Executor, map_pictures

OCR_SCHEMA = pl.Schema(
    {
        "ocr_tokens": pl.List(pl.String),
        "ocr_boxes": pl.List(pl.List(pl.Float32)),
        "ocr_confidence": pl.List(pl.Float32),
    }
)
# Textures are often misrecognised as a single character.
MIN_TOKEN_LENGTH = 2

_MAX_SIZE = 2000
# The detector upscales the short side to 736 pixels, so a thin image is first padded to this ratio.
_MAX_ASPECT_RATIO = 4
_thread_state = threading.local()

#: (text, [x, y, width, height] in pixels, confidence)
type Word = tuple[str, list[float], float]
#: (text, confidence, corner points), as RapidOCR returns it.
type _Segment = tuple[str, float, Any]


def list_images_needing_ocr(data: Dataset, overwrite: bool = False) -> pl.Series:
    """Return the ids of the available images with null `ocr_tokens`, or of all of them if `overwrite`."""
    images = data.images
    if "ocr_tokens" in data.image_columns and not overwrite:
        images = images.filter(pl.col("ocr_tokens").is_null())
    return select_available_images(images, data.metadata.roots).select("image_id").collect().to_series()


def run_ocr(
    data: Dataset, image_ids: pl.Series, executor: Executor, min_length: int = MIN_TOKEN_LENGTH
) -> tuple[Dataset, list[str]]:
    """Fill the `OCR_SCHEMA` columns for `image_ids`. Return the dataset, and a message per invalid image.

    An image gets empty lists unless it has a token of at least `min_length` characters.
    """
    previous = data.images.select("image_id", pl.selectors.by_name(*OCR_SCHEMA, require_all=False)).collect()
    if not len(image_ids) and "ocr_tokens" in previous.columns:
        return data, []
    results = pl.DataFrame(schema={"image_id": pl.String, "problem": pl.String, **OCR_SCHEMA})
    if len(image_ids):
        computed = map_pictures(
            _process_batch, data, image_ids=image_ids, cache=f"ocr-2-rapidocr-{_get_engine_version()}",
            executor=executor, batch_size=4, description="Running OCR",
        )  # fmt: skip
        results = pl.concat([results, computed], how="diagonal")
    problems = (results["image_id"] + " is " + results["problem"]).drop_nulls().sort().to_list()
    is_noise = pl.col("ocr_tokens").list.eval(pl.element().str.len_chars()).list.max() < min_length
    columns = (pl.when(is_noise).then(pl.col(name).list.head(0)).otherwise(name) for name in OCR_SCHEMA)
    updated = results.filter(pl.col("problem").is_null()).select("image_id", *columns)
    unchanged = previous.join(updated, on="image_id", how="anti")
    return data.with_image_columns(pl.concat([updated, unchanged], how="diagonal_relaxed")), problems


def _process_batch(contents: Sequence[bytes]) -> pl.DataFrame:
    # Decode everything first, so that an invalid image raises before any recognition work is lost.
    words_by_image = [_extract_words(image) for image in list(map(decoded, contents))]
    columns = [[[word[index] for word in words] for words in words_by_image] for index in range(3)]
    return pl.DataFrame(columns, OCR_SCHEMA, orient="col")


def _extract_words(image: Image.Image) -> list[Word]:
    original_size = np.array(image.size)
    image.thumbnail((_MAX_SIZE, _MAX_SIZE))
    min_size = max(32, max(image.size) // _MAX_ASPECT_RATIO)
    padded = Image.new("RGB", (max(image.width, min_size), max(image.height, min_size)))
    padded.paste(image)
    result = _get_engine()(padded, use_det=True, use_cls=True, use_rec=True, return_word_box=True)
    words = []
    for line in result.word_results if getattr(result, "txts", None) else ():
        for segments in _group_into_words(line):
            texts, confidences, corners = zip(*segments, strict=True)
            points = (np.concatenate(corners) * original_size / image.size).clip(0, original_size)
            box = [*points.min(axis=0), *np.ptp(points, axis=0)]
            words.append(("".join(texts), np.round(box).tolist(), round(float(np.mean(confidences)), 3)))
    return words


def _group_into_words(line: Sequence[_Segment]) -> Iterator[list[_Segment]]:
    """Yield each word's segments. RapidOCR returns CJK text per character, so a run of it is one word."""
    for is_cjk, run in groupby(line, lambda segment: east_asian_width(segment[0][:1] or " ") == "W"):
        segments = list(run)
        yield from [segments] if is_cjk else ([segment] for segment in segments)


def _get_engine() -> Any:
    """Return this thread's engine. Engines are stateful, and run fastest with one core each."""
    if not hasattr(_thread_state, "engine"):
        thread_counts = {f"EngineConfig.onnxruntime.{kind}_op_num_threads": 1 for kind in ("intra", "inter")}
        _thread_state.engine = _load_rapidocr().RapidOCR(
            params={"Global.log_level": "error", **thread_counts}
        )
    return _thread_state.engine


def _get_engine_version() -> str:
    _load_rapidocr()  # raises with the install command if the extra is missing
    return version("rapidocr")


def _load_rapidocr() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import
    import_extra("onnxruntime", "ocr")
    return import_extra("rapidocr", "ocr")
