"""The leaderboard as one HTML page, and the geometry of its charts."""

import math
from typing import NamedTuple

from vqadata.report.leaderboard.standings import PairedDifference, Standings
from vqadata.report.rendering import render_template

_MAX_MATRIX_MODELS = 30
_MAX_SLICE_COLUMNS = 8
_MAX_SLICE_GROUPS = 40
_MAX_TICKS = 7


class Axis(NamedTuple):
    ticks: list[float]

    def locate(self, value: float) -> float:
        """Return the position of `value`, in percent of the axis length."""
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


class SliceTable(NamedTuple):
    column: str
    #: The question count of each group that is shown.
    groups: dict[str, int]
    omitted_count: int
    #: For each model, each group's score and its shade from 0 (the table's worst) to 1 (its best).
    cells: list[list[tuple[float, float]]]
    best_scores: list[float]


def render_leaderboard_page(standings: Standings, headline: str, neighbours: list[PairedDifference]) -> str:
    models = standings.models
    bounds = [
        value for model in models for value in (model.low, model.overall, model.high) if value is not None
    ]
    return render_template(
        "leaderboard.html",
        standings=standings,
        headline=headline,
        neighbours=neighbours,
        axis=_build_axis(min(bounds), max(bounds)),
        matrix_models=models[:_MAX_MATRIX_MODELS],
        differences={(each.first, each.second): each for each in standings.differences},
        slices=[_build_slice_table(standings, column) for column in models[0].breakdowns][
            :_MAX_SLICE_COLUMNS
        ],
    )


def _build_axis(low: float, high: float) -> Axis:
    """Return round ticks that enclose `low` and `high`."""
    min_step = (high - low or 1) / (_MAX_TICKS - 1)
    magnitude = 10.0 ** math.floor(math.log10(min_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)
    first = math.floor(low / step)
    return Axis(
        [round(index * step, 9) for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
    )


def _build_slice_table(standings: Standings, column: str) -> SliceTable:
    breakdown = standings.models[0].breakdowns[column]
    largest = set(sorted(breakdown, key=lambda group: -breakdown[group].rows)[:_MAX_SLICE_GROUPS])
    groups = {group: estimate.rows for group, estimate in breakdown.items() if group in largest}
    scores = [[model.breakdowns[column][group].value for group in groups] for model in standings.models]
    select_best, select_worst = (max, min) if standings.higher_is_better else (min, max)
    best, worst = select_best(map(select_best, scores)), select_worst(map(select_worst, scores))
    return SliceTable(
        column=column,
        groups=groups,
        omitted_count=len(breakdown) - len(groups),
        cells=[[(score, (score - worst) / (best - worst or 1)) for score in row] for row in scores],
        best_scores=[select_best(group_scores) for group_scores in zip(*scores, strict=True)],
    )
