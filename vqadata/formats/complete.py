"""Derivation of the required question columns that a source omits."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from vqadata.core.digest import hash_rows
from vqadata.core.factorize import map_distinct
from vqadata.core.hashing import hash_text
from vqadata.core.indexing import find_choice_index, scatter_values
from vqadata.core.schema import QUESTION_COLUMNS, TEXT, TEXT_LIST, normalise_split_name
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.base import prefix_errors
from vqadata.formats.casting import cast_to_string, cast_to_string_list, decode_categoricals, is_categorical
from vqadata.formats.invalid_rows import InvalidRowsError
from vqadata.text.languages import detect_lexicon
from vqadata.text.normalise import normalised
from vqadata.text.question_types import infer_answer_types, infer_question_types, refine_answer_types
from vqadata.threads import map_in_threads

_BATCH_SIZE = 100_000
#: Whether `question_id` has the form of a derived id: a 64-bit hash, and a number for a duplicate.
IS_DERIVED_ID = pl.col("question_id").str.contains(r"^q[0-9]{12,20}(?:-[0-9]+)?$")


def completed(rows: pl.DataFrame, source: str, split: str = "train") -> pl.DataFrame:
    """Return `rows` with every required column, deriving those that are missing.

    Args:
        rows: Questions under the canonical column names.
        source: The name of their source, for error messages.
        split: The split of rows that have none.
    """
    return fill_types(fill_ids_and_answers(rows, source, split))


def fill_ids_and_answers(rows: pl.DataFrame, source_name: str, default_split: str) -> pl.DataFrame:
    """Cast the canonical columns, and fill all required ones except the question and answer types."""
    with prefix_errors(source_name):
        rows = rows.with_columns(cast_to_schema(rows[name]) for name in QUESTION_COLUMNS if name in rows)
        rows = _fill_answers(_fill_image_ids(rows))
        rows = _fill_nulls(
            rows, "question", lambda subset: pl.repeat(None, len(subset), dtype=TEXT, eager=True)
        )
        rows = _fill_splits(rows, default_split)
    return _fill_nulls(rows, "question_id", _derive_question_ids)


def fill_types(rows: pl.DataFrame) -> pl.DataFrame:
    """Infer `question_type` and `answer_type` where they are missing."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            _fill_nulls, rows, "question_type", lambda subset: infer_question_types(subset["question"])
        )
        answer_types = _fill_nulls(rows, "answer_type", _derive_answer_types)["answer_type"]
        return future.result().with_columns(answer_types)


def _derive_answer_types(rows: pl.DataFrame) -> pl.Series:
    rows = rows.select("question", "answer", answer_type=_map_in_batches(infer_answer_types, rows["answers"]))
    return refine_answer_types(rows, detect_lexicon(rows["question"], rows["answer"]))


def compute_consensus(references: pl.Series) -> pl.Series:
    """Return each row's most frequent normalised answer, in its most frequent raw form.

    Ties are broken alphabetically.
    """
    answers = references.cast(TEXT_LIST).to_frame("answer").with_row_index("row").explode("answer")
    counts = answers.drop_nulls().group_by("row", "answer").len()
    winners = (
        counts.with_columns(normalised=normalised(counts["answer"]))
        .with_columns(votes=pl.col("len").sum().over("row", "normalised"))
        .sort("row", "votes", "normalised", "len", "answer", descending=[False, True, False, True, False])
        .filter(pl.col("row").is_first_distinct())
    )
    return scatter_values(winners["answer"], winners["row"], len(references))


def validate_unique_ids(ids: pl.Series, source_name: str) -> None:
    """Raise `InputError` if a non-null question id occurs more than once in `ids`."""
    if (non_null := ids.drop_nulls()).n_unique() < len(non_null):
        duplicates = non_null.filter(non_null.is_duplicated()).unique(maintain_order=True)
        records = " and ".join(f"{index + 1:,}" for index in (ids == duplicates[0]).arg_true().head(2))
        raise InputError(
            f"Duplicate question_id in {source_name}: {format_examples(duplicates)} ({len(duplicates):,} in "
            f"total; the first is in records {records}). Make the ids unique, or select another column "
            "with --column question_id=HEADER, or several with HEADER+HEADER."
        )


def cast_to_schema(column: pl.Series) -> pl.Series:
    """Cast a canonical column to the dtype that the schema declares for its name. Categoricals are kept."""
    dtype = QUESTION_COLUMNS[column.name].dtype
    if column.dtype == dtype or (
        is_categorical(column.dtype) and column.dtype.is_nested() == dtype.is_nested()
    ):
        return column
    if dtype == TEXT_LIST:
        return cast_to_string_list(column)
    strings = cast_to_string(column)
    values = strings.cast(dtype, strict=False)
    if len(indices := (values.is_null() & strings.is_not_null()).arg_true()):
        raise InvalidRowsError(
            f"{column.name} must be an integer, but is {format_examples(strings[indices].unique().sort())}.",
            reason=f"{column.name} is not an integer",
            row_indices=indices,
        )
    return values


def _fill_nulls(rows: pl.DataFrame, name: str, derive: Callable[[pl.DataFrame], pl.Series]) -> pl.DataFrame:
    """Fill the string column `name` by calling `derive` on the rows where it is null or absent."""
    if name not in rows.columns or rows[name].null_count() == len(rows):
        return rows.with_columns(derive(rows).alias(name))
    if not rows[name].has_nulls():
        return rows
    is_null = rows[name].is_null()
    return rows.with_columns(rows[name].cast(TEXT).scatter(is_null.arg_true(), derive(rows.filter(is_null))))


def _map_in_batches(function: Callable[[pl.Series], pl.Series], lists: pl.Series) -> pl.Series:
    batches = (lists.slice(start, _BATCH_SIZE) for start in range(0, max(1, len(lists)), _BATCH_SIZE))
    return pl.concat(map_in_threads(lambda batch: function(batch.cast(TEXT_LIST)), batches))


def _fill_image_ids(rows: pl.DataFrame) -> pl.DataFrame:
    if "file_name" in rows.columns:
        rows = rows.with_columns(cast_to_string(rows["file_name"]).str.replace_all("\\", "/", literal=True))
    candidates = {
        "image_id": pl.col("image_id"),
        "file_name": pl.col("file_name").str.strip_prefix("./"),
        "image_ids": pl.col("image_ids").list.first(),
    }
    available = [candidate for name, candidate in candidates.items() if name in rows.columns]
    return rows.with_columns(image_id=pl.coalesce(available) if available else pl.lit(None, TEXT))


def _fill_answers(rows: pl.DataFrame) -> pl.DataFrame:
    """Derive each of `answer`, `answers` and `correct_choice` from the others."""
    if "answer" not in rows.columns:
        rows = rows.with_columns(answer=pl.lit(None, TEXT))
    if "choices" in rows.columns and "correct_choice" in rows.columns:
        index = pl.col("correct_choice")
        keys = rows.select("choices", index).with_row_index()
        if len(invalid := keys.filter((index < 0) | (index >= pl.col("choices").list.len()))):
            raise InvalidRowsError(
                f"record {invalid['index'][0] + 1:,} has correct_choice {invalid['correct_choice'][0]}, "
                f"which is out of range for {format_count(len(invalid['choices'][0]), 'choice')}. "
                "Indices start at 0.",
                reason="correct_choice is out of range",
                row_indices=invalid["index"],
            )
        choice_text = pl.col("choices").list.get(index, null_on_oob=True).cast(TEXT)
        rows = rows.with_columns(answer=pl.coalesce(choice_text, pl.col("answer").cast(TEXT)))
    answer_as_list = pl.concat_list(pl.col("answer").cast(TEXT)).list.drop_nulls()
    if "answers" not in rows.columns:
        rows = rows.with_columns(answers=answer_as_list)
    elif (lists := rows["answers"]).has_nulls() or lists.list.len().min() == 0 or lists.explode().has_nulls():
        references = pl.col("answers").cast(TEXT_LIST).list.drop_nulls()
        rows = rows.with_columns(
            answers=pl.when(references.list.len() > 0).then(references).otherwise(answer_as_list)
        )
    rows = _fill_nulls(rows, "answer", lambda subset: _map_in_batches(compute_consensus, subset["answers"]))
    return _fill_correct_choice(rows) if "choices" in rows.columns else rows


def _fill_correct_choice(rows: pl.DataFrame) -> pl.DataFrame:
    if "correct_choice" in rows.columns and not rows["correct_choice"].has_nulls():
        return rows
    indices = find_choice_index(rows["choices"], rows["answer"].cast(TEXT)).cast(pl.Int32)
    existing = pl.selectors.by_name("correct_choice", require_all=False)
    return rows.with_columns(correct_choice=pl.coalesce(existing, indices))


def _fill_splits(rows: pl.DataFrame, default_split: str) -> pl.DataFrame:
    def normalise_names(names: pl.Series) -> pl.Series:
        names = names.str.normalize("NFKC")  # full-width letters
        splits = [normalise_split_name(name) if name and name.strip() else default_split for name in names]
        return pl.Series(splits, dtype=TEXT)

    if "split" not in rows.columns:
        return rows.with_columns(split=pl.lit(default_split))
    return rows.with_columns(map_distinct(rows["split"], normalise_names))


def _derive_question_ids(rows: pl.DataFrame) -> pl.Series:
    """Hash each row's images, question and choices. Duplicates are numbered by content, not order."""
    lists = [pl.col(name).list.join("\x1f") for name in ("image_ids", "choices") if name in rows.columns]
    keys = rows.select(pl.concat_str("image_id", "question", *lists, separator="\x1e", ignore_nulls=True))
    ids = "q" + pl.Series(hash_text(keys.to_series())).cast(TEXT)
    if not ids.is_duplicated().any():
        return ids
    occurrence = pl.col("row_hash").rank("ordinal").over("id")
    return (
        pl.DataFrame({"id": ids, "row_hash": hash_rows(decode_categoricals(rows.lazy()).collect())})
        .select(pl.when(occurrence == 1).then("id").otherwise(pl.format("{}-{}", "id", occurrence)))
        .to_series()
    )
