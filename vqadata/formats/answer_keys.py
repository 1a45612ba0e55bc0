"""Answer keys: files of ids and answers with no question text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.base import ReaderOutput, ReadOptions, prefix_errors
from vqadata.formats.benchmark_format import BenchmarkFormat, select_text
from vqadata.formats.casting import cast_to_string, cast_to_string_list
from vqadata.formats.column_aliases import match_headers
from vqadata.formats.parsers.json_mappings import read_answer_mapping
from vqadata.formats.parsers.json_tables import is_json_lines
from vqadata.formats.parsers.tabular import SourceTable, read_tables
from vqadata.formats.table.choices import resolve_correct_choice
from vqadata.progress import logger
from vqadata.sources.files import SourceFile


@dataclass(frozen=True)
class AnswerKeyFormat(BenchmarkFormat):
    """A benchmark format with a null `question`. It also reads a JSON object from ids to answers."""

    def read(self, files: Sequence[SourceFile], options: ReadOptions) -> Iterator[ReaderOutput]:
        for file in files:
            if is_answer_mapping(file):
                yield self.read_table(SourceTable(file, read_answer_mapping(file).lazy()), options)
            else:
                yield from (self.read_table(table, options) for table in read_tables([file], options))

    def read_table(self, table: SourceTable, options: ReadOptions) -> ReaderOutput:
        headers = match_headers(table.rows.collect_schema(), options.columns, table.name)
        if "question_id" not in headers:
            raise InputError(f"{table.name} has neither questions nor ids. Pass --column question_id=HEADER.")
        # The generic conversion requires a question, so the id substitutes for it until the end.
        rows = table.rows.with_columns(question=select_text(headers["question_id"]))
        output = super().read_table(replace(table, rows=rows), options)
        assert output.questions is not None
        questions = output.questions.with_columns(question=pl.lit(None, TEXT))
        return replace(output, questions=questions, is_answer_key="choices" not in questions.columns)


def is_answer_mapping(file: SourceFile) -> bool:
    """Return whether `file` is a JSON object whose values are answers or lists of answers."""
    members = file.json_preview
    if not isinstance(members, dict) or not members or is_json_lines(file):
        return False
    values = (value[0] if isinstance(value, list) and value else value for value in members.values())
    has_headers = (
        not match_headers(members, {}, file.name).keys().isdisjoint(["question", "answer", "answers"])
    )
    return not has_headers and not any(isinstance(value, dict | list) for value in values)


def merge_answer_keys(outputs: Sequence[ReaderOutput]) -> list[ReaderOutput]:
    """Label other outputs' unlabelled questions from the answer keys. An unmatched key keeps its rows."""
    merged = [output for output in outputs if not output.is_answer_key]
    keys = [output for output in outputs if output.is_answer_key]
    _reject_overlapping_keys(keys)
    standalone_keys = []
    for key in keys:
        key_ids = _get_ids(key)
        is_matched = key_ids.is_in(pl.concat([key_ids.clear(), *map(_get_ids, merged)]).implode())
        if not is_matched.any():
            standalone_keys.append(key)
            continue
        merged = [_fill_answers(output, key) for output in merged]
        if len(unmatched := key_ids.filter(~is_matched)):
            logger.warning(
                f"Skipped {format_count(len(unmatched), 'answer')} in {key.name} whose id is in no other "
                f"source: {format_examples(unmatched, 3)}."
            )
    return [*merged, *standalone_keys]


def _get_ids(output: ReaderOutput) -> pl.Series:
    if output.questions is None or "question_id" not in output.questions.columns:
        return pl.Series("question_id", dtype=TEXT)
    return cast_to_string(output.questions["question_id"])


def _reject_overlapping_keys(keys: Sequence[ReaderOutput]) -> None:
    """Prediction files have the layout of an answer key, so a directory may contain both."""
    if len(keys) < 2:
        return
    owners: dict[tuple[str | None, str], ReaderOutput] = {}
    for key in keys:
        assert key.questions is not None
        splits = key.questions.with_columns(split=select_text("split").fill_null(key.default_split))["split"]
        for split, question_id in zip(splits, _get_ids(key), strict=True):
            if (owner := owners.setdefault((split, question_id), key)) is not key:
                raise InputError(
                    f"{owner.name} and {key.name} both have an answer for the id {question_id!r}. Pass only "
                    "the answer key as the source, and a model's answers with --predictions."
                )


def _fill_answers(output: ReaderOutput, key: ReaderOutput) -> ReaderOutput:
    """Return `output` with the answers of `key` in its unlabelled rows."""
    rows, key_rows = output.questions, key.questions
    if rows is None or key_rows is None or not _get_ids(output).is_in(_get_ids(key).implode()).any():
        return output
    references = pl.DataFrame([_get_ids(key), _list_references(key_rows)]).unique("question_id", keep="first")
    joined = _get_ids(output).to_frame().join(references, on="question_id", how="left", maintain_order="left")
    existing = _list_references(rows)
    answers = pl.when(existing.list.len() > 0).then(existing).otherwise(joined["answers"])
    labelled = rows.drop("answer", "correct_choice", strict=False).with_columns(answers=answers)
    if "choices" in rows.columns:
        # Existing answers are option texts and the key's may be letters, so only the key's are resolved.
        with prefix_errors(key.name):
            keyed = pl.DataFrame([rows["choices"], joined["answers"]])
            resolved = resolve_correct_choice(keyed, "answer", key.name, has_letter_labels=True)
        previous_index = pl.selectors.by_name("correct_choice", require_all=False)
        indices = rows.select(pl.coalesce(previous_index, resolved["correct_choice"])).to_series()
        is_letter = indices.is_not_null() & (existing.list.len() == 0)
        labelled = labelled.with_columns(pl.when(~is_letter).then("answers"), correct_choice=indices)
    labelled = labelled.with_columns(rows.select(pl.selectors.by_name("answer", require_all=False)))
    return replace(output, questions=labelled)


def _list_references(rows: pl.DataFrame) -> pl.Series:
    """Return each row's `answers`, or else its `answer` or correct option as a list, or else []."""
    lists = [
        cast_to_string_list(rows[name]).cast(TEXT_LIST) for name in ("answers", "answer") if name in rows
    ]
    candidates: list[pl.Expr] = [pl.when(values.list.len() > 0).then(values) for values in lists]
    if {"choices", "correct_choice"} <= set(rows.columns):
        option = pl.col("choices").list.get(pl.col("correct_choice"), null_on_oob=True).cast(TEXT)
        candidates.append(pl.concat_list(option).list.drop_nulls())
    return rows.with_columns(answers=pl.coalesce(*candidates, pl.lit([], TEXT_LIST)))["answers"]
