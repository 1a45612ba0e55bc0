"""The audit's part of a dataset card: Markdown text, and a chart of the priors."""

from vqadata.bias.baseline_scores import BaselineScores
from vqadata.report.audit import Audit
from vqadata.report.charts import build_prior_charts
from vqadata.report.rendering import render_template
from vqadata.report.terminal import build_baseline_table, build_split_table
from vqadata.text.tables import escape_markdown, format_markdown_table

_MAX_CHARTS = 6


def render_card_section(audit: Audit, chart: str | None = None) -> str:
    """Return the section "Bias audit". `chart` is the relative URL of the output of `render_priors_svg`."""
    findings = audit.findings
    blocks = ["## Bias audit", escape_markdown(findings.verdict[0].text)]
    if len(findings.verdict) > 1:
        blocks.append("\n".join(f"- {escape_markdown(finding.text)}" for finding in findings.verdict[1:]))
    if findings.baselines:
        blocks += [
            "### Blind baselines",
            "Scores are followed by their 95% confidence intervals.",
            format_markdown_table(_add_intervals(build_baseline_table(findings), findings.baselines)),
        ]
    if findings.priors:
        blocks += [
            "### Answer priors",
            format_markdown_table(build_split_table(findings)),
            "Entropy (in bits) and the majority fraction are means over question types. Shift is the total "
            "variation distance from the answers of the first split within each question type: 0 for the "
            'same priors, 1 for no answer in common. "At random" is its range over random splits of '
            "equal sizes.",
        ]
        if chart:
            blocks.append(
                f"![The most frequent answers of the largest question types, in each split]({chart})"
            )
    return "\n\n".join(blocks) + "\n"


def _add_intervals(table: list[list[str]], scores: BaselineScores) -> list[list[str]]:
    for row, result in zip(table[1:], scores.baselines, strict=True):
        for index, split in enumerate(scores.splits, 1):
            if (score := result.scores.get(split)) and score.low is not None:
                row[index] += f" ({score.low:.1f} to {score.high:.1f})"
    return table


def render_priors_svg(audit: Audit) -> str | None:
    """Return a chart of the largest question types' answers in each split, or None without answers."""
    charts = build_prior_charts(audit.findings, _MAX_CHARTS)
    return render_template("priors.svg", charts=charts) if charts else None
