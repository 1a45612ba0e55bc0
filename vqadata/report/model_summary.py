"""The sentences and tables that describe the models whose predictions were passed to the audit."""

from collections.abc import Iterator

from vqadata.bias.model_comparison import AnsweredFractions, ModelComparison
from vqadata.report.findings import Finding, Findings
from vqadata.report.formatting import truncate_text

_MAX_COUNT_COLUMNS = 5
_MAX_GAIN_SENTENCES = 3
_MAX_TERMINAL_ROWS = 13


def describe_models(findings: Findings) -> Iterator[Finding]:
    if not findings.baselines:
        return
    sentences = []
    if comparison := _get_comparison(findings):
        answered = comparison.answered
        model_count = len(answered.at_least)
        if model_count > 1:
            sentences.append(
                f"At least one of {model_count} blind models answers {answered.at_least[0]:.1f}% of "
                f"{findings.main_split}, and all answer {answered.at_least[-1]:.1f}%. Guessing would give "
                f"{answered.chance[0]:.1f}% and {answered.chance[-1]:.1f}%."
            )
        for each in sorted(comparison.vision_gains, key=lambda each: -each.gain)[:_MAX_GAIN_SENTENCES]:
            text = f"The gain from vision of {each.model} is {each.gain:.1f} points, over {each.blind_model}."
            if each.leakage is not None:
                text += f" Its leakage is {each.leakage:.1f}, over {each.text_model}."
            sentences.append(text)
    yield from (Finding("note", "baselines", text) for text in [*sentences, *findings.baselines.model_notes])


def build_answered_table(findings: Findings, max_rows: int = _MAX_TERMINAL_ROWS) -> list[list[str]]:
    """Return the percentage of rows that at least k blind models answer, overall and by slice."""
    if not (comparison := _get_comparison(findings)):
        return []
    model_count, last_column = len(comparison.answered.at_least), _MAX_COUNT_COLUMNS - 1
    indices = sorted({round(column * (model_count - 1) / last_column) for column in range(last_column + 1)})

    def format_row(label: str, entry: AnsweredFractions) -> list[str]:
        cells = (f"{entry.at_least[index]:.1f} ({entry.chance[index]:.1f})" for index in indices)
        return [truncate_text(label, 45), f"{entry.questions:,}", *cells]

    rows = [format_row(findings.main_split, comparison.answered)]
    rows += [
        format_row(f"{c}: {each.name}", each) for c, values in comparison.by_slice.items() for each in values
    ]
    counts = (f"{index + 1}{'+' * (index + 1 < model_count)} of {model_count}" for index in indices)
    return [["% answered blind (chance)", "questions", *counts], *rows[:max_rows]]


def build_gain_table(findings: Findings) -> list[list[str]]:
    comparison = _get_comparison(findings)
    return [["sighted model, over blind model", "gain from vision", "leakage"]] + [
        [
            f"{each.model}, over {each.blind_model}",
            f"{each.gain:.1f}",
            "-" if each.leakage is None else f"{each.leakage:.1f}",
        ]
        for each in (comparison.vision_gains if comparison else ())
    ]


def _get_comparison(findings: Findings) -> ModelComparison | None:
    return findings.baselines.models.get(findings.main_split) if findings.baselines else None
