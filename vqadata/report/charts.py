"""The geometry of the report's charts. The templates draw it."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from vqadata.bias.priors import AnswerPrior
from vqadata.bias.question_prefixes import QuestionPrefix
from vqadata.report.findings import Findings
from vqadata.report.formatting import truncate_text

# Dark enough for white labels, and distinct under the common kinds of colour blindness.
COLOURS = ("#2563a8", "#c2610c", "#0f7f74", "#a33d8f", "#6b7a1f", "#5b54c9", "#b23a48", "#55687d")

_MAX_SPLITS = 4
_MIN_ANSWER_FRACTION, _MIN_COVERAGE = 0.015, 0.3
_RING_EDGES = (58, 128, 190, 246, 298)
_LETTER_WIDTH, _LINE_HEIGHT = 6.6, 12


class Colour(NamedTuple):
    fill: str
    text: str = "#fff"


# "white" must not be drawn in red, so answers that are colours get their own.
_DARK_FILLS = {
    "black": "#0a0b0d", "blue": "#2563a8", "brown": "#85552c", "cyan": "#0e8294", "gray": "#6f7782",
    "green": "#2f7d3b", "grey": "#6f7782", "orange": "#c2610c", "purple": "#7a4bb0", "red": "#c0392f",
}  # fmt: skip
_LIGHT_FILLS = {
    "pink": "#eda3c0", "silver": "#b9bfc8", "tan": "#d2b48c", "white": "#fdfdfb", "yellow": "#ecc83c",
}  # fmt: skip
_NAMED_COLOURS = {name: Colour(fill) for name, fill in _DARK_FILLS.items()} | {
    name: Colour(fill, text="#1b2330") for name, fill in _LIGHT_FILLS.items()
}
_YES_AND_NO = ("yes", "no")


class Segment(NamedTuple):
    answer: str
    colour: Colour
    start: float
    fraction: float


class PriorChart(NamedTuple):
    """One question type: a bar for each split, in which an answer keeps its colour."""

    question_type: str
    #: The fraction of the rows whose answers are drawn.
    coverage: float
    answers: dict[str, Colour]
    bars: dict[str, list[Segment]]
    shift: float | None


class Arc(NamedTuple):
    path: str
    colour_index: int
    depth: int
    prefix: str
    fraction: float
    #: Empty where the arc is too narrow for a label.
    label: str
    label_transform: str


def build_prior_charts(findings: Findings, count: int) -> list[PriorChart]:
    """Return charts of the largest question types."""
    if not (priors := findings.priors):
        return []
    splits = list(dict.fromkeys([priors.reference, findings.main_split, *priors.splits]))[:_MAX_SPLITS]
    charts = [
        _build_prior_chart(name, bars, findings.main_split)
        for name, by_split in list(priors.by_question_type.items())[: 3 * count]
        if (bars := {split: prior for split, prior in by_split.items() if split in splits})
    ]
    return _select_charts(charts, count)


def build_paired_charts(before: Findings, after: Findings, count: int) -> list[PriorChart]:
    """Return charts of the largest types that two datasets have in common, with bars for both."""
    if not before.priors or not after.priors:
        return []
    sides = {"before": (before.priors, before.main_split), "after": (after.priors, after.main_split)}
    common = [name for name in before.priors.by_question_type if name in after.priors.by_question_type]
    charts = [
        _build_prior_chart(name, bars, None)
        for name in common[: 3 * count]
        if (
            bars := {
                f"{side}, {split}": prior
                for side, (priors, main) in sides.items()
                for split, prior in priors.by_question_type[name].items()
                if split in (priors.reference, main)
            }
        )
    ]
    return _select_charts(charts, count)


def _build_prior_chart(question_type: str, bars: dict[str, AnswerPrior], main: str | None) -> PriorChart:
    fractions = {
        name: {answer: rows / prior.questions for answer, rows in prior.top_answers.items()}
        for name, prior in bars.items()
    }
    rows = sum((Counter(prior.top_answers) for prior in bars.values()), Counter[str]())
    questions = sum(prior.questions for prior in bars.values())
    modes = [next(iter(bar)) for bar in fractions.values()]
    common = [answer for answer, count in rows.most_common() if count >= _MIN_ANSWER_FRACTION * questions]
    first = next(iter(fractions.values()))
    answers = sorted(list(dict.fromkeys(modes + common))[: len(COLOURS)], key=lambda a: -first.get(a, 0))
    colours = _assign_colours(answers)

    def iter_segments(bar: dict[str, float]) -> Iterator[Segment]:
        start = 0.0
        for answer in answers:
            if fraction := bar.get(answer):
                yield Segment(answer, colours[answer], start, fraction)
                start += fraction

    return PriorChart(
        question_type=question_type,
        coverage=sum(rows[answer] for answer in answers) / questions,
        answers=colours,
        bars={name: list(iter_segments(bar)) for name, bar in fractions.items()},
        shift=bars[main].shift if main in bars else None,
    )


def _assign_colours(answers: list[str]) -> dict[str, Colour]:
    if all(answer in _NAMED_COLOURS for answer in answers):
        return {answer: _NAMED_COLOURS[answer] for answer in answers}
    ordered = sorted(answers, key=lambda answer: (*_YES_AND_NO, answer).index(answer))
    return {answer: Colour(COLOURS[ordered.index(answer)]) for answer in answers}


def _select_charts(charts: list[PriorChart], count: int) -> list[PriorChart]:
    """Return `count` charts. Types with no frequent answer come last, because their bars are nearly empty."""
    return sorted(charts, key=lambda chart: chart.coverage < _MIN_COVERAGE)[:count]


def build_sunburst(root: QuestionPrefix) -> list[Arc]:
    """Return concentric arcs of the question prefixes around the origin, clockwise from the top."""

    def iter_arcs(
        parent: QuestionPrefix, start: float, words: tuple[str, ...], colour: int | None
    ) -> Iterator[Arc]:
        for rank, node in enumerate(parent.following):
            fraction = node.questions / root.questions
            node_colour = rank % len(COLOURS) if colour is None else colour
            yield _build_arc((*words, node.word), start, fraction, node_colour)
            yield from iter_arcs(node, start, (*words, node.word), node_colour)
            start += fraction

    return list(iter_arcs(root, 0, (), None))


def _build_arc(words: tuple[str, ...], start: float, fraction: float, colour: int) -> Arc:
    inner, outer = _RING_EDGES[len(words) - 1 : len(words) + 1]
    end = start + min(fraction, 0.9995)  # an arc whose ends meet is not drawn

    def format_point(radius: float, turns: float) -> str:
        return f"{radius * math.sin(math.tau * turns):.1f} {-radius * math.cos(math.tau * turns):.1f}"

    large = int(fraction > 0.5)
    path = (
        f"M{format_point(outer, start)}A{outer} {outer} 0 {large} 1 {format_point(outer, end)}"
        f"L{format_point(inner, end)}A{inner} {inner} 0 {large} 0 {format_point(inner, start)}Z"
    )
    radius, degrees = (inner + outer) / 2, 360 * (start + fraction / 2)
    has_room = math.tau * radius * fraction >= _LINE_HEIGHT
    label = truncate_text(words[-1], int((outer - inner) / _LETTER_WIDTH)) if has_room else ""
    transform = f"rotate({degrees - 90:.1f}) translate({radius}) rotate({180 * (degrees > 180)})"
    return Arc(path, colour, len(words), truncate_text(" ".join(words)), fraction, label, transform)
