"""The blind score that steps report before and after their work, from the audit's baselines."""

from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.baselines.strongest import StrongestBlindScore, measure_blind_score
from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Mask
from vqadata.core.hashing import uniform
from vqadata.core.schema import IS_LABELLED
from vqadata.steps._labelled_rows import LabelledRows


class BlindScore(msgspec.Struct, frozen=True):
    """Scores in percent. A score is null if there were no rows to fit on or to score."""

    method: str
    before: float | None
    after: float | None
    #: The score of a constant answer after the step, or of chance on multiple choice.
    floor: float | None = None
    #: Each measurement in full, with its split, its interval and the score of every baseline.
    details: dict[str, StrongestBlindScore | None] = {}
    #: The score if as many questions of each split had been dropped at random, for a step that drops some.
    random_removal: float | None = None

    def format_summary(self) -> str:
        before, after = ("n/a" if score is None else f"{score:.1f}" for score in (self.before, self.after))
        floor = "" if self.floor is None else f", floor {self.floor:.1f}"
        control = "" if self.random_removal is None else f" Random removal gives {self.random_removal:.1f}."
        return f"Blind score {before} -> {after}{floor} ({self.method}).{control}"


class BlindScoreResults(Results, frozen=True):
    blind_score: BlindScore

    def summary(self) -> list[str]:
        return [self.blind_score.format_summary()]


def compare_blind_scores(
    before: StrongestBlindScore | None, after: StrongestBlindScore | None, scope: str = "on {split}"
) -> BlindScore:
    """Combine two measurements. `scope` says what they compare, and may contain `{split}`."""
    measurements = [score for score in (before, after) if score]
    if not measurements:
        return BlindScore("no baseline applies", None, None)
    parts = [
        scope.format(split=measurements[-1].split),
        " -> ".join(dict.fromkeys(score.baseline for score in measurements)),
    ]
    if measurements[-1].cross_validated:
        parts.append("cross-validated")
    if any(score.sample_fraction < 1 for score in measurements):
        parts.append("estimated on a sample, so the audit may find more")
    return BlindScore(
        method="; ".join(parts),
        before=before.value if before else None,
        after=after.value if after else None,
        floor=after.floor if after else None,
        details={"before": before, "after": after},
    )


def evaluate_balancing(
    before: Dataset, after: Dataset, options: dict[str, Any], results: dict[str, Any]
) -> list[Results]:
    """Score the step's `split`, or else the audit's main split, before and after a balancing step."""
    if "blind_score" in results:
        return []
    seed = options.get("seed", 0)
    change = _score_change(before, after, options.get("split"), seed)
    if len(after) < len(before) and (score := change.details.get("after")):
        control = measure_blind_score(_remove_at_random(before, after, seed), split=score.split, seed=seed)
        change = msgspec.structs.replace(change, random_removal=control.value if control else None)
    return [BlindScoreResults(change)]


def score_rebalancing(labelled: LabelledRows, is_kept: Mask) -> BlindScore:
    """Compare all selected rows with those that would remain if only `is_kept` were kept."""
    splits = labelled.get_column("split").filter(labelled.is_selected).unique()
    remaining = labelled.filter_dataset(is_kept | ~labelled.is_selected, "not kept")
    return _score_change(labelled.data, remaining, splits.item() if len(splits) == 1 else None)


def score_subsets(
    data: Dataset, subsets: dict[str, Mask], split: str | None, scope: str, seed: int = 0
) -> dict[str, BlindScore]:
    """Compare all rows of `split`, or else of the audit's main split, with its rows in each subset."""
    score = measure_blind_score(data, split=split, subsets=subsets, seed=seed)
    overall, by_subset = (
        (msgspec.structs.replace(score, by_subset={}), score.by_subset) if score else (None, {})
    )
    return {name: compare_blind_scores(overall, by_subset.get(name), scope) for name in subsets}


def compute_accuracy(scores: Mask | NDArray[np.float64], row_mask: Mask) -> float | None:
    """Return the mean of `scores` over `row_mask` in percent, or None if it selects no row."""
    return round(100 * float(scores[row_mask].mean()), 6) if row_mask.any() else None


def _score_change(before: Dataset, after: Dataset, split: str | None, seed: int = 0) -> BlindScore:
    score_before = measure_blind_score(before, split=split, weights=_get_weights(before), seed=seed)
    if score_before is None or score_before.split not in after.splits:
        return compare_blind_scores(score_before, None)
    score_after = measure_blind_score(after, split=score_before.split, weights=_get_weights(after), seed=seed)
    return compare_blind_scores(score_before, score_after)


def _remove_at_random(before: Dataset, after: Dataset, seed: int) -> Dataset:
    """Return random labelled questions of `before`, with as many rows in each split as `after` has."""
    labelled = LabelledRows.from_dataset(before)
    draws = uniform(labelled.get_column("question_id"), seed, "random removal")[labelled.row_to_original]
    rows = labelled.rows.select("split").with_columns(draw=draws)
    sizes = pl.col("split").replace_strict(after.where(IS_LABELLED).splits, default=0)
    return labelled.rows.where(rows.select(pl.col("draw").rank("min").over("split") <= sizes).to_series())


def _get_weights(data: Dataset) -> NDArray[np.float64] | None:
    """Return the column that `balance priors --weights` wrote, if there is one."""
    if "weight" not in data.columns or "weight" in data.metadata.carried:
        return None
    return data.select("weight").to_series().fill_null(1).to_numpy()
