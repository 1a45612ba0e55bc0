from collections import Counter
from typing import Any

import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.hashing import uniform
from vqadata.core.schema import TEXT_LIST
from vqadata.errors import InputError, format_count
from vqadata.steps.derive._lexicon import COLORS
from vqadata.steps.step import PositiveInt, step
from vqadata.text.normalise import normalised
from vqadata.text.wordnet import load_wordnet

ROOT_GROUP = "all"
# WordNet's first senses of these are nouns, as in "his answer was a no".
_UNGROUPED_ANSWERS = {"yes", "no"}


class AnswerGroupResults(Results, frozen=True):
    answers: int
    grouped: int
    groups: int

    def summary(self) -> list[str]:
        answers, groups = (
            format_count(self.answers, "distinct answer"),
            format_count(self.groups, "WordNet group"),
        )
        return [f"Assigned {self.grouped:,} of {answers} to {groups}."]


@step
def answer_groups(data: Dataset, *, min_size: PositiveInt = 5, seed: int = 0) -> Dataset:
    """Group answers by their WordNet hypernyms, after Noh et al. (2019). Needs NLTK's WordNet data.

    Every strict hypernym of an answer's first sense defines a group, named by its synset. A colour word
    takes its colour sense. Adds `answer_groups`, smallest first and ending with `all`, and `answer_group`,
    one of them sampled uniformly, which is the row's task in that paper. Both leak information about
    the answer.

    Args:
        min_size: The minimum number of distinct answers in a group.
    """
    answers = normalised(data.select("answer").to_series())
    if not len(distinct_answers := answers.drop_nulls().unique().sort()):
        raise InputError("There are no answers to group. Pass the annotation files too.")
    hypernyms = [_find_hypernyms(answer) for answer in distinct_answers]
    group_sizes = Counter(name for names in hypernyms for name in names)
    group_lists = [
        [
            *sorted(
                (name for name in names if group_sizes[name] >= min_size),
                key=lambda name: (group_sizes[name], name),
            ),
            ROOT_GROUP,
        ]
        for names in hypernyms
    ]
    groups = pl.Series(group_lists, dtype=TEXT_LIST).gather(
        answers.cast(pl.Enum(distinct_answers)).to_physical()
    )
    draws = uniform(data.select("question_id").to_series(), seed, "answer group")
    sampled_groups = groups.list.get((groups.list.len() * pl.Series(draws)).cast(pl.Int64))
    results = AnswerGroupResults(
        answers=len(distinct_answers),
        grouped=sum(len(names) > 1 for names in group_lists),
        groups=sum(size >= min_size for size in group_sizes.values()),
    )
    return data.with_columns(answer_groups=groups, answer_group=sampled_groups).reporting(results)


def _find_hypernyms(answer: str) -> set[str]:
    senses = [] if answer in _UNGROUPED_ANSWERS else load_wordnet().synsets(answer.replace(" ", "_"))
    if answer in COLORS:  # WordNet's first "white" is a person
        senses.sort(key=lambda sense: sense.lexname() != "noun.attribute")
    return {hypernym.name() for sense in senses[:1] for hypernym in sense.closure(_get_parents)}


def _get_parents(sense: Any) -> Any:
    return sense.hypernyms() + sense.instance_hypernyms()
