from collections.abc import Sequence

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes
from vqadata.core.hashing import uniform
from vqadata.core.indexing import make_index_mask
from vqadata.errors import InputError, format_count, format_examples, format_unknown_name
from vqadata.images.units import create_row_per_image, list_row_images
from vqadata.steps.split._assignment import (
    TRAIN,
    SplitPool,
    assign_splits,
    count_split_sizes,
    format_sizes,
    resolve_fractions,
)
from vqadata.steps.step import Fraction, PositiveInt, step
from vqadata.text.inflect import to_plural
from vqadata.text.tokens import tokenise

SPLITS = ("train", "validation", "test_in_domain", "test_near_domain", "test_out_of_domain")
_IN_DOMAIN, _NEAR_DOMAIN, _OUT_OF_DOMAIN = 2, 3, 4
_DROP_REASON = "its picture's classes are not known"


class NovelObjectsResults(Results, frozen=True):
    sizes: dict[str, int]
    known_classes: int
    novel_classes: list[str]
    #: The number of train rows whose image shows a novel class, and of those whose text names one.
    shown_in_train: int
    named_in_train: int

    def summary(self) -> list[str]:
        lines = [
            f"{format_count(self.known_classes, 'known class', 'known classes')} and "
            f"{len(self.novel_classes):,} novel: {format_examples(self.novel_classes, 8) or 'none'}",
            f"{format_sizes(self.sizes)}.",
        ]
        if "train" in self.sizes:
            lines.append(
                f"In train, a novel class is shown in {format_count(self.shown_in_train, 'row')} and named "
                f"in {self.named_in_train:,}."
            )
        return lines


@step
def novel_objects(
    data: Dataset,
    *,
    novel: Sequence[str] = (),
    trained_on: Dataset | None = None,
    mentions: PositiveInt = 1000,
    novel_share: Fraction = 0.2,
    validation: Fraction = 0.07,
    test: Fraction = 0.1,
    split: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Hold out object classes, and make nocaps' in-, near- and out-of-domain test sets.

    An image with known classes only is in-domain, one with novel classes only is out-of-domain, and
    one with both is near-domain. The images of one split group count as one. Train and validation are
    in-domain, so they show no novel class. Rows whose images have no `classes` are dropped.

    Args:
        novel: A class to hold out. By default, classes are drawn at random up to --novel-share.
        trained_on: A training set, as COCO is for nocaps. The classes that its images show or its text
            mentions often are known, all others are novel, and every row goes to a test set.
        mentions: With --trained-on, a class is known if it is mentioned more often than this.
        novel_share: The fraction of rows that should show a novel class, if classes are drawn at random.
        validation: Validation's fraction of the in-domain rows.
        test: test_in_domain's fraction of the in-domain rows.
    """
    if novel and trained_on is not None:
        raise InputError("--novel and --trained-on both define the novel classes. Pass one of them.")
    source = data if len(data) else create_row_per_image(data)
    if not len(source):
        raise InputError("There are no questions or images to split.")
    pool = SplitPool.from_dataset(source, split, allow_unlabelled=True)
    groups, row_count = pool.groups, len(pool.rows)
    row_classes = _list_row_classes(pool.rows)
    group_classes = row_classes.select("name", group=groups.row_to_group[row_classes["row"].to_numpy()])
    group_classes = group_classes.drop_nulls().unique()
    classes = group_classes["name"].unique().sort().to_list()
    if trained_on is not None:
        novel_classes = sorted(set(classes) - _find_known_classes(trained_on, classes, mentions))
    elif novel:
        novel_classes = _validate_classes(novel, classes)
    else:
        novel_classes = _draw_novel_classes(group_classes, groups.sizes, novel_share, seed)

    is_novel = pl.col("name").is_in(novel_classes)
    has_novel, has_known = (
        make_index_mask(group_classes.filter(condition)["group"], len(groups))
        for condition in (is_novel, ~is_novel)
    )
    group_to_split = np.where(has_novel, np.where(has_known, _NEAR_DOMAIN, _OUT_OF_DOMAIN), _IN_DOMAIN)
    has_unlabelled_image = make_index_mask(row_classes.filter("is_unlabelled")["row"], row_count)
    is_kept = make_index_mask(row_classes["row"], row_count) & ~has_unlabelled_image
    if trained_on is None:
        sizes = np.bincount(groups.row_to_group[is_kept], minlength=len(groups))
        order = groups.shuffle_groups(seed, "novel objects")
        order = order[~has_novel[order] & (sizes[order] > 0)]
        if not len(order):
            raise InputError(
                "Every image shows a novel class, so none is left for train. Hold out rarer classes."
            )
        group_to_split[order] = assign_splits(order, sizes, resolve_fractions(None, validation, test))[order]
    row_to_split = group_to_split[groups.row_to_group]

    in_train = is_kept & (row_to_split == TRAIN)
    shows_novel = make_index_mask(row_classes.filter(is_novel)["row"], row_count)
    results = NovelObjectsResults(
        sizes=count_split_sizes(SPLITS, row_to_split[is_kept]),
        known_classes=len(classes) - len(novel_classes),
        novel_classes=novel_classes,
        shown_in_train=int((shows_novel & in_train).sum()),
        named_in_train=_find_mentions(pool.rows.where(pl.Series(in_train)), novel_classes)["row"].n_unique(),
    )
    if len(data):
        reasons = pl.Series([_DROP_REASON, None]).gather(is_kept.astype(np.intp))
        return pool.apply_splits(SPLITS, row_to_split, reasons).reporting(results)
    image_rows = pool.apply_splits((*SPLITS, "unclassified"), np.where(is_kept, row_to_split, len(SPLITS)))
    return data.with_image_columns(image_rows.select("image_id", "split")).reporting(results)


def _list_row_classes(data: Dataset) -> pl.DataFrame:
    """Return `row, name, is_unlabelled`. `name` is null for an image whose `classes` is empty or null."""
    if (
        "classes" not in data.image_columns
        or not data.images.select(pl.col("classes").count()).collect().item()
    ):
        raise InputError(
            "The images have no classes. Pass COCO instances, Open Images labels or scene graphs too."
        )
    images = data.images.select("image_id", name="classes", is_unlabelled=pl.col("classes").is_null())
    rows = list_row_images(data).join(images.collect(), on="image_id").explode("name", empty_as_null=True)
    return rows.select("row", pl.col("name").str.to_lowercase(), "is_unlabelled")


def _validate_classes(names: Sequence[str], classes: list[str]) -> list[str]:
    """Return `names` in lower case and sorted, or raise InputError if one is not in `classes`."""
    for name in names:
        if name.lower() not in classes:
            raise InputError(f"--novel: {format_unknown_name('class', name, classes)}")
    return sorted({name.lower() for name in names})


def _draw_novel_classes(group_classes: pl.DataFrame, sizes: Codes, fraction: float, seed: int) -> list[str]:
    """Take classes in random order, skipping any that would bring their rows above `fraction`."""
    by_class = group_classes.group_by("name").agg("group").sort("name")
    by_class = by_class[np.argsort(uniform(by_class["name"], seed, "novel classes"), kind="stable")]
    has_novel, capacity, novel_classes = np.zeros(len(sizes), np.bool_), fraction * sizes.sum(), []
    for name, groups in zip(by_class["name"], by_class["group"], strict=True):
        new_groups = groups.to_numpy()[~has_novel[groups.to_numpy()]]
        if 0 < (row_count := sizes[new_groups].sum()) <= capacity:
            has_novel[new_groups], capacity = True, capacity - row_count
            novel_classes.append(name)
    if not novel_classes:
        raise InputError(
            f"Every class is in more than {fraction:.0%} of the rows. Raise --novel-share, or pass --novel."
        )
    return sorted(novel_classes)


def _find_known_classes(training: Dataset, classes: list[str], mention_threshold: int) -> set[str]:
    """Return the classes that `training` shows, or mentions more than `mention_threshold` times."""
    counts = _find_mentions(training, classes)["name"].value_counts()
    known = set(counts.filter(pl.col("count") > mention_threshold)["name"])
    if "classes" in training.image_columns:
        known |= set(
            training.images.select(pl.col("classes").explode().str.to_lowercase()).collect()["classes"]
        )
    if not known.intersection(classes):
        raise InputError(
            "--trained-on shows none of these classes, and mentions none more often than --mentions."
        )
    return known


def _find_mentions(data: Dataset, classes: list[str]) -> pl.DataFrame:
    """Return `row, name` for each occurrence of a class name, or its plural, in a question or reference."""

    def pad_tokens(text: pl.Expr) -> pl.Expr:
        return " " + tokenise(text).list.join(" ") + " "

    forms = pl.DataFrame(
        {"name": classes * 2, "form": classes + list(map(to_plural, classes))},
        schema=dict.fromkeys(["name", "form"], pl.String),
    )
    forms = forms.with_columns(form=pad_tokens(pl.col("form"))).filter(pl.col("form") != "  ").unique()
    text = pad_tokens(
        pl.concat_str("question", pl.col("answers").list.join(" "), separator=" ", ignore_nulls=True)
    )
    matches = data.select(form=text.str.extract_many(forms["form"].unique().to_list(), overlapping=True))
    return matches.with_row_index("row").explode("form").join(forms, on="form").select("row", "name")
