from collections.abc import Sequence
from typing import Annotated

import msgspec
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.errors import InputError, format_count, format_unknown_name
from vqadata.steps._image_splits import EXHAUSTIVE, select_images_with
from vqadata.steps.derive._new_rows import append_questions
from vqadata.steps.derive._object_sizes import DEFAULT_MIN_AREA, IMAGE_AREA, compute_box_area
from vqadata.steps.derive.scene_questions.generator import GenerationConfig, generate_questions
from vqadata.steps.derive.scene_questions.templates import TEMPLATES
from vqadata.steps.step import Fraction, step


class TemplateResults(msgspec.Struct, frozen=True):
    questions: int
    answers: int
    #: The percentage of the template's questions that have its most frequent answer.
    commonest: float
    #: The accuracy of a uniform guess among each question's possible answers, in percent.
    chance: float


class SceneQuestionResults(Results, frozen=True):
    scenes: int
    wanted: int
    made: int
    templates: dict[str, TemplateResults]

    def summary(self) -> list[str]:
        lines = [
            f"Generated {format_count(self.made, 'question')} about {format_count(self.scenes, 'scene')}."
        ]
        if self.made < 0.99 * self.wanted:  # balancing the answers can leave a few rows unfilled
            lines.append(
                f"The scenes allow fewer unambiguous, balanced questions than the {self.wanted:,} requested."
            )
        lines.append(f"{'template':<16}{'questions':>10}{'answers':>9}{'top answer':>11}{'chance':>8}")
        return lines + [
            f"{name:<16}{results.questions:>10,}{results.answers:>9}"
            f"{results.commonest:>10.1f}%{results.chance:>7.1f}%"
            for name, results in self.templates.items()
        ]


@step
def scene_questions(
    data: Dataset,
    *,
    per_image: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 10,
    template: Sequence[str] = (),
    min_area: Fraction = DEFAULT_MIN_AREA,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Generate CLEVR and GQA style questions from scene graphs, with balanced answers.

    Each question has its functional program, whose result is the answer. Ambiguous and degenerate
    questions are rejected. Questions about absence and counts need images marked `exhaustive`. In train,
    a question's answer is chosen uniformly among its possible answers. In other splits the question is
    generated once with each of them, so every blind model scores exactly chance.

    Args:
        per_image: The mean number of questions per scene.
        template: Use only this template. Repeatable. By default all that apply to the scenes: exist,
            exist-related, count, count-related, count-same, color, material, size, shape, color-related,
            shape-chain, verify, compare, compare-counts, side, read.
        min_area: Ask no question about counts or absence if the box of one of a scene's objects covers less
            than this fraction of the image.
    """
    for name in template:
        if name not in TEMPLATES:
            raise InputError(format_unknown_name("template", name, TEMPLATES))
    remedy = "Pass scene graphs, such as CLEVR's scenes, GQA's sceneGraphs or COCO's instances."
    smallest_area = pl.col("objects").list.eval(compute_box_area(pl.element())).list.min()
    is_countable = EXHAUSTIVE & (smallest_area >= min_area * IMAGE_AREA).fill_null(True)
    scenes = select_images_with(data, "objects", remedy, split, is_countable)
    weights = {name: 1 for name in TEMPLATES if name in template or not template}
    rows = generate_questions(
        scenes, GenerationConfig(per_image, weights, seed), data.select("image_id", "question")
    )
    if not len(rows):
        raise InputError(
            f"No new unambiguous question fits the {format_count(len(scenes), 'scene')}. "
            "Counts and absence need "
            "images marked exhaustive; the other templates need attributes or relations."
        )
    results = SceneQuestionResults(
        scenes=len(scenes),
        wanted=per_image * len(scenes),
        made=len(rows),
        templates=_summarise_templates(rows),
    )
    data = append_questions(data, rows.drop("possible").with_columns(question_type="template"))
    return data.with_slices(data.select("template").to_series()).reporting(results)


def _summarise_templates(rows: pl.DataFrame) -> dict[str, TemplateResults]:
    statistics = rows.group_by("template").agg(
        questions=pl.len(),
        answers=pl.col("answer").n_unique(),
        commonest=(100 * pl.col("answer").unique_counts().max() / pl.len()).round(6),
        chance=(100 / pl.col("possible")).mean().round(6),
    )
    by_name = {row.pop("template"): TemplateResults(**row) for row in statistics.iter_rows(named=True)}
    return {name: by_name[name] for name in TEMPLATES if name in by_name}
