"""The contents of a leaderboard, and their computation. Field names are the keys of its JSON."""

from collections.abc import Sequence
from itertools import combinations

import msgspec
import numpy as np

from vqadata.core.dataset import Dataset
from vqadata.core.schema import sort_split_names
from vqadata.core.version import __version__
from vqadata.metrics.model_runs import ModelRuns
from vqadata.metrics.paired_tests import PairedTests, compare_models
from vqadata.metrics.result import Breakdown
from vqadata.metrics.score import (
    Grouping,
    build_breakdown,
    get_slice_columns,
    group_rows,
    list_breakdown_columns,
    make_estimator,
)

SIGNIFICANCE_LEVEL = 0.05
# A column with more values is broken down only on request.
_MAX_DEFAULT_GROUPS = 100


class RankedModel(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    #: Equal scores share a rank.
    rank: int
    overall: float
    low: float | None
    high: float | None
    #: The ranks that the corrected paired tests do not rule out.
    best_rank: int
    worst_rank: int
    #: Whether its difference from the next model is not significant.
    tied_with_next: bool
    #: The number of replies from which no answer could be extracted.
    unreadable: int
    breakdowns: dict[str, Breakdown]

    def format_rank_range(self) -> str:
        return " to ".join(dict.fromkeys(map(str, (self.best_rank, self.worst_rank))))


class PairedDifference(msgspec.Struct, frozen=True, kw_only=True):
    """The score of `first` minus that of `second`, which ranks no higher. The interval is uncorrected."""

    first: str
    second: str
    difference: float
    low: float | None
    high: float | None
    p_value: float
    adjusted_p_value: float
    significant: bool


class Standings(msgspec.Struct, frozen=True, kw_only=True):
    vqadata_version: str
    name: str
    metric: str
    description: str
    questions: int
    #: The number of split groups, which the intervals and tests treat as independent.
    clusters: int
    splits: list[str]
    higher_is_better: bool
    #: Best first.
    models: list[RankedModel]
    differences: list[PairedDifference]
    notes: list[str]


def compute_standings(data: Dataset, runs: ModelRuns, by: Sequence[str], name: str) -> Standings:
    definition, is_scored = runs.scorer.definition, runs.is_scored.to_numpy()
    cluster_codes = np.unique_inverse(runs.cluster_codes).inverse_indices
    estimators = {name: make_estimator(definition, rows, cluster_codes) for name, rows in runs.models.items()}
    overall = {name: estimator(np.zeros_like(cluster_codes))[0] for name, estimator in estimators.items()}
    sign = -1 if definition.higher_is_better else 1
    names = sorted(overall, key=lambda name: sign * overall[name].value)
    values = [overall[name].value for name in names]
    tests = compare_models(definition, [runs.models[name] for name in names], values, cluster_codes)
    is_significant = tests.adjusted_p_values < SIGNIFICANCE_LEVEL
    groupings = _select_groupings(data, by, is_scored)
    models = [
        RankedModel(
            name=name,
            rank=values.index(values[index]) + 1,
            overall=values[index],
            low=overall[name].low,
            high=overall[name].high,
            best_rank=1 + int(is_significant[index, :index].sum()),
            worst_rank=len(names) - int(is_significant[index, index:].sum()),
            tied_with_next=index + 1 < len(names) and not is_significant[index, index + 1],
            unreadable=runs.models[name].predictions.null_count(),
            breakdowns={
                column: build_breakdown(estimators[name], each) for column, each in groupings.items()
            },
        )
        for index, name in enumerate(names)
    ]
    return Standings(
        vqadata_version=__version__,
        name=name,
        metric=runs.scorer.metric,
        description=definition.description,
        questions=len(cluster_codes),
        clusters=int(cluster_codes.max()) + 1,
        splits=sort_split_names(runs.scorer.data.splits),
        higher_is_better=definition.higher_is_better,
        models=models,
        differences=[_build_difference(models, tests, *pair) for pair in combinations(range(len(names)), 2)],
        notes=runs.notes,
    )


def _select_groupings(data: Dataset, by: Sequence[str], is_scored: np.ndarray) -> dict[str, Grouping]:
    """Group by the requested columns, then by those slices and types that divide the scored rows."""
    slices = get_slice_columns(data)
    list_breakdown_columns(data, by)  # validates `by`
    groupings = {}
    for column in dict.fromkeys([*by, "split", *slices, *([] if slices else ["answer_type"])]):
        codes, names = group_rows(data, column)
        if column in by or 1 < np.count_nonzero(np.bincount(codes[is_scored])) <= _MAX_DEFAULT_GROUPS:
            groupings[column] = Grouping(codes[is_scored], names)
    return groupings


def _build_difference(
    models: list[RankedModel], tests: PairedTests, first: int, second: int
) -> PairedDifference:
    difference = round(models[first].overall - models[second].overall, 9)
    margin, p_value, adjusted_p_value = (float(matrix[first, second]) for matrix in tests)
    return PairedDifference(
        first=models[first].name,
        second=models[second].name,
        difference=difference,
        low=None if np.isnan(margin) else round(difference - margin, 9),
        high=None if np.isnan(margin) else round(difference + margin, 9),
        p_value=float(f"{p_value:.6g}"),
        adjusted_p_value=float(f"{adjusted_p_value:.6g}"),
        significant=adjusted_p_value < SIGNIFICANCE_LEVEL,
    )
