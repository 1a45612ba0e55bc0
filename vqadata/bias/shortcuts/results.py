"""The results of shortcut mining."""

import msgspec

LABELS = ("easy", "counterexample", "hard")
HELD_OUT = "held out"


class RuleStatistics(msgspec.Struct, frozen=True):
    """A rule in one split: the number of matching rows, and the fraction that have its answer."""

    support: int
    confidence: float | None


class Shortcut(msgspec.Struct, frozen=True):
    words: list[str]
    objects: list[str]
    answer: str
    train: RuleStatistics
    evaluated: dict[str, RuleStatistics]
    #: Question ids: a training row that satisfies the rule, and an evaluation row that violates it.
    example: str
    counterexample: str | None

    @property
    def condition(self) -> str:
        return " + ".join([*self.words, *(f"[{name}]" for name in self.objects)]) or "any question"


class Shortcuts(msgspec.Struct, frozen=True):
    #: The split that was mined. With a single split, a fifth of it is held out to evaluate.
    mined_on: str
    min_support: int
    #: Counts the answer. Below 5 when the questions are too long for more.
    max_length: int
    min_confidence: float
    rules: int
    #: For each evaluation split, its number of rows with each of `LABELS`.
    labels: dict[str, dict[str, int]]
    #: Rules of words alone, strongest first, and then those that need an object.
    strongest: list[Shortcut]
