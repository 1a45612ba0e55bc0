from dataclasses import replace

import msgspec
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.indexing import scatter_values
from vqadata.errors import InputError, format_count
from vqadata.images.duplicates.detection import find_duplicates_within
from vqadata.images.duplicates.fingerprint import get_fingerprints
from vqadata.images.executor import Executor
from vqadata.images.units import list_row_images
from vqadata.steps.step import step

_MAX_LISTED_PROBLEMS = 1000
_PROBLEM_KIND = pl.col("problem").str.extract(r"^(\w+)")


class ImageProblem(msgspec.Struct, frozen=True):
    image_id: str
    file: str
    problem: str
    questions: list[str]


class ImagesResults(Results, frozen=True):
    usable: int
    formats: dict[str, int]
    #: The number of identical, resized or recompressed copies of an image with a smaller id.
    copies: int
    #: The number of other images that show the same photo as one with a smaller id. Null if not searched.
    near_duplicates: int | None
    #: The number of images whose size differs from the size that the source declares.
    other_size: int
    kinds_of_problem: dict[str, int]
    affected_questions: int
    dropped: bool
    #: At most 1,000, with missing files last. The image table's `problem` column has them all.
    problems: list[ImageProblem]

    def summary(self) -> list[str]:
        formats = ", ".join(f"{name} {count:,}" for name, count in self.formats.items())
        images = format_count(self.usable, "image")
        edited = "" if self.near_duplicates is None else f"; near-duplicates: {self.near_duplicates:,}"
        lines = [f"Decoded {images} ({formats or 'none'}); duplicates: {self.copies:,}{edited}."]
        if self.other_size:
            lines.append(
                f"The source declares another size for {format_count(self.other_size, 'image')}. Its boxes "
                "refer to the size in source_width and source_height."
            )
        if not (total := sum(self.kinds_of_problem.values())):
            return lines
        for image in self.problems:
            questions = f" (questions {', '.join(image.questions)})" if image.questions else ""
            lines.append(f"  {image.file}: {image.problem}{questions}")
        if total > len(self.problems):
            lines.append(
                f"  ... and {total - len(self.problems):,} more, in the image table's problem column."
            )
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.kinds_of_problem.items())
        outcome = "Dropped" if self.dropped else "--drop would remove"
        affected = format_count(self.affected_questions, "affected question")
        return [*lines, f"{total:,} cannot be used: {kinds}. {outcome} {affected}."]


@step
def images(data: Dataset, *, drop: bool = False, executor: Executor = "local") -> Dataset:
    """Validate every image, record its size, format and hashes, and detect near-duplicates.

    Each file is fully decoded and never rewritten. The image table gets `width` and `height` (upright),
    `format`, `sha256`, `phash`, `copy_of`, `near_duplicate_of` and `problem`. Missing, empty, truncated,
    unreadable and oversized files are all listed, with the questions that they affect. The limits are 175
    million pixels and 1 GiB.

    Args:
        drop: Drop the questions whose image cannot be used.
        executor: Run on local threads, or on a Ray cluster.
    """
    fingerprints = get_fingerprints(data, executor=executor)
    if not len(fingerprints):
        raise InputError("No images are available. Pass --images with their directory or zip archive.")
    file_name = pl.coalesce(pl.selectors.by_name("path", "file_name", "image_id", require_all=False))
    declared_columns = [
        f"source_{side}" if f"source_{side}" in data.image_columns else side for side in ("width", "height")
    ]
    width, height = (
        pl.col(name) if name in data.image_columns else pl.lit(None, pl.Int32) for name in declared_columns
    )
    table = (
        data.images.select("image_id", file=file_name, source_width=width, source_height=height)
        .collect()
        .join(fingerprints, on="image_id", how="left", maintain_order="left")
        .join(
            find_duplicates_within(data, fingerprints, executor),
            on="image_id",
            how="left",
            maintain_order="left",
        )
        .with_columns(
            pl.coalesce("width", "source_width"),
            pl.coalesce("height", "source_height"),
            problem=pl.when(pl.col("format").is_null()).then(
                pl.col("problem").fill_null("missing: not found")
            ),
        )
    )
    has_other_size = (table["width"] != table["source_width"]) | (table["height"] != table["source_height"])
    unusable = table.filter(pl.col("problem").is_not_null()).with_columns(kind=_PROBLEM_KIND)
    affected = list_row_images(data).join(unusable.select("image_id", "kind"), on="image_id")
    affected = affected.with_columns(questions=data.select("question_id").to_series().gather(affected["row"]))
    listed_problems = (
        unusable.sort(pl.col("kind") == "missing", "kind", "image_id")
        .head(_MAX_LISTED_PROBLEMS)
        .join(
            affected.group_by("image_id").agg(pl.col("questions").sort()),
            "image_id",
            "left",
            maintain_order="left",
        )
        .select("image_id", "file", "problem", pl.col("questions").fill_null([]))
    )
    copy_count = _count_links(table, "copy_of")
    results = ImagesResults(
        usable=len(table) - len(unusable),
        formats=dict(sorted(table["format"].drop_nulls().value_counts().iter_rows())),
        copies=copy_count,
        near_duplicates=(
            None if data.metadata.exact_copies else _count_links(table, "near_duplicate_of") - copy_count
        ),
        other_size=int(has_other_size.sum()),
        kinds_of_problem=dict(sorted(unusable["kind"].value_counts().iter_rows())),
        affected_questions=affected["row"].n_unique(),
        dropped=drop,
        problems=[ImageProblem(**row) for row in listed_problems.iter_rows(named=True)],
    )
    redundant_columns = [] if has_other_size.any() else ["source_width", "source_height"]
    data = data.with_image_columns(table.drop("file", *redundant_columns))
    if drop:
        reasons = affected.group_by("row").agg(reason="its picture is " + pl.col("kind").min())
        data = data.drop(scatter_values(reasons["reason"], reasons["row"], len(data)))
        data = replace(data, images=data.images.filter(pl.col("problem").is_null()))
    return data.reporting(results)


def _count_links(table: pl.DataFrame, column: str) -> int:
    return int((table[column] != table["image_id"]).sum())
