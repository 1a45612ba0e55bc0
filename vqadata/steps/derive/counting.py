from dataclasses import replace
from typing import Annotated, Literal

import msgspec
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import map_distinct
from vqadata.errors import InputError, format_count
from vqadata.images.units import get_row_image_clusters
from vqadata.metrics.counting import parse_counts
from vqadata.steps._complexity import GENERATED_SOURCE, parse_simple_flags, with_complexity
from vqadata.steps.step import Fraction, step
from vqadata.text.counting import extract_counted_phrase
from vqadata.text.languages import Lexicon, get_lexicon
from vqadata.text.normalise import normalised

_HOW_MANY_PREFIX = r"^\W*how\s+many\b"
_HOWMANY_QA_PHRASES = "how many|number of|amount of|count of"
_DEFAULTS = {"tallyqa": (15, 0.5), "howmany-qa": (20, 0.0)}
_DUPLICATE_REASON = "asked of the same picture in another source"


class CountingResults(Results, frozen=True):
    simple: int
    complex: int
    sources: dict[str, int]
    answers: dict[str, int]
    dropped: dict[str, int]

    def summary(self) -> list[str]:
        kept = format_count(row_count := sum(self.sources.values()), "counting question")
        other_count = row_count - self.simple - self.complex
        unclassified = f" The other {other_count:,} are not in English." if other_count else ""
        return [
            f"Kept {kept}: {self.simple:,} simple and {self.complex:,} complex.{unclassified}",
            "Sources: " + ", ".join(f"{name} {rows:,}" for name, rows in self.sources.items()) + ".",
            *(f"Dropped {rows:,}: {reason}." for reason, rows in self.dropped.items()),
        ]


@step
def counting(
    data: Dataset,
    *,
    rule: Literal["tallyqa", "howmany-qa"] = "tallyqa",
    max_count: Annotated[int, msgspec.Meta(ge=0)] | None = None,
    agreement: Fraction | None = None,
) -> Dataset:
    """Select the counting questions of any mix of sources, and label each simple or complex.

    Answers become digits: "Two." and "two" are 2. A question that several sources ask about one image,
    under any of its ids, is kept once, from the source with the most references. `source` names each
    row's source. `is_simple` is the source's flag if it has one, and `complexity_reason` explains it.

    Args:
        rule: `tallyqa` selects questions that start with "how many". `howmany-qa` selects those that contain
            "how many", "number of", "amount of" or "count of", but not "number of the". Both
            select the questions in other languages that contain a phrase for "how many".
        max_count: The largest answer to keep: 15 under tallyqa, 20 under howmany-qa.
        agreement: The minimum fraction of a question's references that equal its answer: 0.5 under
            tallyqa, 0 under howmany-qa.
    """
    count_limit = _DEFAULTS[rule][0] if max_count is None else max_count
    agreement = _DEFAULTS[rule][1] if agreement is None else agreement
    previous_drop_count = len(data.dropped)
    question = pl.col("question").str.to_lowercase()
    if rule == "tallyqa":
        is_counting = question.str.contains(_HOW_MANY_PREFIX)
    else:
        is_counting = question.str.contains(_HOWMANY_QA_PHRASES) & ~question.str.contains("number of the")
    if lexicon := get_lexicon(data):
        is_counting |= pl.lit(lexicon.is_counting_question(data.select("question").to_series()))
    data = _collect_questions(_with_sources(data).filter(is_counting, "not a counting question"))

    label_columns = data.select(pl.selectors.matches("^(answers?|choices)$"))
    data = data.with_columns(*(_convert_to_digits(column, lexicon) for column in label_columns))
    count = pl.lit(pl.Series(parse_counts(data.select("answer").to_series()))).fill_nan(None)
    votes = data.select("answer", "answers").with_row_index().explode("answers", empty_as_null=True)
    fractions = votes.group_by("index").agg(fraction=(pl.col("answers") == pl.col("answer")).mean())
    agreeing = pl.lit(fractions.sort("index")["fraction"])
    reasons = (
        pl.when(pl.col("answer").is_null()).then(pl.lit("no answer"))
        .when(count.is_null()).then(pl.lit("the answer is not a count"))
        .when(count > count_limit).then(pl.lit(f"the count is above {count_limit}"))
        .when(agreeing < agreement - 1e-9).then(pl.lit(f"under {agreement:.0%} of the references agree"))
    )  # fmt: skip
    data = with_complexity(_drop_duplicates(data.drop(data.select(reasons).to_series())))
    dropped = _count_values(data.dropped["reason"][previous_drop_count:])
    if not len(data):
        details = "; ".join(f"{rows:,}: {reason}" for reason, rows in dropped.items()) or "there are no rows"
        raise InputError(
            f"No counting question is left ({details}). Pass labelled questions that ask how many."
        )
    rows = data.select("is_simple", "source", "answer")
    answers = dict(sorted(_count_values(rows["answer"]).items(), key=lambda entry: int(entry[0])))
    simple = int(rows["is_simple"].sum())
    results = CountingResults(
        simple=simple,
        complex=rows["is_simple"].count() - simple,
        sources=_count_values(rows["source"]),
        answers=answers,
        dropped=dropped,
    )
    return data.with_columns(answer_type=pl.lit("number")).with_metadata(metric="exact").reporting(results)


def _collect_questions(data: Dataset) -> Dataset:
    return replace(data, questions=data.questions.collect().lazy())


def _with_sources(data: Dataset) -> Dataset:
    """Fill null `source` values with the dataset's format, or with "imported" unless it has exactly one."""
    name = data.metadata.formats[0] if len(data.metadata.formats) == 1 else "imported"
    return data.with_columns(
        source=pl.coalesce(pl.selectors.by_name("source", require_all=False), pl.lit(name))
    )


def _convert_to_digits(column: pl.Series, lexicon: Lexicon) -> pl.Series:
    """Rewrite each count as digits in a column of answers or of answer lists."""
    is_list = column.dtype == pl.List
    raw_answers = (column.explode() if is_list else column).drop_nulls().unique()
    digits = (
        pl.Series(parse_counts(raw_answers))
        .fill_nan(None)
        .cast(pl.Int64)
        .fill_null(
            normalised(raw_answers).replace_strict(lexicon.numbers, default=None, return_dtype=pl.Int64)
        )
        .cast(pl.String)
        .fill_null(raw_answers)
    )
    return (
        column.list.eval(pl.element().replace(raw_answers, digits))
        if is_list
        else column.replace(raw_answers, digits)
    )


def _drop_duplicates(data: Dataset) -> Dataset:
    rows = data.select("question", "source", references=pl.col("answers").list.len())
    if rows["source"].n_unique() < 2:
        return data
    rows = rows.with_columns(
        flag=parse_simple_flags(data),
        image=get_row_image_clusters(data),
        counted_phrase=map_distinct(
            rows["question"], lambda texts: texts.map_elements(extract_counted_phrase, pl.String)
        ),
    )
    # Human-written questions take priority over generated ones.
    order = [
        pl.col("source") == GENERATED_SOURCE,
        -pl.col("references").cast(pl.Int64),
        pl.col("flag").is_null(),
    ]
    ranked = rows.with_row_index().sort(*order, "source", "flag")
    question_key = ("image", "counted_phrase")
    ranked = ranked.select(
        "index",
        kept=pl.col("source") == pl.col("source").first().over(question_key),
        is_simple=pl.coalesce("flag", pl.col("flag").drop_nulls().first().over(question_key)),
    ).sort("index")
    return data.with_columns(ranked["is_simple"]).filter(ranked["kept"], _DUPLICATE_REASON)


def _count_values(values: pl.Series) -> dict[str, int]:
    return dict(
        values.rename("value").value_counts().sort("count", "value", descending=[True, False]).iter_rows()
    )
