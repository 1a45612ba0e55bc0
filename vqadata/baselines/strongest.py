"""The strongest blind score of a dataset: the best of the baselines that never see the image."""

from collections.abc import Mapping

import msgspec
import numpy as np
from numpy.typing import NDArray

from vqadata.baselines.context import BaselineContext, choose_main_split
from vqadata.baselines.registry import BASELINES, run_baseline, score_predictions, select_baselines
from vqadata.baselines.sampling import SampleContext
from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Mask
from vqadata.images.units import SplitGroups, skip_duplicate_detection
from vqadata.metrics.accuracy import Scores
from vqadata.metrics.intervals import Estimate, estimate_mean

#: With more labelled rows than this, the score is measured on a sample.
MAX_EXACT_ROWS = 50_000


class StrongestBlindScore(msgspec.Struct, frozen=True, kw_only=True):
    """Scores are in percent."""

    baseline: str
    value: float
    #: The 95% interval, clustered by split group. Null with a single group.
    low: float | None
    high: float | None
    #: The score of a constant answer, or of chance on multiple choice.
    floor: float | None
    #: The score of every blind baseline that applies.
    scores: dict[str, float]
    split: str
    metric: str
    cross_validated: bool
    #: The fraction of the split's labelled rows that were scored.
    sample_fraction: float
    #: The same measures on each requested subset that has rows.
    by_subset: dict[str, StrongestBlindScore] = {}

    def format_summary(self) -> str:
        """Return text such as `28.6 on test (question-only; 95% interval 27.8 to 29.4; floor 24.1)`."""
        details = [f"{self.baseline}, cross-validated" if self.cross_validated else self.baseline]
        if self.low is not None:
            details.append(f"95% interval {self.low:.1f} to {self.high:.1f}")
        if self.floor is not None:
            details.append(f"floor {self.floor:.1f}")
        if self.sample_fraction < 1:
            details.append(
                f"estimated on a {100 * self.sample_fraction:.2g}% sample, so the audit may find more"
            )
        return f"{self.value:.1f} on {self.split} ({'; '.join(details)})"


def measure_blind_score(
    data: Dataset,
    *,
    split: str | None = None,
    weights: Mask | NDArray[np.float64] | None = None,
    subsets: Mapping[str, Mask] | None = None,
    seed: int = 0,
    groups: SplitGroups | None = None,
) -> StrongestBlindScore | None:
    """Return the best score on `split` of the audit's blind baselines, split-aware ones included.

    Up to `MAX_EXACT_ROWS` labelled rows, this is the audit's `blind` measure, except that no image is read:
    near-duplicates share a fold only if they are already marked. Above that, whole split groups are
    sampled by a seeded hash. The priors still count every training row, but the question-only model is
    fitted on the sample, so it scores lower than in the audit.

    The result is None if no baseline can be scored: without labelled rows, or under BLEU or box IoU.

    Args:
        data: The dataset. Baselines are fitted on its train split, or else cross-validated.
        split: The split to score. By default, that of the audit's headline.
        weights: A weight or mask for each row of `data`, applied in scoring but not in fitting.
        subsets: Named masks of the rows of `data`, each scored within `split` from the same fits.
        seed: Determines the folds and the sample.
        groups: `units(data)`, if the caller has computed it.
    """
    data = skip_duplicate_detection(data)
    context = BaselineContext(data, seed=seed, units=groups)
    if not context.labelled.any():
        return None
    data_rows = np.flatnonzero(context.labelled)  # maps the rows of `context` to those of `data`
    is_selected = context.mask_split(split)[context.labelled]
    if not is_selected.any():
        return None
    context = context.select_labelled()
    sizes = context.data.splits
    split = list(sizes)[context.row_to_split[is_selected.argmax()]] if split else choose_main_split(sizes)
    is_scored = context.mask_split(split)
    if len(context.labelled) > MAX_EXACT_ROWS:
        context = SampleContext(context, split)
        data_rows, is_scored = data_rows[context.is_sampled], context.is_scored
    row_weights = np.ones(len(data_rows)) if weights is None else weights[data_rows].astype(np.float64)
    rows = is_scored & (row_weights > 0)
    metric = context.scorer.definition
    if (metric.aggregate and not metric.mean_metric) or context.scorer.metric == "iou" or not rows.any():
        return None

    # Without a train split, the audit cross-validates over all splits together.
    predicted_split = split if context.is_train.any() else None
    scores = {
        name: score_predictions(context, run_baseline(context, name, predicted_split))
        for name, definition in select_baselines(context, predicted_split).items()
        if definition.counts_as_blind
    }
    scores = {name: row_scores for name, row_scores in scores.items() if not np.isnan(row_scores[rows]).any()}
    if not scores:
        return None

    def summarise_rows(mask: Mask) -> StrongestBlindScore:
        estimates = {
            name: _estimate_weighted_mean(context, scores[name][mask], mask, row_weights[mask])
            for name in scores
        }
        values = {name: estimate.value for name, estimate in estimates.items()}
        best = max(values, key=values.__getitem__)
        return StrongestBlindScore(
            baseline=best,
            value=values[best],
            low=estimates[best].low,
            high=estimates[best].high,
            floor=compute_floor(context, mask, values),
            scores=values,
            split=split,
            metric=context.scorer.get_mean_metric(),
            cross_validated=not (context.is_train & ~context.mask_split(split)).any(),
            sample_fraction=int(is_scored.sum()) / sizes[split],
        )

    masks = {name: rows & mask[data_rows] for name, mask in (subsets or {}).items()}
    by_subset = {name: summarise_rows(mask) for name, mask in masks.items() if mask.any()}
    return msgspec.structs.replace(summarise_rows(rows), by_subset=by_subset)


def compute_chance(context: BaselineContext, rows: Mask) -> float | None:
    """Return the expected score of a random option on `rows`, or None unless all are multiple choice."""
    if not context.has_options[rows].all():
        return None
    return round(100 * float(np.mean(1 / context.scorer.options.sizes[rows])), 9)


def compute_floor(context: BaselineContext, rows: Mask, scores: Mapping[str, float]) -> float | None:
    """Return chance if `rows` are multiple choice, else the best of `scores` that is a constant's."""
    constants = (value for name, value in scores.items() if name in BASELINES and BASELINES[name].is_constant)
    return compute_chance(context, rows) or max(constants, default=None)


def _estimate_weighted_mean(
    context: BaselineContext, scores: Scores, rows: Mask, weights: NDArray[np.float64]
) -> Estimate:
    if np.ptp(weights):  # linearise, so that the unweighted mean has the weighted mean's value and variance
        mean = np.average(scores, weights=weights)
        scores = mean + (scores - mean) * weights / weights.mean()
    return estimate_mean(scores, context.units.row_to_group[rows])
