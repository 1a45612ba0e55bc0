"""Assembly of converted conversation records into question rows."""

from collections.abc import Sequence

import polars as pl

from vqadata.core.hashing import hash_text
from vqadata.core.indexing import scatter_values
from vqadata.core.schema import QUESTION_COLUMNS, TEXT, TEXT_LIST
from vqadata.formats.base import ReadOptions
from vqadata.formats.casting import cast_to_string
from vqadata.formats.column_aliases import match_headers
from vqadata.formats.conversations.templates import compute_turn_digests, fill_slot
from vqadata.formats.parsers.column_selectors import add_selected_columns
from vqadata.formats.table.choices import extract_inline_choices, parse_letter_index

# The canonical columns that a record's own fields can supply. Its turns supply the others.
_RECORD_COLUMNS = (
    "question_id", "image_id", "split", "question_type", "answer_type", "source", "original_split",
    "pair_id", "rephrasing_of", "rotation_of", "counterfactual_of",
)  # fmt: skip
_TURN_COLUMNS = ("conversation_id", "turn", "turn_count")


def build_question_rows(
    fields: pl.DataFrame, records: pl.DataFrame, turns: pl.DataFrame, source_name: str, options: ReadOptions
) -> pl.DataFrame:
    """Return one row per turn, from the concatenated frames of `RecordBatch`."""
    fields, _ = add_selected_columns(fields, options.columns)
    headers = match_headers(fields.columns, options.columns, source_name)
    mapped = [
        cast_to_string(fields[headers[name]]).replace("", None).alias(name)
        for name in _RECORD_COLUMNS
        if name in headers
    ]
    fields = fields.drop(
        pl.selectors.by_name(*(headers[name] for name in _RECORD_COLUMNS if name in headers))
    )
    if "video" in fields.columns and not fields["video"].dtype.is_nested():
        records = records.with_columns(video=pl.coalesce(fields["video"].cast(TEXT), "video"))
        fields = fields.drop("video")
    record_indices = records.select(pl.int_range(pl.len()).repeat_by("turn_count").explode()).to_series()
    rows = records.hstack(mapped)[record_indices].hstack(turns).with_columns(record=record_indices)
    rows = _extract_choices(_assign_ids(_assign_images(rows)))
    rows = rows.drop(name for name in ("system_prompt", "video", "image_style") if not rows[name].count())
    if rows["turn_count"].max() == 1:
        rows = rows.drop(_TURN_COLUMNS)
    return rows.hstack(_rename_reserved(fields, rows.columns)[record_indices]) if fields.width else rows


def _rename_reserved(fields: pl.DataFrame, used_names: Sequence[str]) -> pl.DataFrame:
    reserved = {
        *used_names,
        *QUESTION_COLUMNS,
        *_TURN_COLUMNS,
        "file_name",
        "turn_digest",
        "system_prompt",
        "image_style",
    }
    names = []
    for name in fields.columns:
        while name in reserved:
            name = f"source_{name}"
        reserved.add(name)
        names.append(name)
    return fields.rename(dict(zip(fields.columns, names, strict=True)))


def _assign_images(rows: pl.DataFrame) -> pl.DataFrame:
    """Give each turn the images that the conversation has shown by then."""
    image_count = pl.col("images").list.len()
    visible_count = pl.when("is_cumulative").then("image_count").otherwise(image_count)
    if "image_id" in rows.columns:  # it cannot identify several images
        rows = rows.with_columns(
            pl.when(image_count == 0)
            .then("image_id")
            .when(image_count == 1, visible_count == 1)
            .then("image_id")
        )
    rows = rows.with_columns(file_name=pl.when(visible_count > 0).then(pl.col("images").list.first()))
    if rows.select((image_count > 1).any()).item():
        rows = rows.with_columns(
            image_ids=pl.when(image_count > 1).then(pl.col("images").list.head(visible_count))
        )
    return rows.drop("images", "is_cumulative", "image_count")


def _assign_ids(rows: pl.DataFrame) -> pl.DataFrame:
    """Use each record's id if it is unique. LLaVA repeats an image's id in all records about that image."""
    is_first = pl.col("record").ne_missing(pl.col("record").shift())
    index = pl.int_range(pl.len(), dtype=pl.Int32)
    rows = rows.with_columns(
        turn=index + 1 - pl.when(is_first).then(index).forward_fill(),
        source_id=pl.col("question_id") if "question_id" in rows.columns else pl.lit(None, TEXT),
    )
    source_ids = rows["source_id"].filter(rows["turn"] == 1)
    unique_ids = pl.select(pl.when(source_ids.is_unique()).then(source_ids)).to_series()
    row_ids = pl.lit(unique_ids.gather(rows["record"]))
    question_id = (
        pl.when(pl.col("turn_count") > 1).then(pl.format("{}-{}", row_ids, "turn")).otherwise(row_ids)
    )
    rows = rows.with_columns(question_id=question_id, conversation_id=row_ids)
    rows = rows.with_columns(pl.when(pl.col("question_id").is_unique()).then("question_id"))
    if unique_ids.has_nulls() and rows["turn_count"].max() != 1:
        rows = rows.with_columns(pl.col("conversation_id").fill_null(_derive_conversation_ids(rows)))
    return rows.drop("record", *(["source_id"] if unique_ids.count() == source_ids.count() else []))


def _derive_conversation_ids(rows: pl.DataFrame) -> pl.Series:
    """Hash each conversation's record and questions. Equal hashes are numbered in order of their answers."""

    def hash_turns(*names: str) -> pl.Series:
        texts = rows.select(pl.concat_str("turn", *names, separator="\x1e", ignore_nulls=True)).to_series()
        hashes = pl.DataFrame({"record": rows["record"], "hash": hash_text(texts)})
        return hashes.group_by("record", maintain_order=True).agg(pl.col("hash").bitwise_xor())["hash"]

    ids = "c" + hash_turns("record_template", "file_name", "question").cast(TEXT)
    if ids.is_duplicated().any():
        occurrence = pl.col("answers").rank("ordinal").over("id")
        numbered = pl.when(occurrence == 1).then("id").otherwise(pl.format("{}-{}", "id", occurrence))
        ids = pl.DataFrame({"id": ids, "answers": hash_turns("answer")}).select(numbered).to_series()
    return ids.gather(rows["record"])


def _extract_choices(rows: pl.DataFrame) -> pl.DataFrame:
    """Move lettered choices out of the prompts whose reply is one of the letters, and set `turn_digest`."""
    may_be_key = pl.col("answer").str.len_bytes().fill_null(0) < len("Option (A).") + 1
    candidates = rows.select("question", "answer", "turn_template").with_row_index().filter(may_be_key)
    parsed = extract_inline_choices(candidates.with_columns(prompt="question"))
    if "choices" in parsed.columns:
        template = fill_slot(
            fill_slot(pl.col("turn_template"), "answer", pl.col("answer"), is_template=True),
            "question",
            pl.col("prompt"),
            is_template=True,
        )
        parsed = parsed.with_columns(correct_choice=parse_letter_index(pl.col("answer")).cast(pl.Int32))
        parsed = parsed.filter(pl.col("correct_choice").fill_null(0) < pl.col("choices").list.len())
        parsed = parsed.select(
            "index",
            "question",
            "choices",
            "correct_choice",
            answer=pl.col("choices").list.get("correct_choice", null_on_oob=True),
            turn_template=template,
        )
        if len(parsed):
            rows = rows.with_columns(choices=pl.lit(None, TEXT_LIST), correct_choice=pl.lit(None, pl.Int32))
            rows = rows.with_columns(
                pl.coalesce(scatter_values(column, parsed["index"], len(rows)), column.name).alias(
                    column.name
                )
                for column in parsed.drop("index")
            )
    indices = (~rows["turn_template"].str.contains("${question}", literal=True)).arg_true()
    if not len(indices):
        return rows
    return rows.with_columns(
        turn_digest=scatter_values(compute_turn_digests(rows[indices]), indices, len(rows))
    )
