"""The results of an audit, as its JSON file stores them."""

from typing import Any, Literal

import msgspec

from vqadata.baselines.context import choose_main_split, list_test_splits
from vqadata.bias.baseline_scores import BaselineScores
from vqadata.bias.contamination.overlaps import Contamination
from vqadata.bias.defects import Defects
from vqadata.bias.leakage import Leakage
from vqadata.bias.priors import AnswerPriors
from vqadata.bias.question_prefixes import QuestionPrefix
from vqadata.bias.shortcuts.results import Shortcuts

Level = Literal["fault", "warning", "note", "good"]


class Finding(msgspec.Struct, frozen=True):
    """One sentence of the verdict, and the section that holds its evidence."""

    level: Level
    section: str
    text: str


class SplitSize(msgspec.Struct, frozen=True):
    questions: int
    labelled: int
    pictures: int


class ExampleRow(msgspec.Struct, frozen=True):
    """A row that a section refers to by question id. Long texts are truncated."""

    split: str
    image_id: str | None
    question: str | None
    answer: str | None
    #: The most frequent references, with their counts.
    references: dict[str, int]


class HistoryEntry(msgspec.Struct, frozen=True):
    """A step of the dataset's history, without the options that name files."""

    name: str
    options: dict[str, Any]
    rows_in: int
    rows_out: int
    summary: tuple[str, ...]
    results: dict[str, Any]


class Findings(msgspec.Struct, frozen=True, kw_only=True):
    """A section is null if it was not requested, or does not apply to the dataset."""

    vqadata_version: str
    name: str
    seed: int
    synthetic: bool
    splits: dict[str, SplitSize]
    pictures: int
    verdict: list[Finding] = []
    priors: AnswerPriors | None = None
    openings: QuestionPrefix | None = None
    baselines: BaselineScores | None = None
    shortcuts: Shortcuts | None = None
    leakage: Leakage | None = None
    defects: Defects | None = None
    against: Contamination | None = None
    #: Image counts of the most frequent classes, in a pool without questions.
    classes: dict[str, int] = {}
    history: list[HistoryEntry] = []
    examples: dict[str, ExampleRow] = {}

    @property
    def questions(self) -> int:
        return sum(size.questions for size in self.splits.values())

    @property
    def test_splits(self) -> list[str]:
        """The labelled splits that results are reported on: those named test, else all but train."""
        return list_test_splits({name: size.labelled for name, size in self.splits.items()})

    @property
    def main_split(self) -> str:
        """The split that the verdict describes: `test`, or else the largest of `test_splits`."""
        return choose_main_split({name: size.labelled for name, size in self.splits.items()})
