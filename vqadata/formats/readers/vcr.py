"""Visual Commonsense Reasoning: a question, four answers and four rationales, as lists of tokens."""

from typing import Any

import msgspec
import polars as pl

from vqadata.core.schema import TEXT, TEXT_LIST
from vqadata.errors import InputError
from vqadata.formats.base import Reader, ReaderOutput, read_each
from vqadata.formats.parsers.typed_json import JsonRecord, build_frame
from vqadata.sources.files import SourceFile

# Each token is a word, or a list of indices into the record's `objects`.
_Tokens = list[str | list[int]]
_SCHEMA = {
    **dict.fromkeys(["question_id", "file_name", "question", "movie"], TEXT),
    **dict.fromkeys(["choices", "rationale_choices", "explanations"], TEXT_LIST),
    **dict.fromkeys(["correct_choice", "correct_rationale"], pl.Int32()),
}


class _VcrRecord(JsonRecord):
    annot_id: str
    img_fn: str
    objects: list[str]
    question: _Tokens
    answer_choices: list[_Tokens]
    movie: str | None = None
    answer_label: int | None = None
    rationale_choices: list[_Tokens] | None = None
    rationale_label: int | None = None


def _read_vcr(file: SourceFile) -> ReaderOutput:
    decoder = msgspec.json.Decoder(_VcrRecord)
    records = []
    for line_number, line in enumerate(file.read().splitlines(), 1):
        try:
            records += [_convert_record(decoder.decode(line))] if line.strip() else []
        except (ValueError, IndexError, RecursionError) as error:
            raise InputError(
                f"{file.name}, line {line_number:,}, is not a valid VCR record: {error}."
            ) from error
    return ReaderOutput(file, build_frame(records, _SCHEMA), collection="vcr", groups=("movie",))


def _convert_record(record: _VcrRecord) -> dict[str, Any]:
    def join_tokens(tokens: _Tokens) -> str:
        """Join `tokens` into text, writing an object as its class and index, such as `person0`."""
        return " ".join(
            token
            if isinstance(token, str)
            else " and ".join(f"{record.objects[index]}{index}" for index in token)
            for token in tokens
        )

    rationales = list(map(join_tokens, record.rationale_choices or []))
    return {
        "question_id": record.annot_id,
        "file_name": record.img_fn,
        "question": join_tokens(record.question),
        "movie": record.movie,
        "choices": list(map(join_tokens, record.answer_choices)),
        "correct_choice": record.answer_label,
        "rationale_choices": rationales,
        "correct_rationale": record.rationale_label,
        "explanations": [] if record.rationale_label is None else [rationales[record.rationale_label]],
    }


READERS = [
    Reader(
        "vcr",
        "VCR questions with their answer and rationale choices",
        lambda file: (
            isinstance(file.json_preview, dict)
            and file.json_preview.keys() >= {"annot_id", "img_fn", "answer_choices"}
        ),
        read_each(_read_vcr),
        metric="choice",
        credit="VCR",
    )
]
