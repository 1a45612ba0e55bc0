"""The part of the verdict that describes the baselines, beginning with the headline."""

from collections.abc import Iterator

from vqadata.baselines.registry import BASELINES
from vqadata.baselines.upper_bounds import HUMAN
from vqadata.bias.baseline_scores import BaselineScores, SplitScore
from vqadata.bias.probes import MULTIMODAL
from vqadata.errors import format_count
from vqadata.report.findings import Finding, Findings, Level
from vqadata.report.formatting import quote_text

# In points: the smallest gain that is reported as clear, and the largest that is reported as negligible.
_CLEAR_GAIN, _NEGLIGIBLE_GAIN = 5, 2
# A question type with this blind score gets a warning, even if the split as a whole is near its floor.
_SOLVED_TYPE_SCORE = 80
_MAX_SPLITS = 6
_ACCURACY_METRICS = (
    "vqa",
    "evalai",
    "vizwiz",
    "mmmu",
    "mathvista",
    "relaxed",
    "hallusionbench",
    "plain",
    "exact",
    "choice",
    "mixed",
    "tdiuc",
    "gqa",
)


def describe_baselines(findings: Findings) -> Iterator[Finding]:
    scores, split = findings.baselines, findings.main_split
    if not scores or not (strongest := scores.find_strongest(split)):
        return
    value = strongest.scores[split].value
    sentences: list[tuple[Level, str]] = [
        ("note", _format_headline(scores, split, strongest.name)),
        *_describe_other_splits(scores, [name for name in findings.test_splits if name != split]),
        *_describe_split_aware(scores, split, strongest.name),
        *_describe_easiest_type(scores, split, value),
        *_describe_multimodal(scores, split, value),
    ]
    if split in scores.chance and not scores.is_multiple_choice(split):
        sentences.append(("note", f"There are two answers, so chance is {scores.chance[split]:.1f}."))
    yield from (Finding(level, "baselines", text) for level, text in sentences)


def _format_headline(scores: BaselineScores, split: str, strongest: str) -> str:
    values, references = scores.values(split), []
    if split in scores.floor:
        strategy = "guessing" if scores.is_multiple_choice(split) else "a constant answer"
        references.append(f"{strategy} scores {scores.floor[split]:.1f}")
    if HUMAN in values and scores.metric != "mixed":  # under `mixed`, only some rows have a human score
        references.append(f"people score {values[HUMAN]:.1f}")
    metric = "" if scores.metric in _ACCURACY_METRICS else f" in {scores.metric}"
    method = " under cross-validation" if scores.cross_validated else ""
    comparison = f", where {' and '.join(references)}" if references else ""
    score = f"scores {values[strongest]:.1f}{metric} on {split}"
    if strongest not in BASELINES:  # a model of `blind_predictions`
        return f"The best blind model, {strongest}, {score}{comparison}."
    return f"The best blind model {score}{method}{comparison}."


def _describe_other_splits(scores: BaselineScores, splits: list[str]) -> Iterator[tuple[Level, str]]:
    values = [f"{best.scores[s].value:.1f} on {s}" for s in splits if (best := scores.find_strongest(s))]
    if values:
        ellipsis = ", ..." if len(values) > _MAX_SPLITS else ""
        yield "note", f"The best blind model scores {', '.join(values[:_MAX_SPLITS])}{ellipsis}."


def _describe_split_aware(scores: BaselineScores, split: str, strongest: str) -> Iterator[tuple[Level, str]]:
    """Compare the split-aware baselines with the best of the other blind baselines."""
    if scores.cross_validated and len(scores.splits) == 1:
        if strongest == "inverted-prior":  # a fold deviates in the opposite direction to the other folds
            yield "note", "That is inverted-prior, which cross-validation overrates on balanced answers."
        return
    ordinary, best = scores.find_strongest(split, "blind"), scores.find_strongest(split, "trick")
    if not ordinary or not best:
        return
    values = scores.values(split)
    reference, gain = values[ordinary.name], values[best.name] - values[ordinary.name]
    aware = " and ".join(
        f"{r.name} scores {values[r.name]:.1f}" for r in scores.select_results(split, "trick")
    )
    subject = f"Knowing how {split} was built"
    comparison = f"{aware}, against {reference:.1f} for {ordinary.name}."
    if _is_clear_gain(best.scores[split], reference):
        advice = "Select models on a split with train's priors, and report both scores."
        yield "warning", f"{subject} gains {gain:.1f} points: {comparison} {advice}"
    elif gain > _NEGLIGIBLE_GAIN:
        yield "note", f"{subject} gains {gain:.1f} points, which is small or uncertain: {comparison}"
    else:
        amount = f"only {gain:.1f} points" if round(gain, 1) > 0 else "nothing"
        yield "good", f"{subject} gains {amount}: {comparison}"


def _describe_easiest_type(scores: BaselineScores, split: str, value: float) -> Iterator[tuple[Level, str]]:
    easiest = next(iter(scores.rank_question_types(split)), None)
    if easiest and easiest.score >= value:
        # A balanced yes/no type scores over 50 too, which is no defect in a split that is near its floor.
        is_near_floor = value <= scores.floor.get(split, 0) + _CLEAR_GAIN
        yield (
            "warning" if easiest.score >= (_SOLVED_TYPE_SCORE if is_near_floor else 50) else "note",
            f"The easiest question type is {quote_text(easiest.name)}: {scores.analysed[split]} scores "
            f"{easiest.score:.1f} on its {format_count(easiest.questions, 'question')}.",
        )


def _describe_multimodal(scores: BaselineScores, split: str, value: float) -> Iterator[tuple[Level, str]]:
    for result in scores.select_results(split, "picture"):
        if result.name == MULTIMODAL:
            text = f"a small model that also sees it scores {result.scores[split].value:.1f}."
            if _is_clear_gain(result.scores[split], value):
                yield "good", f"The image helps: {text}"
            else:
                yield "note", f"The image gives no clear gain: {text}"


def _is_clear_gain(score: SplitScore, reference: float) -> bool:
    return score.value > reference + _CLEAR_GAIN and (score.low or 0) > reference
