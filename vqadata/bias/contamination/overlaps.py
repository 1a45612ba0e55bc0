"""The audit's section on another dataset: matches, counted for each pair of splits."""

import msgspec
import polars as pl

from vqadata.bias.contamination.image_pixels import match_pixels
from vqadata.bias.contamination.matcher import Matcher
from vqadata.core.dataset import Dataset

_EXAMPLE_COUNT = 3


class ContaminationOverlap(msgspec.Struct, frozen=True):
    """The overlap of one split of this dataset with one split of the other."""

    split: str
    other_split: str
    pictures: int
    #: The matching rows, their fraction of the split, and how many have the same question or a paraphrase.
    rows: int
    share: float
    same_questions: int
    #: Pairs of ids of one image: in this dataset, and in the other. Near-duplicates come first.
    examples: list[tuple[str, str]]
    #: How many of `same_questions` are paraphrases, and how many of `pictures` are near-duplicates.
    paraphrases: int = 0
    near_duplicates: int = 0


class UncomparedCounts(msgspec.Struct, frozen=True):
    """The images of a split that may be in the other dataset under another name, and their rows."""

    images: int
    rows: int


class Contamination(msgspec.Struct, frozen=True):
    name: str
    #: Whether image files were compared, and not only ids.
    pixels_compared: bool
    overlaps: list[ContaminationOverlap]
    #: The number of ids in both datasets for which it is unknown whether they denote the same image.
    doubtful_ids: int
    #: By split, the unmatched images for which neither files nor a common collection were available.
    uncompared: dict[str, UncomparedCounts] = {}
    #: The number of images, here and in the other dataset, whose pixels were not compared.
    missing_files: int = 0
    other_missing_files: int = 0
    other_has_images: bool = True

    def describe_remedy(self) -> str:
        """Return a sentence that names the options with which the uncompared images can be compared."""
        counts = {"--images": self.missing_files, "--against-images": self.other_missing_files}
        flags = " and ".join(flag for flag, count in counts.items() if count)
        return f"Pass {flags} with a readable file for every image."


def find_contamination(data: Dataset, other: Dataset, name: str) -> Contamination:
    """Count the images and questions of `data` that are in `other`, which is reported as `name`."""
    matcher, other_matcher, pixels = Matcher(data), Matcher(other), match_pixels(data, other)
    matches = matcher.match(other_matcher, pixels)
    sizes, row_to_split = matcher.data.splits, matcher.data.select("split").to_series()
    rows = matches.rows.with_columns(row_to_split.gather(matches.rows["row"]))
    overlaps = [_describe_overlap(part, sizes) for _, part in rows.group_by("split", "other_split")]
    uncompared = matcher.row_images.filter(pl.col("image_id").is_in(matches.uncompared_ids.implode()))
    counts = uncompared.group_by(row_to_split.gather(uncompared["row"])).agg(
        pl.col("image_id", "row").n_unique()
    )
    return Contamination(
        name=name,
        pixels_compared=bool(len(pixels.compared_ids) and len(pixels.other_compared_ids)),
        overlaps=sorted(
            overlaps, key=lambda overlap: (list(sizes).index(overlap.split), overlap.other_split)
        ),
        doubtful_ids=matches.ambiguous_rows["image_id"].n_unique(),
        uncompared={split: UncomparedCounts(*values) for split, *values in counts.sort("split").iter_rows()},
        missing_files=matches.missing_file_count,
        other_missing_files=matches.other_missing_file_count,
        other_has_images=len(other_matcher.row_images) > 0,
    )


def _describe_overlap(matches: pl.DataFrame, split_sizes: dict[str, int]) -> ContaminationOverlap:
    """Summarise `matches`, which are of one pair of splits and sorted with the strongest first."""
    rows = matches.unique("row", keep="first")
    images = (
        matches.drop_nulls("image_id").sort("image_match", "other_image_id").unique("image_id", keep="first")
    )
    examples = images.sort("image_match", "image_id", descending=[True, False]).head(_EXAMPLE_COUNT)
    return ContaminationOverlap(
        split=rows["split"][0],
        other_split=rows["other_split"][0],
        pictures=len(images),
        rows=len(rows),
        share=len(rows) / split_sizes[rows["split"][0]],
        same_questions=rows["question_match"].count(),
        examples=examples.select("image_id", "other_image_id").rows(),
        paraphrases=len(rows.filter(question_match="paraphrased question")),
        near_duplicates=len(images.filter(image_match="near-duplicate image")),
    )
