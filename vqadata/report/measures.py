"""An audit's scalar measures by name, for limits and comparisons."""

from typing import NamedTuple

from vqadata.bias import leakage
from vqadata.bias.shortcuts.results import HELD_OUT
from vqadata.report.findings import Findings

BLIND, FLOOR = "blind", "floor"

_LEAKAGE_MEASURES = {
    "shared-pictures": (leakage.IMAGES,),
    "shared-questions": (leakage.QUESTIONS,),
    "shared-groups": (leakage.GROUP_PREFIX, leakage.REPHRASINGS),
}


class Measure(NamedTuple):
    description: str
    decimals: int


#: Every baseline's name is a measure too.
MEASURES = {
    "questions": Measure("questions in the split", 0),
    "pictures": Measure("images in the split", 0),
    BLIND: Measure("the best baseline that never sees the image, including split-aware ones", 1),
    FLOOR: Measure("the score of a constant answer, or chance on multiple choice", 1),
    "entropy": Measure("answer entropy within a question type, in bits", 2),
    "majority-share": Measure("rows with their type's most frequent answer, in percent", 1),
    "agreement": Measure("references that give the row's answer, in percent", 1),
    "shift": Measure("shift of the priors from train", 3),
    "random-shift": Measure("the mean shift of random splits", 3),
    "easy": Measure("rows that some shortcut answers, in percent", 1),
    "counterexamples": Measure("rows on which every shortcut is wrong, in percent", 1),
    "shared-pictures": Measure("images shared with another split", 0),
    "shared-questions": Measure("questions on the same image shared with another split", 0),
    "shared-groups": Measure("groups shared with another split", 0),
    "against-pictures": Measure("images shared with a split of the --against dataset", 0),
    "against-questions": Measure("rows whose image and question are in a split of the --against dataset", 0),
    "unseen-answers": Measure("rows whose answer is not in train, in percent", 1),
    "contradictions": Measure("rows that contradict another, in the whole dataset", 0),
    "duplicate-options": Measure("rows that list an option twice, in the whole dataset", 0),
    "low-agreement": Measure("rows with low agreement, in percent of the whole dataset", 1),
}


def collect_measures(findings: Findings, split: str) -> dict[str, float]:
    """Return the value of each measure that the audit has for `split`."""
    if split not in findings.splits:
        return {}
    measures: dict[str, float | None] = {
        "questions": findings.splits[split].questions,
        "pictures": findings.splits[split].pictures,
    }
    if findings.baselines:
        strongest = findings.baselines.find_strongest(split)
        measures |= {
            BLIND: strongest.scores[split].value if strongest else None,
            FLOOR: findings.baselines.floor.get(split),
            **findings.baselines.values(split),
        }
    if findings.priors and (prior := findings.priors.splits.get(split)):
        measures |= {
            "entropy": prior.entropy,
            "majority-share": 100 * prior.majority_share,
            "agreement": prior.agreement and 100 * prior.agreement,
            "shift": prior.shift,
            "random-shift": prior.random_shift,
        }
    if findings.shortcuts and (
        labels := findings.shortcuts.labels.get(split, findings.shortcuts.labels.get(HELD_OUT))
    ):
        rows = sum(labels.values())
        measures |= {
            "easy": 100 * labels["easy"] / rows,
            "counterexamples": 100 * labels["counterexample"] / rows,
        }
    if findings.leakage:
        overlaps = [
            overlap for overlap in findings.leakage.overlaps if split in (overlap.first, overlap.second)
        ]
        for name, prefixes in _LEAKAGE_MEASURES.items():
            if checked_kinds := [kind for kind in findings.leakage.checked if kind.startswith(prefixes)]:
                measures[name] = max((o.shared for o in overlaps if o.kind in checked_kinds), default=0)
    if findings.against:
        shared = [overlap for overlap in findings.against.overlaps if overlap.split == split]
        measures["against-pictures"] = max((overlap.pictures for overlap in shared), default=0)
        measures["against-questions"] = max((overlap.same_questions for overlap in shared), default=0)
    if defects := findings.defects:
        coverage = defects.coverage.get(split)
        measures |= {
            "unseen-answers": 100 * coverage.unseen_answers.share if coverage else None,
            "contradictions": defects.contradicting.rows,
            "duplicate-options": defects.duplicate_options.rows if defects.duplicate_options else None,
            "low-agreement": 100 * defects.low_agreement.share if defects.low_agreement else None,
        }
    return {name: value for name, value in measures.items() if value is not None}
