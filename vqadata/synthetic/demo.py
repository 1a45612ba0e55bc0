"""The demo dataset: rendered scenes, and questions about them with planted priors and shortcuts."""

from functools import partial
from typing import NamedTuple

import polars as pl

from vqadata.core import schema
from vqadata.core.dataset import Dataset
from vqadata.core.manifest import DatasetMetadata, StepRecord
from vqadata.errors import InputError
from vqadata.formats.complete import completed
from vqadata.formats.readers.objects import OBJECTS_DTYPE
from vqadata.progress import report_progress
from vqadata.steps._random_stream import RandomStream
from vqadata.steps.derive.scene_questions.generator import GenerationConfig, generate_questions
from vqadata.steps.split.changing_prior.step import changing_prior
from vqadata.synthetic import renderer
from vqadata.text.question_types import match_vqa_question_types

DEMO = "demo"
DEFAULT_SCENE_COUNT = 3000
MIN_SCENES, MAX_SCENES = 20, 100_000

_QUESTIONS_PER_SCENE = 5
_REFERENCE_COUNT = 10
_ERROR_RATE, _MAX_ERRORS = 0.06, 3
_SHORTCUT_STRENGTH = 0.92


class PlantedShortcut(NamedTuple):
    """Among the questions of `template`, those with `word` nearly always have `answer`."""

    template: str
    word: str
    answer: str


PLANTED_SHORTCUTS = (
    PlantedShortcut("color", "triangle", "yellow"),
    PlantedShortcut("exist", "purple", "no"),
    PlantedShortcut("count", "stars", "0"),
    PlantedShortcut("shape", "green", "square"),
)

_YES_NO_WEIGHTS = {"yes": 60, "no": 40}
_COUNT_WEIGHTS = {"0": 8, "1": 29, "2": 43, "3": 15, "4": 5}
#: For each template, its weight and the weight of each answer. With a much stronger prior, one answer
#: would be the most frequent in both train and test of a changing-prior split.
PLANTED_PRIORS = {
    "exist": (22, _YES_NO_WEIGHTS),
    "verify": (12, _YES_NO_WEIGHTS),
    "count": (15, _COUNT_WEIGHTS),
    "count-related": (7, {"0": 30, "1": 48, "2": 17, "3": 5}),
    "color": (24, {"red": 40, "blue": 24, "green": 14, "yellow": 6, "purple": 8, "black": 8}),
    "shape": (11, {"circle": 45, "square": 14, "triangle": 28, "star": 13}),
    "read": (9, {"stop": 40, "open": 24, "exit": 12, "taxi": 8, "sale": 8, "cafe": 8}),
}
_IMAGE_SCHEMA = {
    "image_id": schema.TEXT,
    "bytes": pl.Binary(),
    "classes": schema.TEXT_LIST,
    "objects": OBJECTS_DTYPE,
    "captions": schema.TEXT_LIST,
    "ocr_tokens": schema.TEXT_LIST,
    "ocr_boxes": pl.List(pl.List(pl.Float32)),
    "ocr_confidence": pl.List(pl.Float32),
}


def demo(*, scenes: int = DEFAULT_SCENE_COUNT, seed: int = 0) -> Dataset:
    """Generate a synthetic dataset with images, re-split by `split changing-prior`. It needs no network.

    Args:
        scenes: The number of images to render. Each has about five questions.
        seed: The same seed gives the same dataset.
    """
    return changing_prior(generate_demo_pool(scenes=scenes, seed=seed), seed=seed)


def generate_demo_pool(*, scenes: int, seed: int = 0) -> Dataset:
    """Generate the demo's images and questions, all in `train`."""
    if not MIN_SCENES <= scenes <= MAX_SCENES:
        raise InputError(f"scenes must be from {MIN_SCENES} to {MAX_SCENES:,}, not {scenes:,}.")
    images = _render_images(scenes, seed)
    template_weights = {template: weight for template, (weight, _) in PLANTED_PRIORS.items()}
    config = GenerationConfig(
        _QUESTIONS_PER_SCENE, template_weights, seed, max_attributes=1, prior=_compute_answer_weights
    )
    rows = generate_questions(
        images.select("image_id", "objects", "exhaustive", split=pl.lit("train")), config
    )
    random_stream = RandomStream(seed, "demo references")
    references = list(
        map(partial(_sample_references, random_stream), rows["template"], rows["answer"], strict=False)
    )
    rows = rows.drop("possible").with_columns(
        question_id=pl.format("{}-{}", "image_id", pl.int_range(pl.len()).over("image_id")),
        answers=pl.Series(references, dtype=schema.TEXT_LIST),
        question_type=pl.when(template="shape")
        .then(pl.lit("what shape is the"))
        .otherwise(match_vqa_question_types(rows["question"])),
    )
    questions = completed(rows, DEMO).select(*schema.REQUIRED_COLUMNS, "template", "program")
    summary = (
        f"Rendered {scenes:,} synthetic scenes and generated {len(rows):,} questions with planted priors."
    )
    record = StepRecord(DEMO, {"scenes": scenes, "seed": seed}, len(rows), len(rows), summary=(summary,))
    return Dataset(questions.lazy(), images.lazy(), metadata=DatasetMetadata(synthetic=True, steps=(record,)))


def _render_images(scenes: int, seed: int) -> pl.DataFrame:
    random_stream, rows = RandomStream(seed, "demo scenes"), []
    with report_progress("Rendering", scenes, " scenes") as advance:
        for index in range(scenes):
            rows.append({"image_id": f"scene{index:05}"} | renderer.render_scene(random_stream))
            advance(1)
    return pl.DataFrame(rows, _IMAGE_SCHEMA).with_columns(
        collection=pl.lit(DEMO if seed == 0 else f"{DEMO}{seed}"),
        file_name=pl.col("image_id") + ".jpg",
        width=pl.lit(renderer.WIDTH, pl.Int32),
        height=pl.lit(renderer.HEIGHT, pl.Int32),
        exhaustive=True,
    )


def _compute_answer_weights(template: str, question: str) -> dict[str, float]:
    weights: dict[str, float] = dict(PLANTED_PRIORS[template][1])
    for shortcut in PLANTED_SHORTCUTS:
        if shortcut.template == template and shortcut.word in question.rstrip("?").split():
            other_weight = sum(weights.values()) - weights[shortcut.answer]
            weights[shortcut.answer] = other_weight * _SHORTCUT_STRENGTH / (1 - _SHORTCUT_STRENGTH)
    return weights


def _sample_references(random_stream: RandomStream, template: str, answer: str) -> list[str]:
    others = [other for other in PLANTED_PRIORS[template][1] if other != answer]
    error_indices = [
        index for index in range(_REFERENCE_COUNT) if random_stream.draw_uniform() < _ERROR_RATE
    ][:_MAX_ERRORS]
    return [
        random_stream.choose(others) if index in error_indices else answer
        for index in range(_REFERENCE_COUNT)
    ]
