from pathlib import Path

import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.errors import InputError, format_count, format_examples
from vqadata.images.embedding import DESCRIPTOR_VERSION, compute_descriptors
from vqadata.images.embedding_model import VisionModel
from vqadata.images.executor import BatchFunction, Executor, map_pictures
from vqadata.steps.enrich.embeddings.vector_files import read_vectors
from vqadata.steps.step import PositiveInt, step

DEFAULT_MODEL = "facebook/dinov2-small"
BUILT_IN = "builtin"


class EmbeddingsResults(Results, frozen=True):
    source: str
    #: Identifies the model's weights and preprocessing; null for the user's own vectors.
    fingerprint: str | None
    dimensions: int
    embedded: int
    without: int
    unreadable: int
    #: The first 20 unreadable images, each with its problem.
    problems: list[str]
    unused_vectors: int

    def summary(self) -> list[str]:
        image_count = format_count(self.embedded, "image")
        lines = [f"Embedded {image_count} in {self.dimensions:,} dimensions, from {self.source}."]
        if self.without:
            lines.append(f"No embedding for {format_count(self.without, 'image')}.")
        if self.unreadable:
            lines.append(
                f"{self.unreadable:,} of those could not be read: {format_examples(self.problems, 3)}."
            )
        if self.unused_vectors:
            lines.append(f"Ignored {format_count(self.unused_vectors, 'vector')} without a matching image.")
        return lines


@step
def embeddings(
    data: Dataset,
    *,
    model: str = DEFAULT_MODEL,
    vectors: Path | None = None,
    device: str | None = None,
    batch_size: PositiveInt = 32,
    executor: Executor = "local",
) -> Dataset:
    """Compute an embedding for each image, in the image table's `embedding` column.

    Results are cached by image content and model, so an interrupted run resumes. A missing or unreadable
    image gets no embedding, and is counted.

    Args:
        model: The name or directory of a Hugging Face vision model, which needs the extra `embeddings`.
            Or `builtin`, a fast colour and layout descriptor with no dependencies.
        vectors: Precomputed embeddings to use instead: a table or .npz file with `image_id` and `embedding`.
        device: The model's device, such as cpu or cuda:1. By default, a GPU if one is available.
        batch_size: The number of images per model call.
        executor: Run on local threads, or on a Ray cluster.
    """
    images = data.images.select(pl.selectors.by_name("image_id", "file_name", require_all=False)).collect()
    problems, unused_count, fingerprint = [], 0, None
    if vectors is not None:
        if model != DEFAULT_MODEL:
            raise InputError("Pass either --model or --vectors, not both.")
        user_vectors = read_vectors(vectors)
        embedded = _match_vectors(user_vectors, images, vectors.name)
        unused_count = len(user_vectors) - embedded["key"].n_unique()
    else:
        if next(data.pictures(), None) is None:
            raise InputError("No images are available. Pass --images with their directory, or --vectors.")
        embed_batch, fingerprint = _load_model(model, device)
        embedded = map_pictures(
            embed_batch,
            data,
            cache=f"embedding-{fingerprint}",
            executor=executor,
            batch_size=batch_size,
            description="Embedding",
        )
        problems = (embedded["image_id"] + " is " + embedded["problem"]).drop_nulls().sort().to_list()
        if len(problems) == len(embedded):
            raise InputError(
                f"No image could be read ({len(embedded):,} tried): {format_examples(problems, 2)}."
            )
    embedded = embedded.select("image_id", "embedding").drop_nulls()
    results = EmbeddingsResults(
        source=vectors.name if vectors else model,
        fingerprint=fingerprint,
        dimensions=len(embedded["embedding"][0]),
        embedded=len(embedded),
        without=len(images) - len(embedded),
        unreadable=len(problems),
        problems=problems[:20],
        unused_vectors=unused_count,
    )
    return data.with_image_columns(embedded).reporting(results)


def _load_model(model: str, device: str | None) -> tuple[BatchFunction, str]:
    """Return the function that embeds a batch, and the fingerprint that keys its cache."""
    if model == BUILT_IN:
        return compute_descriptors, DESCRIPTOR_VERSION
    vision_model = VisionModel(model, device)
    return vision_model, vision_model.compute_fingerprint()


def _match_vectors(user_vectors: pl.DataFrame, images: pl.DataFrame, file_name: str) -> pl.DataFrame:
    """Join `user_vectors` to `images`, by image id or else by file name. `key` is the matched value."""
    vector_ids = user_vectors["image_id"].implode()
    keys = images.select(
        "image_id",
        key=pl.coalesce(pl.when(pl.col(column).is_in(vector_ids)).then(column) for column in images.columns),
    )
    embedded = keys.join(user_vectors.rename({"image_id": "key"}), on="key")
    if not len(embedded):
        raise InputError(
            f"No id in {file_name} matches an image of this dataset. "
            f"The file has {format_examples(user_vectors['image_id'], 3)}, and "
            f"the dataset has {format_examples(images['image_id'], 3) or 'no images'}."
        )
    return embedded
