"""The audit as plain text and tables."""

import textwrap

from vqadata.bias.baseline_scores import SplitScore
from vqadata.bias.leakage import format_leakage_kind
from vqadata.errors import format_count
from vqadata.report.findings import Findings
from vqadata.report.formatting import format_number, format_percent, format_random_shift, truncate_text
from vqadata.report.model_summary import build_answered_table, build_gain_table
from vqadata.text.tables import format_text_table

_LINE_WIDTH = 100
_LEVEL_MARKERS = {"fault": "!!", "warning": "!", "note": "-", "good": "+"}
_MAX_SHORTCUTS = 5
_MAX_OVERLAPS = 12


def format_audit(findings: Findings) -> list[str]:
    lines = [findings.verdict[0].text]
    for finding in findings.verdict[1:]:
        marker = f"{_LEVEL_MARKERS[finding.level]:>3} "
        lines += textwrap.wrap(
            finding.text, _LINE_WIDTH, initial_indent=marker, subsequent_indent="    ", break_on_hyphens=False
        )
    if findings.synthetic:
        lines.append("  - The data is synthetic.")
    for build_table in (
        build_split_table,
        build_baseline_table,
        build_answered_table,
        build_gain_table,
        _build_shortcut_table,
        _build_overlap_table,
    ):
        if len(rows := build_table(findings)) > 1:
            lines += ["", *format_text_table(rows)]
    return lines


def build_split_table(findings: Findings) -> list[list[str]]:
    """Return a header and a row for each split, without the columns that are empty."""
    header = ["split", "questions", "images", "entropy", "majority", "agreement", "shift", "at random"]
    rows = []
    for split, size in findings.splits.items():
        statistics = ["-"] * 5
        if findings.priors and (prior := findings.priors.splits.get(split)):
            statistics = [
                format_number(prior.entropy, 2),
                format_percent(prior.majority_share),
                format_percent(prior.agreement),
                format_number(prior.shift, 3),
                format_random_shift(prior, 3),
            ]
        rows.append([split, f"{size.questions:,}", f"{size.pictures:,}", *statistics])
    columns = [index for index in range(len(header)) if any(row[index] != "-" for row in rows)]
    return [[row[index] for index in columns] for row in (header, *rows)]


def build_baseline_table(findings: Findings) -> list[list[str]]:
    if not (scores := findings.baselines):
        return []
    method = f"{scores.metric}, cross-validated" if scores.cross_validated else scores.metric
    return [[f"baseline ({method})", *scores.splits]] + [
        [result.name, *(_format_score(result.scores.get(split)) for split in scores.splits)]
        for result in scores.baselines
    ]


def _format_score(score: SplitScore | None) -> str:
    if score is None:
        return "-"
    return format_number(score.value) + ("" if score.rmse is None else f" (RMSE {score.rmse:.2f})")


def _build_shortcut_table(findings: Findings) -> list[list[str]]:
    if not (shortcuts := findings.shortcuts):
        return []
    return [["shortcut", "support", shortcuts.mined_on, *shortcuts.labels]] + [
        [
            f"{truncate_text(rule.condition, 40)} → {truncate_text(rule.answer, 20)}",
            f"{rule.train.support:,}",
            *(format_percent(each.confidence) for each in (rule.train, *rule.evaluated.values())),
        ]
        for rule in shortcuts.strongest[:_MAX_SHORTCUTS]
    ]


def _build_overlap_table(findings: Findings) -> list[list[str]]:
    overlaps = [
        (truncate_text(format_leakage_kind(each.kind)), each.first, each.second, each.shared, each.rows)
        for each in (findings.leakage.overlaps[:_MAX_OVERLAPS] if findings.leakage else ())
    ]
    if against := findings.against:
        overlaps += [
            (
                "images",
                f"{truncate_text(against.name, 30)} {each.other_split}",
                each.split,
                each.pictures,
                each.rows,
            )
            for each in against.overlaps[:_MAX_OVERLAPS]
        ]
    return [["shared", "between", "count", "affected"]] + [
        [kind, f"{first} and {second}", f"{count:,}", format_count(row_count, "row")]
        for kind, first, second, count, row_count in overlaps
    ]
