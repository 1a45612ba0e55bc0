"""Images embedded in table cells: Hugging Face `Image` columns, binary columns, and base64 strings."""

import re
from dataclasses import replace

import polars as pl
from xxhash import xxh3_128_hexdigest

from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.errors import format_examples
from vqadata.formats.base import ReaderOutput
from vqadata.formats.casting import cast_to_string, cast_to_string_list, get_image_id_columns
from vqadata.formats.column_aliases import get_aliases, normalise_header
from vqadata.formats.invalid_rows import InvalidRowsError
from vqadata.formats.lazy_image_bytes import attach_lazy_bytes
from vqadata.formats.parsers.list_cells import parse_list_cells
from vqadata.progress import report_progress

#: A temporary column that replaces each row's embedded images with a list of their digests.
IMAGE_DIGESTS_COLUMN = "__image_digests"
_BATCH_SIZE = 256
_DATA_URL_PREFIX = r"^data:image/[\w.+-]+;base64,"
# The base64 forms of the JPEG, PNG, GIF, WebP, BMP and TIFF signatures.
BASE64_SIGNATURE = r"(?:/9j/|iVBORw0|R0lGOD|UklGR|Qk[0-3]|SUkq|TU0A)"
_BASE64_IMAGE = rf"""{_DATA_URL_PREFIX}|^(?:\[['"])?{BASE64_SIGNATURE}[A-Za-z0-9+/]{{40}}"""


def extract_embedded_images(rows: pl.LazyFrame) -> tuple[pl.DataFrame, pl.LazyFrame | None]:
    """Replace the image columns of `rows` with `IMAGE_DIGESTS_COLUMN`.

    Returns:
        The rows, and a lazy frame of each distinct image's `bytes` in order of first occurrence, or None
        if no image is embedded.
    """
    rows = _decode_base64_columns(rows)
    dtypes = {name: dtype for name, dtype in rows.collect_schema().items() if _is_image_column(name, dtype)}
    if not dtypes:
        return rows.collect(), None
    other_columns = rows.drop(pl.selectors.by_name(dtypes)).collect()
    # vqadata's exports have the first image in `image` and all images in `images`.
    if len(dtypes) > 1 and isinstance(dtypes.get("images"), pl.List):
        all_images, first_image = (_select_as_list(n, dtypes.get(n), "bytes") for n in ("images", "image"))
        image_lists = pl.when(all_images.list.len() > 0).then(all_images).otherwise(first_image)
    else:
        image_lists = pl.concat_list(_select_as_list(name, dtype, "bytes") for name, dtype in dtypes.items())
    images = rows.select(bytes=image_lists).with_row_index("row").explode("bytes").drop_nulls()
    batches = [pl.DataFrame(schema={"row": pl.UInt32, "digest": TEXT})]
    with report_progress("Reading images", unit=" images") as advance:
        for batch in images.collect_batches(chunk_size=_BATCH_SIZE):
            digests = pl.Series("digest", list(map(xxh3_128_hexdigest, batch["bytes"])), TEXT)
            batches.append(batch.select("row", digests))
            advance(len(batch))
    occurrences = pl.concat(batches).with_row_index()
    if not len(occurrences):
        return other_columns.hstack(_select_image_paths(rows, dtypes)), None
    digests_by_row = occurrences.group_by("row").agg(pl.col("digest").alias(IMAGE_DIGESTS_COLUMN))
    questions = other_columns.with_row_index("__row").join(
        digests_by_row, left_on="__row", right_on="row", how="left", maintain_order="left"
    )
    first_indices = occurrences.filter(pl.col("digest").is_first_distinct())["index"]
    distinct = images.select("bytes").with_row_index().filter(pl.col("index").is_in(first_indices.implode()))
    return questions.drop("__row"), distinct.select("bytes")


def attach_embedded_images(output: ReaderOutput, image_bytes: pl.LazyFrame) -> ReaderOutput:
    """Build `output.images` from `image_bytes`, and replace `IMAGE_DIGESTS_COLUMN` with image ids.

    Images keep the source's ids if it has them, and otherwise get ids derived from their digests.
    """
    rows = output.questions
    assert rows is not None
    digests = pl.col(IMAGE_DIGESTS_COLUMN)
    id_columns = get_image_id_columns(rows)
    has_id_lists = "image_ids" in rows.columns
    id_lists = pl.lit(cast_to_string_list(rows["image_ids"]) if has_id_lists else None, TEXT_LIST)
    source_ids = pl.coalesce(id_lists, pl.concat_list(pl.coalesce(id_columns or pl.lit(None, TEXT))))
    has_id_per_image = source_ids.list.drop_nulls().list.len() == digests.list.len()
    content_ids = digests.list.eval("p" + pl.element().str.head(16))
    is_ambiguous = pl.col("digest").n_unique().over("image_id") > 1
    suffixed_id = pl.col("image_id") + "-" + pl.col("digest").str.head(8)
    occurrences = (
        rows.select(
            digest=digests, image_id=pl.when(has_id_per_image).then(source_ids).otherwise(content_ids)
        )
        .with_row_index("row")
        .drop_nulls()
        .explode("digest", "image_id")
        .with_columns(image_id=pl.when(is_ambiguous).then(suffixed_id).otherwise("image_id"))
    )
    ids_by_row = rows.select(row=pl.int_range(pl.len(), dtype=pl.UInt32)).join(
        occurrences.group_by("row").agg("image_id"), on="row", how="left", maintain_order="left"
    )["image_id"]
    rows = rows.drop(IMAGE_DIGESTS_COLUMN).with_columns(
        image_id=pl.coalesce(ids_by_row.list.first(), *id_columns)
    )
    if has_id_lists or (ids_by_row.list.len() > 1).any():
        rows = rows.with_columns(image_ids=pl.coalesce(ids_by_row, id_lists))
    # Ids are aligned with `image_bytes` by row index, because a join would load every image into memory.
    ids_by_image = occurrences.group_by("digest", maintain_order=True).agg(
        pl.col("image_id").unique(maintain_order=True)
    )
    images = attach_lazy_bytes(ids_by_image.drop("digest"), image_bytes).explode("image_id")
    return replace(output, questions=rows, images=images)


def _is_image_column(name: str, dtype: pl.DataType) -> bool:
    if re.search("audio|video|mask|depth", name.lower()):  # not the image that the question is about
        return False
    item_dtype = dtype.inner if isinstance(dtype, pl.List) else dtype
    return _is_image_struct(item_dtype) or (item_dtype == pl.Binary and _is_image_header(name))


def _is_image_struct(dtype: object) -> bool:
    fields = dtype.to_schema() if isinstance(dtype, pl.Struct) else {}
    return fields.keys() == {"bytes", "path"} and fields["bytes"] in (pl.Binary, pl.Null)


def _is_image_header(header: str) -> bool:
    aliases = (
        *get_aliases("file_name"),
        *get_aliases("image_ids"),
        "imagebytes",
        "imagebase64",
        "jpg",
        "png",
    )
    return normalise_header(header) in aliases


def _select_as_list(name: str, dtype: pl.DataType | None, field: str) -> pl.Expr:
    """Select `field` (`bytes` or `path`) of the image column `name`, as one list per row."""
    if dtype is None:
        return pl.lit([], pl.List(pl.Binary))
    column = pl.selectors.by_name(name).as_expr()
    if isinstance(dtype, pl.List):
        lists = column if dtype.inner == pl.Binary else column.list.eval(pl.element().struct.field(field))
        return lists.fill_null([])
    return pl.concat_list(column if dtype == pl.Binary else column.struct.field(field))


def _select_image_paths(rows: pl.LazyFrame, dtypes: dict[str, pl.DataType]) -> pl.DataFrame:
    """Select the `path` of each `Image` column, for a table whose images are files and not bytes."""
    return rows.select(
        (paths if isinstance(dtype, pl.List) else paths.list.first()).alias(name)
        for name, dtype in dtypes.items()
        if dtype not in (pl.Binary, pl.List(pl.Binary))
        for paths in [_select_as_list(name, dtype, "path")]
    ).collect()


def _decode_base64_columns(rows: pl.LazyFrame) -> pl.LazyFrame:
    schema = rows.collect_schema()
    for name in (
        name for name, dtype in schema.items() if dtype in (TEXT, TEXT_LIST) and _is_image_header(name)
    ):
        cells = rows.select(pl.selectors.by_name(name)).collect().to_series()
        if (cells if cells.dtype == TEXT else cells.list.first()).str.contains(_BASE64_IMAGE).any():
            row_keys = (
                cast_to_string(rows.select("index").collect().to_series()) if "index" in schema else None
            )
            rows = rows.with_columns(_decode_base64_cells(cells, row_keys).alias(name))
    return rows


def _decode_base64_cells(cells: pl.Series, row_keys: pl.Series | None) -> pl.Series:
    """Decode `cells` to lists of bytes. A cell equal to another row's key refers to that row's images."""
    lists = cells if cells.dtype == TEXT_LIST else parse_list_cells(cells)
    payload = pl.element().str.replace(_DATA_URL_PREFIX, "")
    decoded = lists.list.eval(
        pl.when(pl.element().str.len_bytes() > 40).then(payload.str.decode("base64", strict=False))
    )
    is_invalid = (decoded.list.drop_nulls().list.len() < lists.list.len()).fill_null(False)
    if row_keys is not None and is_invalid.any():
        targets = (
            row_keys.to_frame("key").with_row_index("row").filter(~is_invalid).unique("key", keep="first")
        )
        references = lists.list.first().to_frame("key")
        target_rows = references.join(targets, on="key", how="left", maintain_order="left")["row"]
        source_rows = pl.when(is_invalid).then(target_rows).otherwise(pl.int_range(len(cells)))
        decoded = decoded.gather(pl.select(source_rows).to_series())
        is_invalid &= target_rows.is_null()
    if is_invalid.any():
        index = is_invalid.arg_true()[0]
        raise InvalidRowsError(
            f"record {index + 1:,} has {format_examples([cells[index]])} in column {cells.name!r}, which is "
            "neither a complete base64 image nor the index of a row that has one. A spreadsheet may have "
            "truncated the cell.",
            reason="the base64 image is incomplete",
            row_indices=is_invalid.arg_true(),
        )
    return decoded
