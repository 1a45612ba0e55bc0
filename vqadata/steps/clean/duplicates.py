from typing import Literal

import polars as pl

from vqadata.bias.duplicate_rows import find_duplicate_rows
from vqadata.core.dataset import Dataset, Results
from vqadata.core.indexing import scatter_values
from vqadata.core.schema import ROW_REFERENCE_COLUMNS
from vqadata.errors import format_count
from vqadata.steps.step import step


class DuplicatesResults(Results, frozen=True):
    repeated_rows: int
    #: The questions with several answers, how many of them kept one by majority, and the rows that they lost.
    contradictions: int
    resolved: int
    contradicting_rows: int

    def summary(self) -> list[str]:
        lines = [f"Dropped {format_count(self.repeated_rows, 'repeated row')}."]
        if self.contradictions:
            lines.append(
                f"Found {format_count(self.contradictions, 'question')} with contradicting answers: resolved "
                f"{self.resolved:,} by majority, and dropped {format_count(self.contradicting_rows, 'row')}."
            )
        return lines


@step
def duplicates(
    data: Dataset,
    *,
    contradictions: Literal["majority", "drop", "keep"] = "majority",
    split: str | None = None,
) -> Dataset:
    """Drop repeated rows, and resolve or drop contradicting ones.

    Labelled rows are compared if they have the same question, options and context on one image or its copies.
    Of those with the same answer one is kept, from an evaluation split if possible. A conversation with
    several turns is dropped only if all of it is repeated. Answers of over eight words never contradict.

    Args:
        contradictions: `majority` keeps the answer that the most references give, or none on a tie.
            `drop` drops all of the contradicting rows, and `keep` keeps one row for each answer.
    """
    selected_rows = data.select(data.in_split(split)).to_series().arg_true()
    rows = find_duplicate_rows(data.where(data.in_split(split)))
    votes, is_contradicting = pl.col("votes"), pl.col("is_contradicting")
    rows = rows.with_columns((votes * is_contradicting).sum().over("group", "answer"))
    is_top = votes == votes.max().over("group")
    rows = rows.with_columns(is_top=is_top).with_columns(
        is_majority=pl.col("is_top") & (pl.col("answer").filter("is_top").n_unique().over("group") == 1)
    )
    is_kept = {"majority": pl.col("is_majority"), "drop": pl.lit(False), "keep": pl.lit(True)}[contradictions]
    rows = rows.with_columns(is_rejected=is_contradicting & ~is_kept)
    id_by_answer = rows.filter(is_contradicting, pl.col("repeat_of").is_null()).sort(
        "is_rejected", "question_id"
    )
    # The first two answers of a group include one that differs from any row's own.
    others = id_by_answer.group_by("group").agg(
        first_id=pl.first("question_id"),
        first_answer=pl.first("answer"),
        second_id=pl.col("question_id").slice(1).first(),
    )
    other_id = pl.when(pl.col("answer") == pl.col("first_answer")).then("second_id").otherwise("first_id")
    rows = rows.join(others, on="group", how="left").with_columns(
        reason=pl.when("is_rejected")
        .then("contradicts row " + other_id)
        .otherwise("repeats row " + pl.col("repeat_of"))
    )
    reasons = scatter_values(rows["reason"], selected_rows.gather(rows["row"]), len(data))
    rejected, repeats = (
        rows.filter("is_rejected"),
        rows.filter(~pl.col("is_rejected")).drop_nulls("repeat_of"),
    )
    results = DuplicatesResults(
        repeated_rows=len(repeats),
        contradictions=len(others),
        resolved=rows.filter(is_contradicting, "is_majority")["group"].n_unique()
        * (contradictions == "majority"),
        contradicting_rows=len(rejected),
    )
    if not (columns := [name for name in ROW_REFERENCE_COLUMNS if name in data.columns]):
        return data.drop(reasons).reporting(results)
    # A variant follows its original: to the row that replaces it, or out of the dataset.
    variant_reasons = (
        pl.when(pl.col(name).is_in(rejected["question_id"].implode())).then(
            "variant of contradicting row " + pl.col(name)
        )
        for name in columns
    )
    cleaned = data.drop(data.select(pl.coalesce(pl.lit(reasons), *variant_reasons)).to_series())
    originals = {name: pl.col(name).replace(repeats["question_id"], repeats["repeat_of"]) for name in columns}
    return cleaned.with_columns(
        **{
            name: pl.when(original != pl.col("question_id")).then(original)
            for name, original in originals.items()
        }
    ).reporting(results)
