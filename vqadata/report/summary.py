"""The verdict: the audit's findings as sentences."""

from collections.abc import Iterator

from vqadata.baselines.context import is_training_split
from vqadata.bias import leakage
from vqadata.bias.shortcuts.results import HELD_OUT
from vqadata.errors import format_count
from vqadata.report.baseline_summary import describe_baselines
from vqadata.report.findings import Finding, Findings, Level
from vqadata.report.formatting import format_percent, format_random_shift, quote_text, truncate_text
from vqadata.report.model_summary import describe_models

# The margin by which a shift must exceed every random split's. A small split needs more.
_MIN_SHIFT_MARGIN = 0.05
# At this shift in a random split, too few answers recur to form priors.
_MAX_RANDOM_SHIFT = 0.8
_MAX_LEAKAGE_KINDS = 6
_DEFECT_WARNING_FRACTION = 0.15


def build_verdict(findings: Findings, sections: list[str]) -> list[Finding]:
    """Return the verdict for the requested `sections`. Its first entry is the headline."""
    verdict = [
        *describe_baselines(findings),
        *describe_models(findings),
        *_describe_missing_answers(findings),
        *_describe_shift(findings),
        *_describe_shortcuts(findings),
        *_describe_leakage(findings),
        *_describe_contamination(findings),
        *_describe_defects(findings),
    ]
    is_fitted = findings.baselines and "prior" in findings.baselines.values(findings.main_split)
    if "baselines" in sections and not is_fitted and any(size.labelled for size in findings.splits.values()):
        text = "No blind model was fitted: that needs text answers on at least two images or groups."
        verdict.append(Finding("note", "overview", text))
    size = format_count(findings.questions, "question")
    return verdict or [Finding("note", "overview", f"The dataset has {size}.")]


def _describe_missing_answers(findings: Findings) -> Iterator[Finding]:
    if not findings.questions:
        text = f"This is a pool of {format_count(findings.pictures, 'image')}, with no questions to answer."
        yield Finding("note", "overview", text if findings.pictures else "The dataset is empty.")
    elif not any(size.labelled for size in findings.splits.values()):
        size = format_count(findings.questions, "question")
        yield Finding("note", "overview", f"The dataset has {size} and no answers, so nothing can be scored.")


def _describe_shift(findings: Findings) -> Iterator[Finding]:
    if not (priors := findings.priors):
        return
    split = findings.main_split
    prior = priors.splits[split]
    if prior.shift is None or prior.random_shift is None or prior.random_shift_range is None:
        text = f"{format_percent(prior.majority_share)} of the questions in {split}"
        yield Finding("note", "priors", f"{text} have their type's most frequent answer.")
        return
    shifts = f"the shift is {prior.shift:.2f}, against {format_random_shift(prior, 2)} for random splits"
    if prior.shift > prior.random_shift_range[1] + max(_MIN_SHIFT_MARGIN, prior.questions**-0.5):
        yield Finding("good", "priors", f"Priors change from {priors.reference} to {split}: {shifts}.")
    elif prior.random_shift >= _MAX_RANDOM_SHIFT:
        yield Finding("note", "priors", f"Too few answers recur for priors to be compared: {shifts}.")
    else:
        text = f"Priors learned on {priors.reference} carry over to {split}: {shifts}."
        yield Finding("warning", "priors", text)


def _describe_shortcuts(findings: Findings) -> Iterator[Finding]:
    if not (shortcuts := findings.shortcuts) or not shortcuts.strongest:
        return
    rule = shortcuts.strongest[0]
    text = (
        f"The strongest of {format_count(shortcuts.rules, 'shortcut')} is {quote_text(rule.condition)} → "
        f"{quote_text(rule.answer)}, correct on {format_percent(rule.train.confidence)} of "
        f"{format_count(rule.train.support, 'training question')}"
    )
    split = findings.main_split if findings.main_split in shortcuts.labels else HELD_OUT
    confidence = rule.evaluated[split].confidence if split in rule.evaluated else None
    if confidence is not None:
        rows = "of held-out ones" if split == HELD_OUT else f"in {split}"
        text += f" and {format_percent(confidence)} {rows}"
    # In a balanced split, a yes/no rule is correct half the time by chance.
    chance = 0.5 if rule.answer in ("yes", "no") else 0
    is_reliable = confidence is not None and confidence >= max(0.5, chance + 0.1)
    yield Finding("warning" if is_reliable else "note", "shortcuts", text + ".")


def _describe_leakage(findings: Findings) -> Iterator[Finding]:
    if not (result := findings.leakage) or not result.checked:
        return
    labels = {kind: truncate_text(leakage.format_leakage_kind(kind), 80) for kind in result.checked}
    if not result.overlaps:
        implied = (leakage.NEAR_DUPLICATES, leakage.QUESTIONS) if leakage.IMAGES in labels else ()
        *others, last = (label.rstrip(".") for kind, label in labels.items() if kind not in implied)
        kinds = f"{', '.join(others)} or {last}" if others else last
        caveat = " Only image ids were compared." if implied and not result.pixels_compared else ""
        if implied and result.pixels_compared and result.exact_copies:
            caveat = " Cropped and edited photos were not searched for."
        yield Finding("good", "leakage", f"No {kinds} are in two splits.{caveat}")
    by_severity = sorted(
        result.overlaps, key=lambda overlap: (is_training_split(overlap.first), overlap.rows)
    )
    most_severe = {overlap.kind: overlap for overlap in by_severity}
    for kind in [kind for kind in labels if kind in most_severe][:_MAX_LEAKAGE_KINDS]:
        overlap, label = most_severe[kind], labels[kind]
        level: Level = "fault" if is_training_split(overlap.first) and kind != leakage.PAIRS else "warning"
        if kind == leakage.QUESTIONS and not findings.pictures:
            level, label = "warning", "questions (no row has an image)"
        yield Finding(
            level,
            "leakage",
            f"{label[0].upper()}{label[1:]} in both {overlap.first} and {overlap.second}: "
            f"{overlap.shared:,}, affecting {format_percent(overlap.share)} of {overlap.second}.",
        )


def _describe_contamination(findings: Findings) -> Iterator[Finding]:
    if not (result := findings.against):
        return
    other = truncate_text(result.name)
    if result.overlaps:
        overlap = max(result.overlaps, key=lambda each: (not is_training_split(each.split), each.rows))
        shared = format_count(overlap.pictures, "image")
        if overlap.same_questions:
            shared += f" and {format_count(overlap.same_questions, 'question')}"
        yield Finding(
            "warning" if is_training_split(overlap.split) and len(findings.splits) > 1 else "fault",
            "against",
            f"The {overlap.other_split} split of {other} has {shared} of {overlap.split}, "
            f"affecting {format_percent(overlap.share)} of it.",
        )
    if result.doubtful_ids:
        text = f"Image ids that {other} also uses, possibly for other images: {result.doubtful_ids:,}."
        yield Finding("warning", "against", f"{text} {result.describe_remedy()}")
    elif image_count := sum(counts.images for counts in result.uncompared.values()):
        text = f"{format_count(image_count, 'image')} could be compared with {other} by name only."
        yield Finding("warning", "against", f"{text} {result.describe_remedy()}")
    elif bool(findings.pictures) != result.other_has_images:
        text = f"Only one of this dataset and {other} has images, so no row with an image could match."
        yield Finding("warning", "against", text)
    elif not result.overlaps:
        subject = "image" if result.pixels_compared else "image id" if findings.pictures else "question"
        yield Finding("good", "against", f"No {subject} is also in {other}.")


def _describe_defects(findings: Findings) -> Iterator[Finding]:
    if not (defects := findings.defects):
        return
    if row_count := defects.contradicting.rows:
        subject = "about the same image" if findings.pictures else "without an image,"
        text = f"{row_count:,} rows ask the same question {subject} and give different answers."
        yield Finding("warning", "defects", text)
    if (duplicates := defects.duplicate_options) and duplicates.rows:
        text = f"Rows that list an option twice: {duplicates.rows:,}."
        yield Finding(
            "warning", "defects", f"{text} The gold option is repeated in {defects.duplicate_gold:,}."
        )
    coverage = defects.coverage.get(findings.main_split)
    if coverage and coverage.unseen_answers.share >= _DEFECT_WARNING_FRACTION:
        text = f"{format_percent(coverage.unseen_answers.share)} of {findings.main_split} has an answer that"
        yield Finding("warning", "defects", f"{text} {defects.reference} never gives.")
    if defects.low_agreement and defects.low_agreement.share >= _DEFECT_WARNING_FRACTION:
        text = (
            f"Annotator agreement is low on {format_percent(defects.low_agreement.share)} of the questions."
        )
        yield Finding("warning", "defects", text)
