import numpy as np
import polars as pl

from vqadata.baselines.context import BaselineContext
from vqadata.baselines.question_only import QuestionOnlyBaseline
from vqadata.core.dataset import Dataset, Results
from vqadata.errors import InputError
from vqadata.steps.step import step


class BlindScoresResults(Results, frozen=True):
    metric: str
    #: The mean blind score of each split that was scored, in percent.
    by_split: dict[str, float]
    #: Labelled splits with too few images for cross-validation.
    skipped: list[str]

    def summary(self) -> list[str]:
        scores = ", ".join(f"{name} {value:.2f}" for name, value in self.by_split.items())
        return [f"Out-of-fold question-only score ({self.metric}): {scores}."] + [
            f"{name} has no blind scores: its questions share one image or group." for name in self.skipped
        ]


@step
def blind_scores(data: Dataset, *, split: str | None = None, seed: int = 0) -> Dataset:
    """Add each row's out-of-fold blind score.

    The question-only model is cross-validated within each labelled split, in five folds grouped by image,
    so no split is trained on another. `blind_prediction` is its answer, `blind_score` that answer's score
    under the dataset's metric, and `blind_confidence` the model's predicted score. They are null for the
    rows that are not scored.
    """
    context = BaselineContext(data, seed=seed)
    is_selected = context.mask_split(split) & context.labelled
    split_masks = {
        name: mask for name in data.splits if (mask := is_selected & context.mask_split(name)).any()
    }
    scorable_masks = {
        name: mask for name, mask in split_masks.items() if len(context.units.select_rows(mask)) > 1
    }
    if not scorable_masks:
        raise InputError("Blind scores need a split with answers, and with at least two images or groups.")
    predictions = QuestionOnlyBaseline(context).predict_and_score(
        context.make_within_split_folds(is_selected)
    )
    scores = predictions["score"].to_numpy()
    means = {name: round(100 * float(np.mean(scores[mask])), 6) for name, mask in scorable_masks.items()}
    results = BlindScoresResults(
        metric=context.scorer.metric,
        by_split=means,
        skipped=[name for name in split_masks if name not in scorable_masks],
    )
    return data.with_columns(*predictions.select(pl.all().name.prefix("blind_"))).reporting(results)
