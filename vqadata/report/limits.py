"""Limits on an audit's measures, for `--fail-over`."""

import math
from collections.abc import Iterator, Mapping

from vqadata.bias.baseline_scores import list_baseline_names
from vqadata.core.schema import normalise_split_name
from vqadata.errors import InputError, format_count, format_unknown_name
from vqadata.report.findings import Findings
from vqadata.report.measures import MEASURES, collect_measures

#: From `MEASURE` or `SPLIT:MEASURE` to the highest value that passes.
Limits = Mapping[str, float | str]


def parse_limits(limits: Limits) -> dict[str, float]:
    """Validate `limits` and return them as numbers. Call this before the audit, to fail early."""
    parsed = {}
    for key, value in limits.items():
        if (measure := key.rpartition(":")[2]) not in (measures := [*list_baseline_names(), *MEASURES]):
            raise InputError(f"--fail-over: {format_unknown_name('measure', measure, measures)}")
        try:
            parsed[key] = float(str(value).removesuffix("%"))
        except ValueError:
            parsed[key] = math.nan
        if math.isnan(parsed[key]):
            raise InputError(f"--fail-over {key} needs a number, such as {key}=40, and not {value!r}.")
        if measure.endswith("shift") and parsed[key] > 1:
            raise InputError(f"--fail-over {key}={value} could never fail: a shift is from 0 to 1.")
    return parsed


def find_exceeded_limits(findings: Findings, limits: Limits) -> list[str]:
    """Return a message for each exceeded limit.

    A limit without a split name applies to every split for leakage, and otherwise to the test splits.
    """
    messages: list[str] = []
    undecided: list[str] = []
    for key, limit in parse_limits(limits).items():
        split_name, _, measure = key.rpartition(":")
        if split_name and normalise_split_name(split_name) not in findings.splits:
            raise InputError(
                f"--fail-over {key}: {format_unknown_name('split', split_name, findings.splits)}"
            )
        default_splits = (
            findings.splits if measure.startswith(("shared-", "against-")) else findings.test_splits
        )
        by_split = {
            split: collect_measures(findings, split)
            for split in ([normalise_split_name(split_name)] if split_name else default_splits)
        }
        values = {split: measures[measure] for split, measures in by_split.items() if measure in measures}
        if not values:
            raise InputError(
                f"--fail-over {key}: this audit did not measure {measure}, so the limit cannot be checked. "
                "It needs its section in --only, and data that it applies to."
            )
        split = max(values, key=values.__getitem__)
        if values[split] > limit:
            messages.append(f"{measure} is {values[split]:,.6g} on {split}, over the limit of {limit:,g}.")
        else:
            causes = _iter_comparison_gaps(
                findings, measure, {name: limit - value for name, value in values.items()}
            )
            undecided += (f"--fail-over {key} cannot be checked: {cause}" for cause in causes)
    if undecided and not messages:
        raise InputError(undecided[0])
    return messages


def _iter_comparison_gaps(findings: Findings, measure: str, margins: Mapping[str, float]) -> Iterator[str]:
    """Yield what was not compared and could raise `measure` by more than a split's entry in `margins`."""
    if (
        measure in ("shared-pictures", "shared-questions")
        and findings.leakage
        and findings.leakage.has_missing_files
    ):
        yield "some image files no longer exist. Pass --images with their new location."
    if not measure.startswith("against-") or not (against := findings.against):
        return
    has_images = [findings.pictures > 0, against.other_has_images]
    if not all(has_images) and (any(has_images) or measure == "against-pictures"):
        name = against.name if has_images[0] else findings.name
        yield f"no row of {name} has an image. If it has images, import it with --column image=HEADER."
    for split, counts in against.uncompared.items():
        if (counts.images if measure == "against-pictures" else counts.rows) > margins.get(split, math.inf):
            yield (
                f"{format_count(counts.images, 'image')} of {split} could be in {against.name} under another "
                f"name. {against.describe_remedy()}"
            )
