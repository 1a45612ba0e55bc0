"""Reading of model predictions from files or Python values, and writing of prediction files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from vqadata.errors import InputError, format_examples, format_unknown_name
from vqadata.formats.base import prefix_errors
from vqadata.formats.casting import cast_to_string, cast_to_string_list
from vqadata.formats.column_aliases import COLUMN_ALIASES, find_header, normalise_header
from vqadata.formats.formula_escaping import escape_formulas
from vqadata.formats.parsers.json_mappings import convert_answer_mapping, read_answer_mapping
from vqadata.formats.parsers.json_records import convert_records_to_frame
from vqadata.formats.parsers.tabular import read_rows
from vqadata.progress import logger
from vqadata.sources.files import SourceFile, list_source_files, make_json_error
from vqadata.sources.locate import resolve_local_path
from vqadata.storage.atomic import write_file_atomically

# Headers that only a model's output has, in order of priority. A parsed answer precedes the raw reply
# only as `prediction`.
_OUTPUT_HEADERS = (
    "prediction predictions pred predicted predicted_answer pred_answer answer_pred pred_ans model_answer "
    "model_output model_response model_prediction generated_answer response filtered_resps generated_text "
    "generation completion reply parsed_pred pred_indexs extraction extracted_answer resps"
)
# In a file with other columns, these may hold the references instead.
_AMBIGUOUS_HEADERS = "output answer text caption ranks box bbox"
_PREDICTION_ALIASES = {
    "question_id": f"{COLUMN_ALIASES['question_id']} original_question_id pid doc_id index",
    "answer": f"{_OUTPUT_HEADERS} {_AMBIGUOUS_HEADERS} multiple_choice direct_answer candidates explanation",
    "image_id": f"{COLUMN_ALIASES['image_id']} {COLUMN_ALIASES['file_name']} imgname",
    "round_id": "round_id",
    "question": COLUMN_ALIASES["question"],
    "prompt": "prompt input",
}
# Text columns that accompany predictions and are never a model's answer.
_METADATA_HEADERS = (
    "model model_id model_name answer_id metadata split explanation finish_reason error "
    "gt gt_answer ground_truth status prompt_tokens completion_tokens"
)
# lmms-eval lists repeated samples, and Visual7W lists candidates from best to worst.
_FIRST_ITEM_HEADERS = ("filtered_resps", "resps", "candidates")
# Enough keys of a JSON object to tell ids from field names.
_SAMPLE_KEY_COUNT = 100
PREDICTION_COLUMN_OPTION = "--prediction-column"


@dataclass(frozen=True)
class Predictions:
    """Predicted answers as strings, with the key columns that identify their questions."""

    #: The source's name in messages.
    name: str
    #: The key columns, then `answer`. The key is `question_id` if the source has it, and otherwise
    #: `image_id` with `round_id` or `question`.
    rows: pl.DataFrame
    #: The source table, unchanged.
    source_rows: pl.DataFrame
    #: The header in `source_rows` of `answer`, and of each other recognised column.
    headers: Mapping[str, str]
    #: Whether the answer column was only inferred, from a name that references have too, in a wider table.
    may_be_references: bool
    #: Whether the user named the key column, which states that the rows are the dataset's own.
    has_explicit_key: bool = False

    @property
    def answer_header(self) -> str:
        return self.headers["answer"]

    @property
    def other_answer_headers(self) -> list[str]:
        """The other columns that hold a model's output, such as a raw reply beside a parsed one."""
        headers = (find_header(name, self.source_rows.columns) for name in _OUTPUT_HEADERS.split())
        return [header for header in headers if header not in (None, self.answer_header)]

    @property
    def key_columns(self) -> list[str]:
        return self.rows.columns[:-1]


def read_predictions(
    source: Any,
    columns: Mapping[str, str] | None = None,
    *,
    explanations: bool = False,
    preferred_header: str | None = None,
) -> Predictions:
    """Read predictions. A list value, such as a box or a ranking, is joined with commas.

    Args:
        source: Paths or URLs, a data frame, a list of records, or a mapping from ids to answers.
        columns: Maps names such as `question_id` and `answer` to headers that are not known aliases.
        explanations: Read the `explanation` column as the prediction, if there is one.
        preferred_header: The column to read if the source has it and `columns` names no other.
    """
    columns = dict(columns or {})
    for unknown_name in columns.keys() - _PREDICTION_ALIASES.keys():
        message = format_unknown_name("column to map called", unknown_name, _PREDICTION_ALIASES)
        raise InputError(f"{PREDICTION_COLUMN_OPTION}: {message}")
    paths = source if isinstance(source, list | tuple) else [source]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        name, source_rows = _read_parts(paths, columns)
    else:
        name = "The table of predictions"
        source_rows = _convert_values(source, name)
    if not len(source_rows):
        raise InputError(f"{name} contains no predictions.")
    for header in columns.values():
        if find_header(header, source_rows.columns) is None:
            raise InputError(f"{name}: {format_unknown_name('column', header, source_rows.columns)}")
    if explanations and find_header("explanation", source_rows.columns):
        columns.setdefault("answer", "explanation")
    if preferred_header in source_rows.columns:
        columns.setdefault("answer", preferred_header)
    headers = _match_headers(source_rows.columns, columns)
    for required, is_present in (("answer", "answer" in headers), ("question_id", _has_key_column(headers))):
        if not is_present:
            raise InputError(
                f"{name} has no {required} column; it has {format_examples(source_rows.columns, 10)}. "
                f"Pass {PREDICTION_COLUMN_OPTION} {required}=HEADER."
            )
    if not explanations and "answer" not in columns and headers["answer"].lower() == "explanation":
        raise InputError(f"{name} has explanations and no answers. To score them, pass --explanations.")
    if explanations and "answer" not in columns and headers["answer"].lower() == "answer":
        logger.warning(f"{name} has no column 'explanation', so its answers are scored as explanations.")
    with prefix_errors(name):
        keys = _select_key_columns(source_rows, headers)
        rows = pl.DataFrame([*keys, _format_answers(source_rows[headers["answer"]])])
    for key in keys:
        if key.has_nulls():
            raise InputError(f"{name}, record {key.is_null().arg_true()[0] + 1:,}, has no {key.name}.")
    may_be_references = "answer" not in columns and _may_be_references(source_rows, headers)
    return Predictions(name, rows, source_rows, headers, may_be_references, keys[0].name in columns)


def write_predictions(rows: pl.DataFrame, path: Path, kind: str = "baseline") -> None:
    """Write `rows`, which have a `question_id`, as JSON Lines, CSV or TSV by suffix, or else as JSON.

    Ids are written as integers if all of them round-trip, because the official evaluators require that.
    """
    integer_ids = rows["question_id"].cast(pl.Int64, strict=False)
    if integer_ids.cast(pl.String).equals(rows["question_id"]) and (integer_ids.abs() < 2**53).all():
        rows = rows.with_columns(integer_ids)
    with write_file_atomically(path, kind) as temporary_path:
        if separator := {".csv": ",", ".tsv": "\t"}.get(path.suffix.lower()):
            string_columns = rows.select(pl.col(pl.String)).columns
            escaped = rows.with_columns(escape_formulas(pl.col(name)).alias(name) for name in string_columns)
            escaped.write_csv(temporary_path, separator=separator)
        elif path.suffix.lower() == ".jsonl":
            rows.write_ndjson(temporary_path)
        else:
            rows.write_json(temporary_path)


def _read_parts(
    paths: Sequence[str | os.PathLike[str]], columns: Mapping[str, str]
) -> tuple[str, pl.DataFrame]:
    """Return the name and the rows of a run that may be sharded over several files."""
    files = [file for path in paths for file in list_source_files(resolve_local_path(path))]
    if len(files) == 1:
        return files[0].name, _read_file(files[0], columns)
    frames = [frame for file in files if len(frame := _read_file(file, columns))]
    name = " + ".join(map(str, paths))
    if len({_match_headers(frame.columns, columns).get("answer") for frame in frames}) > 1:
        raise InputError(f"The files of {name} have different columns, so they are not parts of one run.")
    try:
        return name, pl.concat(frames or [pl.DataFrame()], how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The files of {name} cannot be combined: {error}") from error


def _read_file(file: SourceFile, columns: Mapping[str, str]) -> pl.DataFrame:
    if not file.head.strip():
        return pl.DataFrame()
    if file.path.suffix.lower() in (".json", ".jsonl") and not file.head.lstrip().startswith((b"[", b"{")):
        raise make_json_error(file, ValueError(f"it starts with {file.head[:20].decode(errors='replace')!r}"))
    preview = file.json_preview if isinstance(file.json_preview, dict) else {}
    members = dict(islice(preview.items(), _SAMPLE_KEY_COUNT))
    values = (value[0] if isinstance(value, list) and value else value for value in members.values())
    if (
        members
        and not _match_headers(list(members), columns)
        and not any(isinstance(v, dict) for v in values)
    ):
        return read_answer_mapping(file)
    return read_rows(file, [*" ".join(_PREDICTION_ALIASES.values()).split(), *columns.values()])


def _convert_values(values: Any, source_name: str) -> pl.DataFrame:
    """Convert a data frame, a list of records, or a mapping by column or by question id."""
    try:
        if isinstance(values, Mapping) and not _has_key_column(_match_headers(list(map(str, values)), {})):
            return convert_answer_mapping(values)
        if isinstance(values, list):
            return convert_records_to_frame(values)
        return values.collect() if isinstance(values, pl.LazyFrame) else pl.DataFrame(values)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"{source_name} cannot be read: {error}. "
            'Pass records such as {"question_id": 1, "answer": "yes"}.'
        ) from error


def _match_headers(headers: list[str], columns: Mapping[str, str]) -> dict[str, str]:
    """Map prediction column names to `headers`, using the user's `columns` or else the aliases."""
    by_normalised_name = {normalise_header(header): header for header in reversed(headers)}
    exact_headers, matches = set(headers), {}
    for name, aliases in _PREDICTION_ALIASES.items():
        for alias in [columns[name]] if name in columns else aliases.split():
            if header := alias if alias in exact_headers else by_normalised_name.get(normalise_header(alias)):
                matches[name] = header
                break
    return matches


def _may_be_references(source_rows: pl.DataFrame, headers: Mapping[str, str]) -> bool:
    """Return whether the answer column has an ambiguous name and another column could hold the replies."""
    key_aliases = (aliases for name, aliases in _PREDICTION_ALIASES.items() if name != "answer")
    known_names = " ".join([*key_aliases, _METADATA_HEADERS]).split()
    known_headers = {*headers.values(), *(find_header(name, source_rows.columns) for name in known_names)}
    text_headers = {name for name, dtype in source_rows.schema.items() if not dtype.is_float()}
    # A question file, passed as predictions by mistake, has the question and its image.
    is_question_file = {"question", "image_id"} <= headers.keys()
    return headers["answer"].lower() in _AMBIGUOUS_HEADERS.split() and (
        is_question_file or bool(text_headers - known_headers)
    )


def _has_key_column(headers: Mapping[str, str]) -> bool:
    return not headers.keys().isdisjoint(["question_id", "image_id", "question"])


def _select_key_columns(source_rows: pl.DataFrame, headers: Mapping[str, str]) -> list[pl.Series]:
    """Return `question_id`, or else `image_id` with `round_id` or, if image ids repeat, with `question`."""
    names = (
        ["question_id"]
        if "question_id" in headers
        else [name for name in headers if name not in ("answer", "prompt")][:2]
    )
    keys = [cast_to_string(source_rows[headers[name]]).alias(name) for name in names]
    return keys[:1] if names[-1] == "question" and not keys[0].is_duplicated().any() else keys


def _format_answers(column: pl.Series) -> pl.Series:
    """Convert predictions to strings. Lists are joined with commas, and null becomes the empty string."""
    if column.name in _FIRST_ITEM_HEADERS:
        while isinstance(column.dtype, pl.List):
            column = column.list.first()
        if isinstance(column.dtype, pl.Struct) and "answer" in column.struct.fields:
            column = column.struct.field("answer")
    if isinstance(column.dtype, pl.List | pl.Array):
        column = cast_to_string_list(column).list.join(", ")
    return cast_to_string(column).fill_null("").alias("answer")
