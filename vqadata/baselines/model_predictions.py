"""The predictions of models that ran without and with the images, and what vision gains them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Mask
from vqadata.core.indexing import scatter_values
from vqadata.errors import InputError
from vqadata.metrics.accuracy import Scores
from vqadata.metrics.model_runs import PredictionSources, score_models

#: Under a metric with partial credit, a row counts as answered from this score.
MIN_CORRECT_SCORE = 0.5
_RUN_LABEL = re.compile(r"blind|sighted|[\W_]")


@dataclass(frozen=True)
class ModelPredictions:
    """Several models' answers and scores, aligned with the labelled rows of a dataset."""

    #: The rows that every model predicts.
    is_scored: Mask
    #: By model name. Null where the reply is unreadable, and outside `is_scored`.
    answers: dict[str, pl.Series]
    #: By model name. NaN outside `is_scored`.
    scores: dict[str, Scores]
    notes: list[str]

    @classmethod
    def from_sources(cls, data: Dataset, sources: PredictionSources, rows: Mask, **options: Any) -> Self:
        """Score `sources` on `data`, and keep the rows in the mask `rows`. `options` go to `score_models`."""
        runs = score_models(data, sources, **options)
        is_scored, answers, scores = runs.is_scored.to_numpy(), {}, {}
        for name, run in runs.models.items():
            is_blank = (run.replies.str.strip_chars() == "").arg_true()
            readable = run.predictions.clone().scatter(is_blank, None)
            answers[name] = scatter_values(readable, np.flatnonzero(is_scored), len(rows)).filter(rows)
            all_scores = np.full(len(rows), np.nan)
            all_scores[is_scored] = run.scores
            scores[name] = all_scores[rows]
        return cls(is_scored[rows], answers, scores, runs.notes)

    def compute_means(self, rows: Mask) -> dict[str, float]:
        """Return each model's score on `rows` in percent. The result is empty if none of them is scored."""
        if not (rows := rows & self.is_scored).any():
            return {}
        return {name: round(100 * float(scores[rows].mean()), 6) for name, scores in self.scores.items()}


def parse_prediction_columns(entries: Sequence[str]) -> dict[str, str]:
    """Convert a step's `NAME=HEADER` entries to the `columns` of `score_models`."""
    if invalid := [entry for entry in entries if "=" not in entry]:
        raise InputError(f"--prediction-column needs NAME=HEADER, as in answer=response, not {invalid[0]!r}.")
    return dict(entry.split("=", 1) for entry in entries)


def list_model_notes(blind: ModelPredictions | None, sighted: ModelPredictions | None) -> list[str]:
    """Return which rows were not scored, and how many replies of each model were unreadable."""
    notes: list[str] = []
    for label, models in (("blind", blind), ("sighted", sighted)):
        if models:
            counts = {name: models.is_scored.sum() - each.count() for name, each in models.answers.items()}
            listed = ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)
            notes += [*models.notes, *([f"Unreadable {label} replies: {listed}."] if listed else [])]
    return list(dict.fromkeys(notes))


class VisionGain(msgspec.Struct, frozen=True):
    """A sighted model's score compared with blind ones, in points."""

    model: str
    #: The same model's blind run if there is one, else the best blind model.
    blind_model: str
    #: The score of `model` minus that of `blind_model`.
    gain: float
    #: The best blind model that has no sighted run. Null, like `leakage`, if there is none or no own run.
    text_model: str | None = None
    #: MMStar's multimodal leakage: by how much the model's own blind run exceeds `text_model`, or 0.
    leakage: float | None = None


def compute_vision_gains(blind: Mapping[str, float], sighted: Mapping[str, float]) -> list[VisionGain]:
    """Compare scores by model name. Names that differ only by `blind` or `sighted` are runs of one model."""
    blind_names = {_strip_run_label(name): name for name in blind}
    own_runs = {name: blind_names.get(_strip_run_label(name)) for name in sighted}
    text_model = max((n for n in blind if n not in own_runs.values()), key=blind.__getitem__, default=None)
    gains = []
    for name, own_run in own_runs.items() if blind else ():
        reference = own_run or max(blind, key=blind.__getitem__)
        gain = VisionGain(name, reference, round(sighted[name] - blind[reference], 6))
        if own_run and text_model:
            leakage = round(max(0.0, blind[own_run] - blind[text_model]), 6)
            gain = msgspec.structs.replace(gain, text_model=text_model, leakage=leakage)
        gains.append(gain)
    return gains


def _strip_run_label(name: str) -> str:
    return _RUN_LABEL.sub("", name.lower())
