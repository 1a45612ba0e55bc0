"""The sections of a Hub card that come from an audit of the published rows."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl

from vqadata.bias.leakage import format_leakage_kind
from vqadata.core.dataset import Dataset
from vqadata.core.hashing import uniform
from vqadata.core.schema import IS_LABELLED, TEXT_LIST
from vqadata.report.audit import Audit, audit
from vqadata.report.card import render_card_section, render_priors_svg
from vqadata.report.findings import Findings
from vqadata.report.formatting import format_percent
from vqadata.text.tables import escape_markdown, format_markdown_table

#: The priors and baselines of a larger dataset are those of a sample, to bound the memory of an export.
MAX_AUDITED_ROWS = 700_000
_MAX_LISTED_OVERLAPS = 20
_CHART_FILENAME = "priors.svg"


class CardStatistics(NamedTuple):
    sections: list[str]
    #: The findings of the leakage check, as sentences.
    leakage: tuple[str, ...]


def measure_card_statistics(data: Dataset, directory: Path) -> CardStatistics:
    """Audit `data`, and write the chart that the sections link to into `directory`."""
    # No section needs pixels, so no image is read a second time.
    images = data.images.drop("bytes", "embedding", "sha256", strict=False)
    data = replace(data, images=images).with_metadata(roots={}, steps=(), inputs=())
    labelled_count = data.select(IS_LABELLED.sum()).item()
    comparisons = ["leakage"] if len(data.splits) > 1 else []
    sample, notes = data, []
    if labelled_count > MAX_AUDITED_ROWS:
        fraction = MAX_AUDITED_ROWS / labelled_count
        draws = uniform(data.select(pl.coalesce("image_id", "question_id")).to_series(), 0, "card")
        rows = data.where(pl.Series(draws < fraction)).questions.collect(engine="streaming")
        sample = replace(data, questions=rows.lazy())
        notes.append(
            f"The audit covers the {len(sample):,} questions about a random {fraction:.0%} of the images."
        )
    report = audit(sample, only=["priors", "baselines", *comparisons], thumbnails=False)
    findings = report.findings
    if comparisons and sample is not data:  # a sample would miss leaks
        unlabelled = data.with_columns(answer=pl.lit(None, pl.String), answers=pl.lit([], TEXT_LIST))
        findings = audit(unlabelled, only=comparisons, thumbnails=False).findings
    leakage = tuple(finding.text for finding in findings.verdict if finding.section == "leakage")
    sections = [_render_leakage(findings, leakage)]
    if labelled_count:
        sections += [_render_bias(report, directory), *_render_coverage(report.findings), *notes]
    return CardStatistics(sections, leakage)


def _render_leakage(findings: Findings, sentences: tuple[str, ...]) -> str:
    if not findings.leakage:
        return "## Leakage\n\nThere is one split, so nothing can leak between splits."
    blocks = [
        "## Leakage",
        " ".join(map(escape_markdown, sentences)) or "The splits have nothing to compare.",
    ]
    if overlaps := findings.leakage.overlaps:
        rows = [
            [
                format_leakage_kind(each.kind),
                f"{each.first} and {each.second}",
                f"{each.shared:,}",
                f"{each.rows:,}",
            ]
            for each in sorted(overlaps, key=lambda each: -each.rows)[:_MAX_LISTED_OVERLAPS]
        ]
        header = ["Shared", "Between", "Count", "Questions affected in the second"]
        blocks.append(format_markdown_table([header, *rows], text_column_count=2))
    return "\n\n".join(blocks)


def _render_bias(report: Audit, directory: Path) -> str:
    if chart := render_priors_svg(report):
        (directory / _CHART_FILENAME).write_text(chart, encoding="utf-8")
    verdict = [
        finding for finding in report.findings.verdict if finding.section not in ("leakage", "defects")
    ]
    findings = msgspec.structs.replace(report.findings, verdict=verdict or report.findings.verdict)
    return render_card_section(Audit(findings), _CHART_FILENAME if chart else None).strip()


def _render_coverage(findings: Findings) -> list[str]:
    if not findings.defects or not findings.defects.coverage:
        return []
    rows = [
        [split, format_percent(1 - coverage.unseen_answers.share), format_percent(coverage.common_answers)]
        for split, coverage in findings.defects.coverage.items()
    ]
    reference = findings.defects.reference
    header = [
        "Split",
        f"Questions whose answer is in {reference}",
        f"Top 1,000 answers that are in {reference}",
    ]
    note = f"A model that chooses among the answers of {escape_markdown(reference)} cannot give the others."
    return ["### Answer coverage", format_markdown_table([header, *rows]), note]
