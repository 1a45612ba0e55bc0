"""The `leaderboard` function and its result."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import msgspec

from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_count
from vqadata.metrics.boxes import BoxConvention
from vqadata.metrics.model_runs import PredictionSources, score_models
from vqadata.report.document import Report
from vqadata.report.formatting import format_number, truncate_text
from vqadata.report.leaderboard.standings import PairedDifference, RankedModel, Standings, compute_standings
from vqadata.text.tables import format_text_table

_MAX_PRINTED_GROUPS = 30


class Leaderboard(Report):
    """Ranked models. It prints as a table, renders in a notebook, and saves as HTML or JSON."""

    def __init__(self, standings: Standings, printed_columns: Sequence[str] = ()) -> None:
        self.standings = standings
        self._printed_columns = printed_columns
        self._differences = {(each.first, each.second): each for each in standings.differences}

    @property
    def models(self) -> list[RankedModel]:
        """The models, best first."""
        return self.standings.models

    @property
    def differences(self) -> list[PairedDifference]:
        """The paired difference of every two models, with the higher-ranked one first."""
        return self.standings.differences

    @property
    def neighbour_differences(self) -> list[PairedDifference]:
        """The difference of each model from the next."""
        return [self._differences[first.name, second.name] for first, second in pairwise(self.models)]

    @property
    def headline(self) -> str:
        best, *others = self.models
        name, score = truncate_text(best.name), format_number(best.overall)
        if not others:
            return f"{name} scores {score}."
        tied = [each.second for each in self.differences if each.first == best.name and not each.significant]
        if not tied:
            rivals = truncate_text(others[0].name) if len(others) == 1 else f"all {len(others)} other models"
            return f"{name} leads with {score}, significantly ahead of {rivals}."
        rivals = truncate_text(tied[0]) if len(tied) == 1 else f"{len(tied)} other models"
        return f"{name} scores {score}, but cannot be told apart from {rivals}."

    def summary(self) -> list[str]:
        standings = self.standings
        has_unreadable = any(model.unreadable for model in self.models)
        rows = [["rank", "model", "score", "95% interval", "rank range", "lead over next", "unreadable"]]
        for model, lead in zip(self.models, [*self.neighbour_differences, None], strict=True):
            interval = "-" if model.low is None else f"{model.low:.2f} to {model.high:.2f}"
            lead_text = (
                "" if lead is None else f"{abs(lead.difference):.2f} {'*' if lead.significant else '='}"
            )
            cells = (str(model.rank), truncate_text(model.name, 40), f"{model.overall:.2f}", interval)
            rows.append([*cells, model.format_rank_range(), lead_text, f"{model.unreadable:,}"])
        lines = [
            self.headline,
            f"Metric: {standings.metric} ({standings.description}), on "
            f"{format_count(standings.questions, 'question')} of {' and '.join(standings.splits)}",
            "",
            *format_text_table([row if has_unreadable else row[:-1] for row in rows], 2),
        ]
        if self.differences:
            pairs = format_count(len(self.differences), "pair")
            lines += ["", f"* significant at 5%, corrected for {pairs} (Holm); = cannot be told apart."]
        for column in self._printed_columns:
            lines += ["", *self._format_breakdown(column)]
        return [*lines, *standings.notes]

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self.standings)
        return fields

    def to_html(self) -> str:
        from vqadata.report.leaderboard.page import render_leaderboard_page

        return render_leaderboard_page(self.standings, self.headline, self.neighbour_differences)

    def _format_breakdown(self, column: str) -> list[str]:
        groups = list(self.models[0].breakdowns[column])
        rows = [[f"By {column}", *(truncate_text(group, 14) for group in groups[:_MAX_PRINTED_GROUPS])]]
        for model in self.models:
            scores = (
                f"{model.breakdowns[column][group].value:.1f}" for group in groups[:_MAX_PRINTED_GROUPS]
            )
            rows.append([truncate_text(model.name, 40), *scores])
        omitted = [f"--json has all {len(groups):,} values."] if len(groups) > _MAX_PRINTED_GROUPS else []
        return [*format_text_table(rows), *omitted]


def leaderboard(
    data: Dataset,
    predictions: PredictionSources,
    *,
    metric: str | None = None,
    split: str | None = None,
    by: str | Sequence[str] = (),
    subset: bool = False,
    columns: Mapping[str, str] | None = None,
    as_written: bool = False,
    ignore_prompts: bool = False,
    box_format: str = "xywh",
    box_scale: float | None = None,
    name: str = "",
) -> Leaderboard:
    """Rank several models, with clustered intervals, corrected paired tests and scores by slice.

    Args:
        data: The dataset, from `load`.
        predictions: Files, directories with one file per model, or a mapping from model names to anything
            that `score` accepts.
        metric: By default the dataset's official metric, or else one inferred from its rows.
        split: Score this split only. By default, each labelled split that has a prediction.
        by: More columns to break the scores down by. The dataset's slices are always used.
        subset: Score the questions that every model predicts, even if others lack a prediction.
        columns: The predictions' headers for `question_id` and `answer`, if they are not recognised.
        as_written: Score the replies as they are, without extracting their final answers.
        ignore_prompts: Accept predictions whose prompt does not contain their question.
        box_format: The order of a predicted box's coordinates, as for `score`.
        box_scale: The coordinate of the image's far edges, as for `score`.
        name: The dataset's name in the page's title.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"data must be a Dataset from vqadata.load, not {type(data).__name__}.")
    by = [by] if isinstance(by, str) else list(by)
    data.validate_columns(*by)
    runs = score_models(
        data, predictions, metric=metric, split=split, subset=subset, columns=columns, as_written=as_written,
        ignore_prompts=ignore_prompts, box_convention=BoxConvention(box_format, box_scale),
    )  # fmt: skip
    return Leaderboard(compute_standings(data, runs, by, name), by)
