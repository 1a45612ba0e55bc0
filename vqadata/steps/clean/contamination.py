from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
import polars as pl

from vqadata.bias.contamination.image_pixels import match_benchmark_pixels
from vqadata.bias.contamination.matcher import Matcher, Matches
from vqadata.core.dataset import Dataset, Results
from vqadata.core.indexing import scatter_values
from vqadata.core.schema import ROW_REFERENCE_COLUMNS
from vqadata.errors import InputError, format_count, format_examples
from vqadata.images.executor import Executor
from vqadata.images.locate import locate_images
from vqadata.progress import report_progress
from vqadata.steps._labelled_rows import find_original_rows
from vqadata.steps.step import Location, step


class BenchmarkMatches(msgspec.Struct, frozen=True):
    name: str
    #: The rows that match the benchmark, and how many of them match in their question too.
    rows: int
    same_questions: int
    #: The images that have only an ambiguous id in common with it.
    ambiguous_ids: int
    #: The unmatched images that could be compared with it by name only.
    uncompared_images: int


class ContaminationResults(Results, frozen=True):
    benchmarks: list[BenchmarkMatches]
    #: Rows dropped as turns of a matching conversation, or as variants of a matching question.
    related_rows: int
    ambiguous: str

    def summary(self) -> list[str]:
        lines = []
        for each in self.benchmarks:
            lines.append(
                f"{each.name}: dropped {format_count(each.rows, 'matching row')}, "
                f"{each.same_questions:,} with the same question or a paraphrase."
            )
            if each.uncompared_images:
                lines.append(
                    f"  Compared {format_count(each.uncompared_images, 'other image')} by name only. To find "
                    "renamed and edited images, pass --images and --against-images."
                )
            if each.ambiguous_ids and self.ambiguous == "keep":
                lines.append(
                    f"  Kept {format_count(each.ambiguous_ids, 'image')} with only an id such as 7 or "
                    "a.jpg in common with it. --ambiguous drop drops them."
                )
        if self.related_rows:
            lines.append(f"Dropped their other turns and variants: {format_count(self.related_rows, 'row')}.")
        return lines


@step
def contamination(
    data: Dataset,
    *,
    against: Sequence[Dataset],
    against_images: Sequence[Location] = (),
    against_split: str | None = None,
    by: Literal["image", "question"] = "image",
    ambiguous: Literal["keep", "drop"] = "keep",
    executor: Executor = "local",
    split: str | None = None,
) -> Dataset:
    """Drop the rows of a training set that match a benchmark.

    Images match by id, across directories and extensions, by content and as near-duplicates. Questions match
    without their prompt templates and options, and as close paraphrases. A conversation is dropped whole.
    Each dropped row's reason names the benchmark and the row that it matched.

    Args:
        against: The benchmarks. Give one that has several files as a directory, or as adjacent arguments.
        against_images: A directory or zip of the benchmarks' images. They are indexed once, and later runs
            do not need them.
        against_split: Match only this split of each benchmark.
        by: `image` drops every row on a benchmark image. `question` needs the question to match too.
        ambiguous: What to do with an image that has no file to compare, and only an id such as 7 or a.jpg in
            common with a benchmark.
        executor: Run on local threads, or on a Ray cluster.
    """
    if not len(data) or not against:
        raise InputError(
            "clean contamination needs a source with rows, and at least one benchmark in --against."
        )
    names = _name_benchmarks(against)
    absent = [
        path for path in against_images if ":" not in path and "=" not in path and not Path(path).exists()
    ]
    locations = [path for path in against_images if path not in absent]
    benchmarks = [locate_images(each, locations) if locations else each for each in against]
    others = [Matcher(each.where(each.in_split(against_split))) for each in benchmarks]
    pixels = match_benchmark_pixels(data, benchmarks, persist=True, executor=executor)
    is_selected = data.select(data.in_split(split)).to_series()
    matcher, tables, counts = Matcher(data), [], []
    with report_progress("Matching rows"):
        for name, other, pixel_matches in zip(names, others, pixels, strict=True):
            matches = matcher.match(other, pixel_matches)
            if absent and matches.other_missing_file_count:
                raise InputError(
                    f"--against-images {format_examples(absent)} does not exist, and the cached index lacks "
                    f"{format_count(matches.other_missing_file_count, 'image')} of {name}. Correct the path."
                )
            rows = _select_matches(matches, by, ambiguous)
            rows = rows.filter(is_selected.gather(rows["row"]))
            tables.append(rows.with_columns(benchmark=pl.lit(name)))
            counts.append(
                BenchmarkMatches(
                    name=name,
                    rows=len(rows),
                    same_questions=rows["question_match"].count(),
                    ambiguous_ids=matches.ambiguous_rows["image_id"].n_unique() if by == "image" else 0,
                    uncompared_images=len(matches.uncompared_ids),
                )
            )
    rows = pl.concat(tables).sort("question_match", "image_match", "benchmark", nulls_last=True)
    rows = rows.unique("row", keep="first")
    kind = pl.concat_str("image_match", "question_match", separator=", ", ignore_nulls=True).replace(
        "", "same image id"
    )
    reasons = rows.select(pl.format("{} row {}: {}", "benchmark", "other_question_id", kind)).to_series()
    reasons = _extend_to_related_rows(data, scatter_values(reasons, rows["row"], len(data)), is_selected)
    return data.drop(reasons).reporting(ContaminationResults(counts, reasons.count() - len(rows), ambiguous))


def _name_benchmarks(benchmarks: Sequence[Dataset]) -> list[str]:
    """Name each benchmark after its first source, with the parent directory if two have one name."""
    sources = (each.history[0].options.get("sources", ()) if each.history else () for each in benchmarks)
    paths = [
        Path(next((source for source in each if isinstance(source, str)), f"benchmark {number}"))
        for number, each in enumerate(sources, 1)
    ]
    file_names = [path.name for path in paths]
    return [
        path.name if file_names.count(path.name) == 1 else f"{path.parent.name}/{path.name}" for path in paths
    ]


def _select_matches(matches: Matches, by: str, ambiguous: str) -> pl.DataFrame:
    """Return the strongest match of each row that the options select."""
    rows = pl.concat([matches.rows, matches.ambiguous_rows]) if ambiguous == "drop" else matches.rows
    return (rows.drop_nulls("question_match") if by == "question" else rows).unique("row", keep="first")


def _extend_to_related_rows(data: Dataset, reasons: pl.Series, is_selected: pl.Series) -> pl.Series:
    """Give a reason to the other variants of each question with one, and then to the other turns."""
    groups = {}
    if not set(ROW_REFERENCE_COLUMNS).isdisjoint(data.columns):
        groups["a variant"] = pl.Series(find_original_rows(data))
    if "conversation_id" in data.columns:
        groups["another turn"] = data.select("conversation_id").to_series()
    matches = reasons
    for relation, keys in groups.items():
        rows = pl.DataFrame({"key": keys, "match": matches})
        by_key = rows.drop_nulls().group_by("key").agg(pl.min("match"))
        related = rows.select("key").join(by_key, on="key", how="left", maintain_order="left")["match"]
        related = pl.select(pl.when(is_selected).then(related)).to_series()
        reasons, matches = (
            reasons.fill_null(related + f" (matched by {relation})"),
            matches.fill_null(related),
        )
    return reasons
