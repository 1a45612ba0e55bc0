"""VLMEvalKit's TSV, with each image stored once, in base64."""

from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path

import msgspec
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_count
from vqadata.exporters.base import ExportContext
from vqadata.exporters.batches import encode_json, iter_batches
from vqadata.exporters.image_files import ImageByteReader
from vqadata.exporters.integer_ids import compute_integer_question_ids
from vqadata.exporters.prompts import (
    CAPTION_PROMPT,
    get_option_letters,
    select_gold_letter,
    select_image_ids,
    select_image_names,
    select_option,
)
from vqadata.formats.formula_escaping import escape_formulas

_MAX_BATCH_BYTES = 2**24
# VLMEvalKit passes answers and paths to `eval`. Other text is safe only quoted, in a JSON list.
_PLAIN_TEXT = r"^[\w ./-]+$"
# pandas reads a cell with this character as text, and so does a spreadsheet. `load` trims it.
_PADDING = "\N{NO-BREAK SPACE}"
# The cells that pandas reads as missing values, and as numbers or Booleans.
_MISSING_VALUE = r"^(?:|#N/A(?: N/A)?|#NA|-?1\.#(?:IND|QNAN)|-?NaN|-?nan|<NA>|N/A|NA|NULL|None|n/a|null)$"
_NUMBER_OR_BOOLEAN = r"(?i)^\s*(?:[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)|true|false)\s*$"
# A signed quantity, such as `-5 cm`, cannot call a function or refer to a cell.
_QUANTITY = r"^[+-]\d[\d.,]*\s*[\pL°%][\pL°%²³ ]*$"


def write_vlmevalkit(data: Dataset, path: Path, context: ExportContext) -> None:
    """Write `path`. Open questions among multiple-choice ones get their own file."""
    data = data.with_columns(compute_integer_question_ids(data, per_split=False).alias("__index"))
    is_open = pl.col("choices").list.len().fill_null(0) == 0
    open_count = data.select(is_open.sum()).item() if "choices" in data.columns else 0
    if not 0 < open_count < len(data):
        _write_table(data, path, context)
    elif context.file_suffix is None:
        _write_table(data.where(~is_open), path, context)
        _write_table(data.where(is_open), path.with_stem(f"{path.stem}.open"), context)
    else:
        raise InputError(
            f"VLMEvalKit would score the {format_count(open_count, 'question')} without options as wrong. "
            "Export to a directory, where they get their own file, or --to lmms-eval."
        )


def _write_table(data: Dataset, path: Path, context: ExportContext) -> None:
    letters, image_bytes = get_option_letters(data), context.image_bytes
    image_column = (
        select_image_ids(data).alias("image")
        if image_bytes
        else _encode_string_or_list(select_image_names(data)).alias("image_path")
    )
    category = pl.selectors.by_name("category", require_all=False) - pl.selectors.nested()
    rows = data.questions.select(
        pl.col("__index").alias("index"),
        _select_original_index(data).alias("g_index"),
        "question_id",
        "image_id",
        pl.col("question").fill_null(CAPTION_PROMPT),
        pl.selectors.by_name("hint", require_all=False),
        *(select_option(letter).alias(letter) for letter in letters),
        pl.coalesce(select_gold_letter(letters), _encode_string_or_list(pl.col("answers"))).alias("answer"),
        pl.coalesce(category.cast(pl.String), "question_type").alias("category"),
        "split",
        pl.selectors.by_name(*context.link_columns),
        image_column,
    )
    batches = iter_batches(_protect_text(rows, ["question", "hint", *letters, "answer", "category"]))
    with path.open("wb") as file:
        for batch_index, batch in enumerate(
            _embed_base64_images(batches, image_bytes) if image_bytes else batches
        ):
            batch.write_csv(file, separator="\t", include_header=not batch_index)


def _select_original_index(data: Dataset) -> pl.Expr:
    """Select the index of the row whose options a row rotates, by which circular evaluation groups rows."""
    if "rotation_of" not in data.columns:
        return pl.col("__index")
    original_first = pl.col("__index").sort_by(pl.col("rotation_of").is_not_null(), "__index")
    return original_first.first().over(pl.coalesce("rotation_of", "question_id"))


def _protect_text(rows: pl.LazyFrame, prompt_columns: list[str]) -> pl.LazyFrame:
    """Pad the cells that pandas would alter or a spreadsheet would evaluate. A prompt shows no padding."""
    cells = []
    for name, dtype in rows.collect_schema().items():
        column = pl.selectors.by_name(name).as_expr()
        if name == "image" or not (dtype == pl.String or dtype.is_nested()):
            continue
        text = encode_json(column) if dtype.is_nested() else column
        if name not in prompt_columns:
            cells.append(escape_formulas(text).alias(name))
            continue
        # pandas converts a column only if it can convert every cell, and it preserves a column of integers.
        is_integer = text.cast(pl.Int32, strict=False).cast(pl.String) == text
        is_converted = text.str.contains(_NUMBER_OR_BOOLEAN).all() & ~is_integer.fill_null(False).all()
        is_altered = text.str.contains(_MISSING_VALUE) | rows.select(is_converted).collect().item()
        is_formula = (escape_formulas(text) != text) & ~text.str.contains(_QUANTITY)
        cell = (
            pl.when(is_altered).then(text + _PADDING)
            .when(text.str.starts_with("'")).then(escape_formulas(text))  # `load` would remove the first one
            .when(is_formula).then(_PADDING + text)
            .otherwise(text)
        )  # fmt: skip
        cells.append(cell.alias(name))
    return rows.with_columns(cells)


def _encode_string_or_list(texts: pl.Expr) -> pl.Expr:
    is_plain = (texts.list.len() == 1) & texts.list.first().str.contains(_PLAIN_TEXT)
    return pl.when(is_plain).then(texts.list.first()).when(texts.list.len() > 0).then(encode_json(texts))


def _embed_base64_images(
    batches: Iterator[pl.DataFrame], image_bytes: ImageByteReader
) -> Iterator[pl.DataFrame]:
    """Replace each list of image ids by base64 data, or by the `index` of the first row with that data."""
    first_row_indices: dict[tuple[str, ...], str] = {}
    for batch in batches:
        cells: list[str | None] = []
        start = byte_count = 0
        for stop, (index, image_ids) in enumerate(batch.select("index", "image").iter_rows(), 1):
            cell = first_row_indices.get(tuple(image_ids))
            if cell is None and image_ids:
                first_row_indices[tuple(image_ids)] = str(index)
                encoded = [b64encode(image_bytes.read(image_id)).decode() for image_id in image_ids]
                cell = encoded[0] if len(encoded) == 1 else msgspec.json.encode(encoded).decode()
                byte_count += len(cell)
            cells.append(cell)
            if byte_count > _MAX_BATCH_BYTES or stop == len(batch):
                yield batch[start:stop].with_columns(image=pl.Series(cells, dtype=pl.String))
                cells, start, byte_count = [], stop, 0
