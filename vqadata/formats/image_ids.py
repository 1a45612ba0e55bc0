"""Prefixing of image ids that refer to different images in different sources."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl
from xxhash import xxh3_128_hexdigest

from vqadata.core.image_file import iter_image_files, select_available_images
from vqadata.core.schema import TEXT
from vqadata.formats.base import ReaderOutput

_NO_COLLECTION_PREFIX = "own"


def prefix_ids_by_collection(outputs: Sequence[ReaderOutput]) -> list[ReaderOutput]:
    """Prefix each image id that occurs in several collections with the collection's name.

    An image with no collection is assumed to be the one that a metadata-only source describes under
    the same id, but not the one that another source's questions refer to.
    """
    collections = {output.collection for output in outputs}
    is_one_collection = len(collections) == 1 and None not in collections
    if len(outputs) == 1 or (is_one_collection and all(output.origin is None for output in outputs)):
        return list(outputs)
    id_tables = {
        index: output.images.lazy()
        .select("image_id", "collection", has_questions=output.questions is not None)
        .collect()
        for index, output in enumerate(outputs)
        if output.images is not None
    }
    has_collection, has_questions = pl.col("collection").is_not_null(), pl.col("has_questions")
    can_conflict = has_collection | (has_questions & (has_collection & has_questions).any().over("image_id"))
    conflicts = (
        pl.concat(id_tables.values())
        .filter(can_conflict)
        .filter(pl.col("collection").n_unique().over("image_id") > 1)
    )
    if not len(conflicts):
        return list(outputs)
    is_conflicting = pl.col("image_id").is_in(conflicts["image_id"].implode())
    new_id = pl.col("collection").fill_null(_NO_COLLECTION_PREFIX) + ":" + pl.col("image_id")
    prefixed = list(outputs)
    for index, ids in id_tables.items():
        renames = ids.filter(is_conflicting, has_collection | has_questions).select("image_id", new_id=new_id)
        prefixed[index] = _replace_image_ids(outputs[index], dict(renames.iter_rows()))
    return prefixed


def prefix_ids_by_content(
    outputs: Sequence[ReaderOutput], labels: Sequence[str], roots: Mapping[str, str]
) -> list[ReaderOutput]:
    """Prefix each image id whose image differs between outputs with the output's entry in `labels`.

    Train and test may each have their own `1.png`. Images are compared by content if they are
    available, and otherwise by file name.
    """
    tables = {
        index: output.images.lazy()
        for index, output in enumerate(outputs)
        if output.images is not None and {"file_name", "path", "bytes"} & set(output.images.collect_schema())
    }
    if len(tables) < 2:
        return list(outputs)
    path, digest, name = pl.col("path"), pl.col("digest"), pl.col("name")
    candidates = pl.concat(
        _list_image_files(images, roots).with_columns(source=index, label=pl.lit(labels[index]))
        for index, images in tables.items()
    ).filter(pl.len().over("image_id") > 1, path.is_null() | (path.n_unique().over("image_id") > 1))
    digest_rows = [
        (index, *entry)
        for index, images in tables.items()
        for entry in _hash_images(images, candidates.filter(source=index)["image_id"], roots).items()
    ]
    digests = pl.DataFrame(digest_rows, {"source": pl.Int32, "image_id": TEXT, "digest": TEXT}, orient="row")
    longest_name = name.sort_by(name.str.len_bytes().fill_null(0)).last().over("image_id")
    differs = (digest.drop_nulls().n_unique() > 1) | (digest.has_nulls() & pl.col("name_differs").any())
    new_id = pl.col("label").min().over("image_id", "file_key") + ":" + pl.col("image_id")
    renames = (
        candidates.join(digests, on=["source", "image_id"], how="left")
        .with_columns(name_differs=~longest_name.str.ends_with(name), file_key=pl.coalesce(digest, name))
        .filter(differs.over("image_id"))
        .drop_nulls("file_key")
        .select("source", "image_id", new_id=new_id)
    )
    return [
        _replace_image_ids(output, dict(renames.filter(source=index).drop("source").iter_rows()))
        for index, output in enumerate(outputs)
    ]


def _list_image_files(images: pl.LazyFrame, roots: Mapping[str, str]) -> pl.DataFrame:
    """Return `image_id, path, name`. Within a collection the id is unique, so path and name are null."""
    missing_columns = {"collection", "root", "path", "file_name"}.difference(images.collect_schema())
    without_collection = pl.when(pl.col("collection").is_null())
    files = images.with_columns(pl.lit(None, TEXT).alias(name) for name in missing_columns).select(
        "image_id",
        path=without_collection.then(pl.col("root").replace(roots) + "/" + pl.col("path")),
        name=without_collection.then("/" + pl.col("file_name").str.strip_prefix("./")),
    )
    return files.group_by("image_id").agg(pl.all().drop_nulls().first()).collect()


def _hash_images(images: pl.LazyFrame, image_ids: pl.Series, roots: Mapping[str, str]) -> dict[str, str]:
    """Return content digests for those `image_ids` that are embedded, or on disk and in no collection."""
    columns = images.collect_schema()
    if not len(image_ids) or not {"path", "bytes"} & set(columns):
        return {}
    if "root" in columns:
        images = images.with_columns(pl.when(pl.col("collection").is_null()).then("root"))
    files = iter_image_files(select_available_images(images, roots, image_ids))
    return {file.image_id: xxh3_128_hexdigest(file.read()) for file in files}


def _replace_image_ids(output: ReaderOutput, new_ids: dict[str, str]) -> ReaderOutput:
    """Apply `new_ids` to every column of image ids, and record the old ids in `original_image_id`."""
    if not new_ids or output.images is None:
        return output
    image_id = pl.col("image_id")
    existing = pl.selectors.by_name("original_image_id", require_all=False)
    images = output.images.lazy().with_columns(
        pl.selectors.by_name("image_id", "made_from", require_all=False).replace(new_ids),
        original_image_id=pl.coalesce(existing, pl.when(image_id.is_in(new_ids.keys())).then(image_id)),
    )
    questions = output.questions
    if questions is not None:
        id_lists = pl.selectors.by_name("image_ids", "pair_candidates", require_all=False)
        questions = questions.with_columns(
            image_id.replace(new_ids), id_lists.list.eval(pl.element().replace(new_ids))
        )
    return replace(output, questions=questions, images=images)
