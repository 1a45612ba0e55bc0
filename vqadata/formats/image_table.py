"""Construction of the image table from reader outputs."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from vqadata.core.schema import DUPLICATE_COLUMNS, IMAGE_COLUMNS, TEXT
from vqadata.formats.base import ReaderOutput
from vqadata.formats.lazy_image_bytes import attach_lazy_bytes
from vqadata.images.locate import choose_root_name, resolve_relative_paths

# Columns of a source's question table that belong in the image table.
_IMAGE_METADATA = pl.selectors.by_name("file_name", "made_from", require_all=False)


def build_image_table(output: ReaderOutput, roots: dict[str, str]) -> ReaderOutput:
    """Give `output.images` a row for every referenced image. Directories with images are added to `roots`."""
    tables = [] if output.images is None else [output.images.lazy().cast({"image_id": TEXT})]
    questions = output.questions
    if questions is not None and output.origin is None:
        questions = _replace_ambiguous_ids(questions)
        referenced = questions.select("image_id", _IMAGE_METADATA.cast(TEXT))
        if "image_ids" in questions.columns:
            listed = questions.select(image_id="image_ids").explode("image_id")
            referenced = pl.concat([referenced, listed], how="diagonal")
        referenced = referenced.drop_nulls("image_id").unique(maintain_order=True)
        if tables and "collection" in tables[0].collect_schema():  # the source mixes collections
            collections = tables[0].select("image_id", "collection").collect()
            referenced = referenced.join(collections, on="image_id", how="left", maintain_order="left")
        tables.append(referenced.lazy())
        questions = questions.drop(_IMAGE_METADATA)
    if not tables:
        return output
    images = pl.concat(tables, how="diagonal_relaxed")
    if "collection" not in images.collect_schema():
        images = images.with_columns(collection=pl.lit(output.collection, TEXT))
    return replace(output, questions=questions, images=_locate_relative_to_source(images, output, roots))


def merge_image_tables(outputs: Sequence[ReaderOutput]) -> pl.LazyFrame:
    """Return one row per `image_id`, with the first non-null value of each column among `outputs`."""
    tables = [output.images.lazy() for output in outputs if output.images is not None]
    images = pl.concat(
        [pl.LazyFrame(schema={"image_id": TEXT, "collection": TEXT}), *tables], how="diagonal_relaxed"
    )
    columns = images.collect_schema().names()
    images = images.cast({name: column.dtype for name, column in IMAGE_COLUMNS.items() if name in columns})
    if len(outputs) > 1:
        images = images.drop(DUPLICATE_COLUMNS, strict=False)  # they omit duplicates across sources
    metadata = images.drop("bytes", strict=False).collect()
    if metadata["image_id"].is_duplicated().any():
        metadata = metadata.group_by("image_id", maintain_order=True).agg(pl.all().drop_nulls().first())
    if "bytes" not in columns:
        return metadata.lazy()
    # Embedded bytes stay lazy: only the metadata is held in memory.
    selected = (
        images.select("image_id", has_bytes=pl.col("bytes").is_not_null())
        .with_row_index()
        .collect()
        .sort("has_bytes", descending=True, maintain_order=True)
        .unique("image_id", keep="first")
        .sort("index")
        .join(metadata, on="image_id", maintain_order="left")
    )
    is_selected = pl.col("index").is_in(selected["index"].implode())
    image_bytes = images.select("bytes").with_row_index().filter(is_selected)
    return attach_lazy_bytes(selected.drop("index", "has_bytes"), image_bytes)


def _replace_ambiguous_ids(questions: pl.DataFrame) -> pl.DataFrame:
    """Use file names as image ids if one id has several files, as when each split numbers from 0."""
    if "file_name" not in questions.columns:
        return questions
    is_ambiguous = pl.col("file_name").drop_nulls().n_unique().over("image_id") > 1
    if not questions.select(is_ambiguous.any()).item():
        return questions
    # The source's id may still identify a group of related files, so it is kept as a column.
    return questions.with_columns(source_image_id="image_id", image_id=pl.coalesce("file_name", "image_id"))


def _locate_relative_to_source(
    images: pl.LazyFrame, output: ReaderOutput, roots: dict[str, str]
) -> pl.LazyFrame:
    """Set `root` and `path` where `file_name` resolves relative to the source file's directory."""
    columns = images.collect_schema()
    name = pl.col("file_name") if "file_name" in columns else None
    if output.questions is not None and "image_ids" in output.questions.columns:
        name = pl.col("image_id") if name is None else pl.coalesce(name, "image_id")  # a list may hold paths
    if isinstance(output.file, str) or "path" in columns or name is None:
        return images
    directory = output.file.container.resolve().parent
    names = images.select(name).drop_nulls().unique().collect().to_series()
    paths = pl.DataFrame({"__name": names, "path": resolve_relative_paths(names, directory)}).drop_nulls()
    if not len(paths):
        return images
    roots[root_name := choose_root_name(directory, roots)] = str(directory)
    located = paths.with_columns(root=pl.lit(root_name)).lazy()
    return (
        images.with_columns(__name=name)
        .join(located, on="__name", how="left", maintain_order="left")
        .drop("__name")
    )
