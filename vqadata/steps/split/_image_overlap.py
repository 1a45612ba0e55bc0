"""Shared logic of the published splits that put one image in both train and test by design."""

import numpy as np

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Mask
from vqadata.errors import InputError, format_count, format_examples
from vqadata.images.units import cluster_images, list_row_images
from vqadata.steps.split._assignment import SplitPool


def build_question_pool(data: Dataset, split: str | None, method: str, part_groups: bool) -> SplitPool:
    """Return a pool that groups only a question with its variants. Its datasets have no group columns."""
    if data.metadata.groups and not part_groups:
        raise InputError(
            f"split {method} would put rows with the same {format_examples(data.metadata.groups)} in both "
            "train and test. Use split changing-prior, which keeps them together, or pass --part-groups."
        )
    return SplitPool.from_dataset(data.with_metadata(groups=()), split, group_by_image=False)


def count_shared_images(rows: Dataset, in_train: Mask, in_test: Mask) -> tuple[int, int]:
    """Return the number of test images, and how many of them, or their duplicates, are also in train."""
    clusters = cluster_images(rows)
    links = list_row_images(rows).join(clusters, on="image_id")
    row_indices, link_to_cluster = links["row"].to_numpy(), links["cluster"].to_numpy()
    is_train_image, is_test_image = (
        np.bincount(link_to_cluster[mask[row_indices]], minlength=len(clusters)) > 0
        for mask in (in_train, in_test)
    )
    return int(is_test_image.sum()), int((is_test_image & is_train_image).sum())


def format_shared_images(test_image_count: int, shared_image_count: int) -> str:
    return (
        f"Train shares {shared_image_count:,} of {format_count(test_image_count, 'test image')}, which this "
        "method allows. `split changing-prior` shares none."
    )
