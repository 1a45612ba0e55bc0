"""The scene-question generator. It chooses a question, then its answer, then a scene that fits both.

Generating per scene and discarding frequent answers balances a template but leaves a prior for each
wording, because a long description rarely matches anything. Here the answer is independent of the wording.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from vqadata.core.hashing import uniform
from vqadata.progress import report_progress
from vqadata.steps._random_stream import RandomStream
from vqadata.steps.derive.scene_questions.programs import ProgramExecutor, serialise_program
from vqadata.steps.derive.scene_questions.scenes import Indices, SceneBatch
from vqadata.steps.derive.scene_questions.templates import (
    TEMPLATES,
    ObjectDescriber,
    Phrase,
    TemplateNotApplicableError,
)

#: From a template's name and a question to the weight of each answer.
type AnswerPriorFunction = Callable[[str, str], Mapping[str, float]]

_BATCH_SIZE = 1000
# In a smaller batch, a question is accepted even if it has only one possible answer.
_MIN_SCENES_FOR_TWO_ANSWERS = 50
_MAX_CONSECUTIVE_FAILURES = 300

_TEXT_COLUMNS = ["image_id", "split", "template", "question", "program", "answer"]
_OUTPUT_SCHEMA = pl.Schema(dict.fromkeys(_TEXT_COLUMNS, pl.String) | {"possible": pl.Int32})


@dataclass(frozen=True)
class GenerationConfig:
    per_image: float
    #: The relative number of questions for each template.
    template_weights: Mapping[str, float]
    seed: int
    #: The maximum number of attributes in one object description.
    max_attributes: int = 3
    #: If set, answers are sampled from this prior instead of being balanced.
    prior: AnswerPriorFunction | None = None


def generate_questions(
    scenes: pl.DataFrame, config: GenerationConfig, existing_questions: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Generate questions, with template and program, for `scenes`: `image_id, split, exhaustive, objects`.

    The column `possible` counts the answers from which a row's answer was chosen. No `image_id, question`
    of `existing_questions` is repeated.
    """
    frames = [_OUTPUT_SCHEMA.to_frame()]
    with report_progress("Generating questions", len(scenes), " scenes") as advance:
        for batch in _iter_batches(scenes, config.seed):
            question_to_scenes = _index_existing_questions(batch, existing_questions)
            frames.append(_BatchGenerator(batch, config, question_to_scenes).generate_rows())
            advance(len(batch))
    return pl.concat(frames).sort("image_id", maintain_order=True)


def _iter_batches(scenes: pl.DataFrame, seed: int) -> Iterator[pl.DataFrame]:
    order = scenes.select("image_id", "split", "exhaustive").with_row_index()
    order = order.with_columns(draw=uniform(order["image_id"], seed, "scene order"))
    for partition in order.sort("split", "exhaustive", "draw").partition_by("split", "exhaustive"):
        for rows in np.array_split(partition["index"].to_numpy(), -(-len(partition) // _BATCH_SIZE)):
            yield scenes[rows]


def _index_existing_questions(
    batch: pl.DataFrame, existing_questions: pl.DataFrame | None
) -> dict[str, list[int]]:
    """Map each question text to the indices of the scenes in `batch` that already have it."""
    if existing_questions is None:
        return {}
    existing = batch.select("image_id").with_row_index().join(existing_questions, on="image_id")
    return dict(existing.group_by("question").agg("index").iter_rows())


@dataclass
class _TemplateState:
    """The progress of one template in one batch."""

    name: str
    weight: float
    answers: Sequence[str]
    #: The number of possible answers that a question needs. It decreases when such questions run out.
    min_answers: int
    answer_counts: Counter[str] = field(default_factory=Counter)
    rows: int = 0

    def can_add_answer(self, answer: str) -> bool:
        """Return whether `answer` would then lead the next most frequent answer by at most one."""
        return self.answer_counts[answer] <= max(
            (n for other, n in self.answer_counts.items() if other != answer), default=0
        )


class _BatchGenerator:
    def __init__(
        self, batch: pl.DataFrame, config: GenerationConfig, question_to_scenes: dict[str, list[int]]
    ) -> None:
        self.batch, self.config = batch, config
        self.scenes = SceneBatch(batch["objects"].to_list(), batch["exhaustive"][0])
        self.random_stream = RandomStream(config.seed, f"questions from {batch['image_id'][0]}")
        self.describer = ObjectDescriber(self.scenes, self.random_stream, config.max_attributes)
        self.executor = ProgramExecutor(self.scenes)
        self.is_train = batch["split"][0] == "train"
        self.remaining_rows = round(config.per_image * len(batch))
        self.scene_question_counts = np.zeros(len(batch), np.intp)
        self.question_to_scenes = question_to_scenes
        self.rows: list[tuple[int, str, str, str, str, int]] = []

    def generate_rows(self) -> pl.DataFrame:
        states = [
            _TemplateState(name, weight, answers, len(answers))
            for name, weight in self.config.template_weights.items()
            if self.scenes.single_indices and len(answers := TEMPLATES[name].list_answers(self.scenes)) > 1
        ]
        min_answer_count = 1 if self.scenes.count < _MIN_SCENES_FOR_TWO_ANSWERS else 2
        while self.remaining_rows > 0 and states:
            state = min(states, key=lambda state: state.rows / state.weight)
            if not self._has_capacity(state.min_answers):
                states.remove(state)
            elif not any(self._try_question(state) for _ in range(_MAX_CONSECUTIVE_FAILURES)):
                state.min_answers = state.min_answers * 2 // 3
                if state.min_answers < min_answer_count:
                    states.remove(state)
        columns = {"scene": pl.UInt32} | {name: _OUTPUT_SCHEMA[name] for name in _OUTPUT_SCHEMA.names()[2:]}
        rows = pl.DataFrame(self.rows, columns, orient="row")
        return rows.with_columns(self.batch.select("image_id", "split")[rows["scene"]]).select(
            _OUTPUT_SCHEMA.names()
        )

    def _has_capacity(self, answer_count: int) -> bool:
        """Return whether `answer_count` more rows fit without leaving exactly one row unfilled."""
        remaining = self.remaining_rows - answer_count
        return self.is_train or answer_count == 1 or remaining == 0 or remaining > 1

    def _try_question(self, state: _TemplateState) -> bool:
        try:
            question = TEMPLATES[state.name].generate(
                self.describer, self.random_stream.choose(self.scenes.single_indices)
            )
        except TemplateNotApplicableError:
            return False
        codes = self.executor.evaluate(question.program).copy()
        codes[self.question_to_scenes.get(question.text, [])] = -1
        scene_counts = np.bincount(codes + 1, minlength=len(state.answers) + 1)[1:].tolist()
        possible = [answer for answer, scenes in zip(state.answers, scene_counts, strict=False) if scenes]
        chosen = self._choose_answers(state, question.text, possible)
        for answer in chosen:
            matching_scenes = np.flatnonzero(codes == state.answers.index(answer))
            self._record_question(state, question, answer, matching_scenes, len(possible))
        return bool(chosen)

    def _choose_answers(self, state: _TemplateState, question: str, possible: list[str]) -> list[str]:
        """Return the answers for which to generate `question` now. An empty list rejects it."""
        if self.config.prior:
            weights = self.config.prior(state.name, question)
            if len(possible) < 2 or max(weights, key=weights.__getitem__) not in possible:
                return []
            return [
                self.random_stream.choose_weighted({answer: weights.get(answer, 0) for answer in possible})
            ]
        if len(possible) < len(state.answers):
            possible[:] = [answer for answer in possible if state.can_add_answer(answer)]
        if len(possible) < state.min_answers:
            return []
        if not self.is_train:
            return possible if self._has_capacity(len(possible)) else []
        min_count = min(state.answer_counts[answer] for answer in possible)
        rarest = [answer for answer in possible if state.answer_counts[answer] == min_count]
        return [self.random_stream.choose(rarest)]

    def _record_question(
        self,
        state: _TemplateState,
        question: Phrase,
        answer: str,
        matching_scenes: Indices,
        possible_count: int,
    ) -> None:
        question_counts = self.scene_question_counts[matching_scenes]
        least_used = matching_scenes[question_counts == question_counts.min()]
        scene = int(least_used[self.random_stream.draw_index(len(least_used))])
        self.scene_question_counts[scene] += 1
        self.remaining_rows -= 1
        state.rows += 1
        state.answer_counts[answer] += 1
        self.question_to_scenes.setdefault(question.text, []).append(scene)
        self.rows.append(
            (scene, state.name, question.text, serialise_program(question.program), answer, possible_count)
        )
