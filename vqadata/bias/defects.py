"""Rows that are duplicated, contradictory, low in agreement, or have an answer that train lacks."""

import msgspec
import numpy as np
import polars as pl

from vqadata.baselines.answer_index import Counts
from vqadata.baselines.models.arrays import find_top_indices
from vqadata.bias.audit_context import AuditContext
from vqadata.bias.duplicate_keys import DuplicateKeys
from vqadata.bias.duplicate_rows import list_duplicate_rows
from vqadata.core.factorize import Codes, Mask, combine_codes, factorize
from vqadata.text.token_index import TokenIndex

_MIN_AGREEMENT = 0.3
_FREQUENT_ANSWER_COUNT = 1_000
_MAX_UNSEEN_ANSWERS = 10


class RowSubset(msgspec.Struct, frozen=True):
    """A subset of the labelled rows: its size, its fraction of them, and a few question ids."""

    rows: int
    share: float
    examples: list[str]


class SplitCoverage(msgspec.Struct, frozen=True):
    """The fractions of a split, from 0 to 1, that also occur in the reference split."""

    unseen_answers: RowSubset
    commonest_unseen_answers: dict[str, int]
    #: Question words, counted by occurrence; null if there are no questions.
    words: float | None
    #: The distinct words of questions and answers.
    concepts: float | None
    #: The split's 1,000 most frequent answers.
    common_answers: float


class Defects(msgspec.Struct, frozen=True):
    reference: str
    #: Duplicates of a question on the same image with the same answer, not counting the first.
    repeated: RowSubset
    #: Rows whose question also occurs on the same image with another answer. Examples are consecutive pairs.
    contradicting: RowSubset
    #: Rows whose answer has one vote among several, or under 30% of them; null without several references.
    low_agreement: RowSubset | None
    coverage: dict[str, SplitCoverage]
    #: Rows that list an option twice; null without options.
    duplicate_options: RowSubset | None = None
    #: How many of those repeat the gold option.
    duplicate_gold: int = 0


def find_defects(context: AuditContext, keys: DuplicateKeys) -> Defects:
    """Find the defects in a context of labelled rows."""
    row_count, rows = len(context.data), list_duplicate_rows(context, keys)
    repeated = rows.drop_nulls("repeat_of")["row"].to_numpy()
    contradicting = rows.filter("is_contradicting")
    representatives = contradicting.filter(pl.col("group").is_first_distinct())["row"].to_numpy()
    examples = []
    for row in context.select_example_rows(representatives, 3):
        first = contradicting.filter(row=row).row(0, named=True)
        others = contradicting.filter(pl.col("answer") != first["answer"], group=first["group"])
        examples += [first["question_id"], others["question_id"][0]]

    answer_tokens = TokenIndex.from_texts(context.answer_index.answers)
    duplicate_options, duplicate_gold = _find_duplicate_options(context)
    return Defects(
        duplicate_options=duplicate_options,
        duplicate_gold=duplicate_gold,
        reference=context.reference_split,
        repeated=_describe_rows(context, repeated, row_count),
        contradicting=RowSubset(len(contradicting), len(contradicting) / row_count, examples),
        low_agreement=_describe_rows(context, find_low_agreement_rows(context), row_count)
        if (context.votes[1] > 1).any()
        else None,
        coverage={split: _measure_coverage(context, answer_tokens, split) for split in context.other_splits},
    )


def find_low_agreement_rows(context: AuditContext) -> Codes:
    """Return the rows whose answer has one vote among several, or under 30% of them."""
    matching, total = context.votes
    is_low = (total > 1) & ((matching <= 1) | (matching / np.maximum(total, 1) < _MIN_AGREEMENT))
    return np.flatnonzero(is_low)


def mask_duplicate_options(context: AuditContext) -> Mask:
    """Return whether each of `context.scorer.options` occurs twice in its row. Case counts: Aa is not aa."""
    options = context.scorer.options
    cells = combine_codes(options.row, factorize(options.text.str.strip_chars())[0])
    return np.bincount(cells)[cells] > 1


def _find_duplicate_options(context: AuditContext) -> tuple[RowSubset | None, int]:
    """Return the rows with a repeated option, and how many repeat the gold one."""
    if "choices" not in context.data.columns:
        return None, 0
    options, is_repeated = context.scorer.options, mask_duplicate_options(context)
    gold_count = int((is_repeated & (options.position == options.gold[options.row])).sum())
    return _describe_rows(context, np.unique(options.row[is_repeated]), len(context.data)), gold_count


def _describe_rows(context: AuditContext, rows: Codes, total_count: int) -> RowSubset:
    return RowSubset(len(rows), len(rows) / total_count, context.select_example_ids(rows))


def _measure_coverage(context: AuditContext, answer_tokens: TokenIndex, split: str) -> SplitCoverage:
    masks = _, rows = context.mask_split(context.reference_split), context.mask_split(split)
    names, tokens = context.answer_names, context.token_index
    reference_counts, counts = (np.bincount(context.row_to_answer[m], minlength=len(names)) for m in masks)
    reference_words, words = map(tokens.count_tokens, masks)

    def list_concepts(word_counts: Counts, answer_counts: Counts) -> pl.Series:
        in_answers = answer_tokens.vocabulary.filter(answer_tokens.count_tokens(answer_counts > 0) > 0)
        return pl.concat([tokens.vocabulary.filter(word_counts > 0), in_answers]).unique()

    is_covered = list_concepts(words, counts).is_in(
        list_concepts(reference_words, reference_counts).implode()
    )
    is_unseen = reference_counts == 0
    top_unseen = find_top_indices(counts * is_unseen, _MAX_UNSEEN_ANSWERS)
    unseen_rows = np.flatnonzero(rows & is_unseen[context.row_to_answer])
    return SplitCoverage(
        unseen_answers=_describe_rows(context, unseen_rows, int(rows.sum())),
        commonest_unseen_answers={names[index]: int(counts[index]) for index in top_unseen.tolist()},
        words=float(words[reference_words > 0].sum() / words.sum()) if words.any() else None,
        concepts=int(is_covered.sum()) / len(is_covered) if len(is_covered) else None,
        common_answers=float(np.mean(~is_unseen[find_top_indices(counts, _FREQUENT_ANSWER_COUNT)])),
    )
