from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Mask
from vqadata.core.indexing import scatter_values
from vqadata.errors import InputError, format_count
from vqadata.images.executor import Executor
from vqadata.images.ocr import list_images_needing_ocr, run_ocr
from vqadata.images.units import list_row_images
from vqadata.steps._columns import with_original_split
from vqadata.steps._image_splits import select_images_with
from vqadata.steps.sample.ocr_weighted.class_sampler import NO_CLASS, ClassSampler, FloatArray
from vqadata.steps.sample.ocr_weighted.distinct_images import draw_distinct_images
from vqadata.steps.split._assignment import (
    SPLIT_NAMES,
    TEST,
    assign_splits,
    count_split_sizes,
    format_sizes,
    resolve_fractions,
)
from vqadata.steps.step import Fraction, PositiveInt, step

_TEXTVQA_IMAGE_COUNT = 28_408
_NO_CLASSES_HINT = (
    "Pass Open Images' label files, COCO's instances, or a directory with a subdirectory per class."
)


class ClassWeight(msgspec.Struct, frozen=True):
    name: str
    pictures: int
    probed: int
    mean_boxes: float
    weight: float
    drawn: int


class OcrWeightedResults(Results, frozen=True):
    pool: int
    probed: int
    sizes: dict[str, int]
    #: Text boxes per image and the fraction of images with text, in the sample and in a uniform sample.
    mean_boxes: float | None
    uniform_mean_boxes: float | None
    with_text: float | None
    uniform_with_text: float | None
    #: The number of drawn images behind those statistics, which are estimates unless the pool has tokens.
    measured: int
    estimated: bool
    #: The number of images drawn uniformly, after all classes with text were exhausted.
    unweighted: int
    #: The number of draws rejected as corrupt, as duplicates, or as grouped with a test image.
    passed_over: int
    classes: list[ClassWeight]

    def summary(self) -> list[str]:
        top = ", ".join(f"{entry.name} {entry.weight:.1%}" for entry in self.classes[:5])
        lines = [
            f"Probed {self.probed:,} of {format_count(self.pool, 'image')} "
            f"in {format_count(len(self.classes), 'class', 'classes')}.",
            f"Highest weights: {top}.",
            f"Sampled {format_count(sum(self.sizes.values()), 'image')}: {format_sizes(self.sizes)}.",
        ]
        if self.measured:
            lines.append(
                f"They have {self.mean_boxes:.2f} text boxes each, against "
                f"{self.uniform_mean_boxes:.2f} in a uniform sample. "
                f"Text is in {self.with_text:.1%} of them, against {self.uniform_with_text:.1%}"
                + (f" (estimated from the {self.measured:,} that were probed)." if self.estimated else ".")
            )
        if self.unweighted:
            lines.append(f"The classes with text were exhausted. Drew {self.unweighted:,} from the others.")
        if self.passed_over:
            lines.append(f"Rejected {self.passed_over:,} as corrupt, duplicate or grouped with a test image.")
        return lines


@step
def ocr_weighted(
    data: Dataset,
    *,
    size: PositiveInt | None = None,
    probe: PositiveInt = 100,
    validation: Fraction = 0.11,
    test: Fraction = 0.12,
    executor: Executor = "local",
    seed: int = 0,
) -> Dataset:
    """Sample images that are likely to contain text, as TextVQA did (Singh et al. 2019).

    OCR runs on a few images of each class, unless they already have tokens. A class's weight is their
    mean number of text boxes. Each draw picks a class by weight, then one of its remaining images. The
    draws of an exhausted class go to classes with higher weights.

    Train and validation come from the source's train, and test from its test, or else from its validation.
    A source with one split supplies all three. Questions about images outside the sample are dropped.

    Args:
        size: The number of distinct images to sample. By default a fifth of the pool, and at most 28,408.
        probe: The number of images per class that estimate its weight.
        validation: The fraction of images in validation.
        test: The fraction of images in test.
        executor: Run on local threads, or on a Ray cluster.
    """
    fractions = resolve_fractions(None, validation, test)
    tokens = (
        pl.col("ocr_tokens").list.len() if "ocr_tokens" in data.image_columns else pl.lit(None, pl.UInt32)
    )
    # Duplicates are detected among the drawn images only: the pool may have millions.
    pool = select_images_with(
        data, "classes", _NO_CLASSES_HINT, None, tokens.alias("boxes"), group_duplicates=False
    )
    sampler = ClassSampler.from_pool(pool, seed)
    needs_ocr = pool["image_id"].is_in(list_images_needing_ocr(data).implode()).to_numpy()
    probes, probe_probability = sampler.sample_probes(
        needs_ocr | pool["boxes"].is_not_null().to_numpy(), probe
    )
    probed = np.zeros(len(pool), np.bool_)
    probed[np.concatenate([np.empty(0, np.intp), *probes])] = True
    data, _ = run_ocr(data, pool["image_id"].filter(probed & needs_ocr), executor)
    box_counts = data.images.select(
        "image_id", boxes=pl.col("ocr_tokens").list.len().cast(pl.Float64)
    ).collect()
    boxes = (
        pool.select("image_id")
        .join(box_counts, "image_id", "left", maintain_order="left")["boxes"]
        .to_numpy()
    )
    probes = [indices[~np.isnan(boxes[indices])] for indices in probes]
    means = np.array([boxes[indices].sum() / max(1, len(indices)) for indices in probes])
    if not any(map(len, probes)):
        raise InputError(
            "No image of the pool can be read. Pass --images with their directory, or OCR files."
        )
    if not means.any():
        raise InputError(f"No probed image has text ({probed.sum():,} probed), so no class has a weight.")
    weights = means / means.sum()

    is_train_source, is_test_source = _mask_source_splits(pool["split"])
    if size is None:
        size = min(
            _TEXTVQA_IMAGE_COUNT, max(int((is_train_source | is_test_source).sum()) // 5, len(fractions))
        )
    test_count = min(size - 1, max(1, round(size * test))) if test and is_test_source.any() else 0
    targets = {"train": (is_train_source, size - test_count), "test": (is_test_source, test_count)}
    streams = {
        name: (sampler.iter_draws(weights, is_eligible, name), count)
        for name, (is_eligible, count) in targets.items()
    }
    drawn, sample, split_groups, rejected_count = draw_distinct_images(
        data, pool["image_id"], streams, executor
    )

    is_test = (drawn["origin"] == "test").to_numpy()
    non_test_groups = split_groups.select_rows(~is_test)
    image_to_split = np.full(len(drawn), TEST, np.intp)
    group_to_split = assign_splits(
        non_test_groups.shuffle_groups(seed, "ocr-weighted"),
        non_test_groups.sizes,
        fractions[:TEST] if test_count else fractions,
    )
    image_to_split[~is_test] = group_to_split[non_test_groups.row_to_group]

    drawn_indices, drawn_class = drawn["image_index"].to_numpy(), drawn["class"].to_numpy()
    estimated = bool(np.isnan(boxes).any())
    # Inverse probability weighting, because only the probed images have box counts.
    sampling_weights = (
        (probed & ~np.isnan(boxes)) / np.maximum(probe_probability, 1e-12)
        if estimated
        else np.ones(len(pool))
    )
    eligible = np.flatnonzero(is_train_source | (is_test_source & bool(test_count)))
    counts = np.bincount(drawn_class[drawn_class != NO_CLASS], minlength=len(weights))
    class_weights = [
        ClassWeight(
            name=sampler.names[index],
            pictures=len(sampler.members[index]),
            probed=len(probes[index]),
            mean_boxes=float(means[index]),
            weight=float(weights[index]),
            drawn=int(counts[index]),
        )
        for index in np.argsort(-weights, kind="stable").tolist()
    ]
    results = OcrWeightedResults(
        pool=len(pool),
        probed=int(probed.sum()),
        sizes=count_split_sizes(SPLIT_NAMES, image_to_split),
        mean_boxes=_compute_weighted_mean(boxes[drawn_indices], sampling_weights[drawn_indices]),
        uniform_mean_boxes=_compute_weighted_mean(boxes[eligible], sampling_weights[eligible]),
        with_text=_compute_weighted_mean(np.sign(boxes[drawn_indices]), sampling_weights[drawn_indices]),
        uniform_with_text=_compute_weighted_mean(np.sign(boxes[eligible]), sampling_weights[eligible]),
        measured=int(np.count_nonzero(sampling_weights[drawn_indices])),
        estimated=estimated,
        unweighted=int((drawn_class == NO_CLASS).sum()),
        passed_over=rejected_count,
        classes=class_weights,
    )
    assignments = drawn.select(
        "image_id",
        split=pl.Series(SPLIT_NAMES).gather(image_to_split),
        drawn_for=sampler.names.gather(drawn["class"].replace(NO_CLASS, None)),
    )
    return _apply_assignments(replace(data, images=sample.images), assignments).reporting(results)


def _mask_source_splits(splits: pl.Series) -> tuple[Mask, Mask]:
    """Return masks of the images eligible for train and validation, and of those eligible for test."""
    is_test = splits.str.starts_with("test")
    if not is_test.any():
        is_test = splits == "validation"
    if is_test.all():
        return is_test.to_numpy(), ~is_test.to_numpy()
    is_train = splits == "train"
    return (is_train if is_train.any() else ~is_test).to_numpy(), is_test.to_numpy()


def _compute_weighted_mean(values: FloatArray, weights: FloatArray) -> float | None:
    return round(float(np.average(np.nan_to_num(values), weights=weights)), 6) if weights.any() else None


def _apply_assignments(data: Dataset, assignments: pl.DataFrame) -> Dataset:
    """Give each image its split. A question gets its images' split, or is dropped unless all were drawn."""
    data = data.with_image_columns(assignments)
    if not len(data):
        return data
    row_images = list_row_images(data).join(assignments, on="image_id", how="left")
    row_splits = row_images.group_by("row").agg(
        pl.when(~pl.col("split").has_nulls()).then(pl.col("split").first())
    )
    splits = scatter_values(row_splits["split"], row_splits["row"], len(data))
    data = with_original_split(data).filter(splits.is_not_null(), "its picture was not drawn")
    return data.with_columns(split=splits.drop_nulls())
