"""Images, questions and groups that occur in more than one split."""

from collections.abc import Iterator
from itertools import combinations

import msgspec
import polars as pl

from vqadata.bias.audit_context import AuditContext
from vqadata.bias.duplicate_keys import DuplicateKeys
from vqadata.bias.matched_pairs import MatchedPair, sample_matched_pairs
from vqadata.core.schema import DUPLICATE_COLUMNS, ROW_REFERENCE_COLUMNS, get_group_key

# The kinds of leakage, as audit JSON stores them.
IMAGES = "pictures"
NEAR_DUPLICATES = "pictures under another id"
QUESTIONS = "questions on the same picture"
REPHRASINGS = "rephrased or rotated questions"
PAIRS = "complementary pairs"
GROUP_PREFIX = "values of "

_KIND_LABELS = {
    IMAGES: "images",
    NEAR_DUPLICATES: "images under another id",
    QUESTIONS: "questions on the same image",
}
_EXAMPLE_COUNT = 3
# Only overlaps with one of the first few splits get examples, because the pairs grow quadratically.
_SPLITS_WITH_EXAMPLES = 4


class SplitOverlap(msgspec.Struct, frozen=True):
    """The items of one kind that are in both `first` and `second`."""

    kind: str
    first: str
    second: str
    shared: int
    #: The number of affected rows in `second`, and their fraction of it.
    rows: int
    share: float
    #: Pairs of question ids, from `first` and from `second`, that share an item.
    examples: list[tuple[str, str]]


class Leakage(msgspec.Struct, frozen=True):
    #: The kinds that were checked. `pictures` includes those under another id.
    checked: list[str]
    #: Whether the image files were searched for near-duplicates.
    pixels_compared: bool
    #: The non-empty overlaps.
    overlaps: list[SplitOverlap]
    #: Whether edited photos were not searched for: by `--exact-copies`, or because the files are gone.
    exact_copies: bool = False
    #: The number of images that match another by their pixels, and a sample of the pairs.
    matched_image_count: int = 0
    matched_pairs: list[MatchedPair] = []
    #: Whether image files that the dataset refers to are gone, so that their duplicates are unknown.
    has_missing_files: bool = False


def format_leakage_kind(kind: str) -> str:
    return _KIND_LABELS.get(kind, kind)


def find_leakage(context: AuditContext, keys: DuplicateKeys) -> Leakage:
    links = dict(iter_link_keys(context, keys)) if len(context.data.splits) > 1 else {}
    matched_image_count, matched_pairs = sample_matched_pairs(context)
    return Leakage(
        checked=list(links),
        pixels_compared="copy_of" in context.data.image_columns,
        overlaps=[overlap for kind in links for overlap in _find_overlaps(context, kind, links[kind])],
        exact_copies=context.data.metadata.exact_copies
        or "near_duplicate_of" not in context.data.image_columns,
        matched_image_count=matched_image_count,
        matched_pairs=matched_pairs,
    )


def iter_link_keys(context: AuditContext, keys: DuplicateKeys) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield each kind of leakage with a `row, key` table, in which rows with equal keys share an item."""
    data = context.data
    if len(keys.image_keys):
        yield IMAGES, keys.image_keys.drop("id")
        if {"aliases", *DUPLICATE_COLUMNS} & set(data.image_columns):
            yield NEAR_DUPLICATES, keys.image_keys
    if context.token_index.texts.is_not_null().any():
        yield QUESTIONS, keys.question_keys
    expressions = {GROUP_PREFIX + group: get_group_key(group) for group in data.metadata.groups}
    if references := [name for name in ROW_REFERENCE_COLUMNS if name in data.columns]:
        expressions[REPHRASINGS] = pl.coalesce(*references, "question_id")
    if "pair_id" in data.columns:
        expressions[PAIRS] = pl.col("pair_id")
    for kind, key in expressions.items():
        yield kind, data.select(key=key).with_row_index("row").drop_nulls()


def _find_overlaps(context: AuditContext, kind: str, links: pl.DataFrame) -> Iterator[SplitOverlap]:
    """If `links` has an `id` column, count only the keys that the two splits hold under different ids."""
    links = links.with_columns(split=context.row_to_split[links["row"].to_numpy()])
    links = links.filter(pl.col("split").min().over("key") < pl.col("split").max().over("key"))
    names = list(context.data.splits)
    by_split = {part["split"][0]: part for part in links.partition_by("split") if len(part)}
    for first, second in combinations(sorted(by_split), 2):
        if names[second] == f"{names[first]}_unlabelled":  # splitters keep these rows with their split
            continue
        shared = by_split[second].join(by_split[first], on="key", how="semi")
        if "id" in links.columns:
            shared = shared.join(by_split[first], on="id", how="anti")
        if not len(shared):
            continue
        rows, examples = shared["row"].unique().to_numpy(), []
        for row in context.select_example_rows(rows, _EXAMPLE_COUNT) if first < _SPLITS_WITH_EXAMPLES else ():
            matches = by_split[first].join(shared.filter(row=row), on="key", how="semi")["row"].to_numpy()
            examples.append((context.select_example_ids(matches, 1)[0], context.question_ids[row]))
        yield SplitOverlap(
            kind=kind,
            first=names[first],
            second=names[second],
            shared=shared["key"].n_unique(),
            rows=len(rows),
            share=len(rows) / context.data.splits[names[second]],
            examples=examples,
        )
