import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.schema import TEXT_LIST
from vqadata.errors import InputError, format_count
from vqadata.images.embedding import get_embeddings
from vqadata.images.neighbours import find_nearest_neighbours
from vqadata.images.units import cluster_images, ensure_duplicates_marked, list_row_images
from vqadata.steps.step import PositiveInt, step

MAX_CANDIDATES = 1000


class PairCandidatesResults(Results, frozen=True):
    count: int
    pictures_by_split: dict[str, int]
    questions: int
    with_fewer: int
    with_none: int

    def summary(self) -> list[str]:
        image_counts = ", ".join(f"{split} {count:,}" for split, count in self.pictures_by_split.items())
        lines = [
            f"Listed the {format_count(self.count, 'nearest image')} for "
            f"{format_count(self.questions, 'question')} (images: {image_counts})."
        ]
        if self.with_fewer:
            lines.append(
                f"Questions with fewer, because their split has too few images: {self.with_fewer:,}."
            )
        if self.with_none:
            lines.append(
                f"Questions with none: {self.with_none:,}. Each needs exactly one image, with an embedding."
            )
        return lines


@step
def pair_candidates(data: Dataset, *, count: PositiveInt = 24, split: str | None = None) -> Dataset:
    """List the images most similar to each question's image, from which annotators choose a complement.

    Writes `pair_candidates`: image ids in descending order of the cosine similarity of their embeddings.
    The search is exact. A candidate is in the question's split, and is never the question's image or a
    near-duplicate of it. An image with no questions is included if the image table gives its split.

    Args:
        count: The number of candidates per question. VQA v2 used 24.
    """
    if count > MAX_CANDIDATES:
        raise InputError(f"--count is {count:,}, and the limit is {MAX_CANDIDATES:,}.")
    image_ids, vectors = get_embeddings(data)
    data = ensure_duplicates_marked(data)
    embedded = image_ids.to_frame().with_row_index("vector")
    members = _list_split_images(data).filter(data.in_split(split)).join(embedded, on="image_id")
    lists, sizes = [pl.DataFrame(schema={"split": str, "image_id": str, "pair_candidates": TEXT_LIST})], {}
    for name in data.select("split").filter(data.in_split(split)).to_series().unique().sort():
        images = members.filter(split=name).sort("image_id")
        distinct = images.filter(pl.col("cluster").is_first_distinct())
        sizes[name] = len(distinct)
        if len(distinct) > 1:
            neighbours = find_nearest_neighbours(vectors[distinct["vector"].to_numpy()], count)
            candidates = (
                distinct["image_id"].gather(neighbours.ravel()).reshape(neighbours.shape).arr.to_list()
            )
            by_cluster = distinct.select("cluster", pair_candidates=candidates)
            lists.append(images.join(by_cluster, on="cluster").select(lists[0].columns))

    has_several_images = pl.col("image_ids").list.len() > 1 if "image_ids" in data.columns else pl.lit(False)
    rows = data.select(
        "split",
        image_id=pl.when(has_several_images).then(None).otherwise("image_id"),
        in_split=data.in_split(split),
    )
    rows = rows.join(pl.concat(lists), on=["split", "image_id"], how="left", maintain_order="left")
    previous = data.select("pair_candidates").to_series() if "pair_candidates" in data.columns else None
    candidates = rows["pair_candidates"].fill_null([])
    lengths = candidates.list.len().filter(rows["in_split"])
    if not (questions := int((lengths > 0).sum())):
        raise InputError("No question has a candidate: a split needs two different images with embeddings.")
    short_list_count = int(lengths.is_between(1, count - 1).sum())
    results = PairCandidatesResults(
        count=count,
        pictures_by_split=sizes,
        questions=questions,
        with_fewer=short_list_count,
        with_none=len(lengths) - questions,
    )
    return data.with_columns(
        candidates if previous is None else candidates.zip_with(rows["in_split"], previous)
    ).reporting(results)


def _list_split_images(data: Dataset) -> pl.DataFrame:
    """Return each split's `image_id`s, with a cluster that near-duplicates and aliases have in common."""
    links = list_row_images(data)
    referenced = links.select(
        "image_id", split=data.select("split").to_series().gather(links["row"])
    ).unique()
    table_split = pl.coalesce(pl.selectors.by_name("split", require_all=False), pl.lit(None, pl.String))
    images = data.images.select("image_id", image_split=table_split).collect()
    images = images.with_columns(cluster_images(data)["cluster"])
    referenced = referenced.join(images.drop("image_split"), on="image_id")
    # The questions' splits take priority, because the image table may predate a re-split.
    unreferenced = (
        images.join(referenced, on="cluster", how="anti").rename({"image_split": "split"}).drop_nulls()
    )
    return pl.concat(
        [referenced, unreferenced.filter(pl.col("split").n_unique().over("cluster") == 1)], how="diagonal"
    )
