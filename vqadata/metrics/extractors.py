"""The functions that a `Metric` can use to extract answers from replies.

The extraction modules compile many patterns, so they are imported only when a reply needs them.
"""

import polars as pl

from vqadata.metrics.context import VOTE_METRICS, ScoringContext
from vqadata.metrics.references import LETTER_REFERENCE

_BARE_LETTER = r"^(?:[A-J]|\([A-Z]\))$"
# A reply that is not a sentence and has no markup or answer marker.
_SHORT_REPLY = r"^[^\s\\*:<]+(?: [^\s\\*:<]+){0,2}$"


def extract_options(context: ScoringContext, replies: pl.Series) -> pl.Series:
    """Return the text of the option that each reply selects."""
    answers = context.options.get_texts(context.options.parse_replies(replies))
    if "answer_box_id" not in context.data.columns:
        return answers
    # Visual7W's results for pointing questions are box ids.
    rows = context.data.select("answer", "answer_box_id").with_columns(reply=replies, extracted=answers)
    is_box_id = pl.col("answer_box_id").is_not_null() & pl.col("reply").str.contains(r"^\d+$")
    by_id = pl.when(pl.col("reply") == pl.col("answer_box_id")).then("answer").otherwise("reply")
    return rows.select(pl.when(is_box_id).then(by_id).otherwise("extracted")).to_series()


def extract_open(context: ScoringContext, replies: pl.Series, is_open: pl.Series | None = None) -> pl.Series:
    """Return the answer in each reply to an open question. Rows outside `is_open` keep their replies."""
    is_pending = replies.is_not_null() if is_open is None else replies.is_not_null() & is_open
    if (is_letter := is_pending & replies.str.contains(_BARE_LETTER)).any():
        references = context.data.select("answer").to_series()
        is_letter &= references.str.contains(LETTER_REFERENCE).fill_null(False)
        replies = _extract_bare_letters(replies, references).zip_with(is_letter, replies)
        is_pending &= ~is_letter
    # A reply that is already a reference, such as "Answer: none" on a form, must stay as it is.
    is_brief = is_pending & (replies.str.len_bytes() <= 2 * context.references.max_length + 20)
    if is_brief.any() and not context.references.are_descriptions:
        brief_replies = pl.select(pl.when(is_brief).then(replies)).to_series()
        is_pending &= pl.Series(context.matcher.score_exact(brief_replies) == 0)
    if not is_pending.any():
        return replies
    from vqadata.metrics.extraction.open_answers import extract_open_answers

    return extract_open_answers(context.data, replies, is_pending)


def _extract_bare_letters(replies: pl.Series, references: pl.Series) -> pl.Series:
    """Return the reference where the letters agree. BLINK's `(Z)`, for no answer, becomes null."""
    letters = replies.str.extract(LETTER_REFERENCE)
    return references.zip_with(
        (letters == references.str.extract(LETTER_REFERENCE)).fill_null(False), letters
    )


def extract_from_sentences(context: ScoringContext, replies: pl.Series) -> pl.Series:
    """Like `extract_open`, but keep replies of up to three words, which official evaluators handle."""
    return extract_open(context, replies, ~replies.str.contains(_SHORT_REPLY).fill_null(True))


def extract_by_row_metric(context: ScoringContext, replies: pl.Series) -> pl.Series:
    """Extract options where rows are multiple choice, and open answers unless VQA accuracy applies."""
    is_choice = context.row_metrics == "choice"
    if is_choice.all():
        return extract_options(context, replies)
    answers = extract_open(context, replies, ~is_choice & ~context.row_metrics.is_in(VOTE_METRICS))
    return extract_options(context, replies).zip_with(is_choice, answers) if is_choice.any() else answers
