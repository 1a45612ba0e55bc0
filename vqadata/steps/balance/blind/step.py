from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from vqadata.baselines.context import choose_metric
from vqadata.baselines.model_predictions import ModelPredictions, parse_prediction_columns
from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Mask
from vqadata.errors import CheckError, InputError
from vqadata.steps._labelled_rows import LabelledRows
from vqadata.steps.balance.blind.baseline_filter import filter_by_baselines
from vqadata.steps.balance.blind.model_filter import filter_by_models
from vqadata.steps.balance.blind.question_filter import filter_by_question_model
from vqadata.steps.step import Fraction, PositiveInt, step

_DEFAULT_KEEP = 0.85


@step
def blind(
    data: Dataset,
    *,
    keep: Fraction | None = None,
    rounds: PositiveInt = 8,
    baselines: Literal["all", "question-only"] = "all",
    strict: bool = False,
    blind_predictions: Sequence[Path] = (),
    max_correct: Annotated[int, msgspec.Meta(ge=0)] | None = None,
    predictions: Sequence[Path] = (),
    subset: bool = False,
    prediction_column: Sequence[str] = (),
    ignore_prompts: bool = False,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Drop the questions that are answered without the image, by the blind baselines or by your models.

    Each round refits the audit's blind baselines, split-aware ones included, and drops some of the correct
    answers of those that are above chance. Dropping stops at chance, because going lower would create the
    opposite bias. With `--blind-predictions`, those models replace the baselines. A question is kept or
    dropped with its rephrasings and rotations.

    Args:
        keep: Keep at least this fraction of the labelled rows. More are kept if chance is reached first.
            By default 0.85, and no limit with `--blind-predictions`.
        rounds: Refit the baselines at most this many times.
        baselines: `question-only` filters against that model alone, cross-validated.
        strict: Also bring question-only within 2 points of a constant answer. Fail, with the scores
            reached, unless that holds and every baseline is at chance.
        blind_predictions: The predictions of models that ran without the images: one file per model, or
            directories of them.
        max_correct: Drop every question that more than this many blind models answer. By default 0 for
            open questions, while yes/no and multiple choice are filtered only until the models are at chance.
        predictions: The predictions of models that saw the images, to report their gain from vision.
        subset: Filter the questions that every blind model predicts, and keep those that lack a prediction.
        prediction_column: `answer=HEADER` or `question_id=HEADER`, if the files' columns are not recognised.
        ignore_prompts: Accept predictions whose prompts differ from their questions.
    """
    if blind_predictions and (strict or baselines != "all"):
        raise InputError(
            "--strict and --baselines are for the baselines, which --blind-predictions replaces."
        )
    if not blind_predictions and (predictions or subset or max_correct is not None):
        raise InputError("--max-correct, --predictions and --subset need --blind-predictions.")
    if strict and baselines != "all":
        raise InputError("--strict checks every baseline, so it needs --baselines all.")
    labelled = LabelledRows.from_dataset(data, split)

    def compute_budget(rows: Mask) -> int:
        return int(round((1 - (_DEFAULT_KEEP if keep is None else keep)) * rows.sum(), 6))

    results: Results
    if blind_predictions:
        read_models = partial(
            ModelPredictions.from_sources, data, rows=labelled.is_member, metric=choose_metric(data),
            split=split, subset=subset, columns=parse_prediction_columns(prediction_column),
            ignore_prompts=ignore_prompts,
        )  # fmt: skip
        models, sighted = read_models(blind_predictions), read_models(predictions) if predictions else None
        budget = len(labelled) if keep is None else compute_budget(models.is_scored)
        is_kept, results = filter_by_models(labelled, models, sighted, max_correct, budget, seed)
    elif baselines == "question-only":
        is_kept, results = filter_by_question_model(
            labelled, compute_budget(labelled.is_selected), rounds, seed
        )
    else:
        is_kept, results = filter_by_baselines(
            labelled, compute_budget(labelled.is_selected), rounds, strict, seed
        )
        if strict and results.shortfall:
            raise CheckError(results.shortfall)
    return labelled.filter_dataset(is_kept, "answered without the picture").reporting(results)
