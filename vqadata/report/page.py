"""The audit as one HTML page."""

from collections import Counter

from vqadata.baselines.registry import BASELINES
from vqadata.baselines.upper_bounds import COPYING_BOUNDS, HUMAN
from vqadata.report import examples
from vqadata.report.charts import COLOURS, build_prior_charts, build_sunburst
from vqadata.report.findings import Findings
from vqadata.report.measures import collect_measures
from vqadata.report.model_summary import build_answered_table, build_gain_table
from vqadata.report.rendering import render_template
from vqadata.report.step_results import MAX_TABLE_ROWS, build_result_layout

_MAX_CHARTS = 12
_MAX_STEPS = 20
_MAX_TYPES = 300


def render_audit_page(findings: Findings, thumbnails: dict[str, str]) -> str:
    main = findings.main_split
    by_type = findings.baselines.by_question_type.get(main, []) if findings.baselines else []
    return render_template(
        "audit.html",
        findings=findings,
        main=main,
        measures=collect_measures(findings, main),
        human=HUMAN,
        detail_baselines=[
            *COPYING_BOUNDS,
            *(name for name, each in BASELINES.items() if each.kind == "picture"),
        ],
        charts=build_prior_charts(findings, _MAX_CHARTS),
        arcs=build_sunburst(findings.openings) if findings.openings else [],
        blind_by_type={row.name: row.score for row in by_type},
        steps=[(step, build_result_layout(step.results)) for step in findings.history[-_MAX_STEPS:]],
        answer_types=_list_answer_types(findings),
        gold_positions=_count_gold_positions(findings),
        model_tables={
            "Rows that blind models answer": build_answered_table(findings, MAX_TABLE_ROWS),
            "Gain from vision": build_gain_table(findings),
        },
        max_types=_MAX_TYPES,
        max_rows=MAX_TABLE_ROWS,
        thumbnails=thumbnails,
        max_shortcut_examples=examples.MAX_SHORTCUT_EXAMPLES,
        max_overlap_examples=examples.MAX_OVERLAP_EXAMPLES,
    )


def _list_answer_types(findings: Findings) -> list[str]:
    type_counts = findings.priors.answer_types.values() if findings.priors else ()
    return [name for name, _ in sum(map(Counter, type_counts), Counter[str]()).most_common(len(COLOURS))]


def _count_gold_positions(findings: Findings) -> tuple[dict[str, dict[str, int]], list[str]]:
    """Return each split's row count for each 1-based gold position, and the positions to draw."""
    positions = findings.baselines.gold_positions if findings.baselines else {}
    counts = {
        split: {str(position): n for position, n in enumerate(rows, 1)} for split, rows in positions.items()
    }
    position_count = min(max(map(len, positions.values()), default=0), 2 * len(COLOURS))
    return counts, [str(position + 1) for position in range(position_count)]
