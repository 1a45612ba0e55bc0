import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import factorize
from vqadata.core.hashing import hash_text, uniform
from vqadata.errors import InputError, format_count
from vqadata.steps._complexity import GENERATED_SOURCE, parse_simple_flags
from vqadata.steps._image_splits import EXHAUSTIVE, select_images_with
from vqadata.steps.derive._new_rows import append_questions
from vqadata.steps.derive._object_sizes import DEFAULT_MIN_AREA, IMAGE_AREA, compute_box_area
from vqadata.steps.step import Fraction, FractionBelowOne, PositiveInt, step
from vqadata.text.counting import SIMPLE_REASON
from vqadata.text.inflect import to_plural

_ENDINGS = (
    "are there",
    "are in the picture",
    "are in the photo",
    "are visible",
    "can be seen",
    "can you see",
)
# COCO classes whose instances the plain plural does not name.
_PLURALS = {
    "scissors": "pairs of scissors",
    "skis": "pairs of skis",
    "broccoli": "pieces of broccoli",
    "tv": "TVs",
}
# The weight of a class that never co-occurs with an image's classes, so that it is sampled last.
_MIN_CLASS_WEIGHT = 1e-9
_CELLS_PER_BATCH = 2**20
_REMEDY = "Pass annotations that list every object, such as COCO's instances."


class CountingQuestionsResults(Results, frozen=True):
    pictures: int = 0
    written: int = 0
    zeros: int = 0
    #: The numbers of (image, class) pairs that were skipped.
    in_a_crowd: int = 0
    too_many: int = 0
    too_small: int = 0

    def summary(self) -> list[str]:
        if not self.written:
            return ["No image has a complete list of objects, so no question was generated."]
        return [
            f"Generated {format_count(self.written, 'simple counting question')} about "
            f"{format_count(self.pictures, 'image')}; {self.zeros:,} ({self.zeros / self.written:.1%}) "
            "with the answer 0.",
            f"Skipped {format_count(self.in_a_crowd, 'class', 'classes')} with a crowd, {self.too_many:,} "
            f"with too many objects and {self.too_small:,} with an object too small to see.",
        ]


@step
def counting_questions(
    data: Dataset,
    *,
    zero_share: FractionBelowOne = 0.2,
    per_image: PositiveInt | None = None,
    max_count: PositiveInt = 15,
    min_area: Fraction = DEFAULT_MIN_AREA,
    if_possible: bool = False,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Generate simple counting questions from object annotations, such as COCO's instances.

    Only exhaustively annotated images are used. A class with a crowd region is skipped, because its count
    is unknown. Questions with the answer 0 name an absent class, sampled by its co-occurrence with the
    image's classes. New rows take the split of their image.

    Args:
        zero_share: The fraction of each split's new questions whose answer is 0.
        per_image: The maximum number of an image's classes to ask about. By default, all.
        max_count: The largest count to ask about.
        min_area: Skip a class if the box of one of its objects covers less than this fraction of the image.
        if_possible: Generate nothing, instead of failing, if no image is exhaustively annotated.
    """
    if not data.images.select(EXHAUSTIVE.any()).collect().item():
        if if_possible:
            return data.reporting(CountingQuestionsResults())
        raise InputError(f"No image has a complete list of objects, so no count is known. {_REMEDY}")
    is_too_small = compute_box_area(pl.col("objects")) < min_area * pl.col("image_area")
    present = (
        select_images_with(data, "objects", _REMEDY, split, EXHAUSTIVE, IMAGE_AREA)
        .filter("exhaustive")
        .explode("objects")
        .group_by("image_id", "split", pl.col("objects").struct.field("name").alias("counted"))
        .agg(
            count=pl.len(),
            crowd=pl.col("objects").struct.field("crowd").any(),
            is_too_small=is_too_small.any(),
        )
        .drop_nulls("counted")
        .sort("image_id", "counted")
    )
    countable = present.filter(~pl.col("crowd"), ~pl.col("is_too_small")).drop("is_too_small")
    nonzero = _build_new_questions(data, countable.filter(pl.col("count") <= max_count).drop("crowd"), seed)
    if per_image is not None:
        draw = pl.Series(uniform(nonzero["question_id"], seed, "counted classes"))
        nonzero = nonzero.with_columns(draw=draw).filter(
            pl.col("draw").rank("ordinal").over("image_id") <= per_image
        )
    if not len(nonzero):
        raise InputError(
            "Every annotated class already has a question, has a crowd region, exceeds --max-count, "
            "or has an object smaller than --min-area."
        )
    zeros = [
        _generate_zero_questions(data, present, name, round(rows * zero_share / (1 - zero_share)), seed)
        for name, rows in sorted(nonzero["split"].value_counts().iter_rows())
    ]
    rows = pl.concat([nonzero, *zeros], how="diagonal_relaxed").sort("question_id")
    rows = rows.select(
        "question_id", "image_id", "question", "split", "counted", answer=pl.col("count").cast(pl.String),
        question_type=pl.lit("how many"), answer_type=pl.lit("number"), source=pl.lit(GENERATED_SOURCE),
        is_simple=True, complexity_reason=pl.lit(SIMPLE_REASON),
    )  # fmt: skip
    results = CountingQuestionsResults(
        pictures=rows["image_id"].n_unique(),
        written=len(rows),
        zeros=len(rows) - len(nonzero),
        in_a_crowd=int(present["crowd"].sum()),
        too_small=len(present.filter("is_too_small", ~pl.col("crowd"))),
        too_many=int((countable["count"] > max_count).sum()),
    )
    if "is_simple" in data.columns:
        data = data.with_columns(is_simple=parse_simple_flags(data))
    extended = append_questions(data, rows)
    return (extended if len(data) else extended.with_metadata(metric="exact")).reporting(results)


def _build_new_questions(data: Dataset, rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Add an id and a question to `image_id, counted` rows, and exclude those already in `data`."""
    names = {
        name: _PLURALS.get(name) or to_plural(name.lower().replace("_", " "))
        for name in rows["counted"].unique()
    }
    rows = rows.with_columns(question_id=pl.format("count-{}-{}", "image_id", "counted"))
    endings = pl.Series(_ENDINGS).gather(
        (uniform(rows["question_id"], seed, "wording") * len(_ENDINGS)).astype(int)
    )
    rows = rows.with_columns(question=pl.format("How many {} {}?", pl.col("counted").replace(names), endings))
    return rows.join(data.select("question_id"), on="question_id", how="anti", maintain_order="left")


def _generate_zero_questions(
    data: Dataset, present: pl.DataFrame, split: str, target_count: int, seed: int
) -> pl.DataFrame:
    """Generate `target_count` questions about absent classes, spread evenly over the images of `split`."""
    from scipy.sparse import csr_array

    image_codes, image_ids = factorize(present["image_id"])
    class_codes, classes = factorize(present["counted"])
    incidence = csr_array(
        (np.ones(len(present)), (image_codes, class_codes)), shape=(len(image_ids), len(classes))
    )
    cooccurrence = (incidence.T @ incidence).tocsr()
    conditional = csr_array(cooccurrence / cooccurrence.diagonal()[:, None])  # P(column class | row class)
    split_images = np.unique(image_codes[(present["split"] == split).to_numpy()])
    classes_per_image = -(-2 * target_count // len(split_images)) + 1
    image_keys, class_keys = hash_text(image_ids), hash_text("class " + classes)
    frames = []
    for batch in np.array_split(split_images, -(-len(split_images) * len(classes) // _CELLS_PER_BATCH)):
        draws = uniform(image_keys[batch, None] ^ class_keys, seed, "absent classes")
        # Sorting exponential arrival times samples by weight without replacement.
        arrival_times = -np.log1p(-draws) / (
            csr_array(incidence[batch] @ conditional).toarray() + _MIN_CLASS_WEIGHT
        )
        arrival_times[incidence[batch].toarray() > 0] = np.inf
        top_classes = np.argsort(arrival_times, axis=1, kind="stable")[:, :classes_per_image]
        row, rank = np.nonzero(np.isfinite(np.take_along_axis(arrival_times, top_classes, axis=1)))
        frames.append(
            pl.DataFrame(
                {"image_id": image_ids[batch[row]], "counted": classes[top_classes[row, rank]], "rank": rank}
            )
        )
    absent = _build_new_questions(data, pl.concat(frames), seed)
    if len(absent) < target_count:
        raise InputError(
            f"The split {split} needs {format_count(target_count, 'question')} with the answer 0, "
            f"but its absent classes allow only {len(absent):,}. Lower --zero-share."
        )
    order = pl.Series(uniform(absent["image_id"], seed, "pictures with a zero"))
    chosen = absent.with_columns(order=order).sort("rank", "order").head(target_count)
    return chosen.with_columns(count=0, split=pl.lit(split))
