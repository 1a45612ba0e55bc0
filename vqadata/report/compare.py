"""`compare`: two audits side by side."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from vqadata.core.version import __version__
from vqadata.formats.load import Source
from vqadata.report.audit import Audit, audit
from vqadata.report.charts import build_paired_charts
from vqadata.report.document import Report, is_report_json
from vqadata.report.formatting import format_number, truncate_text
from vqadata.report.measures import BLIND, FLOOR, MEASURES, Measure, collect_measures
from vqadata.text.tables import format_text_table

_MAX_CHARTS = 8


class MeasureChange(NamedTuple):
    """One measure on each side's main split; null on a side where it does not apply."""

    name: str
    measure: Measure
    before: float | None
    after: float | None

    @property
    def difference(self) -> float | None:
        return None if self.before is None or self.after is None else self.after - self.before

    @property
    def texts(self) -> list[str]:
        decimals = self.measure.decimals
        change = f"{self.difference:+,.{decimals}f}" if round(self.difference or 0, decimals) else ""
        return [format_number(self.before, decimals), format_number(self.after, decimals), change]


class Comparison(Report):
    """Two audits, and what changed between them. It prints, renders and saves as an audit does."""

    def __init__(self, before: Audit, after: Audit) -> None:
        self.before, self.after = before, after
        first, second = (
            collect_measures(side.findings, side.findings.main_split) for side in (before, after)
        )
        scores = filter(None, (before.findings.baselines, after.findings.baselines))
        baselines = {e.name: Measure(e.description, 1) for each in scores for e in each.baselines}
        measures = (
            {name: MEASURES[name] for name in ("questions", "pictures", BLIND, FLOOR)} | baselines | MEASURES
        )
        self.changes = {
            name: MeasureChange(name, measures[name], first.get(name), second.get(name))
            for name in measures
            if name in first or name in second
        }

    @property
    def headline(self) -> str:
        for name, subject in (
            (BLIND, "The best blind score"),
            ("shift", "The shift"),
            ("entropy", "Answer entropy"),
        ):
            if (change := self.changes.get(name)) and change.difference is not None:
                before, after, _ = change.texts
                if before == after:
                    return f"{subject} stays at {after}."
                return f"{subject} {'rises' if change.difference > 0 else 'falls'} from {before} to {after}."
        return f"From {self.before.findings.questions:,} questions to {self.after.findings.questions:,}."

    @property
    def caveat(self) -> str | None:
        """The reason why the two sides' scores are not comparable, if there is one."""
        first, second = self.before.findings.baselines, self.after.findings.baselines
        if first and second and first.metric != second.metric:
            return f"The scores are in different metrics: {first.metric} before and {second.metric} after."
        return None

    def summary(self) -> list[str]:
        sides = (self.before.findings, self.after.findings)
        sizes = [side.questions for side in sides]
        rows = [
            ["", *(truncate_text(side.name, 30) for side in sides), "change"],
            [
                "all questions",
                *(f"{size:,}" for size in sizes),
                f"{sizes[1] - sizes[0]:+,}" if sizes[0] != sizes[1] else "",
            ],
            ["measured on", *(side.main_split for side in sides), ""],
            *([name, *change.texts] for name, change in self.changes.items()),
        ]
        return [self.headline, *filter(None, [self.caveat]), "", *format_text_table(rows)]

    def to_dict(self) -> dict[str, Any]:
        changes = {
            name: {"before": change.before, "after": change.after, "change": change.difference}
            for name, change in self.changes.items()
        }
        sides = {"before": self.before.to_dict(), "after": self.after.to_dict()}
        return {"vqadata_version": __version__, "changes": changes, **sides}

    def to_html(self) -> str:
        from vqadata.report.rendering import render_template

        sides = {"Before": self.before.findings, "After": self.after.findings}
        charts = build_paired_charts(self.before.findings, self.after.findings, _MAX_CHARTS)
        return render_template("compare.html", comparison=self, sides=sides, charts=charts)


def compare(
    before: Audit | Source, after: Audit | Source, *, only: str | Iterable[str] | None = None, seed: int = 0
) -> Comparison:
    """Report what changed between two datasets, each measured on its own test split.

    Args:
        before: An audit, the JSON file of one, a dataset, or anything that `load` reads.
        after: The same.
        only: The sections to audit, as for `audit`.
        seed: Determines the folds and the random splits.
    """
    only = only if only is None or isinstance(only, str) else list(only)

    def ensure_audit(side: Audit | Source) -> Audit:
        if isinstance(side, Audit):
            return side
        return (
            Audit.read(side) if is_report_json(side) else audit(side, only=only, thumbnails=False, seed=seed)
        )

    return Comparison(ensure_audit(before), ensure_audit(after))
