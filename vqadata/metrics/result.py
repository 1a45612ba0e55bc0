"""The result of `score`, and its printed summary."""

import os

import msgspec

from vqadata.metrics.intervals import Estimate
from vqadata.storage.json_files import format_json, write_json

type Breakdown = dict[str, Estimate]

_LABELS = {
    "unreadable": "Unreadable replies",
    "truncated": "Truncated replies",
    "refused": "Refused requests",
    "failed": "Failed requests",
    "sent_to_judge": "Replies sent to the judge",
    "settled_by_judge": "Replies settled by the judge",
    "extracted": "Answers extracted from text",
    "without_guesses": "Without the evaluator's guesses",
    "normalised": "Normalised score",
    "yes_ratio": "Yes-ratio",
    "question_accuracy": "Question, correct on every image",
    "figure_accuracy": "Figure, every question correct",
    "image_accuracy": "Image, every question correct",
    "circular": "Correct under every rotation",
    "rmse": "RMSE",
    "accuracy": "Accuracy",
    "pairs_both_correct": "Pairs, both correct",
    "pairs_identical": "Pairs, identical predictions",
    **{f"consensus_{k}": f"Consensus CS({k})" for k in range(1, 5)},
    "arithmetic_mpt": "Arithmetic mean per type",
    "harmonic_mpt": "Harmonic mean per type",
    "arithmetic_mpt_normalised": "Arithmetic mean per type, normalised",
    "harmonic_mpt_normalised": "Harmonic mean per type, normalised",
    **{f"bleu_{n}": f"BLEU-{n}" for n in range(1, 5)},
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr-D",
    "meteor_nltk": "METEOR (NLTK)",
    "mean_iou": "Mean IoU",
    "ndcg": "NDCG",
}
_MAX_PRINTED_GROUPS = 15


class VisionGain(msgspec.Struct, frozen=True):
    """The same model's score without the image, and the gain from the image."""

    blind: Estimate
    gain: Estimate
    gain_by_answer_type: Breakdown


class Score(msgspec.Struct, frozen=True, kw_only=True):
    """Scores are percentages, except RMSE, mean rank, GQA's distribution and counts of replies."""

    metric: str
    description: str
    overall: float
    low: float | None
    high: float | None
    questions: int
    splits: list[str]
    by_answer_type: dict[str, float]
    by_question_type: dict[str, float]
    #: For each breakdown column, the estimate for each of its values.
    breakdowns: dict[str, Breakdown]
    #: The extra metrics that apply to the metric and the dataset, such as `bleu_4` or `circular`.
    figures: dict[str, float]
    vision: VisionGain | None
    notes: list[str]

    def __repr__(self) -> str:
        return "\n".join(self.summary())

    def to_json(self) -> str:
        return format_json(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_json(path, self)

    def summary(self, full_columns: tuple[str, ...] = ()) -> list[str]:
        """Return the lines to print. A long breakdown is omitted unless its column is in `full_columns`."""
        rows = [("", f"{'score':>7}  {'95% interval':>16}  {'questions':>9}")]
        rows.append(
            ("Overall", _format_estimate(Estimate(self.overall, self.low, self.high, self.questions)))
        )
        omission_notes = []
        for column, breakdown in self.breakdowns.items():
            if column in full_columns or 1 < len(breakdown) <= _MAX_PRINTED_GROUPS:
                rows += [
                    (f"By {column}", ""),
                    *((f"  {key}", _format_estimate(estimate)) for key, estimate in breakdown.items()),
                ]
            elif len(breakdown) > 1:
                omission_notes.append(f"--by {column} shows its {len(breakdown):,} values.")
        if self.vision:
            rows += [("Without the image", _format_estimate(self.vision.blind))]
            rows += [("Gain from vision", _format_estimate(self.vision.gain))]
            gains = self.vision.gain_by_answer_type
            rows += [
                (f"  {key}", _format_estimate(estimate)) for key, estimate in gains.items() if len(gains) > 1
            ]
        for name, value in self.figures.items():
            label = _LABELS.get(name, name.replace("_", " ").capitalize())
            rows.append((label, f"{value:7,}" if isinstance(value, int) else f"{value:7.2f}"))
        width = min(48, max(len(label) for label, _ in rows))
        return [
            f"Metric: {self.metric} ({self.description}), on {' and '.join(self.splits)}",
            *(f"{label:{width}}  {cells}".rstrip() for label, cells in rows),
            *self.notes,
            *omission_notes,
        ]


def _format_estimate(estimate: Estimate) -> str:
    interval = "" if estimate.low is None else f"{estimate.low:.2f} to {estimate.high:6.2f}"
    return f"{estimate.value:7.2f}  {interval:>16}  {estimate.rows:9,}"
