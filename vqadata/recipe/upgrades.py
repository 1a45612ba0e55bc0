"""Option values with which a history from an earlier release rebuilds to the same rows."""

from typing import Any

from vqadata.core.manifest import StepRecord

#: For each step, the behaviour of release 0.1.0, whose records lack these options or hold null for them.
_PREVIOUS_DEFAULTS: dict[str, dict[str, Any]] = {
    "balance blind": {"baselines": "question-only"},
    "derive counting-questions": {"min_area": 0},
    "derive pairs": {"compare": "spelling"},
    "derive scene-questions": {"min_area": 0},
    "split changing-prior": {"shift": "max"},
}


def upgrade_options(record: StepRecord) -> dict[str, Any]:
    """Return `record.options`, with the previous value of each default that has since changed."""
    defaults = _PREVIOUS_DEFAULTS.get(record.name, {})
    return record.options | {
        name: value for name, value in defaults.items() if record.options.get(name) is None
    }
